"""Findings about what no single node explains: one link, or the switches."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from collbench.audit.endpoints import against, rate
from collbench.audit.evidence import Family, Trial
from collbench.audit.groups import Families, slow_groups
from collbench.audit.pairs import Endpoint, PairAnalysis
from collbench.audit.references import Thresholds
from collbench.audit.stages import Stage, stage_of
from collbench.core.findings import Finding
from collbench.core.naming import counted, host_list, some
from collbench.core.records import FAULTS, Measurement, RankInfo

PairAnalyses = Mapping[Family, PairAnalysis[Endpoint]]

CHECK_SWITCHES = "That points to the switches: check the uplinks' oversubscription and state, ECMP hashing, and PFC"
# More slow pairs than this have a cause in common.
_MOST_LINKS = 2
_MOST_ISLANDS = 4


def is_crowded(analyses: PairAnalyses) -> bool:
    return any(analysis.fast_alone(analysis.slow_links()) for analysis in analyses.values())


def links_and_switches(
    analyses: PairAnalyses, found: Families, blamed: set[str], switches: Mapping[str, str], thresholds: Thresholds
) -> Iterator[Finding]:
    slow: dict[tuple[str, str], tuple[PairAnalysis[Endpoint], Trial]] = {}
    failed: dict[tuple[str, str], Trial] = {}
    for analysis in analyses.values():
        slow |= {(a[0], b[0]): (analysis, tried[0]) for (a, b), tried in analysis.slow_links().items()}
        failed |= {(a[0], b[0]): trial for (a, b), trial in analysis.failed_pairs().items()}
    on_rails = (each for family, each in analyses.items() if family.op == "all_reduce" and family.ranks_per_node == 1)
    levels = next((analysis.levels for analysis in on_rails), {})
    culprits = [{*pair} for pair in [*slow, *failed]] if len(slow | failed) <= _MOST_LINKS else []
    groups = [
        each
        for each in slow_groups(found, levels, thresholds)
        if blamed.isdisjoint(each[1].row.hosts) and not any(pair <= {*each[1].row.hosts} for pair in culprits)
    ]
    evidence, hosts = [], set()
    if slow and (len(slow) > _MOST_LINKS or groups or is_crowded(analyses)):
        evidence.append(_slow_pairs(slow, switches, thresholds))
        hosts, slow = {host for pair in slow for host in pair}, {}
    if groups:
        family, trial, reference = min(groups, key=lambda each: (each[0].nodes, each[1].rate))
        where = f"{family.op} on {family.nodes} nodes ({host_list(trial.row.hosts)})"
        outcome = against(trial, reference)
        evidence.append(f"{where} {outcome}, though no node is at fault by itself")
        hosts.update(host for _, trial, _ in groups for host in trial.row.hosts)
    if failed and (evidence or len(failed) > _MOST_LINKS):
        listed = some((f"{first} with {second}" for first, second in sorted(failed)))
        evidence.append(
            f"{counted(len(failed), 'pair')} failed outright, though their nodes work with others: {listed}"
        )
        hosts, failed = hosts | {host for pair in failed for host in pair}, {}
    if evidence:
        yield Finding("fabric", sorted(hosts), "fault", f"{'. '.join(evidence)}. {CHECK_SWITCHES}")
    for pair in sorted(slow.keys() | failed.keys()):
        if pair in failed:
            outcome = f"failed ({failed[pair].row.reason})"
        else:
            analysis, trial = slow[pair]
            outcome = f"{against(trial, analysis.levels[trial.rail])} (threshold {thresholds.confirmed:.0%})"
        text = f"{pair[0]} with {pair[1]} {outcome}, though each is fast with others. Check the route between them"
        yield Finding("link", list(pair), "fault", text)


def nvlink_domains(found: Families, blamed: set[str], thresholds: Thresholds) -> Iterator[Finding]:
    for _, trial, reference in slow_groups(found, {}, thresholds):
        if blamed.isdisjoint(trial.row.hosts):
            outcome = against(trial, reference)
            text = f"all_reduce in the NVLink domain {host_list(trial.row.hosts)} {outcome}. Check its NVLink switches"
            yield Finding("fabric", trial.row.hosts, "fault", text)


def blames_its_suspects(row: Measurement, rank_infos: Sequence[RankInfo]) -> bool:
    """Where IBGDA cannot start, NVSHMEM ends the worker. So the first to end in that stage may be on a good node."""
    return any(stage_of(row) is not Stage.GPU_RDMA or rank_infos[rank].problem for rank in row.suspects or ())


def special_paths(rows: Sequence[Measurement], rank_infos: Sequence[RankInfo]) -> Iterator[Finding]:
    """The stages that ask only whether a path works."""
    for stage, what, advice in (
        (
            Stage.ACROSS_RAILS,
            "rails cannot reach each other",
            "Check the routes and the spine between the rails' switches",
        ),
        (
            Stage.GPU_RDMA,
            "a DeepEP dispatch between nodes fails",
            "Check IBGDA or GIN: the driver's options, and gdrcopy",
        ),
    ):
        bad = [
            row
            for row in rows
            if stage_of(row) is stage and row.status in FAULTS and not blames_its_suspects(row, rank_infos)
        ]
        if bad:
            hosts = sorted({host for row in bad for host in row.hosts})
            yield Finding("fabric", hosts, "fault", f"{what} on {host_list(hosts)}: {bad[0].reason}. {advice}")


def _slow_pairs(
    slow: Mapping[tuple[str, str], tuple[PairAnalysis[Endpoint], Trial]],
    switches: Mapping[str, str],
    thresholds: Thresholds,
) -> str:
    analysis, example = next(iter(slow.values()))
    reached = statistics.median(trial.rate for each, trial in slow.values() if each is analysis)
    text = (
        f"{counted(len(slow), 'pair')} of good nodes reach {rate(reached)} in {example.row.op}, against the usual "
        f"{rate(analysis.levels[example.rail])} (threshold {thresholds.confirmed:.0%})"
    )
    if alone := analysis.fast_alone(analysis.slow_links()):
        text += f", and only under load: alone, {' with '.join(alone[0].row.hosts)} reaches {rate(alone[0].rate)}"
    if crossed := {" to ".join(sorted({switches[a], switches[b]})) for a, b in slow if a in switches and b in switches}:
        text += f". Their switches: {some(sorted(crossed))}"
    islands = _islands(analysis)
    if 1 < len({*islands.values()}) <= _MOST_ISLANDS and all(islands.get(a) != islands.get(b) for a, b in slow):
        members = defaultdict(list)
        for host, island in sorted(islands.items()):
            members[island].append(host)
        text += f". Traffic is fast inside, and slow between, {' and '.join(map(host_list, members.values()))}"
    return text


def _islands(analysis: PairAnalysis[Endpoint]) -> dict[str, str]:
    """The sets of hosts that fast pairs join, each named by one member."""
    neighbours = defaultdict(set)
    for (first, second), tried in analysis.by_pair.items():
        if not any(map(analysis.is_slow, tried)) and not all(map(analysis.ran_alone, tried)):
            neighbours[first[0]].add(second[0])
            neighbours[second[0]].add(first[0])
    islands: dict[str, str] = {}
    for start in list(neighbours):
        queue = [start]
        while queue:
            if (host := queue.pop()) not in islands:
                islands[host] = start
                queue += neighbours[host]
    return islands
