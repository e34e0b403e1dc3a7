import itertools
from collections import Counter

import numpy as np
import pytest

from collbench.audit.verdict import judge
from collbench.results.expectations import References
from support.histories import noisy_times, rows_of, store
from support.in_process import call, document
from support.records import row
from support.simulated_cluster import LINK, Cluster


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


def by_node(times, sizes=(2**20, 2**22), **fields):
    """A tp group on each node."""
    return [
        row(size, time and time * size / 2**20, group="tp", group_index=index, hosts=[host], **fields)
        for size in sizes
        for index, (host, time) in enumerate(times.items())
    ]


NODES = {f"n{node}": 100 + node / 10 for node in range(4)}


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_one_slow_node_leads_though_the_median_is_the_same(backend):
    a = store("a", 0, by_node(NODES, backend=backend))
    b = store("b", 1, by_node(NODES | {"n2": 4 * NODES["n2"]}, backend=backend))
    assert call(f"compare {a} {b}").stdout.startswith("+300.0% slower on n2 (")
    found = document(f"compare {a} {b}")
    assert [(each["verdict"], each["median_verdict"]) for each in found["changes"]] == [("slower", "same")] * 2
    assert [(each["host"], each["verdict"]) for each in found["hosts"]][:2] == [("n2", "slower"), ("n0", "same")]
    assert document(f"compare {b} {a}")["headlines"][0].startswith("-75.0% faster on n2 (")


def test_a_slow_node_shows_on_an_allocation_of_other_nodes():
    a, b = store("a", 0, by_node(NODES)), store("b", 1, by_node({"m0": 100, "m1": 400, "m2": 100, "m3": 100}))
    [headline] = document(f"compare {a} {b}")["headlines"]
    assert "slower on m1 " in headline


def test_a_host_that_is_slow_in_all_its_groups_comes_before_its_partners():
    def rows(slow):
        pairs = [row(2**20, 400 if slow in hosts else 100, hosts=hosts) for hosts in (["n0", "n2"], ["n1", "n3"])]
        return by_node({host: 400 if host == slow else 100 for host in NODES}) + pairs

    hosts = document(f"compare {store('a', 0, rows(None))} {store('b', 1, rows('n3'))}")["hosts"]
    assert [(each["host"], each["cases_slower"]) for each in hosts] == [("n3", 3), ("n1", 1), ("n0", 0), ("n2", 0)]


@pytest.mark.parametrize("status", ["failed", "timeout", "wrong"])
@pytest.mark.parametrize("survivors", [0, 3])
def test_a_group_that_ends_badly_on_one_side_leads(status, survivors):
    a = store("a", 0, by_node(NODES, concurrent_groups=4, timing="gate"))
    left = by_node(dict(list(NODES.items())[:survivors]), concurrent_groups=3, timing="gate")
    b = store("b", 1, left + by_node({"n3": None}, status=status, reason="why"))
    found = document(f"compare {a} {b}")
    assert found["headlines"][0].startswith(f"ok -> {status} on n3: 1 MiB to 4 MiB, all_reduce on tp")
    assert (found["hosts"][0]["host"], found["hosts"][0]["verdict"]) == ("n3", "worse")
    assert [each["verdict"] for each in found["changes"]] == ["same"] * (2 if survivors else 0)
    assert call(f"compare {b} {a}").stdout.startswith(f"{status} -> ok on n3")


def audit(folder, seed, speeds, nodes=8):
    cluster = Cluster(nodes, 2, seed, dips=0.01)
    for node, share in speeds.items():
        cluster.nics[node] *= share
    cluster.audit()
    verdict = judge(cluster.run, References(LINK))
    return store(folder, seed, cluster.run.measurements, seats=cluster.rank_infos, world=2 * nodes, verdict=verdict)


@pytest.mark.parametrize("share", [0.25, 0])
def test_two_audits_give_each_hosts_before_and_after(share):
    a, b = audit("a", 0, {5: share}), audit("b", 1, {})
    found = document(f"compare {a} {b}")
    repaired, *rest = found["hosts"]
    assert found["verdicts"] == ["fail", "pass"]
    assert (repaired["host"], repaired["before"]["state"], repaired["after"]["state"]) == ("n5", "bad", "good")
    rate = repaired["after"]["busbw_gb_per_s"]
    assert (repaired["before"]["busbw_gb_per_s"] or 0) == pytest.approx(share * rate, rel=0.1)
    assert len(rest) == 7 and not {"worse", "slower"} & {each["verdict"] for each in rest}
    assert call(f"compare {b} {a}").stdout.splitlines()[1].startswith("n5: good, ")


def test_the_good_hosts_that_a_retest_left_alone_share_one_line():
    found = document(f"compare {audit('a', 0, {1: 0.25})} {audit('b', 1, {}, nodes=4)}")
    assert found["headlines"][1].startswith("n1: bad") and not any("n7" in each for each in found["headlines"])
    assert found["headlines"][-1] == "Good in A, and not measured in B: n[4-7]"
    assert [each["host"] for each in found["hosts"]][4:] == ["n4", "n5", "n6", "n7"]


@pytest.mark.parametrize(
    ("other", "differs"),
    [
        ({"hosts": ["a", "b"]}, "nodes in a group: 1 -> 2"),
        ({"hosts": ["a"], "ranks": [0, 1, 2, 3]}, "ranks in a group: 2 -> 4"),
    ],
)
def test_rank_orders_and_layouts_are_compared_by_axis(other, differs):
    a = store("a", 0, [row(2**20, 463, group="tp", hosts=["a"]), row(group="pp")])
    b = store("b", 1, [row(2**20, 52838, group="tp", **other), row(group="cp")])
    found = document(f"compare {a} {b}")
    [change] = found["changes"]
    assert (change["group"], change["verdict"], change["differs"]) == ("tp", "slower", [differs])
    assert (change["a_us"], change["b_us"]) == pytest.approx((463, 52838))
    assert differs in found["headlines"][0] and len(found["not_compared"]) == 2


def test_an_assumed_spread_does_not_call_equal_figures_noisy():
    a = store("a", 0, [row(size, 52838.1, backend="gloo") for size in (8, 16, 32)])
    b = store("b", 1, [row(size, time, backend="gloo") for size, time in ((8, 52838.4), (16, 60000), (32, 200000))])
    assert verdicts(f"{a} {b}") == ["same", "too noisy", "slower"]


@pytest.mark.parametrize(("backend", "noise", "launches"), [("nccl", 0.02, 1), ("gloo", 0.1, 1), ("nccl", 0.05, 3)])
def test_healthy_groups_are_seldom_called_slower(backend, noise, launches):
    random, alarms = np.random.default_rng(0), 0
    for trial in range(12):
        for side, night in itertools.product("ab", range(launches)):
            times = [{f"n{node}": random.lognormal(5, noise) for node in range(8)} for _ in range(4)]
            rows = [each for size, own in enumerate(times) for each in by_node(own, [2**size], backend=backend)]
            store(f"{side}{trial}", night, rows)
        alarms += "slower" in verdicts(f"a{trial} b{trial}")
    assert alarms == 0
