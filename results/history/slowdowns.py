"""Slowdowns of a whole series, of some of its groups, and of single nodes."""

import math
from collections import defaultdict
from datetime import datetime

import numpy as np

from collbench.results.history.neighbours import Track, judge_sweeps
from collbench.results.history.nodes import SlowNode, find_slow_nodes
from collbench.results.history.regressions import Regression
from collbench.results.history.steps import SHORTEST_LEVEL, ChangePoint
from collbench.results.history.table import Floats, History, Series, median_by_run, split_where_changed


def find_slowdowns(history: History, least_change: float) -> tuple[list[Regression], int]:
    """Also says how many series had runs enough to be judged."""
    judged = [series for series in history.series() if series.run_count > SHORTEST_LEVEL]
    found, tracks = [], []
    sweeps: dict[object, list[Track]] = defaultdict(list)
    for series, (nodes, values) in zip(judged, find_slow_nodes(history, judged, least_change), strict=True):
        found += [_of_node(series, node) for node in nodes]
        tracks.append(own := {None: Track(*median_by_run(series.runs, values))} | _group_tracks(series, values))
        for group, track in own.items():
            sweeps[series.sweep, group].append(track)
    days = np.array([datetime.fromisoformat(run.started).toordinal() for run in history.runs])
    judge_sweeps(list(sweeps.values()), days, least_change)
    for series, (whole, *groups) in zip(judged, (own.values() for own in tracks), strict=True):
        found += [_of_change(history, series, [(whole, change)]) for change in whole.changes]
        dated = defaultdict(list)
        for track in groups:
            for change in track.changes:
                if not any(_explains(whole, each, track, change) for each in whole.changes):
                    date = track.runs[change.position] if change.kind == "step" else change.kind
                    dated[date, change.confirmed].append((track, change))
        found += [_of_change(history, series, pairs) for pairs in dated.values()]
    return found, len(judged)


def _group_tracks(series: Series, values: Floats) -> dict[tuple[int, int] | None, Track]:
    runs = series.runs
    if series.run_count == len(runs):
        return {}
    hosts, slots = series.rows["hosts"], series.rows["slot"]
    current = np.flatnonzero(np.isin(hosts, hosts[runs == runs[-1]]))
    order = current[np.lexsort((slots[current], hosts[current]))]
    return {
        (int(hosts[rows[0]]), int(slots[rows[0]])): Track(runs[rows], values[rows], int(rows[-1]))
        for rows in split_where_changed(order, hosts[order], slots[order])
        if len(rows) > SHORTEST_LEVEL and runs[rows[-1]] == runs[-1]
    }


def _explains(whole: Track, of_whole: ChangePoint, group: Track, of_group: ChangePoint) -> bool:
    """Whether a group merely took the change that the median took, on its first night after it."""
    earliest, latest = (whole.runs[np.clip(of_whole.position + off, 0, len(whole.runs) - 1)] for off in (-2, 2))
    if of_whole.kind != "step":
        earliest, latest = whole.runs[of_whole.span[0]], whole.runs[of_whole.span[1] - 1]
    at_that_time = group.runs[of_group.position - 1] < latest and group.runs[of_group.position] >= earliest
    as_sure = of_whole.confirmed or (not of_group.confirmed and (group.alone or not whole.alone))
    return bool(at_that_time) and as_sure and of_group.size < 2 * of_whole.size


def _of_change(history: History, series: Series, pairs: list[tuple[Track, ChangePoint]]) -> Regression:
    """Of the median group, or of the groups that changed together."""
    track, step = max(pairs, key=lambda pair: pair[1].size)
    previous, first = (int(run) for run in track.runs[step.position - 1 : step.position + 1])
    if of_groups := track.last_row is not None:
        rows = series.rows[[each.last_row for each, _ in pairs if each.last_row is not None]]
    else:
        rows = series.rows[series.runs == first]
        rows = rows[np.log(rows["time"]) >= math.log(np.sort(rows["time"])[(len(rows) - 1) // 2]) - step.size / 2]
    places = [set(history.host_sets[index]) for index in set(rows["hosts"].tolist())]
    moved_on = not of_groups and rows["hosts"][0] not in series.rows["hosts"][series.runs == series.runs[-1]]
    return Regression(
        kind="group" if of_groups and step.kind == "step" else step.kind,
        sweep=series.sweep,
        size_bytes=series.size_bytes,
        first_run=first,
        previous_run=previous,
        # Slow groups with a node in common point at that node. A step that outlasts its nodes points at none.
        hosts=[] if moved_on else sorted(set.intersection(*places) or set.union(*places)),
        groups=sorted(rows["group_index"].tolist()) if of_groups else [],
        change=math.expm1(step.size),
        before_us=math.exp(step.before),
        after_us=math.exp(step.after),
        ran_before=history.notes_of(series.rows[series.runs == previous]),
        ran_after=history.notes_of(series.rows[series.runs == first]),
        runs_since=len(track.runs) - step.position,
        slow_runs=track.runs[step.slow].tolist(),
        confirmed=step.confirmed,
        warning=not step.confirmed and all(each.alone for each, _ in pairs),
    )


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
