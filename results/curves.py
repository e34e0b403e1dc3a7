"""What a sweep over sizes says as a whole."""

from collections.abc import Iterable
from typing import Any

from collbench.core.grouping import grouped
from collbench.core.records import Measurement
from collbench.workloads.catalog import workload_of

# Up to here a call's time is latency on any link that collbench is meant for.
LATENCY_BOUND_BYTES = 1024


def by_curve(rows: Iterable[Measurement]) -> list[list[Measurement]]:
    curves = grouped(rows, lambda row: repr(row.curve))
    return list(curves.values())


def calibrate(rows: Iterable[Measurement]) -> list[dict[str, Any]]:
    """The landmarks of each group's curves."""
    found = []
    for curve in by_curve(row for row in rows if row.status == "ok" and not workload_of(row).swept_over):
        groups = grouped(curve, lambda row: row.group_index)
        found += [{**curve[0].curve, "group_index": index, **landmarks(groups[index])} for index in sorted(groups)]
    return found


def landmarks(rows: list[Measurement]) -> dict[str, Any]:
    """A landmark that lies outside the sizes measured is None."""
    latencies = [row.time_us for row in rows if row.time_us and row.size_bytes <= LATENCY_BOUND_BYTES]
    rates = sorted((row.size_bytes, row.busbw_gb_per_s) for row in rows if row.busbw_gb_per_s)
    peak = max((rate for _, rate in rates), default=None)
    half = None
    if peak and rates[0][1] < peak / 2:
        half = next(size for size, rate in rates if rate >= peak / 2)
    return {
        "latency_floor_us": min(latencies, default=None),
        "peak_busbw_gb_per_s": peak,
        "half_peak_size_bytes": half,
    }
