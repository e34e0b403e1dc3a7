"""collbench under a real srun."""

import json
import shlex
import sys

import pytest

from collbench.hosts.topology import switch_from_environment, switches_from_conf
from support.commands import QUICK, stand_in, stored_info, the_run
from support.network import Network, payload_gb_per_s
from support.slurm import OWN_RAIL, Slurm

RUN = f"run {QUICK} -b 1K -e 1K --json"


@pytest.fixture(scope="module")
def slurm():
    with Network([400] * 4, rails=2, leaves=[0, 0, 1, 1]) as network, Slurm(network, topology=True) as cluster:
        yield cluster


def test_a_good_run_has_slurms_ranks_and_node_names(slurm):
    (row,) = slurm.srun(f"--nodes 2 --ntasks-per-node 2 collbench {RUN}").finish().rows
    assert (row["status"], row["ranks"], len(row["hosts"])) == ("ok", [0, 1, 2, 3], 2)
    assert set(row["hosts"]) < set(slurm.network.hosts)
    assert stored_info()["launcher"] == "srun"


def test_each_rank_can_have_a_rail_of_its_own(slurm):
    arguments = "run --backend gloo --pp 2 --group pp -b 4M -e 4M --json"
    rows = slurm.srun(f"--nodes 2 --ntasks-per-node 2 {OWN_RAIL} collbench {arguments}").finish().rows
    # On one rail they would share its rate.
    assert [row["busbw_gb_per_s"] > 0.7 * payload_gb_per_s(400) for row in rows] == [True, True]


def test_a_failed_run_fails_the_step_after_its_results_are_written(slurm):
    command = f"--nodes 2 --kill-on-bad-exit=1 {shlex.join(stand_in('sabotage'))} {RUN}"
    slurm.srun(command, env={"SABOTAGE": "drop,1"}).finish(1)
    assert stored_info()["exit_code"] == 1
    assert json.loads((the_run() / "measurements.jsonl").read_text())["status"] == "wrong"


def test_a_step_on_some_of_a_jobs_nodes(slurm):
    step = f"srun --nodes 2 --ntasks 2 --nodelist node[2-3] collbench {RUN}"
    job = slurm.sbatch(f"--nodes 4 --wrap '{step}'").finish()
    assert json.loads(job.stdout)["measurements"][0]["hosts"] == ["node2", "node3"]


def test_srun_starts_a_torchrun_on_each_node(slurm):
    torchrun = "torchrun --nnodes 2 --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint node0:29400"
    (row,) = slurm.srun(f"--nodelist node[0-1] {torchrun} -m collbench {RUN}").finish().rows
    assert (row["status"], row["ranks"], sorted(row["hosts"])) == ("ok", [0, 1, 2, 3], ["node0", "node1"])
    assert stored_info()["launcher"] == "torchrun"


def test_separate_worlds_of_one_are_refused(slurm):
    step = slurm.srun(f"--nodes 2 torchrun --standalone -m collbench {RUN}").finish(1)
    assert "Separate worlds of 1 measure no link" in step.stderr
    assert not step.stdout


def test_a_task_and_the_topology_file_name_the_same_leaves(slurm):
    show = "import json, os; print(json.dumps({k: v for k, v in os.environ.items() if 'TOPO' in k or 'NODENAME' in k}))"
    lines = slurm.srun(f"--nodes 4 {shlex.join([sys.executable, '-c', show])}").finish().stdout.splitlines()
    leaves = {task["SLURMD_NODENAME"]: switch_from_environment(task) for task in map(json.loads, lines)}
    assert leaves == {"node0": "leaf0", "node1": "leaf0", "node2": "leaf1", "node3": "leaf1"}
    assert leaves == switches_from_conf((slurm.folder / "topology.conf").read_text())


@pytest.mark.parametrize("silently", [False, True])
def test_a_node_that_dies_fails_its_own_group_alone(silently):
    arguments = "run --backend gloo --tp 2 --group tp -b 1K -e 32K --timeout 5 --json"
    with Network([400] * 4) as network, Slurm(network) as slurm:
        step = slurm.srun(f"--nodes 4 --no-kill --kill-on-bad-exit=0 collbench {arguments}")
        step.worker(3)
        slurm.kill_node(3, silently)
        rows = step.finish(1, 90).rows
    assert {row["status"] for row in rows if row["hosts"] == ["node0", "node1"]} == {"ok"}
    last = [row for row in rows if row["ranks"] == [2, 3]][-1]
    assert last["status"] != "ok"
    assert "node3" in last["reason"]
