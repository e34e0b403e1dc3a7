"""Turns a step's samples into a measurement's figures."""

import numpy as np

from collbench.core.records import Measurement
from collbench.core.statistics import FEWEST_SAMPLES, median_interval, percentile
from collbench.core.units import gb_per_s
from collbench.measure.timing import Timer, Timings
from collbench.workloads.step import Step


def record_timings(row: Measurement, step: Step, timer: Timer, timings: Timings) -> float:
    """Returns the time, which is the same on every rank."""
    samples = timings.slowest.round(3)
    row.time_us = time_us = float(np.median(samples))
    if not row.timed_calls or len(samples) >= FEWEST_SAMPLES:  # else nothing has shown that so few would do
        row.time_low_us, row.time_high_us = median_interval(samples)
    row.mean_over_ranks_us = round(float(np.median(timings.own)), 3)
    row.rank_medians_us, row.samples_us = [row.mean_over_ranks_us], samples.tolist()
    row.calls_per_sample, row.timing, row.host_us = timer.calls, timer.timing, timer.host_us
    row.algbw_gb_per_s = gb_per_s(step.algorithm_bytes, time_us) or None
    row.busbw_gb_per_s = gb_per_s(step.bus_bytes, time_us) or None
    if row.mode == "isolated":
        row.p50_us, row.p95_us, row.p99_us = (percentile(samples, percent) for percent in (50, 95, 99))
    return time_us
