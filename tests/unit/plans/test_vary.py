"""The passes of --vary, and its winner."""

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
from support.records import info, outcomes, row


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


@pytest.mark.parametrize("setting", ["NCCL_MAX_CTAS=2,4", "sms=8,16"])
def test_moe_gives_each_value_new_workers_in_each_pass(setting):
    options = MoeOptions(dispatchers=("alltoall",), variation=Variation.parse(setting, ("sms",)))
    allocation = Allocation(
        info(seats=[RankInfo(rank=n, host="a") for n in (0, 1)]), BACKENDS["nccl"], {}, {}, pytest.fail
    )
    rounds = plan_moe(allocation, "world", [[0, 1]], [MoeShape(4, 128, 4, 2)], options, "isolated")
    assert [each.fresh_workers for each in rounds] == [True] * 6
