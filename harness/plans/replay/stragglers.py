"""Names the ranks that keep the others waiting.

Arriving last at a call proves nothing: a rank also does that behind a slow link, or after it has waited for a
straggler in another group. A straggler spends more of each step outside communication than its peers do, and they
spend that time waiting. Only durations are compared, so the ranks' clocks need not agree.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise, starmap

from collbench.core.naming import counted, spans
from collbench.core.replay import JobFinding
from collbench.core.units import format_time
from collbench.traces.calls import POINT_TO_POINT, SYNCHRONIZING, Call, Trace
from collbench.traces.intervals import covered

_LEAST_SHARE = 0.05  # of a step
_LEAST_US = 10_000  # less is within what a busy host's scheduler does to a process
_TIMES_NOISE = 3  # by which the lateness must exceed a rank's usual change from step to step
_PLAIN_SHARE = 0.2  # of a step: so much counts whatever the noise, which a few steps may overstate
_FEW_WINDOWS = 2  # so few tell little of the noise, and the limits above are doubled
_MOST_STEPS = 0.75  # in which it must be late
_BY_CHANCE = 0.01  # the most that a finding may be owed to chance


@dataclass(frozen=True)
class _Window:
    """A step on one rank, or half of a trace that has only one. In microseconds."""

    duration: float
    blocked: float  # in a call, and computing nothing
    synchronizing: float  # the sum of the calls that wait for every rank

    @property
    def own(self) -> float:
        return self.duration - self.blocked


@dataclass(frozen=True)
class _Lateness:
    extra_work: float  # outside communication, beyond its peers'
    late: float  # as much of that as they waited
    duration: float
    own: float
    peers: list[int]


def find_stragglers(traces: Mapping[int, Trace], notes: list[str]) -> list[JobFinding]:
    by_step = all(len(trace.steps) > 1 for trace in traces.values())
    lateness = _lateness(traces, by_step)
    counts = _late_windows(lateness, by_step)
    suspects = [rank for rank, series in lateness.items() if counts[rank] >= _MOST_STEPS * len(series)]
    # Among many ranks that each pause now and then, one will pause again and again.
    others = lateness.keys() - suspects
    chance = sum(counts[rank] for rank in others) / max(sum(len(lateness[rank]) for rank in others), 1)
    named = [
        rank for rank in suspects if len(lateness) * _at_most(chance, counts[rank], len(lateness[rank])) < _BY_CHANCE
    ]
    findings = [_finding(rank, lateness[rank], counts[rank], by_step) for rank in named]
    always = {rank for rank, series in lateness.items() if all(e.late >= _least_us(e.duration) for e in series)}
    if doubted := sorted(always.difference(named)):
        notes.append(
            f"Late throughout, but within this job's noise: rank{'s' * (len(doubted) > 1)} {spans(doubted)}. "
            "Trace more steps."
        )
    if unjudged := sorted(traces.keys() - lateness.keys()):
        which = f"Ranks {spans(unjudged)} are not judged as stragglers" if lateness else "No straggler was looked for"
        notes.append(
            f"{which}: that takes profiler traces of two ranks that make the same collective calls, with the time "
            "of each call, over two steps or more."
        )
    elif not by_step and not findings:
        notes.append("A rank that is late only once is not named as a straggler: trace three steps or more.")
    return findings


def _late_windows(lateness: Mapping[int, list[_Lateness]], by_step: bool) -> dict[int, int]:
    changes = {rank: statistics.median(starmap(_change, pairwise(series))) for rank, series in lateness.items()}
    counts = {}
    for rank, series in lateness.items():
        # Halves hold unequal work, so their difference is no noise.
        noise = statistics.median(changes[peer] for peer in series[0].peers if peer in changes) if by_step else 0
        duration = statistics.median(each.duration for each in series)
        least = max(_least_us(duration), min(_TIMES_NOISE * noise, _PLAIN_SHARE * duration))
        least *= 2 if len(series) <= _FEW_WINDOWS else 1
        # Ranks start their profilers at different times, which shows as waiting in the first step.
        first = series[0].extra_work if by_step else series[0].late
        counts[rank] = sum(late >= least for late in [first, *(each.late for each in series[1:])])
    return counts


def _least_us(duration: float) -> float:
    return max(_LEAST_SHARE * duration, _LEAST_US)


def _change(first: _Lateness, second: _Lateness) -> float:
    """Less what all ranks share, where there are enough of them to tell."""
    return abs(first.extra_work - second.extra_work if len(first.peers) > 3 else first.own - second.own)


def _at_most(chance: float, count: int, windows: int) -> float:
    """Bounds the probability of being late in that many of the windows."""
    ways = math.log(math.comb(windows, count))
    return math.exp(min(ways + count * math.log(chance), 0)) if chance else 0


def _lateness(traces: Mapping[int, Trace], by_step: bool) -> dict[int, list[_Lateness]]:
    """Of the ranks that have peers in two windows or more."""
    alike: dict[Hashable, dict[int, _Window]] = defaultdict(dict)
    for rank, trace in traces.items():
        for key, duration, calls in _windows(trace, by_step):
            waits = [call.duration or 0 for call in calls if call.arguments.op in SYNCHRONIZING]
            # A wait in a call that has no time would pass for the rank's own work.
            if waits and all(call.start is not None for call in calls):
                blocked = covered((call.end - call.blocked, call.end) for call in calls)
                alike[key, _role(calls)][rank] = _Window(duration, blocked, sum(waits))
    lateness = defaultdict(list)
    for windows in alike.values():
        peers, usual = list(windows), windows.values()
        own = statistics.median_low(each.own for each in usual)
        blocked = statistics.median_high(each.blocked for each in usual)
        synchronizing = statistics.median_high(each.synchronizing for each in usual)
        for rank, window in windows.items() if len(peers) > 1 else ():
            late = min(window.own - own, blocked - window.blocked, synchronizing - window.synchronizing)
            lateness[rank].append(_Lateness(window.own - own, late, window.duration, window.own, peers))
    return {rank: series for rank, series in sorted(lateness.items()) if len(series) > 1}


def _windows(trace: Trace, by_step: bool) -> Iterator[tuple[Hashable, float, list[Call]]]:
    if trace.is_flight_recorder:  # it shows no compute, behind which a wait may be hidden
        return
    if by_step:
        yield from ((key, step.duration or 0, step.calls) for key, step in trace.steps.items())
        return
    # From the end of the first call, in which ranks wait for each other's profilers to start.
    calls = trace.calls
    marks = [index for index, call in enumerate(calls) if call.arguments.op in SYNCHRONIZING]
    if len(marks) > 2:
        for half, (first, last) in enumerate(pairwise([marks[0], marks[len(marks) // 2], marks[-1]])):
            yield (half, *trace.steps), calls[last].end - calls[first].end, calls[first + 1 : last + 1]


def _role(calls: list[Call]) -> Hashable:
    """Pipeline stages have unequal work. The first sends before it receives, and the middle ones do each twice."""
    ops = [call.arguments.op for call in calls]
    return frozenset(Counter(ops).items()), next((op for op in ops if op in POINT_TO_POINT), None)


def _finding(rank: int, series: list[_Lateness], count: int, by_step: bool) -> JobFinding:
    summary = statistics.median if by_step else sum
    late, duration = summary([max(each.late, 0) for each in series]), summary([each.duration for each in series])
    cost = f"a step of {format_time(duration)}" if by_step else f"the trace's {format_time(duration)}"
    when = f"in {count} of {counted(len(series), 'step')}" if by_step else "in both halves of the trace"
    message = (
        f"Rank {rank} keeps the others waiting, {when}. That costs {format_time(late)} of {cost} "
        f"({late / duration:.0%}). It spends this time outside communication: check its input, its CPU and its device."
    )
    return JobFinding("straggler", [rank], message, late / 1e6)
