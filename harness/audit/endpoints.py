"""Findings about single nodes, NICs and GPUs."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from collbench.audit.evidence import Family, Trial, families
from collbench.audit.groups import Families, slow_inside
from collbench.audit.pairs import Endpoint, PairAnalysis
from collbench.audit.references import Thresholds
from collbench.audit.stages import Stage, stage_of
from collbench.core.findings import Finding
from collbench.core.naming import host_list, spans
from collbench.core.records import Measurement, RankInfo

_CHECK_HOST = "A fault at 2 nodes points to the host: check its PCIe links, NICs, cables and switch ports"
_CHECK_NIC = "Check that NIC's PCIe link, cable, optics and switch port"
_CHECK_FRAMES = "A hang on large messages is often an MTU that differs along the path"


def rate(gb_per_s: float) -> str:
    return f"{gb_per_s:.3g} GB/s" if gb_per_s < 100 else f"{gb_per_s:.0f} GB/s"


def against(trial: Trial, reference: float) -> str:
    return f"reaches {rate(trial.rate)} against {rate(reference)}" if trial.rate else f"failed: {trial.row.reason}"


def dropped_out(rows: Sequence[Measurement], rank_infos: Sequence[RankInfo]) -> Iterator[Finding]:
    """Nodes that never came, died or hung by themselves."""
    causes: dict[str | None, dict[int, str]] = defaultdict(dict)
    for rank_info in rank_infos:
        if rank_info.problem:
            causes[rank_info.host][rank_info.rank] = rank_info.problem
    for row in rows:
        for rank in row.suspects or ():
            causes[rank_infos[rank].host].setdefault(rank, f"ended a case: {row.reason}")
    for host, by_rank in causes.items():
        who = f"rank {spans(sorted(by_rank))}" + (f" on {host}" if host else ", whose host is unknown,")
        advice = "Check that the node is up, and its kernel log and the job's output there"
        yield Finding("node", [host] if host else [], "fault", f"{who} {next(iter(by_rank.values()))}. {advice}")


def inside_nodes(
    found: Families, rows: Sequence[Measurement], rank_infos: Sequence[RankInfo], thresholds: Thresholds
) -> Iterator[Finding]:
    gpus: dict[str, list[str]] = defaultdict(list)
    for trials in families((row for row in rows if stage_of(row) is Stage.GPU_PAIRS), rank_infos).values():
        analysis = PairAnalysis(trials, lambda trial: (min(trial.row.ranks), max(trial.row.ranks)), thresholds)
        for rank, tried in analysis.faulty.items():
            if (share := statistics.fmean(map(analysis.share, tried))) < thresholds.confirmed:
                rank_info = rank_infos[rank]
                gpu = f"GPU {rank_info.local_rank} ({rank_info.device_uuid})"
                gpus[rank_info.host or ""].append(f"{gpu} reaches {share:.0%} of other GPU pairs' bandwidth")
    slow = slow_inside(found, rank_infos, thresholds, 2)
    for host in dict.fromkeys([*slow, *gpus]):
        evidence = gpus[host]
        if host in slow:
            evidence = [f"{slow[host][0].row.op} inside {host} {against(*slow[host])}", *evidence]
        advice = "Check its NVLink or PCIe links, clocks and throttling"
        yield Finding("node", [host], "fault", f"{'; '.join(evidence)} (threshold {thresholds.peers:.0%}). {advice}")


def slow_endpoints(
    analyses: Mapping[Family, PairAnalysis[Endpoint]], crowded: bool, thresholds: Thresholds
) -> Iterator[Finding]:
    """One finding for a host whose rails are all slow, and else one for each NIC."""
    reported: set[str] = set()
    for family, analysis in analyses.items():
        rails: dict[str, set[int | None]] = defaultdict(set)
        for host, rail in analysis.proven | analysis.doubted:
            rails[host].add(rail)
        by_host: dict[str, dict[int | None, list[Trial]]] = defaultdict(dict)
        for (host, rail), tried in analysis.faulty.items():
            if host not in reported and _is_certain(analysis, tried, crowded):
                by_host[host][rail] = tried
        for host, by_rail in by_host.items():
            reported.add(host)
            # Noise may clear one rail in eight of a slow node, but a good rail is never doubted.
            if len(by_rail) >= 0.75 * len(rails[host]) and all(
                (host, rail) in analysis.doubted for rail in rails[host]
            ):
                tried = [trial for trials in by_rail.values() for trial in trials]
                subject = host + (f", on {len(by_rail)} rails," if len(by_rail) > 1 else "")
                yield Finding(
                    "node", [host], "fault", _evidence(subject, host, family, analysis, tried, thresholds, _CHECK_HOST)
                )
                continue
            by_nic: dict[object, list[int]] = defaultdict(list)
            for rail, tried in by_rail.items():
                by_nic[_nic(tried[0], host) or rail].append(rail or 0)
            for nic, users in by_nic.items():
                subject = f"{host}, local rank {spans(sorted(users))}" + (
                    f", through {nic}," if isinstance(nic, str) else ","
                )
                text = _evidence(subject, host, family, analysis, by_rail[min(users)], thresholds, _CHECK_NIC)
                yield Finding("nic", [host], "fault", text, min(users))


def unsettled(analyses: Mapping[Family, PairAnalysis[Endpoint]], crowded: bool) -> set[str]:
    """Hosts that were never fast, but cannot be blamed."""
    return {
        host
        for analysis in analyses.values()
        for host, _ in analysis.undecided
        | {end for end, tried in analysis.faulty.items() if not _is_certain(analysis, tried, crowded)}
    }


def _is_certain(analysis: PairAnalysis[Endpoint], tried: list[Trial], crowded: bool) -> bool:
    return not crowded or any(analysis.ran_alone(trial) or not trial.rate for trial in tried)


def _nic(trial: Trial, host: str) -> str | None:
    return trial.row.nics[trial.row.hosts.index(host)] if trial.row.nics else None


def _evidence(
    subject: str,
    host: str,
    family: Family,
    analysis: PairAnalysis[Endpoint],
    tried: list[Trial],
    thresholds: Thresholds,
    advice: str,
) -> str:
    partners = host_list({name for trial in tried for name in trial.row.hosts} - {host})
    witnesses = f"with {partners}, which run at full speed with others"
    if not (rates := [trial.rate for trial in tried if trial.rate]):
        hint = f". {_CHECK_FRAMES}" if tried[0].row.status == "timeout" else ""
        return f"{subject} fails {family.op} {witnesses}: {tried[0].row.reason}{hint}. {advice}"
    reached, level = statistics.median(rates), analysis.levels[tried[0].rail]
    return (
        f"{subject} reaches {rate(reached)} in {family.op} {witnesses}: {reached / level:.0%} of the usual "
        f"{rate(level)} (threshold {thresholds.peers:.0%}). {advice}"
    )
