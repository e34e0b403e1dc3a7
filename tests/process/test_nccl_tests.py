"""nccl-tests' command lines, run by collbench."""

from pathlib import Path

import pytest

from support.commands import COLLBENCH, collbench, launcher, plain_ranks, stand_in
from support.in_process import call, document

ONE = "run -b 1K -e 1K --json"
# As each recipe has it, but for the program's name and the sizes. Then its rows, ranks and timed calls.
RECIPES = {
    "AWS, Slurm": ("all_reduce_perf -b 8 -e 16 -f 2 -g 1 -c 1 -n 100", 2, 2, 100),
    "AWS, health check": ("all_reduce_perf -g 4 -b 256 -e 256", 1, 4, None),
    "AWS, Nsight": ("scatter_perf -b 64 -e 128 -f 2 -g 1 -c 1 -n 100", 2, 2, 100),
    "Azure, NDv4": ("alltoall_perf -b32 -f2 -g1 -e 64", 2, 2, None),
    "Azure, image tests": ("all_reduce_perf -c 1 -b4K -f2 -g1 -e 4K", 1, 2, None),
    "Azure, AKS": ("all_reduce_perf_mpi -b 16K -e 16K -f 2 -g 1 -c 0 -N 10", 10, 2, None),
    "Google, A3 Mega": ("all_gather_perf -b 4K -e 8K -f 2 -g 1 -w 5 --iters 200 -c 0", 2, 2, 200),
    "Google, A5X": ("all_reduce_perf -b 8 -e 16 -f 2 -g 4 -w 5 -n 50", 2, 4, 50),
    "CoreWeave": ("/opt/nccl_tests/build/all_reduce_perf -b 512 -e 1K -f 2 -g 1", 2, 2, None),
    "Oracle": ("all_reduce_perf -b 1K -e 3K -g 1 -n 50 -f 2", 2, 2, 50),
    "FlagPerf": ("all_reduce_perf -t 1 -g 1 -b 2K -e 2K -d float -o sum", 1, 2, None),
    "COCCL": ("all_gather_perf -b 4K -e 8K -f 2 -t 8 -g 1 -w 20 -n 100 -c 0 -G 1", 2, 8, 100),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_public_recipe_runs(recipe):
    line, count, ranks, calls = RECIPES[recipe]
    rows = collbench(f"run --op {line} --json", env={"NCCL_TESTS_SPLIT_MASK": "0x0"}).rows
    found = [(row["status"], row["group"], len(row["ranks"]), row["timed_calls"]) for row in rows]
    assert found == [("ok", "world", ranks, calls)] * count
    assert all(f"{row['op']}_perf" in line and row["busbw_gb_per_s"] > 0 for row in rows)


@pytest.mark.parametrize(
    ("flags", "calls"),
    [("-n 53 -w 5 -c 2", "ccwww" + "t" * 53), ("-n 3 -G 2 -w 0 -c 0 -N 2", "wtttttt" * 2)],
    ids=["checked", "unchecked"],
)
def test_each_rank_makes_exactly_the_calls_asked_for(flags, calls):
    row = collbench(f"{ONE} {flags}", program=stand_in("counted_calls")).rows[0]
    assert Path("calls-0.txt").read_text() == Path("calls-1.txt").read_text() == calls
    assert (row["mode"], row["time_low_us"]) == ("pipelined", None)  # so few samples give no interval


def test_nothing_calls_an_unchecked_run_checked():
    run = collbench(f"{ONE} -c 0 -n 5", program=stand_in("sabotage"), env={"SABOTAGE": "drop,1"}).json
    (row,) = run["measurements"]
    assert (row["status"], row["unchecked"], row["wrong_elements"]) == ("ok", True, None)
    assert "DATA NOT CHECKED" in call(f"export {run['path']} --format markdown").stdout
    assert "DATA NOT CHECKED" in call(f"show {run['path']}").stdout
    table = call(f"export {run['path']} --format nccl-tests").stdout
    for path in (run["path"], document("import -", stdin=table)["path"]):
        assert "Out of bounds values : N/A" in call(f"export {path} --format nccl-tests").stdout
        assert "the data of all_reduce" in " ".join(document(f"judge {path}", None)["not_covered"])


def test_an_op_made_of_several_runs_without_its_check():
    rows = collbench("run --sizes 4K -c 0 -n 2 --op grad_alltoall_sum,cp_exchange,matmul_all_reduce --json").rows
    assert [(row["status"], row["relative_error"]) for row in rows[:4]] == [("ok", None)] * 4


def test_graphs_replay_the_calls_on_a_gpu():
    (row,) = collbench(f"{ONE} -n 20 -G 6 -c 0", program=stand_in("simulated_gpu")).rows
    assert (row["mode"], row["timing"], row["calls_per_sample"], len(row["samples_us"])) == ("graph", "gated", 24, 5)
    assert (row["time_us"], row["algorithm"]) == (pytest.approx(7, rel=0.01), "RING")


def test_a_split_under_mpirun_numbers_processes_and_not_ranks():
    env = {"NCCL_TESTS_SPLIT": "MOD 2", "NCCL_TESTS_MIN_BW": 1000, "MASTER_ADDR": "127.0.0.1"}
    run = collbench(f"{ONE} -g 2 -n 5", None, program=[*launcher("mpich", 2), *COLLBENCH], env=env)
    found = [(row["status"], row["group"], row["ranks"], row["concurrent_groups"]) for row in run.rows]
    assert found == [("ok", "split", [0, 1], 2), ("ok", "split", [2, 3], 2)]
    assert run.json["exit_code"] == 1
    assert "below NCCL_TESTS_MIN_BW=1000" in run.json["warnings"][-1]


@pytest.mark.parametrize("gpus", [1, 2])
def test_one_process_on_a_host_warns_unless_it_starts_a_rank_for_each_gpu(gpus):
    def host(rank):
        return {"SLURMD_NODENAME": f"node{rank}", "LOCAL_RANK": 0, "SIMULATED_GPUS": 2}

    ranks = plain_ranks(2, f"{ONE} -n 2 -g {gpus} --share-device", env=host, program=stand_in("simulated_gpu"))
    run, _ = (each.finish().json if each is ranks[0] else each.finish() for each in ranks)
    assert [(each["host"], each["local_rank"]) for each in run["seats"]] == [
        (f"node{node}", local) for node in range(2) for local in range(gpus)
    ]
    warning = "only 1 of 2 visible GPUs is measured on node0, node1: add -g 2, or start a process for each GPU"
    assert (warning in run["warnings"]) == (gpus == 1)
