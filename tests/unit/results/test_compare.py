from collections import Counter

from support.histories import noisy_times, rows_of, store
from support.in_process import call, document
from support.records import row


def verdicts(arguments):
    return [each["verdict"] for each in document(f"compare {arguments}")["changes"]]


def launches(folder, times, **fields):
    return [store(folder, night, rows_of(own), **fields) for night, own in enumerate(times)]


def test_each_size_is_faster_slower_the_same_or_too_noisy():
    times = noisy_times(1, 10, 4, noise=[0.01, 0.01, 0.01, 0.25])
    launches("a", times[:5])
    launches("b", times[5:] * [0.9, 1.1, 1, 1])
    changes = document("compare a b")["changes"]
    assert [each["verdict"] for each in changes] == ["faster", "slower", "same", "too noisy"]
    assert changes[1]["change_low"] < 0.1 < changes[1]["change_high"]
    assert {each["spread_from"] for each in changes} == {"launches"}


def test_launches_of_one_setup_seldom_show_any_change():
    alarms = 0
    for seed in range(40):
        times = noisy_times(seed, 6, 10, noise=0.05)
        launches(f"a{seed}", times[:3])
        launches(f"b{seed}", times[3:])
        alarms += bool({"faster", "slower"} & {*verdicts(f"a{seed} b{seed}")})
    assert alarms <= 4


def test_single_runs_take_the_spread_from_the_runs_around_them():
    times = noisy_times(2, 10, 10, noise=0.15)
    times[-1] = times[-2] * 1.2
    *_, a, b = launches("h", times)
    assert Counter(verdicts(f"{a} {b}")) == {"too noisy": 10}
    assert Counter(verdicts(f"{a} {b} --spread 1%")) == {"slower": 10}


def test_lone_runs_say_that_the_spread_is_assumed_and_what_else_differs():
    a = store("a", 0, [row(8, 10, algorithm="RING"), row(16, 10), row(32, 10)])
    slower = [row(8, 13, algorithm="TREE", hosts=["a", "c"]), row(16, 10.2), row(32, None, status="failed", reason="x")]
    b = store("b", 1, slower, nccl="2.29.2")
    assert verdicts(f"{a} {b}") == ["slower", "same"]
    text = call(f"compare {a} {b}").stdout
    for expected in ("ASSUMED", "nccl: 2.28.9 -> 2.29.2", "hosts: none -> c", "RING -> TREE", "failed in B"):
        assert expected in text


def test_figures_of_different_series_are_not_compared():
    a, b = store("a", 0, [row()]), store("b", 0, [row(source="nccl-tests")])
    assert "no series in common" in call(f"compare {a} {b}", expect=2).stderr
