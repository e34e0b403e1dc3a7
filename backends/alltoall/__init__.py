"""MoE dispatch and combine on all-to-all, through any communication library."""

from collections.abc import Iterator

from collbench.backends.dispatcher_spec import DispatcherSpec
from collbench.backends.shape_rules import COPIES_OF_A_ROW, Situation, within
from collbench.core.moe_shape import MOST_WAVES, USUAL_WAVES


def _rules(at: Situation) -> Iterator[str]:
    if at.mode == "graph":
        yield "it waits for its counts on the host, so --mode graph cannot capture it"
    if at.shape.sms and at.library not in ("nccl", "rccl"):
        yield f"{at.library} has no SMs to set"
    if at.shape.waves is not None and not at.shape.intermediate:
        yield "waves belong to --layer"
    yield from within("--waves", USUAL_WAVES if at.shape.waves is None else at.shape.waves, range(1, MOST_WAVES + 1))


def _settings(at: Situation) -> dict[str, str]:
    """Its SMs are those of the library under it."""
    return {"sms": str(at.shape.sms)} if at.shape.sms else {}


def _memory_bytes(at: Situation) -> int:
    return at.bytes_of(COPIES_OF_A_ROW * at.received_rows)


ADAPTER = f"{__name__}.adapter:AllToAllDispatcher"
DISPATCHERS = [
    DispatcherSpec(
        name="alltoall",
        adapter=ADAPTER,
        options=("sms", "waves"),
        rules=_rules,
        memory_bytes=_memory_bytes,
        settings=_settings,
    )
]
