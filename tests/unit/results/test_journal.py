import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from collbench.cli.main import main
from collbench.core.errors import UsageError
from collbench.results.journal import Journal
from collbench.results.reader import read_run
from support.commands import DATA, collbench
from support.records import info, row


def written(*rows):
    journal = Journal(Path("runs"), info())
    for each in rows:
        journal.append(each)
    return journal.run.path


def show(*arguments):
    return CliRunner().invoke(main, ["show", *map(str, arguments)])


@pytest.mark.parametrize("folder", sorted(DATA.glob("runs/*")), ids=lambda folder: folder.name)
def test_a_run_of_every_format_opens_whole(folder):
    document = json.loads(show(folder, "--json").stdout)
    stored = [json.loads(line) for line in (folder / "measurements.jsonl").read_text().splitlines()]
    assert len(document["measurements"]) == len(stored) > 0
    for before, after in zip(stored, document["measurements"], strict=True):
        assert before.items() <= after.items()
    for key, value in json.loads((folder / "run.json").read_text()).items():
        assert key == "format_version" or holds(document[key], value), key
    assert show(folder).exit_code == 0


def holds(now, then):
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_two_runs_of_one_second_get_their_own_folders():
    assert written() != written()


def test_a_line_cut_short_loses_only_itself():
    folder = written(row(8), row(16))
    file = folder / "measurements.jsonl"
    whole = file.read_bytes()
    file.write_bytes(whole[:-20])
    assert read_run(folder).measurements == [row(8)]
    assert "cut short" in show(folder).stdout
    file.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n").rstrip())
    assert read_run(file).measurements == [row(8), row(16)]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("run.json", '"format_version": 4', '"format_version": 99', "has format 99"),
        ("run.json", '"hosts"', '"ghosts"', "lacks 'hosts'"),
        ("run.json", '"placement"', '"placemint"', "the field 'placemint', unknown"),
        ("run.json", "{", "", "is damaged"),
        ("measurements.jsonl", '"time_us": 10.0', '"time_us": "fast"', "line 1 .* got `str` .*time_us"),
        ("measurements.jsonl", '"time_us": 10.0', '"time_us": NaN', "line 1 .* NaN is no figure"),
        ("measurements.jsonl", '"time_us": 10.0', '"time_us": -10.0', "line 1 .* >= 0.*time_us"),
        ("measurements.jsonl", '"op": "all_reduce", ', "", "line 1 .*`op`"),
    ],
)
def test_damage_is_named(name, old, new, message):
    file = written(row()) / name
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        read_run(file.parent)


def test_a_folder_of_runs_points_to_its_latest():
    folder = written()
    assert str(folder) in show("runs").output
    shutil.rmtree(folder)
    assert show("runs").exit_code == 2


def test_a_slow_cycle_shows_beside_the_median():
    shown = show(written(*(row(10**6, time_us) for time_us in (100, 4000, 125)))).stdout
    assert "median of 3 cycles" in shown and "125.0 us" in shown and "4.000 ms" in shown


def test_sizes_that_round_to_nothing_are_no_cycles():
    shown = show(written(row(0), row(0), row(1024))).stdout
    assert "cycles" not in shown and "slowest" not in shown


def test_the_table_has_the_median_and_names_the_slowest_group():
    rows = [
        row(10**6, time_us, group="dp", group_index=index, ranks=[index, index + 3], hosts=[f"[red]n{index}\x1b[2J"])
        for index, time_us in enumerate((100, 400, 125))
    ]
    folder = written(*rows)
    (line,) = (line for line in show(folder).stdout.splitlines() if "KiB" in line)
    assert " ".join(line.split()[2:12]) == "125.0 us 8.000 GB/s 8.000 GB/s 400.0 us 2.500 GB/s"
    assert line.rstrip().endswith(r"1: ranks 1,4 on [red]n1\x1b[2J")
    assert show(folder, "--each-group").stdout.count("KiB") == 3


def test_a_name_that_the_locale_lacks_is_escaped():
    folder = written(row(status="failed", reason="nœud"))
    assert r"n\u0153ud" in collbench(f"show {folder}", env={"PYTHONIOENCODING": "ascii"}).stdout
