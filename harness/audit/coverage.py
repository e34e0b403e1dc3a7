"""What a verdict does not cover, and which of that keeps it from being a pass."""

from collections import Counter
from collections.abc import Iterator

from collbench.audit.evidence import Evidence
from collbench.audit.trials import Scale, Trial
from collbench.audit.wording import finding, where
from collbench.core.findings import Finding
from collbench.core.grouping import grouped
from collbench.core.naming import counted, host_list, some, spans
from collbench.core.records import FAULTS, Measurement, RankInfo
from collbench.core.stages import Stage, stage_of
from collbench.core.units import format_size
from collbench.hosts.checks import nccl_features
from collbench.results.expectations.expectations import nic_names
from collbench.results.expectations.hardware import HostKind
from collbench.results.expectations.reference import ANOTHER_WAY, Basis
from collbench.results.journal import Run


def lacking_ranks(rank_infos: list[RankInfo], kinds: dict[str, HostKind]) -> dict[str, int]:
    """The hosts that brought fewer ranks than half of their kind did, each with its count."""
    counts = Counter(str(each.host) for each in rank_infos if each.host)
    whole = Counter(kinds[host] for host, count in counts.items() if count >= kinds[host].ranks)
    hosts = Counter(kinds.values())
    return {
        host: count
        for host, count in counts.items()
        if count < kinds[host].ranks and 2 * whole[kinds[host]] >= hosts[kinds[host]]
    }


