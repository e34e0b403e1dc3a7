"""HCCL and MC2 against the stand-in for torch_npu, and what is said where there is neither."""

import sys

import numpy as np
import pytest

from collbench.backends.catalog import DISPATCHERS
from collbench.backends.discovery import LibraryProbe, npu_is_present
from collbench.backends.hccl.limits import A2, A3, moe_buffer_mb
from collbench.backends.shape_rules import Situation
from collbench.core.moe_shape import MoeShape
from support.commands import QUICK, collbench
from support.simulated_ascend import need_mc2, on_ascend

A2_CHIP, A3_CHIP = "Ascend910B3", "Ascend910_9392"
SMALL = "run --ranks 2 -b 1M -e 1M --budget 0.005 --json"
MOE = "moe --ranks 2 --tokens 8 --hidden 1024 --experts 8 --topk 3 --budget 0.005 --json"
BOTH = ["run --backend hccl", "moe --backend mc2"]


def installed(chip, forms=("", "_v2"), version="2.13.0", **settings):
    return LibraryProbe(version=version, features=list(forms), device_model=chip, settings=settings)


def test_auto_takes_hccl_and_records_what_ran(tmp_path):
    npu_smi = tmp_path / "npu-smi"
    npu_smi.write_text("#!/bin/sh\necho 'NPU5   HCCS   X   0-0'; echo 'Super Pod ID   : 7'\n")
    npu_smi.chmod(0o755)
    settings = {"HCCL_ALGO": "level0:NA", "ASCEND_RT_VISIBLE_DEVICES": "4,5", "HCCL_EXEC_TIMEOUT": "120"}
    run = on_ascend(
        "run -b 1M -e 1M --op all_reduce,gather,all_gatherv --redop sum,avg --budget 0.005 --json",
        **settings,
        SIMULATED_NPU=A3_CHIP,
        RANK_TABLE_FILE="ranks.json",
        PATH=tmp_path,
    )
    plain, average, gather, uneven = run.rows
    assert (plain["backend"], plain["device"], plain["timing"], plain["sms"]) == ("hccl", A3_CHIP, "gated", None)
    assert plain["time_us"] == pytest.approx(1000 + 2**20 / 20e3, rel=1e-3)  # the stand-in's own clock
    assert (plain["emulated"], average["emulated"]) == (None, "a sum and a division")
    assert ("all_gather" in gather["emulated"], gather["timing"]) == (True, "ungated")
    assert uneven["emulated"] == "a broadcast from each rank"
    (host,) = run.json["hosts"].values()
    assert settings.items() <= host["environment"].items()
    assert (host["versions"]["cann"], host["versions"]["torch_npu"], host["versions"]["hccl"]) == (
        "9.0.0",
        "2.13.0",
        None,
    )
    assert [(rank_info["device_uuid"][-2:], rank_info["clique"]) for rank_info in run.json["seats"]] == [
        ("-4", "superpod-7"),
        ("-5", "superpod-7"),
    ]
    assert run.json["seats"][1]["cpus"] == "0"
    assert "EMULATED by" in collbench(f"show {run.json['path']}").stdout


def test_without_a_delay_on_the_device_the_record_says_ungated():
    (row,) = on_ascend(f"{SMALL} --op all_gatherv", SIMULATED_OLD_CANN=1).rows
    assert (row["status"], row["timing"], row["host_us"], row["emulated"]) == ("ok", "ungated", None, None)


def test_a_graph_is_replayed():
    reduced, gathered = on_ascend(f"{SMALL} --op all_reduce,gather --mode graph").rows
    assert (reduced["status"], gathered["status"]) == ("ok", "skipped")


def test_a_setting_of_hccl_can_be_varied():
    run = on_ascend(f"{SMALL} --vary HCCL_BUFFSIZE=10,400")
    assert (run.json["variations"][0]["winner"], run.json["warnings"]) == ("400", [])


def test_two_ranks_on_one_npu_are_refused():
    assert "are on one NPU" in on_ascend(f"{SMALL} --share-device", 2, SIMULATED_NPUS=1).stderr


def test_the_audit_runs_on_hccl():
    run = on_ascend("audit --ranks 2 --size 1M --json", None)
    assert run.json["verdict"] in ("pass", "inconclusive")
    rows = collbench(f"show {run.json['path']} --json").rows
    assert {(row["backend"], row["status"]) for row in rows} == {("hccl", "ok")}


@pytest.mark.parametrize("chip", [A2_CHIP, A3_CHIP])
def test_mc2_runs_beside_alltoall_on_the_same_routing(chip):
    need_mc2()
    rows = on_ascend(f"{MOE} --tokens 8,5", SIMULATED_NPU=chip).rows
    assert [(row["backend"], row["status"]) for row in rows] == [("alltoall", "ok")] * 6 + [("mc2", "ok")] * 6
    dispatch, combine, round_trip = rows[6:9]
    assert dispatch["logical_bytes"] == combine["logical_bytes"] == round_trip["logical_bytes"] / 2 == 8 * 3 * 2048
    assert rows[0]["wire_bytes"] < dispatch["wire_bytes"] < dispatch["logical_bytes"]
    assert (dispatch["imbalance"], dispatch["timing"], dispatch["sms"]) == (rows[0]["imbalance"], "gated", None)


