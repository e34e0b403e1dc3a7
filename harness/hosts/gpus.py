"""The host's NVIDIA GPUs, through NVML alone: CUDA would not survive a fork."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pynvml

from collbench.backends.devices.nvml import fabric_info, query
from collbench.hosts.pci import PciDevice, pci_device
from collbench.hosts.system import System


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    model: str | None
    pci: PciDevice | None
    handle: Any = field(compare=False)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return query(function, self.handle, *arguments)

    def fabric(self) -> Any:
        return fabric_info(self.handle)

    def __str__(self) -> str:
        return f"GPU {self.index}"


@dataclass
class Driver:
    gpus: list[Gpu] = field(default_factory=list)
    error: Any = None  # why NVML did not start
    unreachable: dict[int, Any] = field(default_factory=dict)  # the error for each GPU that gave no answer


@contextmanager
def nvidia_driver(system: System) -> Iterator[Driver]:
    driver = Driver()
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        driver.error, count = error, 0
    for index in range(count):
        try:
            driver.gpus.append(_gpu(system, index))
        except pynvml.NVMLError as error:
            driver.unreachable[index] = error
    try:
        yield driver
    finally:
        query(pynvml.nvmlShutdown)


def _gpu(system: System, index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    pci = None
    if place := query(pynvml.nvmlDeviceGetPciInfo, handle):
        pci = pci_device(system.path(f"sys/bus/pci/devices/{place.domain:04x}:{place.bus:02x}:{place.device:02x}.0"))
    return Gpu(index, pynvml.nvmlDeviceGetUUID(handle), query(pynvml.nvmlDeviceGetName, handle), pci, handle)
