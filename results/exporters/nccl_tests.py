"""nccl-tests' table of 13 columns, for scripts that parse it. What was not measured is N/A."""

import statistics

from collbench.core.grouping import grouped
from collbench.core.ops import DTYPE_BYTES, OPS
from collbench.core.records import Measurement, RankInfo
from collbench.core.series import key_of
from collbench.core.terminal import printable
from collbench.results.exporters import encoded
from collbench.results.importers.table import ONLY_IN_PLACE
from collbench.results.journal import Run

_TYPES = {
    "float32": "float",
    "float16": "half",
    "float64": "double",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
}
_WIDTHS = (12, 12, 8, 6, 6, *(7, 6, 6, 6) * 2)
_NAMES = ("size", "count", "type", "redop", "root", *("time", "algbw", "busbw", "#wrong") * 2)
_UNITS = ("(B)", "(elements)", "", "", "", *("(us)", "(GB/s)", "(GB/s)", "") * 2)


def render(run: Run) -> bytes:
    tables = grouped(
        run.measurements, lambda row: (key_of(row.curve, without=("in_place",)), row.round, row.group_index)
    )
    rank_infos = {rank_info.rank: rank_info for rank_info in run.info.seats}
    return encoded("".join(printable(line) + "\n" for rows in tables.values() for line in _table(rows, rank_infos)))


def _table(rows: list[Measurement], rank_infos: dict[int, RankInfo]) -> list[str]:
    first = rows[0]
    lines = [
        f"# Collective test starting: {first.op}_perf",
        f"# Exported by collbench: {first.group} group {first.group_index}",
    ]
    pairs = _side_by_side([row for row in rows if row.status in ("ok", "wrong")])
    # Scripts read column 8, out of place, and torch has all_reduce only in place.
    if pairs and all(False not in pair for pair in pairs):
        lines.append(f"# {ONLY_IN_PLACE}: the out-of-place columns repeat the in-place figures")
        pairs = [pair | {False: pair[True]} for pair in pairs]
    lines += ["#", "# Using devices"]
    for group_rank, rank in enumerate(first.ranks):
        if (rank_info := rank_infos.get(rank)) and rank_info.host:
            where = f"on {rank_info.host:>10} device {rank_info.local_rank or 0:2}"
            lines.append(f"#  Rank {group_rank:2} Group  0 Pid    N/A {where} [] {rank_info.device or ''}".rstrip())
    lines += ["#", f"#{'out-of-place':>74}{'in-place':>31}", "#" + _columns(_NAMES)[1:], "#" + _columns(_UNITS)[1:]]
    for pair in pairs:
        lines.append(_columns((*_case(next(iter(pair.values()))), *_half(pair.get(False)), *_half(pair.get(True)))))
    lines += [f"# skipped at {row.size_bytes}: {row.reason}" for row in rows if row.status == "skipped"]
    if failed := [row for row in rows if row.status in ("failed", "timeout")]:
        host = failed[0].hosts[0] if failed[0].hosts else "unknown"
        return lines + [f"{host}: Test NCCL failure at {row.size_bytes} '{row.reason}'" for row in failed] + [""]
    wrong = sum(row.status == "wrong" for row in rows)
    was_checked = any(row.wrong_elements is not None for row in rows)
    outcome = f"{wrong} FAILED" if wrong else "0 OK" if was_checked else "N/A (no data check is recorded)"
    rates = [row.busbw_gb_per_s for row in rows if row.busbw_gb_per_s]
    return [
        *lines,
        f"# Out of bounds values : {outcome}",
        f"# Avg bus bandwidth    : {format(statistics.fmean(rates), 'g') if rates else 'N/A'}",
        "#",
        f"# Collective test concluded: {first.op}_perf",
        "",
    ]


def _side_by_side(rows: list[Measurement]) -> list[dict[bool, Measurement]]:
    """A line for each size, and another whenever a size comes again."""
    lines: list[dict[bool, Measurement]] = []
    latest: dict[int, dict[bool, Measurement]] = {}
    for row in rows:
        if row.size_bytes not in latest or bool(row.in_place) in latest[row.size_bytes]:
            latest[row.size_bytes] = {}
            lines.append(latest[row.size_bytes])
        latest[row.size_bytes][bool(row.in_place)] = row
    return lines


def _case(row: Measurement) -> tuple[object, ...]:
    shares = len(row.ranks) if row.op in OPS and OPS[row.op].shared_out else 1
    element = DTYPE_BYTES.get(row.dtype or "", 0) * shares
    count = row.size_bytes // element if element else "N/A"
    dtype = _TYPES.get(row.dtype or "", row.dtype or "N/A")
    return row.size_bytes, count, dtype, row.redop or "none", -1 if row.root is None else row.root


def _half(row: Measurement | None) -> tuple[object, ...]:
    if row is None:
        return ("N/A",) * 4
    figures = (row.time_us, row.algbw_gb_per_s, row.busbw_gb_per_s)
    wrong = "N/A" if row.wrong_elements is None else row.wrong_elements
    return *("N/A" if value is None else f"{value:.2f}" for value in figures), wrong


def _columns(cells: tuple[object, ...]) -> str:
    return "  ".join(f"{cell:>{width}}" for cell, width in zip(cells, _WIDTHS, strict=True))
