"""A case: one op, at one size, with its parameters."""

from dataclasses import asdict, dataclass
from typing import Any

from collbench.core.ops import DTYPE_BYTES, OPS, Buffers, bytes_by_position
from collbench.core.units import rounded_up

BUFFER_ALIGNMENT_BYTES = 256
MOE = "moe"
MOE_STEPS = ("dispatch", "combine", "round_trip")


def aligned(size_bytes: int) -> int:
    return rounded_up(size_bytes, BUFFER_ALIGNMENT_BYTES)


@dataclass(frozen=True)
class Case:
    """A parameter that the op does not have is None."""

    op: str
    dtype: str | None
    size_bytes: int
    redop: str | None = None
    root: int | None = None  # a position in the group
    in_place: bool | None = None
    skew: float | None = None
    wrap_around: bool | None = None  # whether the last rank sends to the first
    shape: dict[str, Any] | None = None
    setting: dict[str, str] | None = None
    backend: str | None = None  # where it is not the run's communication library
    skip_reason: str | None = None  # why its planner knows that it cannot run
    own_bytes: int = 0  # memory that the workload allocates for itself
    nic_gb_per_s: float | None = None  # one GPU's, for a library that sizes its kernels by it

    @property
    def steps(self) -> tuple[str, ...]:
        return MOE_STEPS if self.op == MOE else (self.op,)

    @property
    def buffers(self) -> Buffers:
        kind = OPS[self.op].buffers
        return Buffers.TWO if kind is Buffers.ONE and self.in_place is False else kind

    def share_bytes(self, ranks: int) -> list[int]:
        return bytes_by_position(self.size_bytes, ranks, self.skew or 0)

    def recorded(self) -> dict[str, Any]:
        """As fields of a measurement."""
        fields = asdict(self)
        kept = fields.keys() - {"refused", "own_bytes", "nic_gb_per_s"}
        return {name: fields[name] for name in kept if fields[name] is not None}

    def buffer_bytes(self, ranks: int) -> int:
        """The part of the pool that one call needs on each rank."""
        if self.op == MOE or self.buffers is Buffers.OWN:
            return 0
        whole = aligned(self.size_bytes)
        if self.in_place:
            return whole
        return whole + (whole if self.buffers is Buffers.TWO else aligned(self.size_bytes // ranks))

    def skip_reason(self, ranks: int) -> str | None:
        """Why this case cannot run, whatever the library."""
        if self.skip_reason or self.dtype is None or self.op == MOE:
            return self.skip_reason
        if not OPS[self.op].size_for(self.size_bytes, self.dtype, ranks):
            least = OPS[self.op].grain(self.dtype, ranks)
            return f"{self.op} of {self.dtype} on {ranks} ranks needs at least {least} bytes"
        if self.redop == "avg" and (DTYPE_BYTES[self.dtype] == 1 or "int" in self.dtype):
            return f"an average in {self.dtype} rounds too coarsely to be checked"
        return None
