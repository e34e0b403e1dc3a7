"""The steps of each kind of case."""

from collections.abc import Callable

from collbench.backends.comms.base import Comm
from collbench.results.cases import MOE, Case
from collbench.results.ops import MATMUL_OPS
from collbench.workloads.base import Step
from collbench.workloads.collectives import COLLECTIVES
from collbench.workloads.composites import CpExchange, gradient_steps
from collbench.workloads.fused import matmul_steps
from collbench.workloads.moe import moe_steps
from collbench.workloads.pool import Pool

_WORKLOADS: dict[str, Callable[[Case, Comm, Pool], list[Step]]] = {
    MOE: moe_steps,
    "grad_alltoall_sum": gradient_steps,
    "cp_exchange": lambda case, comm, pool: [CpExchange(case, comm, pool)],
    **dict.fromkeys(MATMUL_OPS, matmul_steps),
}


def steps_for(case: Case, comm: Comm, pool: Pool) -> list[Step]:
    if case.op in COLLECTIVES:
        return [COLLECTIVES[case.op](case, comm, pool)]
    return _WORKLOADS[case.op](case, comm, pool)
