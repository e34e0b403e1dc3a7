"""Runs every check on this host."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from collbench.core.findings import CheckStatus, HostCheck, HostReport, Kind, NicReport
from collbench.core.naming import some
from collbench.hosts.checks import (
    acs,
    affinity,
    amd,
    ecc,
    ecn,
    gpu_driver,
    gpudirect,
    hccs,
    imex,
    memlock,
    mtu,
    nccl_features,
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
from collbench.hosts.gpu_readings import GpuReading, read_gpus
from collbench.hosts.gpus import Driver, Gpu, merge_readings
from collbench.hosts.host import Fact, Host, Note, Notes
from collbench.hosts.ports import other_ports
from collbench.hosts.system import System


class Check(NamedTuple):
    name: str
    run: Callable[[Host], Notes] | None  # on the host itself
    kind: Kind  # of the finding that it leads to
    absent: str | None  # why it had nothing to say; None leaves it out
    run_on_gpus: Callable[[Driver], Notes] | None = None  # wherever its processes' readings meet


_NO_GPU, _NO_NPU = "no NVIDIA GPU was found", "npu-smi shows no NPU"
_NO_PORT, _NO_ROCE, _NO_RAIL = "no active RDMA port", "no active RoCE port", "no GPU with an RDMA port"
_UNSEEN = "no process of this job can see it"

CHECKS = (
    Check("GPU driver", amd.check_driver, "node", _NO_GPU, gpu_driver.check_gpus),
    Check("ECC", amd.check_ecc, "node", _NO_GPU, ecc.check_gpus),
    Check("throttling", amd.check_throttling, "node", _NO_GPU, throttling.check_gpus),
    Check("NVLink", None, "node", _NO_GPU, nvlink.check_gpus),
    Check("NVLink fabric", None, "node", "no GPU reports a fabric", nvlink_fabric.check_gpus),
    Check("IMEX", imex.check, "node", "no GPU is in a multi-node NVLink domain"),
    Check("XGMI", amd.check_xgmi, "node", None),
    Check("kernel for RCCL", amd.check_kernel, "node", None),
    Check("PCIe", pcie.check, "node", "no GPU and no active RDMA port", pcie.check_gpus),
    Check("ACS", acs.check, "node", "no GPU is behind a PCIe switch"),
    Check("NIC affinity", affinity.check, "node", _NO_RAIL),
    Check("rail balance", rail_balance.check, "node", _NO_RAIL),
    Check("GPUDirect RDMA", gpudirect.check, "node", _NO_RAIL),
    Check(nccl_features.NAME, nccl_features.check, "node", _NO_GPU),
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


class OwnChecks(NamedTuple):
    """What the checks that run on the host itself said, by check. GPUs go by their addresses."""

    notes: dict[str, list[tuple[CheckStatus, str, str | None]]]
    facts: dict[str, list[Fact]]
    nics: list[NicReport]
    amd_uuids: dict[str, str]


class HostReading(NamedTuple):
    """One process's part of its host's report. GPUs' numbers and UUIDs are known only once all have been heard."""

    gpus: GpuReading
    own: OwnChecks | None = None


def inspect_host(root: Path = Path("/")) -> HostReport:
    return host_report([read_host(root)])


def read_host(root: Path = Path("/"), first: bool = True) -> HostReading:
    """Only a host's first process runs the tools."""
    system = System(root)
    gpus = read_gpus(system, only_if_isolated=not first)
    if not first:
        return HostReading(gpus)
    host = Host(system, merge_readings([gpus]))
    said = {check.name: list(check.run(host)) for check in CHECKS if check.run}
    notes = {name: [_plain(note) for note in each if isinstance(note, Note)] for name, each in said.items()}
    facts = {name: [fact for fact in each if isinstance(fact, Fact)] for name, each in said.items()}
    return HostReading(gpus, OwnChecks(notes, facts, _nics(host), {gpu.address: gpu.uuid for gpu in host.amd_gpus}))


def host_report(readings: Sequence[HostReading]) -> HostReport:
    first = next(reading.own for reading in readings if reading.own)
    driver = merge_readings([reading.gpus for reading in readings])
    checks = []
    facts: dict[str, str] = {}
    for check in CHECKS:
        said = list(_said(check, first, driver))
        known = [fact for fact in said if isinstance(fact, Fact) and fact.text is not None]
        notes = [note for note in said if isinstance(note, Note)]
        if not notes:
            if not check.absent:
                continue
            notes = [Note("not checked", check.absent)]
        explains = [fact.name for fact in known if fact.judged]
        status, detail = _summary(notes)
        checks.append(HostCheck(name=check.name, status=status, detail=detail, kind=check.kind, explains=explains))
        facts |= {fact.name: str(fact.text) for fact in known}
    uuids = {gpu.address: gpu.uuid for gpu in driver.gpus} | first.amd_uuids
    nics = [nic.copy() for nic in first.nics]
    for nic in nics:
        nic["gpu_uuids"] = [uuids[each] for each in nic["gpu_uuids"] if each in uuids]
    return {"checks": checks, "facts": facts, "nics": nics}


def _plain(note: Note) -> tuple[CheckStatus, str, str | None]:
    subject = note.subject.address if type(note.subject) is Gpu else note.subject  # AMD's have their numbers
    return note.status, note.text, None if subject is None else str(subject)


def _said(check: Check, first: OwnChecks, driver: Driver) -> Notes:
    seen = {gpu.address: gpu for gpu in driver.gpus}
    unseen = {address: Note("not checked", _UNSEEN, f"GPU {index}") for address, index in driver.unseen.items()}
    if check.run_on_gpus:
        yield from unseen.values()
        yield from check.run_on_gpus(driver)
    if check.run:
        # A container that hides a GPU may hide its NIC too, so nothing is said of it.
        for status, text, subject in first.notes[check.name]:
            yield unseen.get(subject or "", Note(status, text, seen.get(subject or "", subject)))
        yield from first.facts[check.name]


def _summary(notes: list[Note]) -> tuple[CheckStatus, str]:
    """A check is as good as its worst part, so it is "ok" only if every part was read."""
    status = min((note.status for note in notes), key=get_args(CheckStatus).index)
    subjects: dict[str, list[str]] = defaultdict(list)
    for note in dict.fromkeys(notes):
        if note.status == status:
            subjects[note.text] += [] if note.subject is None else [str(note.subject)]
    parts = (f"{some(names)}: {text}" if names else text for text, names in subjects.items())
    return status, some(parts, "; ")


def _nics(host: Host) -> list[NicReport]:
    ports = [
        NicReport(
            name=port.device,
            port=port.number,
            interface=port.interface,
            links=port.links,
            gpu_uuids=[gpu.address for gpu, rails in host.rails_of.items() if port in rails],
            npu=None,
            rate_gb_per_s=port.rate_gbit and port.rate_gbit / 8,
            active=port.active,
        )
        for port in (*host.ports, *other_ports(host.system, host.ports))
    ]
    return ports + [
        NicReport(
            name=None,
            port=None,
            interface=None,
            links=1,
            gpu_uuids=[],
            npu=npu.number,
            rate_gb_per_s=npu.rate_gbit and npu.rate_gbit / 8,
            active=npu.link_up,
        )
        for npu in host.npus
        if npu.link_up is not None
    ]
