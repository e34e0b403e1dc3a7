"""MPI, on host memory and on a GPU's."""

import sys
from dataclasses import replace

from collbench.backends.base import Backend
from collbench.backends.discovery import DeviceProbe, import_problem, probe_gpus
from collbench.core.cases import Case

_OLDEST_MPI4PY = 4


def _probe() -> DeviceProbe:
    if problem := import_problem("mpi4py", "pip install mpi4py"):
        return DeviceProbe(problem=f"mpi4py {problem}")
    mpi4py = sys.modules["mpi4py"]
    if int(mpi4py.__version__.split(".")[0]) < _OLDEST_MPI4PY:
        return DeviceProbe(problem=f"mpi4py is {mpi4py.__version__}, and must be {_OLDEST_MPI4PY} or later")
    mpi4py.rc.initialize = False  # a rank's one chance belongs to its worker
    if problem := import_problem("mpi4py.MPI", "install mpi4py again"):
        advice = "Put your MPI's lib folder on LD_LIBRARY_PATH, or pip install mpich"
        return DeviceProbe(problem=f"mpi4py.MPI {problem}. {advice}")
    return DeviceProbe()


def _probe_with_gpus() -> DeviceProbe:
    found = probe_gpus("MPI on device memory")
    return replace(found, problem=found.problem or _probe().problem)


def _skip_reason(case: Case, mode: str) -> str | None:
    if mode == "graph":
        return "MPI's calls run on the host, so --mode graph has nothing to capture"
    return "MPI has no avg" if case.redop == "avg" else None


def _cannot_vary(name: str, case: Case) -> str:
    return f"MPI starts once in a run, so {name} cannot be varied: make a run for each value"


_ON_HOST = Backend(
    name="mpi",
    adapter=f"{__name__}.adapter:Mpi",
    probe=_probe,
    default_largest_bytes=2**26,
    skip_reason=_skip_reason,
    cannot_vary=_cannot_vary,
    on_cpu=True,
    package="mpi4py",
    restartable=False,
    out_of_place=("all_reduce", "reduce"),
)
BACKENDS = [
    _ON_HOST,
    replace(
        _ON_HOST,
        name="mpi-cuda",
        adapter=f"{__name__}.adapter:CudaMpi",
        probe=_probe_with_gpus,
        default_largest_bytes=2**30,
        on_cpu=False,
        can_share_device=True,
    ),
]
