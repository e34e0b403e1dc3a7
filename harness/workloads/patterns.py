"""Data that differs by rank and by position, and whose exact reduction is known."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, reduce

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from collbench.workloads.step import Mismatch

# Prime periods, so that no chunk of a usual size holds the same data as another.
_STREAM_PERIOD = 65521
_REDUCTION_PERIOD = 8191
_RANK_STRIDE = 40499
_POISON = 0xFF  # NaN in every float type, and in no pattern
_BLOCK_ELEMENTS = 2**24
_INTEGER_OF_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_FOLDS = {"sum": np.add, "avg": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


@dataclass(frozen=True)
class Pattern:
    """An endless sequence: one period, repeated."""

    period: Tensor
    start: int = 0
    tolerance: float = 0  # relative; at 0 the bits must match

    def from_offset(self, offset: int) -> "Pattern":
        return replace(self, start=self.start + offset)

    def fill(self, buffer: Tensor) -> None:
        for _, block, values in self._blocks(buffer):
            _bits(block).copy_(_bits(values))

    def compare(self, buffer: Tensor, offset: int = 0) -> Mismatch | None:
        wrong, example = 0, ""
        for position, block, values in self._blocks(buffer):
            if self.tolerance:
                differs = ~torch.isclose(block.double(), values.double(), rtol=self.tolerance, atol=0)
            else:
                differs = _bits(block) != _bits(values)
            if not differs.any():  # on a GPU, counting costs several times as much
                continue
            if not wrong:
                first = int(differs.view(torch.uint8).flatten().argmax())
                found, due = block.flatten()[first].item(), values[first % len(values)].item()
                example = f"element {offset + position + first} is {found:g}, not {due:g}"
            wrong += int(differs.count_nonzero())
        return Mismatch(wrong, example) if wrong else None

    def _blocks(self, buffer: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Pieces of the buffer, each with the values for its rows; small, so checking needs little memory."""
        length = len(self.period)
        values = _bits(self.period).roll(-(self.start % length)).view(self.period.dtype)
        whole = len(buffer) - len(buffer) % length
        stride = _BLOCK_ELEMENTS // length * length
        for position in range(0, whole, stride):
            yield position, buffer[position : min(position + stride, whole)].view(-1, length), values
        if whole < len(buffer):
            yield whole, buffer[whole:], values[: len(buffer) - whole]


def poison(buffer: Tensor) -> None:
    buffer.view(torch.uint8).fill_(_POISON)


def stream(rank: int, dtype: torch.dtype, device: torch.device) -> Pattern:
    """What a rank sends in an op that only moves data: random bits."""
    return Pattern(_random_bits(dtype, device), rank * _RANK_STRIDE)


@lru_cache(maxsize=16)
def contribution(rank: int, ranks: int, redop: str, dtype: torch.dtype, device: torch.device) -> Pattern:
    return Pattern(tensor_of(_terms(rank, ranks, redop, dtype), dtype, device))


@lru_cache(maxsize=16)
def reduction(ranks: int, redop: str, dtype: torch.dtype, device: torch.device) -> Pattern:
    result = reduce(_FOLDS[redop], (_terms(rank, ranks, redop, dtype) for rank in range(ranks)))
    if redop != "avg":
        return Pattern(tensor_of(result, dtype, device))
    # NCCL scales each term before it adds, so each rounds once.
    tolerance = (_contributors(ranks, redop, dtype) + 2) * torch.finfo(dtype).eps
    return Pattern(tensor_of(result / ranks, dtype, device), tolerance=tolerance)


def _terms(rank: int, ranks: int, redop: str, dtype: torch.dtype) -> NDArray[np.float64]:
    """Whole numbers that reduce exactly in any order. Where the type is too narrow for all, ranks take turns."""
    contributors = _contributors(ranks, redop, dtype)
    limit = _largest_exact(dtype)
    half = min(limit, 1000) // 2
    lowest, highest = {
        "sum": (1, min(limit // contributors, 1000)),
        "avg": (1, 3),
        "prod": (2, 3),
        "max": (half + 1, 2 * half),
        "min": (1, half),
    }[redop]
    drawn = np.random.default_rng(rank).integers(lowest, highest + 1, _REDUCTION_PERIOD).astype(np.float64)
    resting = {"prod": np.ones_like(drawn), "max": drawn - half, "min": drawn + half}.get(redop, 0 * drawn)
    return np.where((rank + np.arange(_REDUCTION_PERIOD)) % ranks < contributors, drawn, resting)


def _contributors(ranks: int, redop: str, dtype: torch.dtype) -> int:
    limit = _largest_exact(dtype)
    # For avg, few enough that one missing term is far outside the tolerance.
    most = {"sum": limit // 3, "avg": math.isqrt(limit) // 5, "prod": int(math.log(limit, 3))}.get(redop, 1)
    return max(1, min(ranks, most))


def _largest_exact(dtype: torch.dtype) -> int:
    if dtype == torch.float8_e5m2:
        return 8
    if dtype.is_floating_point:
        return min(round(2 / torch.finfo(dtype).eps), 2**52)
    return min(torch.iinfo(dtype).max, _POISON - 1 if dtype == torch.uint8 else 2**52)


@lru_cache(maxsize=16)
def _random_bits(dtype: torch.dtype, device: torch.device) -> Tensor:
    data = np.random.default_rng(0).integers(0, _POISON, _STREAM_PERIOD * dtype.itemsize, dtype=np.uint8)
    return _tensor_of_bytes(bytearray(data), dtype).to(device)


def tensor_of(values: NDArray[np.float64], dtype: torch.dtype, device: torch.device) -> Tensor:
    return _tensor_of_bytes(bytearray(values.data), torch.float64).to(dtype).to(device)


def _tensor_of_bytes(data: bytearray, dtype: torch.dtype) -> Tensor:
    # Not from_numpy: a vendor's torch may be built against another major version of numpy.
    return torch.frombuffer(data, dtype=torch.uint8).view(dtype)


def _bits(values: Tensor) -> Tensor:
    return values.view(_INTEGER_OF_WIDTH[values.element_size()])
