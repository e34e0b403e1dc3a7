"""What the audit sends."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from collbench.audit.evidence import GPU_RDMA
from collbench.audit.references import References
from collbench.backends.catalog import Backend
from collbench.plans.moe import MoePlan
from collbench.plans.rounds import Round
from collbench.results.cases import Case
from collbench.results.errors import UsageError
from collbench.results.moe_shape import MoeShape
from collbench.results.ops import OPS

_ACCELERATOR_BYTES = 2**29
_CPU_BYTES = (2**21, 2**26)
_CPU_CALL_SECONDS = 0.02
# In a large group, each rank's share of the array must still be large, within what memory holds.
_RANKS_AT_FULL_SHARE = 32
_MOST_GROWTH = 8


def call_bytes(backend: Backend, references: References) -> int:
    for family in references.baseline:  # so that the figures can be compared
        if family.startswith(f"all_reduce on {backend.name}, 2 x 1 ranks"):
            return int(family.split()[-2])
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


def dispatch_rounds(
    library: str, probes: list[dict[str, Any]], hosts: Mapping[int, str | None], groups: list[list[int]]
) -> list[Round]:
    """DeepEP's low-latency kernels drive the NICs from the GPU. Without it, that is not covered."""
    groups = [group for group in groups if len(group) == len(groups[0])]
    shape = MoeShape(tokens=128, hidden=7168, experts=8 * len(groups[0]), topk=8, kernel="low-latency")
    installed = next((each for each in probes if "deep_ep_problem" in each), probes[0])
    for name in ("deepep-v2", "deepep-v1"):
        try:
            plan = MoePlan([shape], (name,), ("bfloat16",), None, "pipelined", library, installed)
            return [replace(round_, stage=GPU_RDMA) for round_ in plan.rounds("nodes", groups, hosts)]
        except UsageError:
            continue
    return []
