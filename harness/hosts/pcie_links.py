"""The PCIe links on the way from a device to the CPU."""

from pathlib import Path
from typing import TypedDict

from collbench.hosts.pci import PciDevice
from collbench.hosts.system import System, read_number

# No card or slot is wider. A virtual one reports 0, 32, 63 or 255.
_WIDEST = 16


class Link(TypedDict):
    """None for what is unknown."""

    address: str  # of the card or the switch at its lower end
    width: float | None
    max_width: float | None
    slot_width: float | None
    speed: float | None
    max_speed: float | None  # that both ends have


def pcie_links(system: System, device: PciDevice | None) -> list[Link]:
    """The device's own link comes first."""
    if not device:
        return []
    # Ports within a switch are not joined by a link: every second step is one.
    slots = [*device.chain[-2::-2], None]
    return [_link(slot, lower, system.virtual) for slot, lower in zip(slots, device.chain[::-2], strict=False)]


def _link(slot: Path | None, lower: Path, virtual: bool) -> Link:
    speeds = [(end and read_number(end / "max_link_speed")) or 0 for end in (slot, lower)]
    return Link(
        address=lower.name,
        width=_width(lower / "current_link_width"),
        max_width=_width(lower / "max_link_width"),
        slot_width=_width(slot / "max_link_width") if slot and not virtual else None,  # a hypervisor invents it
        speed=read_number(lower / "current_link_speed"),
        max_speed=min(speeds) or None,
    )


def _width(path: Path) -> float | None:
    width = read_number(path)
    return width if width and width <= _WIDEST else None
