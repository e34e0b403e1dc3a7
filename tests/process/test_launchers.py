"""Each launcher, really launched."""

import socket

import psutil
import pytest

from support.commands import (
    COLLBENCH,
    QUICK,
    TORCHRUN,
    Launch,
    collbench,
    free_port,
    launcher,
    mpirun,
    plain_ranks,
    stand_in,
    stored_info,
)

SMALL = f"run {QUICK} -b 1K -e 2K --json"


@pytest.mark.parametrize("how", ["torchrun", "mpich", "openmpi"])
def test_a_good_run_prints_one_document(how):
    run = collbench(SMALL, program=[*launcher(how, 2), *COLLBENCH])
    assert [(row["status"], row["ranks"]) for row in run.rows] == [("ok", [0, 1])] * 2
    assert (run.json["launcher"], run.json["exit_code"]) == ("torchrun" if how == "torchrun" else "mpirun", 0)


@pytest.mark.parametrize("how", ["torchrun", "mpich", "openmpi"])
def test_a_failed_run_fails_its_launcher_after_the_results_are_written(how):
    run = Launch(SMALL, program=[*launcher(how, 2), *stand_in("sabotage")], env={"SABOTAGE": "abort,1,1024"}).finish(1)
    assert [row["status"] for row in run.rows] == ["failed", "ok"]
    assert (stored_info()["state"], stored_info()["exit_code"]) == ("complete", 1)


@pytest.mark.quick
def test_torchrun_with_the_module_and_its_own_rendezvous():
    program = [*TORCHRUN, "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "collbench"]
    assert len(collbench(SMALL, program=program).rows) == 2


@pytest.mark.quick
def test_plain_variables_and_only_rank_0_writes():
    first, *others = (rank.finish() for rank in plain_ranks(3, SMALL))
    assert first.rows[0]["ranks"] == [0, 1, 2]
    assert [rank.stdout for rank in others] == ["", ""]
    assert stored_info()["launcher"] == "environment"


def test_slurms_variables_are_enough_without_its_programs():
    step = {"SLURM_STEP_NODELIST": "localhost", "SLURM_STEP_NUM_TASKS": 2, "SLURM_JOB_ID": free_port()}
    ranks = [Launch(SMALL, env=step | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}) for rank in range(2)]
    first, _ = (rank.finish() for rank in ranks)
    assert (first.json["launcher"], first.rows[0]["status"]) == ("srun", "ok")


@pytest.mark.quick
def test_alone_it_listens_on_loopback_only():
    run = Launch("run --backend gloo -e 64")
    run.await_text("[1/")
    sockets = [each for process in run.family() for each in process.net_connections()]
    run.finish()
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert "2 ranks" in run.stdout


def test_a_world_of_1_is_refused():
    assert "world of 1" in collbench("run", program=[*mpirun("mpich"), "-n", "1", *COLLBENCH], expect=2).stderr


def test_ranks_that_disagree_on_the_world_are_refused():
    first, second = plain_ranks(2, SMALL, env=lambda rank: {"WORLD_SIZE": 2 + rank})
    assert "has a world of 3" in first.finish(2).stderr
    assert "has a world of 3" in second.finish(1).stderr


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        (first,) = plain_ranks(2, SMALL, only=[0], env=lambda rank: {"MASTER_PORT": taken.getsockname()[1]})
        assert "set MASTER_PORT" in first.finish(2).stderr


def test_every_rank_hears_that_rank_0_cannot_write():
    first, second = plain_ranks(2, f"{SMALL} --out /proc/runs")
    assert "cannot make a run's folder" in first.finish(2).stderr
    second.finish(2)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_second_job_on_one_port_fails_both(rank):
    port = {"MASTER_PORT": free_port()}
    first, second = plain_ranks(2, "run --backend gloo --precision 0.0001 --json", env=lambda _: port)
    first.await_text("[1/")
    (intruder,) = plain_ranks(2, f"{SMALL} --out other", only=[rank], env=lambda _: port)
    assert "MASTER_PORT" in intruder.finish(None).stderr
    assert intruder.code != 0
    assert f"two processes claim to be rank {rank}" in first.finish(2).stderr
    second.finish(2)
    assert stored_info()["state"] == "aborted"


@pytest.mark.parametrize(("how", "rank"), [("mpich", 1), ("openmpi", 0)])
def test_mpirun_returns_though_a_supervisor_is_stopped(how, rank):
    arguments = "run --backend gloo -e 512 --precision 0.0001 --timeout 2 --setup-timeout 12"
    run = Launch(arguments, program=[*launcher(how, 2), *COLLBENCH])
    run.await_text("[1/")
    run.worker(rank).parent().suspend()
    assert f"rank {rank}" in run.finish(1, seconds=60).stderr
    assert stored_info()["exit_code"] == 1
