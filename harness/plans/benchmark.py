"""What a measuring command brings to the launch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from collbench.backends.catalog import Backend
from collbench.core.records import FAULTS
from collbench.core.terminal import print_json
from collbench.plans.rounds import Planner, Round
from collbench.results.journal import Run
from collbench.results.reports.run import print_run


class Mission(ABC):
    cases: int | None = None  # for the progress display, where it is known beforehand

    outlives_sick_hosts = False  # else one host without a usable device is a usage error

    def probe(self) -> dict[str, Any]:
        """Called on every rank, in a child process: what the command needs to know of that host."""
        return {}

    @abstractmethod
    def settle(self, world: int, backend: Backend | None, installed: list[dict[str, Any]]) -> None:
        """Refuses what cannot run. Called as soon as the world is known, and again with the backend and probes."""

    @abstractmethod
    def planner(self, run: Run, warn: Callable[[str], None]) -> Planner:
        """Called on rank 0, once the ranks are seated."""

    def in_turn(self, rounds: list[Round]) -> Planner:
        self.cases = sum(len(round_.cases) for round_ in rounds)
        for round_ in rounds:  # noqa: UP028 - a list cannot be sent the measurements
            yield round_

    def hear_hosts(self, run: Run, probes: dict[str, list[dict[str, Any]]]) -> None:  # noqa: B027
        """Called on rank 0 before the planner, with each host's probes."""

    def conclude(self, run: Run) -> None:  # noqa: B027
        """Called on rank 0 after the last round, however the run ended."""

    def present(self, run: Run, as_json: bool) -> None:
        if as_json:
            print_json(run.document())
        else:
            print_run(run)

    def exit_code(self, run: Run) -> int:
        statuses = {row.status for row in run.measurements}
        dropped_out = any(rank_info.problem for rank_info in run.info.seats)
        return int(dropped_out or "ok" not in statuses or not statuses.isdisjoint(FAULTS))
