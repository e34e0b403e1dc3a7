"""How many tokens a routing moves, and over what. Each count is the mean for one rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from collbench.workloads.moe.routing import Routes


@dataclass(frozen=True)
class Traffic:
    by_unit: dict[str, float]  # tokens, counted once for each rank, node or expert that they go to
    delivered: float
    within_nodes: float
    between_nodes: float
    imbalance: float  # the busiest rank's expert load over the mean


def distinct(targets: Routes) -> Routes:
    """Each token's targets with repeats turned to -1."""
    ordered = np.sort(targets, axis=-1)
    return np.where(np.diff(ordered, axis=-1, prepend=-1) > 0, ordered, -1)


def count_traffic(
    slots: Routes, local_experts: int, nodes: Sequence[int], per_expert: bool, relay_domain: int | None
) -> Traffic:
    """`slots` is [ranks, tokens, topk]."""
    ranks = len(slots)
    node_of = np.array(nodes)
    owners = slots // local_experts  # -1 stays -1
    targets = owners if per_expert else distinct(owners)
    senders = np.broadcast_to(np.arange(ranks)[:, None, None], slots.shape)
    hops = [(senders, targets)]
    domains = distinct(owners // (relay_domain or ranks))
    if relay_domain:
        # A token enters each domain at the rank that holds its sender's place there.
        place = senders % relay_domain
        entries = np.where(domains < 0, -1, domains * relay_domain + place)
        hops = [(senders, entries), (targets // relay_domain * relay_domain + place, targets)]
    within = between = 0
    for starts, ends in hops:
        moves = (ends >= 0) & (starts != ends)
        crossing = int(np.count_nonzero(node_of[starts[moves]] != node_of[ends[moves]]))
        within, between = within + int(moves.sum()) - crossing, between + crossing

    def mean(counted: Routes) -> float:
        return int((counted >= 0).sum()) / ranks

    loads = np.bincount(owners[owners >= 0], minlength=ranks)
    return Traffic(
        {"rank": mean(distinct(owners)), "node": mean(domains), "expert": mean(slots)},
        mean(targets),
        within / ranks,
        between / ranks,
        float(loads.max() / loads.mean()) if loads.any() else 1.0,
    )
