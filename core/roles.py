"""What a measurement's field declares beside itself: whether it identifies a series, and how ranks' values combine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain
from typing import Any, get_args, get_type_hints


class Identifies(Enum):
    CURVE = auto()  # the rows of one sweep over sizes have it in common, on every group of an axis
    # It tells series apart, but may be absent or change by itself: a failed case has no timing method, and another
    # night's nodes may hold another device.
    CIRCUMSTANCE = auto()


@dataclass(frozen=True)
class Combine:
    """`rule` gets the ranks' values that are not None, in order. A field without one takes the first rank's."""

    rule: Callable[[Sequence[Any]], Any]


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def low_median(values: Sequence[float]) -> float:
    return sorted(values)[(len(values) - 1) // 2]


def union(values: Sequence[list[str]]) -> list[str] | None:
    return sorted(set(chain.from_iterable(values))) or None


def by_rank(values: Sequence[list[object]]) -> list[object] | None:
    """Each rank gives a list of its one value."""
    joined = list(chain.from_iterable(values))
    return joined if joined.count(None) < len(joined) else None


def declared(record: type) -> dict[str, tuple[object, ...]]:
    """Each field's type, and what it declares."""
    return {name: get_args(hint) for name, hint in get_type_hints(record, include_extras=True).items()}
