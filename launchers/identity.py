"""Who this process is, from what its launcher put in the environment."""

import os
import re
import socket
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field

from collbench.core.errors import UsageError
from collbench.core.records import LARGEST_WORLD

Environment = Mapping[str, str]


@dataclass(frozen=True)
class Identity:
    launcher: str  # torchrun, environment, mpirun or srun
    rank: int
    world: int
    host: str
    job: str  # the same on every rank of one launch
    local_rank: int | None = None
    siblings: list[int] = field(default_factory=list)  # the ranks on this host, where the launcher tells
    single_host: bool = False
    master_host: str | None = None
    master_port: int | None = None
    host_list: str | None = None  # every host of the launch, in Slurm's notation

    def __post_init__(self) -> None:
        if not self.rank < self.world <= LARGEST_WORLD:
            raise UsageError(
                f"the launcher gives rank {self.rank} in a world of {self.world}: a rank must be below "
                f"the world's size, and that at most {LARGEST_WORLD}"
            )


def identify(environment: Environment, ranks: int | None) -> Identity | None:
    """None when collbench runs alone and starts the ranks itself."""
    # Innermost first: srun may start mpirun's daemons, and either may start torchrun.
    found = [identity for read in (_plain, _open_mpi, _mpich, _slurm) if (identity := read(environment))]
    if not found:
        return None
    inner, *outer = found
    if inner.world > 1:
        if ranks not in (None, inner.world):
            raise UsageError(f"--ranks is {ranks}, but the launcher started {inner.world}: leave --ranks out")
        return inner
    for wider in outer:
        if wider.world > 1:
            raise UsageError(
                f"{wider.launcher} started {wider.world} tasks, but this one is in a world of 1. Separate worlds "
                "of 1 measure no link: give the inner launcher one rendezvous, or unset RANK and WORLD_SIZE"
            )
    # One Slurm task is how people get a shell on a node.
    if ranks is None and inner.launcher != "srun":
        raise UsageError(
            f"{inner.launcher} gives a world of 1, which measures no link: start more ranks, or pass --ranks N "
            "to have collbench start them"
        )
    return None


def _number(environment: Environment, name: str) -> int:
    text = environment.get(name, "").strip()
    if not re.fullmatch(r"[0-9]{1,10}", text):
        raise UsageError(f"{name} must be a whole number, but is {repr(text) if text else 'not set'}")
    return int(text)


def _optional_number(environment: Environment, name: str) -> int | None:
    return _number(environment, name) if environment.get(name) else None


def _port(environment: Environment) -> int | None:
    port = _optional_number(environment, "MASTER_PORT")
    if port is not None and not 0 < port < 2**16:
        raise UsageError(f"MASTER_PORT is {port}, outside 1 to 65535")
    return port


def _slurm_host(environment: Environment) -> str:
    """Slurm's name for a node is the one that --exclude takes."""
    return environment.get("SLURMD_NODENAME") or socket.gethostname()


def _slurm_tasks(environment: Environment) -> str:
    """The variable that counts them."""
    return "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in environment else "SLURM_NTASKS"


def _repeats_slurm(environment: Environment) -> bool:
    """In a PyTorch image, pyxis sets RANK and enroot's hook WORLD_SIZE, though no other launcher is there."""
    if "RANK" not in environment or "TORCHELASTIC_RUN_ID" in environment:
        return False
    same_rank = environment["RANK"] == environment.get("SLURM_PROCID")
    if "WORLD_SIZE" not in environment:
        return same_rank
    same_world = environment["WORLD_SIZE"] == environment.get(_slurm_tasks(environment))
    if environment.get("SLURM_STEP_NODELIST"):
        return same_world  # not by rank: all tasks must decide alike, even if a wrapper has renumbered some
    # A batch script that starts ranks by hand gives them an address, and the hook gives it none.
    return same_rank and same_world and "MASTER_ADDR" not in environment


