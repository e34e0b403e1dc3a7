"""A stand-in for torch on ROCm and for RCCL, installed by importing it. Data and time are simulated_gpu's.

The log's lines have the formats of RCCL 2.28.3, and devices are chosen as torch/cuda/__init__.py describes.
"""

import os
import types
from pathlib import Path

import pynvml
import torch
from cuda.bindings import driver

from collbench.backends import discovery
from collbench.backends.devices import rocm
from collbench.backends.nccl import adapter
from support import simulated_gpu
from support.simulated_stream import replace, stream

CYCLES_PER_SECOND = float(os.environ.get("SIMULATED_CYCLES_PER_SECOND", 2.1e9))
TAIL = "comm 0x55d0c7a4b010 nRanks 02"
LOG = [
    "a:1:1 [0] NCCL INFO NET/IB : Using [0]bnxt_re0:1/RoCE [1]bnxt_re1:1/RoCE [RO]; OOB eth0:10.0.0.1<0>",
    f"a:1:1 [0] NCCL INFO Channel 00/0 : 0[5000] -> 1[15000] via P2P/IPC {TAIL}",
    f"a:1:1 [0] NCCL INFO Channel 01/0 : 0[0] -> 1[1] [send] via NET/IB/1/GDRDMA {TAIL}",
]


def visible():
    """ROCR's list applies first. HIP's, or else CUDA's, picks among those."""
    gpus = simulated_gpu.chosen_among(range(simulated_gpu.GPUS), os.environ.get("ROCR_VISIBLE_DEVICES"))
    listed = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
    return simulated_gpu.chosen_among(gpus, listed)


def start():
    if not visible():
        raise RuntimeError("No HIP GPUs are available")


def properties(index):
    place = {"pci_domain_id": 0, "pci_bus_id": 0x05 + 0x10 * visible()[index], "pci_device_id": 0}
    return types.SimpleNamespace(name="AMD Instinct MI300X", L2_cache_size=2**22, multi_processor_count=304, **place)


def init_process_group(backend, device_id, **options):
    assert backend == "nccl"
    simulated_gpu.worker.store = options["store"]
    simulated_gpu.log("\n".join(LOG))
    torch.distributed.distributed_c10d.init_process_group("gloo", **options)


def open_on_the_cpu(self, index, real=rocm.Rocm.__init__):
    real(self, index)
    self.torch_device, self.cache_bytes = torch.device("cpu"), 2**20


def only_for_nvidia(*_):
    Path("called-nvidia").touch()
    raise AssertionError("NVML or cuda-bindings was called on an AMD GPU")


torch.version.hip, torch.version.cuda = "7.0.51831", None
for name, function in {
    "init": start,
    "device_count": lambda: len(visible()),
    "get_device_properties": properties,
    "_sleep": lambda cycles: stream.queue(cycles / CYCLES_PER_SECOND),
}.items():
    replace(torch.cuda, name, function)
replace(torch.distributed, "init_process_group", init_process_group)
pynvml.nvmlDeviceGetHandleByUUID = driver.cuGraphGetNodes = only_for_nvidia
discovery.amd_gpu_is_present = lambda: True
adapter.loaded_version = lambda file: (2, 28, 3)
rocm.Rocm.__init__ = open_on_the_cpu
