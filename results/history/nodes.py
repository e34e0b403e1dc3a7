"""Where the nodes differ from night to night: tells a slow node from a step."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from collbench.results.history.noise import median, rough_noise
from collbench.results.history.steps import SHORTEST_LEVEL, mean_without_outliers
from collbench.results.history.table import Floats, History, Integers, Series, median_by_run

Mask = NDArray[np.bool_]

# A node that has not served in this many runs has left the pool.
_RECENT_RUNS = 30
_SUSPECTS_TRIED = 3
_SUSPECT_SIGMAS = 3.5


@dataclass(frozen=True)
class SlowNode:
    hosts: list[str]  # several where they have not yet run apart
    runs: list[int]  # in which it was slow
    before: float
    excess: float
    strength: float


class NodeFinder:
    def __init__(self, history: History, sigmas: float, least_change: float) -> None:
        self._sigmas, self._least = sigmas, math.log1p(least_change)
        self._found: Counter[int] = Counter()
        self._names = sorted({host for hosts in history.host_sets for host in hosts})
        numbers = {name: number for number, name in enumerate(self._names)}
        self._holds = np.zeros((len(history.host_sets), len(self._names)), bool)
        for index, hosts in enumerate(history.host_sets):
            self._holds[index, [numbers[host] for host in hosts]] = True

    def separate(self, series: Series) -> tuple[list[SlowNode], Floats]:
        """The slow nodes, and the series' log times as they would be without them."""
        runs, values, places = series.runs, series.log_times, series.rows["hosts"]
        groups_in_a_run = len(runs) / series.run_count
        if np.count_nonzero(np.bincount(places)) < 1.5 * groups_in_a_run:
            return [], values
        nodes, excess = [], np.zeros(len(values))
        while found := self._slowest(runs[(clean := excess == 0)], values[clean], places[clean]):
            host, node = found
            slowed = self._holds[places, host] & (runs >= node.runs[0])
            excess[slowed] = np.maximum(excess[slowed], node.excess)
            nodes.append(node)
            self._found[host] += 1
        return nodes, values - excess

    def _slowest(self, runs: Integers, values: Floats, places: Integers) -> tuple[int, SlowNode] | None:
        tried = [(host, self._try(host, runs, values, places)) for host in self._suspects(runs, values, places)]
        return max(((host, node) for host, node in tried if node), key=lambda pair: pair[1].strength, default=None)

    def _suspects(self, runs: Integers, values: Floats, places: Integers) -> list[int]:
        """The hosts whose coming and going, from one row to the next, best follows the figures.

        Nodes that were slow in other series are tried too, or an outlier could shift the blame to a partner.
        """
        starts = np.flatnonzero(runs[1:] != runs[:-1]) + 1
        if len(starts) < SHORTEST_LEVEL:
            return []
        first = starts[-_RECENT_RUNS] if len(starts) >= _RECENT_RUNS else 0
        values, holds = values[first:], self._holds[places[first:]].astype(np.float32)
        moves = holds[1:] - holds[:-1]
        scores = (values[1:] - values[:-1]).astype(np.float32) @ moves / np.sqrt(np.abs(moves).sum(axis=0) + 1e-9)
        ordered = np.sort(np.abs(values[1:] - values[:-1]))
        # The lower quartile, since a slow node may stand in every other row.
        bar = max(_SUSPECT_SIGMAS * 2 * float(ordered[len(ordered) // 4]) / 0.9, self._least)
        suspects = [int(host) for host in np.argsort(-scores)[:_SUSPECTS_TRIED] if scores[host] > bar]
        known = [host for host, _ in self._found.most_common(_SUSPECTS_TRIED) if holds[:, host].any()]
        return list(dict.fromkeys(known + suspects))

    def _try(self, host: int, runs: Integers, values: Floats, places: Integers) -> SlowNode | None:
        """Holds each of its runs to the other nodes' in that run, or else to the slower side of those around it."""
        inside: Mask = self._holds[places, host]
        own_runs, own = median_by_run(runs[inside], values[inside])
        others = values[~inside]
        if len(own) < SHORTEST_LEVEL or len(others) < 3:
            return None
        other_runs, levels = median_by_run(runs[~inside], others)
        reference = _around(own_runs, other_runs, levels)
        excess = own - reference
        counts = np.arange(len(own), 0, -1)
        scores = excess[::-1].cumsum()[::-1] / np.sqrt(counts)
        start = int(scores[: 1 - SHORTEST_LEVEL].argmax())
        slow, typical = excess[start:], median(excess[start:])
        noise = rough_noise(others)
        strength = mean_without_outliers(slow, noise.sigma) * math.sqrt(len(slow))
        # With no other node's figure since it began, a step in the whole cluster would look the same.
        told_from_a_step = other_runs[-1] >= own_runs[start] and slow[0] > typical / 2
        still_slow = slow[-SHORTEST_LEVEL:].max() > typical / 2 and slow[-1] > 0
        if not (told_from_a_step and still_slow and typical >= self._least and strength > noise.bar(self._sigmas)):
            return None
        since = runs >= own_runs[start]
        always_with_it = self._holds[places[since & inside]].all(axis=0)
        never_without_it = ~self._holds[places[since & ~inside]].any(axis=0)
        hosts = [self._names[number] for number in np.flatnonzero(always_with_it & never_without_it)]
        return SlowNode(hosts, own_runs[start:].tolist(), median(reference[start:]), typical, strength)


def _around(runs: Integers, other_runs: Integers, levels: Floats) -> Floats:
    padded = np.concatenate((levels[:1], levels, levels[-1:]))
    steady = np.sort([padded[:-2], levels, padded[2:]], axis=0)[1]
    following = np.searchsorted(other_runs, runs)
    after, before = np.minimum(following, len(levels) - 1), np.maximum(following - 1, 0)
    # The median next to a step reaches across it, so the one after that is asked too.
    slower_side = np.max([steady[before], steady[after], steady[np.minimum(after + 1, len(levels) - 1)]], axis=0)
    return np.where(other_runs[after] == runs, levels[after], slower_side)
