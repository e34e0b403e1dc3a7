"""Runs a job for a program that has other work, and leaves that program's process as it was.

The supervisors start in a fresh interpreter: a fork fails once the caller has used CUDA or threads.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from collbench.core.errors import CollbenchError
from collbench.launchers.processes import describe_exit, die_with
from collbench.runtime.job import Job, JobResult

_JOB_FILE, _OUTCOME_FILE = "job", "outcome"


def launch_isolated(job: Job) -> JobResult:
    with tempfile.TemporaryDirectory(prefix="collbench-") as name:
        folder = Path(name)  # only this user can write there, so its pickles are safe to load
        (folder / _JOB_FILE).write_bytes(pickle.dumps((os.getpid(), job)))
        # The caller may have found collbench, or the benchmark, on a path of its own.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        # Under MPICH, the rank's line to its launcher is an inherited descriptor.
        with subprocess.Popen([sys.executable, "-m", __name__, name], env=environment, close_fds=False) as child:
            try:
                child.wait()
            finally:
                child.terminate()  # if the caller was interrupted: the run ends, and keeps what it has measured
                child.wait()
        results = [pickle.loads(file.read_bytes()) for file in folder.glob(f"{_OUTCOME_FILE}-*")]
    # After a restart under mpirun there is one from each rank, and rank 0's has the run.
    outcomes = [each for each in results if isinstance(each, JobResult)]
    if not outcomes:
        raise results[0] if results else CollbenchError(f"collbench's process {describe_exit(child.returncode)}")
    return max(outcomes, key=lambda outcome: outcome.run_folder is not None)


def _main(folder: Path) -> None:
    from collbench.runtime.launch import launch

    caller, job = pickle.loads((folder / _JOB_FILE).read_bytes())
    if os.getppid() == caller:  # and not mpirun
        die_with(caller, signal.SIGTERM)
    result: JobResult | CollbenchError
    try:
        result = launch(job)
    except CollbenchError as error:
        result = error
    (folder / f"{_OUTCOME_FILE}-{os.getpid()}").write_bytes(pickle.dumps(result))
    os._exit(result.exit_code)  # this process is collbench's own


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
