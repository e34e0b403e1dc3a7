"""The table of one sweep over sizes."""

from collections.abc import Callable

from collbench.core.cells import overlap_cells, print_troubles, shared_mark, status_cell, time_cells
from collbench.core.grouping import grouped
from collbench.core.naming import counted, some, spans
from collbench.core.ops import moves_data
from collbench.core.records import Measurement
from collbench.core.series import method_details
from collbench.core.terminal import print_table, say
from collbench.core.units import format_size, rate_cell, time_cell
from collbench.results.curves import landmarks
from collbench.results.expectations import Expectation
from collbench.results.expectations.reference import ANOTHER_WAY


def print_curve(rows: list[Measurement], expected: Callable[[Measurement], Expectation]) -> None:
    sizes = grouped(rows, lambda row: row.size_bytes)
    groups = len({row.group_index for row in rows})
    say()
    say(title(rows, groups))
    if len(sizes) > 1 and all(row.status == "skipped" for row in rows):
        print_troubles(rows)
        return
    print_table(
        [size_line(at_size, groups, expected) for at_size in sizes.values()],
        left=("slowest group", "status", "ran as"),
        keys=("size", "status"),
    )
    if len(sizes) > 1 and (summary := summary_of(list(filter(None, map(median_row, sizes.values()))))):
        say(summary)
    if (largest := median_row(sizes[max(sizes)]) or median_row(rows)) and (text := is_it_normal(largest, expected)):
        say(text)
    print_troubles(rows)


def is_it_normal(row: Measurement, expected: Callable[[Measurement], Expectation]) -> str | None:
    expectation = expected(row)
    if not (row.busbw_gb_per_s and expectation.on_links):
        return None
    if not (reference := expectation.reference) or not expectation.gb_per_s:
        return f"Nothing says what is normal here, since {expectation.lacking or 'only a floor is set'}"
    ratio = reference.gb_per_s / expectation.gb_per_s
    source = reference.source + (f", oversubscribed {ratio:g}:1" if ratio > 1 else "")
    healthy = f"; healthy from {max(reference.floor, reference.enough):.0%}"
    if row.busbw_gb_per_s > reference.most * reference.gb_per_s:
        healthy = f". It reaches {row.busbw_gb_per_s / reference.gb_per_s:.1f} times that. {ANOTHER_WAY}"
    return f"Expected at {format_size(row.size_bytes)}: {rate_cell(expectation.gb_per_s)}, {source}{healthy}"


def _share(row: Measurement, expected: Callable[[Measurement], Expectation]) -> str:
    usual = expected(row).gb_per_s
    return f"{row.busbw_gb_per_s / usual:.0%}" if usual and row.busbw_gb_per_s else "-"


def title(rows: list[Measurement], groups: int, shown: str = "median") -> str:
    first = rows[0]
    members = counted(len(first.ranks), "rank")
    if groups > 1:
        together = " at once" if first.source == "collbench" else ""
        members = f"{groups} groups of {members}{together}, {shown} group"
    elif first.group != "world":
        members = f"group {first.group_index}, ranks {spans(first.ranks)}"
    cases = [(row.size_bytes, row.group_index) for row in rows]
    cycles = cases.count(max(cases))  # by the largest size, since nccl-tests rounds several small ones to 0
    parts = [
        first.dtype,
        first.redop,
        None if first.root is None else f"root {first.root}",
        None if first.skew is None else f"skew {first.skew:g}",
        {True: "in place", False: "out of place", None: None}[first.in_place],
        "no wrap-around" if first.wrap_around is False else None,
        *(f"{name.replace('_', ' ')} {value}" for name, value in (first.shape or {}).items()),
        first.mode,
        *method_details(first),
        f"{shown} of {cycles} cycles" if cycles > 1 and not first.setting and not first.stage else None,
        *sorted({f"EMULATED by {row.emulated}" for row in rows if row.emulated}),
        *sorted({transport for row in rows for transport in row.transports or ()}),
        "GPUDirect RDMA" if all(row.gpudirect_rdma for row in rows) else None,
        shared_mark(rows),
    ]
    return f"{first.op} on {first.group} ({members}): {', '.join(filter(None, parts))}"


def _fastest_first(rows: list[Measurement]) -> list[Measurement]:
    return sorted((row for row in rows if row.status == "ok"), key=lambda row: row.time_us or 0)


def median_row(rows: list[Measurement]) -> Measurement | None:
    """A real group's row, so that its time and bandwidth belong together; the faster of two middle ones."""
    measured = _fastest_first(rows)
    return measured[(len(measured) - 1) // 2] if measured else None


def size_line(rows: list[Measurement], groups: int, expected: Callable[[Measurement], Expectation]) -> dict[str, str]:
    row = median_row(rows) or rows[0]
    line = {
        "size": format_size(row.size_bytes),
        **time_cells(row),
        "algbw": rate_cell(row.algbw_gb_per_s),
        "busbw": rate_cell(row.busbw_gb_per_s),
        "of expected": _share(row, expected),
        "SMs": "-" if row.sms is None else str(row.sms),
        "error": "-" if row.relative_error is None else f"{row.relative_error:.1e}",
        "gain": f"{row.fused_gain:.2f}x" if row.fused_gain else "-",
        **overlap_cells(row),
        "ran as": "/".join(filter(None, (row.algorithm, row.protocol))),
    }
    if groups > 1 or (len(rows) > 1 and (row.size_bytes or not moves_data(row.op))):
        slowest = (_fastest_first(rows) or rows)[-1]
        named = f"{slowest.group_index}: ranks {some(map(str, slowest.ranks), ',')} on {some(slowest.hosts, ',')}"
        line["slowest time"] = time_cell(slowest.time_us)
        line["slowest busbw"] = rate_cell(slowest.busbw_gb_per_s)
        line["slowest group"] = named if groups > 1 and slowest.time_us else "-"
    line["status"] = status_cell(rows)
    return line


def summary_of(rows: list[Measurement]) -> str:
    floor, peak, half = landmarks(rows).values()
    parts = (
        floor and f"latency floor {time_cell(floor)}",
        peak and f"peak {rate_cell(peak)}",
        half and f"half of it from {format_size(half)}",
    )
    return ", ".join(filter(None, parts))
