"""Gives each rank its device, and refuses placements that would give false figures."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from collbench.backends.catalog import Backend
from collbench.launchers import placement
from collbench.launchers.channel import Message
from collbench.launchers.layout import Layout
from collbench.results.errors import UsageError
from collbench.results.grouping import grouped
from collbench.results.naming import counted, name_ranks
from collbench.results.records import Seat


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


def seat_ranks(world: int, greetings: Mapping[int, Message], hosts: Mapping[int, str]) -> list[Seat]:
    seats = []
    earlier: Counter[str | None] = Counter()
    for rank in range(world):
        seat = Seat(rank=rank, host=hosts.get(rank))
        if greeting := greetings.get(rank):
            seat.local_rank = earlier[seat.host] if greeting["local_rank"] is None else greeting["local_rank"]
            seat.visible_devices = greeting["survey"]["devices"] or None
        earlier[seat.host] += 1
        seats.append(seat)
    return seats


def device_index(seat: Seat) -> int:
    """Right whether the launcher shows a rank all of its node's GPUs or only its own."""
    return (seat.local_rank or 0) % (seat.visible_devices or 1)


def mark_sharing(seats: list[Seat], allowed: bool, hosts: Mapping[int, str], backend: Backend) -> None:
    """By UUID, since each rank may number the GPUs in its own way."""
    by_device = grouped((seat for seat in seats if seat.device_uuid), lambda seat: seat.device_uuid)
    for uuid, sharers in by_device.items():
        if len(sharers) > 1 and not (allowed and backend.can_share_device):
            noun = backend.device_noun
            other_way = ", or pass --share-device to try the method without measuring a link" * backend.can_share_device
            raise UsageError(
                f"{name_ranks((seat.rank for seat in sharers), hosts)} are on one {noun}, {uuid}, with "
                f"{counted(sharers[0].visible_devices or 0, noun)} in view: start one rank for each {noun}{other_way}"
            )
        for seat in sharers:
            seat.shared_device = len(sharers) > 1


def describe_placement(layout: Layout, seats: list[Seat], warn: Callable[[str], None]) -> list[str]:
    nodes = [seat.host for seat in seats]
    domains = [seat.clique or seat.host for seat in seats]
    if warning := placement.tp_warning(layout.groups("tp"), domains):
        warn(warning)
    axes = layout.job_axes
    return [
        placement.describe(axis, layout.groups(axis), nodes, None if domains == nodes else domains) for axis in axes
    ]
