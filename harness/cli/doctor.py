"""collbench doctor"""

import os
import socket
from typing import Any

import click

from collbench.audit.doctor import DoctorBenchmark, report_on
from collbench.cli import options
from collbench.cli.config import config_option
from collbench.cli.measuring import measure
from collbench.core.errors import UsageError
from collbench.hosts.comparison import host_findings
from collbench.hosts.inspection import inspect_host
from collbench.launchers.identity import Identity, identify
from collbench.launchers.processes import in_child


@click.command("doctor")
@options.launch_options()
@config_option
def command(**given: Any) -> None:
    """Check this host, or under a launcher every host, and name the odd one out. It measures nothing."""
    if _launched():
        measure(DoctorBenchmark(), given, backend="gloo")
    # A wedged GPU can hang its driver's calls.
    reports = {socket.gethostname(): in_child(inspect_host, "checking this host", given["timeout_seconds"])}
    report = report_on(reports, host_findings(reports))
    report.show(given["json"])
    raise SystemExit(report.exit_code)


def _launched() -> Identity | None:
    """A world of 1 measures no link, but has a host to check."""
    try:
        return identify(os.environ, None)
    except UsageError:
        return identify(os.environ, 1)