def _plain(environment: Environment) -> Identity | None:
    if "RANK" not in environment or ("WORLD_SIZE" not in environment and "MASTER_ADDR" not in environment):
        return None
    if _repeats_slurm(environment):
        return None
    rank, world = _number(environment, "RANK"), _number(environment, "WORLD_SIZE")
    for name in ("MASTER_ADDR", "MASTER_PORT"):
        if world > 1 and not environment.get(name):
            raise UsageError(f"RANK and WORLD_SIZE are set, but {name} is not")
    local_rank = _optional_number(environment, "LOCAL_RANK")
    local_size = _optional_number(environment, "LOCAL_WORLD_SIZE")
    torchrun = "TORCHELASTIC_RUN_ID" in environment
    first = rank - (local_rank or 0)
    return Identity(
        "torchrun" if torchrun else "environment",
        rank,
        world,
        _slurm_host(environment),
        job=f"{environment.get('TORCHELASTIC_RUN_ID')}/{environment.get('TORCHELASTIC_RESTART_COUNT')}",
        local_rank=local_rank,
        # Only torchrun promises that a host's ranks are consecutive.
        siblings=list(range(first, first + (local_size or 0))) if torchrun else [],
        single_host=torchrun and local_size == world,
        master_host=environment.get("MASTER_ADDR"),
        master_port=_port(environment),
    )


def _mpirun(environment: Environment, names: str, job: str) -> Identity:
    rank, world, local_rank, local_size = (_number(environment, name) for name in names.split())
    master_host = environment.get("MASTER_ADDR")
    return Identity(
        "mpirun",
        rank,
        world,
        socket.gethostname(),
        job=job,
        local_rank=local_rank,
        siblings=list(range(world)) if local_size == world and not master_host else [],
        single_host=local_size == world and not master_host,
        master_host=master_host,
        master_port=_port(environment),
    )


def _open_mpi(environment: Environment) -> Identity | None:
    if "OMPI_COMM_WORLD_RANK" not in environment:
        return None
    names = "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_RANK OMPI_COMM_WORLD_LOCAL_SIZE"
    return _mpirun(environment, names, environment.get("PMIX_NAMESPACE", ""))


def _mpich(environment: Environment) -> Identity | None:
    if "MPI_LOCALRANKID" not in environment:
        return None
    job = ""
    if "PMI_FD" in environment and environment.get("MPI_LOCALNRANKS") == environment.get("PMI_SIZE"):
        # MPICH names no job, but one proxy holds the far end of every local rank's PMI socket.
        try:
            with socket.socket(fileno=os.dup(_number(environment, "PMI_FD"))) as pmi:
                job = str(struct.unpack("3i", pmi.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])
        except OSError:  # a wrapper closed it
            pass
    return _mpirun(environment, "PMI_RANK PMI_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS", job)


def _slurm(environment: Environment) -> Identity | None:
    # A batch script has SLURM_PROCID too, but no step.
    if not (hosts := environment.get("SLURM_STEP_NODELIST")):
        return None
    copied = _repeats_slurm(environment)
    rank = _number(environment, "RANK" if copied else "SLURM_PROCID")
    local_rank = "LOCAL_RANK" if copied and "LOCAL_RANK" in environment else "SLURM_LOCALID"
    # pyxis keeps Slurm's numbers. A wrapper may not, and then Slurm's list of this host's tasks names other ranks.
    by_pyxis = "PYTORCH_VERSION" in environment and str(rank) == environment.get("SLURM_PROCID")
    siblings = environment.get("SLURM_GTIDS", "") if by_pyxis or not copied else ""
    # Task 0 is on the host that is written first, whatever the order of the names.
    first_host = re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).split(",")[0]
    return Identity(
        "srun",
        rank,
        _number(environment, _slurm_tasks(environment)),
        _slurm_host(environment),
        job=f"{environment.get('SLURM_JOB_ID')}.{environment.get('SLURM_STEP_ID')}",
        local_rank=_optional_number(environment, local_rank),
        siblings=[int(task) for task in re.findall(r"\d+", siblings)],
        single_host=first_host == hosts,
        master_host=environment.get("MASTER_ADDR") or first_host,
        master_port=_port(environment),
        host_list=hosts,
    )
