"""Which leaf switch or block each host is in, as Slurm knows it."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from collbench.core.errors import UsageError
from collbench.core.files import read_limited

LARGEST_FILE_BYTES = 2**23
MOST_HOSTS = 2**18
_KEYS = ("switchname", "switches", "nodes", "linkspeed", "blockname", "blocksizes", "ringname")
_PAIR = re.compile(r'\s*(\w{1,32})\s*=\s*(?:"([^"]*)"|([^\s"]*))(?=\s|\Z)')
_RANGES = r"\[\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*\]"
# Narrower than ClusterShell's own notation, which has groups, steps and set operations.
_HOSTS = re.compile(rf"(?:[\w.-]|{_RANGES})+", re.ASCII)
_LONGEST_NAME = 255


def read_topology(path: Path) -> dict[str, str]:
    switches, _ = _read(path)
    if not switches:
        raise UsageError(f"{path}: the topology in force is flat, and names no switch")
    return switches


def site_topology(warn: Callable[[str], None], from_tasks: Mapping[str, str] | None = None) -> dict[str, str]:
    """`from_tasks` holds the leaves that Slurm gave its tasks. They are current, but always the default topology's."""
    # As in Slurm, a topology.yaml hides topology.conf even if it cannot be read.
    paths = [_slurm_conf().with_name(name) for name in ("topology.yaml", "topology.conf")]
    path = next((path for path in paths if os.access(path, os.F_OK)), None)
    switches: dict[str, str] = {}
    is_default = True
    try:
        if path and "SLURM_JOB_ID" in os.environ:
            switches, is_default = _read(path)
    except UsageError as error:
        warn(f"the switches are unknown: {error}")
    return switches | dict(from_tasks or {}) if is_default else switches


def switches_from_conf(text: str) -> dict[str, str]:
    return _switches(_leaves_from_conf(text), "SwitchName=leaf0 Nodes=node[0-7]")


def switch_from_environment(environ: Mapping[str, str]) -> str | None:
    """Where the switches' own names have dots, the leaf cannot be cut out, and the whole path stands for it."""
    address, node = environ.get("SLURM_TOPOLOGY_ADDR", ""), environ.get("SLURMD_NODENAME")
    *levels, last = environ.get("SLURM_TOPOLOGY_ADDR_PATTERN", "").split(".")
    if not levels or last != "node":
        return None
    path = address.removesuffix(f".{node}") if address.endswith(f".{node}") else address.rpartition(".")[0]
    names = path.split(".")
    leaf = names[-1] if len(names) == len(levels) else path
    # A ring or a torus adds the node's place in it, as in the pattern torus:x:y:z.node.
    return leaf.rsplit(":", levels[-1].count(":"))[0] or None


def _read(path: Path) -> tuple[dict[str, str], bool]:
    """Each host's leaf, and whether the topology is the cluster's default."""
    text = _text(path, "a topology file")
    _, first_line = next(_lines(text), (0, ""))
    try:
        # A pipe has no suffix, but no topology.conf starts with one of these signs.
        if path.suffix.lower() not in (".yaml", ".yml") and not first_line.startswith(("-", "%", "[")):
            return switches_from_conf(text), True
        from collbench.hosts.topology_yaml import leaves_from_yaml

        leaves, is_default = leaves_from_yaml(text, _partitions_topology)
        return {} if leaves is None else _switches(leaves, "nodes: node[0-7]"), is_default
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def _text(path: Path, kind: str) -> str:
    return read_limited(path, LARGEST_FILE_BYTES, kind).decode("utf-8-sig", "replace")


def _slurm_conf() -> Path:
    return Path(os.environ.get("SLURM_CONF") or "/etc/slurm/slurm.conf")


def _partitions_topology() -> str | None:
    """The `Topology=` of this job's partition."""
    partition, inherited = os.environ.get("SLURM_JOB_PARTITION"), None
    for line in _settings(_slurm_conf(), set()) if partition else ():
        fields = {pair[1].lower(): pair[2] or pair[3] for pair in _PAIR.finditer(line)}
        name, topology = fields.get("partitionname") or "", fields.get("topology") or inherited
        if name == partition:
            return topology
        if name.upper() == "DEFAULT":
            inherited = topology
    return None


def _settings(path: Path, seen: set[Path]) -> Iterator[str]:
    """The lines of slurm.conf, and of the files that it includes. A container may lack some."""
    if not os.access(path, os.R_OK) or path.resolve() in seen:
        return
    seen.add(path.resolve())
    for _, line in _lines(_text(path, "a slurm.conf")):
        if included := re.fullmatch(r"include\s+([^\s\0]+)", line, re.IGNORECASE):
            name = included[1].replace("%c", os.environ.get("SLURM_CLUSTER_NAME", ""))
            yield from _settings(_slurm_conf().parent / name, seen)
        else:
            yield line


def _switches(leaves: Iterable[tuple[int, str, str]], example: str) -> dict[str, str]:
    """A host on several leaves, as in a fabric of rails, gets their names joined by commas."""
    by_host: dict[str, list[str]] = defaultdict(list)
    room = MOST_HOSTS
    for number, name, hosts in leaves:
        try:
            for host in _expand(hosts, room):
                by_host[host].append(name)
                room -= 1
        except (ValueError, NodeSetException) as error:
            raise UsageError(f"line {number}: {error}") from error
    if not by_host:
        raise UsageError(f"it lists no nodes, and needs lines such as {example}")
    return {host: ",".join(sorted(set(names))) for host, names in by_host.items()}


def _leaves_from_conf(text: str) -> Iterator[tuple[int, str, str]]:
    for number, line in _lines(text):
        try:
            fields = _fields(line)
            name = fields.get("switchname") or fields.get("blockname") or fields.get("ringname")
            if not name and set(fields) != {"blocksizes"}:
                raise ValueError("it names no switch or block")
        except ValueError as error:
            raise UsageError(f"line {number}: {error}") from error
        yield number, str(name), fields.get("nodes", "")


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
            raise ValueError(f"{pair[1]} is not a key of the tree, block or ring form")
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
