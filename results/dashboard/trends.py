"""The sections of a history: its regressions, its runs, and each series over time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise

import numpy as np

from collbench.core.naming import counted
from collbench.core.records import CIRCUMSTANCES, FAULTS
from collbench.core.series import describe, key_of
from collbench.core.units import format_size, time_cell
from collbench.results.dashboard.entries import Entry
from collbench.results.dashboard.model import Item, Link, Section, Tone, View, table_of
from collbench.results.history.check import HistoryCheck
from collbench.results.history.digest import STATUSES
from collbench.results.history.facts import VERSION, differences
from collbench.results.history.folding import Line
from collbench.results.history.table import History, Series, median_by_run

_LABELS: dict[str, tuple[str, Tone]] = {
    "regressions": ("regression", "fault"),
    "unconfirmed": ("unconfirmed", "warning"),
    "warnings": ("warning", "warning"),
    "accepted": ("accepted", ""),
}
_MOST_RUNS_NAMED = 10


@dataclass
class Trend(View):
    """One sweep. The page makes a table and a chart of the size that is chosen."""

    runs: list[int] = field(default_factory=list)
    sizes: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # the columns of each
    marks: dict[str, dict[int, str]] = field(default_factory=dict)  # by size and run
    size: str = ""  # the largest that the check found anything at
    upgrades: dict[int, str] = field(default_factory=dict)  # by run


def history_sections(check: HistoryCheck, entries: list[Entry]) -> list[Section]:
    trends = dict(_trends(check))
    charts = Section(
        "trends",
        "Trend",
        views=sorted(trends.values(), key=lambda trend: not trend.size),
        note="Dotted lines mark a change of version. A cross is a run in which it failed. A point opens its run.",
    )
    lines = [
        Item(
            line.text + (f"\nAlso changed: {'; '.join(line.beside)}" if line.beside else ""),
            f"{_LABELS[name][0]} {line.id}",
            _LABELS[name][1],
            _chart_of(line, trends, entries),
        )
        for name, own in check.sections.items()
        for line in own
    ]
    tone: Tone = "fault" if check.regressions else "warning" if check.unconfirmed else "good" if check.series else ""
    return [Section("regressions", check.summary, lines, tone=tone), _runs(entries), charts]


def _runs(entries: list[Entry]) -> Section:
    newest = entries[::-1]
    items = [
        Item(f"{each.cells['verdict']}, in run {each.name}", "Latest audit", each.tone, _opening(each))
        for each in [each for each in newest if each.is_audit][:1]
    ]
    if faulty := [each for each in newest if each.faults]:
        cases = counted(sum(each.faults for each in faulty), "case")
        items.append(Item(f"{cases} failed, hung or gave wrong data, in {counted(len(faulty), 'run')}.", "", "fault"))
    for each in faulty[:_MOST_RUNS_NAMED]:
        text = f"{each.cells['faults']} on {each.cells['on'] or 'unnamed hosts'}"
        items.append(Item(text, each.name, "fault", {"run": each.name, "at": "troubles"}))
    table = table_of(
        [{"run": each.name, "started": each.started[:16].replace("T", " ")} | each.cells for each in newest]
    )
    view = View("Runs", table, tones=[each.tone for each in newest], links=list(map(_opening, newest)))
    return Section("runs", counted(len(entries), "run"), items, [view])


def _opening(entry: Entry) -> Link:
    return {"run": entry.name, "at": "verdict"}


def _chart_of(line: Line, trends: dict[int, Trend], entries: list[Entry]) -> Link:
    worst = max(line.members, key=lambda each: (each.change or 0, each.size_bytes))
    trend, size = trends.get(worst.sweep), format_size(worst.size_bytes)
    if worst.kind == "failed" or not trend or size not in trend.sizes:
        return {"run": entries[worst.first_run].name, "at": "troubles" if worst.kind == "failed" else "verdict"}
    return {"at": "trends", "trends": trend.title, "size": size}


def _trends(check: HistoryCheck) -> Iterator[tuple[int, Trend]]:
    history = check.history
    marks: dict[int, dict[str, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
    for name, lines in reversed(check.sections.items()):
        for each in (each for line in lines for each in line.members):
            slow = f"with {', '.join(each.hosts)}" if each.kind == "node" else "slow run"
            begins = "last measured" if each.kind == "missing" else f"{_LABELS[name][0]} begins"
            at = each.previous_run if each.kind == "missing" and each.previous_run is not None else each.first_run
            marks[each.sweep][format_size(each.size_bytes)] |= dict.fromkeys(each.slow_runs, slow) or {at: begins}
    versions = [{name: value for name, value in run.facts.items() if name.startswith(VERSION)} for run in history.runs]
    failures = _failures(history)
    for index, own in groupby(history.series(), lambda series: series.sweep):
        series, sweep = list(own), history.sweeps[index]
        failed = failures[key_of(sweep, without=CIRCUMSTANCES)]
        timed = np.unique(np.concatenate([each.runs for each in series])).tolist()
        runs = sorted({*timed, *(run for run, _ in failed)})
        found = set(marks[index])
        for (run, size), status in failed.items():
            marks[index][format_size(size)][run] = status
        if len(runs) > 1:
            trend = Trend(describe(sweep), {}, op=sweep["op"], group=sweep["group"], runs=runs, marks=marks[index])
            trend.sizes = {format_size(each.size_bytes): _columns(each, runs) for each in series}
            trend.size = next((size for size in reversed(trend.sizes) if size in found), "")
            trend.upgrades = {
                after: "; ".join(differences(versions[before], versions[after]))
                for before, after in pairwise(runs)
                if versions[before] != versions[after]
            }
            yield index, trend


def _failures(history: History) -> dict[str, dict[tuple[int, int], str]]:
    """By sweep, run and size. A row without a figure does not say how it would have been timed."""
    keys = [key_of(sweep, without=CIRCUMSTANCES) for sweep in history.sweeps]
    rows = history.rows[np.isin(history.rows["status"], list(map(STATUSES.index, FAULTS)))]
    found: dict[str, dict[tuple[int, int], str]] = defaultdict(dict)
    for sweep, run, size, status in rows[["sweep", "run", "size", "status"]].tolist():
        found[keys[sweep]][run, size] = STATUSES[status]
    return found


def _columns(series: Series, runs: list[int]) -> dict[str, list[str]]:
    times = series.rows["time"]
    own, medians = median_by_run(series.runs, times)
    lines = {"time": medians}
    if len(own) < len(times):
        lines = {"median group": medians, "slowest group": np.maximum.reduceat(times, series.runs.searchsorted(own))}
    by_run = {name: dict(zip(own.tolist(), values.tolist(), strict=True)) for name, values in lines.items()}
    return {name: [time_cell(values.get(run)) for run in runs] for name, values in by_run.items()}
