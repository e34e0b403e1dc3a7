"""Dispatch and combine on all-to-all, as a framework does without a special library."""

from dataclasses import dataclass

import torch
from torch import Tensor

from collbench.backends.dispatcher import Delivery, TokenDispatcher


@dataclass(frozen=True)
class _Dispatched:
    delivery: Delivery
    sources: Tensor  # the token that each sent row came from
    sent: list[int]
    received: list[int]


class AllToAllDispatcher(TokenDispatcher):
    main_kernels = "(?i)^nccl(?!.*AllReduce)"  # which only aligns the ranks

    def dispatch(self) -> _Dispatched:
        comm, batch, topk = self.comm, self.batch, self.shape.topk
        # The extra row takes the choices of no expert.
        wanted = batch.experts.new_zeros((comm.size + 1, len(batch.experts)), dtype=torch.bool)
        owners = torch.where(batch.experts < 0, comm.size, batch.experts // self.local_experts)
        wanted = wanted.scatter_(0, owners.T, True)[:-1]
        counts = wanted.sum(1).repeat(2, 1)
        comm.alltoall(counts[0], counts[1])
        sent, received = counts.tolist()
        sources = wanted.nonzero()[:, 1]

        def exchange(rows: Tensor) -> Tensor:
            arrived = rows.new_empty((sum(received), rows.shape[1]))
            comm.alltoall(rows.index_select(0, sources), arrived, sent, received)
            return arrived

        # Experts' numbers are exact in float32, so they travel with the weights and the scales.
        values, *scales = batch.quantized or (batch.values,)
        extras = exchange(torch.cat([batch.experts.float(), batch.weights, *scales], 1))
        # As bytes: not every library takes FP8.
        arrived = exchange(values.view(torch.uint8)).view(values.dtype)
        local = extras[:, :topk].long() - comm.group_rank * self.local_experts
        local.masked_fill_((local < 0) | (local >= self.local_experts), -1)
        delivery = Delivery(arrived, extras[:, 2 * topk :] if scales else None, local, extras[:, topk : 2 * topk])
        return _Dispatched(delivery, sources, sent, received)

    def delivery(self, dispatched: _Dispatched) -> Delivery:
        return dispatched.delivery

    def combine(self, outputs: Tensor, dispatched: _Dispatched) -> Tensor:
        returned = outputs.new_empty((len(dispatched.sources), self.shape.hidden))
        self.comm.alltoall(outputs, returned, dispatched.received, dispatched.sent)
        return torch.zeros_like(self.batch.values).index_add_(0, dispatched.sources, returned)
