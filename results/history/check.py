"""The nightly check: everything that has got worse in a history and has not been accepted."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collbench.core.naming import counted
from collbench.results.history.absences import find_absences
from collbench.results.history.accepted import read_acceptances
from collbench.results.history.folding import Line, fold
from collbench.results.history.regressions import Regression
from collbench.results.history.slowdowns import find_slowdowns
from collbench.results.history.steps import SHORTEST_LEVEL
from collbench.results.history.table import History


@dataclass
class HistoryCheck:
    history: History
    series: int  # that had runs enough to be judged
    regressions: list[Line]
    unconfirmed: list[Line]
    accepted: list[Line]
    warnings: list[Line]

    @property
    def sections(self) -> dict[str, list[Line]]:
        return {name: getattr(self, name) for name in ("regressions", "unconfirmed", "warnings", "accepted")}

    @property
    def exit_code(self) -> int:
        return 1 if self.regressions else 3 if self.unconfirmed else 0

    @property
    def summary(self) -> str:
        runs = self.history.runs
        scope = f"{counted(len(runs), 'run')} from {runs[0].started[:10]} to {runs[-1].started[:10]}"
        if not self.series and not self.regressions:
            return f"Nothing to judge yet in {scope}: no case is in {SHORTEST_LEVEL + 1} of them."
        found = [counted(len(self.regressions), "regression") if self.regressions else "No regression"]
        found += [f"{len(self.unconfirmed)} unconfirmed"] if self.unconfirmed else []
        found += [counted(len(self.warnings), "warning")] if self.warnings else []
        found += [f"{len(self.accepted)} accepted"] if self.accepted else []
        return f"{', '.join(found)} in {self.series:,} series; {scope}."

    def document(self) -> dict[str, Any]:
        return {
            **{
                name: [self._entry(line, each) for line in lines for each in line.members]
                for name, lines in self.sections.items()
            },
            "lines": [
                {"id": line.id, "section": name, "text": line.text, "beside": line.beside}
                for name, lines in self.sections.items()
                for line in lines
            ],
            "runs": len(self.history.runs),
            "series": self.series,
            "passed_over": self.history.passed_over,
        }

    def _entry(self, line: Line, each: Regression) -> dict[str, Any]:
        sweep, run = self.history.sweeps[each.sweep], self.history.runs[each.first_run]
        shown = ("kind", "size_bytes", "hosts", "groups", "change", "before_us", "after_us", "reason", "overdue")
        return {
            "op": sweep["op"],
            "group": sweep["group"],
            **{name: getattr(each, name) for name in shown},
            "first_run": str(run.path),
            "first_date": run.started,
            "slow_runs": [str(self.history.runs[index].path) for index in each.slow_runs],
            "sweep": sweep,
            "line": line.id,
        }


def check_history(folder: Path, history: History, least_change: float) -> HistoryCheck:
    slowdowns, series = find_slowdowns(history, least_change)
    acceptances = read_acceptances(folder, history.passed_over)
    standing: list[Regression] = []
    accepted: list[Regression] = []
    for each in find_absences(history) + slowdowns:
        (accepted if any(acceptance.covers(history, each) for acceptance in acceptances) else standing).append(each)
    lines = fold(history, standing)
    return HistoryCheck(
        history,
        series,
        regressions=[line for line in lines if line.confirmed],
        unconfirmed=[line for line in lines if not line.confirmed and not line.warning],
        warnings=[line for line in lines if line.warning],
        accepted=fold(history, accepted),
    )
