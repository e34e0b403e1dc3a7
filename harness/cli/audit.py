"""collbench audit"""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from collbench.audit.acceptance import AuditBenchmark
from collbench.audit.retest import Earlier
from collbench.audit.verdict import Judgement
from collbench.cli import options
from collbench.cli.config import config_option
from collbench.cli.help import Command, section
from collbench.cli.measuring import job_of, run_and_exit
from collbench.cli.references import reference_options, with_given
from collbench.cli.stored import RUN
from collbench.cli.values import PATH, Size, seconds
from collbench.core.errors import UsageError
from collbench.core.stages import Stage, stage_of
from collbench.core.units import format_size
from collbench.hosts.topology import read_topology
from collbench.results.expectations import References
from collbench.results.expectations.expectations import SMALLEST_JUDGED_BYTES
from collbench.results.reader import read_run
from collbench.runtime.job import Job


@click.command(
    "audit",
    cls=Command,
    examples=["srun collbench audit --link-rate 400Gbit", "srun collbench audit --retest latest"],
    reworded={
        "--setup-timeout": "The time allowed to join, open a device or set up a communicator.  "
        "[default: 3 times --timeout]",
        "--json": "Print the verdict as one JSON document.",
    },
)
@section(
    "What to test",
    click.option(
        "--retest", type=RUN, metavar="RUN", help="Test only the hosts that RUN did not clear, beside good ones."
    ),
    click.option("--topology", type=PATH, help="Slurm's topology.yaml or topology.conf.  [default: the site's]"),
    click.option("--exhaustive", is_flag=True, help="Try every pair of nodes."),
    click.option("--duration", type=seconds(0), help="After the stages, soak the cluster for this long, such as 30m."),
    click.option(
        "--size",
        type=Size(),
        help="The bytes in each call.  [default: 512M on accelerators; on CPUs, by the link rate]",
    ),
)
@reference_options
@options.library_option("--backend")
@options.launch_options(timeout_seconds=45.0)  # an RDMA NIC retries for up to 35 s before NCCL names it
@config_option
def command(**given: Any) -> None:
    """Test the cluster in stages of 2, 4, 8... nodes, and give a verdict. Start one rank for each GPU, or NIC."""
    run_and_exit(audit_job(given))


def audit_job(given: dict[str, Any]) -> Job:
    if given["size"] and (given["size"] < SMALLEST_JUDGED_BYTES or given["size"] % 4):
        raise UsageError(f"--size must be a multiple of 4, and at least {format_size(SMALLEST_JUDGED_BYTES)}")
    has_own_timeout = click.get_current_context().get_parameter_source("timeout_seconds") is not ParameterSource.DEFAULT
    # Starting thousands of ranks takes longer than any call.
    given["setup_seconds"] = given["setup_seconds"] or 3 * given["timeout_seconds"]
    earlier, references = _taken_over(given["retest"], given) if given["retest"] else (None, References())
    references = with_given(references, given)
    given["link_rate"] = references.link_gb_per_s
    acceptance = AuditBenchmark(
        references,
        read_topology(given["topology"]) if given["topology"] else None,
        given["size"],
        given["exhaustive"],
        given["duration"] or 0,
        not has_own_timeout,
        earlier,
    )
    return job_of(acceptance, given, inspects_kernels=False)


def _taken_over(path: Path, given: dict[str, Any]) -> tuple[Earlier, References]:
    """A retest looks as hard as the run that found the fault. So it fills in the options that were not given."""
    run = read_run(path)
    references = References.stored_in(run.info)
    earlier = Earlier.of(Judgement(run, with_given(references, given)).hosts())
    if not earlier.doubted:
        raise UsageError(f"{path} has no bad or doubted host to test again")
    sizes = (row.size_bytes for row in run.measurements if stage_of(row) is Stage.PAIRS)
    given["size"] = given["size"] or max((size for size in sizes if size >= SMALLEST_JUDGED_BYTES), default=None)
    given["exhaustive"] = given["exhaustive"] or run.info.settings.get("exhaustive") is True or not run.info.verdict
    if given["duration"] is None and isinstance(duration := run.info.settings.get("duration"), int | float):
        given["duration"] = duration
    return earlier, references
