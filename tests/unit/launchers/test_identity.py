import os
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collbench.backends.devices.cpu import available_memory_bytes
from collbench.backends.discovery import gpu_is_present, npu_is_present
from collbench.core.errors import UsageError
from collbench.launchers.identity import identify, node_name
from collbench.launchers.rendezvous import stays_on_loopback
from support.pyxis import in_pytorch_image

STEP = {
    "SLURM_PROCID": "5",
    "SLURM_LOCALID": "1",
    "SLURM_NTASKS": "64",
    "SLURM_STEP_NUM_TASKS": "8",
    "SLURM_JOB_NODELIST": "gpu[001-016]",
    "SLURM_STEP_NODELIST": "gpu[009,003]",
    "SLURM_GTIDS": "4,5,6,7",
    "SLURMD_NODENAME": "gpu003",
}
PLAIN = {"RANK": "3", "WORLD_SIZE": "4", "MASTER_ADDR": "head", "MASTER_PORT": "1234"}
OPEN_MPI = {
    f"OMPI_COMM_WORLD_{k}": v for k, v in {"RANK": "2", "SIZE": "4", "LOCAL_RANK": "0", "LOCAL_SIZE": "2"}.items()
}


def test_srun_is_read_from_the_step():
    found = identify(STEP, None)
    assert (found.rank, found.world, found.local_rank, found.host) == (5, 8, 1, "gpu003")
    assert (found.master_host, found.siblings) == ("gpu009", [4, 5, 6, 7])
    assert not stays_on_loopback(found)


@pytest.mark.parametrize(("hosts", "first"), [("a,b", "a"), ("r[2-3]n[07-09],x", "r2n07"), ("n1,n[3,5]", "n1")])
def test_the_first_host_of_a_step(hosts, first):
    assert identify(STEP | {"SLURM_STEP_NODELIST": hosts}, None).master_host == first


def test_the_innermost_launcher_counts():
    assert identify(STEP | PLAIN, None).rank == 3
    assert identify(STEP | OPEN_MPI, None).rank == 2


