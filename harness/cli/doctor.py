"""collbench doctor"""

import os
from typing import Any

import click

from collbench.audit.doctor import DoctorBenchmark, report_on
from collbench.cli import options
from collbench.cli.config import config_option
from collbench.cli.help import Command
from collbench.cli.measuring import measure
from collbench.core.errors import UsageError
from collbench.hosts.comparison import host_findings
from collbench.hosts.inspection import inspect_host
from collbench.launchers.identity import Identity, identify, node_name
from collbench.launchers.processes import in_child


@click.command(
    "doctor",
    cls=Command,
    examples=["collbench doctor", "srun --ntasks-per-node 1 collbench doctor"],
    reworded={
        "--timeout": "Give up on a host's checks after this long.",
        "--ranks": "Under a launcher: the number of ranks that it must have started.",
        "--share-device": "It has no effect, since nothing is measured.",
        "--setup-timeout": "Under a launcher: the time allowed for every host to join.  [default: twice --timeout]",
        "--out": "Under a launcher: the history in which the hosts' reports are stored as a run.",
    },
)
@options.launch_options()
@config_option
def command(**given: Any) -> None:
    """Check this host, or under a launcher every host, and name the odd one out. It measures nothing."""
    if _launched():
        measure(DoctorBenchmark(), given, backend="gloo")
    # A wedged GPU can hang its driver's calls.
    reports = {node_name(os.environ): in_child(inspect_host, "checking this host", given["timeout_seconds"])}
    report = report_on(reports, host_findings(reports))
    report.show(given["json"])
    raise SystemExit(report.exit_code)


def _launched() -> Identity | None:
    """A world of 1 measures no link, but has a host to check."""
    try:
        return identify(os.environ, None)
    except UsageError:
        return identify(os.environ, 1)
