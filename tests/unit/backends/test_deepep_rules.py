"""The shapes that each DeepEP refuses, and the memory that it needs."""

from itertools import product

import pytest

from collbench.backends.catalog import DISPATCHERS
from collbench.backends.discovery import LibraryProbe
from collbench.backends.shape_rules import Situation
from collbench.core.moe_shape import MoeShape
from support import deepep_limits


def situation(version, nodes, fp8=False, cliques=(), **changes):
    shape = MoeShape(**{"tokens": 128, "hidden": 7168, "experts": 32, "topk": 8} | changes)
    classes = ["EPBuffer"] if version == "2.5.0" else ["Buffer", "ElasticBuffer"]
    installed = LibraryProbe(version=version, features=classes)
    return Situation(shape, fp8, "isolated", "nccl", list(nodes), installed, cliques=cliques)


def nodes_of(count, ranks_each=8):
    return [f"n{rank // ranks_each}" for rank in range(count * ranks_each)]


@pytest.mark.parametrize(
    ("name", "version", "nodes", "changes", "message"),
    [
        ("deepep-v1", "1.2.1", [None] * 24, {"experts": 48}, "not 24; the nearest is 16"),
        ("deepep-v1", "2.1.0", [None] * 24, {"experts": 48}, None),
        ("deepep-v1", "1.2.1", "aabb", {}, "on one node"),
        ("deepep-v1", "1.2.1", "a" * 8 + "b" * 8, {}, None),
        ("deepep-v1", "1.2.1", "aa", {"kernel": "low-latency", "hidden": 1024}, "the nearest is 2048"),
        ("deepep-v1", "1.2.1", "aa", {"kernel": "low-latency", "topk": 12}, "at most 11"),
        ("deepep-v1", "1.2.1", "aa", {"kernel": "low-latency", "tokens": 3}, "multiple of 2"),
        ("deepep-v2", "2.1.0", "aa", {"hidden": 2880}, "the nearest is 2816"),
        ("deepep-v1", "1.2.1", "aa", {"hidden": 8192}, "at most 8176"),
        ("deepep-v1", "1.2.1", "aa", {"kernel": "low-latency", "hidden": 8192}, None),
        ("deepep-v1", "1.2.1", "a", {"kernel": "low-latency", "experts": 1, "topk": 1}, "at least 2 experts"),
        ("deepep-v1", "1.2.1", nodes_of(2), {"rdma_chunk": 8}, "--rdma-chunk on 2 nodes must be at least 12"),
        ("deepep-v1", "1.2.1", nodes_of(4, 4), {"cliques": "c" * 16}, "on one node"),
        ("deepep-v1", "2.1.0", nodes_of(4, 4), {"cliques": "c" * 16}, None),
        ("deepep-v2", "2.5.0", "aa", {"sms": 7}, "multiple of 2"),
        ("deepep-v2", "2.1.0", nodes_of(36, 4), {"experts": 288}, "domains in hybrid mode must be at most 32"),
        ("deepep-v2", "2.1.0", nodes_of(36, 4), {"experts": 288, "path": "direct"}, None),
        ("deepep-v2", "2.1.0", nodes_of(36, 4), {"experts": 288, "cliques": nodes_of(4, 36)}, None),
    ],
)
def test_shape_rules(name, version, nodes, changes, message):
    skip_reason = DISPATCHERS[name].skip_reason(situation(version, nodes, **changes))
    assert message in skip_reason if message else skip_reason is None


@pytest.mark.parametrize("ranks", [2, 8, 16, 24, 64, 160])
def test_v1_admits_just_what_its_kernels_take(ranks):
    nodes = nodes_of(max(1, ranks // 8), min(ranks, 8))
    usual = {"hidden": 7168, "fp8": False, "experts": 8 * ranks, "sms": 20, "nvl_chunk": 8, "rdma_chunk": 16}
    changes = [
        *({"hidden": hidden} for hidden in range(32, 8500, 8)),
        *({"hidden": hidden, "fp8": True} for hidden in range(128, 17000, 128)),
        *({"experts": local * ranks} for local in range(1, 140)),
        *({"sms": sms} for sms in range(1, 133)),
        *({name: size} for name in ("nvl_chunk", "rdma_chunk") for size in range(1, 65)),
    ]
    for given in (usual | change for change in changes):
        config = given["sms"], given["nvl_chunk"], 720, given["rdma_chunk"], 128
        failures = deepep_limits.v1_normal(ranks, given["hidden"], given["fp8"], 8, given["experts"], config)
        skip_reason = DISPATCHERS["deepep-v1"].skip_reason(situation("2.1.0", nodes, **given))
        assert bool(skip_reason) == bool(failures), (given, skip_reason, failures)


def test_v2_admits_just_what_its_hybrid_kernels_take():
    for domains, size, local, sms in product((2, 32, 33), (1, 8, 64, 72), (1, 64, 65, 120, 121, 128), (1, 2)):
        if (experts := domains * size * local) <= 2048 and domains * size <= 1024:
            at = situation("2.1.0", nodes_of(domains, size), experts=experts, sms=sms)
            failures = deepep_limits.v2_hybrid(domains, size, experts, sms)
            assert bool(DISPATCHERS["deepep-v2"].skip_reason(at)) == bool(failures), (domains, size, local, sms)


def test_each_backend_has_a_memory_estimate_of_its_own():
    def gib(name, nodes, **changes):
        return DISPATCHERS[name].memory_bytes(situation("2.1.0", nodes, tokens=4096, experts=256, **changes)) / 2**30

    # A rank's tokens are 56 MiB. v1 has room for them for each of 256 experts, and v2 for each of 8 ranks.
    assert gib("deepep-v1", nodes_of(1), kernel="low-latency") == pytest.approx(98.3, abs=0.1)
    assert gib("deepep-v2", nodes_of(1), kernel="low-latency") == pytest.approx(2.08, abs=0.01)
    # On 256 ranks its buffer alone is 14 GiB, in either use.
    assert 14 < gib("deepep-v2", nodes_of(32)) < 20
