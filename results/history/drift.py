"""Tells a gradual slowdown from a flight of steps."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from collbench.results.history.table import Floats, Integers

# In squared errors, in units of the noise: what a cut must gain to be sudden, and what any cut gains by chance.
_SUDDEN_GAIN, _CHANCE_GAIN = 20, 8
_RUNS_COMPARED = 8
_SHORTEST_DRIFT = 8  # runs
# This many gradual rises in a row are a drift, even if it is not straight.
_MANY_RISES = 4
_TRIED_AT_ONCE = 12


@dataclass(frozen=True)
class Ramp:
    start: int  # the position of the first slower value
    end: int  # and of the first at the full height
    before: float
    after: float
    certain: bool  # else the steps fit about as well


def is_sudden(values: Floats, low: int, cut: int, high: int, sigma: float) -> bool:
    """Whether the values around a cut lie on two levels, rather than on a line."""
    reach = min(cut - low, high - cut, _RUNS_COMPARED)
    near = values[cut - reach : cut + reach] - values[cut - reach : cut + reach].mean()
    line = np.arange(2 * reach) - (reach - 0.5)
    by_step, by_line = (float(near @ shape) ** 2 / float(shape @ shape) for shape in (np.sign(line), line))
    return by_step - by_line > _SUDDEN_GAIN * sigma**2


def fit_ramp(values: Floats, bounds: list[int], sigma: float) -> Ramp:
    """Level, then rising, then level again, over the stretches between these bounds."""
    own = values[bounds[0] : bounds[-1]]
    places = np.arange(len(own))
    start, end, reach = len(own) // 2, len(own) // 2, len(own)
    while reach > 1:
        offsets = np.linspace(-reach, reach, _TRIED_AT_ONCE + 1) / 2
        starts, ends = (np.clip(middle + offsets, 0, len(own) - 1).round().astype(int) for middle in (start, end))
        starts, ends = np.repeat(starts, len(ends)), np.tile(ends, len(starts))
        starts = np.minimum(starts, len(own) - 2)
        gains = _gains(own, starts, np.maximum(ends, starts + 1))
        best = int(gains.argmax())
        start, end, reach = int(starts[best]), int(max(ends[best], starts[best] + 1)), reach // 4
    shape = np.clip((places - start) / (end - start), 0, 1)
    height, base = np.polyfit(shape, own, 1)
    errors = own - base - height * shape
    of_steps = sum(float(values[low:high].var()) * (high - low) for low, high in pairwise(bounds))
    rises = len(bounds) - 2
    fits = float(errors @ errors) < of_steps + _CHANCE_GAIN * (rises - 2) * sigma**2
    # The ends are read from the values there, since a drift need not be straight.
    before, after = base + _at_end(errors[::-1]), base + height + _at_end(errors)
    certain = end - start >= _SHORTEST_DRIFT and (fits or rises >= _MANY_RISES)
    return Ramp(bounds[0] + start + 1, bounds[0] + end, float(before), float(after), certain)


def _at_end(values: Floats) -> float:
    last = values[-2 * _RUNS_COMPARED :]
    return float(np.polyfit(np.arange(1 - len(last), 1), last, 1)[1])


def _gains(values: Floats, starts: Integers, ends: Integers) -> Floats:
    """The squared error that each ramp explains, from running sums."""
    count, centred = len(values), values - values.mean()
    sums, moments = centred.cumsum(), (centred * np.arange(count)).cumsum()
    width, flat = ends - starts, count - 1 - ends
    product = (moments[ends] - moments[starts] - starts * (sums[ends] - sums[starts])) / width - sums[ends]
    total, squares = (width + 1) / 2 + flat, (width + 1) * (2 * width + 1) / (6 * width) + flat
    return product**2 / (squares - total**2 / count)
