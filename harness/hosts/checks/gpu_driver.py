"""Whether the driver answers, and every GPU with it."""

import pynvml

from collbench.hosts.gpus import Driver
from collbench.hosts.host import Fact, Note, Notes, variety

_SURE = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED, pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
_NOT_GIVEN = (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, pynvml.NVML_ERROR_NO_PERMISSION)


def check_gpus(driver: Driver) -> Notes:
    # What one process was refused, another may have read.
    answered = {*map(str, driver.gpus), "NVML"} if driver.gpus else set()
    for source, error in driver.errors:
        text = f"{error['text']}. See nvidia-smi, and Xid lines in dmesg"
        if error["code"] in _NOT_GIVEN:
            if source not in answered:
                yield Note("not checked", text, source)
        elif error["code"] != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            yield Note("fault" if error["code"] in _SURE else "warning", text, source)
    yield from (Note("ok", gpu.model or "answers", gpu) for gpu in driver.gpus)
    yield Fact("NVIDIA driver", driver.version)
    yield Fact("GPU model", variety(gpu.model for gpu in driver.gpus))
    yield Fact("GPU VBIOS", variety(gpu.vbios for gpu in driver.gpus))
    if driver.listed:
        yield Fact("GPU count", str(driver.listed))
