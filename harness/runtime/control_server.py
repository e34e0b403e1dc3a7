"""Rank 0's connections to every supervisor."""

import asyncio
import itertools
import socket
from collections.abc import Callable
from contextlib import suppress

from collbench.core.errors import UsageError
from collbench.core.grouping import grouped
from collbench.core.naming import name_ranks
from collbench.runtime.connection import GRACE_SECONDS, LONGEST_MESSAGE_BYTES, Channel, Message

HEARTBEAT_SECONDS = 3.0


class Hub:
    def __init__(self, world: int, job: str, version: str, on_signal: Callable[[int], None]) -> None:
        self.world = world
        self.greetings: dict[int, Message] = {}
        self.hosts: dict[int, str] = {}
        self.lost: dict[int, str] = {}  # rank -> why it is out of the run
        self._job, self._version, self._on_signal = job, version, on_signal
        self._channels: dict[int, Channel] = {}
        self._awaited: dict[int, dict[int, asyncio.Future[Message]]] = {}
        self._ids = itertools.count()
        self._joined = asyncio.Event()
        self._conflict: str | None = None
        self._exit_code: int | None = None

    async def listen(self, listener: socket.socket) -> None:
        self._server = await asyncio.start_server(
            self._accept, sock=listener, limit=LONGEST_MESSAGE_BYTES, backlog=socket.SOMAXCONN
        )
        self._heart = asyncio.create_task(self._enter_call())

    async def gather(self, timeout_seconds: float) -> None:
        """Waits for the ranks to join. Those that do not are lost."""
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._joined.wait(), timeout_seconds)
        if self._conflict:
            raise UsageError(self._conflict)
        for rank in range(self.world):
            if rank not in self.greetings:
                self.lost[rank] = f"never joined within {timeout_seconds:g} s"

    def name_the_absent(self, host_list: str | None) -> None:
        """Ranks that no sibling spoke for are on the launch's hosts from which nobody came."""
        unnamed = [rank for rank in self.lost if rank not in self.hosts]
        if unnamed and host_list:
            from ClusterShell.NodeSet import NodeSet

            silent = NodeSet(host_list) - NodeSet.fromlist(set(self.hosts.values()))
            for rank in unnamed:
                if len(silent) == 1:
                    self.hosts[rank] = str(silent)
                elif silent:
                    self.lost[rank] += f" (no rank came from {silent})"

    def losses(self) -> list[str]:
        by_cause = grouped(self.lost, lambda rank: self.lost[rank])
        return [f"{name_ranks(ranks, self.hosts)} {why}" for why, ranks in by_cause.items()]

    def notify(self, rank: int, message: Message) -> None:
        """Expects no answer, so it reaches a lost rank too, should that wake."""
        if rank in self._channels:
            self._channels[rank].send({"id": None, **message})

    def request(self, rank: int, message: Message) -> "asyncio.Future[Message]":
        """The answer is {"lost": why} if the supervisor goes first."""
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        if rank in self.lost:
            answer.set_result({"lost": self.lost[rank]})
        else:
            number = next(self._ids)
            self._awaited[rank][number] = answer
            answer.add_done_callback(lambda _: self._awaited[rank].pop(number))
            self._channels[rank].send({"id": number, **message})
        return answer

    async def poll(self, ranks: list[int], message: Message, seconds: float = GRACE_SECONDS) -> dict[int, Message]:
        """Asks what any living supervisor answers at once, and gives up those that do not."""
        answers = {rank: self.request(rank, message) for rank in ranks}
        if answers:
            await asyncio.wait(answers.values(), timeout=seconds)
        for rank, answer in answers.items():
            if not answer.done():
                self.give_up(rank, "stopped answering: its process or its host is frozen, or cut off")
        return {rank: answer.result() for rank, answer in answers.items()}

    def give_up(self, rank: int, why: str) -> None:
        """The rank gets no more work, but still hears the exit code."""
        self.lost.setdefault(rank, why)
        for answer in self._awaited[rank].values():
            if not answer.done():
                answer.set_result({"lost": why})

    async def close(self, exit_code: int) -> None:
        self._exit_code = exit_code
        for channel in self._channels.values():
            channel.send({"do": "exit", "code": exit_code})
        # A supervisor acknowledges by hanging up.
        deadline = asyncio.get_running_loop().time() + GRACE_SECONDS
        while self._channels.keys() - self.lost.keys() and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.002)
        self._heart.cancel()
        self._server.close()

    async def _enter_call(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            for channel in self._channels.values():
                channel.send({"do": "nothing"})

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        channel = Channel(reader, writer)
        greeting = await channel.receive()
        if greeting and greeting.get("job") == self._job:
            skip_reason = self._refusal(greeting)
            channel.send({"job": self._job, "refusal": skip_reason})
            if skip_reason is None:
                await self._attend(greeting, channel)
        channel.close()

    def _refusal(self, greeting: Message) -> str | None:
        rank, host = greeting["rank"], greeting["host"]
        if rank in self.lost or self._exit_code is not None:
            return f"rank {rank} came too late to join the run"
        if greeting["world"] != self.world:
            conflict = f"rank {rank} on {host} has a world of {greeting['world']}, and rank 0 one of {self.world}"
        elif greeting["version"] != self._version:
            conflict = f"rank {rank} on {host} runs collbench {greeting['version']}, and rank 0 runs {self._version}"
        elif rank in self.greetings:
            conflict = f"two processes claim to be rank {rank}, on {self.hosts[rank]} and on {host}"
        else:
            return None
        self._conflict = conflict
        self._joined.set()
        return conflict

    async def _attend(self, greeting: Message, channel: Channel) -> None:
        rank = greeting["rank"]
        self.greetings[rank], self._channels[rank], self._awaited[rank] = greeting, channel, {}
        self.hosts |= dict.fromkeys((rank, *greeting["siblings"]), greeting["host"])
        if len(self.greetings) == self.world:
            self._joined.set()
        while message := await channel.receive():
            if "signal" in message:
                self._on_signal(message["signal"])
            elif (answer := self._awaited[rank].get(message.pop("id"))) and not answer.done():
                answer.set_result(message)
        del self._channels[rank]
        if self._exit_code is None:
            self.give_up(rank, "was killed, or its host went down")
