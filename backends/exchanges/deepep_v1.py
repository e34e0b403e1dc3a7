"""DeepEP's `Buffer`: the normal kernels, within and between nodes, and the low-latency ones."""

import os
from typing import Any

import deep_ep
import torch
import torch.distributed as dist
from torch import Tensor

from collbench.backends.comms.base import Comm
from collbench.backends.exchanges.base import Batch, Delivery, Exchange, Unit
from collbench.backends.exchanges.deepep_rules import V1_RANKS_PER_NODE
from collbench.results.moe_shape import MoeShape

# A Config does not show its fields, so one with a chosen chunk takes the rest from here. Every node count that
# the kernels support divides the NVLink queue.
_NVL_CHUNK, _NVL_QUEUE, _RDMA_CHUNK, _RDMA_QUEUE = 8, 720, 16, 128


class DeepEpV1(Exchange):
    main_kernels = r"(intranode|internode|internode_ll)::(dispatch|combine)<"

    @classmethod
    def suited_to(cls, shape: MoeShape) -> type[Exchange]:
        return _LowLatency if shape.low_latency else _Normal

    def __init__(self, comm: Comm, shape: MoeShape, batch: Batch) -> None:
        super().__init__(comm, shape, batch)
        self._experts = batch.experts.to(getattr(deep_ep, "topk_idx_t", torch.int64))
        self._buffer: Any = None

    def close(self) -> None:
        self._buffer.destroy()


class _Normal(DeepEpV1):
    _library_sms: int | None = None

    def __init__(self, comm: Comm, shape: MoeShape, batch: Batch) -> None:
        super().__init__(comm, shape, batch)
        # The count belongs to the class, so one case's would otherwise be the next one's default.
        _Normal._library_sms = _Normal._library_sms or deep_ep.Buffer.num_sms
        sms = shape.sms or _Normal._library_sms
        deep_ep.Buffer.set_num_sms(sms)
        self._configs = [deep_ep.Buffer.get_dispatch_config(comm.size), deep_ep.Buffer.get_combine_config(comm.size)]
        if shape.nvl_chunk or shape.rdma_chunk:
            chunks = (shape.nvl_chunk or _NVL_CHUNK, _NVL_QUEUE, shape.rdma_chunk or _RDMA_CHUNK, _RDMA_QUEUE)
            self._configs = [deep_ep.Config(sms, *chunks)] * 2
        row_bytes, rdma_bytes = shape.token_bytes(fp8=False), 0
        if comm.size > V1_RANKS_PER_NODE:  # a build without NVSHMEM refuses even the hint
            self.relay_domain = V1_RANKS_PER_NODE
            rdma_bytes = max(config.get_rdma_buffer_size_hint(row_bytes, comm.size) for config in self._configs)
        self._buffer = deep_ep.Buffer(
            dist.group.WORLD,
            num_nvl_bytes=max(config.get_nvl_buffer_size_hint(row_bytes, comm.size) for config in self._configs),
            num_rdma_bytes=rdma_bytes,
            num_qps_per_rank=shape.qps or sms,
            explicitly_destroy=True,
        )

    def dispatch(self) -> Any:
        per_rank, per_node, per_expert, in_rank, _ = self._buffer.get_dispatch_layout(self._experts, self.shape.slots)
        return self._buffer.dispatch(
            self.batch.payload,
            num_tokens_per_rank=per_rank,
            num_tokens_per_rdma_rank=per_node,
            is_token_in_rank=in_rank,
            num_tokens_per_expert=per_expert,
            topk_idx=self._experts,
            topk_weights=self.batch.weights,
            config=self._configs[0],
        )

    def delivery(self, dispatched: Any) -> Delivery:
        return Delivery.of(*dispatched[:3])

    def combine(self, outputs: Tensor, dispatched: Any) -> Tensor:
        combined: Tensor = self._buffer.combine(outputs, dispatched[4], config=self._configs[1])[0]
        return combined

    def own_accounting(self, step: str) -> tuple[Unit, float]:
        fp8 = step == "dispatch" and self.batch.quantized is not None
        return "node" if self.relay_domain else "rank", self.shape.token_bytes(fp8)


class _LowLatency(DeepEpV1):
    per_expert = True
    dispatch_blocks_host = False
    _HEADER_BYTES = 16

    def __init__(self, comm: Comm, shape: MoeShape, batch: Batch) -> None:
        super().__init__(comm, shape, batch)
        # The kernels never check that a queue has room.
        depth = 1 << (2 * shape.tokens + 1).bit_length()
        os.environ.setdefault("NVSHMEM_QP_DEPTH", str(max(1024, depth)))
        self._buffer = deep_ep.Buffer(
            dist.group.WORLD,
            num_rdma_bytes=deep_ep.Buffer.get_low_latency_rdma_size_hint(
                shape.tokens, shape.hidden, comm.size, shape.slots
            ),
            low_latency_mode=True,
            num_qps_per_rank=shape.qps or self.local_experts,
            explicitly_destroy=True,
        )

    def dispatch(self) -> Any:
        # The kernel does the FP8 cast itself.
        *dispatched, _, receive = self._buffer.low_latency_dispatch(
            self.batch.values,
            self._experts,
            self.shape.tokens,
            self.shape.slots,
            use_fp8=self.batch.quantized is not None,
            return_recv_hook=bool(self.shape.hook),
        )
        if receive:
            receive()
        return dispatched

    def delivery(self, dispatched: Any) -> Delivery:
        payload, counts, _ = dispatched
        filled = torch.arange(self.shape.tokens * self.comm.size, device=counts.device) < counts[:, None]
        experts = torch.where(filled, torch.arange(len(counts), device=counts.device)[:, None], -1)
        return Delivery.of(payload, experts.view(-1, 1), None)

    def combine(self, outputs: Tensor, dispatched: Any) -> Tensor:
        result, _, receive = self._buffer.low_latency_combine(
            outputs.view(self.local_experts, -1, self.shape.hidden),
            self._experts,
            self.batch.weights,
            dispatched[2],
            return_recv_hook=bool(self.shape.hook),
        )
        if receive:
            receive()
        combined: Tensor = result
        return combined

    def own_accounting(self, step: str) -> tuple[Unit, float]:
        fp8 = step == "dispatch" and self.batch.quantized is not None
        return "expert", self.shape.token_bytes(fp8) + self._HEADER_BYTES * fp8
