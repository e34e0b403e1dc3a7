"""What the audit sends."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from collbench.audit.evidence import GPU_RDMA
from collbench.audit.references import References
from collbench.backends.catalog import Backend
from collbench.core.cases import MOE, Case
from collbench.core.errors import UsageError
from collbench.core.grouping import grouped
from collbench.core.moe_shape import MoeShape
from collbench.core.ops import OPS
from collbench.plans.moe import MoePlan
from collbench.plans.rounds import Round
from collbench.runtime.libraries import on_every_host

_ACCELERATOR_BYTES = 2**29
_CPU_BYTES = (2**21, 2**26)
_CPU_CALL_SECONDS = 0.02
# In a large group, each rank's share of the array must still be large, within what memory holds.
_RANKS_AT_FULL_SHARE = 32
_MOST_GROWTH = 8
DEEP_EP = ("deepep-v2", "deepep-v1")  # in the order of preference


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
    """DeepEP's low-latency kernels drive the NICs from the GPU. Where they cannot run, skipped rows say why."""
    if library != "nccl":
        return []
    installed = on_every_host(probes)
    return [
        replace(round_, stage=GPU_RDMA)
        for alike in grouped(groups, len).values()
        for round_ in _dispatch_on(alike, installed, hosts)
    ]


def _dispatch_on(groups: list[list[int]], installed: dict[str, Any], hosts: Mapping[int, str | None]) -> list[Round]:
    shape = MoeShape(tokens=128, hidden=7168, experts=8 * len(groups[0]), topk=8, kernel="low-latency")
    reasons = []
    for name in DEEP_EP:
        plan = MoePlan([shape], (name,), ("bfloat16",), None, "pipelined", "nccl", installed)
        try:
            return plan.rounds("nodes", groups, hosts, cliques={})  # the audit turns NVLink between nodes off
        except UsageError as error:
            reasons.append(str(error).removeprefix(f"{name}: "))
    skip_reason = Case(MOE, "bfloat16", 0, shape=shape.recorded(), skip_reason="; ".join(dict.fromkeys(reasons)))
    return [Round("nodes", groups, [skip_reason])]
