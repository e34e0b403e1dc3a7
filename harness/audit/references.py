"""What a cluster is held to: the link rate, a baseline, and the site's thresholds."""

import difflib
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from collbench.audit.evidence import Family
from collbench.audit.own_nics import used_other_nics
from collbench.audit.stages import is_on_rail
from collbench.core.errors import UsageError
from collbench.core.findings import NicReport
from collbench.core.records import Measurement, RankInfo, RunInfo


@dataclass(frozen=True)
class Thresholds:
    """Shares of a reference, below which a figure is a fault."""

    peers: float = 0.91  # between the spread of healthy nodes and a loss of 15%
    link_rate: float = 0.85
    baseline: float = 0.9
    fabric: float = 0.75  # of a pair's bandwidth, for all-reduce among many
    alltoall: float = 0.5
    node_gb_per_s: float = 0  # a floor for all-reduce inside a node; 0 is none

    @property
    def confirmed(self) -> float:
        """For what has no second witness. Among thousands of pairs, noise alone passes `peers` twice."""
        return self.peers - 0.03

    @property
    def unconfirmed(self) -> float:
        """The same, where it was measured only once."""
        return self.peers - 0.11

    @classmethod
    def of(cls, document: Mapping[str, Any], source: object) -> "Thresholds":
        names = [each.name for each in fields(cls)]
        entries = {key.replace("-", "_"): value for key, value in document.items()}
        for name, value in entries.items():
            if name not in names:
                near = difflib.get_close_matches(name, names, 1) or names
                raise UsageError(f"{source}: {name!r} is not a threshold; did you mean {' or '.join(near)}?")
            highest = 1e6 if name == "node_gb_per_s" else 1
            if type(value) not in (int, float) or not 0 <= value <= highest:
                raise UsageError(f"{source}: {name} must be a number from 0 to {highest:g}, not {value!r}")
        return cls(**entries)


@dataclass(frozen=True)
class References:
    link_gb_per_s: float | None = None  # of one rail
    baseline: dict[Family, float] = field(default_factory=dict)  # bus bandwidth
    thresholds: Thresholds = Thresholds()

    @classmethod
    def stored_in(cls, info: RunInfo) -> "References":
        if not (stored := info.verdict):
            return cls()
        baseline = {Family.from_key(key): level for key, level in stored.baseline.items()}
        return cls(stored.link_gb_per_s, baseline, Thresholds.of(stored.thresholds, "the stored verdict"))


def link_rate_of_nics(info: RunInfo) -> float | None:
    """The slowest rail's rate, as most hosts have it: a port that came up slow must not lower the bar."""
    by_rail = defaultdict(list)
    any_held = any(rank_info.nic for rank_info in info.seats)
    for rank_info in info.seats:
        host = info.hosts.get(rank_info.host or "")
        nics = [
            nic
            for nic in (host.report["nics"] if host and host.report else ())
            if nic["active"] and nic["rate_gb_per_s"]
        ]
        # Where some GPUs have NICs of their own, the others are on no rail.
        if (rank_info.nic or not any_held) and (rate := _rate_of(rank_info, nics)):
            by_rail[rank_info.local_rank].append(rate)
    return min((statistics.median_high(rates) for rates in by_rail.values()), default=None)


def ranks_per_nic(rows: Iterable[Measurement], rank_infos: Sequence[RankInfo]) -> int:
    """Ranks that load one NIC at once share its rate."""
    users = defaultdict(set)
    for row in rows:
        for rank, host, used in zip(row.ranks, row.hosts, row.nics or (), strict=False):
            # A GPU's own NICs are shared with no other, whatever number a plugin gives them.
            held = is_on_rail(row) and rank_infos[rank].nic and rank_infos[rank].device_uuid
            if used and not (held and not used_other_nics(rank_infos[rank], used)):
                users[host, used].add(rank)
    # Two ranks that both use two NICs have a NIC's worth each.
    shares = Counter(math.ceil(len(ranks) / len(used.split(","))) for (_, used), ranks in users.items() for _ in ranks)
    return max(shares, key=lambda count: shares[count], default=1)


def _rate_of(rank_info: RankInfo, nics: list[NicReport]) -> float:
    if not rank_info.nic:
        near = (nic for nic in nics if rank_info.device_uuid in nic["gpu_uuids"] or _is_npus(nic, rank_info))
        return float(max((nic["rate_gb_per_s"] or 0 for nic in near), default=0))
    own = sum(nic["rate_gb_per_s"] or 0 for nic in nics if f"{nic['name']}:{nic['port']}" in rank_info.nic.split(","))
    # On an interface, a pair is one TCP connection, which a bond keeps to one of its links.
    links = ((nic["rate_gb_per_s"] or 0) / nic.get("links", 1) for nic in nics if nic["interface"] == rank_info.nic)
    return float(own or max(links, default=0))


def _is_npus(nic: NicReport, rank_info: RankInfo) -> bool:
    return rank_info.local_rank is not None and nic.get("npu") == rank_info.local_rank
