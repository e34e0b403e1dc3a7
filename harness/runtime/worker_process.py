"""A forked worker, from the inside and from its supervisor's side."""

import asyncio
import json
import mmap
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path

from collbench.core.privacy import redact
from collbench.launchers.processes import FORK, INTERRUPTS, describe_exit, die_with, set_name
from collbench.runtime.connection import GRACE_SECONDS, Channel, Message, encode

OUTPUT_FILE = "output.log"
_STOPPED_STATES = {"T": "was stopped", "t": "was stopped", "D": "was stuck in the kernel"}


class Heartbeat:
    """How many calls a worker has entered in its task, and when; readable even while it is frozen."""

    def __init__(self) -> None:
        self._cells = memoryview(mmap.mmap(-1, 24)).cast("q")

    def reset(self) -> None:
        self._cells[0], self._cells[1], self._cells[2] = 0, time.monotonic_ns(), False

    def restart_clock(self) -> None:
        """For a new task. The worker may still be inside a call that it made while it waited for that task."""
        self._cells[1] = time.monotonic_ns()

    def enter_call(self) -> None:
        """The worker enters a call, in which it may wait for its peers."""
        cells = self._cells
        cells[0], cells[1], cells[2] = cells[0] + 1, time.monotonic_ns(), True

    def leave_call(self) -> None:
        """Until its next beat the worker waits for nobody, so a stall is its own."""
        self._cells[2] = False

    def read(self) -> Message:
        calls, last, in_call = self._cells
        return {"calls": calls, "idle_seconds": (time.monotonic_ns() - last) / 1e9, "in_call": bool(in_call)}


class Port:
    """The worker's end."""

    def __init__(self, connection: socket.socket, heartbeat: Heartbeat, scratch: Path) -> None:
        self.heartbeat, self.scratch = heartbeat, scratch
        self._connection = connection
        self._lines = connection.makefile("rb")
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)

    def next_task(self) -> Message | None:
        line = self._lines.readline()
        self.heartbeat.reset()
        return json.loads(line) if line else None

    def task_is_waiting(self) -> bool:
        return bool(self._poller.poll(0))

    def reply(self, message: Message) -> None:
        self._connection.sendall(encode(message))


Serve = Callable[[Port], None]


class Worker:
    """The supervisor's end."""

    def __init__(self, rank: int, serve: Serve, scratch: Path) -> None:
        self._scratch = scratch
        self._heartbeat = Heartbeat()
        self._channel: Channel | None = None
        self._connection, theirs = socket.socketpair()
        port = Port(theirs, self._heartbeat, scratch)
        self._process = FORK.Process(target=_main, args=(rank, serve, port, os.getpid()))
        # Until the child has its own handlers, a signal to it would wake the parent's event loop.
        signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
        try:
            self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPTS)
            os.close(theirs.detach())

    async def perform(self, task: Message) -> Message:
        self._channel = self._channel or await Channel.open(sock=self._connection)
        self._heartbeat.restart_clock()
        self._channel.send(task)
        if reply := await self._channel.receive():
            return reply
        await self._gone()
        return {"died": describe_exit(self._process.exitcode) + self._last_words()}

    def state(self) -> Message:
        try:
            letter = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()[0]
        except OSError:
            letter = ""
        return {**self._heartbeat.read(), "stopped": _STOPPED_STATES.get(letter)}

    async def kill(self) -> None:
        self._process.kill()
        (self._channel or self._connection).close()
        await self._gone()

    async def _gone(self) -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        while self._process.is_alive() and time.monotonic() < deadline:
            await asyncio.sleep(0.002)

    def _last_words(self) -> str:
        output = self._scratch / OUTPUT_FILE
        if self._process.exitcode == -signal.SIGKILL or not output.exists():
            return ""
        lines = redact(output.read_text(errors="replace"), os.environ).splitlines()
        said = [line.strip() for line in lines if line.strip() and not line.startswith("frame #")]
        return f"; its last output: {said[-1][:300]}" if said else ""


def _main(rank: int, serve: Serve, port: Port, parent_pid: int) -> None:
    die_with(parent_pid)
    set_name(f"collbench:{rank}")
    # Terminals and Slurm signal the whole job. Ending a worker is its supervisor's task.
    signal.set_wakeup_fd(-1)
    for number in INTERRUPTS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPTS)
    # Libraries print, and standard output may be a JSON document.
    with (port.scratch / OUTPUT_FILE).open("w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    serve(port)
