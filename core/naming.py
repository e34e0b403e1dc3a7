"""Ranks and hosts as they are named in messages."""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby

from collbench.core.grouping import grouped

_MOST_NAMED = 8


def spans(numbers: Iterable[int]) -> str:
    """0, 1, 2, 3, 8 as "0-3,8", in the order given."""
    parts = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join(parts)


def some(names: Iterable[str], separator: str = ", ") -> str:
    listed = list(names)
    rest = f" and {len(listed) - _MOST_NAMED} more" if len(listed) > _MOST_NAMED else ""
    return separator.join(listed[:_MOST_NAMED]) + rest


def host_list(hosts: Iterable[str]) -> str:
    """In Slurm's notation, as --exclude takes it."""
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

    names = set(hosts)
    # Only plain names: the notation gives others a meaning.
    plain = {name for name in names if re.fullmatch(r"[\w.-]{1,255}", name, re.ASCII)}
    folded = NodeSet.fromlist(plain, resolver=RESOLVER_NOGROUP)
    folded.fold_axis = [-1]  # Slurm's older releases take one range in a name
    return ",".join(filter(None, [str(folded), *sorted(names - plain)]))


def hosts_in(listed: str) -> list[str]:
    """The names that `host_list` folded."""
    from ClusterShell.NodeSet import NodeSet

    parts = re.findall(r"([\w.-]*\[[\d,-]+\][\w.-]*)(?:,|$)|([^,]+)", listed, re.ASCII)
    return [name for folded, plain in parts for name in (NodeSet(folded) if folded else [plain])]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def name_ranks(ranks: Iterable[int], hosts: Mapping[int, str]) -> str:
    """As "rank 3 on node1, ranks 4,5 on node2"."""
    by_host = grouped(sorted(ranks), lambda rank: hosts.get(rank))
    return some(
        f"rank{'s' if len(members) > 1 else ''} {spans(members)}" + (f" on {host}" if host else "")
        for host, members in by_host.items()
    )
