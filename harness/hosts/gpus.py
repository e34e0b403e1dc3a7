"""A host's NVIDIA GPUs, put together from what its processes read. Each may see only its own, as its GPU 0."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from collbench.core.naming import some
from collbench.hosts.gpu_readings import GpuReading, GpuState, NvmlError
from collbench.hosts.pci import PciDevice, pci_device
from collbench.hosts.system import System


@dataclass(frozen=True)
class Gpu:
    """A GPU's place in the host, which is known even where NVML does not show the GPU."""

    index: int
    address: str
    pci: PciDevice | None

    def __str__(self) -> str:
        return f"GPU {self.index}"


@dataclass
class Driver:
    version: str | None
    listed: int  # how many GPUs the kernel lists
    gpus: list[GpuState]
    unseen: dict[str, int]  # the index of each GPU that no process could read, by address
    errors: list[tuple[str, NvmlError]]  # each with what gave it

    def places(self, system: System) -> list[Gpu]:
        indices = {gpu.address: gpu.index for gpu in self.gpus} | self.unseen
        return [
            Gpu(index, address, pci_device(system.path(f"sys/bus/pci/devices/{address}")))
            for address, index in sorted(indices.items(), key=lambda item: item[1])
        ]


def merge_readings(readings: Sequence[GpuReading]) -> Driver:
    listed = {address for reading in readings for address in reading["addresses"]}
    gpus = {gpu.address: replace(gpu) for reading in readings for gpu in reading["gpus"]}
    addresses = sorted({*listed, *gpus})
    whole = [reading for reading in readings if reading["count"] >= len(addresses)]
    # NVML's numbers hold only where it counts every GPU. It numbers them in the bus's order.
    indices = {address: index for index, address in enumerate(addresses)}
    indices |= {gpu.address: gpu.index for reading in whole for gpu in reading["gpus"]}
    for address, gpu in gpus.items():
        gpu.index = indices[address]
    unseen = {address: indices[address] for address in addresses if address not in gpus}
    errors = [(_source(error, reading in whole, unseen), error) for reading in readings for error in reading["errors"]]
    version = next((reading["version"] for reading in readings if reading["version"]), None)
    return Driver(version, len(listed), sorted(gpus.values(), key=lambda gpu: gpu.index), unseen, errors)


def _source(error: NvmlError, counts_all: bool, unseen: dict[str, int]) -> str:
    if error["index"] is None:
        return "NVML"
    if counts_all:
        return f"GPU {error['index']}"
    # A GPU that gives no answer does not give its address either.
    names = [f"GPU {index}" for index in unseen.values()] or ["a GPU"]
    return names[0] if len(names) == 1 else f"one of {some(names)}"