def test_a_batch_script_or_a_single_task_is_alone():
    assert identify({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None) is None
    assert identify(STEP | {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}, None) is None
    assert identify({"RANK": "0", "WORLD_SIZE": "1"}, 4) is None


TASK = STEP | {"SLURM_JOB_ID": "77", "SLURM_STEP_ID": "2", "SLURM_NTASKS": "8"}
ONE_TASK = TASK | {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NTASKS": "1", "SLURM_STEP_NUM_TASKS": "1"}
BATCH = {"SLURM_JOB_ID": "77", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NTASKS": "8"}


@pytest.mark.parametrize("task", [TASK, TASK | {"MASTER_ADDR": "head"}])
@pytest.mark.parametrize("site", [{}, {"hook": False}, {"first_host": "gpu009"}])
def test_a_pytorch_image_does_not_hide_srun(task, site):
    found = identify(in_pytorch_image(task, **site), None)
    assert replace(found, master_port=None) == identify(task, None)
    assert (found.launcher, found.job, found.host_list) == ("srun", "77.2", "gpu[009,003]")


@pytest.mark.parametrize("shell", [in_pytorch_image(ONE_TASK, first_host="gpu009"), in_pytorch_image(BATCH)])
def test_a_shell_in_a_pytorch_image_is_alone_until_it_starts_a_launcher(shell):
    assert identify(shell, None) is None
    assert identify(shell | OPEN_MPI, None).launcher == "mpirun"
    by_hand = identify(shell | PLAIN | {"RANK": "0", "WORLD_SIZE": "8"}, None)
    assert (by_hand.launcher, by_hand.world) == ("environment", 8)


def test_a_torchrun_of_one_rank_in_each_task_is_still_torchrun():
    assert identify(in_pytorch_image(TASK, first_host="a") | {"TORCHELASTIC_RUN_ID": "x"}, None).launcher == "torchrun"


def test_tasks_that_a_wrapper_renumbers_stay_one_launch():
    kept, moved = (identify(TASK | PLAIN | {"RANK": rank, "WORLD_SIZE": "8"}, None) for rank in "52")
    assert (kept.rank, moved.rank, kept.siblings) == (5, 2, [])
    assert replace(moved, rank=5) == kept


POD = {"JOB_COMPLETION_INDEX": "1", "PET_NNODES": "3", "PET_MASTER_ADDR": "job-0.job", "NODE_NAME": "gpu-b"}


def test_a_pod_stands_for_a_rank_on_each_gpu():
    pod = identify(POD | {"PET_RDZV_CONF": "read_timeout=5,timeout=900"}, None)
    assert (pod.host, pod.master_host, pod.master_port, pod.join_seconds) == ("gpu-b", "job-0.job", 29500, 900)
    assert [(each.rank, each.world, each.local_rank) for each in pod.split(2)] == [(2, 6, 0), (3, 6, 1)]
    assert len(pod.split(0)) == 1
    assert len(identify(POD | {"PET_NPROC_PER_NODE": "4"}, None).split(8)) == 4
    assert identify(POD | {"PET_NNODES": "1"}, None) is None


def test_torchrun_in_a_pod_is_torchrun_on_that_node():
    found = identify(POD | PLAIN | {"TORCHELASTIC_RUN_ID": "x", "PET_NNODES": "1:4"}, None)
    assert (found.launcher, found.host, found.split(8)) == ("torchrun", "gpu-b", [found])
    assert node_name({"NODE_NAME": "a Jenkins agent"}) == os.uname().nodename


@given(st.integers(2, 9), st.integers(1, 9))
def test_processes_that_start_several_ranks_fill_the_world_once(world, count):
    launched = [PLAIN | {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(world)} for rank in range(world)]
    ranks = [each for process in launched for each in identify(process, None, count).split(0)]
    assert [each.rank for each in ranks] == [each.local_rank for each in ranks] == list(range(world * count))
    assert {each.world for each in ranks} == {world * count}


@pytest.mark.parametrize(
    ("environment", "ranks", "message"),
    [
        ({"JOB_COMPLETION_INDEX": "0"}, None, "nothing tells how many pods"),
        (POD | {"PET_MASTER_ADDR": ""}, None, "PET_MASTER_ADDR is not set"),
        (POD | {"JOB_COMPLETION_INDEX": "3"}, None, "rank 3 in a world of 3"),
        (POD | {"PET_NPROC_PER_NODE": "0"}, None, "auto, or at least 1"),
        (POD | {"PET_NPROC_PER_NODE": "999"}, None, "at most 256"),
        (STEP | {"RANK": "0", "WORLD_SIZE": "1"}, None, "Separate worlds"),
        ({"RANK": "0", "WORLD_SIZE": "1"}, None, "world of 1"),
        (PLAIN, 2, "the launcher started 4"),
        (PLAIN | {"RANK": "4"}, None, "rank 4 in a world of 4"),
        (PLAIN | {"RANK": "x"}, None, "RANK must be a whole number"),
        (PLAIN | {"MASTER_ADDR": ""}, None, "MASTER_ADDR is not"),
        (PLAIN | {"MASTER_PORT": "99999"}, None, "MASTER_PORT is 99999"),
    ],
)
def test_refusals(environment, ranks, message):
    with pytest.raises(UsageError, match=message):
        identify(environment, ranks)


def bound(near, before):
    code = (
        f"import os; from collbench.launchers.binding import bind_cpus; os.sched_setaffinity(0, {before});"
        f"print((bind_cpus({near}), os.sched_getaffinity(0)))"
    )
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def test_cpus_are_bound_unless_the_launcher_did():
    everything = os.sched_getaffinity(0)
    first, *_, last = sorted(everything)
    assert bound({last}, everything) == str(("collbench", {last}))
    assert bound({last}, {first}) == str(("launcher", {first}))
    assert bound({99999}, everything) == str((None, everything))


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_a_gpu_is_seen_without_its_driver(tmp_path):
    device = "sys/bus/pci/devices/0000:3b:00.0"
    write(tmp_path, {f"{device}/vendor": "0x10de\n", f"{device}/class": "0x068000\n"})
    assert not gpu_is_present(tmp_path)
    write(tmp_path, {f"{device}/class": "0x030200\n"})
    assert gpu_is_present(tmp_path)


def test_an_npu_is_told_from_its_makers_other_devices(tmp_path):
    device = "sys/bus/pci/devices/0000:c1:00.0"
    write(tmp_path, {f"{device}/vendor": "0x19e5\n", f"{device}/class": "0x020000\n", "dev/davinci_manager": ""})
    assert not npu_is_present(tmp_path)
    write(tmp_path, {f"{device}/class": "0x120000\n"})
    assert npu_is_present(tmp_path)


def test_memory_is_held_to_the_tightest_cgroup(tmp_path):
    write(tmp_path, {"proc/meminfo": "MemAvailable:  1000 kB\n", "proc/self/cgroup": "0::/job/step\n"})
    assert available_memory_bytes(tmp_path) == 1_024_000
    write(tmp_path, {"sys/fs/cgroup/job/memory.max": "5000\n", "sys/fs/cgroup/job/step/memory.max": "max\n"})
    assert available_memory_bytes(tmp_path) == 5000
