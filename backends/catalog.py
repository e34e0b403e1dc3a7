"""The backends, and what each cannot do. Nothing here loads torch or touches a device."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from collbench.core.cases import MOE, Case
from collbench.core.ops import OPS

if TYPE_CHECKING:
    from collbench.backends.comm import Library

# The settings that NCCL can confine to one of its functions, and the function that each op calls.
NCCL_SCOPED_SETTINGS = {"NCCL_ALGO": "algorithm", "NCCL_PROTO": "protocol"}
NCCL_FUNCTIONS = {
    **{op: op.replace("_", "") for op in ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")},
    "barrier": "allreduce",
    "matmul_all_reduce": "allreduce",
    "all_gather_matmul": "allgather",
    "matmul_reduce_scatter": "reducescatter",
    "cp_exchange": "allgather",
}


class Nic(NamedTuple):
    name: str  # of its RDMA device
    port: int | None
    is_efa: bool


@dataclass(frozen=True)
class Backend:
    name: str
    adapter: str  # the Library class, imported in workers only
    default_largest_bytes: int
    skip_reason: Callable[[Case, str], str | None]  # why a case cannot run in a mode
    cannot_vary: Callable[[str, str], str | None]  # why a setting means nothing for an op
    on_cpu: bool = False
    device_noun: str = "GPU"
    package: str = "torch"  # through which it reaches its library
    settings_prefix: str | None = None  # of the variables that it alone reads
    can_share_device: bool = False
    # False: its world is mpirun's, so a rank has one worker for the whole run, and no round has settings of its own.
    restartable: bool = True
    out_of_place: tuple[str, ...] = ()  # the ops that it can run out of place, though torch cannot
    # The setting that keeps traffic between nodes on the NICs, inside an NVLink domain or a superpod.
    through_nics: dict[str, str] = field(default_factory=dict)
    hold_to_nics: Callable[[list[Nic]], dict[str, str]] | None = None  # the setting that confines a rank to these

    def load(self) -> "type[Library]":
        library: type[Library] = pkgutil.resolve_name(f"collbench.backends.comms.{self.adapter}")
        return library


def _gloo_refusal(case: Case, mode: str) -> str | None:
    if mode == "graph":
        return "gloo runs on the host, so --mode graph has nothing to capture"
    if case.dtype and case.dtype.startswith("float8") and case.op != MOE:
        return f"gloo has no {case.dtype}"
    return None


def _gloo_cannot_vary(name: str, op: str) -> str | None:
    return f"gloo runs on the host, so it has no {name} to vary" if name in ("sms", "buffers") else None


def _nccl_cannot_vary(name: str, op: str) -> str | None:
    if name in NCCL_SCOPED_SETTINGS and op not in NCCL_FUNCTIONS:
        made_of = "several collectives" if op in OPS and OPS[op].uneven_shares else "sends and receives"
        return f"{op} is made of {made_of}, to which {name} does not apply"
    return None


def _nccl_hold_to_nics(nics: list[Nic]) -> dict[str, str]:
    # A site or a plugin may set a policy that gives a GPU only one of its NICs.
    policy = {"NCCL_NETDEVS_POLICY": "ALL"}
    if nics[0].is_efa:
        return policy | {"FI_EFA_IFACE": ",".join(nic.name for nic in nics)}
    # Without "=", mlx5_1 would stand for mlx5_10 too.
    return policy | {"NCCL_IB_HCA": "=" + ",".join(f"{nic.name}:{nic.port}" for nic in nics)}


def _hccl_refusal(case: Case, mode: str) -> str | None:
    if case.op != MOE and case.dtype in ("float64", "float8_e4m3fn", "float8_e5m2"):
        return f"HCCL has no {case.dtype} on Atlas A2 and A3"
    if (case.redop and case.dtype == "uint8") or (case.redop, case.dtype) == ("prod", "bfloat16"):
        return f"HCCL has no {case.redop} of {case.dtype}"
    if mode == "graph" and case.op == "gather":
        return "torch_npu's gather waits for the host, so --mode graph cannot capture it"
    return None


def _hccl_cannot_vary(name: str, op: str) -> str | None:
    return f"HCCL has no {name} to vary" if name in ("sms", "buffers") else None


def _mpi_refusal(case: Case, mode: str) -> str | None:
    if mode == "graph":
        return "MPI's calls run on the host, so --mode graph has nothing to capture"
    return "MPI has no avg" if case.redop == "avg" else None


def _mpi_cannot_vary(name: str, op: str) -> str:
    return f"MPI starts once in a run, so {name} cannot be varied: make a run for each value"


_MPI = Backend(
    "mpi",
    "mpi:Mpi",
    2**26,
    _mpi_refusal,
    _mpi_cannot_vary,
    on_cpu=True,
    package="mpi4py",
    restartable=False,
    out_of_place=("all_reduce", "reduce"),
)
BACKENDS = {
    backend.name: backend
    for backend in (
        Backend(
            "nccl",
            "nccl:Nccl",
            2**30,
            lambda case, mode: None,
            _nccl_cannot_vary,
            settings_prefix="NCCL_",
            through_nics={"NCCL_MNNVL_ENABLE": "0"},
            hold_to_nics=_nccl_hold_to_nics,
            can_share_device=True,
        ),
        Backend("gloo", "gloo:Gloo", 2**26, _gloo_refusal, _gloo_cannot_vary, on_cpu=True, settings_prefix="GLOO_"),
        Backend(
            "hccl",
            "hccl:Hccl",
            2**30,
            _hccl_refusal,
            _hccl_cannot_vary,
            device_noun="NPU",
            package="torch_npu",
            settings_prefix="HCCL_",
            through_nics={"HCCL_INTER_HCCS_DISABLE": "TRUE"},
        ),
        _MPI,
        replace(
            _MPI,
            name="mpi-cuda",
            adapter="mpi:CudaMpi",
            default_largest_bytes=2**30,
            on_cpu=False,
            can_share_device=True,
        ),
    )
}
