"""Whether the figures of one sweep differ between two sides, A and B, by more than launches do."""

import math
from dataclasses import dataclass
from statistics import fmean, median_low
from typing import Any, Literal

import numpy as np

from collbench.backends.catalog import BACKENDS
from collbench.results.history.digest import Rows
from collbench.results.history.noise import Noise, moderated, noise_within, rough_noise, sigmas_for
from collbench.results.history.table import History, median_by_run

ChangeVerdict = Literal["faster", "slower", "same", "too noisy"]
SpreadSource = Literal["launches", "history", "assumed", "given"]
FEWEST_NEIGHBOURS = 4

# Taken as the spread between launches where there are no launches to show it. A CPU shares its cores with the system,
# and a call no longer than a few of the scheduler's time slices feels that most.
_ASSUMED_SPREAD, _ASSUMED_CPU_SPREAD, _ASSUMED_BRIEF_CPU_SPREAD = 0.02, 0.10, 0.20
_BRIEF_US = 5000
_CPU_BACKENDS = [name for name, backend in BACKENDS.items() if backend.on_cpu]
# On each side: for all the sizes of a sweep together, and for all its groups.
_CHANCE, _CHANCE_OF_GROUPS = 0.025, 0.001
_WIDEST_FOR_SAME = 0.10
_NEIGHBOURING_SIZES = 3
_MEDIAN_DEVIATION = 0.6745  # of a unit normal

GroupKey = tuple[int, int]  # a row's hosts and slot


@dataclass
class GroupChange:
    hosts: list[str]
    group_index: int
    a_us: float
    b_us: float
    change: float
    verdict: ChangeVerdict
    same_hosts: bool  # else it ran on one side only, and is held to the slowest of the other side's own groups


@dataclass
class Change:
    """The figures are the median group's."""

    sweep: dict[str, Any]  # what both sides have in common
    differs: list[str]  # such as "nodes: 1 -> 4"
    size_bytes: int
    a_us: float
    b_us: float
    change: float  # of the time: 0.05 is 5% slower
    change_low: float
    change_high: float
    verdict: ChangeVerdict  # of the median group or of any other, where slower counts first
    median_verdict: ChangeVerdict
    spread: float
    spread_from: SpreadSource
    ran_as: str | None  # where the transport or the algorithm differs
    groups: list[GroupChange]  # worst first; none for an audit's stage


@dataclass
class Pair:
    """One size's timed rows, oldest first. `others` are of the runs stored around A."""

    size_bytes: int
    a: Rows
    b: Rows
    others: Rows
    noise: Noise | None = None  # of the median group

    def __post_init__(self) -> None:
        self.medians = [median_by_run(rows["run"], np.log(rows["time"]))[1] for rows in (self.a, self.b, self.others)]
        self.shift = float(self.medians[1].mean() - self.medians[0].mean())
        self.is_repeated = len(self.medians[0]) + len(self.medians[1]) > 3


@dataclass(frozen=True)
class Rules:
    least_change: float
    given_spread: float | None

    def unmeasured_spread(self, backend: str | None, time_us: float = math.inf) -> float:
        if self.given_spread is not None:
            return self.given_spread
        if backend not in _CPU_BACKENDS:
            return _ASSUMED_SPREAD
        return _ASSUMED_BRIEF_CPU_SPREAD if time_us < _BRIEF_US else _ASSUMED_CPU_SPREAD

    def verdict(self, shift: float, reach: float, is_assumed: bool) -> ChangeVerdict:
        """An assumed spread may keep a change from counting, but is no reason to doubt figures that agree."""
        least = math.log1p(self.least_change)
        if abs(shift) > max(reach, least):
            return "slower" if shift > 0 else "faster"
        agree = is_assumed and abs(shift) <= max(least, _ASSUMED_SPREAD)
        return "same" if agree or reach <= _WIDEST_FOR_SAME else "too noisy"

    def verdict_of_one(self, shift: float, among: int, backend: str | None) -> ChangeVerdict:
        """For one of several figures, each taken once on each side."""
        reach = sigmas_for(_CHANCE_OF_GROUPS, among) * self.unmeasured_spread(backend) * math.sqrt(2)
        return self.verdict(shift, reach, self.given_spread is None)


def estimate_noise(pairs: list[Pair]) -> None:
    for pair in pairs:
        a, b, others = pair.medians
        if pair.is_repeated:
            pair.noise = noise_within([a, b], math.inf)
        elif len(others) >= FEWEST_NEIGHBOURS:
            pair.noise = noise_within([others], rough_noise(others).sigma)
    measured = [pair for pair in pairs if pair.noise]
    for pair, noise in zip(measured, moderated([pair.noise for pair in measured if pair.noise]), strict=True):
        pair.noise = noise if noise.freedom >= 2 else None


