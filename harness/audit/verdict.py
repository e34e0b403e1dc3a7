"""The verdict: a function of a run's stored measurements and its references, and of nothing else."""

from collections.abc import Iterator
from dataclasses import asdict, replace

from collbench.audit import endpoints, fabric, levels, own_nics, soak
from collbench.audit.evidence import Family, families
from collbench.audit.groups import Families
from collbench.audit.pairs import PairAnalysis, endpoints_of
from collbench.audit.references import References, Thresholds
from collbench.audit.stages import Stage, is_on_rail, stage_of
from collbench.core.errors import UsageError
from collbench.core.findings import Finding, Verdict
from collbench.core.grouping import grouped
from collbench.core.naming import host_list, some
from collbench.core.records import FAULTS
from collbench.results.journal import Run


def baseline_of(run: Run) -> dict[Family, float]:
    return levels.family_levels(_judged_families(run), run.info.seats, Thresholds())


def judge(run: Run, references: References) -> Verdict:
    info, rows, limits = run.info, run.measurements, references.thresholds
    hosts = sorted(
        {
            *info.hosts,
            *(rank_info.host for rank_info in info.seats if rank_info.host),
            *(h for row in rows for h in row.hosts),
        }
    )
    found = _judged_families(run)
    analyses = {
        family: PairAnalysis(trials, endpoints_of, limits) for family, trials in found.items() if family.nodes == 2
    }
    crowded = fabric.is_crowded(analyses)
    doubts = []

    blaming = [row for row in rows if fabric.blames_its_suspects(row, info.seats)]
    dropped = list(endpoints.dropped_out(blaming, info.seats))
    heard = {rank_info.host for rank_info in info.seats if not rank_info.problem}
    if len(heard) == 1 and len(hosts) > 2:
        doubts.append(f"{some(map(str, heard))} heard from no other node, so it may be the one that is cut off")
        dropped = [replace(finding, severity="warning") for finding in dropped]
    findings = _one_for_each_node(
        [
            *dropped,
            *endpoints.inside_nodes(found, rows, info.seats, limits),
            *endpoints.slow_endpoints(analyses, crowded, limits),
        ]
    )
    blamed = {host for finding in findings for host in finding.hosts}
    switches = {name: host.switch for name, host in info.hosts.items() if host.switch}
    findings += fabric.links_and_switches(analyses, found, blamed, switches, limits)
    domains = families((row for row in rows if stage_of(row) is Stage.NVLINK_DOMAINS), info.seats)
    findings += fabric.nvlink_domains(domains, blamed, limits)
    findings += fabric.special_paths(rows, info.seats)
    held = list(levels.reference_checks(found, analyses, info.seats, references))
    # Where the fabric is at fault, that explains a shortfall among many nodes.
    explained = any(finding.kind == "fabric" for finding in findings)
    even = [each for each in held if each.rail is not None or not explained]
    findings += levels.evenly_short(even, analyses, [host for host in hosts if host not in blamed], limits)
    soaked = [
        trial
        for trials in families((r for r in rows if stage_of(r) is Stage.SOAK), info.seats).values()
        for trial in trials
    ]
    findings += soak.dips(soaked, next((analysis.levels for analysis in analyses.values()), {}), limits)
    findings += _unexplained_faults(run, findings)
    findings = _with_host_checks(findings, info.host_findings)

    unsettled = endpoints.unsettled(analyses, crowded) - blamed
    doubts += _doubts(run, references, held, unsettled, len(hosts))
    doubts += own_nics.doubts(run)
    faults = [finding for finding in findings if finding.severity == "fault"]
    bad = {host for finding in faults if finding.kind in ("node", "nic") for host in finding.hosts}
    tried = {host for trials in found.values() for trial in trials if trial.rate for host in trial.row.hosts}
    shared = {host for finding in faults if finding.kind in ("link", "cluster") for host in finding.hosts}
    return Verdict(
        verdict="fail" if faults else "inconclusive" if doubts else "pass",
        rounds=len({row.round for row in rows} - {None}),
        findings=sorted(findings, key=lambda finding: finding.severity),
        doubts=doubts,
        not_covered=[*_not_covered(run, analyses, len(hosts)), *own_nics.not_covered(run)],
        held_to=list(dict.fromkeys(map(str, held))),
        worst_interval=soak.worst_interval(soaked),
        good_hosts=host_list(tried - bad - unsettled - shared - own_nics.strayed_hosts(run)),
        bad_hosts=host_list(bad),
        link_gb_per_s=references.link_gb_per_s,
        baseline={family.key: level for family, level in references.baseline.items()},
        thresholds=asdict(limits),
    )


def _judged_families(run: Run) -> Families:
    _require_rank_infos(run)
    # Their rows are no figures of the network.
    apart = (Stage.SOAK, Stage.ACROSS_RAILS, Stage.GPU_RDMA, Stage.GPU_PAIRS, Stage.NVLINK_DOMAINS)
    return families((row for row in run.measurements if stage_of(row) not in apart), run.info.seats)


