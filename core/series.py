"""Which figures may be compared. A series is one size of a sweep."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from collbench.core.grouping import grouped
from collbench.core.naming import counted
from collbench.core.records import CIRCUMSTANCES, Measurement

Sweep = Mapping[str, Any]

_NAMED_FIRST = ("op", "group", "nodes", "ranks")
_METHOD = ("timed_calls", "warmup_calls", "unchecked")


def sweep_of(row: Measurement) -> dict[str, Any]:
    """Host names and library versions are left out: nodes change each night, and an upgrade is to be caught."""
    circumstances = {name: getattr(row, name) for name in CIRCUMSTANCES}
    return row.curve | circumstances | {"nodes": len(row.hosts), "ranks": len(row.ranks)}


def key_of(sweep: Sweep, without: tuple[str, ...] = ()) -> str:
    """Null fields are left out, so that a key outlives the addition of a field."""
    kept = {name: value for name, value in sweep.items() if value is not None and name not in without}
    return json.dumps(kept, sort_keys=True)


def common(sweeps: list[Sweep]) -> dict[str, Any]:
    return {name: value for name, value in sweeps[0].items() if all(each.get(name) == value for each in sweeps)}


def describe(sweep: Sweep) -> str:
    """As "all_reduce on tp (8 ranks, 1 node): nccl, float32, sum, in place"."""
    shape = [counted(sweep[name], name[:-1]) for name in ("ranks", "nodes") if sweep.get(name)]
    title = " on ".join(sweep[name] for name in ("op", "group") if name in sweep) or "several ops"
    details = [_detail(name, value) for name, value in sweep.items() if name not in _NAMED_FIRST and value is not None]
    detail = ", ".join(filter(None, details))
    return title + (f" ({', '.join(shape)})" if shape else "") + (f": {detail}" if detail else "")


def by_title(rows: Iterable[Measurement]) -> dict[str, list[Measurement]]:
    return grouped(rows, lambda row: describe(sweep_of(row)))


def method_details(row: Measurement) -> list[str]:
    """Where nccl-tests' flags set the method."""
    return [_detail(name, value) for name in _METHOD if (value := getattr(row, name))]


def _detail(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={entry}" for key, entry in value.items())
    if name == "in_place":
        return "in place" if value else "out of place"
    if name == "concurrent_groups":
        return f"{value} groups at once" if value > 1 else ""
    if name == "timing":
        return f"{value} timing"
    if name in ("timed_calls", "warmup_calls"):
        return counted(value, "timed call" if name == "timed_calls" else "warm-up call")
    if name == "unchecked":
        return "DATA NOT CHECKED"
    if isinstance(value, str):
        return "" if value in ("collbench", "pipelined") else value
    words = name.replace("_", " ")
    if name == "shared_device":
        return words if value else ""
    return f"{words} {value}"
