"""What the amdgpu driver says of a GPU. Host checks use it too, so it loads no torch."""

import socket
from contextlib import suppress
from pathlib import Path

from collbench.backends.devices.facts import Facts


def amd_addresses(root: Path = Path("/")) -> list[str]:
    """Of every GPU that the driver has, whichever of them this process may open."""
    return sorted(each.name for each in root.glob("sys/bus/pci/drivers/amdgpu/*:*"))


def amd_uuid(address: str, root: Path = Path("/")) -> str:
    """As rocminfo gives it. Some GPUs have none, and then go by their place."""
    serial = _read(root / f"sys/bus/pci/devices/{address}/unique_id")
    return f"GPU-{serial}" if serial.strip("0") else f"GPU-{socket.gethostname()}-{address}"


def amd_facts(model: str, address: str, root: Path = Path("/")) -> Facts:
    from ClusterShell.RangeSet import RangeSet

    uuid, cpus = amd_uuid(address, root), _read(root / f"sys/bus/pci/devices/{address}/local_cpulist")
    versions = {"driver": _read(root / "sys/module/amdgpu/version") or None}
    return Facts(model, uuid, uuid, near_cpus=set(RangeSet(cpus or None).intiter()), versions=versions)


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""
