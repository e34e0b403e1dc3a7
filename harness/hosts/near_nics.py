"""The NICs through which one rank could send, under that rank's own settings."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TypedDict
from xml.etree import ElementTree

from collbench.core.grouping import grouped
from collbench.core.records import RankInfo
from collbench.hosts.amd_gpus import find_amd_gpus
from collbench.hosts.gpu_readings import read_gpus
from collbench.hosts.gpus import merge_readings
from collbench.hosts.nccl_settings import settings_in_force
from collbench.hosts.pci import PciDevice
from collbench.hosts.pcie_links import pcie_links
from collbench.hosts.ports import Port, rdma_ports
from collbench.hosts.rails import UNDER_ONE_SWITCH, allowed_ports, closest_rails, nearness
from collbench.hosts.system import System, read


class NearNic(TypedDict):
    name: str
    port: int | None
    address: str  # on PCI, which unlike the name sorts alike on every host
    is_efa: bool
    active: bool
    rate_gbit: float | None
    nearness: int


class GpuNics(TypedDict):
    address: str
    pcie_gbit: float | None  # of 16 lanes
    nics: list[NearNic]


def near_nics(root: Path = Path("/")) -> dict[str, GpuNics]:
    """By the UUID of each GPU in view: the rank has not yet been given one."""
    system = System(root)
    settings = settings_in_force(system)
    ports = [port for port in allowed_ports(rdma_ports(system), settings) if _suits_network(port, settings)]
    switches = _declared_switches(system, settings)
    found = {}
    driver = merge_readings([read_gpus(system)])
    uuids = {gpu.address: gpu.uuid for gpu in driver.gpus}
    lane_gbit: dict[str, float | None] = {
        gpu.address: gpu.max_pcie_generation and 2**gpu.max_pcie_generation for gpu in driver.gpus
    }
    places = [gpu for gpu in driver.places(system) if gpu.address in uuids]
    for amd in find_amd_gpus(system):
        uuids[amd.address] = amd.uuid
        lane_gbit[amd.address] = next((link["max_speed"] for link in pcie_links(system, amd.pci)), None)
        places.append(amd)
    for gpu, rails in closest_rails(system, places, ports, ports).items():
        address = _address(gpu.pci)
        declared = [port for port in rails if _address(port.pci) in switches.get(address, ())]
        lane = lane_gbit[gpu.address]
        nics = [
            NearNic(
                name=str(port.device),
                port=port.number,
                address=_address(port.pci),
                is_efa=port.is_efa,
                active=port.active,
                rate_gbit=port.rate_gbit,
                nearness=UNDER_ONE_SWITCH if declared else nearness(gpu, port),
            )
            for port in declared or rails
        ]
        found[uuids[gpu.address]] = GpuNics(address=address, pcie_gbit=lane and 16 * lane, nics=nics)
    return found


def nic_rate_of_a_gpu(gpus: Iterable[GpuNics]) -> float | None:
    """In GB/s: the best served GPU's share of its NICs. At least one NIC, as each rank may name its own."""
    by_gpu = [{(nic["name"], nic["port"]): (nic["rate_gbit"] or 0) / 8 for nic in gpu["nics"]} for gpu in gpus]
    users = Counter(port for rates in by_gpu for port in rates)
    shares = [sum(rate / users[port] for port, rate in rates.items()) for rates in by_gpu]
    return max([*shares, *(rate for rates in by_gpu for rate in rates.values())], default=0) or None


def nics_by_rank(
    rank_infos: Sequence[RankInfo], probes: Mapping[int, Mapping[str, GpuNics]]
) -> dict[int, list[NearNic]]:
    """Each NIC goes to one rank of its host. A rank whose GPU its probe did not see is left out."""
    gpus = {
        rank_info.rank: gpu
        for rank_info in rank_infos
        if not (rank_info.problem or rank_info.shared_device)
        and (gpu := probes.get(rank_info.rank, {}).get(rank_info.device_uuid or ""))
    }
    own: dict[int, list[NearNic]] = {}
    for ranks in grouped(gpus, lambda rank: rank_infos[rank].host).values():
        own |= _divide({rank: gpus[rank] for rank in sorted(ranks, key=lambda rank: gpus[rank]["address"])})
    return own


def _divide(gpus: Mapping[int, GpuNics]) -> dict[int, list[NearNic]]:
    """One host's NICs among its ranks: each goes to the nearest, and is dealt out in PCI order where several are."""
    claims = grouped(
        ((rank, nic) for rank, gpu in gpus.items() for nic in gpu["nics"]),
        lambda claim: (claim[1]["address"], claim[1]["name"], claim[1]["port"] or 0),
    )
    pools: dict[tuple[int, ...], list[NearNic]] = {}
    for _, claimed in sorted(claims.items()):
        nearest = max(nic["nearness"] for _, nic in claimed)
        pools.setdefault(tuple(rank for rank, nic in claimed if nic["nearness"] == nearest), []).append(claimed[0][1])
    own: dict[int, list[NearNic]] = {rank: [] for rank in gpus}
    for ranks, nics in pools.items():
        for place, nic in enumerate(nics):
            own[ranks[place * len(ranks) // len(nics)]].append(nic)
    return {rank: _within(gpus[rank]["pcie_gbit"], nics) for rank, nics in own.items()}


def _within(pcie_gbit: float | None, nics: list[NearNic]) -> list[NearNic]:
    """NICs that the GPU cannot fill would make a healthy rail look slow."""
    totals = accumulate(nic["rate_gbit"] or 0 for nic in nics)
    return [nic for nic, total in zip(nics, totals, strict=True) if not pcie_gbit or total <= pcie_gbit] or nics[:1]


def _address(device: PciDevice | None) -> str:
    return device.folder.name if device else ""


def _declared_switches(system: System, settings: dict[str, str]) -> dict[str, set[str]]:
    """For each PCI address, those under the same switch. A virtual machine hides them, and NCCL_TOPO_FILE tells."""
    try:
        topology = ElementTree.fromstring(read(system.path(settings.get("NCCL_TOPO_FILE", ""))) or "")
    except ElementTree.ParseError:  # there is none, or NCCL will say what is wrong with it
        return {}
    switches = ({each.get("busid", "").lower() for each in top.iter("pci")} for top in topology.iterfind("cpu/pci"))
    return {address: switch for switch in switches for address in switch}


def _suits_network(port: Port, settings: dict[str, str]) -> bool:
    """NCCL_NET names a transport, such as Socket, IB, IBext_v8, gIB or Libfabric."""
    network = settings.get("NCCL_NET", "").lower()
    verbs = network.startswith(("ib", "gib", "ucx"))
    if port.is_efa:
        return network != "socket" and not verbs
    return (verbs or not network) and settings.get("NCCL_IB_DISABLE", "0") == "0"
