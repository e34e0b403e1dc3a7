"""`collbench doctor`: the host checks, and nothing more."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial

from collbench.audit.endpoints import dropped_out
from collbench.backends.base import Backend
from collbench.core.findings import Finding, HostReport
from collbench.core.terminal import print_json
from collbench.hosts.report import print_hosts
from collbench.plans.benchmark import Allocation, Benchmark, Plan, Report
from collbench.results.journal import Run


class DoctorBenchmark(Benchmark):
    checks_hosts = True

    def validate(self, world: int, backend: Backend | None) -> None:
        """Any world will do."""

    def plan(self, allocation: Allocation) -> Plan:
        return Plan.fixed([])

    def report(self, run: Run) -> Report:
        reports = {name: host.report for name, host in run.info.hosts.items() if host.report}
        return report_on(reports, [*dropped_out([], run.info.seats), *run.info.host_findings])


def report_on(reports: Mapping[str, HostReport], findings: list[Finding]) -> Report:
    return Report(int(any(finding.severity == "fault" for finding in findings)), partial(_show, reports, findings))


def _show(reports: Mapping[str, HostReport], findings: list[Finding], as_json: bool) -> None:
    if as_json:
        print_json({"hosts": reports, "findings": [asdict(finding) for finding in findings]})
    else:
        print_hosts(reports, findings)
