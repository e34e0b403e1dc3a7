import importlib
import itertools

import numpy as np
import pytest

from collbench.core.statistics import median_interval, percentile
from collbench.measure.method import Method
from collbench.measure.sample_count import further_count, pilot_count
from collbench.results.curves import landmarks
from support.commands import CHECKOUT
from support.records import row
from support.virtual_device import NOISES, coverage, plain_comm, plain_step, sample


def noise(random, count, correlation):
    values = [random.normal()]
    for step in random.normal(size=count - 1) * np.sqrt(1 - correlation**2):
        values.append(correlation * values[-1] + step)
    return np.array(values)


@pytest.mark.parametrize(("count", "correlation"), [(6, 0), (16, 0), (16, 0.5), (100, 0), (100, 0.8), (400, 0.95)])
def test_the_interval_holds_the_median_on_correlated_noise(count, correlation):
    random = np.random.default_rng(1)
    intervals = [median_interval(np.exp(noise(random, count, correlation))) for _ in range(600)]
    assert np.mean([low <= 1 <= high for low, high in intervals]) >= 0.93


def test_the_interval_is_not_needlessly_wide():
    low, high = median_interval(np.random.default_rng(2).normal(size=400))
    assert high - low < 1.5 * 2 * 1.96 * 1.2533 / 20
    assert median_interval(np.full(6, 3.0)) == (3, 3)


def test_a_percentile_needs_enough_samples():
    assert percentile(np.arange(99.0), 99) is None
    assert percentile(np.arange(101.0), 99) == 99


def test_the_count_follows_the_noise_within_the_budget():
    pilot = noise(np.random.default_rng(3), 16, 0)
    method = Method(budget_seconds=1)
    assert further_count(method, 100 + 0.1 * pilot, 0.016) == 0
    assert 0 < further_count(method, 100 + 2 * pilot, 0.016) < further_count(method, 100 + 4 * pilot, 0.016)
    assert further_count(method, 100 + 20 * pilot, 0.5) == 16
    assert further_count(Method("isolated", budget_seconds=1), 100 + 0.1 * pilot, 0.016) == 184
    assert (pilot_count(method, 0.001), pilot_count(method, 10)) == (16, 6)


def counts(steps, **how):
    return [len(sample(step, **how)[0]) for step in steps]


def sweep(slowdowns=(), sizes=(8, 16, 32)):
    """Each call is long enough to be a window. After `slowdowns`, the device is steady."""
    comm = plain_comm(itertools.chain(slowdowns, itertools.repeat(1)))
    return [plain_step(comm, size, 5000) for size in sizes]


def test_a_steady_size_lets_the_next_stop_at_three_calls_with_an_interval_of_one_percent():
    first, second, _ = sweep()
    assert counts([first]) == [16]
    before = first.comm.device.busy["calls"]
    samples, _ = sample(second)
    assert first.comm.device.busy["calls"] - before == pytest.approx(3 * 0.005)
    assert median_interval(samples) == pytest.approx(np.median(samples) * np.array([0.99, 1.01]))


def test_samples_that_disagree_get_more():
    first_size = [1] * 17
    assert counts(sweep([*first_size, 1, 1.004])) == [16, 5, 3]
    assert counts(sweep([*first_size, 1, 1.02, 1.02, 1.02])) == [16, 16, 16]


def test_a_cold_trial_is_no_sample():
    first, second, _ = sweep([*[1] * 17, 2])
    sample(first)
    assert sample(second)[0].tolist() == pytest.approx([5003] * 16)


@pytest.mark.parametrize(
    ("how", "count"),
    [({"concurrent": True}, 9), ({"method": Method(precision=0.005)}, 16), ({"method": Method("isolated")}, 55)],
)
def test_what_asks_for_more_never_stops_early(how, count):
    assert min(counts(sweep(), **how)) >= count


def test_only_a_neighbouring_size_of_the_same_step_in_the_same_group_vouches():
    assert counts(sweep(sizes=(8, 32, 256, 256, 8))) == [16, 3, 16, 16, 16]
    comm = plain_comm(itertools.repeat(1))
    steps = [
        plain_step(comm, 8, 5000),
        plain_step(plain_comm(itertools.repeat(1)), 16, 5000),
        plain_step(comm, 16, 5000, "alltoall"),
        plain_step(comm, 32, 5000, "alltoall", shape={"form": "fused"}),
    ]
    assert counts(steps) == [16] * 4


def test_without_a_gate_no_case_stops_early():
    steps = sweep()
    steps[0].comm.device.has_gate = False
    assert counts(steps) == [16] * 3


@pytest.mark.parametrize("spread", [0.002, 0.012])
@pytest.mark.parametrize("kind", NOISES)
def test_stopping_early_costs_the_intervals_no_coverage(kind, spread):
    early, full = (
        coverage(NOISES[kind](np.random.default_rng(4), spread), 15_000, Method(precision=precision), 300)
        for precision in (0.01, 0.00999)
    )
    assert early >= full - 0.015


def test_a_steady_node_of_h100_takes_a_fifth_of_nccl_tests_device_time(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    count = importlib.import_module("device_time")
    model = count.MODELS["8 H100"]
    ours = count.outside_the_timer(model)[0] + count.in_the_timer(model, 0.0005, 0).busy
    theirs = sum(count.their_seconds(model, op, size) for op in count.SIX_OPS for size in count.SIZES)
    assert ours["memory"] > 0.1
    assert theirs >= 5 * ours.total()


def test_landmarks_outside_the_sweep_are_null():
    rows = [row(size_bytes=2**power, time_us=10 + 2**power / 1e4) for power in range(3, 28)]
    assert landmarks(rows) == {
        "latency_floor_us": pytest.approx(10, rel=1e-3),
        "peak_busbw_gb_per_s": pytest.approx(10, rel=1e-3),
        "half_peak_size_bytes": 2**17,
    }
    assert landmarks(rows[-3:])["latency_floor_us"] is None
    assert landmarks(rows[-3:])["half_peak_size_bytes"] is None


@pytest.mark.parametrize("concurrent", [False, True])
def test_a_fixed_count_is_dealt_into_even_windows_that_read_the_calls_time(concurrent):
    random = np.random.default_rng(0)
    for count, power in zip(random.integers(1, 200, 20), random.integers(20, 34, 20), strict=True):
        step = plain_step(plain_comm(itertools.repeat(1.0)), 2 ** int(power), 5000)
        samples, calls = sample(step, Method(timed_calls=int(count), warmup_calls=1), concurrent)
        assert (calls - 1) * len(samples) < count <= calls * len(samples)
        assert calls == 1 or (calls <= 25 and calls * step.size_bytes <= 2**30)
        assert samples == pytest.approx(5000, rel=0.01)
