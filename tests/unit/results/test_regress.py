import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from collbench.results.history.slowdowns import find_slowdowns
from support.commands import collbench
from support.histories import date_of, in_memory, noisy_times, rows_of, series_of, size_of, store
from support.in_process import call, document
from support.logs import SIZES, nccl_log
from support.records import row


def history(times, versions=lambda night: "2.28.9"):
    return [store("h", night, rows_of(own), versions(night)) for night, own in enumerate(times)]


def confirmed(times, hosts=None):
    return [each for each in find_slowdowns(in_memory(times, hosts), 0.02)[0] if each.confirmed]


def test_99_in_100_steps_of_5_percent_are_found_in_3_nights_and_dated():
    stepped, found = range(0, 1000, 10), 0
    for seed, start in enumerate(range(15, 28)):
        times = noisy_times(seed, start + 3, 1000, outliers=0.001)
        times[start:, stepped] *= 1.05
        found += len({series_of(each) for each in confirmed(times) if abs(each.first_run - start) <= 1} & {*stepped})
    assert found >= 0.99 * 13 * len(stepped)


def test_quiet_histories_of_any_length_raise_no_alarm():
    assert not any(confirmed(noisy_times(seed, 30 - seed, 1000, outliers=0.001)) for seed in range(24))


def test_noisy_series_among_quiet_ones_raise_no_alarm():
    noise = np.geomspace(0.002, 0.15, 300)
    assert sum(bool(confirmed(noisy_times(seed, 30, 300, noise=noise))) for seed in range(20)) == 0


def test_a_step_is_dated_folded_and_shown_beside_the_upgrade():
    times = noisy_times(1, 20, 50)
    times[12:, 10:14] *= 1.08
    runs = history(times, lambda night: "2.29.2" if night >= 12 else "2.28.9")
    found = document("regress h", expect=1)["regressions"]
    assert [each["size_bytes"] for each in found] == [size_of(index) for index in range(10, 14)]
    assert {(each["first_run"], each["first_date"], *each["hosts"]) for each in found} == {
        (str(runs[12]), date_of(12), "a", "b")
    }
    assert [each["change"] for each in found] == pytest.approx([0.08] * 4, abs=0.015)
    [line] = [line for line in call("regress h", expect=1).stdout.splitlines() if line.startswith("regression")]
    assert "256 KiB to 2 MiB" in line
    assert "nccl: 2.28.9 -> 2.29.2" in line


@pytest.mark.parametrize(
    ("nights", "factor"), [(slice(9, 10), 3), (slice(5, 12), 1.3), (slice(9, 20), 0.8), (slice(9, 11), 0.8)]
)
def test_a_bad_night_a_mended_spell_and_a_gain_are_no_regressions(nights, factor):
    times = noisy_times(2, 20, 25)
    times[nights] *= factor
    assert confirmed(times) == []


def test_a_bad_spell_does_not_hide_a_later_step_and_a_lost_gain_counts():
    times = noisy_times(3, 40, 25)
    times[5:7] *= 3
    times[34:, 0] *= 1.05
    times[15:30, 1] *= 0.8
    assert [(series_of(each), each.first_run) for each in confirmed(times)] == [(0, 34), (1, 30)]


@pytest.mark.parametrize(("again", "code"), [(1.15, 1), (1, 0)])
@pytest.mark.parametrize(("nights", "sizes"), [(3, 1), (3, 3), (20, 1), (20, 2)])
def test_a_slow_last_run_is_unconfirmed_until_the_next_and_one_size_is_a_warning(nights, sizes, again, code):
    times = noisy_times(4, nights + 2, 25)
    times[nights, 7 : 7 + sizes] *= 1.15
    history(times[:-1])
    report = document("regress h", expect=0 if sizes == 1 else 3)
    found = [each["size_bytes"] for each in report["warnings" if sizes == 1 else "unconfirmed"]]
    assert (report["regressions"], found) == ([], [size_of(7 + index) for index in range(sizes)])
    times[-1, 7 : 7 + sizes] *= again
    store("h", nights + 0.01, rows_of(times[-1]))
    call("regress h", expect=code)


@pytest.mark.parametrize("upgrade", [1, 1.08])
def test_among_changing_nodes_a_slow_one_is_named_and_a_step_is_still_found(upgrade):
    for seed in range(5):
        random = np.random.default_rng(seed)
        hosts = [sorted(f"n{index}" for index in random.choice(12, 4, replace=False)) for _ in range(30)]
        times = noisy_times(seed, 30, 25)
        times[22:] *= upgrade
        times[["n3" in night for night in hosts]] *= 1.2
        found = confirmed(times, hosts)
        assert [each.hosts for each in found if each.kind == "node"] == [["n3"]] * 25
        assert [each.first_run for each in found if each.kind != "node"] == [22] * (25 if upgrade > 1 else 0)


def test_one_slow_group_among_many_is_named_by_its_hosts():
    pairs = [["a", "b"], ["c", "d"], ["e", "f"], ["g", "h"]]
    for night, times in enumerate(noisy_times(5, 8, 4)):
        times[2] *= 2 if night >= 6 else 1
        store("h", night, [row(2**20, time, hosts=pairs[i], group_index=i) for i, time in enumerate(times.tolist())])
    [found] = document("regress h", expect=1)["regressions"]
    assert (found["kind"], found["hosts"], found["first_date"]) == ("group", ["e", "f"], date_of(6))


