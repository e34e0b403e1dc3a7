"""Measuring from a program that has other work."""

import json
import sys
from pathlib import Path

import pytest

from support.commands import Launch, collbench, free_port, launcher, mpi_environment, stored_info, the_run

NOTEBOOK = """
import asyncio, contextlib, io, json, os, signal, sys
from dataclasses import asdict
import psutil
import collbench
assert not {"click", "numpy", "pandas", "torch"} & sys.modules.keys()

def state():
    me = psutil.Process()
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return handlers, dict(os.environ), me.cpu_affinity(), me.cwd(), me.num_fds(), me.children(), os.listdir("tmp")

def sweep():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    return collbench.run_sweep(backend=sys.argv[1], sizes=[8, "1M"], budget=0.02, label="mine", link_rate="1Gbit")

async def cell():
    before = state()
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        result = await asyncio.to_thread(sweep)
        verdict = collbench.judge("mine")
    assert (state(), out.getvalue(), "torch" in sys.modules) == (before, "", False)
    assert "[2/2] world all_reduce 1 MiB" in err.getvalue()
    assert verdict == collbench.judge(result)
    for name in (result, "latest"):
        assert list(collbench.load(name).time_us) == [row.time_us for row in result.measurements]
    print(json.dumps([asdict(result), asdict(verdict)], default=str))

asyncio.run(cell())
"""


@pytest.mark.parametrize("backend", ["gloo", "mpi"])
def test_a_notebook_gets_what_the_commands_print_and_goes_on_as_it_was(backend):
    Path("tmp").mkdir()
    env = (mpi_environment("mpich") if backend == "mpi" else {}) | {"TMPDIR": Path("tmp").absolute()}
    notebook = Launch(backend, [sys.executable, "-c", NOTEBOOK], env).finish()
    result, verdict = notebook.json
    assert notebook.stderr == ""
    assert [(row["backend"], row["status"]) for row in result["measurements"]] == [(backend, "ok")] * 2
    shown = collbench(f"show {the_run()} --json").json
    assert shown == result | {"format_version": shown["format_version"]}
    assert collbench(f"judge {the_run()} --json", None).json == verdict


INTERRUPTED = """
import signal, sys
import collbench
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
try:
    collbench.run_sweep(backend="gloo")
except KeyboardInterrupt:
    sys.exit(7)
"""


@pytest.mark.parametrize(("number", "code"), [(2, 7), (9, -9)])
def test_a_caller_that_is_interrupted_or_killed_ends_the_run_and_leaves_nothing(number, code):
    Path("tmp").mkdir()
    caller = Launch("", [sys.executable, "-c", INTERRUPTED], {"TMPDIR": Path("tmp").absolute()})
    caller.await_text("[2/")
    caller.process.send_signal(number)
    caller.finish(code)
    assert (stored_info()["state"], list(Path("tmp").glob("collbench-*"))) == ("interrupted", [])


# As under torch.multiprocessing, only the process group knows the ranks.
SPAWNED = """
import json, sys
import torch.distributed as dist
import collbench

def error_of(**options):
    try:
        collbench.run_audit(backend="gloo", **options)
    except collbench.CollbenchError as error:
        return [type(error).__name__, str(error)]

rank = int(sys.argv[1])
dist.init_process_group("gloo", rank=rank, world_size=2)
errors = [error_of(setup_timeout=3) if rank == 0 else None]
dist.barrier()
errors.append(error_of(baseline="absent"))
print(json.dumps(errors))
"""


def test_a_rank_that_never_calls_is_an_error_and_every_rank_hears_of_rank_0s_files():
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [Launch(str(rank), [sys.executable, "-c", SPAWNED], env) for rank in range(2)]
    (missed, refused), (_, heard) = (rank.finish().json for rank in ranks)
    assert missed[0] == "CollbenchError"
    assert "rank 1 never joined within 3 s: every rank of the job must make this call" in missed[1]
    assert (heard, refused[0]) == (refused, "UsageError")
    assert "absent is not a run" in refused[1]


def test_under_torchrun_on_one_host():
    program = [*launcher("torchrun", 2), sys.executable, "-m", "support.checked_job"]
    Launch("run_sweep sizes=8 budget=0.02", program, {"GLOO_SOCKET_IFNAME": "lo"}).finish()
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(2))
    assert (first, first["learnt"], first["new_keys"]) == (second, True, 0)
    assert all("1 measurement on 2 ranks, exit code 0" in text for text, _ in first["results"])
