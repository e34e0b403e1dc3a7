"""Ascend's fused dispatch and combine."""

from collbench.backends.dispatcher_spec import DispatcherSpec, OptionalLibrary
from collbench.backends.mc2 import rules

DISPATCHERS = [
    DispatcherSpec(
        name="mc2",
        adapter=f"{__name__}.adapter:Mc2",
        library=OptionalLibrary("torch_npu", rules.probe),
        unusable=rules.unusable,
        rules=rules.rules,
        memory_bytes=rules.memory_bytes,
        settings=rules.settings,
        decode_only=True,
    )
]
