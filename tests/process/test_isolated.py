"""Measuring from a program that has other work."""

import json
import sys

import pytest

from collbench.results.reader import read_run
from support.commands import Launch, mpi_environment, stored_info, the_run

PROGRAM = """
import json, signal, sys, threading, time
from pathlib import Path
from collbench.core.errors import UsageError
from collbench.launchers.layout import LayoutOptions
from collbench.measure.method import Method
from collbench.plans.sweep import SweepBenchmark, SweepOptions
from collbench.runtime.isolated import launch_isolated
from collbench.runtime.job import Job
from collbench.runtime.options import JobOptions

def job(backend, ranks, largest):
    options = JobOptions(backend, ranks, None, Method(), 60, 120, False, Path("collbench-runs"), False)
    return Job(SweepBenchmark(SweepOptions(max_bytes=largest), LayoutOptions(), "pipelined"), options, [], {})

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
try:
    launch_isolated(job("gloo", 1, 8))
except UsageError as error:
    refused = str(error)
try:
    outcome = launch_isolated(job(sys.argv[1], 2, int(sys.argv[2])))
except KeyboardInterrupt:
    sys.exit(7)
untouched = "torch" not in sys.modules and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
Path("after.json").write_text(json.dumps([refused, outcome.exit_code, str(outcome.run_folder), untouched]))
"""


@pytest.mark.parametrize("backend", ["gloo", "mpi"])
def test_the_caller_gets_the_outcome_or_the_error_and_goes_on_as_it_was(backend, tmp_path):
    Launch(f"{backend} 16", [sys.executable, "-c", PROGRAM], mpi_environment("mpich")).finish()
    refused, code, folder, untouched = json.loads((tmp_path / "after.json").read_text())
    assert "world of 1" in refused
    assert (code, folder, untouched) == (0, str(the_run().absolute()), True)
    assert [(row.backend, row.status) for row in read_run(the_run()).measurements] == [(backend, "ok")] * 2


@pytest.mark.parametrize(("number", "code"), [(2, 7), (9, -9)])
def test_a_caller_that_is_interrupted_or_killed_ends_the_run_and_leaves_no_process(number, code):
    caller = Launch(f"gloo {2**26}", [sys.executable, "-c", PROGRAM])
    caller.await_text("[2/")
    caller.process.send_signal(number)
    caller.finish(code)
    assert stored_info()["state"] == "interrupted"
