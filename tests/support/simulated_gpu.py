"""A stand-in for CUDA, NVML and NCCL, installed by importing it.

Data really moves, over gloo. Time is a stream's: work starts when it has been queued and the work before it is
done, so a loop without a gate reads the host's cost, as on a GPU. Stand-ins keep the real signatures, and NVML
and NCCL's log answer as they were recorded in data/gpu.
"""

import inspect
import json
import os
import re
import types
from contextlib import nullcontext
from pathlib import Path

import pynvml
import torch
import torch.distributed as dist
from cuda.bindings import driver

from collbench.backends.comms import nccl
from collbench.backends.comms.gloo import Gloo
from collbench.backends.devices import cuda
from support.recorded_nvml import RECORDED, install_nvml
from support.simulated_stream import Event, Graph, graphs, launch, on_stream, profiled, replace, side, stream

LATENCY_US = 7
GEMM_US = 200
GB_PER_S = float(os.environ.get("SIMULATED_GB_PER_S", 100))
GPUS = int(os.environ.get("SIMULATED_GPUS", 2))


class Profiler:
    def __enter__(self):
        profiled.clear()
        return self

    def __exit__(self, *_):
        self.events = list(profiled)

    def export_chrome_trace(self, path):
        Path(path).write_text(json.dumps({"traceEvents": self.events}))


def log(text):
    with Path(os.environ["NCCL_DEBUG_FILE"]).open("a") as file:
        # NCCL keeps its own offset, whatever a reader does to the file.
        file.truncate(log.offset)
        log.offset += file.write(text + "\n")


log.offset = 0


