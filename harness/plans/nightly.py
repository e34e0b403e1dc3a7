"""`collbench nightly`: a sweep into a history, its check, and a second look at what is unconfirmed."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from collbench.backends.base import Backend
from collbench.core.naming import counted
from collbench.core.records import Measurement
from collbench.core.series import key_of, sweep_of
from collbench.core.terminal import tell
from collbench.plans.benchmark import Allocation, Plan, Report, Reviewed
from collbench.plans.rounds import Round
from collbench.plans.sweep import SweepBenchmark
from collbench.results.history.check import HistoryCheck, check_history
from collbench.results.history.table import read_history
from collbench.results.journal import Run


class NightlyBenchmark(Reviewed):
    """`publish` is given tonight's runs and a way to check the history, and returns the exit code."""

    def __init__(
        self,
        sweep: SweepBenchmark,
        folder: Path,
        least_change: float,
        publish: Callable[[list[Run], Callable[[], HistoryCheck]], int],
    ) -> None:
        self._sweep, self._folder, self._least_change, self._publish = sweep, folder, least_change, publish
        self._first_check: HistoryCheck | None = None

    def validate(self, world: int, backend: Backend | None) -> None:
        self._sweep.validate(world, backend)

    def plan(self, allocation: Allocation) -> Plan:
        self._rounds = list(self._sweep.plan(allocation).rounds)
        self._can_restart = allocation.backend.restartable
        return Plan.fixed(self._rounds)

    def report(self, run: Run) -> Report:
        report = self._sweep.report(run)
        # With --json, the one document is the check's.
        return Report(report.exit_code, lambda as_json: None if as_json else report.show(False))

    def plan_repeat(self, run: Run) -> Plan | None:
        check = self._first_check = self._check()
        members = (each for line in check.unconfirmed for each in line.members)
        series = {(key_of(check.history.sweeps[each.sweep]), each.size_bytes) for each in members}
        rounds = rounds_of([row for row in run.measurements if _series(row) in series], self._rounds)
        if not rounds:
            return None
        # A launch has a speed of its own, so new processes are a fairer second look.
        rounds[0] = replace(rounds[0], fresh_workers=rounds[0].fresh_workers or self._can_restart)
        plan = Plan.fixed(rounds)
        tell(f"A slowdown is unconfirmed: measuring {counted(plan.case_count or 0, 'case')} again")
        return plan

    def review(self, runs: list[Run]) -> int:
        return self._publish(runs, lambda: (len(runs) == 1 and self._first_check) or self._check())

    def _check(self) -> HistoryCheck:
        return check_history(self._folder, read_history(self._folder), self._least_change)


def rounds_of(rows: list[Measurement], rounds: list[Round]) -> list[Round]:
    """The cases behind these rows. All groups of the axis run them again, so that the load is the same."""
    # A row that stands beside another op's, for comparison, comes of that op's case.
    wanted = {(row.round, (row.shape or {}).get("beside", row.op), row.size_bytes) for row in rows}
    chosen = (
        replace(each, cases=[case for case in each.cases if (number, case.op, case.size_bytes) in wanted])
        for number, each in enumerate(rounds, 1)
    )
    return [each for each in chosen if each.cases]


def _series(row: Measurement) -> tuple[str, int]:
    return key_of(sweep_of(row)), row.size_bytes
