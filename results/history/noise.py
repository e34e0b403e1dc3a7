"""The spread between launches. Values are logarithms of times, so a difference is a relative change."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from collbench.results.history.table import Floats

# Printed figures repeat exactly, but no launch does.
LEAST_NOISE = 0.001
# The median distance between two draws of a unit normal.
_MEDIAN_DISTANCE = 0.954
# Their median knows the spread about as well as this share of them would by their squares.
_FREEDOM_PER_DISTANCE = 0.35
_OUTLIER_SIGMAS, _SMALLEST_OUTLIER = 5, 0.05
_MOST_BORROWED_FREEDOM = 200
_FEWEST_FOR_PERSISTENCE = 14
_RUNS_IN_QUESTION = 4  # the last ones, where a step that all share would pass for lasting noise
_SEQUENCES_SAMPLED, _LARGEST_DISTANCE, _MOST_PERSISTENCE = 500, 4, 0.7
# A series this many standard errors from the others' noise keeps its own. Seeming quiet by luck is the costlier error.
_MUCH_QUIETER, _MUCH_NOISIER = -6, 3


@dataclass(frozen=True)
class Noise:
    sigma: float
    freedom: float  # degrees of freedom: how well sigma is known

    def bar(self, sigmas: float) -> float:
        """What `sigmas` of a known spread come to with this one: Student's t, by Wallace's approximation."""
        if self.freedom < 1:
            return math.inf
        return self.sigma * math.sqrt(self.freedom * math.expm1(min(sigmas**2 / (self.freedom - 0.5), 50)))


def sigmas_for(chance: float, tests: int) -> float:
    """The one-sided bar that all of `tests` stay under, but for `chance`."""
    return -NormalDist().inv_cdf(chance / max(tests, 1))


def median(values: Floats) -> float:
    # np.median costs ten times as much on a short array.
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def rough_noise(values: Floats) -> Noise:
    """From one value to the next, so that neither a step nor an outlier moves it far."""
    if len(values) < 2:
        return Noise(LEAST_NOISE, 0)
    sigma = median(np.abs(values[1:] - values[:-1])) / _MEDIAN_DISTANCE
    return Noise(max(sigma, LEAST_NOISE), _FREEDOM_PER_DISTANCE * (len(values) - 1))


def persistence(sequences: list[Floats], roughs: list[float]) -> float:
    """The correlation of one run's noise with the next's: values two runs apart then differ more than neighbours."""
    pairs = [pair for pair in zip(sequences, roughs, strict=True) if len(pair[0]) >= _FEWEST_FOR_PERSISTENCE]
    if not pairs:
        return 0
    scaled = [values[:-_RUNS_IN_QUESTION] / rough for values, rough in pairs[:: len(pairs) // _SEQUENCES_SAMPLED or 1]]
    near, far = (np.abs(np.concatenate([each[lag:] - each[:-lag] for each in scaled])) for lag in (1, 2))
    if not near.any():
        return 0
    ratio = float(np.minimum(far, _LARGEST_DISTANCE).mean() / np.minimum(near, _LARGEST_DISTANCE).mean())
    return min(max(ratio**2 - 1 - 2 / math.sqrt(len(far)), 0), _MOST_PERSISTENCE)


def noise_within(stretches: Sequence[Floats], rough: float) -> Noise:
    """About each stretch's own level, without its outliers."""
    squares, freedom = 0.0, 0
    for values in stretches:
        residuals = values - np.sort(values)[(len(values) - 1) // 2]
        kept = residuals[np.abs(residuals) <= max(_OUTLIER_SIGMAS * rough, _SMALLEST_OUTLIER)]
        if len(kept) > 1:
            squares += float(kept @ kept) - float(kept.sum()) ** 2 / len(kept)
            freedom += len(kept) - 1
    return Noise(math.sqrt(max(squares / max(freedom, 1), LEAST_NOISE**2)), freedom)


def moderated(noises: list[Noise]) -> list[Noise]:
    """A few nights say little of one series' noise, so each borrows from the rest as far as they are alike.

    This is the empirical Bayes estimate of Smyth (2004).
    """
    known = [noise for noise in noises if noise.freedom >= 1]
    if len(known) < 3:
        return noises
    logs, chance = np.array([_log_variance(noise) for noise in known]).T
    centre = float(logs.mean())
    # Two standard errors are added, so that few series cannot seem alike by luck.
    excess = max(float(logs.var(ddof=1) - chance.mean()), 0) + 2 * float(chance.mean()) * math.sqrt(2 / len(known))
    borrowed = min(2 / excess, _MOST_BORROWED_FREEDOM)

    def blend(noise: Noise) -> Noise:
        if noise.freedom < 1:
            return noise
        own, doubt = _log_variance(noise)
        if not _MUCH_QUIETER < (own - centre) / math.sqrt(doubt) < _MUCH_NOISIER:
            return noise
        freedom = noise.freedom + borrowed
        return Noise(math.sqrt((noise.freedom * noise.sigma**2 + borrowed * math.exp(centre)) / freedom), freedom)

    return [blend(noise) for noise in noises]


def _log_variance(noise: Noise) -> tuple[float, float]:
    """Without its bias, and its own variance: the series of the digamma and trigamma functions."""
    inverse = 1 / noise.freedom
    return 2 * math.log(noise.sigma) + inverse + inverse**2 / 3, 2 * inverse + 2 * inverse**2 + inverse**3
