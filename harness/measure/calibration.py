"""The limits of a device's own timer and memory."""

import statistics
from typing import NamedTuple

from collbench.backends.devices.base import Accelerator, Call, Device
from collbench.core.units import gb_per_s
from collbench.workloads.pool import Pool

_REPEATS = 7
_GATE_SECONDS = 500e-6


class Calibration(NamedTuple):
    timer_floor_us: float
    copy_gb_per_s: float


def calibrate(device: Device, pool: Pool) -> Calibration:
    # Source and target together are four times the cache.
    pool.reserve(4 * device.cache_bytes)
    source, target = pool.memory.chunk(2)
    return Calibration(
        _median_us(device, lambda: None),
        gb_per_s(len(source), _median_us(device, lambda: target.copy_(source))),
    )


def _median_us(device: Device, call: Call) -> float:
    times = []
    for _ in range(_REPEATS):
        if isinstance(device, Accelerator) and device.has_gate:
            device.delay(_GATE_SECONDS)
        start = device.record_event()
        call()
        end = device.record_event()
        device.synchronize()
        times.append(device.elapsed_us(start, end))
    return statistics.median(times)
