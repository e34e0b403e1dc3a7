"""How many samples a case gets."""

import math

import numpy as np

from collbench.core.records import Measurement
from collbench.core.statistics import FEWEST_SAMPLES, SHORT_SERIES_PRECISION, Samples, median_interval
from collbench.measure.method import Method

_PILOT_SAMPLES = 16
_MOST_SAMPLES = 500
# Enough for two samples to lie beyond p99.
_SAMPLES_FOR_PERCENTILES = 200
# A steady case may stop at each of these counts, if its samples' range is within this part of their median.
EARLY_STOPS = {3: 0.0025, 5: 0.005}
_STEADY_SPREAD = 0.005
# A steady size says nothing about one that is more than this many times larger.
_NEIGHBOURING_SIZE_FACTOR = 4


class Steadiness:
    """The step that a group timed last, if that was steady."""

    def __init__(self) -> None:
        self._last: Measurement | None = None

    def vouches_for(self, row: Measurement) -> bool:
        last = self._last
        if last is None or last.curve != row.curve:
            return False
        return last.size_bytes < row.size_bytes <= _NEIGHBOURING_SIZE_FACTOR * last.size_bytes

    def note(self, row: Measurement, steady: bool) -> None:
        self._last = row if steady else None


def may_stop_early(method: Method) -> bool:
    return method.mode != "isolated" and method.precision >= SHORT_SERIES_PRECISION


def can_stop(samples: Samples) -> bool:
    return bool(np.ptp(samples) <= EARLY_STOPS[len(samples)] * np.median(samples))


def is_steady(samples: Samples) -> bool:
    """Whether the next size may stop early. A few samples can agree by luck, so their own agreement is not enough."""
    low, median, high = np.quantile(samples, [0.1, 0.5, 0.9])
    return bool(high - low <= _STEADY_SPREAD * median)


def pilot_count(method: Method, sample_seconds: float) -> int:
    affordable = int(method.budget_seconds / sample_seconds)
    return max(FEWEST_SAMPLES, min(_PILOT_SAMPLES, affordable))


def further_count(method: Method, pilot: Samples, pilot_seconds: float) -> int:
    """Every rank must reach the same answer, so both the pilot and its duration are the group's."""
    low, high = median_interval(pilot)
    reached = (high - low) / 2 / float(np.median(pilot))
    wanted = math.ceil(len(pilot) * (reached / method.precision) ** 2)
    if method.mode == "isolated":
        wanted = max(wanted, _SAMPLES_FOR_PERCENTILES)
    affordable = int(method.budget_seconds / pilot_seconds * len(pilot))
    return max(0, min(wanted, affordable, _MOST_SAMPLES) - len(pilot))
