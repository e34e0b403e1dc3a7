"""MoE dispatch and combine, through each library's token dispatcher."""

from collections.abc import Sequence

from collbench.core.cases import Case
from collbench.core.moe_shape import OPTIONS, MoeShape
from collbench.core.records import Measurement
from collbench.workloads.base import Workload
from collbench.workloads.moe.report import STEPS, moe_tables, print_moe, step_cells

MOE = "moe"


class MoeWorkload(Workload):
    other_ops = (MOE, *STEPS)
    swept_over, backend_options = "tokens", OPTIONS

    def step_names(self, case: Case) -> Sequence[str]:
        return STEPS

    def validate_row(self, row: Measurement) -> None:
        if MoeShape.stored_in(row).form or row.op not in STEPS:
            raise ValueError(f"{row.op} is no step")

    def print_rows(self, rows: list[Measurement]) -> None:
        print_moe(rows, step_cells)

    def tables(self, rows: list[Measurement]) -> list[tuple[str, list[dict[str, str]]]]:
        return [(title, lines) for title, _, lines in moe_tables(rows, step_cells)]


WORKLOAD = MoeWorkload()
