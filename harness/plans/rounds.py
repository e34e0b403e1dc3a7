"""What a planner asks for."""

from collections.abc import Generator
from dataclasses import dataclass

from collbench.results.cases import Case
from collbench.results.records import Measurement


@dataclass(frozen=True)
class Round:
    """Disjoint groups that run the same cases at the same time."""

    label: str  # a measurement's `group`
    groups: list[list[int]]
    cases: list[Case]
    setting: dict[str, str] | None = None  # needs workers of its own, since a library reads its settings once
    fresh_workers: bool = False
    stage: str | None = None

    @property
    def has_own_workers(self) -> bool:
        return bool(self.setting or self.fresh_workers)


Planner = Generator[Round, list[Measurement], None]
