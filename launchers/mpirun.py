"""Starts the command again under mpirun, for a library that cannot make a world of forked ranks."""

import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from collbench.core.errors import UsageError

_STARTED = "COLLBENCH_STARTED_MPIRUN"
# Open MPI refuses root, as which containers run, and more ranks than cores. Other libraries ignore these.
_AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
_CROWDED = {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}


def was_restarted() -> bool:
    return _STARTED in os.environ


def restart_under_mpirun(world: int) -> NoReturn:
    if was_restarted():
        raise UsageError(f"{os.environ[_STARTED]} started no world of 2 or more ranks that collbench can read")
    # The Python environment's own comes first, as it does when mpi4py looks for the library.
    folders = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    program = shutil.which("mpirun", path=folders) or shutil.which("mpiexec", path=folders)
    if program is None:
        raise UsageError("there is no mpirun on the PATH: load your MPI's module, or launch with srun --mpi=...")
    crowded = _CROWDED if world > len(os.sched_getaffinity(0)) else {}
    command = [program, "-n", str(world), sys.executable, *sys.orig_argv[1:]]
    try:
        os.execve(program, command, {**_AS_ROOT, **crowded, **os.environ, _STARTED: program})
    except OSError as error:
        raise UsageError(f"cannot start {program}: {error.strerror}") from error
