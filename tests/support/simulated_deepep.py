"""A stand-in for the deep_ep of version SIMULATED_DEEPEP, on the simulated GPU. Installed by importing it.

It takes only the parameters that that version's source has, moves real data, launches the recorded kernels, and
writes each call's tensors to calls.jsonl. It makes the source's checks: on import, of GIN, and of a call's shape. The
cluster has a network plugin, and no mlx5_0.

SIMULATED_GIN is what the network offers: "full", "rail" (as a multi-plane one does) or "none", which breaks IBGDA too.
With "no NIC", the host has no RDMA device.
SIMULATED_NVLINK is the GB/s that nvidia-smi gives, and SIMULATED_DEEPEP_ERROR an error for the first dispatch.
"""

import importlib.util
import inspect
import json
import math
import os
import sys
import types
from itertools import groupby
from pathlib import Path

import torch
import torch.distributed as dist

from collbench.runtime import worker
from support import deepep_limits
from support import simulated_gpu as gpu
from support.recorded_nvml import RECORDED

VERSION = os.environ["SIMULATED_DEEPEP"]
PARAMETERS = json.loads((RECORDED / "deepep_parameters.json").read_text())[VERSION]
CALLS = [
    call for record in json.loads((RECORDED / "deepep_calls.json").read_text()).values() for call in record["calls"]
]
MAIN_US, OTHER_US = 60, 30
GIN = os.environ.get("SIMULATED_GIN", "rail")
DEVICE_SMS = 132
loaded_libraries = ["libnccl.so.2"]


def described(value):
    if isinstance(value, torch.Tensor):
        return {"shape": list(value.shape), "dtype": str(value.dtype).removeprefix("torch.")}
    return [described(each) for each in value] if isinstance(value, tuple) else type(value).__name__


def identity(value):
    return value.data_ptr() if isinstance(value, torch.Tensor) else value if isinstance(value, int) else id(value)


def strict(kind, name):
    function = inspect.getattr_static(kind, name)
    static = isinstance(function, staticmethod)
    names = ["self"] * (not static) + PARAMETERS[kind.__name__][name].split()
    signature = inspect.Signature(
        inspect.Parameter(
            each.rstrip("="),
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=None if "=" in each else inspect.Parameter.empty,
        )
        for each in names
    )
    method = f"{kind.__name__.replace('EPBuffer', 'ElasticBuffer')}.{name}"
    seen, answers = set(), {}

    def checked(*arguments, **options):
        given = signature.bind(*arguments, **options).arguments
        if "dispatch" in name and (error := os.environ.get("SIMULATED_DEEPEP_ERROR")):
            raise RuntimeError(error)
        # Working a call out takes far longer than any gate, so a repeated one gets its first answer.
        key = tuple(map(identity, given.values()))
        if key not in answers or static:
            answers[key] = function(**given), given
        result = answers[key][0]
        for kernel, blocks in next((call["kernels"] for call in CALLS if call["method"] == method), []):
            main = any(mark in kernel for mark in ("::dispatch<", "::combine<", "::dispatch_impl<", "::combine_impl<"))
            chosen = given["self"].sms if main else None
            gpu.launch((MAIN_US if main else OTHER_US) / 1e6, chosen or blocks, kernel)
        tensors = {key: described(value) for key, value in given.items() if key != "self"}
        line = json.dumps({"method": method, "arguments": tensors, "result": described(result)})
        if dist.get_rank() == 0 and line not in seen:
            seen.add(line)
            with Path("calls.jsonl").open("a") as file:
                file.write(line + "\n")
        return result

    checked.__signature__ = signature
    setattr(kind, name, staticmethod(checked) if static else checked)


