"""The MoE backends. Nothing here loads torch or touches a device."""

import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from collbench.backends.deepep import memory as deepep_memory
from collbench.backends.deepep import probe as deepep_probe
from collbench.backends.deepep import rules as deepep_rules
from collbench.backends.deepep.rules import V1_RANKS_PER_NODE
from collbench.backends.mc2 import rules as mc2_rules
from collbench.backends.shape_rules import COPIES_OF_A_ROW, Situation, multiple
from collbench.core.moe_shape import CHANNELS_PER_SCALE, OPTIONS, MoeShape

if TYPE_CHECKING:
    from collbench.backends.dispatcher import TokenDispatcher


@dataclass(frozen=True)
class Probe:
    """Finds out what a host has of an optional library. It imports the library, so it belongs in a child process."""

    module: str
    run: Callable[[], dict[str, Any]]
    problem_key: str  # under which `run` says why the library cannot be used
    subject: str  # begins that text where `run` itself fails


@dataclass(frozen=True)
class DispatcherSpec:
    adapter: str
    options: tuple[str, ...]
    absence: Callable[[str, dict[str, Any]], str | None]  # given the library and what is installed
    rules: Callable[[Situation], Iterator[str]]
    memory_bytes: Callable[[Situation], int]  # roughly, on one rank
    probe: Probe | None = None
    needs_fresh_worker: Callable[[MoeShape, int], bool] = lambda shape, ranks: False
    settings: Callable[[Situation], dict[str, str]] = lambda at: {}  # of the library under it, which a case needs
    decode_only: bool = False  # takes no batch of a training step's size

    def load(self) -> "type[TokenDispatcher]":
        exchange: type[TokenDispatcher] = pkgutil.resolve_name(f"collbench.backends.exchanges.{self.adapter}")
        return exchange

    def skip_reason(self, situation: Situation) -> str | None:
        absent = self.absence(situation.library, situation.installed)
        return absent or next(_common_rules(situation), None) or next(self.rules(situation), None)

    def lacks(self, name: str) -> bool:
        return name in OPTIONS and name not in self.options


def _common_rules(at: Situation) -> Iterator[str]:
    counted = "--experts with --redundant-experts" if at.shape.redundant_experts else "--experts"
    yield from multiple(counted, at.shape.slots, at.ranks, " (the ranks of a group)")
    if at.fp8:
        yield from multiple("--hidden", at.shape.hidden, CHANNELS_PER_SCALE, " for FP8's scales")


def _alltoall_rules(at: Situation) -> Iterator[str]:
    if at.mode == "graph":
        yield "it waits for its counts on the host, so --mode graph cannot capture it"
    if at.shape.sms and at.library != "nccl":
        yield f"{at.library} has no SMs to set"


def _alltoall_settings(at: Situation) -> dict[str, str]:
    """Its SMs are those of the library under it."""
    return {"sms": str(at.shape.sms)} if at.shape.sms else {}


def _alltoall_bytes(at: Situation) -> int:
    return at.bytes_of(COPIES_OF_A_ROW * at.received_rows)


def _mc2_bytes(at: Situation) -> int:
    """Its tensors have room for the most that could come."""
    return at.bytes_of(COPIES_OF_A_ROW * at.shape.tokens * min(at.shape.slots, at.ranks * at.shape.topk))


_DEEP_EP = Probe("deep_ep", deepep_probe.probe, "deep_ep_problem", "cannot be used: loading it")
DISPATCHERS = {
    "alltoall": DispatcherSpec(
        "alltoall:AllToAll",
        ("sms",),
        lambda library, installed: None,
        _alltoall_rules,
        _alltoall_bytes,
        settings=_alltoall_settings,
    ),
    "deepep-v1": DispatcherSpec(
        "deepep_v1:DeepEpV1",
        ("kernel", "sms", "hook", "qps", "nvl_chunk", "rdma_chunk"),
        deepep_probe.absence_of("Buffer"),
        deepep_rules.v1_rules,
        deepep_memory.v1_bytes,
        _DEEP_EP,
        # NVSHMEM reads its settings once in a process.
        needs_fresh_worker=lambda shape, ranks: shape.low_latency or ranks > V1_RANKS_PER_NODE,
    ),
    "deepep-v2": DispatcherSpec(
        "deepep_v2:DeepEpV2",
        ("kernel", "sms", "path", "qps"),
        deepep_probe.absence_of(*deepep_probe.V2_CLASSES),
        deepep_rules.v2_rules,
        deepep_memory.v2_bytes,
        _DEEP_EP,
    ),
    "mc2": DispatcherSpec(
        "mc2:Mc2",
        (),
        mc2_rules.absence,
        mc2_rules.rules,
        _mc2_bytes,
        Probe("torch_npu", mc2_rules.probe, "npu_problem", "loading torch_npu"),
        settings=mc2_rules.settings,
        decode_only=True,
    ),
}
