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
    carried_by: str | None = None  # for an op made of other calls, the one that moves its array
    uneven_shares: bool = False
    only_dtype: str | None = None
    scratch_copies: int = 0  # memory that it needs beside its buffers, in multiples of its size
    # The bus bandwidth that ranks on several nodes can reach, in NIC rates. None where that depends on the data.
    ceiling: Callable[[int, int], float] | None = None

    def size_for(self, asked_bytes: int, dtype: str, ranks: int) -> int:
        """The size of the whole array that really moves; 0 when `asked_bytes` is too small."""
        return asked_bytes - asked_bytes % self.grain(dtype, ranks)

    def ceiling_gb_per_s(self, ranks: int, nodes: int, link_gb_per_s: float) -> float | None:
        """With one NIC for each rank, and a free path inside a node. None for a single node."""
        return link_gb_per_s * self.ceiling(ranks, nodes) if self.ceiling and nodes > 1 else None

    def grain(self, dtype: str, ranks: int) -> int:
        return SHARE_ALIGNMENT_BYTES * ranks if self.shared_out else DTYPE_BYTES[dtype]


def _all_but_own_share(ranks: int) -> float:
    return (ranks - 1) / ranks


def _twice_round(ranks: int) -> float:
    return 2 * _all_but_own_share(ranks)


def _whole(ranks: int) -> float:
    return 1.0


def _rings_on_every_nic(ranks: int, nodes: int) -> float:
    return (ranks - 1) / (nodes - 1)


def _straight_to_each_rank(ranks: int, nodes: int) -> float:
    return (ranks - 1) / (ranks - ranks / nodes)


def _all_nics_of_a_node(ranks: int, nodes: int) -> float:
    return ranks / nodes


OPS = {
    "all_reduce": Op(Buffers.ONE, _twice_round, reduces=True, ceiling=_rings_on_every_nic),
    "all_gather": Op(Buffers.SHARE_IN, _all_but_own_share, shared_out=True, ceiling=_rings_on_every_nic),
    "reduce_scatter": Op(
        Buffers.SHARE_OUT, _all_but_own_share, shared_out=True, reduces=True, ceiling=_rings_on_every_nic
    ),
    "alltoall": Op(Buffers.TWO, _all_but_own_share, shared_out=True, ceiling=_straight_to_each_rank),
    "alltoallv": Op(Buffers.TWO, _all_but_own_share, shared_out=True),
    "broadcast": Op(Buffers.ONE, _whole, rooted=True, ceiling=_all_nics_of_a_node),
    "reduce": Op(Buffers.ONE, _whole, reduces=True, rooted=True, ceiling=_all_nics_of_a_node),
    "gather": Op(Buffers.SHARE_IN, _all_but_own_share, shared_out=True, rooted=True, ceiling=_straight_to_each_rank),
    "scatter": Op(Buffers.SHARE_OUT, _all_but_own_share, shared_out=True, rooted=True, ceiling=_straight_to_each_rank),
    "sendrecv": Op(Buffers.TWO, _whole, ceiling=lambda ranks, nodes: 1),
    "barrier": Op(Buffers.NONE, _whole),
    "grad_alltoall_sum": Op(
        Buffers.TWO,
        _all_but_own_share,
        shared_out=True,
        carried_by="alltoall",
        only_dtype="bfloat16",
        scratch_copies=3,  # the float32 sum, and on a CPU its input in float32 too
    ),
    "cp_exchange": Op(Buffers.SHARE_IN, _all_but_own_share, shared_out=True, carried_by="all_gather"),
    "all_gatherv": Op(Buffers.TWO, _all_but_own_share, shared_out=True, uneven_shares=True),
    "reduce_scatterv": Op(Buffers.TWO, _all_but_own_share, shared_out=True, reduces=True, uneven_shares=True),
}
# What `--op all` means. The others are asked for by name.
PLAIN_OPS = tuple(name for name, op in OPS.items() if not op.carried_by and not op.uneven_shares)


def moves_data(op: str) -> bool:
    return op not in OPS or OPS[op].buffers is not Buffers.NONE


def bytes_by_distance(size_bytes: int, ranks: int, skew: float) -> list[int]:
    """What alltoallv sends to the rank 0, 1, 2... places ahead: even at skew 0, by distance at 1."""
    return _dealt(size_bytes, range(ranks), skew)


def bytes_by_group_rank(size_bytes: int, ranks: int, skew: float) -> list[int]:
    """Each rank's share: even at skew 0, as 1 : 2 : 3... at 1, and never empty."""
    spare = size_bytes - ranks * SHARE_ALIGNMENT_BYTES
    return [SHARE_ALIGNMENT_BYTES + size for size in _dealt(spare, range(1, ranks + 1), skew)]


def _dealt(size_bytes: int, weights: range, skew: float) -> list[int]:
    grains, total = size_bytes // SHARE_ALIGNMENT_BYTES, sum(weights)
    counts = [int(grains * (1 - skew) / len(weights) + grains * skew * weight / total) for weight in weights[:-1]]
    return [count * SHARE_ALIGNMENT_BYTES for count in (*counts, grains - sum(counts))]