def from_all(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def nvlink_domains(through_fabric):
    own = (through_fabric and os.environ.get("SIMULATED_CLIQUE")) or os.environ.get("SLURMD_NODENAME")
    return from_all(own)


def trap_if(failures):
    if failures:
        print(f"Assertion failed: {failures}")
        raise RuntimeError("CUDA error: unspecified launch failure")


def as_bytes(tensor):
    return tensor.view(torch.uint8), tensor.dtype


def to_ranks(x, topk_idx, topk_weights, experts):
    """Each token once to each rank that holds one of its experts."""
    local = experts // dist.get_world_size()
    parts = [*(x if isinstance(x, tuple) else (x,)), topk_idx, topk_weights]
    everyones = [[data.view(dtype) for data, dtype in each] for each in from_all([as_bytes(part) for part in parts])]
    chosen = [(each[-2] // local == dist.get_rank()).any(1) for each in everyones]
    *payload, indices, weights = (
        torch.cat([each[part].view(torch.uint8)[mask] for each, mask in zip(everyones, chosen, strict=True)]).view(
            parts[part].dtype
        )
        for part in range(len(parts))
    )
    mine = indices // local == dist.get_rank()
    sources = torch.cat(
        [
            torch.stack([torch.full_like(mask.nonzero()[:, 0], rank), mask.nonzero()[:, 0]], 1)
            for rank, mask in enumerate(chosen)
        ]
    )
    payload = tuple(payload) if isinstance(x, tuple) else payload[0]
    return payload, torch.where(mine, indices % local, -1), weights * mine, sources


def back(x, sources, tokens):
    assert x.dtype == torch.bfloat16, "combine takes no FP8"
    combined = torch.zeros(tokens, x.shape[-1])
    for rows, origins in from_all((x[: len(sources)], sources)):
        mine = origins[:, 0] == dist.get_rank()
        combined.index_add_(0, origins[mine, 1], rows[mine].float())
    return combined.bfloat16()


class Config:
    def __init__(self, num_sms, nvl_send, nvl_receive, rdma_send, rdma_receive, /):
        assert nvl_send < nvl_receive and rdma_send <= rdma_receive / 2
        self.sms, self.fields = num_sms, (num_sms, nvl_send, nvl_receive, rdma_send, rdma_receive)

    def get_nvl_buffer_size_hint(self, hidden_bytes, ranks, /):
        return 128 * hidden_bytes

    def get_rdma_buffer_size_hint(self, hidden_bytes, ranks, /):
        raise RuntimeError("Failed: Assertion error 'NVSHMEM is disable during compilation'")


class Buffer:
    num_sms = 20
    sms = None

    def __init__(
        self,
        group,
        explicitly_destroy,
        num_qps_per_rank,
        num_rdma_bytes,
        num_nvl_bytes=0,
        low_latency_mode=False,
        allow_mnnvl=False,
    ):
        assert isinstance(group, dist.ProcessGroup) and (num_rdma_bytes if low_latency_mode else num_nvl_bytes)
        self.qps = num_qps_per_rank
        if len(set(nvlink_domains(allow_mnnvl))) == 1:
            return
        if not low_latency_mode:
            raise RuntimeError("Failed: CUDA error csrc/deep_ep.cpp:200 'invalid resource handle'")
        if GIN == "none":
            print("init.cu:nvshmemi_check_state_and_init:1080: nvshmem initialization failed, exiting", flush=True)
            os._exit(255)

    def destroy(self):
        self.qps = None

    @staticmethod
    def set_num_sms(new_num_sms):
        assert new_num_sms % 2 == 0
        Buffer.num_sms = new_num_sms

    @staticmethod
    def get_dispatch_config(num_ranks):
        return Config(Buffer.num_sms, 6, 256, 6, 128)

    get_combine_config = get_dispatch_config

    @staticmethod
    def get_low_latency_rdma_size_hint(num_max_dispatch_tokens_per_rank, hidden, num_ranks, num_experts):
        return num_max_dispatch_tokens_per_rank * hidden * num_experts

    def get_dispatch_layout(self, topk_idx, num_experts):
        ranks = dist.get_world_size()
        in_rank = (topk_idx[:, :, None] // (num_experts // ranks) == torch.arange(ranks)).any(1)
        return (
            in_rank.sum(0).int(),
            None,
            topk_idx[topk_idx >= 0].bincount(minlength=num_experts).int(),
            in_rank,
            object(),
        )

    def dispatch(self, x, topk_idx, topk_weights, num_tokens_per_expert, config, **layout):
        gpu.stream.synchronize()
        self.sms, fp8 = config.sms, isinstance(x, tuple)
        shape = (x[0] if fp8 else x).shape[1], fp8, topk_idx.shape[1], len(num_tokens_per_expert)
        trap_if(deepep_limits.v1_normal(dist.get_world_size(), *shape, config.fields))
        if config.sms > DEVICE_SMS:
            raise RuntimeError("Failed: CUDA error intranode.cu:504 'too many blocks in cooperative launch'")
        *arrived, sources = to_ranks(x, topk_idx, topk_weights, len(num_tokens_per_expert))
        return *arrived, [], [sources, len(topk_idx)], object()

    def combine(self, x, handle, config):
        self.sms = config.sms
        return back(x, *handle), None, object()

    def low_latency_dispatch(
        self, x, topk_idx, num_max_dispatch_tokens_per_rank, num_experts, use_fp8, return_recv_hook
    ):
        local = num_experts // dist.get_world_size()
        assert self.qps >= local and x.dtype == torch.bfloat16
        trap_if(deepep_limits.v1_low_latency(num_experts, DEVICE_SMS))
        rows, indices, _, sources = to_ranks(x, topk_idx, topk_idx.float(), num_experts)
        packed = torch.full(
            (local, dist.get_world_size() * num_max_dispatch_tokens_per_rank, x.shape[1]), torch.nan
        ).bfloat16()
        chosen = [(indices == expert).any(1) for expert in range(local)]
        for expert, mask in enumerate(chosen):
            packed[expert, : mask.sum()] = rows[mask]
        if use_fp8:
            blocks = packed.float().unflatten(2, (-1, 128))
            largest = blocks.abs().amax(3, keepdim=True)
            packed = (blocks * (448 / largest)).flatten(2).to(torch.float8_e4m3fn), largest[..., 0] / 448
        counts = torch.stack(chosen).sum(1).int()
        filled = counts.clone()
        if return_recv_hook:
            counts.zero_()
        hook = (lambda: counts.copy_(filled)) if return_recv_hook else None
        return packed, counts, [sources[mask] for mask in chosen], object(), hook

    def low_latency_combine(self, x, topk_idx, topk_weights, handle, return_recv_hook):
        combined = torch.zeros(len(topk_idx), x.shape[2])
        outputs = [(x[expert, : len(sources)].clone(), sources) for expert, sources in enumerate(handle)]
        for expert, (rows, sources) in enumerate(each for rank in from_all(outputs) for each in rank):
            mine = sources[:, 0] == dist.get_rank()
            weights = (topk_weights * (topk_idx == expert)).sum(1)[sources[mine, 1]]
            combined.index_add_(0, sources[mine, 1], rows[mine].float() * weights[:, None])
        return combined.bfloat16(), object(), (lambda: None) if return_recv_hook else None


class Elastic:
    def __init__(self, group, num_max_tokens_per_rank, allow_hybrid_mode, num_allocated_qps, **shape):
        self.uses_gin = not int(os.environ.get("EP_DISABLE_GIN", 0))
        if self.uses_gin and GIN not in ("full", "rail" if allow_hybrid_mode else "full"):
            raise RuntimeError(
                "Assertion exception (csrc/kernels/backend/nccl.cu:92): (allow_hybrid_mode ? props.railedGinType : "
                'props.ginType) != NCCL_GIN_TYPE_NONE and "NCCL GIN is unavailable."'
            )
        domains = nvlink_domains(os.environ.get("NCCL_MNNVL_ENABLE") != "0")
        self.num_rdma_ranks = group.size() // math.gcd(*(len(list(run)) for _, run in groupby(domains)))
        self.num_scaleout_ranks = self.num_rdma_ranks if allow_hybrid_mode else 1
        self.num_scaleup_ranks = group.size() // self.num_scaleout_ranks
        self.room, self.qps = group.size() * num_max_tokens_per_rank, num_allocated_qps or 17

    def destroy(self):
        self.room = None

    def get_theoretical_num_sms(self, num_experts, num_topk, rdma_gbs=0, nvlink_gbs=0):
        """Enough SMs, at 50 GB/s each, to write what the slower link can carry. A rate that it cannot read is 0."""
        nvlink_gbs = nvlink_gbs or float(os.environ.get("SIMULATED_NVLINK", 430))
        ranks, domains = dist.get_world_size(), self.num_scaleout_ranks

        def reached(parts):
            missed = math.comb(num_experts - num_experts // parts, num_topk) / math.comb(num_experts, num_topk)
            return parts * (1 - missed)

        if domains == 1:
            return DEVICE_SMS if ranks == 1 else max(4, 2 * math.ceil(nvlink_gbs / (1 - 1 / ranks) / 50 * 1.25 / 2))
        crossing = reached(domains) / reached(ranks)
        seconds = max(crossing * (1 - 1 / domains) / rdma_gbs, (1 - 1 / self.num_scaleup_ranks) / nvlink_gbs)
        written = 1 + 1 / reached(ranks) + crossing / domains
        return max(4, 2 * math.ceil(written / seconds / 50 * 1.25 / 2))

    def dispatch(self, x, topk_idx, topk_weights, num_experts, num_sms, num_qps, do_cpu_sync):
        assert num_qps <= self.qps
        self.sms = num_sms or Elastic.get_theoretical_num_sms(self, num_experts, topk_idx.shape[1])
        hybrid = self.num_scaleout_ranks, self.num_scaleup_ranks, num_experts, self.sms
        if self.num_scaleout_ranks > 1 and deepep_limits.v2_hybrid(*hybrid):
            raise RuntimeError('Assertion exception (csrc/jit/compiler.hpp:239): false and "NVCC compilation failed"')
        trap_if(
            deepep_limits.failing(
                same_grid=len(set(from_all(self.sms))) == 1, has_gin=self.uses_gin or self.num_rdma_ranks == 1
            )
        )
        payload, indices, weights, sources = to_ranks(x, topk_idx, topk_weights, num_experts)
        if do_cpu_sync:
            gpu.stream.synchronize()
        else:  # the rest of the room holds whatever was there
            again = torch.arange(self.room) % len(sources)
            grown = [
                part.view(torch.uint8)[again].view(part.dtype)
                for part in (payload if isinstance(x, tuple) else [payload])
            ]
            payload, indices, weights = (
                tuple(grown) if isinstance(x, tuple) else grown[0],
                indices[again],
                weights[again],
            )
        counts = sources[:, 0].bincount(minlength=dist.get_world_size()).cumsum(0).int()
        handle = types.SimpleNamespace(psum_num_recv_tokens_per_scaleup_rank=counts, route=(sources, len(topk_idx)))
        return payload, indices, weights, handle, object()

    def combine(self, x, handle, num_qps):
        return back(x, *handle.route), None, object()


class Importer:
    def find_spec(self, name, path, target=None):
        return importlib.util.spec_from_loader(name, self) if name == "deep_ep" else None

    def create_module(self, spec):
        return deep_ep

    def exec_module(self, module):
        if not VERSION.startswith("1.") and not int(os.environ.get("EP_SUPPRESS_NCCL_CHECK", 0)):
            assert len(loaded_libraries) == 1, f"Duplicate NCCL runtime found in the current system: {loaded_libraries}"


def load_the_plugin(*arguments, real=dist.init_process_group, **options):
    loaded_libraries.append("libnccl-net.so")
    return real(*arguments, **options)


def properties(device, real=torch.cuda.get_device_properties):
    return real(0 if isinstance(device, torch.device) else device)


dist.init_process_group, torch.cuda.get_device_properties = load_the_plugin, properties
worker.rdma_device_names = lambda: [] if GIN == "no NIC" else ["ibp1s0"]
sys.meta_path.insert(0, Importer())
deep_ep = types.ModuleType("deep_ep")
deep_ep.__version__, deep_ep.Config = VERSION, Config
for class_name, methods in PARAMETERS.items():
    setattr(deep_ep, class_name, Buffer if class_name == "Buffer" else type(class_name, (Elastic,), {}))
    for method_name in methods:
        strict(getattr(deep_ep, class_name), method_name)
