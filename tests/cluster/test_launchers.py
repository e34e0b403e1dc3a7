"""torchrun and mpirun across hosts."""

import pytest

from support.commands import (
    COLLBENCH,
    QUICK,
    TORCHRUN,
    Launch,
    collbench,
    mpi_environment,
    mpirun_on_two_hosts,
)
from support.network import Network

SMALL = f"run {QUICK} -b 1K -e 2K --json"


def test_torchrun_across_hosts_where_rank_0_is_not_on_the_rendezvous_host():
    with Network([1000] * 2) as network:
        options = ["--nnodes=2", "--nproc-per-node=1", "--rdzv-backend=c10d", "--rdzv-endpoint=node1:29400"]
        agents = [
            Launch(SMALL, program=[*network.on(host), *TORCHRUN, *options, "-m", "collbench"]) for host in range(2)
        ]
        first, _ = (agent.finish() for agent in agents)
    assert first.rows[0]["hosts"] == ["node0", "node1"]


@pytest.mark.parametrize("backend", ["gloo", "mpi"])
def test_mpirun_across_hosts_needs_no_master_address(backend):
    with Network([1000] * 2) as network:
        program = [*mpirun_on_two_hosts(network), *COLLBENCH]
        run = collbench(f"{SMALL} --backend {backend}", program=program, env=mpi_environment("mpich"))
    assert (run.rows[0]["hosts"], run.rows[0]["backend"]) == (["node0", "node1"], backend)
