"""One rank's supervisor: it runs rank 0's requests, and outlives any worker."""

import asyncio
import os
from collections.abc import Callable
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from collbench.core.errors import CollbenchError
from collbench.core.privacy import redact
from collbench.runtime.connection import Channel, Message
from collbench.runtime.mps import MpsDaemon
from collbench.runtime.scratch import Scratch
from collbench.runtime.worker_process import Serve, Worker

_MOST_DEBUG_LINES = 200_000
_LOG_CHECK_SECONDS = 1.0


class Supervisor:
    def __init__(self, rank: int, serve: Serve, read_log: Callable[[Path], Message]) -> None:
        """`read_log` finds the library's last `warning` in a worker's folder, and whether the library is `broken`."""
        self._rank, self._serve, self._read_log = rank, serve, read_log
        self._folder: Scratch | None = None
        self._worker: Worker | None = None
        self._task: asyncio.Task[None] | None = None
        self._mps = MpsDaemon()

    def pass_on_signal(self, number: int) -> None:
        self._channel.send({"signal": number})

    async def perform_first(self, task: Message, what: str, timeout_seconds: float) -> Any:
        """A task from before rank 0 is found, for the worker that will go on to serve it."""
        try:
            reply = await asyncio.wait_for(self._reply_to(task), timeout_seconds)
        except asyncio.TimeoutError:
            reply = {"error": f"it took more than {timeout_seconds:g} s"}
        if "value" not in reply:
            await self.close()
            raise CollbenchError(f"{what} failed: {reply.get('error') or 'its process ' + reply['died']}")
        return reply["value"]

    async def run(self, channel: Channel, silence_seconds: float | None) -> int:
        """Serves until rank 0 publishes the exit code."""
        self._channel = channel
        try:
            while (request := await self._next_request(silence_seconds))["do"] != "exit":
                await self._handle(request)
            return int(request["code"])
        finally:
            await self.close()
            channel.close()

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

    async def _next_request(self, silence_seconds: float | None) -> Message:
        try:
            request = await asyncio.wait_for(self._channel.receive(), silence_seconds)
        except asyncio.TimeoutError:
            raise CollbenchError(f"rank {self._rank}: rank 0 has been silent for {silence_seconds:g} s") from None
        if request is None:
            raise CollbenchError(f"rank {self._rank}: lost rank 0, which died or gave this rank up")
        return request

    async def _handle(self, request: Message) -> None:
        match request["do"]:
            case "perform":
                self._task = asyncio.create_task(self._perform(request))
            case "probe":
                self._answer(request, self._worker.state() if self._worker else {})
            case "read_log":
                self._answer(request, self._read_log(self._scratch))
            case "stop":
                await self._kill_worker()
                self._answer(request, {"files": self._take_files(request["keep_files"])})
            case "start_mps":
                self._answer(request, {"folder": await self._mps.start()})
            case "stop_mps":
                await self._mps.stop()
                self._answer(request, {})

    async def _perform(self, request: Message) -> None:
        task = request["task"]
        if "rank_0_host" in task:  # only this end knows the address at which it reaches rank 0
            task["rank_0_host"] = self._channel.peer_host
        watch = asyncio.create_task(self._watch_log(request))
        try:
            self._answer(request, await self._reply_to(task))
        finally:
            watch.cancel()

    async def _watch_log(self, request: Message) -> None:
        """Answers for a worker that a network error has left waiting on its device."""
        while True:
            await asyncio.sleep(_LOG_CHECK_SECONDS)
            if (found := self._read_log(self._scratch))["broken"]:
                self._answer(request, {"error": found["warning"] or "a network error", "remote": True})
                return

    async def _reply_to(self, task: Message) -> Message:
        try:
            self._worker = self._worker or Worker(self._rank, self._serve, self._scratch)
            return await self._worker.perform(task)
        except OSError as error:
            return {"died": f"could not be started: {error}"}

    def _answer(self, request: Message, reply: Message) -> None:
        self._channel.send({"id": request["id"], **reply})

    async def _kill_worker(self) -> None:
        if self._task:
            self._task.cancel()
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
