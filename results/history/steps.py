"""Finds the lasting slowdowns in sequences of log times, one value for each run."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from collbench.results.history.drift import fit_ramp, is_sudden
from collbench.results.history.flapping import Flapping, find_flapping
from collbench.results.history.noise import Noise, median, moderated, noise_within, persistence, rough_noise, sigmas_for
from collbench.results.history.table import Floats
from collbench.results.history.tails import Tails, surprise

UNCONFIRMED_CHANGE = 0.10
# One run is a bad night; two in a row are a level.
SHORTEST_LEVEL = 2
_FALSE_ALARMS_PER_CHECK = 0.002
# Chance reaches given odds far less often than they allow.
_ODDS_PER_SEQUENCE, _LEAST_ODDS = 20, 6000
_FEWEST_SIGMAS = 4.0
_LONGEST_LUCK = 3  # runs
_RARE_OUTLIERS = 0.001
_REMEMBERED_RUNS = 30
_BREAK_SIGMAS = 6
# Cuts are proposed freely, and then each must pass the real test.
_PROPOSING_SIGMAS = 3.5
_CLIPPED_SIGMAS, _APART_SIGMAS, _GAP_SIGMAS, _HIGHEST_LEAD_SIGMAS = 3, 4, 5, 2
# After two or three runs Student's t is in the hundreds, and all that an unconfirmed run costs is another run.
_MOST_UNCONFIRMED_SIGMAS = 8


@dataclass(frozen=True, kw_only=True)
class ChangePoint:
    kind: Literal["step", "drift", "flapping"] = "step"
    position: int  # of the first slower value
    before: float
    after: float
    span: tuple[int, int]  # the positions between which there is no other change
    slow: list[int] = field(default_factory=list)  # of a flapping sequence
    as_drift: "ChangePoint | None" = None  # of a step that may be part of a drift
    confirmed: bool = True
    chance: float = 0  # of an unconfirmed one: how often noise is as slow

    @property
    def size(self) -> float:
        return self.after - self.before


@dataclass(frozen=True)
class _Test:
    """What a change must pass."""

    noise: Noise
    tails: Tails
    sigmas: float
    evidence: float
    least: float
    inflation: float  # of the variance of a long mean


def sigmas_among(tests: int) -> float:
    return max(sigmas_for(_FALSE_ALARMS_PER_CHECK, tests), _FEWEST_SIGMAS)


def find_change_points(
    sequences: list[Floats], least_change: float, shared_noise: bool, more_odds: float = 1
) -> list[list[ChangePoint]]:
    """For each sequence, the slowdowns that still hold. They are judged together, to bound the false alarms of all.

    With `shared_noise` they rise and fall together, so many of them show its size no better than one.
    """
    if not sequences:
        return []
    sigmas, least = sigmas_among(len(sequences)), math.log1p(least_change)
    roughs = [noise.sigma for noise in moderated([rough_noise(values) for values in sequences])]
    flapping = find_flapping(sequences, roughs, least)
    sequences = [_without(each, values) if each else values for each, values in zip(flapping, sequences, strict=True)]
    # Noise that lasts from run to run hides from their differences, and averages out more slowly.
    lasting = persistence(sequences, roughs)
    roughs, inflation = [rough / math.sqrt(1 - lasting) for rough in roughs], (1 + lasting) / (1 - lasting)
    proposals, noises, residuals = [], [], []
    for values, rough in zip(sequences, roughs, strict=True):
        proposals.append(bounds := [0, *_proposed_cuts(_clipped(values, rough), rough * inflation**0.5), len(values)])
        stretches = [values[low:high] for low, high in pairwise(bounds)]
        noises.append(noise_within(stretches, rough))
        residuals.append([each - median(each) for each in stretches if len(each) > SHORTEST_LEVEL])
    noises = moderated(noises)
    tails = Tails([each / noise.sigma for own, noise in zip(residuals, noises, strict=True) for each in own])
    evidence = math.log(more_odds * (_LEAST_ODDS + _ODDS_PER_SEQUENCE * len(sequences)))
    # Outliers come together in more ways than their rate alone allows for.
    evidence += math.log(max(tails.beyond(_GAP_SIGMAS) / _RARE_OUTLIERS, 1))
    found = []
    for values, bounds, noise, flaps in zip(sequences, proposals, noises, flapping, strict=True):
        freedom = min(noise.freedom, len(values)) if shared_noise else noise.freedom
        test = _Test(Noise(noise.sigma, freedom), tails, sigmas, evidence * (1 + lasting), least, inflation)
        _drop_weak_cuts(values, bounds, test)
        found.append(own := _standing(values, bounds, test) + _unconfirmed(values, bounds[-2], test))
        if flaps:
            slow, span = flaps.slow.tolist(), (0, len(values))
            own.append(
                ChangePoint(
                    kind="flapping", position=slow[0], before=flaps.before, after=flaps.after, span=span, slow=slow
                )
            )
    return found


def _without(flapping: Flapping, values: Floats) -> Floats:
    """The slow runs take their neighbours' level, unless they are far slower still."""
    usual = np.delete(np.arange(len(values)), flapping.slow)
    levels = np.interp(np.arange(len(values)), usual, values[usual])
    return np.where(values - levels < 2 * (flapping.after - flapping.before), levels, values)


