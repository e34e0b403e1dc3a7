"""Finds the lasting steps in sequences of log times, one value for each run."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from collbench.results.history.noise import Noise, median, moderated, noise_within, rough_noise, sigmas_for
from collbench.results.history.table import Floats

UNCONFIRMED_CHANGE = 0.10
# One run is a bad night; two in a row are a level.
SHORTEST_LEVEL = 2
_FALSE_ALARMS_PER_CHECK = 0.002
_FEWEST_SIGMAS = 4.0
_LONGEST_LUCK = 3  # runs
# Cuts are proposed freely, and then each must pass the real test.
_PROPOSING_SIGMAS = 3.5
_CLIPPED_SIGMAS, _APART_SIGMAS, _HIGHEST_LEAD_SIGMAS = 3, 4, 1.5
# After two or three runs Student's t is in the hundreds, and all that an unconfirmed run costs is another run.
_MOST_UNCONFIRMED_SIGMAS = 8


@dataclass(frozen=True)
class ChangePoint:
    position: int  # of the first slower value
    before: float
    after: float
    confirmed: bool = True


def sigmas_among(tests: int) -> float:
    return max(sigmas_for(_FALSE_ALARMS_PER_CHECK, tests), _FEWEST_SIGMAS)


def find_change_points(sequences: list[Floats], least_change: float) -> list[list[ChangePoint]]:
    """For each sequence, the slowdowns that still hold. They are judged together, to bound the false alarms of all."""
    proposals, noises = [], []
    for values, first_look in zip(sequences, moderated([rough_noise(values) for values in sequences]), strict=True):
        rough = first_look.sigma
        bounds = [0, *_proposed_cuts(_clipped(values, rough), rough), len(values)]
        proposals.append(bounds)
        noises.append(noise_within([values[low:high] for low, high in pairwise(bounds)], rough))
    sigmas, least = sigmas_among(len(sequences)), math.log1p(least_change)
    found = []
    for values, bounds, noise in zip(sequences, proposals, moderated(noises), strict=True):
        _drop_weak_cuts(values, bounds, noise, sigmas, least)
        found.append(_standing(values, bounds, noise, least) + _unconfirmed(values, bounds[-2], noise, sigmas, least))
    return found


def mean_without_outliers(values: Floats, sigma: float) -> float:
    """Values above a wide gap count as the one below it, so that stray bad nights cannot make a level."""
    ordered = np.sort(values)
    lowest = (len(values) - 1) // 4
    gaps = np.flatnonzero(np.diff(ordered[lowest:]) > _APART_SIGMAS * sigma)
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


def _drop_weak_cuts(values: Floats, bounds: list[int], noise: Noise, sigmas: float, least: float) -> None:
    def strength(index: int) -> float:
        low, cut, high = bounds[index - 1 : index + 2]
        before, after = values[low:cut], values[cut:high]
        if median(after) < median(before):
            before, after = -before, -after
        before = _usual(before, noise.sigma)
        change = mean_without_outliers(after, noise.sigma) - float(before.mean())
        # Further from the end there are more places to cut at, and so more chances of a false step.
        needed = math.sqrt(sigmas**2 + 3 * math.log(max(len(values) - cut - 2, 1)))
        return change / max(noise.bar(needed) * math.sqrt(1 / len(before) + 1 / len(after)), least)

    strengths = [strength(index) for index in range(1, len(bounds) - 1)]
    while strengths and min(strengths) < 1:
        weakest = strengths.index(min(strengths))
        del strengths[weakest], bounds[weakest + 1]
        for neighbour in {weakest - 1, weakest} & set(range(len(strengths))):
            strengths[neighbour] = strength(neighbour + 1)


def _usual(values: Floats, sigma: float) -> Floats:
    """Without the outliers. Of two that disagree, the higher stays: a lucky night is no level to fall from."""
    return values.compress(np.abs(values - np.sort(values)[len(values) // 2]) <= _APART_SIGMAS * sigma)


def _standing(values: Floats, bounds: list[int], noise: Noise, least: float) -> list[ChangePoint]:
    """A slowdown stands unless a later level came back from it, or it only ends a short spell of luck."""
    if len(bounds) == 2:
        return []
    stretches = [values[low:high] for low, high in pairwise(bounds)]
    levels = [float(_usual(stretch, noise.sigma).mean()) for stretch in stretches]
    steps = []
    for index in range(1, len(levels)):
        before = levels[index - 1]
        if index > 1 and len(stretches[index - 1]) <= _LONGEST_LUCK:
            before = max(before, levels[index - 2])
        lasting = min(levels[index:])
        if lasting - before >= max(least, min((levels[index] - before) / 2, 2 * noise.sigma)):
            steps.append(ChangePoint(bounds[index], before, lasting))
    return steps


def _unconfirmed(values: Floats, start: int, noise: Noise, sigmas: float, least: float) -> list[ChangePoint]:
    earlier = values[start:-1]
    if len(earlier) < SHORTEST_LEVEL or noise.freedom < 1:
        return []
    before, last = median(earlier), float(values[-1])
    bar = min(noise.bar(sigmas), _MOST_UNCONFIRMED_SIGMAS * noise.sigma) * math.sqrt(1 + 1 / len(earlier))
    if last - before > max(bar, least, math.log1p(UNCONFIRMED_CHANGE)):
        return [ChangePoint(len(values) - 1, before, last, confirmed=False)]
    return []
