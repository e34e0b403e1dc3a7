"""What a measuring command brings to the runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from collbench.backends.base import Backend
from collbench.backends.discovery import Libraries
from collbench.core.records import FAULTS, RunInfo
from collbench.core.terminal import print_json
from collbench.hosts.near_nics import GpuNics, nic_rate_of_a_gpu
from collbench.plans.rounds import Planner, Round
from collbench.results.expectations import References
from collbench.results.journal import Run
from collbench.results.reports.run import document_of, print_run


@dataclass(frozen=True)
class Allocation:
    """The ranks that came, with their devices open."""

    info: RunInfo  # a plan may add to it
    backend: Backend
    libraries: Libraries  # of the benchmark's dispatchers
    near_nics: Mapping[int, Mapping[str, GpuNics]]  # by rank, and by GPU
    warn: Callable[[str], None]

    @property
    def nic_gb_per_s(self) -> float | None:
        """One GPU's, on the best host: a port that came up slow does not lower it."""
        return max(filter(None, (nic_rate_of_a_gpu(gpus.values()) for gpus in self.near_nics.values())), default=None)


@dataclass(frozen=True)
class Plan:
    rounds: Planner
    case_count: int | None = None  # for the progress display, where it is known beforehand

    @classmethod
    def fixed(cls, rounds: list[Round]) -> "Plan":
        """For rounds that do not depend on each other's measurements."""

        def in_turn() -> Planner:
            for round_ in rounds:  # noqa: UP028 - a list cannot be sent the measurements
                yield round_

        return cls(in_turn(), sum(len(round_.cases) for round_ in rounds))


@dataclass(frozen=True)
class Report:
    exit_code: int
    show: Callable[[bool], None]  # prints it, as JSON if asked


class Benchmark(ABC):
    """The runtime calls each of its three methods once, in this order."""

    # What each rank finds out beforehand: its host's health, and which of these MoE dispatchers are installed.
    checks_hosts = False
    dispatchers: tuple[str, ...] = ()
    outlives_sick_hosts = False  # else one host without a usable device is a usage error
    plans_slowly = False  # so `plan` runs in a thread, while the ranks go on hearing from rank 0

    @abstractmethod
    def validate(self, world: int, backend: Backend | None) -> None:
        """On every rank, as soon as the world is known: raises UsageError for what could never run."""

    @abstractmethod
    def plan(self, allocation: Allocation) -> Plan:
        """On rank 0. It too may raise UsageError, for what only the hosts could tell."""

    def report(self, run: Run) -> Report:
        """On rank 0, however the run ended, and before it is saved for the last time."""
        return plain_report(run)


class Reviewed(Benchmark):
    """Goes on after its report. Both methods run on rank 0, in a thread, while the other ranks wait."""

    @abstractmethod
    def plan_repeat(self, run: Run) -> Plan | None:
        """After a complete run: what to measure again, as a second run with a report of its own."""

    @abstractmethod
    def review(self, runs: list[Run]) -> int:
        """Last of all, however the runs ended. Returns every rank's exit code."""


def plain_report(run: Run, references: References | None = None) -> Report:
    """Its tables. It fails on a fault, and where nothing was measured."""
    statuses = {row.status for row in run.measurements}
    has_failed = any(each.problem for each in run.info.seats) or "ok" not in statuses or not statuses.isdisjoint(FAULTS)
    return Report(int(has_failed), partial(_show, run, references))


def _show(run: Run, references: References | None, as_json: bool) -> None:
    if as_json:
        print_json(document_of(run, references))
    else:
        print_run(run, references=references)
