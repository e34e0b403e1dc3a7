"""What changed from one run, or folder of launches, to another."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from collbench.core.errors import UsageError
from collbench.core.findings import HostResult, Outcome
from collbench.core.grouping import grouped
from collbench.core.naming import some
from collbench.core.series import common, describe, key_of
from collbench.results.history.changes import FEWEST_NEIGHBOURS, Change, Pair, Rules, SweepChanges, estimate_noise
from collbench.results.history.digest import STATUSES, Rows
from collbench.results.history.facts import RunFacts, differences
from collbench.results.history.folders import run_folders
from collbench.results.history.headlines import headlines
from collbench.results.history.host_changes import Fault, HostChange, audited_hosts, find_faults, measured_hosts
from collbench.results.history.table import History, history_of
from collbench.results.journal import Run
from collbench.results.reader import read_run

_NEIGHBOURING_RUNS = 8
# What a rank order or a layout changes about an axis, and its name in a report.
_GROUP_SHAPE = {"ranks": "ranks in a group", "nodes": "nodes in a group", "concurrent_groups": "groups at once"}


@dataclass
class Comparison:
    """Each list has the worst first. A sweep's `changes` stand together, by size."""

    launches: tuple[int, int]
    headlines: list[str]
    verdicts: tuple[Outcome, Outcome] | None  # of two audits
    hosts: list[HostChange]
    faults: list[Fault]
    changes: list[Change]
    differences: list[str]
    not_compared: list[str]
    passed_over: list[str]

    def document(self) -> dict[str, Any]:
        document = asdict(self)
        for entry in (*document["changes"], *document["faults"]):
            entry |= {"op": entry["sweep"]["op"], "group": entry["sweep"]["group"]}
        return document


def compare(a: Path, b: Path, rules: Rules, judge_hosts: Callable[[Run], Mapping[str, HostResult]]) -> Comparison:
    folders = run_folders(a), run_folders(b)
    history = history_of(list(dict.fromkeys([*_neighbours(folders), *folders[0], *folders[1]])), keep=False)
    sides = [[index for index, run in enumerate(history.runs) if run.path in side] for side in folders]
    for own, side in zip(folders, sides, strict=True):
        if not side:
            raise UsageError(next(text for text in history.passed_over if str(own[0]) in text))
    rows_a, rows_b = (history.rows[np.isin(history.rows["run"], side)] for side in sides)
    pairs = list(_pairs(history, sides))
    changes = _changes(history, pairs, rules)
    faults = find_faults(history, rows_a, rows_b)
    hosts, verdicts = measured_hosts(history, rows_a, rows_b, changes), None
    if all(history.runs[side[-1]].judged for side in sides):
        old, new = (read_run(history.runs[side[-1]].path) for side in sides)
        assert old.info.verdict and new.info.verdict
        hosts = audited_hosts(judge_hosts(old), judge_hosts(new), rules, new.info.backend)
        verdicts = old.info.verdict.verdict, new.info.verdict.verdict
    not_compared = _not_compared(history, rows_a, rows_b, pairs)
    if not (changes or faults or verdicts):
        raise UsageError(f"{a} and {b} have no series in common. " + "; ".join(not_compared[:4]))
    for name, side in zip("AB", sides, strict=True):
        unfinished = (run for index in side if (run := history.runs[index]).state != "complete")
        not_compared += [f"whatever run {run.path.name} of {name} lacks: it is {run.state}" for run in unfinished]
    return Comparison(
        launches=(len(sides[0]), len(sides[1])),
        headlines=headlines(verdicts, hosts, faults, changes),
        verdicts=verdicts,
        hosts=hosts,
        faults=faults,
        changes=changes,
        differences=differences(*(_facts(history, side) for side in sides)),
        not_compared=not_compared,
        passed_over=history.passed_over,
    )


def _neighbours(sides: tuple[list[Path], list[Path]]) -> list[Path]:
    """Two single runs borrow the spread from the runs stored around the first."""
    if len(sides[0]) + len(sides[1]) > 2:
        return []
    [a], [b] = sides
    try:
        others = [folder for folder in run_folders(a.parent) if folder not in (a, b)]
    except UsageError:
        return []
    nearest = max(sum(folder < a for folder in others) - _NEIGHBOURING_RUNS, 0)
    return others[nearest:][:_NEIGHBOURING_RUNS] if len(others) >= FEWEST_NEIGHBOURS else []


