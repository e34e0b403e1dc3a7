"""Each op's size rule and bus factor, as nccl-tests defines them."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

SHARE_ALIGNMENT_BYTES = 16

DTYPE_BYTES = {
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float64": 8,
    "int8": 1,
    "uint8": 1,
    "int32": 4,
    "int64": 8,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
}
DTYPE_ALIASES = {
    "float": "float32",
    "fp32": "float32",
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "double": "float64",
    "fp8": "float8_e4m3fn",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
}
REDOPS = ("sum", "prod", "min", "max", "avg")


class Buffers(Enum):
    NONE = auto()
    OWN = auto()  # the workload allocates them
    ONE = auto()  # in place, unless the backend has both forms
    TWO = auto()  # out of place only
    SHARE_IN = auto()  # one rank's share in, the whole array out
    SHARE_OUT = auto()  # the whole array in, one rank's share out


@dataclass(frozen=True)
class Op:
    buffers: Buffers
    bus_factor: Callable[[int], float]
    shared_out: bool = False  # the array is cut into a share for each rank
    reduces: bool = False
    rooted: bool = False
    composite: bool = False  # more than one collective
    uneven_shares: bool = False
    row_length: str | None = None  # after or before a matmul: which of its sides is a row of the array that moves
    only_dtype: str | None = None

    def size_for(self, asked_bytes: int, dtype: str, ranks: int) -> int:
        """The size of the whole array that really moves; 0 when `asked_bytes` is too small."""
        return asked_bytes - asked_bytes % self.grain(dtype, ranks)

    def grain(self, dtype: str, ranks: int) -> int:
        return SHARE_ALIGNMENT_BYTES * ranks if self.shared_out else DTYPE_BYTES[dtype]


def _all_but_own_share(ranks: int) -> float:
    return (ranks - 1) / ranks


def _twice_round(ranks: int) -> float:
    return 2 * _all_but_own_share(ranks)


def _whole(ranks: int) -> float:
    return 1.0


OPS = {
    "all_reduce": Op(Buffers.ONE, _twice_round, reduces=True),
    "all_gather": Op(Buffers.SHARE_IN, _all_but_own_share, shared_out=True),
    "reduce_scatter": Op(Buffers.SHARE_OUT, _all_but_own_share, shared_out=True, reduces=True),
    "alltoall": Op(Buffers.TWO, _all_but_own_share, shared_out=True),
    "alltoallv": Op(Buffers.TWO, _all_but_own_share, shared_out=True),
    "broadcast": Op(Buffers.ONE, _whole, rooted=True),
    "reduce": Op(Buffers.ONE, _whole, reduces=True, rooted=True),
    "gather": Op(Buffers.SHARE_IN, _all_but_own_share, shared_out=True, rooted=True),
    "scatter": Op(Buffers.SHARE_OUT, _all_but_own_share, shared_out=True, rooted=True),
    "sendrecv": Op(Buffers.TWO, _whole),
    "barrier": Op(Buffers.NONE, _whole),
    "grad_alltoall_sum": Op(Buffers.TWO, _all_but_own_share, shared_out=True, composite=True, only_dtype="bfloat16"),
    "cp_exchange": Op(Buffers.SHARE_IN, _all_but_own_share, shared_out=True, composite=True),
    "all_gatherv": Op(Buffers.TWO, _all_but_own_share, shared_out=True, uneven_shares=True),
    "reduce_scatterv": Op(Buffers.TWO, _all_but_own_share, shared_out=True, reduces=True, uneven_shares=True),
    "matmul_all_reduce": Op(Buffers.OWN, _twice_round, reduces=True, composite=True, row_length="n"),
    "all_gather_matmul": Op(Buffers.OWN, _all_but_own_share, composite=True, row_length="k"),
    "matmul_reduce_scatter": Op(Buffers.OWN, _all_but_own_share, reduces=True, composite=True, row_length="n"),
}
# What `--op all` means. The others are asked for by name.
PLAIN_OPS = tuple(name for name, op in OPS.items() if not op.composite and not op.uneven_shares)
MATMUL_OPS = tuple(name for name, op in OPS.items() if op.row_length)


def bytes_by_distance(size_bytes: int, ranks: int, skew: float) -> list[int]:
    """What alltoallv sends to the rank 0, 1, 2... places ahead: even at skew 0, by distance at 1."""
    return _dealt(size_bytes, range(ranks), skew)


def bytes_by_position(size_bytes: int, ranks: int, skew: float) -> list[int]:
    """Each rank's share: even at skew 0, as 1 : 2 : 3... at 1, and never empty."""
    spare = size_bytes - ranks * SHARE_ALIGNMENT_BYTES
    return [SHARE_ALIGNMENT_BYTES + size for size in _dealt(spare, range(1, ranks + 1), skew)]


def _dealt(size_bytes: int, weights: range, skew: float) -> list[int]:
    grains, total = size_bytes // SHARE_ALIGNMENT_BYTES, sum(weights)
    counts = [int(grains * (1 - skew) / len(weights) + grains * skew * weight / total) for weight in weights[:-1]]
    return [count * SHARE_ALIGNMENT_BYTES for count in (*counts, grains - sum(counts))]
