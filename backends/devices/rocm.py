"""An AMD GPU, which torch calls "cuda" too."""

from collections.abc import Sequence

import torch

from collbench.backends.devices import amdgpu
from collbench.backends.devices.base import Call, Kernel
from collbench.backends.devices.streams import MeasuredGate
from collbench.core.errors import UsageError

_INFINITY_CACHE_BYTES = 256 * 2**20  # an MI300's. torch tells only the L2 in front of it


class Rocm(MeasuredGate):
    runtime = torch.cuda

    def __init__(self, index: int) -> None:
        self.torch_device = torch.device("cuda", index)
        gpu = torch.cuda.get_device_properties(index)
        # By its address, which means the same whatever HIP_, ROCR_ and CUDA_VISIBLE_DEVICES hold.
        if not hasattr(gpu, "pci_bus_id"):
            raise UsageError(f"torch {torch.__version__} does not tell a GPU's PCI address: install a later one")
        address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
        self.facts = amdgpu.amd_facts(gpu.name, address)
        self.facts.versions["hip"] = torch.version.hip
        self.cache_bytes = max(gpu.L2_cache_size, _INFINITY_CACHE_BYTES)
        self.compute_units = int(gpu.multi_processor_count)

    def capture(self, calls: Sequence[Call]) -> Call:
        return self._replay_of(torch.cuda.CUDAGraph(), calls)

    def profile(self, calls: Sequence[Call]) -> list[Kernel]:
        return []

    def count_sms(self, call: Call, blocks_host: bool) -> None:
        """Graphs are read through cuda-bindings, which is NVIDIA's. RCCL's log gives the channels."""
