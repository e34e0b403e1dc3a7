"""What `regress` makes of noise, drift and flapping. benchmarks/history.py has the rates over many more seeds."""

import numpy as np
import pytest

from collbench.results.history.folding import fold
from collbench.results.history.slowdowns import find_slowdowns
from support.histories import in_memory, noisy_times, rough_times, series_of

ONE_SIZE, ALL_SIZES = slice(7, 8), slice(None)


def lines_of(times, hosts=None):
    history = in_memory(times, hosts)
    return [line for line in fold(history, find_slowdowns(history, 0.02)[0]) if not line.warning]


def only_line(times, hosts=None):
    [line] = lines_of(times, hosts)
    assert line.confirmed
    return line, line.members[0].kind, np.median([each.change for each in line.members])


@pytest.mark.parametrize("seed", [0, 3])
def test_on_a_rough_history_steps_over_three_sizes_are_found_and_nothing_else(seed):
    times, hosts = rough_times(seed, 18 + 7 * seed, 1000)
    assert lines_of(times, hosts) == []
    stepped = [start + offset for start in range(seed, 1000, 25) for offset in range(3)]
    times[-3:, stepped] *= 1.1
    found = [each for line in lines_of(times, hosts) if line.confirmed for each in line.members]
    assert {series_of(each) for each in found} <= set(stepped)
    assert {each.sweep for each in found} == set(range(40))
    assert np.median([each.change for each in found]) == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("noise", [{"outliers": 0, "weekend": 0}, {"weekend": 0.15}, {"shared": 0.03}])
def test_heavy_tails_slow_weekends_and_noisy_nights_pass_on_every_day_of_a_week(noise):
    times, hosts = rough_times(5, 32, 100, **noise)
    assert [lines_of(times[:nights], hosts[:nights]) for nights in range(26, 33)] == [[]] * 7


def test_noise_that_lasts_from_night_to_night_is_no_step():
    logs = np.log(noisy_times(6, 60, 200) / noisy_times(6, 60, 200, noise=0))
    for night in range(1, 60):
        logs[night] += 0.7 * logs[night - 1]
    assert lines_of(np.exp(logs)) == []


def test_a_rough_history_hides_no_large_fault_at_one_size_or_on_one_node():
    times, hosts = rough_times(7, 40, 100)
    stepped = times.copy()
    stepped[-4:, ONE_SIZE] *= 1.4
    assert only_line(stepped, hosts)[1:] == ("step", pytest.approx(0.4, abs=0.05))
    slow_nights = [night for night, own in enumerate(hosts) if "n3" in own]
    times[slow_nights, ONE_SIZE] *= 1.4
    line, kind, change = only_line(times, hosts)
    assert (kind, line.members[0].hosts, change) == ("node", ["n3"], pytest.approx(0.4, abs=0.05))
    assert line.members[0].slow_runs == slow_nights


@pytest.mark.parametrize("sizes", [ONE_SIZE, ALL_SIZES])
@pytest.mark.parametrize("rough", [False, True])
def test_a_drift_is_one_line_with_its_total(sizes, rough):
    times, hosts = rough_times(8, 230, 25) if rough else (noisy_times(8, 230, 25), None)
    times[30:, sizes] *= 1.003 ** np.arange(1, 201)[:, None]
    line, kind, change = only_line(times, hosts)
    assert (kind, change) == ("drift", pytest.approx(0.82, abs=0.04))
    assert len(line.members) == times[0, sizes].size
    assert line.text.startswith("drifted ")


def test_a_step_within_a_drift_is_a_line_of_its_own_and_a_mended_drift_is_none():
    times = noisy_times(9, 100, 25)
    times[10:, ONE_SIZE] *= 1.003 ** np.arange(1, 91)[:, None]
    mended = np.concatenate((times, noisy_times(10, 3, 25)))
    assert lines_of(mended) == []
    times[-4:, ONE_SIZE] *= 1.2
    found = {line.members[0].kind: line.members[0].change for line in lines_of(times)}
    assert found == {"drift": pytest.approx(0.29, abs=0.03), "step": pytest.approx(0.2, abs=0.04)}


@pytest.mark.parametrize("sizes", [ONE_SIZE, ALL_SIZES])
@pytest.mark.parametrize("slow", [range(0, 18, 2), range(2, 19, 2), (0, 1, 4, 7, 8, 9, 13, 17, 18)])
def test_flapping_is_one_line_with_the_size_of_its_slow_nights_until_it_stops(sizes, slow):
    times, nights = noisy_times(11, 55, 25), [21 + night for night in slow]
    times[nights, sizes] *= 1.5
    line, kind, change = only_line(times[:40])
    assert (kind, change, line.members[0].slow_runs) == ("flapping", pytest.approx(0.5, abs=0.02), nights)
    assert f"in 9 of the last {40 - nights[0]} runs" in line.text
    assert lines_of(times) == []


def test_a_series_that_has_always_had_two_speeds_has_not_got_worse():
    times = noisy_times(12, 60, 25)
    times[:, :5] *= np.where(np.random.default_rng(0).random((60, 5)) < 0.3, 1.3, 1)
    assert not any(line.confirmed for nights in range(50, 61) for line in lines_of(times[:nights]))


@pytest.mark.parametrize("sizes", [ONE_SIZE, ALL_SIZES])
@pytest.mark.parametrize(("factors", "further"), [((3, 1.15), []), ((1.15, 3), [3 / 1.15 - 1])])
def test_a_change_is_confirmed_only_as_far_as_both_of_its_nights_show(sizes, factors, further):
    times = noisy_times(13, 30, 25)
    times[-2:, sizes] *= np.array(factors)[:, None]
    history = in_memory(times)
    *unconfirmed, step = fold(history, find_slowdowns(history, 0.02)[0])
    changes = [np.median([each.change for each in line.members]) for line in (*unconfirmed, step)]
    assert changes == pytest.approx([*further, 0.15], rel=0.05, abs=0.025)
    assert [line.confirmed for line in (*unconfirmed, step)] == [False] * len(further) + [True]
