"""A run's tables, as `show` prints them, and their charts."""

from collections.abc import Iterator
from typing import Literal

from collbench.core.grouping import grouped
from collbench.core.naming import host_list
from collbench.core.records import CIRCUMSTANCES, Measurement
from collbench.core.series import common, describe, key_of, sweep_of
from collbench.core.stages import Stage, is_on_rail, stage_of
from collbench.core.units import format_rate, format_size, rate_cell, time_cell
from collbench.results.curves import by_curve, landmarks
from collbench.results.dashboard.model import Chart, Rule, View, table_of
from collbench.results.expectations import Expectations
from collbench.results.expectations.expectations import SMALLEST_JUDGED_BYTES
from collbench.results.journal import Run
from collbench.results.reports.curves import is_it_normal, median_row, size_line, summary_of, title
from collbench.results.reports.variations import MEAN_TIME, caption, tables_of
from collbench.results.reports.verdict import stage_lines
from collbench.results.variations import compare_values
from collbench.workloads.catalog import workload_of

Rows = list[Measurement]


def plain(rows: Rows) -> Rows:
    """Those of sweeps over size."""
    return [row for row in rows if not (row.setting or row.stage or workload_of(row).swept_over)]


def at_largest_size(rows: Rows) -> Rows:
    """The largest that most groups reached."""
    by_size = grouped(rows, lambda row: row.size_bytes)
    most = max(map(len, by_size.values()))
    return by_size[max(size for size, own in by_size.items() if 2 * len(own) > most)]


def size_views(rows: Rows, expectations: Expectations) -> Iterator[View]:
    for curve in by_curve(plain(rows)):
        sizes = grouped(curve, lambda row: row.size_bytes)
        groups = len({row.group_index for row in curve})
        table = table_of([size_line(sizes[size], groups, expectations.of) for size in sorted(sizes)])
        medians = list(filter(None, map(median_row, sizes.values())))
        view = View(title(curve, groups), table, op=curve[0].op, group=curve[0].group)
        if largest := median_row(sizes[max(sizes)]) or median_row(curve):
            notes = summary_of(medians) * (len(sizes) > 1), is_it_normal(largest, expectations.of)
            view.notes = list(filter(None, notes))
            half = landmarks(medians)["half_peak_size_bytes"]
            rules = [Rule("x", format_size(half), "knee: half of peak at")] if half else []
            if ceiling := expectations.ceiling_gb_per_s(largest):
                rules.append(Rule("y", rate_cell(ceiling), "ceiling"))
            rate, name = ("busbw", "Bus bandwidth") if "busbw" in table else ("algbw", "Algorithm bandwidth")
            view.charts = [
                Chart("lines", heading, "size", _median_and_slowest(table, column), log, rules=own)
                for heading, column, log, own in ((name, rate, "x", rules), ("Time", "time", "xy", []))
                if column in table
            ]
        yield view


def _median_and_slowest(table: dict[str, list[str]], column: str) -> dict[str, str]:
    slowest, of = f"slowest {column}", " group" * ("slowest group" in table)  # else of several cycles
    return {f"median{of}": column, f"slowest{of}": slowest} if slowest in table else {column: column}


def stage_views(run: Run, in_bits: bool) -> Iterator[View]:
    if lines := stage_lines(run, in_bits):
        named = [line | {"slowest group": _named(rows[0], run) if rows else "-"} for line, rows in lines]
        yield View("Stages", table_of(named))


def _named(row: Measurement, run: Run) -> str:
    on_rail = is_on_rail(row) and row.ranks[0] < len(run.info.seats)
    return host_list(row.hosts) + (f", rail {run.info.seats[row.ranks[0]].local_rank}" if on_rail else "")


