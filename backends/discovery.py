"""Finds out which devices and libraries a host has, and why it cannot use one."""

import importlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from collbench.core.privacy import redact

_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
_AMD_VENDOR = "0x1002"
_HUAWEI_VENDOR = "0x19e5"
_ACCELERATOR_CLASS = "0x12"
_LONGEST_CAUSE = 300
OR_CPU = "To measure the CPUs instead, pass --backend gloo"


@dataclass(frozen=True)
class DeviceProbe:
    devices: int = 0  # accelerators that this process can see
    problem: str | None = None


@dataclass(frozen=True)
class LibraryProbe:
    """What a host has of a library that only some dispatchers need."""

    problem: str | None = None  # why it cannot be used
    version: str | None = None
    features: list[str] = field(default_factory=list)  # such as its classes
    device_model: str = ""
    settings: dict[str, str] = field(default_factory=dict)  # those of its variables that limit a shape


Libraries = dict[str, LibraryProbe]  # by module


def gpu_is_present(root: Path = Path("/")) -> bool:
    """Whether or not a driver or torch can use it."""
    return _is_present(root, "nvidia[0-9]*", _NVIDIA_VENDOR, _DISPLAY_CLASS)


def amd_gpu_is_present(root: Path = Path("/")) -> bool:
    """From MI300 on, an Instinct GPU is of the accelerators' class."""
    return _is_present(root, "kfd", _AMD_VENDOR, _DISPLAY_CLASS, _ACCELERATOR_CLASS)


def npu_is_present(root: Path = Path("/")) -> bool:
    return _is_present(root, "davinci[0-9]*", _HUAWEI_VENDOR, _ACCELERATOR_CLASS)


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


def version_of(*distributions: str) -> str | None:
    """Of the first that is installed."""
    from importlib import metadata  # every command loads this module, and that would slow the quickest by a tenth

    return next((each.version for name in distributions for each in metadata.distributions(name=name)), None)


def _is_present(root: Path, device_file: str, vendor: str, *pci_class: str) -> bool:
    return any(root.glob(f"dev/{device_file}")) or any(
        (device / "vendor").read_text().strip() == vendor and (device / "class").read_text().startswith(pci_class)
        for device in root.glob("sys/bus/pci/devices/*")
    )


def probe_gpus(library: str) -> DeviceProbe:
    import torch

    if torch.version.hip:  # it would count AMD's GPUs
        return DeviceProbe(0, f"{library} needs CUDA, and torch {torch.__version__} is for ROCm: pass --backend rccl")
    if devices := torch.cuda.device_count():
        return DeviceProbe(devices)
    if not gpu_is_present():
        return DeviceProbe(0, f"{library} needs a GPU, and there is none. {OR_CPU}")
    return DeviceProbe(0, f"a GPU is present but unusable: {_why_unusable()}. {OR_CPU}")


def _why_unusable() -> str:
    import torch

    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    try:
        torch.cuda.init()
        cause = "torch counts no device"
    except RuntimeError as error:
        cause = str(error).splitlines()[0].rstrip(".")
    return cause + visibility("CUDA_VISIBLE_DEVICES")


def visibility(name: str) -> str:
    return f" ({name} is {os.environ[name]!r})" if name in os.environ else ""
