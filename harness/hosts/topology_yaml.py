"""The leaves in Slurm's topology.yaml. Values stay as they are written, so a switch may be called 01 or no."""

from collections.abc import Callable, Iterator

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from collbench.core.errors import UsageError

MOST_VALUES = 2**18
_DEEPEST = 32
# For each kind of topology: the key that lists its parts, the key that names one, and a part's other keys.
_KINDS = {
    "tree": ("switches", "switch", {"nodes", "children"}),
    "block": ("blocks", "block", {"nodes"}),
    "ring": ("rings", "ring", {"nodes"}),
    "torus3d": ("toruses", "name", {"nodes", "dims", "regions", "placements"}),
}
_TRUE, _FALSE = ("true", "t", "yes", "y", "on", "1"), ("false", "f", "no", "n", "off", "0", "")

Leaf = tuple[int, str, str]  # its line, its name and its host list


def leaves_from_yaml(text: str, partitions_choice: Callable[[], str | None]) -> tuple[list[Leaf] | None, bool]:
    """The leaves of the topology in force, or None if it is flat; and whether that is the cluster's default."""
    topologies = [(node, _mapping(node)) for node in _items(_compose(text))]
    if not topologies:
        raise UsageError("it lists no topology")
    marked = [each for each in topologies if _flag(each[1].get("cluster_default"))]
    default = (marked or topologies)[0]
    wanted = partitions_choice() if len(topologies) > 1 else None
    chosen = next((each for each in topologies if _text(each[1].get("topology")) == wanted), default)
    return _leaves(*chosen), chosen is default


def _leaves(node: Node, topology: dict[str, Node]) -> list[Leaf] | None:
    # Slurm itself writes the kinds that a topology is not as empty mappings.
    kinds = [kind for kind in _KINDS if _mapping(topology.get(kind))]
    flat = topology.get("flat")
    if (flat.value or not kinds) if isinstance(flat, MappingNode) else _flag(flat):
        kinds.append("flat")
    if len(kinds) != 1:
        has = " and ".join(kinds) or ", ".join(topology)[:60] or "nothing"
        raise _error(node, f"a topology needs exactly one of {', '.join(_KINDS)} and flat, but this has {has}")
    return None if kinds == ["flat"] else list(_parts(topology[kinds[0]], *_KINDS[kinds[0]]))


def _parts(kind: Node, list_key: str, name_key: str, other_keys: set[str]) -> Iterator[Leaf]:
    for node in _items(_mapping(kind).get(list_key)):
        part = _mapping(node)
        if not (name := _text(part.get(name_key))):
            raise _error(node, f"this entry of {list_key} has no name: give it '{name_key}: NAME'")
        # Beside nodes it may be a later Slurm's key. Without, a slip would lose hosts in silence.
        if "nodes" not in part and (unknown := part.keys() - other_keys - {name_key}):
            raise _error(node, f"{min(unknown)[:60]} is not a key of an entry of {list_key}")
        for holder in (part, *map(_mapping, _items(part.get("regions")))):
            if hosts := holder.get("nodes"):
                yield hosts.start_mark.line + 1, name, _text(hosts)


def _compose(text: str) -> Node | None:
    """With libyaml, as Slurm. The events are checked first, since building the tree recurses."""
    try:
        depth = 0
        for count, event in enumerate(yaml.parse(text, yaml.CSafeLoader)):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if isinstance(event, yaml.AliasEvent):
                raise _error(event, "Slurm takes no YAML alias: write the value out")
            if depth > _DEEPEST:
                raise _error(event, f"the file is past the limit of {_DEEPEST} levels")
            if count > MOST_VALUES:
                raise _error(event, f"the file is past the limit of {MOST_VALUES:,} values")
        root: Node | None = yaml.compose(text, yaml.CSafeLoader)
    except yaml.YAMLError as error:
        raise UsageError(
            f"it is not YAML: {' '.join(str(error).split())}".replace('"<unicode string>", ', "")
        ) from error
    return root


def _is_null(node: Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def _items(node: Node | None) -> list[Node]:
    if node is None or _is_null(node):
        return []
    if not isinstance(node, SequenceNode):
        raise _error(node, "a list must stand here, with '- ' before each entry")
    return list(node.value)


def _mapping(node: Node | None) -> dict[str, Node]:
    if node is None or _is_null(node):
        return {}
    if not isinstance(node, MappingNode):
        raise _error(node, "keys must stand here, each as 'key: value'")
    fields: dict[str, Node] = {}
    for key, value in node.value:
        if _text(key) in fields:
            raise _error(key, f"{_text(key)[:60]} is given twice")
        fields[_text(key)] = value
    return fields


def _text(node: Node | None) -> str:
    if node is None or _is_null(node):
        return ""
    if not isinstance(node, ScalarNode):
        raise _error(node, "one value must stand here, such as a name or the host list node[0-7],login")
    return str(node.value)


def _flag(node: Node | None) -> bool:
    word = _text(node).lower()
    if node and word not in _TRUE + _FALSE:
        raise _error(node, f"{word[:60]!r} is not true or false")
    return word in _TRUE


def _error(place: Node | yaml.Event, cause: str) -> UsageError:
    assert place.start_mark
    return UsageError(f"line {place.start_mark.line + 1}: {cause}")
