"""What a family of workloads tells the rest of collbench. Nothing here loads torch."""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Literal

from collbench.backends.base import Backend
from collbench.core.cases import Case
from collbench.core.matrix import Matrix
from collbench.core.records import Measurement

if TYPE_CHECKING:
    from collbench.backends.comm import Comm
    from collbench.workloads.pool import Pool
    from collbench.workloads.step import Step


@dataclass(frozen=True)
class Parameter:
    """An option of `collbench run` that only one family reads."""

    flag: str
    name: str
    kind: Literal["size", "count", "fraction"]
    help: str


@dataclass(frozen=True)
class SweepRequest:
    """One op of `collbench run`, on one axis."""

    op: str
    axis: str
    ranks: int
    sizes: Sequence[int]
    dtypes: Sequence[str]  # none: the op's usual one
    redops: Sequence[str]
    root: int
    in_place: bool
    parameters: Mapping[str, float]  # those that were given
    backend: Backend | None  # None until it is known
    matrix: Matrix | None = None


class Workload:
    """A family's package has one instance, named WORKLOAD."""

    sweep_ops: tuple[str, ...] = ()  # that `collbench run --op` offers
    other_ops: tuple[str, ...] = ()  # of its cases and of its rows
    parameters: tuple[Parameter, ...] = ()
    # Where its rows are no curves over size: the entry of `shape` that they run over, and those that are a backend's.
    swept_over: str | None = None
    backend_options: tuple[str, ...] = ()

    def cases(self, request: SweepRequest) -> Iterable[Case]:
        """For one of its `sweep_ops`."""
        raise NotImplementedError

    def step_names(self, case: Case) -> Sequence[str]:
        """The `op` of each row that a case gets if it never begins."""
        return [case.op]

    def collective(self, op: str) -> str:
        """The library's op that moves the data of a row with this `op`."""
        return op

    def pool_bytes(self, case: Case, ranks: int) -> int:
        """The part of the shared pool that one call needs on each rank."""
        return 0

    def skip_reason(self, case: Case, ranks: int) -> str | None:
        """Why the case cannot run, whatever the library."""
        return None

    def validate_row(self, row: Measurement) -> None:
        """Raises ValueError if a stored row is damaged."""

    def print_rows(self, rows: list[Measurement]) -> None:
        """For a family with `swept_over`."""
        raise NotImplementedError

    def tables(self, rows: list[Measurement]) -> list[tuple[str, list[dict[str, str]]]]:
        """The titles and lines that `print_rows` prints, for the dashboard."""
        return []

    def load_steps(self) -> ModuleType:
        """It loads torch."""
        return importlib.import_module(f"{type(self).__module__}.steps")

    def steps(self, case: Case, comm: "Comm", pool: "Pool") -> "list[Step]":
        steps: list[Step] = self.load_steps().steps_for(case, comm, pool)
        return steps
