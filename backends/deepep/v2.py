"""DeepEP's `ElasticBuffer`, and `EPBuffer` that succeeds it."""

import math
import os
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from collbench.backends.comm import Comm
from collbench.backends.deepep.adapter import DeepEp
from collbench.backends.deepep.probe import V2_CLASSES
from collbench.backends.dispatcher import Batch, Delivery, Unit
from collbench.core.errors import Unsupported
from collbench.core.moe_shape import MoeShape

# Where the NICs' rate is unknown, take a fast one's: too few SMs would make the network look slow.
_FAST_NIC_GB_PER_S = 100


class DeepEpV2(DeepEp):
    """One interface serves both uses: the low-latency one is a dispatch that does not wait for its counts."""

    main_kernels = r"(dispatch|combine)_impl<"
    epilogue_kernels = r"_epilogue_impl<"

    def __init__(self, comm: Comm, shape: MoeShape, batch: Batch) -> None:
        super().__init__(comm, shape, batch)
        self.dispatch_blocks_host = not shape.low_latency
        kind = next(getattr(self._deep_ep, name) for name in V2_CLASSES if hasattr(self._deep_ep, name))
        uses_gin = not int(os.environ.get("EP_DISABLE_GIN", 0))
        self._buffer = kind(
            dist.group.WORLD,
            num_max_tokens_per_rank=shape.tokens,
            hidden=shape.hidden,
            num_topk=shape.topk,
            use_fp8_dispatch=batch.quantized is not None,
            # Even inside a node: hybrid mode asks GIN to connect each rail, and direct mode every pair of ranks.
            allow_hybrid_mode=shape.path == "hybrid" if shape.path else uses_gin,
            num_allocated_qps=shape.qps or 0,
            explicitly_destroy=True,
        )
        if self._buffer.num_rdma_ranks > 1 and not uses_gin:
            raise Unsupported("EP_DISABLE_GIN is set, and DeepEP needs GIN between nodes")
        if self._buffer.num_scaleout_ranks > 1:
            self.relay_domain = self._buffer.num_scaleup_ranks
        # Each host may estimate otherwise, and ranks with different counts would hang.
        self._sms = shape.sms or comm.all_reduce_max([self._estimate_sms()])[0]

    def _estimate_sms(self) -> int:
        """By DeepEP's own model. Left to itself, it would take the NIC rate from whatever ibstat calls mlx5_0."""
        shape = self.shape
        rate = shape.nic_gb_per_s or _FAST_NIC_GB_PER_S
        estimate = partial(self._buffer.get_theoretical_num_sms, shape.slots, shape.topk, rdma_gbs=rate)
        try:
            return int(estimate())
        except ZeroDivisionError:  # nvidia-smi shows no NVLink, which leaves the NICs as the only known bound
            return int(estimate(nvlink_gbs=math.inf))

    def dispatch(self) -> Any:
        return self._buffer.dispatch(
            self.batch.payload,
            topk_idx=self._experts,
            topk_weights=self.batch.weights,
            num_experts=self.shape.slots,
            num_sms=self._sms,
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
