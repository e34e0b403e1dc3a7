"""MoE dispatch and combine on all-to-all, through any communication library."""

from collections.abc import Iterator

from collbench.backends.dispatcher_spec import DispatcherSpec
from collbench.backends.shape_rules import COPIES_OF_A_ROW, Situation


def _rules(at: Situation) -> Iterator[str]:
    if at.mode == "graph":
        yield "it waits for its counts on the host, so --mode graph cannot capture it"
    if at.shape.sms and at.library != "nccl":
        yield f"{at.library} has no SMs to set"


def _settings(at: Situation) -> dict[str, str]:
    """Its SMs are those of the library under it."""
    return {"sms": str(at.shape.sms)} if at.shape.sms else {}


def _memory_bytes(at: Situation) -> int:
    return at.bytes_of(COPIES_OF_A_ROW * at.received_rows)


DISPATCHERS = [
    DispatcherSpec(
        name="alltoall",
        adapter=f"{__name__}.adapter:AllToAllDispatcher",
        options=("sms",),
        rules=_rules,
        memory_bytes=_memory_bytes,
        settings=_settings,
    )
]
