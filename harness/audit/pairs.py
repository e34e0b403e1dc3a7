"""What a set of pairs says about their ends. A slow pair names nobody: only a proven partner does."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from collbench.audit.evidence import Trial, top_level
from collbench.audit.references import Thresholds
from collbench.audit.stages import is_on_rail

End = TypeVar("End", bound=Hashable)
Endpoint = tuple[str, int | None]  # a host, and a rail of it

_WITNESSES = 2
_FEW_HOSTS = 4  # so few have no partner to spare for a second opinion


def endpoints_of(trial: Trial) -> tuple[Endpoint, Endpoint]:
    first, second = sorted(trial.row.hosts)
    return (first, trial.rail), (second, trial.rail)


class PairAnalysis(Generic[End]):
    def __init__(self, trials: list[Trial], ends: Callable[[Trial], tuple[End, End]], thresholds: Thresholds) -> None:
        self.trials, self._thresholds = trials, thresholds
        self.level = top_level((trial.rate for trial in trials), thresholds.peers)
        self.levels = self._rail_levels()
        self._crowd = Counter((trial.row.round, trial.rail) for trial in trials)
        self.by_pair: dict[tuple[End, End], list[Trial]] = defaultdict(list)
        self.proven: set[End] = set()  # fast with someone
        self.doubted: set[End] = set()  # slow with someone
        for trial in trials:
            if self.levels[trial.rail]:
                pair = ends(trial)
                self.by_pair[pair].append(trial)
                (self.doubted if self.is_slow(trial) else self.proven).update(pair)
        if len({host for trial in trials if is_on_rail(trial.row) for host in trial.row.hosts}) > _FEW_HOSTS:
            self.proven -= self._barely_proven()
        # The pairs that were slow at least once, though both ends are good.
        self.odd_pairs: dict[tuple[End, End], list[Trial]] = {}
        witnesses: dict[End, dict[End, list[Trial]]] = {end: {} for end in self.doubted - self.proven}
        for (first, second), tried in self.by_pair.items():
            if first in witnesses or second in witnesses:
                for end, partner in ((first, second), (second, first)):
                    if partner in self.proven and all(map(self.is_slow, tried)):
                        witnesses[end][partner] = tried
            elif first in self.doubted and any(map(self.is_slow, tried)):
                self.odd_pairs[first, second] = tried
        self.faulty = {
            end: [trial for tried in by_partner.values() for trial in tried]
            for end, by_partner in witnesses.items()
            if len(by_partner) >= _WITNESSES
        }
        self.undecided = witnesses.keys() - self.faulty.keys()
        self._blame_the_flaky()

    def share(self, trial: Trial) -> float:
        return trial.rate / self.levels[trial.rail]

    def is_slow(self, trial: Trial) -> bool:
        return trial.rate < self._thresholds.peers * self.levels[trial.rail]

    def ran_alone(self, trial: Trial) -> bool:
        return trial.row.round is not None and self._crowd[trial.row.round, trial.rail] == 1

    def slow_links(self) -> dict[tuple[End, End], list[Trial]]:
        """Odd pairs whose slowness is no noise, each with the trials that show it."""
        found = {}
        for pair, tried in self.odd_pairs.items():
            ran = [trial for trial in tried if trial.rate]
            loaded = [trial for trial in ran if not self.ran_alone(trial)] or ran
            limit = self._thresholds.confirmed if len(loaded) > 1 else self._thresholds.unconfirmed
            if loaded and all(map(self.is_slow, loaded)) and statistics.fmean(map(self.share, loaded)) < limit:
                found[pair] = loaded
        return found

    def fast_alone(self, pairs: Iterable[tuple[End, End]]) -> list[Trial]:
        return [
            trial for pair in pairs for trial in self.by_pair[pair] if self.ran_alone(trial) and not self.is_slow(trial)
        ]

    def failed_pairs(self) -> dict[tuple[End, End], Trial]:
        """Odd pairs that hung or broke."""
        return {pair: trial for pair, tried in self.odd_pairs.items() for trial in tried if not trial.rate}

    def _blame_the_flaky(self) -> None:
        """An end that is in every failure on its rail, with several partners, is at fault though it works at times."""
        by_rail: dict[int | None, dict[tuple[End, End], Trial]] = defaultdict(dict)
        for pair, trial in self.failed_pairs().items():
            by_rail[trial.rail][pair] = trial
        for failed in by_rail.values():
            if len(failed) >= _WITNESSES:
                for end in set.intersection(*map(set, failed)):
                    self.faulty[end] = list(failed.values())
                    self.proven.discard(end)
                    self.odd_pairs = {pair: tried for pair, tried in self.odd_pairs.items() if end not in pair}

    def _barely_proven(self) -> set[End]:
        """Noise lifts a slow end just over the line now and then. One such pass does not outweigh a failure."""
        passes: dict[End, list[float]] = {end: [] for end in self.doubted & self.proven}
        for pair, tried in self.by_pair.items():
            for end in pair:
                if end in passes:
                    passes[end] += [self.share(trial) for trial in tried if not self.is_slow(trial)]
        clear = (1 + self._thresholds.peers) / 2
        return {end for end, shares in passes.items() if len(shares) == 1 and shares[0] < clear}

    def _rail_levels(self) -> dict[int | None, float]:
        """A rail that is slow from end to end is its own measure: no one node explains that."""
        rates = defaultdict(list)
        for trial in self.trials:
            rates[trial.rail].append(trial.rate)
        own = {rail: top_level(each, self._thresholds.peers) for rail, each in rates.items()}
        return {
            rail: level if level < self._thresholds.peers * self.level else self.level for rail, level in own.items()
        }