class Coverage:
    def __init__(self, run: Run, evidence: Evidence, asked: set[str]) -> None:
        """`asked` are the hosts that the verdict is about."""
        self._run, self._evidence, self._asked = run, evidence, asked
        self.is_audit = any(row.stage for row in run.measurements) or bool(run.info.verdict)
        self._seats = [each for each in run.info.seats if each.host in asked and not each.problem]
        self._ran = [trial for cohort in evidence.cohorts() for trial in cohort.trials if trial.rate]
        self.measured = {host for trial in self._ran for host in trial.row.hosts}
        self.doubted: set[str] = set()  # filled in by `doubts`

    def findings(self) -> Iterator[Finding]:
        if not self.is_audit:
            return
        kinds = self._evidence.expectations.kinds
        twice = Counter((each.host, each.local_rank) for each in self._seats if each.local_rank is not None)
        for host in sorted({str(host) for (host, _), count in twice.items() if count > 1}):
            ranks = spans(each.rank for each in self._seats if each.host == host)
            headline = f"Two hosts are named {host}: ranks {ranks} repeat a local rank, and not all were measured"
            yield finding("node", [host], headline, "Give each host a name of its own")
        for host, count in lacking_ranks(self._run.info.seats, kinds).items():
            if host in self._asked:
                headline = f"{host} brought {counted(count, 'rank')}, where hosts like it have {kinds[host].ranks}"
                yield finding("node", [host], headline, "Check that it sees all of its GPUs, and how it was launched")

    def doubts(self, explained: set[str], has_faults: bool) -> Iterator[str]:
        """`explained` hosts have a finding already."""
        rows = self._run.measurements
        if self._run.info.state != "complete":
            self.doubted |= self._asked
            yield "the run did not reach its end"
        if any(row.shared_device for row in rows):
            yield "ranks shared a GPU, so no link was measured"
        elif skipped := next((row for row in self._skipped() if stage_of(row) is Stage.PAIRS), None):
            yield f"some pairs were not measured: {skipped.reason}"
        elif not has_faults:
            yield from self._without_a_reference(explained)
        references = self._evidence.references
        compared = (each for trial in self._ran if trial.scale is not Scale.SMALL for each in trial.standard.outside)
        if references.baseline and not any(each.basis is Basis.BASELINE for each in compared):
            yield "the baseline has no measurement of the same op, backend, size and group shape"
        if self.is_audit:
            for hosts, text in self._unmeasured(explained):
                self.doubted |= hosts
                yield text

    def not_covered(self) -> Iterator[str]:
        run, hosts = self._run, len(self._asked)
        tried = {
            frozenset(trial.row.hosts) for _, each in self._evidence.pairs() for trial, *_ in each.by_pair.values()
        }
        if (possible := hosts * (hosts - 1) // 2) > len(tried):
            untried = possible - len(tried)
            yield f"{untried:,} of {possible:,} node pairs ({untried / possible:.0%}) were never tried"
        if hosts > 1:
            yield from self._gpu_rdma()
        skipped = {row.stage: row for row in self._skipped() if stage_of(row) not in (Stage.GPU_RDMA, Stage.WIRE)}
        for stage, row in skipped.items():
            yield f"{row.op} in {f'the stage {stage!r}' if stage else row.group}, which was skipped: {row.reason}"
        has_whole_nodes = self.is_audit and hosts > 1 and any(each.local_rank for each in self._seats)
        if has_whole_nodes and not any(map(self._evidence.has, (Stage.WHOLE_PAIRS, Stage.ALL_RANKS))):
            yield "traffic over whole nodes, which needs two sound nodes on sound rails"
        yield from self._not_judged()
        by_op = grouped((row for row in run.measurements if row.status == "ok" and not row.stage), lambda row: row.op)
        if unchecked := [op for op, rows in by_op.items() if all(row.wrong_elements is None for row in rows)]:
            yield f"the data of {some(unchecked)}, of which the run records no check"
        if not self.is_audit and run.info.launcher != "import":
            yield from (text for _, text in self._unused_devices(set()))
        if not any(stage_of(row) is Stage.SOAK for row in run.measurements):
            yield "faults that come and go, which need --duration"
        reports = [host.report for host in run.info.hosts.values() if host.report]
        unread = dict.fromkeys(
            each["name"] for report in reports for each in report["checks"] if each["status"] == "not checked"
        )
        if unread or not reports:
            yield f"host checks that could not be read: {some(unread)}" if reports else "host checks"
        yield from self._nccl_features()
        yield from self._unused_interfaces()

    def _without_a_reference(self, explained: set[str]) -> Iterator[str]:
        """Peers alone never give a pass. A host that has sent through its NICs must be cleared there."""
        large = [trial for trial in self._ran if trial.scale is not Scale.SMALL]
        between = {each for trial in self._ran if _is_between(trial) for each in _subjects(trial)}
        cleared = {
            each
            for trial in filter(_is_cleared, large)
            for each in _subjects(trial)
            if _is_between(trial) or each not in between
        }
        settled = cleared | explained
        left = [trial for trial in self._ran if not settled.issuperset(_subjects(trial))]
        if left or not self._ran:
            trial = max(
                left,
                key=lambda each: (_is_between(each), bool(each.standard.outside), each.row.size_bytes),
                default=None,
            )
            why = _why_not_cleared(trial) if trial else "it holds no bandwidth that could be judged"
            hosts = {host for each in left for host in each.row.hosts} - cleared
            subject = f"{where(hosts)} could" if cleared else "the nodes could all"
            yield f"{subject} be slow, since {why}"
        elif unsettled := self._unsettled_inside(explained):
            hosts = {trial.row.hosts[0] for trial in unsettled}
            self.doubted |= hosts
            yield f"{where(hosts)} could be slow inside, since {_why_not_cleared(unsettled[0])}"
        elif narrow := self._narrow_inside():
            yield (
                f"{where(narrow)} reach less inside than their NICs carry, as PCIe GPUs do, and as GPUs do whose "
                "NVLink is off: pass --baseline RUN, or set node_gb_per_s in --thresholds"
            )

    def _unsettled_inside(self, explained: set[str]) -> list[Trial]:
        """Of hosts that have a reference inside, and neither meet it nor fall below its floor."""
        inside = [trial for trial in self._ran if trial.stage is Stage.INSIDE_NODES and trial.standard.outside]
        settled = explained | {trial.row.hosts[0] for trial in inside if _is_cleared(trial)}
        return [trial for trial in inside if trial.row.hosts[0] not in settled]

    def _narrow_inside(self) -> set[str]:
        """Hosts whose whole-node figures were held to their inside, which nothing vouches for."""
        lowered = {
            host
            for cohort in self._evidence.cohorts(Stage.WHOLE_PAIRS)
            for trial in cohort.trials
            if any(
                each.basis is Basis.LINKS and each not in trial.expectation.references
                for each in trial.standard.outside
            )
            for host in trial.row.hosts
        }
        inside = (trial for trial in self._ran if trial.stage is Stage.INSIDE_NODES and trial.standard.outside)
        return lowered - {host for trial in inside for host in trial.row.hosts}

    def _unmeasured(self, explained: set[str]) -> Iterator[tuple[set[str], str]]:
        yield from self._unused_devices(explained)
        kinds, counts = self._evidence.expectations.kinds, Counter(str(each.host) for each in self._seats)
        if fewer := {host for host, count in counts.items() if count < kinds[host].ranks} - explained:
            yield fewer, f"{where(fewer)} brought fewer ranks than other hosts of their kind"
        rows = (row for row in self._run.measurements if row.status == "ok")
        ranks = {rank for row in rows for rank in row.ranks}
        idle = [each for each in self._seats if each.rank not in ranks and each.host not in explained]
        if idle and self._run.info.state == "complete":
            hosts = {str(each.host) for each in idle}
            yield hosts, f"{counted(len(idle), 'rank')} on {where(hosts)} took part in no measurement"

    def _unused_devices(self, explained: set[str]) -> Iterator[tuple[set[str], str]]:
        unused = {
            str(host): (len(own), visible)
            for host, own in grouped(self._seats, lambda each: each.host).items()
            if len(own) < (visible := max(each.visible_devices or 0 for each in own)) and host not in explained
        }
        for (ranks, visible), hosts in grouped(unused, unused.__getitem__).items():
            yield (
                set(hosts),
                f"{visible - ranks} of the {visible} devices of {where(hosts)} had no rank: start one for each",
            )

    def _not_judged(self) -> Iterator[str]:
        reasons: dict[str, dict[str, None]] = {}
        for (op, place), why in self._evidence.left_out.items():
            if place != Stage.WIRE.value:
                reasons.setdefault(f"is not judged, since {why}", {})[f"{op} on {place}"] = None
        for cohort in self._evidence.cohorts():
            ran = [trial for trial in cohort.trials if trial.rate]
            for trial in {(each.standard.outside, each.expectation, _is_cleared(each)): each for each in ran}.values():
                is_held = _is_cleared(trial) or trial.is_slow or (cohort.base and cohort.stage in _HELD_TO_PAIRS)
                if is_held:
                    continue
                has_peers = trial.expectation.on_links and len({tuple(each.row.ranks) for each in ran[:64]}) > 1
                how = "judged only against its peers" if has_peers else "not judged"
                is_last = not trial.sweep or trial.row.size_bytes == max(each.row.size_bytes for each in trial.sweep)
                if is_last:
                    what = f"{trial.row.op} of {format_size(trial.row.size_bytes)} {cohort.family.shape}"
                    reasons.setdefault(f"is {how}, since {_why_not_cleared(trial)}", {})[what] = None
                else:
                    reasons.setdefault(f"at smaller sizes is {how}: pass --baseline RUN", {})[trial.row.op] = None
        yield from (f"the speed of {some(things)} {why}" for why, things in reasons.items())
        kinds = self._evidence.expectations.kinds
        for kind, hosts in grouped(kinds, kinds.__getitem__).items():
            if self.is_audit and len(hosts) == 1 < len(kinds):
                yield f"whether {hosts[0]} ({kind.name}) is faster than its partners, none of which is of its kind"

    def _skipped(self) -> Iterator[Measurement]:
        """Not the cases that follow their own group's fault."""
        rows = self._run.measurements
        failed = {(row.round, row.group_index) for row in rows if row.status in FAULTS and row.stage}
        return (row for row in rows if row.status == "skipped" and (row.round, row.group_index) not in failed)

    def _gpu_rdma(self) -> Iterator[str]:
        rows = [row for row in self._run.measurements if stage_of(row) is Stage.GPU_RDMA]
        if not rows:
            yield f"{Stage.GPU_RDMA.value}, which needs DeepEP and an audit on NCCL that finds two healthy nodes"
        failed = {host for row in rows if row.status in FAULTS for host in row.hosts}
        skipped = (row for row in rows if row.status == "skipped" and failed.isdisjoint(row.hosts))
        for reason, alike in grouped(skipped, lambda row: row.reason).items():
            yield f"{Stage.GPU_RDMA.value} on {host_list(host for row in alike for host in row.hosts)}: {reason}"

    def _nccl_features(self) -> Iterator[str]:
        said = [
            (check["detail"], name)
            for name, host in self._run.info.hosts.items()
            for check in (host.report["checks"] if host.report else ())
            if check["name"] == nccl_features.NAME and check["status"] == "ok"
        ]
        for detail, alike in grouped(said, lambda each: each[0]).items():
            yield f"the speed of the features that NCCL reports on {host_list(name for _, name in alike)}: {detail}"

    def _unused_interfaces(self) -> Iterator[str]:
        """Where ranks were told which interfaces to use."""
        told = grouped((each for each in self._seats if each.nic and not each.device_uuid), lambda each: str(each.host))
        spare = set()
        for name, own in told.items():
            used = {nic for each in own for nic in nic_names(each.nic)}
            report = host.report if (host := self._run.info.hosts.get(name)) else None
            active = {nic.get("interface") for nic in report["nics"] if nic.get("active")} if report else set()
            spare |= {str(each) for each in active - used - {None}}
        if spare:
            yield f"active interfaces that no rank used: {some(sorted(spare))}"


_HELD_TO_PAIRS = (Stage.BLOCKS, Stage.ACROSS_RAILS)


def _is_between(trial: Trial) -> bool:
    return len(trial.row.hosts) != 1 and trial.row.hosts_per_group != 1


def _subjects(trial: Trial) -> list[str]:
    return trial.row.hosts or [f"job {trial.row.group_index}"]


def _is_cleared(trial: Trial) -> bool:
    ratio = trial.expectation.oversubscription
    return any(each.clears(trial.rate) or each.clears(trial.rate * ratio) for each in trial.standard.outside)


def _why_not_cleared(trial: Trial) -> str:
    for each in trial.standard.outside:
        share = trial.rate / each.gb_per_s
        if share > each.most:
            return f"they reach {share:.1f} times {each.source}. {ANOTHER_WAY}"
        if trial.scale is Scale.LARGEST and share >= each.floor:
            return f"{share:.0%} of {each.source} settles nothing for this size and hardware: pass --baseline RUN"
    if trial.expectation.references:
        return "its size is too small to be held to a reference: measure a larger one, or pass --baseline RUN"
    return trial.expectation.lacking or ""