def growth_views(run: Run, expectations: Expectations, in_bits: bool) -> Iterator[View]:
    def line(slowest: Measurement, nodes: int, median: str, lowest: str) -> dict[str, str]:
        ceiling = expectations.ceiling_gb_per_s(slowest)
        return {
            "nodes": str(nodes),
            "size": format_size(slowest.size_bytes),
            "median": median,
            "slowest": lowest,
            "ceiling": (format_rate(ceiling, in_bits) if slowest.stage else rate_cell(ceiling)) if ceiling else "-",
            "slowest group": _named(slowest, run),
        }

    found: list[tuple[str, Measurement, dict[str, str]]] = []
    for cells, rows in stage_lines(run, in_bits):
        # The other stages are retests, or load the fabric in another way. A small message's line holds times.
        if rows and stage_of(rows[0]) in (Stage.PAIRS, Stage.BLOCKS) and rows[0].size_bytes >= SMALLEST_JUDGED_BYTES:
            nodes = min(len(row.hosts) for row in rows)
            found.append((f"{rows[0].op} on rails", rows[0], line(rows[0], nodes, cells["median"], cells["slowest"])))
    rated = [row for row in plain(run.measurements) if row.status == "ok" and row.busbw_gb_per_s and row.hosts]
    for rows in grouped(rated, lambda row: key_of(sweep_of(row), ("nodes", "ranks", *CIRCUMSTANCES))).values():
        if len(by_nodes := grouped(rows, lambda row: len(row.hosts))) > 1:
            heading = describe(common([sweep_of(row) for row in rows]))
            for nodes, own in by_nodes.items():
                slowest = min(own := at_largest_size(own), key=lambda row: row.busbw_gb_per_s or 0)
                rates = (rate_cell(row.busbw_gb_per_s) for row in (median_row(own) or slowest, slowest))
                found.append((heading, slowest, line(slowest, nodes, *rates)))
    for heading, points in grouped(found, lambda each: each[0]).items():
        if len(points) > 1:
            table = table_of([cells for _, _, cells in sorted(points, key=lambda point: len(point[1].hosts))])
            lines = {"median group": "median", "slowest group": "slowest"} | {n: n for n in table.keys() & {"ceiling"}}
            chart = Chart("lines", "Bus bandwidth", "nodes", lines, "x")
            yield View(heading, table, [chart], op=points[0][1].op, group=points[0][1].group)


def setting_views(rows: Rows) -> Iterator[View]:
    for heading, varied, lines in tables_of(rows, time_cell):
        op = None if workload_of(varied[0]).swept_over else varied[0].op
        yield View(heading, table_of(lines), notes=[caption(varied, MEAN_TIME)], op=op, group=varied[0].group)


def sm_views(rows: Rows) -> Iterator[View]:
    for contest in sorted(compare_values(rows), key=lambda contest: -contest["size_bytes"]):
        values = sorted((each for each in contest["values"] if each["sms"]), key=lambda each: each["sms"])
        if len({each["sms"] for each in values}) > 1:
            lines = [
                {"SMs": str(each["sms"]), "time": time_cell(each["time_us"]), contest["setting"]: each["value"]}
                for each in values
            ]
            knee = [Rule("x", str(contest["knee_sms"]), "knee at")] if contest["knee_sms"] else []
            sweep = {name: contest[name] for name in ("op", "group", "backend", "dtype", "shape", "mode")}
            yield View(
                f"{describe(sweep)}, {format_size(contest['size_bytes'])}",
                table_of(lines),
                [Chart("lines", "Time", "SMs", {"time": "time"}, rules=knee)],
                op=contest["op"],
                group=contest["group"],
            )


def moe_views(rows: Rows) -> Iterator[View]:
    for workload, own in grouped(rows, workload_of).items():
        if not (swept := workload.swept_over):
            continue
        for heading, lines in workload.tables(own):
            table = table_of(lines)
            by: list[str] = [name for name in ("form", "backend") if name in table]
            kind: Literal["lines", "bars"] = (
                "lines" if len({(row.shape or {}).get(swept) for row in own}) > 1 else "bars"
            )
            steps = {f"Time of {step}": {"step": step} for step in table.get("step", ())} or {"Time": {}}
            charts = [Chart(kind, name, swept, {"time": "time"}, "xy", by, where) for name, where in steps.items()]
            yield View(heading, table, charts if "time" in table else [], group=own[0].group)
