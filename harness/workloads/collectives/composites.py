"""Patterns that DeepSeek-V4 builds from several collectives."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from collbench.backends.comm import Comm
from collbench.backends.devices.base import Call
from collbench.core.cases import Case
from collbench.core.records import Measurement
from collbench.workloads import patterns
from collbench.workloads.collectives.plain import AllGather, ReduceScatter
from collbench.workloads.pool import Pool
from collbench.workloads.step import Mismatch, Step

_GRADIENT_PERIOD = 8191


class _GradientSum(ReduceScatter):
    """A sum of gradients, with its error on normally distributed ones."""

    _error: float | None = None  # until it is checked

    def result(self, target: Tensor) -> Tensor:
        return target

    def check(self) -> Mismatch | None:
        source, target = self.buffers(0)
        gradients = [self._gradients(rank) for rank in range(self.comm.size)]
        gradients[self.group_rank].fill(source)
        self.comm.device.synchronize()
        self.bind(source, target)()
        found = self.result(target)[:_GRADIENT_PERIOD].cpu().double()
        places = (self.group_rank * self.share + torch.arange(len(found))) % _GRADIENT_PERIOD
        exact = torch.stack([each.period.cpu().double() for each in gradients]).sum(0)[places]
        error = float((found - exact).norm() / exact.norm())
        self._error = error if np.isfinite(error) else None
        return super().check()

    def conclude(self, row: Measurement, time_us: float) -> None:
        row.relative_error = self._error

    def _gradients(self, rank: int) -> patterns.Pattern:
        values = np.random.default_rng(rank).normal(size=_GRADIENT_PERIOD)
        return patterns.Pattern(patterns.tensor_of(values, self.dtype, self.comm.device.torch_device))


class GradAllToAllSum(_GradientSum):
    """Gradients travel in bfloat16, and each rank sums its share in float32."""

    def __init__(self, case: Case, comm: Comm, pool: Pool) -> None:
        super().__init__(replace(case, redop="sum"), comm, pool)
        self._sum = torch.zeros(self.share, dtype=torch.float32, device=comm.device.torch_device)

    def bind(self, source: Tensor, target: Tensor) -> Call:
        return partial(self._exchange_and_sum, source, target, target.view(self.comm.size, -1))

    def result(self, target: Tensor) -> Tensor:
        return self._sum

    def output(self, target: Tensor) -> Tensor:
        return self._sum.to(self.dtype)

    def _exchange_and_sum(self, source: Tensor, target: Tensor, shares: Tensor) -> None:
        self.comm.alltoall(source, target)
        torch.sum(shares, 0, dtype=torch.float32, out=self._sum)


class UsualGradientSum(_GradientSum):
    """The reduce_scatter that GradAllToAllSum stands in for."""

    def __init__(self, case: Case, comm: Comm, pool: Pool) -> None:
        super().__init__(replace(case, op="reduce_scatter", redop="sum", carried_by=None), comm, pool)
        self._beside = case.op

    def describe(self, row: Measurement) -> None:
        super().describe(row)
        row.redop, row.shape = self.redop, {"beside": self._beside}


class CpExchange(AllGather):
    """Each rank sends its last entries to the next, and then all gather the compressed ones."""

    def __init__(self, case: Case, comm: Comm, pool: Pool) -> None:
        super().__init__(case, comm, pool)
        tail_bytes = case.number("tail_bytes")
        self.bus_bytes += tail_bytes
        self._tails = torch.zeros((2, tail_bytes), dtype=torch.uint8, device=comm.device.torch_device).unbind()
        self._next = self.group_rank + 1 if self.group_rank + 1 < comm.size else None
        self._previous = self.group_rank - 1 if self.group_rank else None

    def bind(self, source: Tensor, target: Tensor) -> Call:
        return partial(self._send_and_gather, source, target)

    def check(self) -> Mismatch | None:
        sent, received = self._tails
        patterns.stream(self.group_rank, torch.uint8, sent.device).fill(sent)
        patterns.poison(received)
        gathered = super().check()
        if gathered or self._previous is None:
            return gathered
        return patterns.stream(self._previous, torch.uint8, sent.device).compare(received)

    def _send_and_gather(self, source: Tensor, target: Tensor) -> None:
        self.comm.sendrecv(self._tails[0], self._tails[1], self._next, self._previous)
        self.comm.all_gather(source, target)


COMPOSITES: dict[str, list[Callable[[Case, Comm, Pool], Step]]] = {
    "grad_alltoall_sum": [GradAllToAllSum, UsualGradientSum],
    "cp_exchange": [CpExchange],
}
