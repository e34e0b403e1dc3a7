"""MoE backends side by side."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from collbench.core.cells import overlap_cells, print_troubles, shared_mark, status_cell, time_cells
from collbench.core.moe_shape import FORMS, OPTIONS, MoeShape
from collbench.core.naming import counted, some
from collbench.core.records import Measurement
from collbench.core.terminal import figure, print_table, say
from collbench.core.units import format_size, rate_cell, time_cell

STEPS = ("dispatch", "combine", "round_trip")


Cells = Callable[[Measurement], dict[str, str]]


def moe_tables(rows: list[Measurement], cells: Cells) -> Iterator[tuple[str, list[Measurement], list[dict[str, str]]]]:
    """Each with its title, its measurements and its lines."""
    tables: dict[str | None, dict[tuple[int, int, str], list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        shape = MoeShape.stored_in(row)
        tables[row.dtype][shape.tokens, (STEPS + FORMS).index(shape.form or row.op), _backend_name(row)].append(row)
    for lines in tables.values():
        together = [row for line in lines.values() for row in line]
        yield _title(together), together, [_line(lines[key], cells) for key in sorted(lines, key=lambda key: key[:2])]


def print_moe(rows: list[Measurement], cells: Cells) -> None:
    for title, together, lines in moe_tables(rows, cells):
        say()
        say(title)
        print_table(
            lines,
            left=("step", "form", "backend", "slowest group", "status"),
            keys=("tokens", "step", "form", "backend", "status"),
        )
        print_troubles(together)


def _backend_name(row: Measurement) -> str:
    options = row.options(OPTIONS)
    return " ".join(
        [row.backend, *(str(value) if name == "kernel" else f"{name}={value}" for name, value in options.items())]
    )


def _title(rows: list[Measurement]) -> str:
    first = rows[0]
    shape = MoeShape.stored_in(first)
    groups = len({row.group_index for row in rows})
    members = counted(len(first.ranks), "rank")
    parts = [
        f"hidden {shape.hidden}",
        f"{shape.experts} experts" + (f" and {shape.redundant_experts} copies" * bool(shape.redundant_experts)),
        f"intermediate {shape.intermediate}" * bool(shape.intermediate),
        f"top {shape.topk}",
        f"{shape.routing} routing",
        first.dtype,
        first.mode,
        shared_mark(rows),
    ]
    where = f"{groups} groups of {members} at once, slowest group" if groups > 1 else members
    return f"MoE on {first.group} ({where}): {', '.join(filter(None, parts))}"


def _line(rows: list[Measurement], cells: Cells) -> dict[str, str]:
    """The slowest group of the median pass."""
    by_time = sorted((row for row in rows if row.time_us), key=lambda row: row.time_us or 0)
    passes = sorted({row.round: row for row in by_time}.values(), key=lambda row: row.time_us or 0)
    row = passes[len(passes) // 2] if passes else rows[0]
    several = len({row.group_index for row in rows}) > 1
    form = MoeShape.stored_in(row).form
    return {
        "tokens": str((row.shape or {})["tokens"]),
        "form" if form else "step": form or row.op.replace("_", " "),
        "backend": _backend_name(row),
        **time_cells(row),
        **cells(row),
        "imbalance": figure(row.imbalance, 3),
        **overlap_cells(row),
        "slowest group": f"{row.group_index} on {some(row.hosts, ',')}" if several and row.time_us else "-",
        "status": status_cell(rows),
    }


def step_cells(row: Measurement) -> dict[str, str]:
    return {
        "kernel": time_cell(row.kernel_us),
        "epilogue": time_cell(row.epilogue_us),
        "SMs": "-" if row.sms is None else str(row.sms),
        "logical bw": rate_cell(row.algbw_gb_per_s),
        "wire bw": rate_cell(row.busbw_gb_per_s),
        "DeepEP's bw": rate_cell(row.deepep_gb_per_s),
        "within nodes": format_size(round(row.wire_bytes_within_nodes)) if row.wire_bytes_within_nodes else "-",
        "between nodes": format_size(round(row.wire_bytes_between_nodes)) if row.wire_bytes_between_nodes else "-",
    }
