"""Clocks held down by heat or a power fault. Idling and the power cap are normal."""

import pynvml

from collbench.hosts.gpus import Driver
from collbench.hosts.host import Note, Notes

_CAUSES = {
    pynvml.nvmlClocksEventReasonHwSlowdown: "a hardware slowdown",
    pynvml.nvmlClocksEventReasonHwThermalSlowdown: "heat",
    pynvml.nvmlClocksEventReasonSwThermalSlowdown: "heat",
    pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown: "the power brake",
}


def check_gpus(driver: Driver) -> Notes:
    for gpu in driver.gpus:
        reasons = gpu.clock_reasons
        if reasons is None:
            yield Note("not checked", "NVML gives no clock reasons", gpu)
        elif causes := dict.fromkeys(cause for bit, cause in _CAUSES.items() if reasons & bit):
            yield Note("warning", f"slowed by {' and '.join(causes)}. Check cooling and power supplies", gpu)
        else:
            yield Note("ok", "not slowed by heat or power", gpu)
