"""What NVIDIA's management library says about a GPU's place in the machine."""

import ctypes
import os
from collections.abc import Callable
from typing import Any, TypeVar

import pynvml

from collbench.backends.devices.facts import Facts

Answer = TypeVar("Answer")


def gpu_facts(model: str, uuid: str) -> Facts:
    facts = Facts(model, memory_id=uuid, uuid=uuid)
    query(pynvml.nvmlInit)
    # NVML numbers GPUs otherwise than CUDA does, and ignores CUDA_VISIBLE_DEVICES.
    if (handle := query(pynvml.nvmlDeviceGetHandleByUUID, uuid)) is not None:
        facts.versions["driver"] = query(pynvml.nvmlSystemGetDriverVersion)
        facts.near_cpus = _near_cpus(handle)
        links = (query(pynvml.nvmlDeviceGetNvLinkState, handle, link) for link in range(pynvml.NVML_NVLINK_MAX_LINKS))
        facts.nvlink = any(links)
        facts.clique = _clique(handle)
    return facts


def query(function: Callable[..., Answer], *arguments: Any) -> Answer | None:
    """None for what this GPU, driver or container does not offer."""
    try:
        return function(*arguments)
    except pynvml.NVMLError:
        return None


def fabric_info(handle: Any) -> Any:
    """All zero where there is no NVLink fabric."""
    info = pynvml.c_nvmlGpuFabricInfoV_t()
    query(pynvml.nvmlDeviceGetGpuFabricInfoV, handle, ctypes.byref(info))
    return info


def _near_cpus(handle: Any) -> set[int]:
    words = query(pynvml.nvmlDeviceGetCpuAffinity, handle, -(-os.sysconf("SC_NPROCESSORS_CONF") // 64)) or ()
    return {64 * place + bit for place, word in enumerate(words) for bit in range(64) if word >> bit & 1}


def _clique(handle: Any) -> str | None:
    """The multi-node NVLink domain. A node with NVSwitches of its own has a fabric too, but no cluster."""
    info = fabric_info(handle)
    cluster = bytes(info.clusterUuid)
    joined = info.state == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED and info.status == pynvml.NVML_SUCCESS
    return f"{cluster.hex()}.{info.cliqueId}" if joined and any(cluster) else None
