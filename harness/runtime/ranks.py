"""Gives each rank its device, and refuses placements that would give false figures."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from collbench.backends.catalog import Backend
from collbench.core.errors import UsageError
from collbench.core.grouping import grouped
from collbench.core.naming import counted, name_ranks
from collbench.core.records import RankInfo
from collbench.launchers import placement
from collbench.launchers.layout import Layout
from collbench.runtime.connection import Message


def agreed_backend(greetings: Mapping[int, Message], hosts: Mapping[int, str]) -> str:
    by_problem, by_backend = defaultdict(list), defaultdict(list)
    for rank, greeting in greetings.items():
        by_backend[greeting["survey"]["backend"]].append(rank)
        if problem := greeting["survey"]["problem"]:
            by_problem[problem].append(rank)
    if by_problem:
        raise UsageError("; ".join(f"{name_ranks(ranks, hosts)}: {why}" for why, ranks in by_problem.items()))
    if len(by_backend) > 1:
        sides = "; ".join(f"{backend} for {name_ranks(ranks, hosts)}" for backend, ranks in by_backend.items())
        raise UsageError(f"the ranks found different devices, and so need different backends: {sides}")
    return str(next(iter(by_backend)))


def describe_ranks(world: int, greetings: Mapping[int, Message], hosts: Mapping[int, str]) -> list[RankInfo]:
    rank_infos = []
    earlier: Counter[str | None] = Counter()
    for rank in range(world):
        rank_info = RankInfo(rank=rank, host=hosts.get(rank))
        if greeting := greetings.get(rank):
            rank_info.local_rank = earlier[rank_info.host] if greeting["local_rank"] is None else greeting["local_rank"]
            rank_info.visible_devices = greeting["survey"]["devices"] or None
        earlier[rank_info.host] += 1
        rank_infos.append(rank_info)
    return rank_infos


def device_index(rank_info: RankInfo) -> int:
    """Right whether the launcher shows a rank all of its node's GPUs or only its own."""
    return (rank_info.local_rank or 0) % (rank_info.visible_devices or 1)


def mark_sharing(rank_infos: list[RankInfo], allowed: bool, hosts: Mapping[int, str], backend: Backend) -> None:
    """By UUID, since each rank may number the GPUs in its own way."""
    by_device = grouped(
        (rank_info for rank_info in rank_infos if rank_info.device_uuid), lambda rank_info: rank_info.device_uuid
    )
    for uuid, sharers in by_device.items():
        if len(sharers) > 1 and not (allowed and backend.can_share_device):
            noun = backend.device_noun
            other_way = ", or pass --share-device to try the method without measuring a link" * backend.can_share_device
            raise UsageError(
                f"{name_ranks((rank_info.rank for rank_info in sharers), hosts)} are on one {noun}, {uuid}, with "
                f"{counted(sharers[0].visible_devices or 0, noun)} in view: start one rank for each {noun}{other_way}"
            )
        for rank_info in sharers:
            rank_info.shared_device = len(sharers) > 1


def describe_placement(layout: Layout, rank_infos: list[RankInfo], warn: Callable[[str], None]) -> list[str]:
    nodes = [rank_info.host for rank_info in rank_infos]
    domains = [rank_info.clique or rank_info.host for rank_info in rank_infos]
    if warning := placement.tp_warning(layout.groups("tp"), domains):
        warn(warning)
    axes = layout.job_axes
    return [
        placement.describe(axis, layout.groups(axis), nodes, None if domains == nodes else domains) for axis in axes
    ]
