"""Which leaf switch or block each host is in, as Slurm knows it."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from collbench.results.errors import UsageError
from collbench.results.files import read_limited

LARGEST_FILE_BYTES = 2**23
MOST_HOSTS = 2**18
_KEYS = ("switchname", "switches", "nodes", "linkspeed", "blockname", "blocksizes")
_PAIR = re.compile(r'\s*(\w{1,32})\s*=\s*(?:"([^"]*)"|([^\s"]*))(?=\s|\Z)')
_RANGES = r"\[\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*\]"
# Narrower than ClusterShell's own notation, which has groups, steps and set operations.
_HOSTS = re.compile(rf"(?:[\w.-]|{_RANGES})+", re.ASCII)
_LONGEST_NAME = 255


def read_topology(path: Path) -> dict[str, str]:
    text = read_limited(path, LARGEST_FILE_BYTES, "a topology.conf").decode("utf-8-sig", "replace")
    try:
        return switches_from_conf(text)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def site_topology(warn: Callable[[str], None]) -> dict[str, str]:
    path = Path(os.environ.get("SLURM_CONF") or "/etc/slurm/slurm.conf").with_name("topology.conf")
    try:
        return read_topology(path) if "SLURM_JOB_ID" in os.environ and os.access(path, os.R_OK) else {}
    except UsageError as error:
        warn(f"the switches are unknown: {error}")
        return {}


def switches_from_conf(text: str) -> dict[str, str]:
    """A host on several leaves, as in a fabric of rails, gets their names joined by commas."""
    leaves: dict[str, list[str]] = defaultdict(list)
    room = MOST_HOSTS
    for number, line in _lines(text):
        try:
            fields = _fields(line)
            name = fields.get("switchname") or fields.get("blockname")
            if not name and set(fields) != {"blocksizes"}:
                raise ValueError("it names no switch or block")
            for host in _expand(fields.get("nodes", ""), room):
                leaves[host].append(str(name))
                room -= 1
        except (ValueError, NodeSetException) as error:
            raise UsageError(f"line {number}: {error}") from error
    if not leaves:
        raise UsageError("it lists no nodes, and needs lines such as SwitchName=leaf0 Nodes=node[0-7]")
    return {host: ",".join(sorted(set(names))) for host, names in leaves.items()}


def switch_from_environment(environ: Mapping[str, str]) -> str | None:
    """Where the switches' own names have dots, the leaf cannot be cut out, and the whole path stands for it."""
    address, node = environ.get("SLURM_TOPOLOGY_ADDR", ""), environ.get("SLURMD_NODENAME")
    *levels, last = environ.get("SLURM_TOPOLOGY_ADDR_PATTERN", "").split(".")
    if not levels or last != "node":
        return None
    path = address.removesuffix(f".{node}") if address.endswith(f".{node}") else address.rpartition(".")[0]
    names = path.split(".")
    return (names[-1] if len(names) == len(levels) else path) or None


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, and joined where they end in a backslash."""
    parts: list[str] = []
    for number, raw in enumerate([*text.splitlines(), ""], 1):
        line = raw.partition("#")[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield number - len(parts) + 1, whole
            parts = []


def _fields(line: str) -> dict[str, str]:
    fields, position = {}, 0
    while position < len(line):
        if not (pair := _PAIR.match(line, position)):
            raise ValueError(f"{line[position:].strip()[:60]!r} is not of the form Key=value")
        if pair[1].lower() not in _KEYS:
            raise ValueError(f"{pair[1]} is not a key of the tree or the block form")
        if pair[1].lower() in fields:
            raise ValueError(f"{pair[1]} is given twice")
        fields[pair[1].lower()], position = pair[2] or pair[3] or "", pair.end()
    return fields


def _expand(hosts: str, room: int) -> Iterator[str]:
    if stray := _HOSTS.sub("", hosts).replace(",", "").strip():
        raise ValueError(f"{hosts[:60]!r} is not a host list, because of {stray[0]!r}")
    for pattern in _HOSTS.findall(hosts):
        if len(re.sub(_RANGES, "0", pattern)) > _LONGEST_NAME:
            raise ValueError(f"a host's name is past the limit of {_LONGEST_NAME} characters")
        # Counted first, since ClusterShell builds a range whole.
        room -= math.prod(map(_count, re.findall(_RANGES, pattern)))
        if room < 0:
            raise ValueError(f"the file is past the limit of {MOST_HOSTS:,} hosts")
        yield from NodeSet(pattern, resolver=RESOLVER_NOGROUP)


def _count(ranges: str) -> int:
    bounds = re.findall(r"(\d+)(?:-(\d+))?", ranges)
    return sum(abs(int(last or first) - int(first)) + 1 for first, last in bounds)
