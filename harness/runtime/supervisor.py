"""One rank's supervisor: it passes the coordinator's tasks to its worker, and outlives any worker."""

import asyncio
import os
from collections.abc import Callable
from itertools import groupby, islice
from pathlib import Path

from collbench.backends.base import Backend
from collbench.core.errors import CollbenchError
from collbench.core.privacy import redact
from collbench.launchers.listeners import Address
from collbench.launchers.rendezvous import THROUGH_MPI
from collbench.runtime.control_client import ControlClient
from collbench.runtime.mps import MpsDaemon
from collbench.runtime.protocol import (
    Command,
    Died,
    Exit,
    Failed,
    FindRank0,
    FromSupervisor,
    KeepAlive,
    MpsState,
    OpenDevice,
    Rank0Found,
    ReadState,
    StartMps,
    StopMps,
    StopWorker,
    Task,
    Welcome,
    WorkerState,
    WorkerStopped,
)
from collbench.runtime.scratch import Scratch
from collbench.runtime.worker_process import Serve, WorkerProcess

_MOST_DEBUG_LINES = 200_000


class Supervisor:
    def __init__(self, rank: int, serve: Serve, backend: Backend) -> None:
        self._rank, self._serve, self._backend = rank, serve, backend
        self._folder: Scratch | None = None
        self._worker: WorkerProcess | None = None
        self._mps = MpsDaemon()
        self._report: Callable[[FromSupervisor], None] = lambda message: None

    async def find_rank_0(self, task: FindRank0, timeout_seconds: float) -> list[Address]:
        """Through the worker that will go on to serve the run."""
        reports: asyncio.Queue[FromSupervisor] = asyncio.Queue()
        self._report = reports.put_nowait
        await self._pass_on(task)
        try:
            report = await asyncio.wait_for(reports.get(), timeout_seconds)
        except TimeoutError:
            report = Failed(f"it took more than {timeout_seconds:g} s")
        if isinstance(report, Rank0Found):
            return report.addresses
        await self.close()
        assert isinstance(report, Failed | Died)
        why = report.error if isinstance(report, Failed) else f"its process {report.how}"
        raise CollbenchError(f"{THROUGH_MPI} failed: {why}")

    async def run(
        self, client: ControlClient, silence_seconds: float | None, on_keep_alive: Callable[[], None]
    ) -> Exit:
        """Serves until the coordinator gives the exit code."""
        self._report = client.connection.send
        try:
            while True:
                match command := await self._next_command(client, silence_seconds):
                    case Exit():
                        return command
                    case KeepAlive() | Welcome():
                        on_keep_alive()
                    case ReadState():
                        self._report(self._worker.state() if self._worker else WorkerState())
                    case StopWorker():
                        await self._kill_worker()
                        self._report(WorkerStopped(self._take_files(command.keep_files)))
                    case StartMps():
                        self._report(MpsState(await self._mps.start()))
                    case StopMps():
                        await self._mps.stop()
                        self._report(MpsState())
                    case OpenDevice():
                        command.store_host = client.connection.peer_host
                        await self._pass_on(command)
                    case _:
                        await self._pass_on(command)
        finally:
            await self.close()
            client.connection.close()

    async def close(self) -> None:
        await self._kill_worker()
        await self._mps.stop()
        if self._folder:
            self._folder.remove()
            self._folder = None

    @property
    def _scratch(self) -> Path:
        self._folder = self._folder or Scratch()
        return self._folder.path

    async def _next_command(self, client: ControlClient, silence_seconds: float | None) -> Command:
        try:
            command = await client.receive(silence_seconds)
        except TimeoutError:
            raise CollbenchError(f"rank {self._rank}: rank 0 has been silent for {silence_seconds:g} s") from None
        if command is None:
            raise CollbenchError(f"rank {self._rank}: lost rank 0, which died or gave this rank up")
        return command

    async def _pass_on(self, task: Task) -> None:
        try:
            if self._worker is None:
                worker = WorkerProcess(
                    self._rank, self._serve, self._scratch, self._backend.read_log, lambda reply: self._report(reply)
                )
                self._worker = await worker.connect()
            self._worker.send(task)
        except OSError as error:
            self._report(Died(f"could not be started: {error}"))

    async def _kill_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            await worker.kill()

    def _take_files(self, keep: bool) -> dict[str, str]:
        files = {}
        for path in self._scratch.iterdir():
            if keep:
                with path.open(errors="replace") as file:
                    # NCCL repeats a line for every timed call.
                    lines = islice((line for line, _ in groupby(file)), _MOST_DEBUG_LINES)
                    files[path.name] = redact("".join(lines), os.environ)
            path.unlink()
        return files
