"""What one process can read of its NVIDIA GPUs, as plain data. Through NVML alone: CUDA would not survive a fork."""

import time
from dataclasses import dataclass
from typing import Any, TypedDict

import pynvml

from collbench.backends.devices.amdgpu import amd_addresses
from collbench.backends.devices.nvml import Fabric, fabric_info, query
from collbench.hosts.pci import pci_device
from collbench.hosts.pcie_links import Link, pcie_links
from collbench.hosts.system import System

# A GPU joins its fabric in the background. Without persistence mode it begins only when NVML starts.
FABRIC_SECONDS = 5
JOINING = (pynvml.NVML_GPU_FABRIC_STATE_NOT_STARTED, pynvml.NVML_GPU_FABRIC_STATE_IN_PROGRESS)
# These list every GPU, even to a process that may open only its own. A container's /proc may not.
_KERNEL_LISTS = ("sys/bus/pci/drivers/nvidia", "proc/driver/nvidia/gpus")


@dataclass(eq=False)
class GpuState:
    """None for what NVML does not tell."""

    index: int
    uuid: str
    address: str  # on the PCI bus, or else the UUID
    model: str | None
    vbios: str | None
    mig: bool
    performance_state: int | None
    clock_reasons: int | None
    ecc_mode: int | None
    uncorrected_errors: int | None
    remap_failed: bool
    remap_pending: bool
    nvlinks_up: int | None
    fabric: Fabric
    c2c: bool
    pcie_links: list[Link]
    pcie_width: int | None  # NVML's, for where sysfs has none
    max_pcie_width: int | None
    max_pcie_generation: int | None

    def __str__(self) -> str:
        return f"GPU {self.index}"


class NvmlError(TypedDict):
    index: int | None  # None if NVML did not start
    code: int
    text: str


class GpuReading(TypedDict):
    addresses: list[str]  # of the GPUs that the kernel lists
    count: int  # of those that NVML numbers
    version: str | None
    gpus: list[GpuState]
    errors: list[NvmlError]


def read_gpus(system: System, only_if_isolated: bool = False) -> GpuReading:
    addresses = sorted({each.name for folder in _KERNEL_LISTS for each in system.path(folder).glob("*:*")})
    reading = GpuReading(addresses=addresses, count=0, version=None, gpus=[], errors=[])
    if not addresses and amd_addresses(system.root):
        return reading
    try:
        pynvml.nvmlInit()
        reading["count"] = pynvml.nvmlDeviceGetCount()
        reading["version"] = query(pynvml.nvmlSystemGetDriverVersion)
    except pynvml.NVMLError as error:
        reading["errors"].append(NvmlError(index=None, code=error.value, text=str(error)))
    found = []
    for index in range(reading["count"]):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            found.append((index, pynvml.nvmlDeviceGetUUID(handle), handle))
        except pynvml.NVMLError as error:
            reading["errors"].append(NvmlError(index=index, code=error.value, text=str(error)))
    if not (only_if_isolated and len(found) >= len(addresses) > 0):
        _wait_for_fabric([handle for _, _, handle in found])
        reading["gpus"] = [_state(system, *each) for each in found]
    query(pynvml.nvmlShutdown)
    return reading


def _wait_for_fabric(handles: list[Any]) -> None:
    deadline = time.monotonic() + FABRIC_SECONDS
    while any(fabric_info(handle)["state"] in JOINING for handle in handles) and time.monotonic() < deadline:
        time.sleep(0.1)


def _state(system: System, index: int, uuid: str, handle: Any) -> GpuState:
    def ask(function: Any, *arguments: Any) -> Any:
        return query(function, handle, *arguments)

    place = ask(pynvml.nvmlDeviceGetPciInfo)
    address = f"{place.domain:04x}:{place.bus:02x}:{place.device:02x}.0" if place else uuid
    _, _, remap_pending, remap_failed = ask(pynvml.nvmlDeviceGetRemappedRows) or (None,) * 4
    ecc_mode, _ = ask(pynvml.nvmlDeviceGetEccMode) or (None, None)
    mig_mode, _ = ask(pynvml.nvmlDeviceGetMigMode) or (None, None)
    nvlinks = [ask(pynvml.nvmlDeviceGetNvLinkState, link) for link in range(pynvml.NVML_NVLINK_MAX_LINKS)]
    c2c = ask(pynvml.nvmlDeviceGetC2cModeInfoV1)
    return GpuState(
        index=index,
        uuid=uuid,
        address=address,
        model=ask(pynvml.nvmlDeviceGetName),
        vbios=ask(pynvml.nvmlDeviceGetVbiosVersion),
        mig=mig_mode == pynvml.NVML_DEVICE_MIG_ENABLE,
        performance_state=ask(pynvml.nvmlDeviceGetPerformanceState),
        clock_reasons=ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons),
        ecc_mode=ecc_mode,
        # Errors from before the last reset have had their rows remapped.
        uncorrected_errors=ask(
            pynvml.nvmlDeviceGetTotalEccErrors, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
        ),
        remap_failed=bool(remap_failed),
        remap_pending=bool(remap_pending or ask(pynvml.nvmlDeviceGetRetiredPagesPendingStatus)),
        nvlinks_up=None if set(nvlinks) == {None} else nvlinks.count(pynvml.NVML_FEATURE_ENABLED),
        fabric=fabric_info(handle),
        c2c=bool(c2c and c2c.isC2cEnabled),
        pcie_links=pcie_links(system, pci_device(system.path(f"sys/bus/pci/devices/{address}"))),
        pcie_width=ask(pynvml.nvmlDeviceGetCurrPcieLinkWidth),
        max_pcie_width=ask(pynvml.nvmlDeviceGetMaxPcieLinkWidth),
        max_pcie_generation=ask(pynvml.nvmlDeviceGetMaxPcieLinkGeneration),
    )
