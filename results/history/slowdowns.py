"""Slowdowns of a whole series, of some of its groups, and of single nodes."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from collbench.results.history.nodes import NodeFinder, SlowNode
from collbench.results.history.regressions import Regression, RegressionKind
from collbench.results.history.steps import SHORTEST_LEVEL, ChangePoint, find_change_points, sigmas_among
from collbench.results.history.table import Floats, History, Integers, Series, median_by_run, split_where_changed

# Nodes under different leaf switches differ by a few percent.
_LEAST_NODE_CHANGE = 0.04


@dataclass
class _Track:
    """A value for each run: of the median group, or of one group that keeps its hosts."""

    runs: Integers
    values: Floats
    last_row: int | None = None  # of that one group


def find_slowdowns(history: History, least_change: float) -> tuple[list[Regression], int]:
    """Also says how many series had runs enough to be judged."""
    judged = [series for series in history.series() if series.run_count > SHORTEST_LEVEL]
    finder = NodeFinder(history, sigmas_among(len(judged)), least_change)
    found, tracks = [], []
    for series in judged:
        nodes, values = finder.separate(series)
        found += [_of_node(series, node) for node in nodes if math.expm1(node.excess) >= _LEAST_NODE_CHANGE]
        tracks.append([_Track(*median_by_run(series.runs, values)), *_group_tracks(series, values)])
    steps = iter(find_change_points([track.values for own in tracks for track in own], least_change))
    for series, (whole, *groups) in zip(judged, tracks, strict=True):
        of_whole = [(whole, step) for step in next(steps)]
        of_groups = [(track, step) for track in groups for step in next(steps)]
        found += [_of_step(history, series, "step", [pair]) for pair in of_whole]
        dated = defaultdict(list)
        for track, step in of_groups:
            if not any(_explains(*pair, track, step) for pair in of_whole):
                dated[track.runs[step.position], step.confirmed].append((track, step))
        found += [_of_step(history, series, "group", pairs) for pairs in dated.values()]
    return found, len(judged)


def _group_tracks(series: Series, values: Floats) -> list[_Track]:
    runs = series.runs
    if series.run_count == len(runs):
        return []
    hosts, slots = series.rows["hosts"], series.rows["slot"]
    current = np.flatnonzero(np.isin(hosts, hosts[runs == runs[-1]]))
    order = current[np.lexsort((slots[current], hosts[current]))]
    return [
        _Track(runs[rows], values[rows], int(rows[-1]))
        for rows in split_where_changed(order, hosts[order], slots[order])
        if len(rows) > SHORTEST_LEVEL and runs[rows[-1]] == runs[-1]
    ]


def _explains(whole: _Track, of_whole: ChangePoint, group: _Track, of_group: ChangePoint) -> bool:
    """Whether a group merely took the step that the median took, on its first night after it."""
    earliest, latest = (whole.runs[np.clip(of_whole.position + off, 0, len(whole.runs) - 1)] for off in (-2, 2))
    at_that_time = group.runs[of_group.position - 1] < latest and group.runs[of_group.position] >= earliest
    return bool(at_that_time) and of_group.after - of_group.before < 2 * (of_whole.after - of_whole.before)


def _of_step(
    history: History, series: Series, kind: RegressionKind, pairs: list[tuple[_Track, ChangePoint]]
) -> Regression:
    track, step = max(pairs, key=lambda pair: pair[1].after - pair[1].before)
    previous, first = (int(run) for run in track.runs[step.position - 1 : step.position + 1])
    if kind == "group":
        rows = series.rows[[each.last_row for each, _ in pairs if each.last_row is not None]]
    else:
        rows = series.rows[(series.runs == first) & (series.log_times >= track.values[step.position] - _half(step))]
    places = [set(history.host_sets[index]) for index in set(rows["hosts"].tolist())]
    moved_on = kind == "step" and rows["hosts"][0] not in series.rows["hosts"][series.runs == series.runs[-1]]
    return Regression(
        kind=kind,
        sweep=series.sweep,
        size_bytes=series.size_bytes,
        first_run=first,
        previous_run=previous,
        # Slow groups with a node in common point at that node. A step that outlasts its nodes points at none.
        hosts=[] if moved_on else sorted(set.intersection(*places) or set.union(*places)),
        groups=sorted(rows["group_index"].tolist()) if kind == "group" else [],
        change=math.expm1(step.after - step.before),
        before_us=math.exp(step.before),
        after_us=math.exp(step.after),
        ran_before=history.notes_of(series.rows[series.runs == previous]),
        ran_after=history.notes_of(series.rows[series.runs == first]),
        confirmed=step.confirmed,
    )


def _half(step: ChangePoint) -> float:
    return (step.after - step.before) / 2


def _of_node(series: Series, node: SlowNode) -> Regression:
    return Regression(
        kind="node",
        sweep=series.sweep,
        size_bytes=series.size_bytes,
        first_run=node.runs[0],
        hosts=node.hosts,
        slow_runs=node.runs,
        change=math.expm1(node.excess),
        before_us=math.exp(node.before),
        after_us=math.exp(node.before + node.excess),
    )
