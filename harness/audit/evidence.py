"""Sorts measurements into families whose figures can be held against each other."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from collbench.audit.stages import is_on_rail
from collbench.core.errors import UsageError
from collbench.core.records import FAULTS, Measurement, RankInfo
from collbench.workloads.catalog import workload_of

# Below this, a figure is mostly latency.
SMALLEST_JUDGED_BYTES = 2**18
_FAMILY_KEY = re.compile(r"(.*) on (.*), (\d{1,9}) x (\d{1,9}) ranks, (\d{1,20}) B", re.DOTALL)


class Family(NamedTuple):
    op: str
    backend: str
    nodes: int
    ranks_per_node: int
    size_bytes: int

    @property
    def key(self) -> str:
        """As a stored verdict's baseline has it."""
        return f"{self.op} on {self.backend}, {self.nodes} x {self.ranks_per_node} ranks, {self.size_bytes} B"

    @classmethod
    def from_key(cls, key: str) -> "Family":
        if not (match := _FAMILY_KEY.fullmatch(key)):
            raise UsageError(f"the stored verdict is damaged: {key!r} is no key of a baseline")
        return cls(match[1], match[2], int(match[3]), int(match[4]), int(match[5]))


@dataclass(frozen=True, slots=True)
class Trial:
    """One group's result."""

    rate: float  # bus bandwidth; 0 if it failed
    rail: int | None  # the local rank that all of its ranks have
    row: Measurement


def families(rows: Iterable[Measurement], rank_infos: Sequence[RankInfo]) -> dict[Family, list[Trial]]:
    """Each job at the largest size that most of its kind reached. A fault with a known culprit says nothing more."""
    kinds: dict[tuple[str, str, int, int], dict[object, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        # NCCL_TESTS_SPLIT blends its groups into one row, whose hosts are then no group's.
        blended = row.source != "collbench" and (row.concurrent_groups or 1) > 1
        if (
            row.hosts
            and row.status != "skipped"
            and not (row.suspects or row.shared_device or blended or workload_of(row).swept_over)
        ):
            kind = (row.op, row.backend, len(row.hosts), len(row.ranks) // len(row.hosts))
            kinds[kind][row.round, row.group_index, row.hosts[0]].append(row)
    found = {}
    for kind, jobs in kinds.items():
        reached = Counter(max(row.size_bytes for row in job) for job in jobs.values())
        size = max(reached, key=lambda each: (each >= SMALLEST_JUDGED_BYTES, reached[each], each))
        trials = [trial for job in jobs.values() if (trial := _trial(job, size, rank_infos))]
        if trials:
            found[Family(*kind, size)] = trials
    return found


def top_level(rates: Iterable[float], share: float) -> float:
    """What the good ones reach: the median of those near the top, so that many slow ones do not lower it."""
    ordered = sorted(rate for rate in rates if rate)
    if not ordered:
        return 0
    near_top = ordered[len(ordered) * 9 // 10] * share
    return statistics.median(rate for rate in ordered if rate >= near_top)


def _trial(job: list[Measurement], size: int, rank_infos: Sequence[RankInfo]) -> Trial | None:
    row = next((row for row in job if row.status in FAULTS), None)
    rate = 0.0
    if row is None:
        judged = [row for row in job if row.size_bytes == size >= SMALLEST_JUDGED_BYTES and row.busbw_gb_per_s]
        if not judged:
            return None
        row = max(judged, key=lambda row: row.busbw_gb_per_s or 0)
        rate = row.busbw_gb_per_s or 0
    return Trial(rate, rank_infos[row.ranks[0]].local_rank if is_on_rail(row) else None, row)