def _pairs(history: History, sides: list[list[int]]) -> Iterator[tuple[str, Pair]]:
    """Each with a name for its sweep. Groups meet those of their own shape, or else what is left of their axis."""
    axes = [key_of(sweep, without=tuple(_GROUP_SHAPE)) for sweep in history.sweeps]
    shapes = [(sweep.get("ranks"), sweep.get("nodes")) for sweep in history.sweeps]
    for (axis, size), series in grouped(history.series(), lambda each: (axes[each.sweep], each.size_bytes)).items():
        rows = np.concatenate([each.rows for each in series])
        rows = rows[np.argsort(rows["run"], kind="stable")]
        a, b = (rows[np.isin(rows["run"], side)] for side in sides)
        others = rows[~np.isin(rows["run"], sides[0] + sides[1])]
        in_a, in_b = ({shapes[sweep] for sweep in set(own["sweep"].tolist())} for own in (a, b))
        matches = [({shape}, {shape}) for shape in sorted(in_a & in_b)]
        # An axis has one size in a run. Logs of several sizes do not tell which should meet which.
        if all(len({ranks for ranks, _ in left}) == 1 for left in (in_a - in_b, in_b - in_a)):
            matches.append((in_a - in_b, in_b - in_a))
        for of_a, of_b in matches:
            own_a, own_b, around = (
                own[np.isin(own["sweep"], [each.sweep for each in series if shapes[each.sweep] in wanted])]
                for own, wanted in ((a, of_a), (b, of_b), (others, of_a))
            )
            yield json.dumps([axis, sorted(of_a), sorted(of_b)]), Pair(size, own_a, own_b, around)


def _changes(history: History, pairs: list[tuple[str, Pair]], rules: Rules) -> list[Change]:
    estimate_noise([pair for _, pair in pairs])
    sweeps = []
    for named in grouped(pairs, lambda each: each[0]).values():
        own = sorted((pair for _, pair in named), key=lambda pair: pair.size_bytes)
        a, b = (
            [history.sweeps[index] for index in np.unique(np.concatenate([rows["sweep"] for rows in side]))]
            for side in ([pair.a for pair in own], [pair.b for pair in own])
        )
        sweep = dict.fromkeys(a[0]) | common(a + b)
        judged, differs = SweepChanges(history, sweep, own, rules), _shape_differences(a, b)
        sweeps.append([judged.at(index, differs) for index in range(len(own))])
    return [change for own in sorted(sweeps, key=lambda own: min(map(_order, own))) for change in own]


def _order(change: Change) -> tuple[int, float]:
    shifts = [math.log(change.b_us / change.a_us), *(math.log(each.b_us / each.a_us) for each in change.groups)]
    return {"slower": (0, -max(shifts)), "faster": (1, min(shifts))}.get(change.verdict, (2, 0))


def _shape_differences(a: list[dict[str, Any]], b: list[dict[str, Any]]) -> list[str]:
    lines = []
    for name, words in _GROUP_SHAPE.items():
        old, new = (sorted({sweep[name] for sweep in side if sweep.get(name)}) for side in (a, b))
        if old and new and old != new:
            lines.append(f"{words}: {some(map(str, old))} -> {some(map(str, new))}")
    return lines


def _not_compared(history: History, a: Rows, b: Rows, pairs: list[tuple[str, Pair]]) -> list[str]:
    lines = []
    for name, rows, used in (("A", a, [pair.a for _, pair in pairs]), ("B", b, [pair.b for _, pair in pairs])):
        compared = {case for own in used for case in own[["sweep", "size"]].tolist()}
        left: Counter[tuple[int, int]] = Counter()
        for sweep, size, status in set(rows[["sweep", "size", "status"]].tolist()):
            left[sweep, status] += STATUSES[status] != "ok" or (sweep, size) not in compared
        for (sweep, status), count in sorted((+left).items()):
            state = f"only in {name}" if STATUSES[status] == "ok" else f"{STATUSES[status]} in {name}"
            lines.append(f"{count} of the sizes {state}: {describe(history.sweeps[sweep])}")
    return lines


def _facts(history: History, side: list[int]) -> RunFacts:
    merged = defaultdict(set)
    for index in side:
        for name, values in history.runs[index].facts.items():
            merged[name].update(values)
    return {name: sorted(values) for name, values in merged.items()}
