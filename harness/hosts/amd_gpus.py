"""A host's AMD GPUs: their places from sysfs, and their health from amdsmi."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from collbench.backends.devices.amdgpu import amd_addresses, amd_uuid
from collbench.backends.discovery import import_problem
from collbench.hosts.gpus import Gpu
from collbench.hosts.pci import pci_device
from collbench.hosts.system import System

_UNKNOWN = "N/A"


@dataclass(frozen=True)
class AmdGpu(Gpu):
    uuid: str


def find_amd_gpus(system: System) -> list[AmdGpu]:
    """In the bus's order. Beside NVIDIA's GPUs, one of AMD's only drives a screen."""
    if any(system.root.glob("sys/bus/pci/drivers/nvidia/*:*")):
        return []
    return [
        AmdGpu(index, each, pci_device(system.path(f"sys/bus/pci/devices/{each}")), amd_uuid(each, system.root))
        for index, each in enumerate(amd_addresses(system.root))
    ]


class AmdSmi:
    """It matches GPUs by address, since it numbers them otherwise than HIP does."""

    def __init__(self) -> None:
        self._handles: dict[str, Any] = {}
        self._problem = import_problem("amdsmi", "install the one that comes with your ROCm")
        if self._problem:
            return
        self._module = module = sys.modules["amdsmi"]
        try:
            module.amdsmi_init()
            for handle in module.amdsmi_get_processor_handles():
                with suppress(module.AmdSmiException):
                    self._handles[module.amdsmi_get_gpu_device_bdf(handle)] = handle
        except module.AmdSmiException as error:
            self._problem = f"does not start: {' '.join(str(error).split())}"

    def why_unread(self, gpu: AmdGpu) -> str | None:
        if gpu.address in self._handles:
            return None
        return f"amdsmi {self._problem or 'does not show it to this job'}"

    def ask(self, gpu: AmdGpu, what: str, key: str | None = None) -> Any:
        """The answer of amdsmi_get_WHAT. None for what this GPU, driver or release does not offer."""
        if self.why_unread(gpu):
            return None
        try:
            answer = getattr(self._module, f"amdsmi_get_{what}")(self._handles[gpu.address])
        except (self._module.AmdSmiException, AttributeError):
            return None
        answer = answer.get(key) if key else answer
        return None if answer == _UNKNOWN else answer
