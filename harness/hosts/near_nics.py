"""The NICs through which one rank could send, under that rank's own settings."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict
from xml.etree import ElementTree

from collbench.hosts.gpu_readings import read_gpus
from collbench.hosts.gpus import merge_readings
from collbench.hosts.nccl_settings import settings_in_force
from collbench.hosts.pci import PciDevice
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
    states = {gpu.address: gpu for gpu in driver.gpus}
    places = [gpu for gpu in driver.places(system) if gpu.address in states]
    for gpu, rails in closest_rails(system, places, ports, ports).items():
        address = _address(gpu.pci)
        declared = [port for port in rails if _address(port.pci) in switches.get(address, ())]
        generation = states[gpu.address].max_pcie_generation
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
        found[states[gpu.address].uuid] = GpuNics(
            address=address, pcie_gbit=generation and 16 * 2**generation, nics=nics
        )
    return found


def nic_rate_of_a_gpu(gpus: Iterable[GpuNics]) -> float | None:
    """In GB/s: the best served GPU's share of its NICs. At least one NIC, as each rank may name its own."""
    by_gpu = [{(nic["name"], nic["port"]): (nic["rate_gbit"] or 0) / 8 for nic in gpu["nics"]} for gpu in gpus]
    users = Counter(port for rates in by_gpu for port in rates)
    shares = [sum(rate / users[port] for port, rate in rates.items()) for rates in by_gpu]
    return max([*shares, *(rate for rates in by_gpu for rate in rates.values())], default=0) or None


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
