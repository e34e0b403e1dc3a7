"""DeepEP's two interfaces."""

from collbench.backends.deepep import memory, probe, rules
from collbench.backends.dispatcher_spec import DispatcherSpec, OptionalLibrary

_DEEP_EP = OptionalLibrary("deep_ep", probe.probe)

DISPATCHERS = [
    DispatcherSpec(
        name="deepep-v1",
        adapter=f"{__name__}.v1:DeepEpV1",
        options=("kernel", "sms", "hook", "qps", "nvl_chunk", "rdma_chunk"),
        library=_DEEP_EP,
        unusable=probe.unusable_without("Buffer"),
        rules=rules.v1_rules,
        memory_bytes=memory.v1_bytes,
        # NVSHMEM reads its settings once in a process.
        needs_own_workers=lambda shape, ranks: shape.low_latency or ranks > rules.V1_RANKS_PER_NODE,
    ),
    DispatcherSpec(
        name="deepep-v2",
        adapter=f"{__name__}.v2:DeepEpV2",
        options=("kernel", "sms", "path", "qps"),
        library=_DEEP_EP,
        unusable=probe.unusable_without(*probe.V2_CLASSES),
        rules=rules.v2_rules,
        memory_bytes=memory.v2_bytes,
    ),
]
