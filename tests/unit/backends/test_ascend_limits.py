"""What HCCL and MC2 refuse before a run, and the settings that they need."""

import pytest

from collbench.backends.catalog import DISPATCHERS
from collbench.backends.discovery import LibraryProbe
from collbench.backends.hccl.limits import fused_skip_reason, release_of
from collbench.backends.shape_rules import Situation
from collbench.core.cases import Case
from collbench.core.moe_shape import MoeShape

A2_CHIP, A3_CHIP = "Ascend910B3", "Ascend910_9392"


def installed(chip, forms=("", "_v2"), version="2.13.0", **settings):
    return LibraryProbe(version=version, features=list(forms), device_model=chip, settings=settings)


def mc2_skip_reason(found, ranks, shape):
    shape = MoeShape(**{"tokens": 128, "hidden": 7168, "experts": 256, "topk": 8} | shape)
    return DISPATCHERS["mc2"].skip_reason(Situation(shape, False, "isolated", "hccl", [None] * ranks, found))


@pytest.mark.parametrize(
    ("chip", "forms", "ranks", "shape", "words"),
    [
        (A2_CHIP, ["_v2"], 8, {}, None),
        (A2_CHIP, ["_v2"], 12, {"experts": 24}, "the nearest is 8"),
        (A2_CHIP, ["_v2"], 8, {"tokens": 257}, "--tokens on Atlas A2 must be at most 256"),
        (A2_CHIP, ["_v2"], 8, {"hidden": 7000}, "a multiple of 32"),
        (A2_CHIP, ["_v2"], 8, {"topk": 17}, "at most 16"),
        (A2_CHIP, [""], 16, {"experts": 512}, "at most 24"),
        (A3_CHIP, ["_v2"], 12, {"experts": 24, "tokens": 512}, None),
        (A3_CHIP, ["_v2"], 8, {"hidden": 512}, "at least 1024"),
        (A3_CHIP, [""], 8, {"hidden": 4096}, "without the v2 operators must be at least 7168"),
        (A3_CHIP, [], 8, {}, "has no npu_moe_distribute_dispatch"),
        ("Ascend910B", ["_v2"], 8, {}, "needs an Atlas A2 or A3"),
    ],
)
def test_the_limits_of_mc2(chip, forms, ranks, shape, words):
    skip_reason = mc2_skip_reason(installed(chip, forms), ranks, shape)
    assert words in skip_reason if words else skip_reason is None


@pytest.mark.parametrize(
    ("release", "versions"),
    [
        ((7, 1), "2.6.0 2.6.0.post2 2.6.0+git41d2476 2.8.0rc1 unknown"),
        ((7, 2), "2.6.0.post3 2.7.1 2.7.1.post1 2.8.0 2.9.0rc1"),
        ((7, 3), "2.6.0.post5 2.7.1.post2 2.8.0.post2 2.9.0 2.9.0.post1.dev20260301"),
        ((26, 0), "2.7.1.post4 2.7.1.post10 2.8.0.post4 2.9.0.post2 2.9.1 2.10.0 2.12.0.rc1 2.15.0.post1"),
    ],
)
def test_the_release_of_a_version(release, versions):
    assert set(map(release_of, versions.split())) == {release}


@pytest.mark.parametrize(
    ("chip", "ranks", "shape", "last_without", "first_with", "words"),
    [
        (A2_CHIP, 8, {"experts": 64}, "2.9.0", "2.9.0.post2", "one of 16, 32, 64, 128, 256, not 8"),
        (A2_CHIP, 16, {"experts": 512}, "2.8.0.post2", "2.8.0.post4", "at most 24"),
        (A2_CHIP, 128, {}, "2.6.0", "2.6.0.post3", "one of 16, 32, 64, not 128"),
        (A2_CHIP, 64, {"experts": 1024}, "2.6.0", "2.7.1", "at most 512"),
        (A3_CHIP, 512, {"experts": 512}, "2.6.0", "2.7.1", "at most 384"),
        (A3_CHIP, 16, {"hidden": 8192}, "2.6.0", "2.7.1", "at most 7168"),
        (A3_CHIP, 16, {"experts": 1024}, "2.6.0", "2.7.1", "at most 512"),
    ],
)
def test_the_limits_of_mc2_follow_the_release(chip, ranks, shape, last_without, first_with, words):
    skip_reason = mc2_skip_reason(installed(chip, version=last_without), ranks, shape)
    assert f"with torch_npu {last_without} must be {words}" in skip_reason
    assert mc2_skip_reason(installed(chip, version=first_with), ranks, shape) is None


def test_the_hierarchical_route_is_refused_where_no_argument_overrides_it():
    settings = {"HCCL_INTRA_PCIE_ENABLE": "1", "HCCL_INTRA_ROCE_ENABLE": "0"}
    assert "choose a route" in mc2_skip_reason(installed(A2_CHIP, version="2.6.0", **settings), 16, {})
    assert mc2_skip_reason(installed(A2_CHIP, version="2.6.0.post3", **settings), 16, {}) is None


@pytest.mark.parametrize(
    ("op", "dtype", "k", "chip", "ranks", "hosts", "words"),
    [
        ("matmul_all_reduce", "float16", 8, A2_CHIP, 8, 1, None),
        ("matmul_all_reduce", "float16", 256, A3_CHIP, 8, 1, "does not offer"),
        ("all_gather_matmul", "float32", 256, A2_CHIP, 2, 1, "not float32"),
        ("all_gather_matmul", "bfloat16", 256, A2_CHIP, 16, 2, "2, 4, 8 ranks"),
        ("all_gather_matmul", "bfloat16", 256, A2_CHIP, 2, 2, "one host"),
        ("matmul_reduce_scatter", "bfloat16", 65534, A3_CHIP, 32, 2, None),
        ("matmul_reduce_scatter", "bfloat16", 255, A3_CHIP, 2, 1, "from 256 to 65534"),
    ],
)
def test_the_limits_of_the_fused_matmuls(op, dtype, k, chip, ranks, hosts, words):
    skip_reason = fused_skip_reason(Case(op, dtype, 2**20, shape={"k": k, "n": 64}), chip, ranks, hosts)
    assert words in skip_reason if words else skip_reason is None
