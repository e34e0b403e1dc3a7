"""Who is named as a straggler, and above all who is not."""

import json

import pytest

from collbench.plans.replay.job import analyse
from support.nccl_traces import NcclJob

GROUPS = {"TP": [[0, 1], [2, 3], [4, 5], [6, 7]], "DP": [[0, 2, 4, 6], [1, 3, 5, 7]]}
MS = 1000


def training(delays=None, slow_link=None):
    def step(job):
        job.compute(100 * MS, delays)
        job.collective("all_reduce", "TP", 4096, 5 * MS)
        job.compute(100 * MS)
        job.collective("all_reduce", "DP", 4096, 20 * MS, later=slow_link)

    return step


def named(job, folder, **options):
    return {each.ranks[0]: each.seconds for each in analyse([job.write(folder, **options)]).stragglers}


@pytest.mark.parametrize("skew_us", [0, 7e9])
@pytest.mark.parametrize("delayed", [[3], [4, 5]])
def test_the_delayed_ranks_are_named_and_not_those_that_they_make_late(tmp_path, delayed, skew_us):
    job = NcclJob(8, GROUPS, jitter=0.02).run(training(dict.fromkeys(delayed, 50 * MS)))
    assert named(job, tmp_path, skew_us=skew_us) == pytest.approx(dict.fromkeys(delayed, 0.05), rel=0.1)


@pytest.mark.parametrize(("ranks", "expected"), [([2, 3], [3]), ([1, 3], [3]), ([0, 1, 2, 4, 5, 6, 7], []), ([3], [])])
def test_a_rank_is_not_named_for_one_whose_trace_is_missing(tmp_path, ranks, expected):
    assert list(named(NcclJob(8, GROUPS).run(training({3: 50 * MS})), tmp_path, ranks=ranks)) == expected


@pytest.mark.parametrize("jitter", [0.02, 0.3])
def test_healthy_jobs_have_none(tmp_path, jitter):
    for seed in range(10):
        job = NcclJob(8, GROUPS, jitter, seed).run(training(), steps=2 + seed % 4)
        assert named(job, tmp_path, skew_us=40 * MS) == {}


def test_a_rank_is_named_though_the_steps_vary_by_more_than_its_delay(tmp_path):
    work = iter([190, 150, 250])

    def step(job):
        job.compute(next(work) * MS, {1: 100 * MS})
        job.collective("all_reduce", "default_pg", 4096, 100 * MS)

    assert named(NcclJob(2).run(step, 3), tmp_path) == pytest.approx({1: 0.1}, rel=0.01)


def test_a_delay_within_the_noise_is_only_noted(tmp_path):
    work = iter([190, 150, 250])

    def step(job):
        job.compute(next(work) * MS, {1: 30 * MS})
        job.collective("all_reduce", "default_pg", 4096, 100 * MS)

    found = analyse([NcclJob(2).run(step, 3).write(tmp_path)])
    assert not found.stragglers and "noise: rank 1." in found.summary.notes[0]


def test_a_rank_behind_a_slow_link_comes_last_and_is_none(tmp_path):
    assert named(NcclJob(8, GROUPS).run(training(slow_link={3: 80 * MS})), tmp_path) == {}


@pytest.mark.parametrize("marked", [True, False])
def test_a_rank_that_is_late_once_is_none(tmp_path, marked):
    delays = iter([{3: 500 * MS}, {}, {3: 0}, {}])
    assert named(NcclJob(8, GROUPS).run(lambda job: training(next(delays))(job), 4, marked), tmp_path) == {}


def test_without_step_marks_the_cost_is_that_of_the_trace(tmp_path):
    job = NcclJob(8, GROUPS).run(training({3: 100 * MS}), 5, marked=False)
    assert named(job, tmp_path) == pytest.approx({3: 0.4}, rel=0.01)


@pytest.mark.parametrize(("delay_ms", "expected"), [(2, {}), (60, {1: 0.06})])
def test_a_wait_behind_compute_counts_once_and_not_for_each_bucket(tmp_path, delay_ms, expected):
    def step(job):
        job.compute(50 * MS, {1: delay_ms * MS})
        for _ in range(30):
            job.compute(5 * MS)
            job.collective("all_reduce", "default_pg", 4096, 1 * MS, blocking=False)
        job.wait()

    assert named(NcclJob(4).run(step), tmp_path) == pytest.approx(expected, rel=0.05)


def test_a_pipelines_heavier_last_stage_is_none(tmp_path):
    def step(job):
        job.batch("default_pg", 8, 100, [(0, 1)])
        job.batch("default_pg", 8, 100, [(1, 0)])
        job.compute(100 * MS, {1: 80 * MS})
        job.collective("all_reduce", "default_pg", 4096, 1 * MS)

    assert named(NcclJob(2).run(step), tmp_path) == {}


def test_a_wait_whose_kernel_was_lost_is_not_taken_for_work(tmp_path):
    def edit(document):
        if document["distributedInfo"]["rank"] == 2:
            events = document["traceEvents"]
            events[:] = [e for e in events if not (e["cat"] == "kernel" and e["args"].get("Group size") == 2)]

    assert list(named(NcclJob(8, GROUPS).run(training({3: 50 * MS})), tmp_path, edit=edit)) == [3]


def test_among_ranks_that_all_pause_at_times_none_is_named_for_pausing_often(tmp_path):
    pauses = iter([[0, 1, 2], [0, 3, 4], [0, 5, 6], [7, 8]])

    def step(job):
        job.compute(100 * MS, dict.fromkeys(next(pauses), 50 * MS))
        job.collective("all_reduce", "default_pg", 4096, 1 * MS)

    assert named(NcclJob(16).run(step, 4), tmp_path) == {}


def test_a_straggler_whose_profiler_started_first_is_still_named(tmp_path):
    job = NcclJob(8, GROUPS)
    job.now[3] -= 300 * MS
    assert named(job.run(training({3: 50 * MS})), tmp_path) == pytest.approx({3: 0.05}, rel=0.01)


@pytest.mark.parametrize("late_us", [0, 200, 4 * MS])
def test_a_rank_is_named_though_gloo_marks_a_calls_end_after_its_caller_has_gone_on(tmp_path, late_us):
    def event(category, name, start, end, thread=1):
        args = {"Input Dims": [[1024]], "Input type": ["float"]}
        return {"ph": "X", "cat": category, "name": name, "tid": thread, "ts": start, "dur": end - start, "args": args}

    for rank, delay in enumerate([0, 300 * MS]):
        events = []
        for number in range(3):
            start = number * 310 * MS
            issued, done = start + delay + MS, start + 302 * MS
            events += [
                event("user_annotation", f"ProfilerStep#{number}", start, start + 310 * MS),
                event("cpu_op", "c10d::allreduce_", issued, issued + 50),
                event("user_annotation", "gloo:all_reduce", issued + 20, done + late_us, thread=2),
                event("cpu_op", "aten::copy_", done, done + 5 * MS),
            ]
        info = {"backend": "gloo", "rank": rank, "world_size": 2}
        (tmp_path / f"rank{rank}.json").write_text(json.dumps({"distributedInfo": info, "traceEvents": events}))
    (found,) = analyse([tmp_path]).stragglers
    assert (found.ranks, found.seconds) == ([1], pytest.approx(0.3, rel=0.05))
