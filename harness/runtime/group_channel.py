"""Messages inside a group. They travel through its own communicator, so they cost the coordinator nothing."""

import struct
import zlib

import torch

from collbench.backends.comm import Comm
from collbench.core.errors import CollbenchError
from collbench.core.units import rounded_up
from collbench.measure.heartbeat import Heartbeat

_HEADER = struct.Struct("II")  # the length, and a checksum: the path under test may spoil what it carries


class GroupChannel:
    """It uses only all-reduces of integers, which every algorithm that a user may have chosen can run."""

    def __init__(self, comm: Comm, heartbeat: Heartbeat) -> None:
        self._comm, self._heartbeat = comm, heartbeat
        self.is_leader = comm.group_rank == 0

    def any(self, condition: bool) -> bool:
        try:
            return bool(self._max(int(condition)))
        except DamagedMessage:
            if condition:  # this rank knows the answer without the others
                return True
            raise

    def broadcast(self, message: bytes | None) -> bytes:
        """The leader's message."""
        (received,) = _unpacked(self._fill_slots(message, 0, 1), 1)
        return received

    def gather(self, message: bytes) -> list[bytes]:
        """Every rank's message on the leader, and none on the others."""
        slots = self._fill_slots(message, self._comm.group_rank, self._comm.size)
        return _unpacked(slots, self._comm.size) if self.is_leader else []

    def _max(self, number: int) -> int:
        self._heartbeat.enter_call()
        largest, check = self._comm.all_reduce_max([number, _check_value(number)])
        if largest < number or check != _check_value(largest):
            raise DamagedMessage
        return largest

    def _fill_slots(self, message: bytes | None, slot: int, slots: int) -> bytearray:
        """Each rank writes its own slot of a buffer of zeros, and the buffers are summed."""
        packed = b"" if message is None else _HEADER.pack(len(message), zlib.crc32(message)) + message
        width = self._max(rounded_up(len(packed), 4))
        buffer = bytearray(width * slots)
        buffer[slot * width : slot * width + len(packed)] = packed
        on_host = torch.frombuffer(buffer, dtype=torch.int32)
        words = on_host.to(self._comm.device.torch_device)
        self._heartbeat.enter_call()
        self._comm.all_reduce(words, "sum")
        on_host.copy_(words)
        return buffer


def _check_value(number: int) -> int:
    """It rises with the number, so the largest check value is that of the largest number."""
    return 1_000_003 * (number + 1)


def _unpacked(buffer: bytearray, slots: int) -> list[bytes]:
    data, messages = bytes(buffer), []
    for start in range(0, len(data), len(data) // slots):
        length, checksum = _HEADER.unpack_from(data, start)
        messages.append(data[start + _HEADER.size : start + _HEADER.size + length])
        if not 0 < length == len(messages[-1]) or zlib.crc32(messages[-1]) != checksum:
            raise DamagedMessage
    return messages


class DamagedMessage(CollbenchError):
    """The rank that sees it need not be the one at fault."""

    def __str__(self) -> str:
        return "a message between the group's ranks arrived with wrong data"
