"""Whether DeepEP is there, and the shapes that each version cannot run."""

import importlib
from collections.abc import Callable, Iterator
from importlib import metadata
from itertools import groupby
from typing import Any

from collbench.backends.discovery import import_problem
from collbench.backends.exchanges.rules import Situation, at_most, multiple, one_of

V1_RANKS_PER_NODE = 8
V2_CLASSES = ("EPBuffer", "ElasticBuffer")


def probe() -> dict[str, Any]:
    if problem := import_problem("deep_ep", "build it from github.com/deepseek-ai/DeepEP"):
        return {"deep_ep_problem": problem}
    deep_ep = importlib.import_module("deep_ep")
    version = getattr(deep_ep, "__version__", None) or metadata.version("deep_ep")
    classes = [name for name in ("Buffer", *V2_CLASSES) if hasattr(deep_ep, name)]
    return {"versions": {"deep_ep": version}, "deep_ep_classes": classes}


def absence_of(*classes: str) -> Callable[[str, dict[str, Any]], str | None]:
    def absence(library: str, installed: dict[str, Any]) -> str | None:
        if problem := installed.get("deep_ep_problem"):
            return f"deep_ep {problem}"
        if set(classes).isdisjoint(installed["deep_ep_classes"]):
            return f"deep_ep {installed['versions']['deep_ep']} has no {' or '.join(classes)}"
        return None if library == "nccl" else f"it needs GPUs and NCCL, not {library}"

    return absence


def _shared_rules(at: Situation) -> Iterator[str]:
    if at.mode == "graph" and not at.shape.low_latency:
        yield "the normal kernel waits for its counts on the host, so --mode graph needs --kernel low-latency"


def v1_rules(at: Situation) -> Iterator[str]:
    yield from _shared_rules(at)
    shape = at.shape
    has_later_sizes = not at.installed["versions"]["deep_ep"].startswith("1.")
    if shape.low_latency:
        sizes = {2048, 2560, 4096, 5120, 6144, 7168, 8192} | ({3072} if has_later_sizes else set())
        yield from one_of("--hidden in low-latency mode", shape.hidden, sizes)
        yield from at_most("--topk in low-latency mode", shape.topk, 11)
        yield from multiple("--tokens", shape.tokens, next(n for n in (1, 2, 4) if n * at.ranks % 4 == 0))
        if at.ranks > V1_RANKS_PER_NODE:
            yield from multiple("the ranks of a group", at.ranks, V1_RANKS_PER_NODE)
        if shape.qps and shape.qps < shape.slots // at.ranks:
            yield f"low-latency mode needs a QP for each local expert: at least {shape.slots // at.ranks}"
        if shape.sms or shape.nvl_chunk or shape.rdma_chunk:
            yield "low-latency mode has no SM count or chunk size to set"
        return
    counts = {2, 4, 8, 16, 32, 64, 128, 144, 160} | ({24, 48, 96} if has_later_sizes else set())
    yield from one_of("the ranks of a group in normal mode", at.ranks, counts)
    yield from multiple("--hidden", shape.hidden, 16 if at.fp8 else 8)
    yield from at_most("--topk", shape.topk, 32)
    yield from at_most("the experts on a rank", shape.slots // at.ranks, 128)
    yield from multiple("the SM count", shape.sms or 2, 2)
    yield from at_most("a chunk", max(shape.nvl_chunk or 0, shape.rdma_chunk or 0), 64)
    if shape.hook:
        yield "only low-latency mode has a receive hook"
    if shape.qps and (at.ranks <= V1_RANKS_PER_NODE or shape.qps < (shape.sms or 20)):
        yield f"normal mode uses QPs only between nodes, and then one for each SM: at least {shape.sms or 20}"
    runs = {len(list(ranks)) for _, ranks in groupby(at.nodes)}
    if None not in at.nodes and runs != {min(at.ranks, V1_RANKS_PER_NODE)}:
        yield f"normal mode needs a group's ranks on one node, or {V1_RANKS_PER_NODE} in a row on each"


def v2_rules(at: Situation) -> Iterator[str]:
    yield from _shared_rules(at)
    shape = at.shape
    yield from multiple("--hidden", shape.hidden, 256)
    yield from at_most("--topk", shape.topk, 32)
    yield from at_most("--experts", shape.slots, 2048)
    yield from at_most("the experts on a rank", shape.slots // at.ranks, 256)
    yield from at_most("the ranks of a group", at.ranks, 1024)
    yield from at_most("the SM count", shape.sms or 0, 160)
