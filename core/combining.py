"""Makes one measurement of what each rank of a group found, by the rule that each field declares."""

from collections.abc import Sequence
from operator import attrgetter

import msgspec

from collbench.core.records import ROLES, Measurement
from collbench.core.roles import Combine

Figures = tuple[object, ...]  # one rank's values of the fields that combine

_RULES = {name: role.rule for name, roles in ROLES.items() for role in roles if isinstance(role, Combine)}
_TYPES = tuple(ROLES[name][0] for name in _RULES)

figures_of = attrgetter(*_RULES)
# By position and in binary, since a leader gets these from every rank of its group.
decode_figures = msgspec.msgpack.Decoder(tuple[_TYPES]).decode  # type: ignore[valid-type]


def encode_figures(row: Measurement) -> bytes:
    return msgspec.msgpack.encode(figures_of(row))


def combine(row: Measurement, ranks: Sequence[Figures]) -> None:
    for (name, rule), values in zip(_RULES.items(), zip(*ranks, strict=True), strict=True):
        known = [value for value in values if value is not None]
        setattr(row, name, rule(known) if known else None)
