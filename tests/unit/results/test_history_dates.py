"""Overdue jobs, repeated runs, and logs that do not say when they ran."""

import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from support.histories import FIRST_NIGHT, date_of, noisy_times, rows_of, size_of, store
from support.in_process import call, document
from support.logs import nccl_log

NOW = (datetime.now(UTC) - FIRST_NIGHT).total_seconds() / 86_400


def job(days_ago, **fields):
    for days, times in zip(days_ago, noisy_times(0, len(days_ago), 3), strict=True):
        store("h", NOW - days, rows_of(times, **fields))


def test_a_job_that_stopped_is_missing_until_it_is_retired_and_again_if_it_resumes_and_stops():
    job(range(670, 660, -1))
    job(range(5), op="alltoall")
    report = document("regress h", expect=1)
    assert {(each["kind"], each["op"], each["overdue"]) for each in report["regressions"]} == {
        ("missing", "all_reduce", True)
    }
    [line] = report["lines"]
    assert f"last run on {date_of(NOW - 661)[:10]}" in line["text"]
    assert len(document(f"regress h --accept {line['id']}")["accepted"]) == 3
    job([660])
    call("regress h", expect=1)


@pytest.mark.parametrize(
    ("days", "in_time", "overdue"),
    [
        (range(10), 2, 3),
        (range(0, 35, 7), 9, 13),
        ([day for day in range(21) if day % 7 < 5], 4, 6),
        ([day + rerun for day in range(7, 35, 7) for rerun in (0, 0.001, 0.002)], 2, 7),
    ],
)
def test_each_job_is_held_to_its_own_rhythm(days, in_time, overdue):
    job([day + in_time for day in days])
    call("regress h")
    job([day + overdue for day in days], op="alltoall")
    assert {each["op"] for each in document("regress h", expect=1)["regressions"]} == {"alltoall"}


def test_imported_logs_and_the_runs_of_one_afternoon_are_never_overdue():
    job([100, 100.001, 100.002, 100.003])
    for day in range(1, 5):
        call(f"import - --date 2024-03-0{day} --out h", stdin=nccl_log())
    assert document("regress h")["lines"] == []


@pytest.mark.parametrize(("again", "code"), [(1.2, 1), (1, 0)])
def test_a_repeat_settles_its_cases_and_lacks_nothing(again, code):
    times = noisy_times(1, 12, 25)
    times[10, [4, 5, 6, 20]] *= 1.2
    first = [store("h", night, rows_of(own)) for night, own in enumerate(times[:11])][-1]
    store("h", 10.01, rows_of(times[11] * again)[4:7], repeats=first.name)
    report = document("regress h", expect=code)
    assert [each["kind"] for each in report["regressions"]] == ["step"] * 3 * code
    assert [each["size_bytes"] for each in report["warnings"]] == [size_of(20)]


@pytest.mark.parametrize(
    ("name", "started"),
    [
        ("logs/2026-03-01.log", "2026-03-01T00:00:00"),
        ("20260301-021530/all_reduce.log", "2026-03-01T02:15:30"),
        ("2026-01-01/run_2026_03_01_0215.out", "2026-03-01T02:15:00"),
        ("logs/slurm-20261399.out", None),
        ("logs/slurm-20991201.out", None),
    ],
)
def test_a_log_with_no_time_stamp_takes_the_date_in_its_path_or_says_that_it_takes_the_files(name, started):
    Path(name).parent.mkdir()
    Path(name).write_text(nccl_log())
    os.utime(name, (0, 86_400))
    assert document(f"import {name}")["started"][:19] == (started or "1970-01-02T00:00:00")
    assert (f"no time stamp in {name}" in call(f"import {name}").stderr) == (not started)


def test_copied_logs_are_not_judged_in_the_order_of_their_copying():
    for name, slower in zip("abcde", (1, 1.001, 1.002, 2, 2.001), strict=True):
        Path(name).write_text(nccl_log(slower=slower))
        os.utime(name, (0, 1000))
    call("import a b c d e --each --out h")
    assert "has no true date" in call("regress h", expect=2).stderr
    for day, name in enumerate("abcde", 1):
        os.utime(name, (0, 86_400 * day))
    call("import a b c d e --each --out h")
    report = document("regress h", expect=1)
    assert (report["runs"], len(report["passed_over"])) == (5, 5)
