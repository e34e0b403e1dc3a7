"""The DeepEP adapters, against the recorded calls and each version's parameters."""

import json
from pathlib import Path

import pytest

from collbench.backends.exchanges.catalog import EXCHANGES
from collbench.backends.exchanges.rules import Situation
from collbench.results.moe_shape import MoeShape
from support.commands import collbench, stand_in
from support.recorded_nvml import RECORDED

RECORDS = json.loads((RECORDED / "deepep_calls.json").read_text())
SMALL = "--tokens 4 --hidden 2048 --experts 4 --topk 2"


def moe(arguments, version, expect=0):
    env = {"SIMULATED_DEEPEP": version}
    return collbench(f"moe --budget 0.001 --json {arguments}", expect, program=stand_in("simulated_deepep"), env=env)


def agree(ours, recorded):
    """The rows that arrive depend on the routing: 255 in the record."""
    if isinstance(recorded, dict):
        sizes = zip(ours["shape"], recorded["shape"], strict=True)
        return ours["dtype"] == recorded["dtype"] and all(size == due or due == 255 for size, due in sizes)
    if isinstance(recorded, list) and isinstance(ours, list):
        return len(ours) == len(recorded) and all(
            each == "NoneType" or agree(each, due) for each, due in zip(ours, recorded, strict=True)
        )
    return not isinstance(ours, dict)


@pytest.mark.parametrize(
    ("record", "arguments", "version"),
    [
        ("v1_normal", "--backend deepep-v1 --ranks 2", "1.2.1"),
        ("v1_low_latency", "--backend deepep-v1 --kernel low-latency --ranks 1", "1.2.1"),
        ("v2_elastic", "--backend deepep-v2 --ranks 2", "2.1.0"),
    ],
)
@pytest.mark.parametrize("dtype", ["bf16", "fp8"])
def test_calls_agree_with_the_records(record, arguments, version, dtype):
    run = moe(f"{arguments} --tokens 128 --hidden 7168 --experts 32 --topk 8 --dtype {dtype} --mode pipelined", version)
    assert [row["status"] for row in run.rows] == ["ok"] * 3
    made = [json.loads(line) for line in Path("calls.jsonl").read_text().splitlines()]
    compared = 0
    for recorded in RECORDS[record]["calls"]:
        for call in (call for call in made if call["method"] == recorded["method"]):
            assert set(call["arguments"]) <= set(RECORDS[record]["signatures"][call["method"]])
            if recorded["case"] in (dtype, "layout"):
                compared += 1
                assert agree(call["result"], recorded["result"]), call
                for name, value in call["arguments"].items():
                    assert agree(value, recorded["arguments"].get(name)), (call["method"], name)
    assert compared >= 2


@pytest.mark.parametrize(
    ("version", "backends"),
    [("1.2.1", ["deepep-v1"]), ("2.1.0", ["deepep-v1", "deepep-v2"]), ("2.5.0", ["deepep-v2"])],
)
@pytest.mark.parametrize("kernel", ["normal", "low-latency --hook --qps 8"])
def test_every_version_runs_beside_alltoall(version, backends, kernel):
    run = moe(f"{SMALL} --dtype all --kernel {kernel.replace('--hook', '') if version == '2.5.0' else kernel}", version)
    assert list(dict.fromkeys(row["backend"] for row in run.rows)) == ["alltoall", *backends]
    assert {row["status"] for row in run.rows} == {"ok"}
    assert all(host["versions"]["deep_ep"] == version for host in run.json["hosts"].values())
    for row in run.rows:
        blocks = row["op"] != "combine" and (kernel == "normal" or row["backend"] == "alltoall")
        assert row["timing"] == ("ungated" if blocks else "gated")


def test_the_whole_wait_is_timed_with_the_main_kernel_beside_it():
    dispatch, combine, round_trip = moe(f"{SMALL} --backend deepep-v2 --kernel low-latency --sms 12", "2.1.0").rows
    assert [dispatch[name] for name in ("time_us", "kernel_us", "epilogue_us")] == pytest.approx([90, 60, 30], rel=1e-3)
    assert (dispatch["sms"], dispatch["epilogue_sms"], round_trip["kernel_us"]) == (12, 132, 120)
    assert combine["deepep_gb_per_s"] == pytest.approx(combine["logical_bytes"] / 60e3)
    assert dispatch["deepep_gb_per_s"] == pytest.approx(combine["deepep_gb_per_s"] * (4096 + 2 * 12) / 4096)


def test_the_alignment_before_a_profiled_call_is_not_one_of_its_kernels():
    rows = moe(f"{SMALL} --backend alltoall", "2.1.0").rows
    # Counts, routing and tokens go out, and tokens come back: 7 us for each all-to-all.
    assert [row["kernel_us"] for row in rows] == pytest.approx([21, 7, 28], rel=0.1)


def test_a_value_that_cannot_run_is_skipped_with_its_reason():
    run = moe(f"{SMALL} --backend deepep-v1 --nvl-chunk 4 --vary sms=8,9", "1.2.1")
    assert {(row["setting"]["sms"], row["status"], row["sms"]) for row in run.rows} == {
        ("8", "ok", 8),
        ("9", "skipped", None),
    }
    rows = moe(f"{SMALL} --backend deepep-v2 --vary path=direct,hybrid", "2.5.0").rows
    assert {row["reason"] and "GIN is unavailable" in row["reason"] for row in rows} == {None, True}
    assert "no contest" in collbench(f"show {run.json['path']}").stdout


def test_a_version_without_the_class_is_refused():
    assert "deep_ep 2.5.0 has no Buffer" in moe("--backend deepep-v1", "2.5.0", 2).stderr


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
    ],
)
def test_shape_rules(name, version, nodes, changes, message):
    shape = MoeShape(**{"tokens": 128, "hidden": 7168, "experts": 32, "topk": 8} | changes)
    installed = {"versions": {"deep_ep": version}, "deep_ep_classes": ["Buffer", "ElasticBuffer"]}
    refusal = EXCHANGES[name].refusal(Situation(shape, False, "isolated", "nccl", list(nodes), installed))
    assert message in refusal if message else refusal is None
