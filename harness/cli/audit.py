"""collbench audit"""

from typing import Any

import click

from collbench.audit.acceptance import AuditBenchmark
from collbench.audit.evidence import SMALLEST_JUDGED_BYTES
from collbench.audit.references import References
from collbench.cli import options
from collbench.cli.config import config_option
from collbench.cli.measuring import measure
from collbench.cli.references import reference_options, with_given
from collbench.cli.values import PATH, Size, seconds
from collbench.core.errors import UsageError
from collbench.core.units import format_size
from collbench.hosts.topology import read_topology


@click.command("audit")
@reference_options
@click.option("--topology", type=PATH, help="Slurm's topology.yaml or topology.conf.  [default: the site's]")
@click.option("--exhaustive", is_flag=True, help="Try every pair of nodes.")
@click.option("--duration", type=seconds(0), help="Then soak the cluster for this long, such as 30m.")
@click.option("--size", type=Size(), help="Of each call.  [default: 512M on accelerators; on CPUs, by the link rate]")
@options.library_option("--backend")
@options.launch_options(timeout_seconds=45.0)  # an RDMA NIC retries for up to 35 s before NCCL names it
@config_option
def command(**given: Any) -> None:
    """Test the cluster in stages of 2, 4, 8... nodes, and give a verdict. Start one rank for each GPU, or NIC."""
    if given["size"] and (given["size"] < SMALLEST_JUDGED_BYTES or given["size"] % 4):
        raise UsageError(f"--size must be a multiple of 4, and at least {format_size(SMALLEST_JUDGED_BYTES)}")
    # Starting thousands of ranks takes longer than any call.
    given["setup_seconds"] = given["setup_seconds"] or 3 * given["timeout_seconds"]
    acceptance = AuditBenchmark(
        with_given(References(), given),
        read_topology(given["topology"]) if given["topology"] else None,
        given["size"],
        given["exhaustive"],
        given["duration"] or 0,
    )
    measure(acceptance, given, inspects_kernels=False)
