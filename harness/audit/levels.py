"""Holds what the good nodes reach to the link rate and the baseline: a cluster that is evenly slow must fail."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from collbench.audit.endpoints import rate
from collbench.audit.evidence import Family, Trial, top_level
from collbench.audit.fabric import CHECK_SWITCHES, PairAnalyses
from collbench.audit.groups import Families
from collbench.audit.pairs import Endpoint, PairAnalysis
from collbench.audit.references import References, Thresholds, ranks_per_nic
from collbench.audit.stages import Stage, stage_of
from collbench.backends.catalog import BACKENDS
from collbench.core.findings import Finding
from collbench.core.naming import spans
from collbench.core.records import RankInfo

# A call this long at the link rate is bandwidth, not latency.
_LARGE_SECONDS = 2e-3
# Whole nodes at this share of all their NICs' rate cannot have a weak one in common. Below it, their NICs may be few.
_WHOLE_NODE_SHARE = 0.6
_EVENLY = "All nodes are evenly slow: "
_CHECK_ALL = "Check what all nodes share: the NICs' negotiated rate, GPUDirect RDMA, ACS, and the library's settings"


@dataclass(frozen=True)
class ReferenceCheck:
    """One comparison with an outside reference."""

    what: str
    reached: float
    against: str
    reference: float
    threshold: float
    between_nodes: bool
    rail: int | None = None
    is_of_baseline: bool = False

    @property
    def is_short(self) -> bool:
        return self.reached < self.threshold * self.reference

    def __str__(self) -> str:
        return (
            f"{self.what} reaches {rate(self.reached)}, {self.reached / self.reference:.0%} of {self.against} of "
            f"{rate(self.reference)} (threshold {self.threshold:.0%})"
        )


def family_levels(found: Families, rank_infos: Sequence[RankInfo], thresholds: Thresholds) -> dict[Family, float]:
    """What each family reaches, leaving out those that run inside one machine's CPUs."""
    return {
        family: level
        for family, trials in found.items()
        if (level := top_level((trial.rate for trial in trials), thresholds.peers))
        and (family.nodes > 1 or trials[0].row.source != "collbench" or rank_infos[trials[0].row.ranks[0]].device_uuid)
        and (family.nodes == 1 or family.ranks_per_node == 1 or _spreads_over_nics(family.backend))
    }


def _spreads_over_nics(backend: str) -> bool:
    return backend not in BACKENDS or BACKENDS[backend].spreads_over_nics


def reference_checks(
    found: Families, analyses: PairAnalyses, rank_infos: Sequence[RankInfo], references: References
) -> Iterator[ReferenceCheck]:
    limits = references.thresholds
    levels = family_levels(found, rank_infos, limits)
    for family, level in levels.items():
        what = f"{family.op} on {family.nodes} x {family.ranks_per_node} ranks"
        if usual := references.baseline.get(family):
            threshold = limits.baseline if family.op != "alltoall" else limits.baseline * limits.fabric
            yield ReferenceCheck(what, level, "the baseline", usual, threshold, family.nodes > 1, is_of_baseline=True)
        if limits.node_gb_per_s and (family.op, family.nodes) == ("all_reduce", 1):
            yield ReferenceCheck(what, level, "the site's floor", limits.node_gb_per_s, 1, False)
    link = references.link_gb_per_s
    large = [
        family
        for family in levels
        if link and family.op == "all_reduce" and family.nodes > 1 and family.size_bytes >= link * 1e9 * _LARGE_SECONDS
    ]
    if not link or not large:
        return
    # The fewest nodes on one rail: what is lost among more is the fabric's.
    family = min(large, key=lambda each: (each.ranks_per_node, each.nodes))
    if family.ranks_per_node > 1:
        what, level = f"all_reduce on {family.nodes} whole nodes", levels[family]
        if level >= _WHOLE_NODE_SHARE * link * family.ranks_per_node:
            yield ReferenceCheck(what, level, "all NICs' rate", link * family.ranks_per_node, _WHOLE_NODE_SHARE, True)
        elif level < limits.link_rate * link:
            yield ReferenceCheck(what, level, "one NIC's rate", link, limits.link_rate, True)
        return
    sharers = ranks_per_nic((trial.row for trial in found[family]), rank_infos)
    against = "the link rate" if sharers == 1 else f"a rank's share (1/{sharers}) of the link rate"
    for rail, level in (analyses[family].levels if family in analyses else {None: levels[family]}).items():
        if level:
            what = f"all_reduce on one rail of {family.nodes} nodes"
            yield ReferenceCheck(what, level, against, link / sharers, limits.link_rate, True, rail)


def evenly_short(
    held: list[ReferenceCheck], analyses: PairAnalyses, hosts: list[str], thresholds: Thresholds
) -> Iterator[Finding]:
    short = [each for each in held if each.is_short]
    rails = {each.rail for each in held if each.rail is not None}
    weak: dict[int | None, str] = {each.rail: str(each) for each in short if each.rail is not None}
    if crowding := next(filter(None, (_crowding(analysis, thresholds) for analysis in analyses.values())), None):
        yield Finding("fabric", hosts, "fault", f"{crowding}. {CHECK_SWITCHES}")
        return
    if short and hosts and (not weak or weak.keys() == rails):
        yield _among(hosts, "cluster", f"{_EVENLY}{short[0]}", _CHECK_ALL)
        weak = {}
    for analysis in analyses.values():
        for rail, level in analysis.levels.items():
            if not level:
                weak[rail] = f"every pair failed: {_first_on(analysis.trials, rail).row.reason}"
            elif rail not in rails and level < thresholds.confirmed * analysis.level:
                weak[rail] = f"it reaches {rate(level)} against the other rails' {rate(analysis.level)}"
    if weak:
        numbered = sorted(rail for rail in weak if rail is not None)
        subject = f"The rail of local rank {spans(numbered)}" if numbered else "The network"
        text = f"{subject} is weak on every node: {next(iter(weak.values()))}"
        yield _among(hosts, "fabric", text, "Check that rail's switches and its NICs' settings")


def _crowding(analysis: PairAnalysis[Endpoint], thresholds: Thresholds) -> str | None:
    for trial in analysis.trials:
        if stage_of(trial.row) is Stage.PAIR_ALONE and analysis.levels[trial.rail] < thresholds.fabric * trial.rate:
            return f"Pairs together reach {rate(analysis.levels[trial.rail])}, but one alone {rate(trial.rate)}"
    return None


def _among(hosts: list[str], kind: str, text: str, advice: str) -> Finding:
    if len(hosts) == 1:
        return Finding("node", hosts, "fault", f"{text.removeprefix(_EVENLY)}. {advice}")
    if len(hosts) == 2:
        doubt = "With only 2 nodes the audit cannot tell which is slow: add a third that is known to be good"
        return Finding("link", hosts, "fault", f"{text.removeprefix(_EVENLY)}. {doubt}")
    return Finding("cluster" if kind == "cluster" else "fabric", hosts, "fault", f"{text}. {advice}")


def _first_on(trials: list[Trial], rail: int | None) -> Trial:
    return next(trial for trial in trials if trial.rail == rail)
