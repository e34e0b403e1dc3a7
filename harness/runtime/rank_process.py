"""The event loop of a launched process: its supervisors, its signals, and on rank 0 the coordinator."""

import asyncio
import secrets
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

from collbench import __version__
from collbench.backends.catalog import BACKENDS
from collbench.core.errors import CollbenchError
from collbench.core.records import RunInfo
from collbench.core.terminal import tell
from collbench.launchers.identity import Identity
from collbench.launchers.listeners import LOOPBACK, Address
from collbench.launchers.processes import INTERRUPTS
from collbench.runtime import control_client
from collbench.runtime.coordinator import Coordinator
from collbench.runtime.job import Job
from collbench.runtime.probe import RankProbe
from collbench.runtime.protocol import Exit, FindRank0, Handshake, Interrupted
from collbench.runtime.supervisor import Supervisor

_CLAIM_SECONDS = 2


class RankProcess:
    """Holds a supervisor for each rank that this process stands for."""

    def __init__(self, job: Job, probe: RankProbe, ranks: list[Identity], on_keep_alive: Callable[[], None]) -> None:
        from collbench.runtime.worker import serve

        self._job, self._probe, self._ranks, self._on_keep_alive = job, probe, ranks, on_keep_alive
        self._supervisors = {
            identity.rank: Supervisor(identity.rank, serve, BACKENDS[probe.backend]) for identity in ranks
        }
        self._name = secrets.token_hex(8)
        self._on_signal: Callable[[int], object]

    async def find_rank_0(self, identity: Identity, offer: list[Address], seconds: float) -> list[Address]:
        task = FindRank0(self._probe.backend, identity.world, offer)
        return await self._supervisors[identity.rank].find_rank_0(task, seconds)

    async def claim_rank_0(self, address: Address) -> None:
        """Tells the job that holds this one's port, which may have taken some of its ranks."""
        with suppress(CollbenchError):
            await control_client.try_to_join(address, self._handshake(self._ranks[0]), _CLAIM_SECONDS)

    async def run_as_rank_0(self, listener: socket.socket, info: RunInfo) -> Exit:
        silence_seconds = None if len(self._ranks) == info.world else self._job.options.silence_seconds
        coordinator = Coordinator(self._ranks[0], self._job, info, silence_seconds)
        self._on_signal = coordinator.interrupt
        self._catch_signals()
        await coordinator.server.listen(listener)
        address = LOOPBACK, listener.getsockname()[1]
        supervisors = [asyncio.create_task(self._supervise(each, [address], None)) for each in self._ranks]
        outcome = await coordinator.run()
        for supervisor in supervisors:
            supervisor.cancel()
        await asyncio.wait(supervisors)
        return outcome

    async def run_as_other_rank(self, addresses: list[Address]) -> Exit:
        async def supervise_all() -> Exit:
            seconds = self._job.options.silence_seconds
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._supervise(each, addresses, seconds)) for each in self._ranks]
            return max((task.result() for task in tasks), key=lambda outcome: outcome.code)

        supervising = asyncio.create_task(supervise_all())
        signals: list[int] = []

        def stop_joining(number: int) -> None:
            signals.append(number)
            supervising.cancel()

        self._on_signal = stop_joining
        self._catch_signals()
        await asyncio.wait([supervising])
        return Exit(128 + signals[0]) if supervising.cancelled() else supervising.result()

    async def _supervise(self, identity: Identity, addresses: list[Address], silence_seconds: float | None) -> Exit:
        supervisor = self._supervisors[identity.rank]
        try:
            seconds = identity.join_seconds or self._job.options.setup_seconds
            client = await control_client.join(addresses, self._handshake(identity), seconds)
            if self._ranks[0].rank != 0:
                self._on_signal = lambda number: client.connection.send(Interrupted(number))
            return await supervisor.run(client, silence_seconds, self._on_keep_alive)
        except CollbenchError as error:
            tell(f"Error: {error}")
            return Exit(error.exit_code, str(error))
        finally:
            await supervisor.close()

    def _handshake(self, identity: Identity) -> Handshake:
        return Handshake(
            job=identity.job,
            version=__version__,
            process=self._name,
            rank=identity.rank,
            world=identity.world,
            host=identity.host,
            local_rank=identity.local_rank,
            siblings=identity.siblings,
            probe=self._probe,
        )

    def _catch_signals(self) -> None:
        for number in INTERRUPTS:
            if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:  # as nohup leaves it
                asyncio.get_running_loop().add_signal_handler(number, lambda caught: self._on_signal(caught), number)