def on_the_stream(name):
    real = getattr(dist, name)
    kernel = "ncclDevKernel_" + ("AllReduce_Sum_f32_RING_LL" if name == "all_reduce" else "SendRecv")

    def collective(*arguments, **options):
        tensors = [each.tensor for each in arguments[0]] if name == "batch_isend_irecv" else arguments
        size = max(each.nbytes for each in tensors if isinstance(each, torch.Tensor))
        blocks = min(int(os.environ.get("NCCL_MAX_CTAS", 64)), 1 + size // 2**14)
        scope, _, algorithm = os.environ.get("NCCL_ALGO", "").upper().rpartition(":")
        algorithm = algorithm if algorithm and name == "all_reduce" and scope in ("", "ALLREDUCE") else "RING"
        if algorithm == "PAT" and scope:
            raise RuntimeError((RECORDED / "error_algo_nvls_2.28.9.txt").read_text().replace("NVLS", "PAT"))
        algorithm = algorithm.replace("PAT", "RING")
        if name == "all_reduce" and dist.get_rank() == 0:
            log(f"NCCL INFO AllReduce: {size} Bytes -> Algo {algorithm} proto LL channel{{Lo..Hi}}={{0..{blocks - 1}}}")
        result = [] if stream.capture is not None else real(*arguments, **options)
        # A tree has twice a ring's latency, and 8 SMs fill the link.
        rate = GB_PER_S * min(1, int(os.environ.get("NCCL_MAX_CTAS", 8)) / 8)
        launch((LATENCY_US * (2 if algorithm == "TREE" else 1) + size / rate / 1e3) / 1e6, blocks, kernel)
        if os.environ.get("CUDA_LAUNCH_BLOCKING"):
            stream.synchronize()
        return result

    setattr(dist, name, collective)


def uneven_all_gather(shares, source, broadcast=dist.broadcast):
    shares[dist.get_rank()].copy_(source)
    for rank, share in enumerate(shares):
        broadcast(share, rank)


def uneven_reduce_scatter(target, shares, redop, all_reduce=dist.all_reduce):
    all_reduce(whole := torch.cat(shares), redop)
    target.copy_(whole.split(list(map(len, shares)))[dist.get_rank()])


def init_process_group(backend, device_id, real=dist.init_process_group, **options):
    assert backend == "nccl"
    recorded = "socket_2.28.9" if "NCCL_HOSTID" in os.environ or os.environ.get("NCCL_IB_DISABLE") else "p2p_2.30.7"
    text = (RECORDED / f"nccl_info_{recorded}.log").read_text()
    if isolated := len(visible()) == 1 < GPUS:
        text = text.replace("P2P/CUMEM", "SHM/direct/direct")
    log(re.sub(".*Bytes -> Algo.*\n", "", text) + f"isolated {isolated}, key {os.environ.get('NCCL_API_KEY')}")
    for kind in ("TOPO", "GRAPH"):
        if dump := os.environ.get(f"NCCL_{kind}_DUMP_FILE"):
            Path(dump).write_text("<dump/>")
    real("gloo", **options)
    backend = types.SimpleNamespace(mem_allocator=object(), register_mem_pool=lambda pool: None)  # as torch 2.7
    dist.ProcessGroup._get_backend = lambda group, device, real=dist.ProcessGroup._get_backend: (
        backend if inspect.stack(0)[1].function == "special_memory" else real(group, device)
    )


def visible():
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return list(range(GPUS)) if listed is None else [int(index) for index in listed.split(",") if index]


def properties(index):
    if index >= len(visible()) or os.environ.get("SIMULATED_BROKEN_GPU") == str(visible()[index]):
        raise RuntimeError("CUDA error: invalid device ordinal")
    uuid = f"{os.uname().nodename}-{visible()[index]}"
    return types.SimpleNamespace(name="Simulated H200", uuid=uuid, L2_cache_size=2**20, multi_processor_count=132)


def join_clique(handle, reference):
    if clique := os.environ.get("SIMULATED_CLIQUE"):
        info = reference._obj
        info.state, info.cliqueId, info.clusterUuid[0] = pynvml.NVML_GPU_FABRIC_STATE_COMPLETED, int(clique), 1


def open_on_the_cpu(self, index, real=cuda.Cuda.__init__):
    real(self, index)
    self.torch_device = torch.device("cpu")


def open_with_gloo(self, setup, real=nccl.Nccl.__init__):
    Gloo(setup)
    real(self, setup)


def copy(target, source, real=torch.Tensor.copy_):
    stream.queue(source.nbytes / 2e12)
    return real(target, source)


def graph_nodes(graph, numNodes=0):
    kernels = graphs[int(graph)]
    return driver.CUresult.CUDA_SUCCESS, kernels[:numNodes], len(kernels)


def kernel_parameters(node):
    parameters = driver.CUDA_KERNEL_NODE_PARAMS()
    parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ = node[1], 1, 1
    return driver.CUresult.CUDA_SUCCESS, parameters


for name, function in {
    "device_count": lambda: len(visible()),
    "get_device_properties": properties,
    "set_device": lambda device: None,
    "set_stream": lambda stream: None,
    "mem_get_info": lambda: (2**32, 2**32),
    "synchronize": stream.synchronize,
    "stream": on_stream,
    "use_mem_pool": lambda pool: nullcontext(),
    "_sleep": lambda cycles: stream.queue(cycles / 1.98e9),
}.items():
    replace(torch.cuda, name, function)
torch.cuda.Event, torch.cuda.CUDAGraph, torch.cuda.Stream = Event, Graph, lambda: side
torch.cuda.MemPool = lambda allocator: allocator
torch.mm = lambda left, right, out: launch(GEMM_US / 1e6, 1024, "gemm")
replace(torch.profiler, "profile", lambda activities: Profiler())
replace(dist, "all_gather", uneven_all_gather)
replace(dist, "reduce_scatter", uneven_reduce_scatter)
for name in (
    *("all_reduce", "reduce", "broadcast", "gather", "scatter", "all_to_all_single", "batch_isend_irecv"),
    *("all_gather", "reduce_scatter", "all_gather_single", "reduce_scatter_single"),
):
    on_the_stream(name)
replace(dist, "init_process_group", init_process_group)
torch.Tensor.copy_ = copy
dist.is_nccl_available = lambda: True
replace(driver, "cuGraphGetNodes", graph_nodes)
replace(driver, "cuGraphKernelNodeGetParams", kernel_parameters)
replace(driver, "cuGraphNodeGetType", lambda node: (0, driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL))
install_nvml(nvmlDeviceGetNvLinkState=lambda handle, link: 1, nvmlDeviceGetGpuFabricInfoV=join_clique)
nccl.loaded_version = lambda: tuple(map(int, os.environ.get("SIMULATED_NCCL", "2.28.9").split(".")))
nccl.Nccl.__init__ = open_with_gloo
cuda.Cuda.__init__ = open_on_the_cpu
