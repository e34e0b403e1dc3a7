"""Runs every check on this host."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, get_args

from collbench.hosts.checks import (
    acs,
    affinity,
    ecc,
    ecn,
    gpu_driver,
    gpudirect,
    hccs,
    imex,
    memlock,
    mtu,
    npu_health,
    npu_links,
    nvlink,
    nvlink_fabric,
    optics,
    pcie,
    pfc,
    port_errors,
    port_state,
    rail_balance,
    software,
    throttling,
)
from collbench.hosts.gpus import nvidia_driver
from collbench.hosts.host import Fact, Host, Note, Notes
from collbench.hosts.ports import other_ports
from collbench.hosts.system import System
from collbench.results.findings import CheckStatus, HostCheck, HostReport, Kind
from collbench.results.naming import some


class Check(NamedTuple):
    name: str
    run: Callable[[Host], Notes]
    kind: Kind  # of the finding that it leads to
    absent: str  # why it had nothing to say


_NO_GPU, _NO_NPU = "no NVIDIA GPU was found", "npu-smi shows no NPU"
_NO_PORT, _NO_ROCE, _NO_RAIL = "no active RDMA port", "no active RoCE port", "no GPU with an RDMA port"

CHECKS = (
    Check("GPU driver", gpu_driver.check, "node", _NO_GPU),
    Check("ECC", ecc.check, "node", _NO_GPU),
    Check("throttling", throttling.check, "node", _NO_GPU),
    Check("NVLink", nvlink.check, "node", _NO_GPU),
    Check("NVLink fabric", nvlink_fabric.check, "node", "no GPU reports a fabric"),
    Check("IMEX", imex.check, "node", "no GPU is in a multi-node NVLink domain"),
    Check("PCIe", pcie.check, "node", "no GPU and no active RDMA port"),
    Check("ACS", acs.check, "node", "no GPU is behind a PCIe switch"),
    Check("NIC affinity", affinity.check, "node", _NO_RAIL),
    Check("rail balance", rail_balance.check, "node", _NO_RAIL),
    Check("GPUDirect RDMA", gpudirect.check, "node", _NO_RAIL),
    Check("memlock", memlock.check, "node", _NO_PORT),
    Check("port state", port_state.check, "nic", "no RDMA port"),
    Check("port errors", port_errors.check, "nic", _NO_PORT),
    Check("optics", optics.check, "nic", _NO_PORT),
    Check("RoCE MTU", mtu.check, "nic", _NO_ROCE),
    Check("PFC", pfc.check, "nic", _NO_ROCE),
    Check("ECN", ecn.check, "nic", _NO_ROCE),
    Check("NPU health", npu_health.check, "node", _NO_NPU),
    Check("NPU links", npu_links.check, "nic", _NO_NPU),
    Check("HCCS", hccs.check, "node", _NO_NPU),
    Check("software", software.check, "node", "versions and settings are judged only against other hosts"),
)


def inspect_host(root: Path = Path("/")) -> HostReport:
    system = System(root)
    with nvidia_driver(system) as driver:
        host = Host(system, driver)
        checks = []
        facts: dict[str, str] = {}
        for check in CHECKS:
            said = list(check.run(host))
            known = [fact for fact in said if isinstance(fact, Fact) and fact.text is not None]
            notes = [note for note in said if isinstance(note, Note)] or [Note("not checked", check.absent)]
            explains = [fact.name for fact in known if fact.judged]
            status, detail = _summary(notes)
            checks.append(HostCheck(name=check.name, status=status, detail=detail, kind=check.kind, explains=explains))
            facts |= {fact.name: str(fact.text) for fact in known}
    return {"checks": checks, "facts": facts, "nics": _nics(host)}


def _summary(notes: list[Note]) -> tuple[CheckStatus, str]:
    """A check is as good as its worst part, so it is "ok" only if every part was read."""
    status = min((note.status for note in notes), key=get_args(CheckStatus).index)
    subjects: dict[str, list[str]] = defaultdict(list)
    for note in dict.fromkeys(notes):
        if note.status == status:
            subjects[note.text] += [] if note.subject is None else [str(note.subject)]
    parts = (f"{some(names)}: {text}" if names else text for text, names in subjects.items())
    return status, some(parts, "; ")


def _nics(host: Host) -> list[dict[str, Any]]:
    def nic(rate_gbit: float | None, active: bool, **known: Any) -> dict[str, Any]:
        unknown: dict[str, Any] = {
            "name": None,
            "port": None,
            "interface": None,
            "links": 1,
            "gpu_uuids": [],
            "npu": None,
        }
        return unknown | known | {"rate_gb_per_s": rate_gbit and rate_gbit / 8, "active": active}

    return [
        nic(
            port.rate_gbit,
            port.active,
            name=port.device,
            port=port.number,
            interface=port.interface,
            links=port.links,
            gpu_uuids=[gpu.uuid for gpu, rails in host.rails_of.items() if port in rails],
        )
        for port in (*host.ports, *other_ports(host.system, host.ports))
    ] + [nic(npu.rate_gbit, npu.link_up, npu=npu.number) for npu in host.npus if npu.link_up is not None]
