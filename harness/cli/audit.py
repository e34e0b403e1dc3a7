"""collbench audit"""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import click

from collbench.audit.evidence import SMALLEST_JUDGED_BYTES
from collbench.audit.own_nics import OwnNics, assign_nics
from collbench.audit.planner import Audit, AuditOptions
from collbench.audit.references import References, link_rate_of_nics
from collbench.audit.traffic import DEEP_EP, call_bytes, dispatch_rounds
from collbench.audit.verdict import judge
from collbench.backends.catalog import Backend
from collbench.cli import options
from collbench.cli.config import config_option
from collbench.cli.doctor import HostChecks
from collbench.cli.references import reference_options, with_given
from collbench.cli.values import PATH, Size, seconds
from collbench.core.errors import UsageError
from collbench.core.units import format_size
from collbench.hosts.near_nics import near_nics
from collbench.hosts.topology import read_topology, site_topology
from collbench.launchers.identity import identify
from collbench.plans.rounds import Planner
from collbench.results.journal import Run
from collbench.results.reports.verdict import present_verdict
from collbench.runtime.launch import launch
from collbench.runtime.libraries import probe_libraries


@click.command("audit")
@reference_options
@click.option("--topology", type=PATH, help="Slurm's topology.yaml or topology.conf.  [default: the site's]")
@click.option("--exhaustive", is_flag=True, help="Try every pair of nodes.")
@click.option("--duration", type=seconds(0), help="Then soak the cluster for this long, such as 30m.")
@click.option("--size", type=Size(), help="Of each call.  [default: 512M on accelerators; on CPUs, by the link rate]")
@options.library_option("--backend")
@options.launch_options(timeout_seconds=30.0)
@config_option
def command(**given: Any) -> None:
    """Test the cluster in stages of 2, 4, 8... nodes, and give a verdict. Start one rank for each GPU, or NIC."""
    if given["size"] and (given["size"] < SMALLEST_JUDGED_BYTES or given["size"] % 4):
        raise UsageError(f"--size must be a multiple of 4, and at least {format_size(SMALLEST_JUDGED_BYTES)}")
    # Starting thousands of ranks takes longer than any call.
    given["setup_seconds"] = given["setup_seconds"] or 3 * given["timeout_seconds"]
    launch(options.job_options(given | {"inspects_kernels": False}), Acceptance(given), options.as_settings(given))


class Acceptance(HostChecks):
    outlives_sick_hosts = True

    def __init__(self, given: dict[str, Any]) -> None:
        self._given = given
        self._references = with_given(References(), given)
        self._switches = read_topology(given["topology"]) if given["topology"] else None

    def probe(self) -> dict[str, Any]:
        identity = identify(os.environ, self._given["ranks"])
        nics = {"rank": identity.rank, "near_nics": near_nics()} if identity else {}
        return super().probe() | probe_libraries(DEEP_EP, self._given["setup_seconds"]) | nics

    def settle(self, world: int, backend: Backend | None, installed: list[dict[str, Any]]) -> None:
        if world == 1:
            raise UsageError("a world of 1 has no link to audit: start at least 2 ranks, or run `collbench doctor`")
        self._backend, self._installed = backend, installed

    def planner(self, run: Run, warn: Callable[[str], None]) -> Planner:
        assert self._backend
        references, given = self._references, self._given
        own_nics = self._assign_nics(run)
        link = references.link_gb_per_s or link_rate_of_nics(run.info)
        self._references = replace(references, link_gb_per_s=link)
        from_tasks = {name: host.switch for name, host in run.info.hosts.items() if host.switch}
        switches = self._switches or site_topology(warn, from_tasks)
        for name, host in run.info.hosts.items():
            host.switch = switches.get(name)
        hosts = {rank_info.rank: rank_info.host for rank_info in run.info.seats}
        chosen = AuditOptions(
            given["size"] or call_bytes(self._backend, self._references),
            link,
            given["exhaustive"],
            given["duration"] or 0,
            {name: host.switch for name, host in run.info.hosts.items() if host.switch},
            self._backend.through_nics,
            partial(dispatch_rounds, self._backend.name, self._installed, hosts),
            own_nics,
        )
        return Audit(run.info.seats, chosen, references.thresholds).rounds()

    def _assign_nics(self, run: Run) -> OwnNics:
        if not (self._backend and self._backend.hold_to_nics) or len(run.info.hosts) < 2:
            return OwnNics()
        probes = {each["rank"]: each["near_nics"] for each in self._installed if "near_nics" in each}
        own_nics = assign_nics(run.info.seats, probes, self._backend.hold_to_nics)
        run.info.host_findings += own_nics.findings
        return own_nics

    def conclude(self, run: Run) -> None:
        if run.info.seats:
            run.info.verdict = judge(run, self._references)

    def present(self, run: Run, as_json: bool) -> None:
        if run.info.verdict:
            present_verdict(run.info.verdict, run, as_json)

    def exit_code(self, run: Run) -> int:
        assert run.info.verdict
        return run.info.verdict.exit_code
