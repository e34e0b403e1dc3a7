"""Varied settings, overlap, and the ops made of several collectives."""

import numpy as np
import pytest

from collbench.backends.catalog import BACKENDS
from collbench.core.errors import UsageError
from collbench.core.moe_shape import MoeShape
from collbench.core.records import RankInfo
from collbench.plans.benchmark import Allocation
from collbench.plans.moe import MoeOptions, plan_moe
from collbench.plans.vary import Variation
from collbench.results.variations import compare_values
from support.commands import QUICK, collbench, stand_in
from support.network import Network
from support.records import info, row


def on_gpu(arguments, **env):
    return collbench(f"run --budget 0.01 --json {arguments}", program=stand_in("simulated_gpu"), env=env)


def outcomes(contest):
    return {each["value"]: each["status"] for each in contest["values"]}


def contest(**times):
    rows = [
        row(time_us=time, setting={"X": value}, round=number, status="ok" if time else "wrong")
        for value, passes in times.items()
        for number, time in enumerate(passes)
    ]
    return compare_values(rows)[0]


def test_noise_seldom_wins_and_a_real_difference_does():
    random = np.random.default_rng(0)

    def wins(gap):
        passes = random.normal(100, 1, (500, 2, 3))
        return np.mean([contest(a=a, b=b + gap)["winner"] is not None for a, b in passes])

    assert wins(0) < 0.02
    assert wins(8) > 0.98


def test_a_value_that_was_once_wrong_never_wins():
    found = contest(fast=[1, None, 1], slow=[9, 9, 9], slower=[18, 18, 18])
    assert (found["winner"], found["gain"], outcomes(found)["fast"]) == ("slow", pytest.approx(1), "wrong")


def test_values_are_interleaved():
    assert "".join(each["X"] for each in Variation.parse("X=a,b,c", ()).schedule()) == "abcbcacab"


@pytest.mark.parametrize("text", ["X", "X=a", "X=a,a", "speed=1,2", "sms=0,2", "buffers=plain,odd", "HF_TOKEN=a,b"])
def test_bad_variations(text):
    with pytest.raises(UsageError):
        Variation.parse(text, ("sms", "buffers"))


def test_the_faster_of_two_real_rails_wins():
    with Network([1000] * 2, rails=2) as network:
        network.shape(0, 100, rail=1)
        arguments = f"run {QUICK} --tp 2 --group dp --op all_reduce -b 512K -e 512K --json"
        arguments += " --vary GLOO_SOCKET_IFNAME=rail0,rail1"
        first, *_ = (rank.finish() for rank in network.launch(arguments))
    (found,) = first.json["variations"]
    assert found["winner"] == "rail0"
    assert "rail0, by" in collbench(f"show {first.json['path']}").stdout


def test_an_algorithm_applies_to_the_measured_op_alone():
    run = on_gpu("-b 1K -e 1K --op all_reduce,all_gather,alltoall --vary NCCL_ALGO=Ring,Tree,PAT")
    all_reduce, all_gather, alltoall = run.json["variations"]
    assert (all_reduce["winner"], outcomes(all_reduce)["PAT"]) == ("Ring", "skipped")
    assert all_reduce["gain"] == pytest.approx(1, rel=0.01)
    assert (set(outcomes(all_gather).values()), set(outcomes(alltoall).values())) == ({"ok"}, {"skipped"})
    assert any("no algorithm/protocol available" in (row["reason"] or "") for row in run.rows)


def test_moe_compares_no_algorithm_on_all_to_all():
    arguments = "moe --backend alltoall --tokens 4 --hidden 128 --experts 4 --topk 2 --json --vary NCCL_ALGO=Ring,Tree"
    run = collbench(arguments, None, program=stand_in("simulated_gpu"))
    assert {(row["status"], "NCCL_ALGO" in row["reason"]) for row in run.rows} == {("skipped", True)}


@pytest.mark.parametrize("setting", ["NCCL_MAX_CTAS=2,4", "sms=8,16"])
def test_moe_gives_each_value_new_workers_in_each_pass(setting):
    options = MoeOptions(dispatchers=("alltoall",), variation=Variation.parse(setting, ("sms",)))
    allocation = Allocation(
        info(seats=[RankInfo(rank=n, host="a") for n in (0, 1)]), BACKENDS["nccl"], {}, {}, pytest.fail
    )
    rounds = plan_moe(allocation, "world", [[0, 1]], [MoeShape(4, 128, 4, 2)], options, "isolated")
    assert [each.fresh_workers for each in rounds] == [True] * 6


def test_an_older_nccl_that_falls_back_in_silence_is_caught():
    rows = on_gpu("-b 1K -e 1K --vary NCCL_ALGO=Ring,PAT", SIMULATED_NCCL="2.21.5").rows
    assert {row["reason"] for row in rows} == {None, "NCCL ran RING in place of NCCL_ALGO=PAT"}


def test_the_knee():
    run = on_gpu("-b 1M -e 1M --vary sms=4,8,16", SIMULATED_GB_PER_S=1)
    assert run.json["variations"][0]["knee_sms"] == 8
    assert "8 SMs" in collbench(f"show {run.json['path']}").stdout


def test_buffers_that_torch_does_not_offer_are_skipped():
    (found,) = on_gpu("-b 1K -e 1K --vary buffers=plain,registered,symmetric").json["variations"]
    assert outcomes(found) == {"plain": "ok", "registered": "ok", "symmetric": "skipped"}


def test_overlap_on_the_simulated_gpu():
    (found,) = on_gpu("-b 8K -e 8K --overlap", SIMULATED_GB_PER_S=0.04).rows
    assert [found[name] for name in ("overlap_slowdown", "gemm_us", "gemm_slowdown")] == pytest.approx(
        [1.5, 200, 1], rel=0.01
    )


def test_overlap_on_cpus():
    (found,) = collbench(f"run {QUICK} -b 1M -e 1M --overlap --json").rows
    assert found["gemm_us"] > 0
    assert found["overlap_slowdown"] or found["gemm_slowdown"]


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_deepseek_v4s_patterns(ranks):
    summed, usual, exchange = collbench(
        f"run {QUICK} --ranks {ranks} --op grad_alltoall_sum,cp_exchange -b 96K -e 96K --tail 1K --json"
    ).rows
    assert [(row["op"], row["status"]) for row in (summed, usual, exchange)] == [
        (op, "ok") for op in ("grad_alltoall_sum", "reduce_scatter", "cp_exchange")
    ]
    assert summed["relative_error"] < 1e-6 < 1e-3 < usual["relative_error"] < 1e-2
    assert exchange["busbw_gb_per_s"] * exchange["time_us"] * 1e3 == pytest.approx(
        96 * 1024 * (ranks - 1) / ranks + 1024
    )


def test_their_checks_catch_a_dropped_rank():
    arguments = f"run {QUICK} --op grad_alltoall_sum,cp_exchange -b 96K -e 96K --json"
    rows = collbench(arguments, 1, program=stand_in("sabotage"), env={"SABOTAGE": "drop,1"}).rows
    assert [row["status"] for row in rows] == ["wrong", "skipped", "wrong"]
