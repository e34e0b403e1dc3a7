"""How often a history's figures stray far from their level. Distances are in units of each series' own noise."""

import math

import numpy as np

from collbench.results.history.noise import median
from collbench.results.history.table import Floats

# Narrow bins near the level, and ever wider ones far from it.
_EDGES = np.sinh(np.linspace(-9, 9, 91))
_MIDDLES = (_EDGES[1:] + _EDGES[:-1]) / 2
# A short history is filled out with 50 figures of Student's t with 3 degrees, and a little of every distance.
_STUDENT = np.diff(_EDGES) / (1 + _MIDDLES**2 / 3) ** 2
_PRIOR = 50 * _STUDENT / _STUDENT.sum() + 0.01
# That many figures are slow is a looser claim than that they agree, and chance meets it more often.
_COST_OF_DISAGREEING = 3


def surprise(count: int, among: int, rate: float) -> float:
    """Minus the logarithm of the chance of `count` or more, by Chernoff's bound."""
    if count <= among * rate:
        return 0
    rest = among - count
    return count * math.log(count / among / rate) + (rest * math.log(rest / among / (1 - rate)) if rest else 0)


class Tails:
    def __init__(self, distances: list[Floats]) -> None:
        counts = np.histogram(np.concatenate([[], *distances]), _EDGES)[0] + _PRIOR
        shares = counts / counts.sum()
        self._log_density = np.log(shares / np.diff(_EDGES))
        self._log_beyond = np.log(shares[::-1].cumsum()[::-1])

    def beyond(self, distance: float) -> float:
        """The share of figures that are at least this slow."""
        return math.exp(np.interp(distance, _EDGES[:-1], self._log_beyond))

    def evidence(self, distances: Floats) -> float:
        """The logarithm of the odds that these figures are at another level, and are not strays from the old one."""
        shift = median(distances)
        shifted, usual = (np.interp(each, _MIDDLES, self._log_density) for each in (distances - shift, distances))
        # The shift was chosen to fit, among about this many.
        agreeing = float((shifted - usual).sum()) - math.log(4 * (abs(shift) + 1) * math.sqrt(len(distances)))
        if shift <= 0:
            return agreeing
        slow = distances[distances >= np.sort(distances)[(len(distances) - 1) // 2] / 2]
        return max(agreeing, surprise(len(slow), len(distances), self.beyond(slow.min())) - _COST_OF_DISAGREEING)
