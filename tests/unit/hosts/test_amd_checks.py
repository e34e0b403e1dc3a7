"""The host checks on a server of AMD GPUs."""

import sys

import pynvml
import pytest

from collbench.backends.devices.amdgpu import amd_facts
from collbench.backends.discovery import amd_gpu_is_present, gpu_is_present
from collbench.hosts.inspection import inspect_host
from collbench.hosts.near_nics import near_nics
from support.amd_servers import amd_server


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.delattr(pynvml, "nvmlInit")
    return amd_server(tmp_path, monkeypatch)


def checks(server):
    return {each["name"]: (each["status"], each["detail"]) for each in inspect_host(server.root)["checks"]}


def test_a_healthy_server(server):
    server.write("etc/rccl.conf", "NCCL_MIN_NCHANNELS=112")
    server.write("etc/nccl.conf", "NCCL_ALGO=Tree")
    server.gpus[0].throttled_by, server.gpus[0].bad_pages = "active_ppt_pwr", ["RESERVED"]
    found, facts = checks(server), inspect_host(server.root)["facts"]
    read = ("GPU driver", "ECC", "throttling", "XGMI", "kernel for RCCL", "PCIe", "NIC affinity", "rail balance")
    assert {name: found[name][0] for name in read} == dict.fromkeys(read, "ok")
    assert {status for status, _ in found.values()} == {"ok", "not checked"}
    expected = {"GPU model": "AMD Instinct MI300X", "compute partition": "SPX", "NCCL_MIN_NCHANNELS": "112"}
    assert expected.items() <= facts.items() and not facts.keys() & {"NCCL_ALGO", "GPU VBIOS"}


@pytest.mark.parametrize(
    ("change", "name", "status", "text"),
    [
        ({"links": "XUUDUUUU"}, "XGMI", "fault", "6 XGMI links are up, and 7 on others"),
        ({"links": "XXXXXXXX"}, "XGMI", "not checked", "no XGMI link"),
        ({"uncorrectable": 2}, "ECC", "fault", "errors: 2"),
        ({"bad_pages": ["RESERVED", "UNRESERVABLE"]}, "ECC", "fault", "could not be retired"),
        ({"bad_pages": ["PENDING"]}, "ECC", "warning", "waits"),
        ({"ecc_blocks": 0}, "ECC", "warning", "ECC is off"),
        ({"throttled_by": "active_hbm_thrm"}, "throttling", "warning", "heat"),
        ({"hidden": True}, "ECC", "not checked", "does not show it"),
    ],
)
def test_a_sick_gpu_is_named(server, change, name, status, text):
    vars(server.gpus[1]).update(change)
    found, detail = checks(server)[name]
    assert (found, detail.split(":")[0]) == (status, "GPU 1") and text in detail


def test_without_amdsmi_sysfs_still_shows_a_narrow_link_and_the_kernels_settings(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "amdsmi", None)
    server.write(server.gpus[2].folder / "current_link_width", 8)
    server.write("proc/sys/kernel/numa_balancing", 1)
    found = checks(server)
    assert found["ECC"][0] == "not checked" and "amdsmi is not installed" in found["ECC"][1]
    assert found["PCIe"] == ("fault", "GPU 2: linked at x8 of x16. Reseat the card")
    assert found["kernel for RCCL"][0] == "warning"


def test_a_worker_and_the_host_agree_on_a_gpu_and_its_nic(server):
    facts = amd_facts("MI300X", server.gpus[2].folder.name, server.root)
    assert (facts.uuid, facts.near_cpus) == ("GPU-0000000000000003", {0, 1, 2, 3, 8})
    assert [nic["name"] for nic in near_nics(server.root)[facts.uuid]["nics"]] == ["mlx5_2"]
    assert [nic["name"] for nic in inspect_host(server.root)["nics"] if facts.uuid in nic["gpu_uuids"]] == ["mlx5_2"]
    assert amd_gpu_is_present(server.root) and not gpu_is_present(server.root)
