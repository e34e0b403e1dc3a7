"""Seeded chaos on real processes, a full disk, and a long run. COLLBENCH_CHAOS=200 runs the whole of the chaos."""

import json
import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support.commands import COLLBENCH, Launch, collbench, need, plain_ranks, stand_in, the_run, wait_for
from support.mps import mps_control

TIMEOUT = 2
SWEEP = f"run --backend gloo --tp 2 --group tp -e 2K --budget 0.1 --timeout {TIMEOUT} --setup-timeout 15 --json"
CASES, GROUPS = 9, 2
DEADLINE = 45  # the start, the set-up deadline, the grace of a frozen supervisor, and the cases that are left


def journalled():
    files = Path("collbench-runs").glob("*/measurements.jsonl")
    return [json.loads(line) for file in files for line in file.read_text().split("\n")[:-1]]


def victim_at_a_random_moment(launch, rank, whom, chance):
    """In any case, in the teardown, or for a supervisor before it has joined."""
    cases = chance.randint(-1 if whom == "supervisor" else 0, CASES)
    if cases < 0:
        time.sleep(chance.uniform(0, 3))
        return psutil.Process(launch.process.pid)
    worker = launch.worker(rank)
    victim = worker if whom == "worker" else psutil.Process(launch.process.pid)
    wait_for(lambda: len(journalled()) >= cases * GROUPS)
    time.sleep(chance.uniform(0, 0.15) if cases < CASES else 0)
    return victim


@pytest.mark.parametrize("seed", range(int(os.environ.get("COLLBENCH_CHAOS", 6))))
def test_chaos(seed, tmp_path):
    chance = random.Random(seed)
    whom, what = [(whom, what) for whom in ("worker", "supervisor") for what in ("kill", "stop", "stall")][seed % 6]
    rank = chance.randrange(4)
    shared_memory = set(Path("/dev/shm").iterdir())
    (scratch := tmp_path / "scratch").mkdir()
    ranks = plain_ranks(4, SWEEP, env=lambda rank: {"TMPDIR": scratch})
    victim = victim_at_a_random_moment(ranks[rank], rank, whom, chance)
    with suppress(psutil.NoSuchProcess):  # the teardown may have been quicker
        victim.send_signal(signal.SIGKILL if what == "kill" else signal.SIGSTOP)
    finished, struck = journalled(), time.monotonic()
    if what == "stall":  # for less than the deadline, which must harm nothing
        time.sleep(TIMEOUT / 4)
        with suppress(psutil.NoSuchProcess):
            victim.resume()
    survivors = [each for each in ranks if whom == "worker" or what == "stall" or each is not ranks[rank]]
    codes = {each.finish(None, seconds=struck + DEADLINE - time.monotonic()).code for each in survivors}
    with suppress(psutil.NoSuchProcess):
        victim.kill()
    ranks[rank].finish(None)
    assert set(Path("/dev/shm").iterdir()) <= shared_memory
    assert not list(scratch.iterdir())
    assert not any("Traceback" in each.stderr for each in ranks)

    stored = any(Path("collbench-runs").glob("*/run.json"))
    rows = collbench(f"show {the_run()} --json").rows if stored else []
    assert rows[: len(finished)] == finished
    blamed = {suspect for row in rows for suspect in row["suspects"] or ()}
    assert all(row["status"] == "ok" for row in rows if rank not in row["ranks"])
    if what == "stall":
        assert (codes, blamed, len(rows)) == ({0}, set(), CASES * GROUPS)
    elif len(finished) >= (CASES - 1) * GROUPS and not blamed and len(rows) == CASES * GROUPS:
        assert codes <= {0, 1}  # its work was done
    elif (whom, rank) == ("supervisor", 0):
        assert all("rank 0" in each.stderr for each in survivors)
        assert (codes, blamed) == ({1}, set())
    else:
        assert (codes, blamed, len(rows)) == ({1}, {rank}, CASES * GROUPS)


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_killed_command_keeps_its_rows_and_leaves_nothing(kill, tmp_path):
    shared_memory = set(Path("/dev/shm").iterdir())
    (scratch := tmp_path / "scratch").mkdir()
    env = {"TMPDIR": scratch, "PATH": mps_control(tmp_path), "SIMULATED_GPUS": 1}
    run = Launch("run --op all -e 1M", program=stand_in("simulated_gpu"), env=env)
    run.await_text("[2/")
    assert list(scratch.glob("*/control"))
    kill(run.process.pid, signal.SIGKILL)
    run.finish(-signal.SIGKILL)
    assert not list(scratch.iterdir())
    assert set(Path("/dev/shm").iterdir()) <= shared_memory
    assert len(collbench(f"show {the_run()} --json").rows) >= 2
    assert "was killed" in collbench(f"show {the_run()}").stdout


@pytest.mark.parametrize("misdeed", ["tell", "tell_and_die"])
def test_no_part_of_a_secret_is_stored(misdeed):
    secret = "s3cret" * 100  # longer than any message is kept
    env = {"HF_TOKEN": secret, "NCCL_PLUGIN_ARGS": f"--key={secret}", "GLOO_PROXY": "http://me:s3cret@proxy"}
    arguments = "run --backend gloo -e 8 --debug --json"
    run = collbench(arguments, 1, program=stand_in("sabotage"), env=env | {"SABOTAGE": f"{misdeed},1"})
    assert "<redacted>" in run.rows[0]["reason"]
    stored = "".join(path.read_text() for path in the_run().rglob("*") if path.is_file())
    assert "http://<redacted>@proxy" in stored
    assert "s3cret" not in stored


def test_a_full_disk_keeps_what_was_written():
    need("unshare", "util-linux")
    Path("small").mkdir()
    script = 'mount -t tmpfs -o size=64k none small && "$@"; code=$?; cp -r small kept; exit $code'
    program = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *COLLBENCH]
    run = collbench("run --backend gloo --op all -e 64K --budget 0.001 --out small --json", 1, program=program)
    assert "No space left on device" in run.stderr
    kept = collbench(f"show {the_run('kept')} --json").rows
    assert 5 < len(kept) < len(run.rows) < 100


def test_a_thousand_cases_leak_nothing():
    dtypes = "float32,float16,bfloat16,float64,int8,int32,int64"
    run = Launch(f"run --backend gloo --op all --dtype {dtypes} --redop sum,max -e 32K --mode isolated --budget 0.001")

    def used_after(case):
        wait_for(lambda: f"[{case}/" in run.stderr, 150)
        return [
            (each.memory_info().rss, each.num_fds(), each.num_threads())
            for each in (run.worker(1), psutil.Process(run.process.pid))
        ]

    early, late = used_after(100), used_after(1000)
    run.finish()
    for (memory, *handles), (memory_later, *handles_later) in zip(early, late, strict=True):
        assert memory_later - memory < 32 * 2**20
        assert all(later <= count + 1 for count, later in zip(handles, handles_later, strict=True))  # the open journal


def test_many_communicators_leak_nothing():
    arguments = "audit --backend gloo --size 256K --duration 60"
    run, other = plain_ranks(2, arguments, env=lambda rank: {"SLURMD_NODENAME": f"n{rank}", "LOCAL_RANK": 0})

    def used_after(round_):
        run.await_text(f"[{round_}]")
        worker = other.worker(1)
        return min((worker.num_fds(), worker.num_threads()) for _ in range(20))

    early, late = used_after(4), used_after(24)
    run.process.terminate()
    run.finish(None)
    other.finish(None)
    # A live communicator holds a few of each, and may be there at either moment.
    assert all(later <= count + 8 for count, later in zip(early, late, strict=True))
