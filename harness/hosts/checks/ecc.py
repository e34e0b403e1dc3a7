"""Errors in GPU memory."""

import pynvml

from collbench.hosts.gpus import Driver
from collbench.hosts.host import Note, Notes


def check_gpus(driver: Driver) -> Notes:
    for gpu in driver.gpus:
        errors = gpu.uncorrected_errors
        if gpu.remap_failed:
            yield Note("fault", "a bad memory row could not be remapped. Replace the GPU", gpu)
        elif errors:
            yield Note("fault", f"uncorrected ECC errors since the last reset: {errors}. Reset it and test again", gpu)
        elif gpu.remap_pending:
            yield Note("warning", "bad memory waits to be set aside. Reset the GPU", gpu)
        elif gpu.ecc_mode == pynvml.NVML_FEATURE_DISABLED:
            yield Note("warning", "ECC is off, so memory errors go unseen. See nvidia-smi -e", gpu)
        elif errors is None:
            yield Note("not checked", "NVML gives no ECC counts", gpu)
        else:
            yield Note("ok", "no uncorrected errors", gpu)
