import io
import os
from contextlib import redirect_stdout
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from collbench.core.terminal import print_table
from collbench.core.units import rate_cell, time_cell


def printed(rows, columns, is_terminal=True, **options):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    with redirect_stdout(screen), patch.dict(os.environ, COLUMNS=str(columns)):
        print_table(rows, **options)
    return screen.getvalue()


@settings(max_examples=30)
@given(st.integers(40, 200), st.integers(1, 15), st.text("xy網 ", max_size=150))
def test_a_table_fits_and_every_figure_stands_whole_beside_its_key(columns, figures, text):
    rows = [
        {"size": f"k{line}", **{f"figure {n}": f"{line}.{n:03} us" for n in range(figures)}, "note": text}
        for line in range(2)
    ]
    shown = printed(rows, columns, left=("note",))
    assert max(map(cell_len, shown.splitlines())) <= columns
    for row in rows:
        own = " ".join(line for line in shown.splitlines() if row["size"] in line)
        assert all(own.count(row[f"figure {n}"]) == 1 for n in range(figures))
    assert [shown.count(letter) for letter in "xy網"] == [2 * text.count(letter) for letter in "xy網"]


def test_every_part_has_the_keys_and_a_pipe_gets_the_table_whole():
    rows = [{"size": "8 B", "time": "1.000 us", "algbw": "8.000 MB/s", "busbw": "8.000 MB/s", "status": "wrong"}]
    assert printed(rows, 30, keys=("size", "status")).count("wrong") == 3
    assert len(printed(rows, 30, is_terminal=False).splitlines()) == 3


def test_a_terminal_too_narrow_for_a_figure_still_gets_it():
    assert "637.5 ms" in printed([{"size": "8 B", "time": "637.5 ms"}], 3)


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (rate_cell(0.000068), "68.00 kB/s"),
        (rate_cell(0.99996), "1.000 GB/s"),
        (rate_cell(1810.2), "1810 GB/s"),
        (rate_cell(8e-9), "8.000 B/s"),
        (time_cell(637538), "637.5 ms"),
        (time_cell(999.94), "999.9 us"),
        (time_cell(0.25), "0.2500 us"),
        (time_cell(None), "-"),
    ],
)
def test_a_cell_has_four_digits_and_a_unit_that_a_person_would_say(cell, text):
    assert cell == text
