"""The RCCL path from end to end, on the stand-in in support/simulated_rocm.py."""

import sys
from pathlib import Path

import pytest

from support.commands import collbench, stand_in

SMALL = "run -b 1K -e 1K --budget 0.02 --json"


def simulated(arguments, expect=0, **env):
    launch = collbench(arguments, expect, program=stand_in("simulated_rocm"), env=env)
    assert not Path("called-nvidia").exists()
    return launch


def test_auto_takes_rccl_and_gates_on_a_clock_of_100_mhz():
    visibility = {"ROCR_VISIBLE_DEVICES": "1,2,3", "HIP_VISIBLE_DEVICES": "2,0", "CUDA_VISIBLE_DEVICES": "0"}
    run = simulated(f"{SMALL} --op all", SIMULATED_GPUS=4, SIMULATED_CYCLES_PER_SECOND=1e8, **visibility)
    for row in run.rows:
        assert (row["status"], row["backend"], row["timing"], row["sms"]) == ("ok", "rccl", "gated", None)
        assert row["time_us"] == pytest.approx(7, rel=0.01)
    row, (host,) = run.rows[0], run.json["hosts"].values()
    assert (row["transports"], row["nics"], row["gpudirect_rdma"]) == (["NET/IB", "P2P"], ["bnxt_re1"] * 2, True)
    assert [each["device_uuid"][-12:] for each in run.json["seats"]] == ["0000:35:00.0", "0000:15:00.0"]
    assert (host["versions"]["rccl"], host["versions"]["hip"]) == ("2.28.3", "7.0.51831")


def test_moe_runs_on_alltoall():
    rows = simulated("moe --tokens 8 --hidden 128 --experts 4 --topk 2 --budget 0.02 --json").rows
    assert {(row["backend"], row["status"]) for row in rows} == {("alltoall", "ok")}


def test_an_audit_has_no_published_figure_to_pass_by():
    audit = simulated("audit --size 1M --json", 3)
    assert "published figure for 2" not in audit.stdout


@pytest.mark.parametrize(
    ("options", "env", "text"),
    [
        ("", {"HIP_VISIBLE_DEVICES": ""}, "unusable: No HIP GPUs are available (HIP_VISIBLE_DEVICES is '')"),
        ("--backend nccl", {}, "is for ROCm: pass --backend rccl"),
        ("--ranks 2", {"SIMULATED_GPUS": 1}, "are on one GPU"),
    ],
)
def test_refusals(options, env, text):
    assert text in simulated(f"{SMALL} {options}", 2, **env).stderr


def test_an_amd_gpu_under_a_torch_without_rocm_is_no_reason_for_gloo():
    patch = "import collbench.backends.discovery as d; d.amd_gpu_is_present = lambda: True; import collbench.__main__"
    assert "was built without ROCm" in collbench(SMALL, 2, program=[sys.executable, "-c", patch]).stderr
