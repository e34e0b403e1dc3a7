"""What NCCL itself says that it can do here: GPU-initiated networking (GIN), multimem and one-sided calls."""

import os
from importlib import metadata

from collbench.core.errors import CollbenchError
from collbench.hosts.host import Fact, Host, Note, Notes
from collbench.launchers.processes import in_child

NAME = "NCCL features"
_SECONDS = 30
_NONE = "none"
_KINDS = {"NONE": _NONE, "PROXY": "through a CPU proxy"}


def check(host: Host) -> Notes:
    if not host.gpus or host.amd_gpus:
        return
    try:
        version = metadata.version("nccl4py")
        # It starts CUDA, after which a process cannot fork a working child.
        features = in_child(_ask_nccl, f"asking NCCL through nccl4py {version}", _SECONDS)
    except metadata.PackageNotFoundError:
        yield Note("not checked", "install nccl4py to learn whether NCCL has GIN, multimem and one-sided calls here")
        return
    except CollbenchError as error:
        yield Note("not checked", str(error))
        return
    yield from (Fact(name, text, judged=name == "GIN") for name, text in features.items())
    said = "; ".join(f"{name}: {text or 'not asked, which takes two GPUs'}" for name, text in features.items())
    if features["GIN"] == _NONE and host.rails:
        yield Note("warning", f"{said}. DeepEP 2 needs GIN between nodes: check GPUDirect RDMA, and NCCL_GIN_TYPE")
    else:
        yield Note("ok", said)


def _ask_nccl() -> dict[str, str | None]:
    """On a communicator of this host's first two GPUs, which runs no kernel."""
    os.environ.pop("NCCL_COMM_ID", None)
    os.environ |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_COMM_BLOCKING": "1"}
    from cuda.bindings import driver
    from nccl.core import Communicator

    # Not NVML's count, which takes no notice of CUDA_VISIBLE_DEVICES.
    (status,) = driver.cuInit(0)
    if status or not (gpus := driver.cuDeviceGetCount()[1]):
        raise RuntimeError(f"CUDA finds no GPU ({status.name})")
    comm, *peers = Communicator.init_all(min(gpus, 2))
    kind, railed = comm.gin_type.name, comm.railed_gin_type.name
    gin = f"{_KINDS.get(railed, railed)}, along rails only" if kind == "NONE" != railed else _KINDS.get(kind, kind)
    return {
        "GIN": gin,
        "multimem": _yes_or_no(comm.multimem_support) if peers else None,
        "one-sided calls": _yes_or_no(comm.host_rma_support),
    }


def _yes_or_no(answer: bool) -> str:
    return "yes" if answer else "no"
