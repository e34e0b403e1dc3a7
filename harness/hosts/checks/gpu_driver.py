"""Whether the driver answers, and every GPU with it."""

import pynvml

from collbench.backends.devices.nvml import query
from collbench.hosts.host import Fact, Host, Note, Notes, variety
from collbench.results.findings import CheckStatus

_SURE = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED, pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
_NOT_GIVEN = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED, pynvml.NVML_ERROR_NO_PERMISSION)


def check(host: Host) -> Notes:
    errors = {f"GPU {index}": error for index, error in host.driver.unreachable.items()}
    if host.driver.error and host.driver.error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
        errors["NVML"] = host.driver.error
    for subject, error in errors.items():
        status: CheckStatus = (
            "fault" if error.value in _SURE else "not checked" if error.value in _NOT_GIVEN else "warning"
        )
        yield Note(status, f"{error}. See nvidia-smi, and Xid lines in dmesg", subject)
    if not host.gpus:
        return
    yield from (Note("ok", gpu.model or "answers", gpu) for gpu in host.gpus)
    yield Fact("NVIDIA driver", query(pynvml.nvmlSystemGetDriverVersion))
    yield Fact("GPU model", variety(gpu.model for gpu in host.gpus))
    yield Fact("GPU VBIOS", variety(gpu.ask(pynvml.nvmlDeviceGetVbiosVersion) for gpu in host.gpus))
    # The kernel's list is whole even where a job sees only its own GPUs.
    if known := list(host.system.root.glob("proc/driver/nvidia/gpus/*")):
        yield Fact("GPU count", str(len(known)))
