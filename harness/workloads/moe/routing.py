"""Which experts each token goes to."""

import heapq
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from collbench.core.errors import UsageError
from collbench.core.moe_shape import MoeShape

Routes = NDArray[np.int64]  # the last axis is a token's choices; -1 selects none

_LARGEST_REPLAY_BYTES = 2**30


def route(shape: MoeShape, group_rank: int, ranks: int) -> Routes:
    """One rank's [tokens, topk]. The same seed gives every backend the same."""
    if shape.replay:
        return split_replay(read_replay(Path(shape.replay)), ranks)[group_rank][: shape.tokens]
    random = np.random.default_rng([shape.seed, group_rank])
    # The largest of log-weights plus Gumbel noise are a draw without replacement.
    scores = random.gumbel(size=(shape.tokens, shape.experts))
    if shape.hot_skew:
        popularity = np.random.default_rng(shape.seed).permutation(shape.experts) + 1
        scores -= shape.hot_skew * np.log(popularity)
    if shape.expert_groups and shape.top_groups:
        grouped = scores.reshape(shape.tokens, shape.expert_groups, -1)
        passed_over = np.argsort(-grouped.max(axis=2), axis=1)[:, shape.top_groups :]
        np.put_along_axis(grouped, passed_over[:, :, None], -np.inf, axis=1)
    return np.argpartition(-scores, shape.topk - 1, axis=1)[:, : shape.topk].astype(np.int64)


def read_replay(path: Path) -> Routes:
    try:
        if path.stat().st_size > _LARGEST_REPLAY_BYTES:
            raise UsageError(f"{path} is past the limit of 1 GiB for a routing")
        routes: Routes = np.lib.format.open_memmap(path, mode="r")  # which never unpickles
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # numpy's header parser raises many kinds
        raise UsageError(f"{path} is not an array of integers saved by numpy.save: {error}") from error
    if routes.dtype.kind not in "iu" or routes.ndim not in (2, 3) or not routes.size:
        raise UsageError(
            f"{path} must hold integers as [tokens, topk] or [ranks, tokens, topk], not {routes.dtype} {routes.shape}"
        )
    return np.array(routes, dtype=np.int64)


def split_replay(routes: Routes, ranks: int) -> list[Routes]:
    if routes.ndim == 3 and len(routes) != ranks:
        raise UsageError(f"the replayed routing is for {len(routes)} ranks, and a group has {ranks}")
    return list(routes) if routes.ndim == 3 else np.array_split(routes, ranks)


def require_valid(routes: Routes, experts: int) -> None:
    tokens = np.sort(routes.reshape(-1, routes.shape[-1]), axis=1)
    if tokens.min() < -1 or tokens.max() >= experts:
        outside = tokens.min() if tokens.min() < -1 else tokens.max()
        raise UsageError(f"the replayed routing names expert {outside}, and --experts is {experts}")
    repeats = np.flatnonzero(((np.diff(tokens, axis=1) == 0) & (tokens[:, 1:] >= 0)).any(axis=1))
    if repeats.size:
        raise UsageError(f"token {repeats[0]} of the replayed routing names one expert twice")
    if tokens.max() < 0:
        raise UsageError("the replayed routing selects no expert at all")


def to_slots(table: Routes, shape: MoeShape) -> Routes:
    """Gives the hottest experts their copies, spread among the others, and deals each one's tokens out to them."""
    if not shape.redundant_experts:
        return table
    loads = np.bincount(table[table >= 0], minlength=shape.experts)
    queue = [(-float(load), expert, 1) for expert, load in enumerate(loads)]
    heapq.heapify(queue)
    copied = []
    for _ in range(shape.redundant_experts):
        _, expert, count = queue[0]
        heapq.heapreplace(queue, (-float(loads[expert]) / (count + 1), expert, count + 1))
        copied.append(expert)
    places = (np.arange(len(copied)) + 1) * shape.experts // len(copied)
    held = np.insert(np.arange(shape.experts), places, copied)
    slots = table.copy()
    for expert in range(shape.experts):
        chosen = table == expert
        slots[chosen] = np.resize(np.flatnonzero(held == expert), loads[expert])
    return slots
