"""What the audit sends."""

from dataclasses import replace

from collbench.audit.evidence import Family
from collbench.audit.references import References
from collbench.audit.stages import Stage
from collbench.backends.base import Backend
from collbench.core.cases import Case
from collbench.core.errors import UsageError
from collbench.core.grouping import grouped
from collbench.core.moe_shape import MoeShape
from collbench.core.ops import OPS
from collbench.plans.benchmark import Allocation
from collbench.plans.moe import MoeOptions, plan_moe
from collbench.plans.rounds import Round
from collbench.workloads.moe.cases import skipped_case

_ACCELERATOR_BYTES = 2**29
_CPU_BYTES = (2**21, 2**26)
_CPU_CALL_SECONDS = 0.02
# In a large group, each rank's share of the array must still be large, within what memory holds.
_RANKS_AT_FULL_SHARE = 32
_MOST_GROWTH = 8


def call_bytes(backend: Backend, references: References) -> int:
    for family in references.baseline:  # so that the figures can be compared
        if family == Family("all_reduce", backend.name, 2, 1, family.size_bytes):
            return family.size_bytes
    if not backend.on_cpu:
        return _ACCELERATOR_BYTES
    suited = 1 << int((references.link_gb_per_s or 0) * 1e9 * _CPU_CALL_SECONDS).bit_length()
    return min(max(suited, _CPU_BYTES[0]), _CPU_BYTES[1])


def cases_for(groups: list[list[int]], size_bytes: int, *more_ops: str) -> list[Case]:
    sizes = {len(group) for group in groups} or {1}
    asked = size_bytes * min(_MOST_GROWTH, max(1, max(sizes) // _RANKS_AT_FULL_SHARE))
    cases = [Case("all_reduce", "float32", asked, "sum", in_place=True)]
    # One size must suit both the usual block and the last, which is longer.
    shares = min(sizes) * max(sizes) if len(sizes) > 1 else max(sizes)
    fitted = ((op, OPS[op].size_for(asked, "float32", shares)) for op in more_ops if len(sizes) <= 2)
    return cases + [Case(op, "float32", size, in_place=False) for op, size in fitted if size]


def dispatch_rounds(allocation: Allocation, groups: list[list[int]]) -> list[Round]:
    """A low-latency dispatch drives the NICs from the GPU. Where none can run, skipped rows say why."""
    if not allocation.backend.gpu_rdma_dispatchers:
        return []
    alike = grouped(groups, len).values()
    return [replace(round_, stage=Stage.GPU_RDMA.value) for each in alike for round_ in _dispatch_on(allocation, each)]


def _dispatch_on(allocation: Allocation, groups: list[list[int]]) -> list[Round]:
    shape = MoeShape(tokens=128, hidden=7168, experts=8 * len(groups[0]), topk=8, kernel="low-latency")
    reasons = []
    for name in allocation.backend.gpu_rdma_dispatchers:
        try:
            # The audit turns NVLink between nodes off.
            options = MoeOptions(dispatchers=(name,))
            rounds = plan_moe(allocation, "nodes", groups, [shape], options, "pipelined", uses_cliques=False)
        except UsageError as error:
            reasons.append(str(error).removeprefix(f"{name}: "))
            continue
        if any(host.rdma_nics for host in allocation.info.hosts.values()):
            return rounds
        reasons = ["no host has an RDMA NIC"]  # so it would fail, and through no fault of the fabric's
        break
    return [Round("nodes", groups, [skipped_case(shape, "; ".join(dict.fromkeys(reasons)))])]