def _require_rank_infos(run: Run) -> None:
    """A rank's entry says which host and rail are to blame."""
    rank_infos = run.info.seats
    if [rank_info.rank for rank_info in rank_infos] != list(range(len(rank_infos))):
        raise UsageError(f"{run.path} is damaged: `seats` does not list each rank once, in order")
    for row in run.measurements:
        own = row.source == "collbench"
        named = [*(row.ranks if own or is_on_rail(row) else ()), *(row.suspects or ())]
        if (
            max(named, default=-1) >= len(rank_infos)
            or (own and not row.ranks)
            or len(row.nics or row.hosts) < len(row.hosts)
        ):
            raise UsageError(
                f"{run.path} is damaged: a row of {row.op} names ranks or hosts that `seats` does not list"
            )


def _one_for_each_node(findings: list[Finding]) -> list[Finding]:
    """A node that is at fault as a whole needs no second finding."""
    first = {tuple(finding.hosts): finding for finding in reversed(findings) if finding.kind == "node"}
    return [finding for finding in findings if first.get(tuple(finding.hosts), finding) is finding]


def _unexplained_faults(run: Run, findings: list[Finding]) -> Iterator[Finding]:
    """No run passes with a failed case, whichever rule missed it."""
    named = {host for finding in findings for host in finding.hosts}
    left = [
        row for row in run.measurements if row.status in FAULTS and not row.suspects and named.isdisjoint(row.hosts)
    ]
    if left:
        hosts = sorted({host for row in left for host in row.hosts})
        text = f"{left[0].op} on {host_list(left[0].hosts) or 'unknown hosts'} did not end well: {left[0].reason}"
        yield Finding("node" if len(hosts) == 1 else "link" if len(hosts) == 2 else "fabric", hosts, "fault", text)


def _with_host_checks(measured: list[Finding], checked: list[Finding]) -> list[Finding]:
    """What a host check found on a node that measured badly is that finding's likely cause."""
    by_host = {finding.hosts[0]: finding for finding in measured if finding.kind in ("node", "nic") and finding.hosts}
    apart = []
    for finding in checked:
        if len(finding.hosts) == 1 and finding.hosts[0] in by_host:
            by_host[finding.hosts[0]].message += f". Its host checks say: {finding.message}"
        else:
            apart.append(finding)
    return measured + apart


def _doubts(
    run: Run, references: References, held: list[levels.ReferenceCheck], unsettled: set[str], hosts: int
) -> Iterator[str]:
    if run.info.state != "complete":
        yield "the run did not reach its end"
    if any(row.shared_device for row in run.measurements):
        yield "ranks shared a GPU, so no link was measured"
    elif skipped := next(
        (row for row in run.measurements if row.status == "skipped" and stage_of(row) is Stage.PAIRS), None
    ):
        yield f"some pairs were not measured: {skipped.reason}"
    elif not any(each.between_nodes == (hosts > 1) for each in held):
        if (
            hosts < 2
            and run.info.launcher != "import"
            and not any(rank_info.device_uuid for rank_info in run.info.seats)
        ):
            yield "speed inside a node is not judged on CPUs: audit two nodes or more"
        elif hosts < 2:
            yield "one node has no peers: pass --baseline RUN, or set node_gb_per_s in --thresholds"
        elif references.link_gb_per_s:
            yield "only a large all_reduce with one rank on each node can be held to the link rate: pass --baseline RUN"
        else:
            yield "the nodes could all be slow alike: pass --link-rate (such as 400Gbit) or --baseline RUN"
    if references.baseline and not any(each.is_of_baseline for each in held):
        yield "the baseline has no measurement of the same op, backend, size and group shape"
    if unsettled:
        yield f"{host_list(unsettled)} never ran at full speed, but met too few good partners: try --exhaustive"


def _gpu_rdma_not_covered(run: Run) -> Iterator[str]:
    rows = [row for row in run.measurements if stage_of(row) is Stage.GPU_RDMA]
    if not rows:
        yield f"{Stage.GPU_RDMA.value}, which needs DeepEP and an audit on NCCL that finds two healthy nodes"
    failed = {host for row in rows if row.status in FAULTS for host in row.hosts}
    skipped = (row for row in rows if row.status == "skipped" and failed.isdisjoint(row.hosts))
    for reason, alike in grouped(skipped, lambda row: row.reason).items():
        yield f"{Stage.GPU_RDMA.value} on {host_list(host for row in alike for host in row.hosts)}: {reason}"


def _not_covered(run: Run, analyses: fabric.PairAnalyses, hosts: int) -> Iterator[str]:
    tried = {(first[0], second[0]) for analysis in analyses.values() for first, second in analysis.by_pair}
    if (possible := hosts * (hosts - 1) // 2) > len(tried):
        yield f"{possible - len(tried):,} of {possible:,} node pairs ({1 - len(tried) / possible:.0%}) were never tried"
    if hosts > 1:
        yield from _gpu_rdma_not_covered(run)
    skipped = {
        row.stage: row for row in run.measurements if row.status == "skipped" and stage_of(row) is not Stage.GPU_RDMA
    }
    for stage, row in skipped.items():
        yield f"{row.op} in {f'the stage {stage!r}' if stage else row.group}, which was skipped: {row.reason}"
    if not any(stage_of(row) is Stage.SOAK for row in run.measurements):
        yield "faults that come and go, which need --duration"
    reports = [host.report for host in run.info.hosts.values() if host.report]
    unread = dict.fromkeys(
        each["name"] for report in reports for each in report["checks"] if each["status"] == "not checked"
    )
    if unread or not reports:
        yield f"host checks that could not be read: {some(unread)}" if reports else "host checks"
