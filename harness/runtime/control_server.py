"""The coordinator's connections to every supervisor."""

import asyncio
import socket
import time
from collections.abc import Callable, Iterable
from functools import partial

from collbench import __version__
from collbench.core.errors import CollbenchError, UsageError
from collbench.core.grouping import grouped
from collbench.core.naming import name_ranks
from collbench.launchers.identity import Identity
from collbench.runtime.connection import GRACE_SECONDS, Connection, happens
from collbench.runtime.options import KEEP_ALIVE_SECONDS
from collbench.runtime.protocol import (
    Answer,
    Command,
    Exit,
    FromSupervisor,
    Handshake,
    Interrupted,
    KeepAlive,
    Lost,
    Reply,
    Trouble,
    Welcome,
    decode_from_supervisor,
    encode,
)


class ControlServer:
    def __init__(
        self,
        identity: Identity,
        silence_seconds: float | None,
        on_signal: Callable[[int], None],
        on_error: Callable[[CollbenchError], None],
    ) -> None:
        """The supervisors leave after `silence_seconds` without a word. `on_error` hears what must end the run."""
        self.world = identity.world
        self.handshakes: dict[int, Handshake] = {}
        self.hosts: dict[int, str] = {}
        self.lost: dict[int, str] = {}  # rank -> why it is out of the run
        self.on_worker_message: Callable[[int, Reply | Trouble], None] = lambda rank, message: None
        # Once the results are whole, it is no fault of the run's if printing them takes long.
        self.watches_own_silence = True
        self._identity, self._silence_seconds = identity, silence_seconds
        self._on_signal, self._on_error = on_signal, on_error
        self._connections: dict[int, Connection[FromSupervisor]] = {}
        self._all_joined, self._all_answered = asyncio.Event(), asyncio.Event()
        self._unanswered: set[int] = set()
        self._answers: dict[int, Answer] = {}
        self._expected: type | None = None
        self._last_keep_alive = time.monotonic()
        self._closing = False

    async def listen(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(self._accept, sock=listener, backlog=socket.SOMAXCONN)
        self._keeping_alive = asyncio.create_task(self._keep_alive())

    async def wait_for_ranks(self, timeout_seconds: float) -> None:
        """Those that do not join are lost."""
        timeout_seconds = self._identity.join_seconds or timeout_seconds
        await happens(self._all_joined, timeout_seconds)
        for rank in range(self.world):
            if rank not in self.handshakes:
                self.lost[rank] = f"never joined within {timeout_seconds:g} s"
        self._name_the_absent()

    def losses(self) -> list[str]:
        by_cause = grouped(self.lost, lambda rank: self.lost[rank])
        return [f"{name_ranks(ranks, self.hosts)} {why}" for why, ranks in by_cause.items()]

    def send(self, ranks: Iterable[int], command: Command) -> None:
        """It reaches a lost rank too, should that wake."""
        line = encode(command)
        for rank in ranks:
            if connection := self._connections.get(rank):
                connection.send_encoded(line)

    async def ask[Expected: Answer](
        self, ranks: Iterable[int], command: Command, expected: type[Expected], seconds: float = GRACE_SECONDS
    ) -> dict[int, Expected]:
        """Asks what any living supervisor answers at once, and gives up those that do not. One question at a time."""
        self._unanswered, self._answers, self._expected = set(ranks) - self.lost.keys(), {}, expected
        self._all_answered.clear()
        self.send(sorted(self._unanswered), command)
        if self._unanswered:
            await happens(self._all_answered, seconds)
        for rank in sorted(self._unanswered):
            self.give_up(rank, "stopped answering: its process or its host is frozen, or cut off", frozen=True)
        return {rank: answer for rank, answer in self._answers.items() if isinstance(answer, expected)}

    def give_up(self, rank: int, why: str, frozen: bool = False) -> None:
        """The rank gets no more work, but still hears the exit code."""
        self._note_answer(rank)
        if rank not in self.lost and not self._was_silent():
            self.lost[rank] = why
            self.on_worker_message(rank, Lost(why, frozen))

    async def close(self, outcome: Exit, seconds: float) -> None:
        self._closing = True
        self.send(self._connections, outcome)
        # A supervisor acknowledges by hanging up.
        deadline = time.monotonic() + seconds
        while self._connections.keys() - self.lost.keys() and time.monotonic() < deadline:
            await asyncio.sleep(0.002)
        self._keeping_alive.cancel()
        self._server.close()

    async def _keep_alive(self) -> None:
        while not self._was_silent():
            self._last_keep_alive = time.monotonic()
            self.send(self._connections, KeepAlive())
            await asyncio.sleep(KEEP_ALIVE_SECONDS)

    def _was_silent(self) -> bool:
        """If this process was stopped for so long that the others left, their going is no fault of theirs."""
        limit = self.watches_own_silence and self._silence_seconds
        if limit and time.monotonic() - self._last_keep_alive >= limit:
            self._on_error(CollbenchError(f"rank 0 was frozen for over {limit:g} s, so the others left"))
            return True
        return False

    def _name_the_absent(self) -> None:
        """Ranks that no sibling spoke for are on the launch's hosts from which nobody came."""
        unnamed = [rank for rank in self.lost if rank not in self.hosts]
        if unnamed and self._identity.host_list:
            from ClusterShell.NodeSet import NodeSet

            silent = NodeSet(self._identity.host_list) - NodeSet.fromlist(set(self.hosts.values()))
            for rank in unnamed:
                if len(silent) == 1:
                    self.hosts[rank] = str(silent)
                elif silent:
                    self.lost[rank] += f" (no rank came from {silent})"

    def _accept(self) -> Connection[FromSupervisor]:
        connection: Connection[FromSupervisor] = Connection(
            decode_from_supervisor, lambda first: self._greet(connection, first)
        )
        return connection

    def _greet(self, connection: Connection[FromSupervisor], first: FromSupervisor | None) -> None:
        # Once this run is closing, the rank may have come for the next one, and must try again.
        if not isinstance(first, Handshake) or first.job != self._identity.job or self._closing:
            connection.close()
            return
        rank, rejection = first.rank, self._conflict(first)
        if rejection:
            self._on_error(UsageError(rejection))
        elif rank in self.handshakes or rank in self.lost:
            rejection = f"rank {rank} came too late to join the run"
        connection.send(Welcome(first.job, rejection))
        if rejection:
            connection.close()
            return
        self.handshakes[rank], self._connections[rank] = first, connection
        for sibling in first.siblings:
            self.hosts.setdefault(sibling, first.host)
        self.hosts[rank] = first.host
        connection.on_message = partial(self._hear, rank)
        if len(self.handshakes) == self.world:
            self._all_joined.set()

    def _conflict(self, new: Handshake) -> str | None:
        """Two jobs on one port may have mixed their ranks already, so this fails the run whenever it shows."""
        if new.world != self.world:
            worlds = f"rank {new.rank} on {new.host} has a world of {new.world}, and rank 0 one of {self.world}"
            if self._identity.launcher != "kubernetes":
                return worlds
            return f"{worlds}: {new.probe.device.problem or f'its pod sees {new.probe.device.devices} devices'}"
        if new.version != __version__:
            return f"rank {new.rank} on {new.host} runs collbench {new.version}, and rank 0 runs {__version__}"
        if (old := self.handshakes.get(new.rank)) and old.process != new.process:
            return (
                f"two processes claim to be rank {new.rank}, on {old.host} and on {new.host}. "
                "If they are of two jobs, give each job its own MASTER_PORT"
            )
        return None

    def _hear(self, rank: int, message: FromSupervisor | None) -> None:
        if isinstance(message, Interrupted):
            self._on_signal(message.signal)
        elif isinstance(message, Answer):
            if rank in self._unanswered and type(message) is self._expected:
                self._answers[rank] = message
                self._note_answer(rank)
        elif message is None:
            error = self._connections.pop(rank).error
            if not self._closing:
                self.give_up(rank, f"sent {error}" if error else "was killed, or its host went down")
        elif rank not in self.lost and not isinstance(message, Handshake):
            self.on_worker_message(rank, message)

    def _note_answer(self, rank: int) -> None:
        self._unanswered.discard(rank)
        if not self._unanswered:
            self._all_answered.set()