class SweepChanges:
    def __init__(self, history: History, sweep: dict[str, Any], pairs: list[Pair], rules: Rules) -> None:
        self._history, self._sweep, self._pairs, self._rules = history, sweep, pairs, rules

    def at(self, index: int, differs: list[str]) -> Change:
        pair, sigmas = self._pairs[index], sigmas_for(_CHANCE, len(self._pairs))
        a, b, _ = pair.medians
        weight, source = math.sqrt(1 / len(a) + 1 / len(b)), self._source(pair)
        if pair.noise and source != "given":
            spread, reach = pair.noise.sigma, pair.noise.bar(sigmas) * weight
        else:
            spread = max(self._unmeasured(pair), self._scatter(index) / weight if source == "assumed" else 0)
            reach = sigmas * spread * weight
        if not pair.is_repeated:
            reach = max(reach, sigmas * _doubt(pair.a["doubt"].mean(), pair.b["doubt"].mean()))
        median = self._rules.verdict(pair.shift, reach, source == "assumed")
        # An audit chooses its groups by what it finds, and repeats those that dip. Its hosts are compared instead.
        groups = [] if self._sweep.get("stage") else self._groups(pair, median)
        verdicts = {median, *(each.verdict for each in groups)}
        ran = [", ".join(self._history.notes_of(rows)) or "unknown" for rows in (pair.a, pair.b)]
        return Change(
            sweep=self._sweep,
            differs=differs,
            size_bytes=pair.size_bytes,
            a_us=math.exp(a.mean()),
            b_us=math.exp(b.mean()),
            change=math.expm1(pair.shift),
            change_low=math.expm1(pair.shift - min(reach, 50)),
            change_high=math.expm1(pair.shift + min(reach, 50)),
            verdict="slower" if "slower" in verdicts else "faster" if "faster" in verdicts else median,
            median_verdict=median,
            spread=spread,
            spread_from=source,
            ran_as=" -> ".join(ran) if ran[0] != ran[1] else None,
            groups=groups,
        )

    def _source(self, pair: Pair) -> SpreadSource:
        if self._rules.given_spread is not None:
            return "given"
        return "assumed" if not pair.noise else "launches" if pair.is_repeated else "history"

    def _unmeasured(self, pair: Pair) -> float:
        shorter = min(float(side.mean()) for side in pair.medians[:2])
        return self._rules.unmeasured_spread(self._sweep.get("backend"), math.exp(shorter))

    def _scatter(self, index: int) -> float:
        """A real change is much the same at neighbouring sizes; noise is not."""
        nearby = self._pairs[max(index - _NEIGHBOURING_SIZES, 0) : index + _NEIGHBOURING_SIZES + 1]
        return rough_noise(np.array([pair.shift for pair in nearby])).sigma if len(nearby) > _NEIGHBOURING_SIZES else 0

    def _groups(self, pair: Pair, median: ChangeVerdict) -> list[GroupChange]:
        a, b = _by_group(pair.a), _by_group(pair.b)
        matched = [(key, a[key], b[key]) for key in a if key in b]
        # Without a twin, a group can show only that it is slower than any on the other side.
        slowest_a, slowest_b = _slowest_without_twin(a, b), _slowest_without_twin(b, a)
        matched += [(key, slowest_a, own) for key, own in b.items() if key not in a and own.level >= slowest_a.level]
        matched += [(key, own, slowest_b) for key, own in a.items() if key not in b and own.level > slowest_b.level]
        shifts = [after.level - before.level for _, before, after in matched]
        sigmas, source = sigmas_for(_CHANCE_OF_GROUPS, len(self._pairs) * max(len(a), len(b))), self._source(pair)
        bar = sigmas * self._unmeasured(pair)
        if pair.noise and source != "given":
            # A single group varies more than the median of many.
            seen = [*a.values(), *b.values()] if pair.is_repeated else _by_group(pair.others).values()
            own_noise = noise_within([np.array(each.log_times) for each in seen], math.inf)
            bar = Noise(max(pair.noise.sigma, own_noise.sigma), pair.noise.freedom).bar(sigmas)
        between_groups = 0 if source == "given" else _deviation([b[key].level - a[key].level for key in a if key in b])
        changes = []
        for (key, before, after), shift in zip(matched, shifts, strict=True):
            reach = bar * math.sqrt(1 / len(before.log_times) + 1 / len(after.log_times))
            if not pair.is_repeated:
                reach = max(reach, sigmas * max(between_groups, _doubt(before.doubt, after.doubt)))
            verdict = self._rules.verdict(shift, reach, source == "assumed")
            if len(a) == len(b) == 1 or (median in ("slower", "faster") and abs(shift - pair.shift) <= reach / 2):
                verdict = median  # it moved with the rest, whose bar is lower
            index, times = (after if key in b else before).index, (math.exp(before.level), math.exp(after.level))
            hosts = self._history.host_sets[key[0]]
            changes.append(GroupChange(hosts, index, *times, math.expm1(shift), verdict, key in a and key in b))
        return sorted(changes, key=lambda each: (each.verdict != "slower", -each.change))


@dataclass
class _Group:
    index: int
    doubt: float
    log_times: list[float]  # one for each launch

    @property
    def level(self) -> float:
        return fmean(self.log_times)


def _by_group(rows: Rows) -> dict[GroupKey, _Group]:
    groups: dict[GroupKey, _Group] = {}
    for hosts, slot, index, time, doubt in rows[["hosts", "slot", "group_index", "time", "doubt"]].tolist():
        groups.setdefault((hosts, slot), _Group(index, doubt, [])).log_times.append(math.log(time))
    return groups


def _slowest_without_twin(side: dict[GroupKey, _Group], other: dict[GroupKey, _Group]) -> _Group:
    alone = [group for key, group in side.items() if key not in other]
    return max(alone or side.values(), key=lambda group: group.level)


def _doubt(a: float, b: float) -> float:
    """The standard error that two launches' own samples leave."""
    return math.hypot(a, b) / 1.96


def _deviation(values: list[float]) -> float:
    """Their standard deviation, unmoved by up to half of them."""
    centre = median_low(values or [0])
    return median_low([abs(value - centre) for value in values] or [0]) / _MEDIAN_DEVIATION
