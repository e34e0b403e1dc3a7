"""The steps of each op."""

from collbench.backends.comm import Comm
from collbench.core.cases import Case
from collbench.workloads.collectives.composites import COMPOSITES
from collbench.workloads.collectives.plain import COLLECTIVES
from collbench.workloads.pool import Pool
from collbench.workloads.step import Step


def steps_for(case: Case, comm: Comm, pool: Pool) -> list[Step]:
    return [make(case, comm, pool) for make in COMPOSITES.get(case.op) or [COLLECTIVES[case.op]]]
