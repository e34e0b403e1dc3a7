"""Folds the regressions of neighbouring sizes and groups into the lines of a report."""

import hashlib
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass

import numpy as np

from collbench.core.grouping import grouped
from collbench.core.naming import counted, some, spans
from collbench.core.records import CIRCUMSTANCES
from collbench.core.series import common, describe, key_of
from collbench.core.units import format_size
from collbench.results.history.facts import differences
from collbench.results.history.regressions import GRADUAL, Regression
from collbench.results.history.table import History

# Noise may date one size's step a run off, and hide it at a size in between.
_RUNS_APART, _SIZES_APART = 1, 2


@dataclass
class Line:
    id: str
    text: str
    beside: list[str]  # what else changed at that time
    members: list[Regression]

    @property
    def confirmed(self) -> bool:
        return self.members[0].confirmed

    @property
    def warning(self) -> bool:
        return self.members[0].warning


def fold(history: History, regressions: list[Regression]) -> list[Line]:
    alike = grouped(regressions, lambda each: _likeness(history, each))
    by_sweep = grouped(history.series_names(), lambda name: name[0])
    lines = []
    for likeness, members in alike.items():
        if members[0].kind == "node" or members[0].overdue:
            lines.append(_line(history, likeness, members))
            continue
        sizes = sorted({size for each in members for _, size in by_sweep[each.sweep]})
        for dated in [members] if members[0].kind in GRADUAL else _by_date(members):
            lines += [_line(history, likeness, part) for part in _by_size(dated, sizes)]
    return sorted(lines, key=lambda line: -max(each.change or np.inf for each in line.members))


def _likeness(history: History, each: Regression) -> str:
    if each.kind == "node":
        return repr(each.hosts)
    if each.overdue:
        return "overdue " + history.runs[each.first_run].path.name
    sweep = key_of(history.sweeps[each.sweep], without=("in_place", *CIRCUMSTANCES))
    return repr((each.kind, each.confirmed, sweep)) + ("warning" if each.warning else "")


def _by_date(members: list[Regression]) -> list[list[Regression]]:
    parts: list[list[Regression]] = []
    for each in sorted(members, key=lambda each: each.first_run):
        last = parts[-1][-1].first_run if parts else None
        if last is None or (each.first_run - last > _RUNS_APART and each.previous_run != last):
            parts.append([])
        parts[-1].append(each)
    return parts


def _by_size(members: list[Regression], sizes: list[int]) -> list[list[Regression]]:
    parts: list[list[Regression]] = []
    reached = -np.inf
    for each in sorted(members, key=lambda each: each.size_bytes):
        place = bisect_left(sizes, each.size_bytes)
        if place - reached > _SIZES_APART:
            parts.append([])
        parts[-1].append(each)
        reached = place
    return parts


def _line(history: History, likeness: str, members: list[Regression]) -> Line:
    [(first_run, _)] = Counter(each.first_run for each in members).most_common(1)
    typical = next(each for each in members if each.first_run == first_run)
    run = history.runs[first_run]
    smallest, largest = (choose(each.size_bytes for each in members) for choose in (min, max))
    sizes = " to ".join(map(format_size, sorted({smallest, largest})))
    sweep = describe(common([history.sweeps[index] for index in sorted({each.sweep for each in members})]))
    when = "last run on" if typical.overdue else "since"
    text = f"{_what(members)}, {when} {run.started[:10]} (run {run.path.name}): {sizes}, {sweep}"
    beside = []
    if typical.previous_run is not None:
        before = {**history.runs[typical.previous_run].facts, "ran as": typical.ran_before}
        beside = differences(before, {**run.facts, "ran as": typical.ran_after})
    name = hashlib.sha256(f"{likeness}{run.path.name}{smallest}".encode()).hexdigest()[:6]
    return Line(name, text, beside, members)


def _what(members: list[Regression]) -> str:
    first = members[0]
    hosts = some(sorted({host for each in members for host in each.hosts}))
    where = f" on {hosts}" if hosts else ""
    if first.kind in ("failed", "missing"):
        reason = next((f" ({each.reason})" for each in members if each.reason), "")
        return (f"fails{where}" if first.kind == "failed" else f"{counted(len(members), 'case')} missing") + reason
    changes = sorted(each.change or 0 for each in members)
    slower = " to ".join(dict.fromkeys(f"{change:.1%}" for change in (changes[0], changes[-1]))) + " slower"
    if first.kind == "node":
        undecided = ", which have only run together" if len(first.hosts) > 1 else ""
        return f"node {hosts}{undecided}: {slower} than the other nodes"
    if first.kind == "drift":
        slower = f"drifted {slower}"
    if first.kind == "flapping":
        worst = max(members, key=lambda each: len(each.slow_runs))
        slower = f"flapping: {slower} in {len(worst.slow_runs)} of the last {worst.runs_since} runs"
    groups = sorted({group for each in members for group in each.groups})
    return slower + (f" in group {spans(groups)}" if groups else "") + where
