"""What every kind of table shows alike."""

from collections import defaultdict

from collbench.core.naming import some
from collbench.core.records import Measurement
from collbench.core.terminal import say
from collbench.core.units import format_size, time_cell


def time_cells(row: Measurement) -> dict[str, str]:
    return {
        "time": time_cell(row.time_us),
        "+/-": _uncertainty(row),
        "p95": time_cell(row.p95_us),
        "p99": time_cell(row.p99_us),
    }


def status_cell(rows: list[Measurement]) -> str:
    return ", ".join(sorted({row.status for row in rows} - {"ok"}))


def shared_mark(rows: list[Measurement]) -> str | None:
    return "SHARED GPU: not a link's figures" if any(row.shared_device for row in rows) else None


def print_troubles(rows: list[Measurement]) -> None:
    groups = len({row.group_index for row in rows})
    troubles: dict[tuple[str, str, str | None], dict[str, None]] = defaultdict(dict)
    for row in rows:
        if row.status != "ok":
            where = f"{row.group} group {row.group_index}, " if groups > 1 else ""
            where += "".join(f"{name}={value}, " for name, value in (row.setting or {}).items())
            troubles[row.status, where, row.reason][format_size(row.size_bytes)] = None
    for (status, where, reason), troubled in troubles.items():
        say(f"{status}: {where}{some(troubled)}: {reason}")


def overlap_cells(row: Measurement) -> dict[str, str]:
    slowdowns = {"slowed by GEMM": row.overlap_slowdown, "slows GEMM": row.gemm_slowdown}
    return {name: f"{ratio:.2f}x" if ratio else "-" for name, ratio in slowdowns.items()}


def _uncertainty(row: Measurement) -> str:
    if not (row.time_us and row.time_low_us and row.time_high_us):
        return "-"
    return f"{(row.time_high_us - row.time_low_us) / 2 / row.time_us:.1%}"
