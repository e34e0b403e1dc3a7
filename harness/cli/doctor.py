"""collbench doctor"""

import os
import socket
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

from collbench.audit.endpoints import dropped_out
from collbench.backends.catalog import Backend
from collbench.cli import options
from collbench.cli.config import config_option
from collbench.core.errors import UsageError
from collbench.core.findings import Finding
from collbench.core.records import Host
from collbench.core.terminal import print_json
from collbench.hosts.comparison import host_findings
from collbench.hosts.inspection import host_report, inspect_host, read_host
from collbench.hosts.report import print_hosts
from collbench.hosts.topology import switch_from_environment
from collbench.launchers.identity import Identity, identify
from collbench.launchers.processes import in_child
from collbench.plans.benchmark import Mission
from collbench.plans.rounds import Planner
from collbench.results.journal import Run
from collbench.runtime.launch import launch


@click.command("doctor")
@options.launch_options()
@config_option
def command(**given: Any) -> None:
    """Check this host, or under a launcher every host, and name the odd one out. It measures nothing."""
    if _launched():
        launch(options.job_options(given | {"backend": "gloo"}), HostChecks(), options.as_settings(given))
    # A wedged GPU can hang its driver's calls.
    reports = {socket.gethostname(): in_child(inspect_host, "checking this host", given["timeout_seconds"])}
    findings = host_findings(reports)
    _present(reports, findings, given["json"])
    raise SystemExit(_exit_code(findings))


class HostChecks(Mission):
    def probe(self) -> dict[str, Any]:
        identity = _launched()
        if identity and identity.local_rank:  # its launcher may show it a GPU that the first rank cannot see
            return {"reading": read_host(first=False)}
        return {"reading": read_host(), "switch": switch_from_environment(os.environ)}

    def settle(self, world: int, backend: Backend | None, installed: list[dict[str, Any]]) -> None:
        """Any world will do."""

    def hear_hosts(self, run: Run, probes: dict[str, list[dict[str, Any]]]) -> None:
        for name, heard in probes.items():
            if first := next((each for each in heard if "switch" in each), None):
                host = run.info.hosts.setdefault(name, Host(versions={}, environment={}, rdma_nics=[]))
                host.report = host_report([each["reading"] for each in heard if "reading" in each])
                host.switch = first["switch"]
        run.info.host_findings = host_findings(_reports(run))

    def planner(self, run: Run, warn: Callable[[str], None]) -> Planner:
        return self.in_turn([])

    def present(self, run: Run, as_json: bool) -> None:
        _present(_reports(run), self._findings(run), as_json)

    def exit_code(self, run: Run) -> int:
        return _exit_code(self._findings(run))

    def _findings(self, run: Run) -> list[Finding]:
        return [*dropped_out([], run.info.seats), *run.info.host_findings]


def _launched() -> Identity | None:
    """A world of 1 measures no link, but has a host to check."""
    try:
        return identify(os.environ, None)
    except UsageError:
        return identify(os.environ, 1)


def _reports(run: Run) -> dict[str, Any]:
    return {name: host.report for name, host in run.info.hosts.items() if host.report}


def _present(reports: dict[str, Any], findings: list[Finding], as_json: bool) -> None:
    if as_json:
        print_json({"hosts": reports, "findings": [asdict(finding) for finding in findings]})
    else:
        print_hosts(reports, findings)


def _exit_code(findings: list[Finding]) -> int:
    return int(any(finding.severity == "fault" for finding in findings))
