"""Summaries of one launch's samples."""

import math

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float64]

# The fewest samples whose range holds the true median 95% of the time.
FEWEST_SAMPLES = 6
# Fewer are taken only where they agree closely. That may be luck, so their interval must not shrink with their range.
SHORT_SERIES_PRECISION = 0.01


def median_interval(samples: Samples) -> tuple[float, float]:
    """A 95% interval for the median, from order statistics, widened for correlated neighbours."""
    independent = len(samples) / _correlation_length(samples)
    # Student's t to first order: the correlation length is itself an estimate.
    reach = min(0.5, (1.96 + 8 / independent) * 0.5 / math.sqrt(independent))
    low, high = np.quantile(samples, [0.5 - reach, 0.5 + reach])
    if len(samples) < FEWEST_SAMPLES:
        median = np.median(samples)
        low, high = min(low, median * (1 - SHORT_SERIES_PRECISION)), max(high, median * (1 + SHORT_SERIES_PRECISION))
    return float(low), float(high)


def percentile(samples: Samples, percent: int) -> float | None:
    """None where the samples are too few for even one to lie beyond it."""
    return float(np.percentile(samples, percent)) if len(samples) * (100 - percent) >= 100 else None


def _correlation_length(samples: Samples) -> float:
    """How many neighbouring samples are worth one independent sample."""
    count = len(samples)
    # Ranks, so that one outlier neither hides nor fakes a correlation.
    ranks = np.searchsorted(np.sort(samples), samples).astype(np.float64)
    ranks -= ranks.mean()
    covariances = np.correlate(ranks, ranks, "full")[count - 1 :]
    if covariances[0] == 0:
        return 1.0
    correlations = covariances[1:] / covariances[0]
    # A short series understates its correlation (Kendall's correction), and the first lag misses slow drift.
    first = min(0.99, correlations[0] + (1 + 3 * correlations[0]) / count)
    leading = correlations[: int(np.argmax(correlations <= 0))]
    return float(max((1 + first) / (1 - first), 1 + 2 * leading.sum()))
