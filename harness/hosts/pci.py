"""A device's place in the PCIe tree."""

import os
import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from collbench.hosts.system import System, read, read_number

_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


@dataclass(frozen=True)
class PciDevice:
    chain: tuple[Path, ...]  # from the root port down to the device itself
    numa_node: int | None
    model: str | None

    @property
    def folder(self) -> Path:
        return self.chain[-1]

    @property
    def root_port(self) -> Path:
        """Devices under one root port reach each other through a PCIe switch, and not through the CPU."""
        return self.chain[0]

    @property
    def is_virtual(self) -> bool:
        return (self.folder / "physfn").exists()

    @property
    def physical_function(self) -> Path:
        return (self.folder / "physfn").resolve() if self.is_virtual else self.folder

    def shared_bridges(self, other: "PciDevice") -> int:
        return len(set(self.chain) & set(other.chain))


def pci_device(link: Path) -> PciDevice | None:
    """None for what is not a PCI function, such as a veth or a virtio NIC."""
    folder = Path(os.path.realpath(link))
    chain = [*takewhile(lambda each: _ADDRESS.fullmatch(each.name), (folder, *folder.parents))]
    if not chain or read(folder / "vendor") is None:
        return None
    node = read_number(folder / "numa_node")
    return PciDevice(tuple(reversed(chain)), None if node is None else int(node), read(folder / "device"))


def nvidia_devices(system: System) -> list[PciDevice]:
    """Every GPU that the driver has, whichever of them NVML shows this process."""
    return [
        device for link in sorted(system.root.glob("sys/bus/pci/drivers/nvidia/*:*")) if (device := pci_device(link))
    ]
