"""Finds the sequences that have begun to go back and forth between their level and a slower one."""

import math
from dataclasses import dataclass

import numpy as np

from collbench.results.history.noise import median, rough_noise
from collbench.results.history.table import Floats, Integers
from collbench.results.history.tails import surprise

# A slow spell of this many runs is a level.
_LONGEST_SPELL = 8
_FEWEST_SPELLS = 3
_SLOW_SIGMAS, _SMALLEST_GAP, _SURE_GAP = 5, 0.04, 0.25
# However clean the history has been, this share of figures may be slow by chance.
_LEAST_RATE = 0.03
_FALSE_ALARMS_PER_CHECK = 0.001
# Logarithms of odds: that the slow runs are new, and that they are over.
_NEW, _OVER = 4.5, 4.5


@dataclass(frozen=True)
class Flapping:
    slow: Integers  # positions
    before: float
    after: float


def find_flapping(sequences: list[Floats], sigmas: list[float], least: float) -> list[Flapping | None]:
    gaps = [max(min(_SLOW_SIGMAS * sigma, _SURE_GAP), _SMALLEST_GAP, least) for sigma in sigmas]
    slow = [values - _floor(values) > gap for values, gap in zip(sequences, gaps, strict=True)]
    early = [own[: len(own) // 3] for own in slow]
    rate = max(sum(map(np.count_nonzero, early)) / max(sum(map(len, early)), 1), _LEAST_RATE)
    needed = math.log(max(len(sequences), 1) / _FALSE_ALARMS_PER_CHECK)
    # Where many have always gone back and forth, one of them will seem to have begun by chance.
    habitual = sum(np.count_nonzero(own[1:] > own[:-1]) >= max(_FEWEST_SPELLS, len(own) / 8) for own in early)
    new = _NEW + 2 * math.log1p(habitual)
    return [
        _flapping(values, np.flatnonzero(own), gap, rate, (needed, new))
        for values, own, gap in zip(sequences, slow, gaps, strict=True)
    ]


def _floor(values: Floats) -> Floats:
    """The values without their short slow spells: a morphological opening."""
    if len(values) < _LONGEST_SPELL:
        return values
    lows, widths = values, [2**power for power in range(_LONGEST_SPELL.bit_length() - 1)]
    for width in widths:
        lows = np.minimum(lows[width:], lows[:-width])
    edge = np.full(_LONGEST_SPELL - 1, -np.inf)
    floor = np.concatenate((edge, lows, edge))
    for width in widths:
        floor = np.maximum(floor[width:], floor[:-width])
    return floor


def _flapping(values: Floats, slow: Integers, gap: float, rate: float, odds: tuple[float, float]) -> Flapping | None:
    count = len(values)
    if len(slow) < _FEWEST_SPELLS or slow[-1] < count - 4 * _LONGEST_SPELL:
        return None

    def newness(first: int) -> float:
        """Against one rate of slow runs throughout."""
        start, overall = int(slow[first]), len(slow) / count
        return surprise(len(slow) - first, count - start, overall) + surprise(start - first, start, 1 - overall)

    first = max(range(len(slow)), key=newness)
    if newness(first) < odds[1]:
        return None
    height = median(values[slow[first:]])
    start = int(slow[first])
    for earlier in slow[:first][::-1].tolist():  # the first slow runs may be sparser than the rest
        if max(start - _LONGEST_SPELL, 1) <= earlier and abs(values[earlier] - height) < gap:
            start = earlier
    own = slow[slow >= start]
    # A few fast runs lower the floor, and the ordinary ones between them would seem slow.
    own = own[values[own] - median(values[max(start - 2 * _LONGEST_SPELL, 0) : start]) > gap]
    if surprise(len(own), count - start, rate) < odds[0]:
        return None
    share = len(own) / (own[-1] - start + 1)
    if np.count_nonzero(np.diff(own) > 1) + 1 < _FEWEST_SPELLS or (count - 1 - own[-1]) * -math.log1p(-share) > _OVER:
        return None
    usual = np.delete(np.arange(count), slow)
    levels = np.interp(own, usual, values[usual])
    size, before = median(values[own] - levels), median(levels)
    if size < _SLOW_SIGMAS * rough_noise(values[usual]).sigma:
        return None
    return Flapping(own, before, before + size)
