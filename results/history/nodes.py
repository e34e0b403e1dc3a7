"""Where the nodes differ from night to night: tells a slow node from a step."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from collbench.results.history.noise import median, rough_noise
from collbench.results.history.steps import SHORTEST_LEVEL, mean_without_outliers, sigmas_among
from collbench.results.history.table import Floats, History, Integers, Series, median_by_run
from collbench.results.history.tails import surprise

Mask = NDArray[np.bool_]

# A node that has not served in this many runs has left the pool.
_RECENT_RUNS = 30
_SUSPECTS_TRIED = 3
_SUSPECT_SIGMAS = 3.5
# Nodes under different leaf switches differ by a few percent.
_LEAST_NODE_CHANGE, _CLEARLY_SIGMAS = math.log(1.04), 3
# However clean the other nodes' figures are, this share of a node's may be slow by chance.
_LEAST_RATE = 0.02
_FALSE_ALARMS_PER_CHECK = 0.005
_SIZES_THAT_AGREE = 3
_TRIES_IN_A_SERIES = 20  # at when the node began to be slow, and by how much


@dataclass(frozen=True)
class SlowNode:
    hosts: list[str]  # several where they have not yet run apart
    runs: list[int]  # in which it was slow
    before: float
    excess: float
    strength: float
    surprise: float  # of so many slow runs, given how often the other nodes' are as slow
    clear: bool  # slower, beyond doubt, than healthy nodes may be


def find_slow_nodes(history: History, judged: list[Series], least_change: float) -> list[tuple[list[SlowNode], Floats]]:
    """For each series: the slow nodes, and its log times as they would be without them."""
    finder = _NodeFinder(history, sigmas_among(len(judged)), least_change)
    suspects = [finder.suspects_in(series) for series in judged]
    # A node must be sure in one series, of the many that were tried, or likely in several sizes of a sweep.
    likely = math.log(max(finder.node_count, 1) / _FALSE_ALARMS_PER_CHECK)
    votes: Counter[tuple[int, int]] = Counter()
    for series, own in zip(judged, suspects, strict=True):
        for host, node, _ in own:
            if node.clear and node.surprise > likely:
                sure = node.surprise > likely + math.log(len(judged) * _TRIES_IN_A_SERIES)
                votes[host, series.sweep] += _SIZES_THAT_AGREE if sure else 1
    slow = {host for (host, _), count in votes.items() if count >= _SIZES_THAT_AGREE}
    found = []
    for series, own in zip(judged, suspects, strict=True):
        excess = np.zeros(len(series.rows))
        for host, node, rows in own:
            if host in slow or (node.surprise > likely and not node.clear):
                excess[rows] = np.maximum(excess[rows], node.excess)
        nodes = [node for host, node, _ in own if host in slow and node.excess >= _LEAST_NODE_CHANGE]
        found.append((nodes, series.log_times - excess))
    return found


class _NodeFinder:
    def __init__(self, history: History, sigmas: float, least_change: float) -> None:
        self._sigmas, self._least = sigmas, math.log1p(least_change)
        self._found: Counter[int] = Counter()
        self._tried = 0
        self._names = sorted({host for hosts in history.host_sets for host in hosts})
        self.node_count = len(self._names)
        numbers = {name: number for number, name in enumerate(self._names)}
        self._holds = np.zeros((len(history.host_sets), len(self._names)), bool)
        for index, hosts in enumerate(history.host_sets):
            self._holds[index, [numbers[host] for host in hosts]] = True

    def suspects_in(self, series: Series) -> list[tuple[int, SlowNode, Mask]]:
        """Each with its host's number, and the rows that it slowed."""
        runs, values, places = series.runs, series.log_times, series.rows["hosts"]
        groups_in_a_run = len(runs) / series.run_count
        if np.count_nonzero(np.bincount(places)) < 1.5 * groups_in_a_run:
            return []
        self._tried += 1
        nodes, clean = [], np.ones(len(values), bool)
        while found := self._slowest(runs[clean], values[clean], places[clean]):
            host, node = found
            slowed = self._holds[places, host] & (runs >= node.runs[0])
            nodes.append((host, node, slowed))
            clean &= ~slowed
            self._found[host] += 1
        return nodes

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
        often = self._found.most_common(_SUSPECTS_TRIED)
        known = [host for host, count in often if count > self._tried / 10 and holds[:, host].any()]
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
        # With no other node's figure since it began, a step in the whole cluster would look the same.
        told_from_a_step = other_runs[-1] >= own_runs[start] and slow[0] > typical / 2
        slowed = int(np.count_nonzero(slow > typical / 2))
        still_slow = slowed > len(slow) * 2 / 3 and slow[-SHORTEST_LEVEL:].max() > typical / 2 and slow[-1] > 0
        if not (told_from_a_step and still_slow and typical >= self._least):
            return None
        noise = rough_noise(others)
        if (strength := mean_without_outliers(slow, noise.sigma) * math.sqrt(len(slow))) <= noise.bar(self._sigmas):
            return None
        since = runs >= own_runs[start]
        always_with_it = self._holds[places[since & inside]].all(axis=0)
        never_without_it = ~self._holds[places[since & ~inside]].any(axis=0)
        hosts = [self._names[number] for number in np.flatnonzero(always_with_it & never_without_it)]
        # Against the faster of two earlier figures, so that both nights of a slow weekend count.
        rises = others[2:] - np.minimum(others[1:-1], others[:-2])
        as_slow = typical * 0.6
        lately = np.count_nonzero(since & ~inside)
        rate = max(
            float(np.mean(rises > as_slow)), np.count_nonzero(rises[-lately:] > as_slow) / (lately + 1), _LEAST_RATE
        )
        return SlowNode(
            hosts,
            own_runs[start:].tolist(),
            before=median(reference[start:]),
            excess=typical,
            strength=strength,
            surprise=surprise(slowed, len(slow), rate),
            clear=(typical - _LEAST_NODE_CHANGE) * math.sqrt(len(slow)) > noise.bar(_CLEARLY_SIGMAS),
        )


def _around(runs: Integers, other_runs: Integers, levels: Floats) -> Floats:
    # One fast figure at either end is no level.
    padded = np.concatenate(([levels[:3].max()], levels, [levels[-3:].max()]))
    steady = np.sort([padded[:-2], levels, padded[2:]], axis=0)[1]
    following = np.searchsorted(other_runs, runs)
    after, before = np.minimum(following, len(levels) - 1), np.maximum(following - 1, 0)
    # The median next to a step reaches across it, so the one after that is asked too.
    slower_side = np.max([steady[before], steady[after], steady[np.minimum(after + 1, len(levels) - 1)]], axis=0)
    return np.where(other_runs[after] == runs, levels[after], slower_side)
