"""What the timing loop needs of a workload."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from collbench.backends.devices.base import Accelerator, Call


@dataclass(frozen=True)
class Mismatch:
    elements: int
    example: str


class Step(ABC):
    """One timed part of a workload. A collective has one; dispatch and combine are two."""

    name: str
    size_bytes: int
    algorithm_bytes: float  # algorithm bandwidth is this over the time
    bus_bytes: float  # and bus bandwidth this
    blocks_host = False  # a call that waits for the device cannot be gated or captured
    repeatable = True  # whether one call may follow another with no `prepare` between
    skip_reason: str | None = None  # why it cannot run, alike on every rank; it ends the case, and spares the worker
    # Fields of its measurement: those that tell it from the case's other steps, and those that it has found out.
    identity: Mapping[str, Any] = MappingProxyType({})
    facts: Mapping[str, Any] = MappingProxyType({})

    @abstractmethod
    def prepare(self, count: int) -> Sequence[Call]:
        """Untimed: the next `count` calls, ready to be issued back to back."""

    @abstractmethod
    def check(self) -> Mismatch | None:
        """Untimed: one call on data whose result is known."""

    def conclude(self, time_us: float) -> dict[str, Any]:
        """Fields of the measurement, once its time is known."""
        return dict(self.facts)

    def inspect(self, device: Accelerator) -> dict[str, Any]:
        """Untimed: what the kernels of a call say, as fields of the measurement."""
        return {"sms": device.count_sms(self.prepare(1)[0], self.blocks_host)}

    def close(self) -> None:  # noqa: B027 - most have nothing to release
        """Called on every rank of the group, after the case."""
