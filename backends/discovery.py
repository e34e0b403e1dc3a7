"""Which backend this machine calls for."""

import importlib
import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from collbench.core.privacy import redact

_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
_HUAWEI_VENDOR = "0x19e5"
_ACCELERATOR_CLASS = "0x12"
_OLDEST_MPI4PY = 4
_LONGEST_CAUSE = 300
_OR_CPU = "To measure the CPUs instead, pass --backend gloo"


@dataclass(frozen=True)
class Survey:
    backend: str
    devices: int = 0  # accelerators that this process can see
    problem: str | None = None
    installed: dict[str, Any] = field(default_factory=dict)  # the other libraries that the command asked about


def gpu_is_present(root: Path = Path("/")) -> bool:
    """Whether or not a driver or torch can use it."""
    return _is_present(root, "nvidia", _NVIDIA_VENDOR, _DISPLAY_CLASS)


def npu_is_present(root: Path = Path("/")) -> bool:
    return _is_present(root, "davinci", _HUAWEI_VENDOR, _ACCELERATOR_CLASS)


def import_problem(name: str, advice: str) -> str | None:
    """Why a package cannot be used, in words that follow its name."""
    try:
        importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            return f"is not installed: {advice}"
        text = str(error) if isinstance(error, Exception) and str(error) else repr(error)
        return f"cannot be imported: {' '.join(redact(text, os.environ).split())[:_LONGEST_CAUSE].rstrip('.')}"
    return None


def npu_problem() -> str | None:
    """Why no NPU can be used. Starts the driver, as `survey` may."""
    absent = "" if npu_is_present() else "there is no Ascend NPU, and "
    if problem := import_problem("torch_npu", "install CANN, and the torch-npu that matches your torch"):
        return f"{absent}torch_npu {problem}"
    if sys.modules["torch_npu"].npu.device_count():
        return None
    return f"{absent}torch_npu counts no device{_visibility('ASCEND_RT_VISIBLE_DEVICES')}"


def survey(asked: str) -> Survey:
    """May start the driver, after which the process cannot fork a working child."""
    return _SURVEYS[asked]()


def _is_present(root: Path, device_file: str, vendor: str, pci_class: str) -> bool:
    return any(root.glob(f"dev/{device_file}[0-9]*")) or any(
        (device / "vendor").read_text().strip() == vendor and (device / "class").read_text().startswith(pci_class)
        for device in root.glob("sys/bus/pci/devices/*")
    )


def _survey_any() -> Survey:
    if (gpus := _survey_nccl()).devices or gpu_is_present():
        return gpus
    npus = _survey_hccl()
    return npus if npus.devices or npu_is_present() else Survey("gloo")


def _survey_gpus(backend: str, library: str) -> Survey:
    import torch

    if devices := torch.cuda.device_count():
        return Survey(backend, devices)
    if not gpu_is_present():
        return Survey(backend, 0, f"{library} needs a GPU, and there is none. {_OR_CPU}")
    return Survey(backend, 0, f"a GPU is present but unusable: {_why_unusable()}. {_OR_CPU}")


def _survey_nccl() -> Survey:
    import torch

    found = _survey_gpus("nccl", "NCCL")
    if found.devices and not torch.distributed.is_nccl_available():
        return replace(found, problem=f"torch {torch.__version__} was built without NCCL")
    return found


def _survey_hccl() -> Survey:
    if problem := npu_problem():
        return Survey("hccl", 0, f"HCCL cannot run: {problem}. {_OR_CPU}")
    return Survey("hccl", sys.modules["torch_npu"].npu.device_count())


def _survey_mpi() -> Survey:
    if problem := import_problem("mpi4py", "pip install mpi4py"):
        return Survey("mpi", problem=f"mpi4py {problem}")
    mpi4py = sys.modules["mpi4py"]
    if int(mpi4py.__version__.split(".")[0]) < _OLDEST_MPI4PY:
        return Survey("mpi", problem=f"mpi4py is {mpi4py.__version__}, and must be {_OLDEST_MPI4PY} or later")
    mpi4py.rc.initialize = False  # a rank's one chance belongs to its worker
    if problem := import_problem("mpi4py.MPI", "install mpi4py again"):
        advice = "Put your MPI's lib folder on LD_LIBRARY_PATH, or pip install mpich"
        return Survey("mpi", problem=f"mpi4py.MPI {problem}. {advice}")
    return Survey("mpi")


def _survey_cuda_mpi() -> Survey:
    found = _survey_gpus("mpi-cuda", "MPI on device memory")
    return replace(found, problem=found.problem or _survey_mpi().problem)


def _why_unusable() -> str:
    import torch

    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    try:
        torch.cuda.init()
        cause = "torch counts no device"
    except RuntimeError as error:
        cause = str(error).splitlines()[0].rstrip(".")
    return cause + _visibility("CUDA_VISIBLE_DEVICES")


def _visibility(name: str) -> str:
    return f" ({name} is {os.environ[name]!r})" if name in os.environ else ""


_SURVEYS = {
    "auto": _survey_any,
    "gloo": lambda: Survey("gloo"),
    "nccl": _survey_nccl,
    "hccl": _survey_hccl,
    "mpi": _survey_mpi,
    "mpi-cuda": _survey_cuda_mpi,
}
