"""The memory that every case's buffers are views of."""

import torch

from collbench.backends.comm import Comm
from collbench.backends.devices.base import Device


class Pool:
    """Holds zeros between checks: reduced in place any number of times, they stay finite."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.memory = torch.empty(0, dtype=torch.uint8)

    def reserve(self, size_bytes: int, comm: Comm | None = None) -> None:
        size_bytes = max(size_bytes, 2 * self._device.cache_bytes)
        if comm and (special := comm.special_memory(size_bytes)) is not None:
            self.memory = special
        elif size_bytes > len(self.memory):
            self.memory = torch.empty(0, dtype=torch.uint8)
            self.memory = torch.zeros(size_bytes, dtype=torch.uint8, device=self._device.torch_device)

    def empty_cache(self) -> None:
        self.memory[: 2 * self._device.cache_bytes].zero_()