def test_a_case_that_now_fails_or_is_missing_counts_until_it_is_back():
    times = noisy_times(6, 6, 4)
    history(times[:4])
    hung = row(size_of(2), None, group="g0", status="timeout", reason="rank 1 never entered", timing=None)
    store("h", 4, [*rows_of(times[4])[:2], hung])
    found = document("regress h", expect=1)["regressions"]
    assert [(each["kind"], each["size_bytes"], each["change"]) for each in found] == [
        ("failed", size_of(2), None),
        ("missing", size_of(3), None),
    ]
    store("h", 5, rows_of(times[5]))
    call("regress h")
    store("h", 6, [], state="aborted")
    assert len(document("regress h", expect=1)["regressions"]) == 4


def test_other_jobs_runs_in_progress_and_cases_that_never_ran_are_not_missed():
    broken = row(8, None, op="gather", status="failed", reason="no")
    for night, times in enumerate(noisy_times(7, 5, 4)):
        store("h", night, [*rows_of(times), broken, *([row(op="reduce")] if night == 2 else [])])
        store("h", night + 0.1, rows_of(times, op="alltoall"))
    store("h", 5, rows_of(times)[:1], state="running")
    assert document("regress h")["regressions"] == []


def test_an_imported_log_that_fails_counts_once():
    for day in range(1, 5):
        call(f"import - --date 2026-03-0{day} --out h", stdin=nccl_log(slower=1 + day % 2 / 200))
    call("regress h")
    call("import - --date 2026-03-05 --out h", stdin=nccl_log().split(str(SIZES[0]).rjust(12))[0])
    [found] = document("regress h", expect=1)["regressions"]
    assert (found["kind"], found["hosts"], found["first_date"][:10]) == ("failed", ["a1", "a2"], "2026-03-05")


def test_an_accepted_change_stops_failing_and_the_next_one_fails_again():
    times = noisy_times(8, 24, 25)
    times[10:, 3] *= 1.1
    times[10:, 20] *= 1.1
    times[20:, 3] *= 1.1
    history(times[:14])
    first, second = (line["id"] for line in document("regress h", expect=1)["lines"])
    assert "no line 'nope'" in call("regress h --accept nope", expect=2).stderr
    assert [line["id"] for line in document(f"regress h --accept {first}", expect=1)["lines"]] == [second, first]
    call("regress h --accept all --note 'new firmware'")
    for night in range(14, 24):
        store("h", night, rows_of(times[night]))
    assert [each["first_date"] for each in document("regress h", expect=1)["regressions"]] == [date_of(20)]


def test_a_damaged_run_is_named_and_passed_over_even_once_cached():
    runs = history(noisy_times(9, 6, 5))
    call("regress h")
    (runs[2] / "measurements.jsonl").write_text("{oops\n")
    (runs[3] / "run.json").unlink()
    for cache in Path("h/.cache").iterdir():
        cache.write_bytes(cache.read_bytes()[:100])
    result = call("regress h --json")
    assert json.loads(result.stdout)["runs"] == 4
    assert all(run.name in result.stderr for run in runs[2:4])


def test_the_cache_changes_nothing():
    times = noisy_times(10, 12, 25)
    times[8:, 2] *= 1.2
    history(times)
    first, second = (document("regress h", expect=1) for _ in range(2))
    shutil.rmtree("h/.cache")
    Path("h/.cache").write_text("no folder can be made here")
    assert first == second == document("regress h", expect=1)


def test_an_accepted_drift_fails_again_once_it_has_doubled():
    times = noisy_times(13, 70, 1) * 1.01 ** np.maximum(np.arange(70) - 10, 0)[:, None]
    history(times[:30])
    call("regress h --accept all")
    for night in range(30, 70):
        store("h", night, rows_of(times[night]))
        if night in (36, 69):
            assert len(document("regress h", expect=int(night == 69))["lines"]) == 1


def test_the_report_can_be_written_in_another_format_with_the_same_exit_code():
    history(noisy_times(14, 8, 3) * np.repeat([1, 1.5], 4)[:, None])
    assert "## Regressions" in call("regress h --format markdown", expect=1).stdout
    assert document("regress h --format junit --out check.xml", expect=1)["regressions"]
    assert "<failure" in Path("check.xml").read_text()
    assert "needs --format" in call("regress h --out check.xml", expect=2).stderr


def test_many_runs_are_read_on_several_cores_as_they_are_on_one():
    runs = history(noisy_times(15, 60, 2) * np.repeat([1, 1.5], 30)[:, None])
    (runs[5] / "measurements.jsonl").write_text("{oops\n")
    first = json.loads(collbench("regress h --json", expect=1).stdout)
    assert (first["runs"], len(first["regressions"])) == (59, 2)
    assert first == document("regress h", expect=1)


def test_a_last_run_of_a_newer_format_is_refused_by_name():
    last = history(noisy_times(11, 4, 5))[-1]
    (last / "run.json").write_text('{"format_version": 99}')
    assert f"{last} has format 99" in call("regress h", expect=2).stderr


def test_jobs_can_write_to_and_check_one_history_at_once():
    Path("log").write_text(nccl_log())
    call("import log --out h")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(collbench, ["import log --out h --date 2026-03-01", "regress h"] * 3))
    report = document("regress h")
    assert (report["runs"], report["passed_over"]) == (4, [])


ANY_JSON = st.recursive(st.none() | st.integers() | st.floats(0) | st.text(), lambda inner: st.lists(inner, max_size=2))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["size_bytes", "time_us", "hosts", "group_index", "op", "time_low_us", "started"]), ANY_JSON)
def test_any_value_in_a_stored_run_is_read_or_passed_over(name, value):
    shutil.rmtree("h", ignore_errors=True)
    file = history(noisy_times(12, 5, 1))[2] / ("run.json" if name == "started" else "measurements.jsonl")
    file.write_text(json.dumps(json.loads(file.read_text()) | {name: value}) + "\n")
    report = document("regress h")
    assert report["runs"] + len(report["passed_over"]) == 5