def test_mc2_without_the_v2_operators():
    need_mc2()
    rows = on_ascend(
        f"{MOE} --backend mc2 --ranks 8 --hidden 7168 --tokens 2", SIMULATED_NPU=A3_CHIP, SIMULATED_MC2_V1=1
    ).rows
    assert [row["status"] for row in rows] == ["ok"] * 3


def test_mc2_on_the_release_whose_v2_operators_have_no_comm_alg():
    need_mc2()
    arguments = f"{MOE} --backend mc2 --ranks 16 --experts 16 --hidden 32 --tokens 1"
    rows = on_ascend(arguments, SIMULATED_TORCH_NPU_RELEASE="7.1", SIMULATED_NPUS=16).rows
    assert [row["status"] for row in rows] == ["ok"] * 3


def test_mc2_gets_the_buffer_that_its_shape_needs():
    at = Situation(MoeShape(128, 7168, 256, 8), False, "isolated", "hccl", [None] * 8, installed(A2_CHIP))
    assert DISPATCHERS["mc2"].settings(at) == {"HCCL_BUFFSIZE": "228"}
    assert moe_buffer_mb(at.shape, 8, A2, v2=True) < moe_buffer_mb(at.shape, 8, A3, v2=True) == 960
    assert "HCCL_BUFFSIZE must be at least 5" in on_ascend(f"{MOE} --backend mc2", 2, HCCL_BUFFSIZE=4).stderr


def test_mc2_takes_uneven_batches_but_no_gaps():
    need_mc2()
    replay = "moe --ranks 2 --backend mc2 --hidden 64 --experts 4 --replay routes.npy --budget 0.005 --json"
    np.save("routes.npy", [[0, 3], [2, 1], [3, 2]])
    assert [row["status"] for row in on_ascend(replay).rows] == ["ok"] * 3
    np.save("routes.npy", [[0, 3], [2, -1]])
    assert all("has gaps" in row["reason"] for row in on_ascend(replay, 1).rows)


@pytest.mark.parametrize(
    ("arguments", "operator", "statuses"),
    [
        (f"{MOE} --backend mc2", "npu_moe_distribute_dispatch_v2", ["wrong", "skipped", "skipped"]),
        (f"{MOE} --backend mc2", "npu_moe_distribute_combine_v2", ["ok", "wrong", "skipped"]),
        (
            f"{SMALL} -b 8K -e 8K --op all_gather_matmul --matmul-k 256 --matmul-n 8",
            "npu_all_gather_base_mm",
            ["ok", "wrong"],
        ),
    ],
)
def test_a_faulty_operator_is_caught(arguments, operator, statuses):
    need_mc2()
    assert [row["status"] for row in on_ascend(arguments, 1, SIMULATED_FAULTY=operator).rows] == statuses


def test_a_fused_operator_past_its_limits_leaves_the_unfused_pair():
    unfused, fused = on_ascend(
        f"{SMALL} -b 3K -e 3K --ranks 3 --op matmul_reduce_scatter --matmul-k 256 --matmul-n 8"
    ).rows
    assert (unfused["status"], fused["status"]) == ("ok", "skipped")
    assert "not 3" in fused["reason"]


@pytest.mark.parametrize("arguments", BOTH)
def test_without_the_package_or_the_hardware(arguments):
    assert "torch_npu is not installed" in collbench(arguments, 2).stderr
    said = on_ascend(arguments, 2, ASCEND_RT_VISIBLE_DEVICES="").stderr
    assert "torch_npu counts no device (ASCEND_RT_VISIBLE_DEVICES is '')" in said
    assert ("there is no Ascend NPU" in said) != npu_is_present()


@pytest.fixture
def broken_install(tmp_path):
    """As torch-npu is without CANN: torch finds its entry point, and cannot load it."""
    site = tmp_path / "site"
    (record := site / "torch_npu-2.13.0.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: torch_npu\nVersion: 2.13.0\n")
    (record / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
    (site / "torch_npu.py").write_text("raise ImportError('libhccl.so: cannot open shared object file')\n")
    return {"PYTHONPATH": site}


@pytest.mark.parametrize("arguments", BOTH)
def test_a_broken_install_is_named(arguments, broken_install):
    assert "torch_npu cannot be imported: libhccl.so" in collbench(arguments, 2, env=broken_install).stderr


def test_a_broken_install_spares_gloo_but_auto_never_falls_to_it_beside_an_npu(broken_install):
    assert collbench(f"run {QUICK} -e 8 --json", env=broken_install).rows[0]["status"] == "ok"
    patch = "import collbench.backends.discovery as d; d.npu_is_present = lambda: True; import collbench.__main__"
    assert "libhccl.so" in collbench("run", 2, program=[sys.executable, "-c", patch], env=broken_install).stderr
