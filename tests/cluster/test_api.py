"""A training job checks its own hosts, which share no results folder."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

from support.commands import TORCHRUN, Launch
from support.network import Network
from support.slurm import Slurm

JOB = ["-m", "support.checked_job"]
SWEEP = "run_sweep sizes=1K budget=0.02"


def agreed_results(world):
    """Every rank has the same results, has trained the same model, and finds the job's store as it left it."""
    ranks = [json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(world)]
    for rank in ranks:
        assert (rank["results"], rank["weights"]) == (ranks[0]["results"], ranks[0]["weights"])
        assert (rank["learnt"], rank["new_keys"]) == (True, 0)
    return ranks[0]["results"], [rank["sees_the_run"] for rank in ranks]


def test_a_ddp_job_learns_its_slow_node_before_and_after_it_starts_its_group_and_then_trains():
    Path("collbench-runs").mkdir()
    with Network([160, 160, 60, 160]) as network:
        for host in range(4):
            subprocess.run(
                [*network.on(host), "mount", "-t", "tmpfs", "own", Path("collbench-runs").absolute()], check=True
            )
        for rank in network.launch("run_audit link_rate=160Mbit", program=[sys.executable, *JOB]):
            assert not rank.finish(seconds=400).stdout
    results, sees_the_run = agreed_results(4)
    assert ([bad for _, bad in results], sees_the_run) == ([["node2"]] * 2, [True, False, False, False])


def assert_two_sweeps():
    (before, _), (after, _) = agreed_results(2)[0]
    assert before != after
    assert all("1 measurement on 2 ranks, exit code 0" in each for each in (before, after))


def test_under_torchrun_where_rank_0_is_not_on_the_rendezvous_host():
    options = ["--nnodes=2", "--nproc-per-node=1", "--rdzv-backend=c10d", "--rdzv-endpoint=node1:29400"]
    with Network([1000] * 2) as network:
        for agent in [Launch(SWEEP, program=[*network.on(host), *TORCHRUN, *options, *JOB]) for host in range(2)]:
            agent.finish()
    assert_two_sweeps()


def test_under_srun():
    with Network([1000] * 2) as network, Slurm(network) as slurm:
        slurm.srun(f"-N 2 python {shlex.join(JOB)} {SWEEP}", {"MASTER_ADDR": "node0", "MASTER_PORT": 29500}).finish()
    assert_two_sweeps()
