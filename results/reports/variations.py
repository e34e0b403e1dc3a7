"""The values of a varied setting side by side."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from collbench.core.cells import overlap_cells, print_troubles
from collbench.core.grouping import grouped
from collbench.core.records import Measurement
from collbench.core.settings import without_unset
from collbench.core.terminal import figure, print_table, say
from collbench.core.units import format_size, time_cell
from collbench.results.reports.curves import title
from collbench.results.variations import compare_values
from collbench.workloads.catalog import workload_of

_MOST_COLUMNS_OF_A_GRID = 6
MEAN_TIME = "Mean time of the passes"  # where other tables have the median
_WORDS = ("step", "winner", "beats unset")  # the columns that hold no figure


def tables_of(
    rows: list[Measurement], time: Callable[[float], str] = figure
) -> Iterator[tuple[str, list[Measurement], list[dict[str, str]]]]:
    """Each with its title, its measurements and its lines."""
    for varied in grouped((row for row in rows if row.setting), _table_of).values():
        first, contests = varied[0], compare_values(varied)
        swept_over = workload_of(first).swept_over
        groups = len({row.group_index for row in varied})
        heading = f"{first.backend}, {first.dtype}" if swept_over else title(varied, groups, "slowest")
        shown = _values_shown(contests)
        yield heading, varied, [_line(contest, swept_over, shown, time) for contest in contests]


def caption(rows: list[Measurement], what: str = "Microseconds") -> str:
    names, count = list(rows[0].setting or ()), len({repr(row.setting) for row in rows})
    if len(names) > 1 and count > _MOST_COLUMNS_OF_A_GRID:
        return f"{what} under {','.join(names)}, for the fastest of {count} combinations (--json has all):"
    return f"{what} under each {','.join(names)}:"


def print_variations(rows: list[Measurement]) -> None:
    for heading, varied, lines in tables_of(rows, time_cell):
        say()
        say(heading)
        say(caption(varied, MEAN_TIME))
        print_table(lines, left=_WORDS, keys=(workload_of(varied[0]).swept_over or "size", "step"))
        if not workload_of(varied[0]).swept_over:
            _print_overlap(varied)
            print_troubles(varied)


def _table_of(row: Measurement) -> str:
    shared = {"op": None, "shape": None} if workload_of(row).swept_over else {}
    return repr(row.curve | {"setting": None} | shared)


def _values_shown(contests: list[dict[str, Any]]) -> set[str]:
    """Of a large grid, only unset and what was fastest at some size."""
    values = {each["value"]: each["setting"] for contest in contests for each in contest["values"]}
    if len(values) <= _MOST_COLUMNS_OF_A_GRID or "," not in contests[0]["setting"]:
        return set(values)
    fastest = {min(each["values"], key=lambda value: value["time_us"] or math.inf)["value"] for each in contests}
    return {value for value, setting in values.items() if value in fastest or not without_unset(setting)}


def _line(
    contest: dict[str, Any], swept_over: str | None, shown: set[str], time: Callable[[float], str]
) -> dict[str, str]:
    if swept_over:
        step = contest["shape"].get("form") or contest["op"].replace("_", " ")
        line = {swept_over: str(contest["shape"][swept_over]), "step": str(step)}
    else:
        line = {"size": format_size(contest["size_bytes"])}
    for each in contest["values"]:
        if each["value"] in shown:
            sms = f" on {each['sms']} SMs" if each["sms"] is not None else ""
            line[f"={each['value']}"] = time(each["time_us"]) + sms if each["time_us"] else each["status"]
    if contest["winner"]:
        line["winner"] = f"{contest['winner']}, by {contest['gain']:.1%}"
    else:
        line["winner"] = "no contest" if contest["gain"] is None else "within noise"
    line["beats unset"] = "-"
    if better := contest["beats_unset"]:
        times = {each["value"]: each["time_us"] for each in contest["values"]}
        (unset_us, *_) = (each["time_us"] for each in contest["values"] if not without_unset(each["setting"]))
        line["beats unset"] = f"{better}, by {unset_us / times[better] - 1:.1%}"
    line["knee"] = f"{contest['knee_sms']} SMs" if contest["knee_sms"] else "-"
    return line


def _print_overlap(rows: list[Measurement]) -> None:
    latest = {(row.size_bytes, ",".join((row.setting or {}).values())): row for row in rows if row.gemm_us}
    if latest:
        lines = [
            {"size": format_size(size), "value": value} | overlap_cells(row) for (size, value), row in latest.items()
        ]
        print_table(lines, keys=("size", "value"))
