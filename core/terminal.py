"""Prints text and tables so that users' text stays text."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rich.cells import cell_len

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_GUTTER = "   "


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def print_json(document: Mapping[str, Any]) -> None:
    # One write, so that a launcher which merges streams cannot split it with a message.
    sys.stdout.write(json.dumps(document, allow_nan=False) + "\n")
    sys.stdout.flush()


def tell(text: str) -> None:
    with suppress(OSError):  # a run must not end because nobody reads its progress
        print(printable(text), file=sys.stderr, flush=True)


def figure(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    if value >= 10**digits:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".") if value >= 0.01 else f"{value:.6f}"


def print_table(rows: Sequence[Mapping[str, str]], left: Sequence[str] = ()) -> None:
    """Columns are the rows' keys, less those that are empty throughout."""
    names = [
        name
        for name in dict.fromkeys(name for row in rows for name in row)
        if any(row.get(name, "") not in ("", "-") for row in rows)
    ]
    # Not rich's Table, which took nine tenths of the time of `show`. No cell is ever cropped.
    lines = [list(map(printable, names)), *([printable(row.get(name, "")) for name in names] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, name: str, width: int) -> str:
        gap = " " * (width - cell_len(cell))
        return cell + gap if name in left else gap + cell

    heading, *body = (_GUTTER.join(map(padded, cells, names, widths)) for cells in lines)
    print("\n".join(line.rstrip() for line in (heading, "-" * cell_len(heading), *body)), flush=True)