def mean_without_outliers(values: Floats, sigma: float) -> float:
    """Values above a wide gap count as the one below it, so that stray bad nights cannot make a level."""
    ordered = np.sort(values)
    lowest = (len(values) - 1) // 4
    gaps = np.flatnonzero(np.diff(ordered[lowest:]) > _GAP_SIGMAS * sigma)
    highest = ordered[lowest + gaps[0]] if len(gaps) else ordered[-2] + _HIGHEST_LEAD_SIGMAS * sigma
    return float(np.minimum(ordered, highest).sum()) / len(values)


def _clipped(values: Floats, rough: float) -> Floats:
    """No value stands far outside both its neighbours."""
    if len(values) < 2:
        return values
    padded = np.concatenate((values[1:2], values, values[-2:-1]))
    left, right, reach = padded[:-2], padded[2:], _CLIPPED_SIGMAS * rough
    return np.minimum(np.maximum(values, np.minimum(left, right) - reach), np.maximum(left, right) + reach)


def _proposed_cuts(values: Floats, rough: float) -> list[int]:
    """Binary segmentation."""
    cuts, pending = [], [(0, len(values))]
    while pending:
        low, high = pending.pop()
        count = high - low
        if count < 2 * SHORTEST_LEVEL:
            continue
        sums = values[low:high].cumsum()
        left = np.arange(SHORTEST_LEVEL, count - SHORTEST_LEVEL + 1)
        scores = np.abs(sums[left - 1] - left * (sums[-1] / count)) / np.sqrt(left * (count - left) / count)
        best = int(scores.argmax())
        if scores[best] > _PROPOSING_SIGMAS * rough:
            cuts.append(cut := low + best + SHORTEST_LEVEL)
            pending += [(low, cut), (cut, high)]
    return sorted(cuts)


def _drop_weak_cuts(values: Floats, bounds: list[int], test: _Test) -> None:
    def strength(index: int) -> float:
        low, cut, high = bounds[index - 1 : index + 2]
        before, after = values[low:cut], values[cut:high]
        if faster := median(after) < median(before):
            before, after = -before, -after
        before = _usual(before, test.noise.sigma)
        change = mean_without_outliers(after, test.noise.sigma) - float(before.mean())
        # Further from the end there are more places to cut at, and so more chances of a false step.
        places = math.log(max(len(values) - cut - 2, 1))
        variance = sum(test.inflation ** (1 - 1 / len(side)) / len(side) for side in (before, after))
        bar = test.noise.bar(math.sqrt(test.sigmas**2 + 3 * places)) * math.sqrt(variance)
        ratio = change / max(bar, test.least)
        if faster or ratio < 1:
            return ratio
        return min(ratio, _evidence(values, low, cut, high, test) / test.evidence)

    strengths = [strength(index) for index in range(1, len(bounds) - 1)]
    while strengths and min(strengths) < 1:
        weakest = strengths.index(min(strengths))
        del strengths[weakest], bounds[weakest + 1]
        for neighbour in {weakest - 1, weakest} & set(range(len(strengths))):
            strengths[neighbour] = strength(neighbour + 1)


def _evidence(values: Floats, low: int, cut: int, high: int, test: _Test) -> float:
    """That the shorter side of a cut is a level, and not outliers that happen to stand together."""
    before, after, sigma = values[low:cut], values[cut:high], test.noise.sigma
    if len(before) < len(after):
        return max(
            test.tails.evidence((before - median(after)) / sigma),
            # A longer look back, where the level before is brief because the change took several runs.
            test.tails.evidence((values[max(cut - len(after), 0) : cut] - median(after)) / sigma),
        )
    level = float(_usual(before, sigma).mean())
    evidence = test.tails.evidence((after - level) / sigma)
    # A series may have a slow state of its own, which the others' tails do not show.
    earlier = (values[max(cut - _REMEMBERED_RUNS, 0) : cut] - level) / max(median(after) - level, sigma)
    as_slow = (earlier > 0.75) & (earlier < 1.5)
    if np.count_nonzero(as_slow[1:] > as_slow[:-1]) >= 2:
        return min(evidence, surprise(len(after), len(after), float(as_slow.mean())))
    return evidence


