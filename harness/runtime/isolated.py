"""Runs a job for a program that has other work, and leaves that program's process as it was.

The supervisors start in a fresh interpreter: a fork fails once the caller has used CUDA or threads.
"""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from collbench.core.errors import CollbenchError
from collbench.launchers.processes import describe_exit, die_with
from collbench.runtime.scratch import Scratch

if TYPE_CHECKING:  # the child loads these only once it is tied to its caller
    from collbench.runtime.job import Job
    from collbench.runtime.protocol import Exit

_JOB_FILE, _OUTPUT_FILE, _OUTCOME_FILE = "job", "output", "outcome"
_CALLER = "COLLBENCH_CALLER_PID"
_RELAY_SECONDS = 0.1
_ENDING_SECONDS = 30  # for an interrupted run to store its results and end its workers


def launch_isolated(job: "Job", environment: Mapping[str, str]) -> "Exit":
    """What the job prints goes to `sys.stderr`, which in a notebook is no file."""
    scratch = Scratch()  # only this user can write there, so its pickles are safe to load
    try:
        (scratch.path / _JOB_FILE).write_bytes(pickle.dumps(job))
        code = _run_child(scratch.path, environment)
        outcomes: list[Exit] = [pickle.loads(file.read_bytes()) for file in scratch.path.glob(f"{_OUTCOME_FILE}-*")]
    finally:
        scratch.remove()
    if not outcomes:
        raise CollbenchError(f"collbench's process {describe_exit(code)}")
    # After a restart under mpirun there is one from each rank.
    return max(outcomes, key=lambda outcome: outcome.document is not None)


def _run_child(folder: Path, environment: Mapping[str, str]) -> int:
    # The caller may have found collbench on a path of its own.
    own = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "PYTHONIOENCODING": "utf-8", _CALLER: str(os.getpid())}
    # Not a pipe, which a process that is stuck in a driver would hold open.
    output = folder / _OUTPUT_FILE
    with output.open("ab") as sink, output.open(encoding="utf-8", errors="replace") as source:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, folder],
            env={**environment, **own},
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            close_fds=False,  # under MPICH, the rank's line to its launcher is an inherited descriptor
        )
        try:
            while child.poll() is None:
                time.sleep(_RELAY_SECONDS)
                _relay(source)
        finally:
            try:
                child.terminate()  # if the caller was interrupted: the run ends, and keeps what it has measured
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_ENDING_SECONDS)
            finally:
                child.kill()
                child.wait()
            _relay(source)
    return child.returncode


def _relay(source: IO[str]) -> None:
    if (text := source.read()) and sys.stderr:
        with suppress(OSError, ValueError):  # a run must not end because nobody reads its progress
            sys.stderr.write(text)
            sys.stderr.flush()


def _main(folder: Path) -> None:
    # The caller's thread may have blocked or ignored these.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if caller := os.environ.pop(_CALLER, None):  # taken out, since after a restart the parent is mpirun
        die_with(int(caller), signal.SIGTERM)

    from collbench.runtime.launch import launch
    from collbench.runtime.protocol import Exit

    try:
        outcome = launch(pickle.loads((folder / _JOB_FILE).read_bytes()))
    except CollbenchError as error:
        outcome = Exit(error.exit_code, str(error))
    with suppress(FileNotFoundError):  # the folder goes with a caller that is killed
        (folder / f"{_OUTCOME_FILE}-{os.getpid()}").write_bytes(pickle.dumps(outcome))
    os._exit(0)  # on any other code, mpirun would kill the ranks that have yet to write


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
