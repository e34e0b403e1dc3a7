"""The steps of each kind of case."""

from collections.abc import Callable

from collbench.backends.comm import Comm
from collbench.core.cases import MOE, Case
from collbench.core.ops import MATMUL_OPS
from collbench.workloads.collectives.composites import CpExchange, gradient_steps
from collbench.workloads.collectives.steps import COLLECTIVES
from collbench.workloads.matmul.steps import matmul_steps
from collbench.workloads.moe.steps import moe_steps
from collbench.workloads.pool import Pool
from collbench.workloads.step import Step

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
