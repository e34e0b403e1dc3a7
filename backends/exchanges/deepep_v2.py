"""DeepEP's `ElasticBuffer`, and `EPBuffer` that succeeds it."""

from typing import Any

import deep_ep
import torch
import torch.distributed as dist
from torch import Tensor

from collbench.backends.comms.base import Comm
from collbench.backends.exchanges.base import Batch, Delivery, Exchange, Unit
from collbench.backends.exchanges.deepep_rules import V2_CLASSES
from collbench.results.moe_shape import MoeShape


class DeepEpV2(Exchange):
    """One interface serves both uses: the low-latency one is a dispatch that does not wait for its counts."""

    main_kernels = r"(dispatch|combine)_impl<"
    epilogue_kernels = r"_epilogue_impl<"

    def __init__(self, comm: Comm, shape: MoeShape, batch: Batch) -> None:
        super().__init__(comm, shape, batch)
        self.dispatch_blocks_host = not shape.low_latency
        self._experts = batch.experts.to(getattr(deep_ep, "topk_idx_t", torch.int64))
        kind = next(getattr(deep_ep, name) for name in V2_CLASSES if hasattr(deep_ep, name))
        self._buffer = kind(
            dist.group.WORLD,
            num_max_tokens_per_rank=shape.tokens,
            hidden=shape.hidden,
            num_topk=shape.topk,
            use_fp8_dispatch=batch.quantized is not None,
            # Inside one node there is nothing to relay, and hybrid mode would still want RDMA queues.
            allow_hybrid_mode=shape.path == "hybrid" if shape.path else len(set(comm.nodes())) > 1,
            num_allocated_qps=shape.qps or 0,
            explicitly_destroy=True,
        )
        if self._buffer.num_scaleout_ranks > 1:
            self.relay_domain = self._buffer.num_scaleup_ranks

    def dispatch(self) -> Any:
        return self._buffer.dispatch(
            self.batch.payload,
            topk_idx=self._experts,
            topk_weights=self.batch.weights,
            num_experts=self.shape.slots,
            num_sms=self.shape.sms or 0,
            num_qps=self.shape.qps or 0,
            do_cpu_sync=self.dispatch_blocks_host,
        )

    def delivery(self, dispatched: Any) -> Delivery:
        payload, experts, weights, handle, _ = dispatched
        # Without the wait, the tensors have room for the worst case, and only their start is written.
        arrived = handle.psum_num_recv_tokens_per_scaleup_rank[-1]
        filled = torch.arange(len(experts), device=experts.device)[:, None] < arrived
        return Delivery.of(payload, torch.where(filled, experts, -1), weights)

    def combine(self, outputs: Tensor, dispatched: Any) -> Tensor:
        combined: Tensor = self._buffer.combine(outputs, dispatched[3], num_qps=self.shape.qps or 0)[0]
        return combined

    def own_accounting(self, step: str) -> tuple[Unit, float]:
        unit: Unit = "node" if self.relay_domain else "rank"
        if step == "combine":
            return unit, self.shape.token_bytes(fp8=False)
        routing_bytes = self.shape.topk * (self._experts.element_size() + self.batch.weights.element_size())
        return unit, self.shape.token_bytes(self.batch.quantized is not None) + routing_bytes

    def close(self) -> None:
        self._buffer.destroy()
