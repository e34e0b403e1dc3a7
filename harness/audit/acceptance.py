"""`collbench audit`: the stages, and the verdict on them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from collbench.audit.own_nics import OwnNics, assign_nics
from collbench.audit.planner import Audit, AuditOptions
from collbench.audit.references import References, link_rate_of_nics
from collbench.audit.traffic import call_bytes, dispatch_rounds
from collbench.audit.verdict import judge
from collbench.backends.base import Backend
from collbench.backends.catalog import BACKENDS
from collbench.core.errors import UsageError
from collbench.core.records import RunInfo
from collbench.hosts.topology import site_topology
from collbench.plans.benchmark import Allocation, Benchmark, Plan, Report
from collbench.results.journal import Run
from collbench.results.reports.verdict import present_verdict


@dataclass(frozen=True)
class AuditBenchmark(Benchmark):
    references: References
    switches: Mapping[str, str] | None = None  # by host; None: the site's
    size_bytes: int | None = None
    exhaustive: bool = False
    duration_seconds: float = 0

    checks_hosts = outlives_sick_hosts = True
    dispatchers = tuple(name for backend in BACKENDS.values() for name in backend.gpu_rdma_dispatchers)

    def validate(self, world: int, backend: Backend | None) -> None:
        if world == 1:
            raise UsageError("a world of 1 has no link to audit: start at least 2 ranks, or run `collbench doctor`")

    def plan(self, allocation: Allocation) -> Plan:
        info, backend = allocation.info, allocation.backend
        own_nics = OwnNics()
        if backend.hold_to_nics and len(info.hosts) > 1:
            own_nics = assign_nics(info.seats, allocation.near_nics, backend.hold_to_nics)
            info.host_findings += own_nics.findings
        from_tasks = {name: host.switch for name, host in info.hosts.items() if host.switch}
        switches = self.switches or site_topology(allocation.warn, from_tasks)
        for name, host in info.hosts.items():
            host.switch = switches.get(name)
        references = self._references_for(info)
        options = AuditOptions(
            self.size_bytes or call_bytes(backend, references),
            references.link_gb_per_s,
            self.exhaustive,
            self.duration_seconds,
            {name: host.switch for name, host in info.hosts.items() if host.switch},
            backend.through_nics,
            partial(dispatch_rounds, allocation),
            own_nics,
        )
        return Plan(Audit(info.seats, options, references.thresholds).rounds())

    def report(self, run: Run) -> Report:
        if not run.info.seats:  # it ended before the ranks had joined
            return Report(1, lambda as_json: None)
        run.info.verdict = verdict = judge(run, self._references_for(run.info))
        return Report(verdict.exit_code, partial(present_verdict, verdict, run))

    def _references_for(self, info: RunInfo) -> References:
        return replace(self.references, link_gb_per_s=self.references.link_gb_per_s or link_rate_of_nics(info))
