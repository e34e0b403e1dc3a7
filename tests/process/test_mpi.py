"""What is MPI's alone, on MPICH and Open MPI. The rest is in test_contract.py."""

import sys

import pytest

from support.commands import COLLBENCH, Launch, collbench, mpi_environment, mpirun, stand_in, stored_info

SMALL = "run --backend mpi -b 1K -e 4K --budget 0.005 --json"
each_library = pytest.mark.parametrize("flavour", ["mpich", "openmpi"])


def under_mpirun(flavour, arguments, expect=0, program=COLLBENCH, **env):
    return collbench(
        arguments, expect, program=[*mpirun(flavour), "-n", "2", *program], env=mpi_environment(flavour) | env
    )


@pytest.mark.parametrize(("flavour", "name"), [("mpich", "MPICH"), ("openmpi", "Open MPI")])
def test_what_the_library_cannot_do_leaves_the_run_going(flavour, name):
    run = under_mpirun(flavour, f"{SMALL} -e 1K --op grad_alltoall_sum,all_reduce,broadcast --dtype fp8,float32")
    assert [row["status"] for row in run.rows] == ["ok", "skipped", "skipped", "ok", "ok", "ok"]
    assert next(iter(run.json["hosts"].values()))["versions"]["mpi"].startswith(name)


@each_library
def test_a_worker_that_dies_is_named_and_the_results_so_far_are_kept(flavour):
    run = under_mpirun(flavour, SMALL, None, stand_in("sabotage"), SABOTAGE="abort,1,2048")
    assert run.code != 0
    assert [(row["status"], row["suspects"]) for row in run.rows[:2]] == [("ok", None), ("failed", [1])]
    assert "cannot be restarted" in run.rows[2]["reason"]
    assert stored_info()["exit_code"] == 1


@pytest.mark.parametrize(("flavour", "status"), [("mpich", "ok"), ("openmpi", "skipped")])
def test_a_count_past_2_to_the_31(flavour, status):
    _, row = under_mpirun(flavour, f"{SMALL} --op broadcast --dtype uint8 -b 2049 -e 3G -f {2**20}").rows
    assert (row["size_bytes"], row["status"]) == (2049 * 2**20, status), row
    assert status == "ok" or "fewer than 2^31 elements" in row["reason"]


def test_an_interrupt_keeps_what_was_measured():
    run = Launch("run --backend mpi --precision 0.0001 --json", env=mpi_environment("mpich"))
    run.await_text("[2/")
    run.process.terminate()
    assert run.finish(None).code != 0
    assert stored_info()["state"] == "interrupted"


def test_device_memory_needs_a_cuda_aware_library():
    arguments = f"{SMALL} -e 1K --backend mpi-cuda --op all_reduce,all_gather_matmul --matmul-k 8 --matmul-n 8"
    assert "is not CUDA-aware" in under_mpirun("mpich", arguments, 2, stand_in("simulated_gpu")).stderr
    rows = under_mpirun("mpich", arguments, 0, stand_in("cuda_aware_mpi")).rows
    assert [(row["status"], row["device"], row["timing"]) for row in rows[:1]] == [("ok", "Simulated H200", "host")]


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (f"{SMALL} --vary UCX_TLS=tcp,sm", {}, "cannot be varied"),
        ("moe --library mpi --vary UCX_TLS=tcp,sm", {}, "cannot be varied"),
        (SMALL, {"PATH": ""}, "no mpirun"),
        (SMALL, {"MPI4PY_LIBMPI": "/absent/libmpi.so"}, "cannot load MPI library"),
    ],
)
def test_what_is_missing_is_named(arguments, env, words):
    assert words in collbench(arguments, 2, env=mpi_environment("mpich") | env).stderr


def test_without_mpi4py():
    program = [sys.executable, "-c", "import sys; sys.modules['mpi4py'] = None; import collbench.__main__"]
    assert "mpi4py is not installed" in collbench(SMALL, 2, program=program).stderr
