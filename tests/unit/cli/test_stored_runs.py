"""`list`, and the names that stand for a stored run."""

import json
import os
import shutil
from pathlib import Path

import pytest

from collbench.core.errors import UsageError
from collbench.results.listing import find_run
from support.commands import DATA
from support.histories import store
from support.in_process import call, document
from support.records import row, verdict


def night(number, folder="collbench-runs", **fields):
    return store(folder, number, [row(2**26, 1000.0 + number)], **{"measurement_count": 1} | fields)


def shown(name):
    return Path(document(f"show {name}")["path"])


def test_latest_a_label_and_a_history_stand_for_the_newest_such_run():
    second, third, first = night(2, label="good"), night(3), night(1, label="good")
    other = night(0, "history", label="good")
    assert shown("latest") == shown("collbench-runs") == shown("collbench-runs/latest") == third
    assert shown("good") == shown("collbench-runs/good") == second
    assert shown(first.name) == shown(first / "run.json") == first
    assert shown("history") == shown("history/latest") == shown("history/good") == other
    assert "1002.0" in call("export good").stdout
    assert document("show latest --baseline good")["measurements"][0]["expected_busbw_gb_per_s"] == pytest.approx(
        2**26 / 1002e3
    )


def test_the_newest_is_the_last_to_start_whatever_the_folders_are_called():
    night(1).rename("collbench-runs/z")
    night(2).rename("collbench-runs/a")
    assert shown("latest").name == "a"


def test_of_runs_in_one_second_the_last_written_is_the_newest():
    runs = [night(1) for _ in range(4)]
    for seconds, run in enumerate(runs):
        os.utime(run / "measurements.jsonl", (seconds, seconds))
    assert shown("latest") == runs[-1]


def test_an_old_log_that_was_just_imported_is_said_not_to_be_the_latest():
    newest = night(2)
    os.utime(newest / "measurements.jsonl", (0, 0))
    old = night(1, launcher="import")
    assert f"using {newest.name}. {old.name} was imported later" in call("show latest").stderr


def test_a_folder_wins_over_a_label_and_a_dot_means_here(monkeypatch):
    night(2, label="mine")
    night(1).rename("mine")
    assert shown("mine") == Path("mine").absolute()
    inner = night(0, "history")
    night(5, "history/collbench-runs")
    monkeypatch.chdir("history")
    assert shown("./latest") == inner


def test_a_killed_run_is_the_newest_but_a_repeat_of_some_cases_is_not():
    night(1)
    killed = night(2, state="running")
    night(3, repeats=killed.name)
    assert shown("latest") == killed


@pytest.mark.parametrize("has_info", [True, False])
def test_a_late_rank_does_not_take_its_own_launch_for_the_latest(has_info):
    earlier = night(1, "history", label="nightly")
    own = store("history", 2, [], state="running", label="nightly")
    if not has_info:
        (own / "run.json").unlink()
    assert {find_run(name, Path("history")) for name in ("latest", "nightly", "history")} == {earlier}


@pytest.mark.parametrize("damage", ["{", "[]", '{"format_version": 99}', '{"format_version": 3}'])
def test_an_older_run_never_passes_for_one_that_cannot_be_read(damage):
    night(1, label="good")
    (night(2, label="good") / "run.json").write_text(damage)
    for name in ("latest", "good"):
        with pytest.raises(UsageError, match="may be the run"):
            find_run(name)
    newer = night(3, label="good")
    assert find_run("latest") == find_run("good") == newer


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("befor", "did you mean before?"),
        ("absent/latest", "no history absent"),
        ("''", "it is empty"),
        ("empty", "holds no runs"),
        ("x" * 300, "no such folder or label"),
    ],
    ids=range(5),
)
def test_a_name_that_stands_for_nothing_is_refused(name, message):
    night(1, label="before")
    Path("empty").mkdir()
    assert message in call(f"show {name}", 2).stderr


@pytest.mark.parametrize("label", ["latest", "a/b", "' '", "..", "'a\nb'", "x" * 101], ids=range(6))
def test_a_label_that_could_not_name_a_run_is_refused(label):
    assert "a label has" in call(f"run --label {label}", 2).stderr


def test_list_tells_how_each_run_ended():
    command = ["collbench", "run", "--out", "h", "--label=a", "-e", "8G"]
    night(1, label="a", command=command)
    night(2, exit_code=1)
    night(3, verdict=verdict())
    night(4, state="running")
    night(5, state="aborted", verdict=verdict(verdict="pass"), label="a")
    lines = [line.split()[1:] for line in call("list").stdout.splitlines()[2:]]
    assert [" ".join(words) for words in lines] == [
        "a 2 complete run -e 8G",
        "2 exit 1 run",
        "2 fail run",
        "2 unfinished run",
        "a 2 aborted run",
    ]
    first, last = document("list --label a")["runs"]
    assert (first["command"], first["host_count"], last["state"]) == (command, 2, "aborted")
    assert document("list --label a --last 1")["runs"] == [last]


def test_list_names_every_damaged_run_and_goes_on():
    runs = [night(number) for number in range(5)]
    (runs[0] / "run.json").unlink()
    (runs[1] / "run.json").write_text(json.dumps(json.loads((runs[1] / "run.json").read_text()) | {"label": 5}))
    (runs[2] / "measurements.jsonl").unlink()
    os.truncate(runs[3] / "measurements.jsonl", 50)
    listed = call("list --json")
    assert [bool(run["damage"]) for run in json.loads(listed.stdout)["runs"]] == [True] * 4 + [False]
    assert [run.name in listed.stderr for run in runs] == [True] * 4 + [False]


def test_list_takes_a_file_name_that_is_not_utf8_and_a_byte_order_mark():
    night(1, command=["collbench", "import", "\udce9.log"])
    info = night(2) / "run.json"
    info.write_text(info.read_text(), encoding="utf-8-sig")
    assert call("list").stdout.count("complete") == 2


def test_list_reads_every_earlier_format():
    shutil.copytree(DATA / "runs", "old")
    runs = document("list old")["runs"]
    assert len(runs) == len(list(Path("old").iterdir()))
    assert all(run["state"] and not run["damage"] for run in runs)