def _usual(values: Floats, sigma: float, lower: bool = False) -> Floats:
    """Without the outliers. Of two that disagree, the higher stays: a lucky night is no level to fall from."""
    middle = np.sort(values)[(len(values) - lower) // 2]
    return values.compress(np.abs(values - middle) <= _APART_SIGMAS * sigma)


def _standing(values: Floats, bounds: list[int], test: _Test) -> list[ChangePoint]:
    """A slowdown stands unless a later level came back from it, or it only ends a short spell of luck."""
    if len(bounds) == 2:
        return []
    sigma, stretches = test.noise.sigma, [values[low:high] for low, high in pairwise(bounds)]
    # Where a stretch's values disagree, a change is only as large as they all show.
    highs, lows = ([float(_usual(each, sigma, lower).mean()) for each in stretches] for lower in (False, True))

    def holds(before: float, after: float, lasting: float) -> bool:
        return lasting - before >= max(test.least, min((after - before) / 2, 2 * sigma))

    steps = {}
    for index in range(1, len(stretches)):
        before, lasting = highs[index - 1], min(lows[index:])
        if index > 1 and len(stretches[index - 1]) <= _LONGEST_LUCK:
            before = max(before, highs[index - 2])
        if holds(before, lows[index], lasting):
            span = bounds[index - 1], bounds[index + 1]
            steps[index] = ChangePoint(position=bounds[index], before=before, after=lasting, span=span)
    if not steps:
        return []
    nearby = np.sort(np.lib.stride_tricks.sliding_window_view(np.pad(values, 2, "reflect"), 5))[:, 2]
    tame = np.where(np.abs(values - nearby) > _CLIPPED_SIGMAS * sigma, nearby, values)
    for first, last in _gradual_rises(tame, bounds, lows, sigma):
        ramp = fit_ramp(tame, bounds[first - 1 : last + 2], sigma)
        lasting, span = min([ramp.after, *lows[last + 1 :]]), (bounds[first - 1], bounds[last + 1])
        if not holds(ramp.before, ramp.after, lasting):
            continue
        drift = ChangePoint(kind="drift", position=ramp.start, before=ramp.before, after=lasting, span=span)
        for index in steps.keys() & range(first, last + 1):
            steps[index] = drift if ramp.certain else replace(steps[index], as_drift=drift)
    return list({each.position: each for each in steps.values()}.values())


def _gradual_rises(values: Floats, bounds: list[int], levels: list[float], sigma: float) -> list[tuple[int, int]]:
    """The first and last cut of each row of them."""
    rows: list[tuple[int, int]] = []
    for index in range(1, len(levels)):
        low, cut, high = bounds[index - 1 : index + 2]
        if levels[index] > levels[index - 1] and not is_sudden(values, low, cut, high, sigma):
            rows.append((rows.pop()[0] if rows and rows[-1][1] == index - 1 else index, index))
    # Noise breaks a long drift here and there.
    joined = rows[:1]
    for first, last in rows[1:]:
        start, end = joined[-1]
        jump = abs(levels[first - 1] - levels[end])
        if first - end <= 3 and jump < min(levels[last] - levels[start - 1] - jump, _BREAK_SIGMAS * sigma):
            joined[-1] = start, last
        else:
            joined.append((first, last))
    return joined


def _unconfirmed(values: Floats, start: int, test: _Test) -> list[ChangePoint]:
    """The last runs, if they are slow and too few to be a level."""
    earlier, noise = values[start:-1], test.noise
    # A level that a step has confirmed may rest on one run, and must not hide a last run that is far slower still.
    if len(earlier) < (1 if start else SHORTEST_LEVEL) or noise.freedom < 1:
        return []
    before = median(earlier)
    bar = min(noise.bar(test.sigmas), _MOST_UNCONFIRMED_SIGMAS * noise.sigma) * math.sqrt(1 + 1 / len(earlier))
    bar = max(bar, test.least, math.log1p(UNCONFIRMED_CHANGE))
    if values[-1] - before <= bar:
        return []
    position = int(np.flatnonzero(values - before <= bar)[-1]) + 1
    after = float(values[position:].min())
    chance = test.tails.beyond((after - before) / noise.sigma)
    span = start, len(values)
    return [ChangePoint(position=position, before=before, after=after, span=span, confirmed=False, chance=chance)]
