"""The values of a varied setting side by side."""

from typing import Any

from collbench.core.cells import overlap_cells, print_troubles
from collbench.core.grouping import grouped
from collbench.core.records import Measurement
from collbench.core.terminal import figure, print_table, say
from collbench.core.units import format_size
from collbench.results.reports.curves import title
from collbench.results.variations import compare_values
from collbench.workloads.catalog import workload_of


def _table_of(row: Measurement) -> str:
    shared = {"op": None, "shape": None} if workload_of(row).swept_over else {}
    return repr(row.curve | {"setting": None} | shared)


def print_variations(rows: list[Measurement]) -> None:
    for varied in grouped((row for row in rows if row.setting), _table_of).values():
        first, contests = varied[0], compare_values(varied)
        swept_over = workload_of(first).swept_over
        groups = len({row.group_index for row in varied})
        say()
        say(f"{first.backend}, {first.dtype}" if swept_over else title(varied, groups, "slowest"))
        say(f"Microseconds under each {contests[0]['setting']}:")
        print_table([_line(contest, swept_over) for contest in contests], left=("step", "winner"))
        if not swept_over:
            _print_overlap(varied)
            print_troubles(varied)


def _line(contest: dict[str, Any], swept_over: str | None) -> dict[str, str]:
    if swept_over:
        line = {swept_over: str(contest["shape"][swept_over]), "step": contest["op"].replace("_", " ")}
    else:
        line = {"size": format_size(contest["size_bytes"])}
    for each in contest["values"]:
        sms = f" on {each['sms']} SMs" if each["sms"] is not None else ""
        line[f"={each['value']}"] = figure(each["time_us"]) + sms if each["time_us"] else each["status"]
    if contest["winner"]:
        line["winner"] = f"{contest['winner']}, by {contest['gain']:.1%}"
    else:
        line["winner"] = "no contest" if contest["gain"] is None else "within noise"
    line["knee"] = f"{contest['knee_sms']} SMs" if contest["knee_sms"] else "-"
    return line


def _print_overlap(rows: list[Measurement]) -> None:
    latest = {(row.size_bytes, "".join((row.setting or {}).values())): row for row in rows if row.gemm_us}
    if latest:
        lines = [
            {"size": format_size(size), "value": value} | overlap_cells(row) for (size, value), row in latest.items()
        ]
        print_table(lines)
