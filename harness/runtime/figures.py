"""Turns the ranks' reports on a step into a measurement's fields."""

import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np

from collbench.core.naming import name_ranks
from collbench.core.statistics import median_interval, percentile
from collbench.core.units import gb_per_s
from collbench.runtime.connection import Message

Fields = dict[str, Any]

_AVERAGED = ("kernel_us", "epilogue_us", "deepep_gb_per_s")


def timed(step: Message, reports: list[Message], mode: str) -> Fields:
    samples = np.array(reports[0]["samples_us"]).round(3)
    time_us = float(np.median(samples))
    low, high = median_interval(samples)
    medians = [round(report["median_us"], 3) for report in reports]
    host_costs = [report["host_us"] for report in reports if report["host_us"] is not None]
    fields = {
        "time_us": time_us,
        "time_low_us": low,
        "time_high_us": high,
        "mean_over_ranks_us": statistics.fmean(medians),
        "rank_medians_us": medians,
        "samples_us": samples.tolist(),
        "calls_per_sample": reports[0]["calls"],
        "timing": reports[0]["timing"],
        # Not the mean: the first rank also writes NCCL's tuning line for each call.
        "host_us": statistics.median_low(host_costs) if host_costs else None,
    }
    for rate, moved in (("algbw_gb_per_s", step["algorithm_bytes"]), ("busbw_gb_per_s", step["bus_bytes"])):
        fields[rate] = gb_per_s(moved, time_us) if moved else None
    if mode == "isolated":
        fields |= {f"p{percent}_us": percentile(samples, percent) for percent in (50, 95, 99)}
    return fields


def observed(checks: list[Message]) -> Fields:
    """One rank on sockets, or without GPUDirect, holds back its whole group."""
    seen = [dict(check["observed"]) for check in checks]
    nics = [each.pop("nic", None) for each in seen]
    transports = {transport for each in seen for transport in each.get("transports") or ()}
    direct = [each["gpudirect_rdma"] for each in seen if each.get("gpudirect_rdma") is not None]
    return {
        **seen[0],
        "nics": nics if any(nics) else None,
        "transports": sorted(transports) or None,
        "gpudirect_rdma": all(direct) if direct else None,
    }


def found_out(reports: list[Message]) -> Fields:
    """Kernels' own figures are the mean over ranks, as their libraries give them. The rest are the largest."""
    fields = {}
    for name in reports[0]:
        values = [report[name] for report in reports if report[name] is not None]
        fields[name] = (statistics.fmean if name in _AVERAGED else max)(values) if values else None
    return fields


def wrong_data(checks: list[Message], ranks: list[int], hosts: Mapping[int, str]) -> Fields | None:
    found = {rank: check["mismatch"] for rank, check in zip(ranks, checks, strict=True) if check["mismatch"]}
    if not found:
        return None
    count = sum(mismatch["elements"] for mismatch in found.values())
    rank, first = next(iter(found.items()))
    reason = f"{count:,} wrong elements reached {name_ranks(found, hosts)}; on rank {rank}, {first['example']}"
    return {"status": "wrong", "reason": reason, "wrong_elements": count}
