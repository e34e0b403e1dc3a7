"""What changed from one run, or folder of launches, to another."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from collbench.backends.catalog import BACKENDS
from collbench.core.errors import UsageError
from collbench.core.series import describe
from collbench.results.history.digest import STATUSES, Rows
from collbench.results.history.facts import RunFacts, differences
from collbench.results.history.folders import run_folders
from collbench.results.history.noise import Noise, moderated, noise_within, rough_noise, sigmas_for
from collbench.results.history.table import Floats, History, history_of, median_by_run

ChangeVerdict = Literal["faster", "slower", "same", "too noisy"]

# Taken as the spread between launches where there are no launches to show it. A CPU shares its cores with the system.
ASSUMED_SPREAD, ASSUMED_CPU_SPREAD = 0.02, 0.10
_CPU_BACKENDS = [name for name, backend in BACKENDS.items() if backend.on_cpu]
_CHANCE = 0.025  # on each side, for all the sizes of a sweep together
_WIDEST_FOR_SAME = 0.10
_NEIGHBOURING_RUNS, _FEWEST_NEIGHBOURS = 8, 4
_NEIGHBOURING_SIZES = 3


@dataclass
class Change:
    sweep: dict[str, Any]
    size_bytes: int
    a_us: float
    b_us: float
    change: float  # of the time: 0.05 is 5% slower
    change_low: float
    change_high: float
    verdict: ChangeVerdict
    spread: float
    spread_from: Literal["launches", "history", "assumed", "given"]
    ran_as: str | None  # where the transport or the algorithm differs


@dataclass
class Comparison:
    launches: tuple[int, int]
    changes: list[Change]
    differences: list[str]
    not_compared: list[str]
    passed_over: list[str]


@dataclass
class _Pair:
    size_bytes: int
    a: Floats
    b: Floats
    doubt: float  # the standard error that the launches' own samples leave
    ran_as: str | None
    noise: Noise | None
    from_history: bool


def compare(a: Path, b: Path, least_change: float, spread: float | None) -> Comparison:
    sides = run_folders(a), run_folders(b)
    history = history_of(list(dict.fromkeys([*_neighbours(sides), *sides[0], *sides[1]])), keep=False)
    in_a, in_b = (np.array([run.path in side for run in history.runs]) for side in sides)
    for path, side in ((a, in_a), (b, in_b)):
        if not side.any():
            raise UsageError(next(text for text in history.passed_over if str(run_folders(path)[0]) in text))
    pairs = _pairs(history, in_a, in_b)
    not_compared = _not_compared(history, in_a, in_b, pairs)
    if not pairs:
        raise UsageError(f"{a} and {b} have no series in common. " + "; ".join(not_compared[:4]))
    changes = [
        change for sweep, own in pairs.items() for change in _judge(history.sweeps[sweep], own, least_change, spread)
    ]
    different = differences(_facts(history, in_a), _facts(history, in_b))
    return Comparison((int(in_a.sum()), int(in_b.sum())), changes, different, not_compared, history.passed_over)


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
    return others[nearest:][:_NEIGHBOURING_RUNS] if len(others) >= _FEWEST_NEIGHBOURS else []


def _pairs(history: History, in_a: np.ndarray, in_b: np.ndarray) -> dict[int, list[_Pair]]:
    pairs = defaultdict(list)
    for series in history.series():
        runs, values = median_by_run(series.runs, series.log_times)
        a, b, others = values[in_a[runs]], values[in_b[runs]], values[~(in_a | in_b)[runs]]
        if not (len(a) and len(b)):
            continue
        rows = [series.rows[side[series.runs]] for side in (in_a, in_b)]
        ran = [", ".join(history.notes_of(own)) or "unknown" for own in rows]
        doubt = math.hypot(*(float(own["doubt"].mean()) / 1.96 for own in rows))
        noise = None
        if len(a) + len(b) > 3:
            noise = noise_within([a, b], math.inf)
        elif len(others) >= _FEWEST_NEIGHBOURS:
            noise = noise_within([others], rough_noise(others).sigma)
        ran_as = " -> ".join(ran) if ran[0] != ran[1] else None
        pairs[series.sweep].append(_Pair(series.size_bytes, a, b, doubt, ran_as, noise, len(a) + len(b) <= 3))
    measured = [pair for own in pairs.values() for pair in own if pair.noise]
    for pair, noise in zip(measured, moderated([pair.noise for pair in measured if pair.noise]), strict=True):
        pair.noise = noise
    return pairs


def _judge(sweep: dict[str, Any], pairs: list[_Pair], least_change: float, given: float | None) -> list[Change]:
    sigmas = sigmas_for(_CHANCE, len(pairs))
    shifts = np.array([pair.b.mean() - pair.a.mean() for pair in pairs])
    assumed = ASSUMED_CPU_SPREAD if sweep["backend"] in _CPU_BACKENDS else ASSUMED_SPREAD
    changes = []
    for index, (pair, shift) in enumerate(zip(pairs, shifts.tolist(), strict=True)):
        weight = math.sqrt(1 / len(pair.a) + 1 / len(pair.b))
        source: Literal["launches", "history", "assumed", "given"]
        if pair.noise and pair.noise.freedom >= 2 and given is None:
            spread, source = pair.noise.sigma, "history" if pair.from_history else "launches"
            reach = pair.noise.bar(sigmas) * weight
        else:
            # A real change is much the same at neighbouring sizes; noise is not.
            nearby = shifts[max(index - _NEIGHBOURING_SIZES, 0) : index + _NEIGHBOURING_SIZES + 1]
            scatter = rough_noise(nearby).sigma / weight if len(nearby) > _NEIGHBOURING_SIZES else 0
            spread, source = (max(assumed, scatter), "assumed") if given is None else (given, "given")
            reach = sigmas * spread * weight
        if pair.from_history:
            reach = max(reach, sigmas * pair.doubt)
        low, high = shift - min(reach, 50), shift + min(reach, 50)
        a_us, b_us = math.exp(pair.a.mean()), math.exp(pair.b.mean())
        interval = (math.expm1(shift), math.expm1(low), math.expm1(high))
        verdict = _verdict(shift, reach, least_change)
        changes.append(Change(sweep, pair.size_bytes, a_us, b_us, *interval, verdict, spread, source, pair.ran_as))
    return changes


def _verdict(shift: float, reach: float, least_change: float) -> ChangeVerdict:
    if abs(shift) > max(reach, math.log1p(least_change)):
        return "slower" if shift > 0 else "faster"
    return "same" if reach <= _WIDEST_FOR_SAME else "too noisy"


def _not_compared(history: History, in_a: np.ndarray, in_b: np.ndarray, pairs: dict[int, list[_Pair]]) -> list[str]:
    compared = {(sweep, pair.size_bytes) for sweep, own in pairs.items() for pair in own}
    lines = []
    for name, side in (("A", in_a), ("B", in_b)):
        rows: Rows = history.rows[side[history.rows["run"]]]
        left: Counter[tuple[int, int]] = Counter()
        for sweep, size, status in set(rows[["sweep", "size", "status"]].tolist()):
            left[sweep, status] += STATUSES[status] != "ok" or (sweep, size) not in compared
        for (sweep, status), count in sorted((+left).items()):
            state = f"only in {name}" if STATUSES[status] == "ok" else f"{STATUSES[status]} in {name}"
            lines.append(f"{count} of the sizes {state}: {describe(history.sweeps[sweep])}")
    return lines


def _facts(history: History, side: np.ndarray) -> RunFacts:
    merged = defaultdict(set)
    for run, chosen in zip(history.runs, side, strict=True):
        for name, values in run.facts.items() if chosen else ():
            merged[name].update(values)
    return {name: sorted(values) for name, values in merged.items()}
