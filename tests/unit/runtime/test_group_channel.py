"""Messages inside a group, over a path that spoils data."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from collbench.measure.heartbeat import Heartbeat
from collbench.runtime.group_channel import DamagedMessage, GroupChannel


def channel(group_rank, all_reduce):
    def all_reduce_max(numbers):
        all_reduce(values := torch.tensor(numbers), "max")
        return values.tolist()

    device = SimpleNamespace(torch_device="cpu")
    comm = SimpleNamespace(group_rank=group_rank, size=2, device=device)
    comm.all_reduce, comm.all_reduce_max = all_reduce, all_reduce_max
    return GroupChannel(comm, Heartbeat())


def after_the_leader(say, spoil=lambda call, data: None):
    """The channel of a second rank, which gets what the leader sent in `say`."""
    sent = []
    say(channel(0, lambda values, redop: sent.append(values.clone())))
    calls = enumerate(sent)

    def receive(values, redop):
        call, theirs = next(calls)
        values.copy_(torch.maximum(values, theirs) if redop == "max" else values + theirs)
        spoil(call, values.view(torch.uint8))

    return channel(1, receive)


def flip(which_call, bit):
    def spoil(call, data):
        if call == which_call:
            data[bit // 8 % len(data)] ^= 1 << bit % 8

    return spoil


@given(st.binary(min_size=1, max_size=50))
def test_a_broadcast_arrives(message):
    assert after_the_leader(lambda leader: leader.broadcast(message)).broadcast(None) == message


@pytest.mark.parametrize("call", [0, 1])
def test_every_flipped_bit_and_a_lost_message_are_seen(call):
    for spoil in [*(flip(call, bit) for bit in range(128)), lambda each, data: each == call and data.zero_()]:
        with pytest.raises(DamagedMessage):
            after_the_leader(lambda leader: leader.broadcast(b"12345678"), spoil).broadcast(None)


@pytest.mark.parametrize("bit", [0, 9, 63, 64, 127])
def test_a_spoiled_flag_is_seen_unless_the_rank_knows_the_answer(bit):
    with pytest.raises(DamagedMessage):
        after_the_leader(lambda leader: leader.any(False), flip(0, bit)).any(False)
    assert after_the_leader(lambda leader: leader.any(False), flip(0, bit)).any(True)
