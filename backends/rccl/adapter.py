"""RCCL, through torch's "nccl"."""

import os

from collbench.backends.devices.rocm import Rocm
from collbench.backends.nccl import adapter, names
from collbench.backends.nccl.settings import settings


class Rccl(adapter.Nccl):
    name = "rccl"
    unsupported_words = (*adapter.Nccl.unsupported_words, "HIP out of memory")

    def _open_device(self) -> None:
        # By its path: torch's wheels bring a copy of their own.
        library = names.loaded_library()
        self._version = adapter.loaded_version(str(library)) if library else None
        self.device = gpu = Rocm(self.setup.device_index)
        os.environ.update(settings(self.setup, self._version, gpu.compute_units))
