from typing import get_args

import msgspec
import pytest

from collbench.core.cases import Case
from collbench.runtime import protocol
from support.records import handshake, row

KINDS = sorted({*get_args(protocol.Command), *get_args(protocol.FromSupervisor)}, key=str)


def parts(node, seen):
    """Every type that a message can hold, at any depth."""
    if isinstance(node, tuple):
        for each in node:
            yield from parts(each, seen)
    elif isinstance(node, msgspec.inspect.Type | msgspec.inspect.Field) and id(node) not in seen:
        seen.add(id(node))
        yield node
        yield from parts(msgspec.structs.astuple(node), seen)


def holds_any(kind):
    return any(isinstance(each, msgspec.inspect.AnyType) for each in parts(msgspec.inspect.type_info(kind), set()))


def test_nothing_untyped_crosses_the_protocol():
    assert [kind for kind in KINDS if holds_any(kind)] == []
    assert holds_any(list[dict[str, dict]])


def test_every_message_has_a_direction():
    assert set(protocol.Message.__subclasses__()) - set(KINDS) == {protocol.Lost}


@pytest.mark.parametrize(
    ("decode", "message"),
    [
        (protocol.decode_from_supervisor, handshake(3, 8, "h\udcff\n", devices=2)),
        (protocol.decode_reply, protocol.Measured(row(shape={"a": True, "b": 1, "c": 1.0}, samples_us=[0.1 + 0.2]))),
        (protocol.decode_task, protocol.Measure(Case("alltoallv", "int8", 2**40, skew=0.5), 0, True)),
    ],
)
def test_a_message_arrives_as_it_was_sent(decode, message):
    line = protocol.encode(message)
    assert line.count(b"\n") == 1
    assert repr(decode(line)) == repr(message)
