"""The event loop of a launched process: its supervisors, its signals, and on rank 0 the conductor."""

import asyncio
import os
import signal
import socket
from dataclasses import asdict

from collbench import __version__
from collbench.backends.discovery import Survey
from collbench.backends.nccl import log as nccl_log
from collbench.core.errors import CollbenchError
from collbench.core.records import RunInfo
from collbench.core.terminal import tell
from collbench.launchers import rendezvous
from collbench.launchers.identity import Identity
from collbench.launchers.listeners import LOOPBACK, Address
from collbench.launchers.processes import INTERRUPTS
from collbench.plans.benchmark import Mission
from collbench.runtime.control_server import HEARTBEAT_SECONDS
from collbench.runtime.coordinator import Conductor
from collbench.runtime.options import JobOptions
from collbench.runtime.supervisor import Supervisor


class Process:
    """Holds one supervisor under a launcher, and all of them when alone."""

    def __init__(self, options: JobOptions, found: Survey, ranks: list[Identity]) -> None:
        from collbench.runtime.worker import serve

        self._options, self._found, self._ranks = options, found, ranks
        self._supervisors = {identity.rank: Supervisor(identity.rank, serve, nccl_log.trouble) for identity in ranks}
        self.addresses: list[Address] = []
        self._conductor: Conductor | None = None
        self._supervisor: Supervisor | None = None

    def find_rank_0(
        self, loop: asyncio.AbstractEventLoop, identity: Identity, offer: list[Address], seconds: float
    ) -> list[Address]:
        task = {"do": "find_rank_0", "backend": self._found.backend, "world": identity.world, "offer": offer}
        asking = self._supervisors[identity.rank].perform_first(task, rendezvous.THROUGH_MPI, seconds)
        return [(host, port) for host, port in loop.run_until_complete(asking)]

    async def run(self, listener: socket.socket | None, mission: Mission, info: RunInfo) -> int:
        ranks = self._ranks
        for number in INTERRUPTS:
            if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:  # as nohup leaves it
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        if listener is None:
            # Long enough for rank 0 to miss several heartbeats while it writes its results.
            return await self._supervise(ranks[0], max(self._options.timeout_seconds, 4 * HEARTBEAT_SECONDS))
        self._conductor = Conductor(ranks[0], self._options, mission, info)
        await self._conductor.hub.listen(listener)
        self.addresses = [(LOOPBACK, listener.getsockname()[1])]
        supervisors = [asyncio.create_task(self._supervise(rank, None)) for rank in ranks]
        code = await self._conductor.conduct()
        for supervisor in supervisors:
            supervisor.cancel()
        await asyncio.wait(supervisors)
        return code

    async def _supervise(self, identity: Identity, silence_seconds: float | None) -> int:
        supervisor = self._supervisors[identity.rank]
        greeting = {
            "job": identity.job,
            "version": __version__,
            "rank": identity.rank,
            "world": identity.world,
            "host": identity.host,
            "machine": socket.gethostname(),  # the same for ranks that only pose as different hosts
            "local_rank": identity.local_rank,
            "siblings": identity.siblings,
            "survey": asdict(self._found),
            "visible": os.environ.get("CUDA_VISIBLE_DEVICES"),
        }
        try:
            channel = await rendezvous.join(self.addresses, greeting, self._options.setup_seconds)
            self._supervisor = supervisor
            return await supervisor.run(channel, silence_seconds)
        except CollbenchError as error:
            await supervisor.close()
            tell(f"Error: {error}")
            return error.exit_code

    def _on_signal(self, number: int) -> None:
        if self._conductor:
            self._conductor.interrupt(number)
        elif self._supervisor:
            self._supervisor.pass_on_signal(number)
        else:
            os._exit(128 + number)
