"""The families of workloads, and which one an op belongs to."""

from collbench.backends.base import Backend
from collbench.core.cases import Case
from collbench.core.plugins import exported
from collbench.core.records import Measurement
from collbench.workloads.base import Workload

WORKLOADS: list[Workload] = exported("collbench.workloads", "WORKLOAD")
SWEEP_OPS = tuple(op for workload in WORKLOADS for op in workload.sweep_ops)

_BY_OP = {op: workload for workload in WORKLOADS for op in (*workload.sweep_ops, *workload.other_ops)}
_UNKNOWN = Workload()


def workload_for(op: str) -> Workload:
    return _BY_OP[op]


def workload_of(row: Measurement) -> Workload:
    """An imported program may bear any name."""
    return _BY_OP.get(row.op, _UNKNOWN) if row.source == "collbench" else _UNKNOWN


def skip_reason(case: Case, ranks: int, backend: Backend | None, mode: str) -> str | None:
    reason = case.skip_reason or workload_for(case.op).skip_reason(case, ranks)
    return reason or (backend.skip_reason(case, mode) if backend else None)
