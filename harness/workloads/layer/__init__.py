"""A whole MoE layer: dispatch, the experts' work and combine, in each of its forms."""

from collbench.core.moe_shape import FORMS, FUSED, OPTIONS, MoeShape
from collbench.core.records import Measurement
from collbench.core.units import format_size, time_cell
from collbench.workloads.base import Workload
from collbench.workloads.moe.report import moe_tables, print_moe

LAYER = "layer"


class LayerWorkload(Workload):
    other_ops = (LAYER,)
    swept_over, backend_options = "tokens", ("form", *OPTIONS)

    def validate_row(self, row: Measurement) -> None:
        if (form := MoeShape.stored_in(row).form) not in FORMS:
            raise ValueError(f"{form} is no form of a layer")

    def print_rows(self, rows: list[Measurement]) -> None:
        print_moe(rows, _cells)

    def tables(self, rows: list[Measurement]) -> list[tuple[str, list[dict[str, str]]]]:
        return [(title, lines) for title, _, lines in moe_tables(rows, _cells)]


def _cells(row: Measurement) -> dict[str, str]:
    return {
        "experts": time_cell(row.compute_us),
        "gain": f"{row.fused_gain:.2f}x" if row.fused_gain else "-",
        "hidden": "-" if row.hidden_share is None else f"{row.hidden_share:.0%}",
        "sent": format_size(round(row.wire_bytes)) if row.wire_bytes else "-",
    }


def memory_bytes(shape: MoeShape, ranks: int) -> int:
    """Roughly, beyond the dispatcher's: the weights, the reference's own, and the rows between the GEMMs."""
    width = shape.intermediate or 0
    copies = 3 if shape.form == FUSED else 1  # a library rearranges them
    weights = 3 * shape.hidden * width * (2 * copies * shape.slots // ranks + 16)
    return weights + 8 * shape.tokens * shape.topk * (shape.hidden + width) if width else 0


WORKLOAD = LayerWorkload()
