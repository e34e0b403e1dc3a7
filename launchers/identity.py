"""Who this process is, from what its launcher put in the environment."""

import os
import re
import socket
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from collbench.core.errors import UsageError
from collbench.core.records import LARGEST_WORLD

Environment = Mapping[str, str]

_TORCHRUN_PORT = 29500
_MOST_RANKS_IN_A_PROCESS = 256
_SET_IN_A_POD = ("KUBERNETES_SERVICE_HOST", "JOB_COMPLETION_INDEX", "PET_NODE_RANK")


@dataclass(frozen=True)
class Identity:
    launcher: str  # torchrun, environment, mpirun, srun or kubernetes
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
    ranks_per_process: int | None = 1  # None: one for each device. `rank` and `world` count processes until `split`
    join_seconds: float | None = None  # for the last process to start, where the launcher tells

    def __post_init__(self) -> None:
        if not self.rank < self.world <= LARGEST_WORLD:
            raise UsageError(
                f"the launcher gives rank {self.rank} in a world of {self.world}: a rank must be below "
                f"the world's size, and that at most {LARGEST_WORLD}"
            )
        if (self.ranks_per_process or 1) not in range(1, _MOST_RANKS_IN_A_PROCESS + 1):
            raise UsageError(f"a process can start at most {_MOST_RANKS_IN_A_PROCESS} ranks")

    def split(self, devices: int) -> list["Identity"]:
        """The ranks that this process stands for."""
        count = self.ranks_per_process or max(devices, 1)
        if count == 1:
            return [self]
        siblings = [process * count + index for process in self.siblings or [self.rank] for index in range(count)]
        return [
            replace(
                self,
                rank=self.rank * count + index,
                world=self.world * count,
                local_rank=None if self.local_rank is None else self.local_rank * count + index,
                siblings=siblings,
                ranks_per_process=1,
            )
            for index in range(count)
        ]


def identify(environment: Environment, ranks: int | None, ranks_per_process: int | None = None) -> Identity | None:
    """None when collbench runs alone and starts the ranks itself."""
    # Innermost first: srun may start mpirun's daemons, and either may start torchrun. Any of them may be in a pod.
    found = [identity for read in (_plain, _open_mpi, _mpich, _slurm) if (identity := read(environment))]
    if not found and (pod := _pod(environment, bool(ranks))):
        found = [pod]
    if not found:
        return None
    inner, *outer = found
    if ranks_per_process:
        inner = replace(inner, ranks_per_process=ranks_per_process)
    if inner.world > 1:
        if ranks and (not inner.ranks_per_process or ranks != inner.world * inner.ranks_per_process):
            raise UsageError(f"--ranks is {ranks}, but the launcher started {inner.world}: leave --ranks out")
        return inner
    for wider in outer:
        if wider.world > 1:
            raise UsageError(
                f"{wider.launcher} started {wider.world} tasks, but this one is in a world of 1. Separate worlds "
                "of 1 measure no link: give the inner launcher one rendezvous, or unset RANK and WORLD_SIZE"
            )
    if ranks or ranks_per_process or inner.ranks_per_process is None:
        return None
    if inner.ranks_per_process > 1:
        return inner
    # One Slurm task is how people get a shell on a node.
    if inner.launcher != "srun":
        raise UsageError(
            f"{inner.launcher} gives a world of 1, which measures no link: start more ranks, or pass --ranks N "
            "to have collbench start them"
        )
    return None


def node_name(environment: Environment) -> str:
    """The scheduler's name for this host, which `sbatch --exclude` or `kubectl cordon` takes."""
    in_a_pod = any(name in environment for name in _SET_IN_A_POD)  # Jenkins has a NODE_NAME too
    return environment.get("SLURMD_NODENAME") or (in_a_pod and environment.get("NODE_NAME")) or socket.gethostname()


def _number(environment: Environment, name: str) -> int:
    text = environment.get(name, "").strip()
    if not re.fullmatch(r"[0-9]{1,10}", text):
        raise UsageError(f"{name} must be a whole number, but is {repr(text) if text else 'not set'}")
    return int(text)


def _optional_number(environment: Environment, name: str) -> int | None:
    return _number(environment, name) if environment.get(name) else None


def _port(environment: Environment, name: str = "MASTER_PORT") -> int | None:
    port = _optional_number(environment, name)
    if port is not None and not 0 < port < 2**16:
        raise UsageError(f"{name} is {port}, outside 1 to 65535")
    return port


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
        node_name(environment),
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
        node_name(environment),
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
        node_name(environment),
        job=f"{environment.get('SLURM_JOB_ID')}.{environment.get('SLURM_STEP_ID')}",
        local_rank=_optional_number(environment, local_rank),
        siblings=[int(task) for task in re.findall(r"\d+", siblings)],
        single_host=first_host == hosts,
        master_host=environment.get("MASTER_ADDR") or first_host,
        master_port=_port(environment),
        host_list=hosts,
    )


def _pod(environment: Environment, may_be_alone: bool) -> Identity | None:
    """A pod of an Indexed Job, a JobSet or a TrainJob, which is described by the variables that torchrun reads."""

    def first_set(*names: str) -> str | None:
        return next((name for name in names if environment.get(name)), None)

    index, size = first_set("PET_NODE_RANK", "JOB_COMPLETION_INDEX"), first_set("PET_NNODES", "WORLD_SIZE")
    if not index or (not size and may_be_alone):
        return None
    if not size:
        raise UsageError(
            f"{index} is set, but nothing tells how many pods there are: set PET_NNODES and PET_MASTER_ADDR, "
            "or PET_NNODES=1 to measure each pod alone"
        )
    pods = _number(environment, size)
    address = first_set("PET_MASTER_ADDR", "MASTER_ADDR")
    if pods > 1 and not address:
        raise UsageError(f"{size} is {pods}, but PET_MASTER_ADDR is not set: give it the name of pod 0")
    if size == "WORLD_SIZE":  # it counts ranks
        count: int | None = 1
    elif environment.get("PET_NPROC_PER_NODE", "") in ("", "auto", "gpu"):
        count = None
    elif not (count := _number(environment, "PET_NPROC_PER_NODE")):
        raise UsageError("PET_NPROC_PER_NODE must be auto, or at least 1")
    timeout = re.search(r"\b(?:join_)?timeout\s*=\s*([0-9]{1,9})\b", environment.get("PET_RDZV_CONF", ""))
    return Identity(
        "kubernetes",
        _number(environment, index) if pods > 1 else 0,
        pods,
        node_name(environment),
        job="pods",
        local_rank=0,
        single_host=pods == 1,
        master_host=environment[address] if address else None,
        master_port=_port(environment, first_set("PET_MASTER_PORT") or "MASTER_PORT") or _TORCHRUN_PORT,
        ranks_per_process=count,
        join_seconds=int(timeout[1]) if timeout else None,
    )
