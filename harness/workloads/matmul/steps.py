"""A matmul and its collective: first one after the other, then as the library's fused operator."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from collbench.backends.comm import Comm, Product
from collbench.backends.devices.base import Accelerator, Call
from collbench.core.cases import Case
from collbench.core.ops import OPS
from collbench.core.records import Measurement
from collbench.workloads import patterns
from collbench.workloads.matmul import MATMUL_OPS
from collbench.workloads.pool import Pool
from collbench.workloads.step import Mismatch, Step


class _Operands:
    """[rows, k] times [k, n]. A rank holds only its share of the rows before a gather, or after a scatter."""

    def __init__(self, case: Case, comm: Comm) -> None:
        self.case, self._comm = case, comm
        self._gathers, self._scatters = case.collective == "all_gather", case.collective == "reduce_scatter"
        self._k, self._n = case.number("k"), case.number("n")
        self._dtype = getattr(torch, case.dtype or "")
        self._rows = case.size_bytes // self._dtype.itemsize // case.number(MATMUL_OPS[case.op].row_length)
        self._share = self._rows // comm.size
        self.left = self._empty(self._share if self._gathers else self._rows, self._k)
        self.right, self._product = self._empty(self._k, self._n), self._empty(self._rows, self._n)
        self._gathered = self._empty(self._rows * self._gathers, self._k)
        self._scattered = self._empty(self._share * self._scatters, self._n)
        self._randomize()  # there may be no check

    def unfused(self, left: Tensor, right: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if self._gathers:
            self._comm.all_gather(left, self._gathered)
            return torch.matmul(self._gathered, right, out=self._product), self._gathered
        torch.matmul(left, right, out=self._product)
        if self._scatters:
            self._comm.reduce_scatter(self._product, self._scattered, "sum")
            return self._scattered
        self._comm.all_reduce(self._product, "sum")
        return self._product

    def check(self, multiply: Product) -> Mismatch | None:
        """The right operand picks columns of the left, so the product is exact in any type."""
        device = self.left.device
        columns = (torch.arange(self._n, device=device) + 1) % self._k
        self.right.copy_(torch.arange(self._k, device=device)[:, None] == columns)
        self._terms(self._comm.group_rank).fill(self.left.view(-1))
        for output in (self._product, self._gathered, self._scattered):
            patterns.poison(output.view(-1))
        result = multiply(self.left, self.right)
        due = self._due_left()
        pairs = zip((result,) if isinstance(result, Tensor) else result, (due[:, columns], due), strict=False)
        mismatches = [_compare(found, expected) for found, expected in pairs]
        self._randomize()
        return next(filter(None, mismatches), None)

    def _randomize(self) -> None:
        """Timed on random values: zeros draw less power, and so run faster."""
        self.left.normal_()
        self.right.normal_(std=self._k**-0.5)

    def _terms(self, group_rank: int) -> patterns.Pattern:
        summed = 1 if self._gathers else self._comm.size
        return patterns.contribution(group_rank, summed, "sum", self._dtype, self.left.device)

    def _due_left(self) -> Tensor:
        """The left operands, gathered or summed: the rows from which this rank's result is picked."""
        due = self._empty(self._share if self._scatters else self._rows, self._k)
        if self._gathers:
            for group_rank, share in enumerate(due.view(self._comm.size, -1)):
                self._terms(group_rank).fill(share)
        else:
            total = patterns.reduction(self._comm.size, "sum", self._dtype, due.device)
            total.from_offset(self._comm.group_rank * due.numel() * self._scatters).fill(due.view(-1))
        return due

    def _empty(self, rows: int, columns: int) -> Tensor:
        return torch.empty((rows, columns), dtype=self._dtype, device=self._comm.device.torch_device)


def _compare(found: Tensor, due: Tensor) -> Mismatch | None:
    if found.shape != due.shape:
        return Mismatch(due.numel(), f"the result has the shape {list(found.shape)}, not {list(due.shape)}")
    wrong = (found != due).sum(1)
    count = int(wrong.sum())
    return Mismatch(count, f"row {int(wrong.nonzero()[0, 0])} of the result is wrong") if count else None


class _Form(Step):
    def __init__(self, operands: _Operands, ranks: int, multiply: Product | str, unfused: "_Form | None") -> None:
        case = operands.case
        self.name, self.size_bytes, self.algorithm_bytes = case.op, case.size_bytes, case.size_bytes
        self.bus_bytes = case.size_bytes * OPS[case.collective].bus_factor(ranks)
        self._operands, self._unfused = operands, unfused
        if isinstance(multiply, str):
            self.skip_reason = multiply
        else:
            self._multiply = multiply

    def prepare(self, count: int) -> Sequence[Call]:
        return [partial(self._multiply, self._operands.left, self._operands.right)] * count

    def check(self) -> Mismatch | None:
        return self._operands.check(self._multiply)

    def describe(self, row: Measurement) -> None:
        row.shape = {**(row.shape or {}), "form": "fused" if self._unfused else "unfused"}

    def conclude(self, row: Measurement, time_us: float) -> None:
        self.time_us = time_us
        row.fused_gain = self._unfused.time_us / time_us if self._unfused else None

    def inspect(self, row: Measurement, device: Accelerator) -> None:
        """The widest kernel is the matmul's, which says nothing of what the communication costs."""


def steps_for(case: Case, comm: Comm, pool: Pool) -> list[Step]:
    operands = _Operands(case, comm)
    unfused = _Form(operands, comm.size, comm.support(case).skip_reason or operands.unfused, None)
    return [unfused, _Form(operands, comm.size, comm.fused(case), unfused)]
