"""What groups say: those inside one node, and those of more than two."""

from collections.abc import Iterator, Mapping, Sequence

from collbench.audit.evidence import Family, Trial, top_level
from collbench.audit.references import Thresholds
from collbench.core.grouping import grouped
from collbench.core.records import RankInfo

Families = Mapping[Family, list[Trial]]

# Past this a healthy all-reduce turns to trees, and falls short of a pair's bandwidth.
_MOST_NODES_IN_A_RING = 64


def slow_inside(
    found: Families, rank_infos: Sequence[RankInfo], thresholds: Thresholds, tries: int
) -> dict[str, tuple[Trial, float]]:
    """Each host that failed, or was slow every time, with its best trial and its reference."""
    slow = {}
    for family, trials in found.items():
        if family.nodes > 1:
            continue
        level = top_level((trial.rate for trial in trials), thresholds.peers)
        for tried in _by_group(trials):
            row = tried[0].row
            # Ranks on CPUs copy through one kernel, at a speed that says nothing of the hardware.
            has_links = row.source != "collbench" or rank_infos[row.ranks[0]].device_uuid
            worst, best = min(tried, key=lambda trial: trial.rate), max(tried, key=lambda trial: trial.rate)
            limit = thresholds.peers if len(tried) >= tries else thresholds.unconfirmed
            mean = sum(trial.rate for trial in tried) / len(tried)
            if not worst.rate:
                slow[row.hosts[0]] = worst, level
            elif has_links and best.rate < limit * level and (tries == 1 or mean < thresholds.confirmed * level):
                slow[row.hosts[0]] = best, level
            elif has_links and family.op == "all_reduce" and best.rate < thresholds.node_gb_per_s <= level:
                slow[row.hosts[0]] = best, thresholds.node_gb_per_s
    return slow


def slow_groups(
    found: Families, pair_levels: Mapping[int | None, float], thresholds: Thresholds
) -> Iterator[tuple[Family, Trial, float]]:
    """Each group that failed, or was slow every time, with its reference: a pair on its rail, or else its peers."""
    for family, trials in found.items():
        if family.nodes < 3:
            continue
        peers = top_level((trial.rate for trial in trials), thresholds.peers)
        strict = family.op == "all_reduce" and family.nodes <= _MOST_NODES_IN_A_RING
        for tried in _by_group(trials):
            worst, best = min(tried, key=lambda trial: trial.rate), max(tried, key=lambda trial: trial.rate)
            reference = (best.rail is not None and pair_levels.get(best.rail)) or peers
            if not worst.rate:
                yield family, worst, reference
            elif best.rate < (thresholds.fabric if strict else thresholds.alltoall) * reference:
                yield family, best, reference


def _by_group(trials: list[Trial]) -> list[list[Trial]]:
    groups = grouped(trials, lambda trial: (trial.rail, tuple(trial.row.hosts)))
    return list(groups.values())
