"""JSON messages, one to a line, between rank 0, supervisors and workers."""

import asyncio
import json
from typing import Any

Message = dict[str, Any]

LONGEST_MESSAGE_BYTES = 256 * 2**20
# How long a living supervisor may take to answer, or a killed worker to go.
GRACE_SECONDS = 5.0


def encode(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def open(cls, **where: Any) -> "Channel":
        return cls(*await asyncio.open_connection(limit=LONGEST_MESSAGE_BYTES, **where))

    @property
    def peer_host(self) -> str:
        return str(self._writer.get_extra_info("peername")[0])

    def send(self, message: Message) -> None:
        """Never waits, so a frozen peer cannot freeze the sender."""
        if not self._writer.is_closing():
            self._writer.write(encode(message))

    async def receive(self) -> Message | None:
        """None once the peer has gone, or is not one of ours."""
        try:
            message = json.loads(await self._reader.readline())
        except (OSError, ValueError):
            return None
        return message if isinstance(message, dict) else None

    def close(self) -> None:
        self._writer.close()
