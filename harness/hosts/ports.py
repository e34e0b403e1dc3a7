"""The host's network ports, from sysfs."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from collbench.hosts.pci import PciDevice, pci_device
from collbench.hosts.system import System, find, read, read_number

# These report the speed of the card that they imitate.
_EMULATED_DRIVERS = ("e1000", "vmxnet3", "8139cp")
# Up to QDR, InfiniBand's stated rate includes its 8b/10b coding.
_CODED_SPEEDS = r"\b([SDQ]DR)\)"
_AMAZON = "0x1d0f"


@dataclass(frozen=True)
class Port:
    folder: Path
    device: str | None  # the RDMA device
    number: int | None
    interface: str | None
    link_layer: str | None
    state: str | None
    rate_gbit: float | None
    pci: PciDevice | None
    links: int = 1  # whose rates `rate_gbit` adds up: more in a bond
    can_be_opened: bool = False  # a container may see more RDMA devices than it was given
    is_efa: bool = False

    @property
    def active(self) -> bool:
        return self.state in ("ACTIVE", "ACTIVE_DEFER", "up")

    def __str__(self) -> str:
        return f"{self.device}:{self.number}" if self.device else str(self.interface)


def rdma_device_names() -> list[str]:
    return sorted(path.name for path in Path("/sys/class/infiniband").glob("*"))


def rdma_ports(system: System) -> list[Port]:
    folders = sorted(system.root.glob("sys/class/infiniband/*/ports/[0-9]*"))
    return [_rdma_port(system, folder) for folder in folders]


def other_ports(system: System, rdma: list[Port]) -> Iterator[Port]:
    taken = {"lo", *(port.interface for port in rdma)}
    for folder in sorted(system.root.glob("sys/class/net/*")):
        if folder.name not in taken and (state := read(folder / "operstate")):
            pci = pci_device(folder / "device")
            physical = pci and Path(os.path.realpath(pci.folder / "driver")).name not in _EMULATED_DRIVERS
            mbit = read_number(folder / "speed") if physical and state == "up" else None
            yield Port(folder, None, None, folder.name, None, state, mbit / 1e3 if mbit else None, pci)


def _rdma_port(system: System, folder: Path) -> Port:
    device, number = folder.parent.parent, int(folder.name)
    pci, link_layer = pci_device(device / "device"), read(folder / "link_layer")
    state = find(r"\d+: (\w+)", read(folder / "state"))
    # A port without a link states a default rate, and a software device an invented one.
    rate = read_number(folder / "rate") if pci and state == "ACTIVE" else None
    if rate and link_layer == "InfiniBand" and find(_CODED_SPEEDS, read(folder / "rate")):
        rate *= 0.8
    interfaces = (net.name for net in sorted(device.glob("device/net/*")) if read(net / "dev_port") == str(number - 1))
    interface = read(folder / "gid_attrs/ndevs/0") or next(interfaces, None)
    bonded = _bonded_rates(system, device, interface) if rate and interface else []
    nodes = (system.path(f"dev/infiniband/{verbs.name}") for verbs in device.glob("device/infiniband_verbs/*"))
    return Port(
        folder,
        device.name,
        number,
        interface,
        link_layer,
        state,
        sum(bonded) or rate or None,
        pci,
        links=len(bonded) or 1,
        can_be_opened=any(node.exists() for node in nodes),
        is_efa=read(device / "device/vendor") == _AMAZON,
    )


def _bonded_rates(system: System, device: Path, interface: str) -> list[float]:
    """A card that bonds its ports shows one RDMA device for them all, such as mlx5_bond_0, with one port's rate."""
    net = system.path("sys/class/net")
    bond = next(
        (each for each in (net / interface / "bonding", net / interface / "master/bonding") if each.exists()), None
    )
    if not bond or find(r"\A(active-backup|broadcast)", read(bond / "mode")):
        return []
    members = [net / name for name in (read(bond / "slaves") or "").split()]
    # In a bond that the kernel makes, each port keeps an RDMA device of its own.
    if {each.name for member in members for each in member.glob("device/infiniband/*")} != {device.name}:
        return []
    card = (device / "device").resolve().stem
    speeds = (
        read_number(member / "speed")
        for member in members
        if (member / "device").resolve().stem == card and read(member / "operstate") == "up"
    )
    return [mbit / 1e3 for mbit in speeds if mbit]
