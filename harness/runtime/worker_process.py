"""A forked worker, from its supervisor's side and from the inside."""

import asyncio
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path

from collbench.backends.base import LogState
from collbench.core.privacy import redact
from collbench.launchers.processes import FORK, INTERRUPTS, describe_exit, die_with, set_name
from collbench.measure.heartbeat import Heartbeat
from collbench.runtime.connection import GRACE_SECONDS, Connection
from collbench.runtime.protocol import Died, Failed, Reply, Task, WorkerState, decode_reply, decode_task, encode

OUTPUT_FILE = "output.log"
_LOG_CHECK_SECONDS = 0.5
_STOPPED_STATES = {"T": "was stopped", "t": "was stopped", "D": "was stuck in the kernel"}


class SupervisorLink:
    """The worker's end."""

    def __init__(self, connection: socket.socket, heartbeat: Heartbeat, scratch: Path) -> None:
        self.heartbeat, self.scratch = heartbeat, scratch
        self._connection = connection
        self._lines = connection.makefile("rb")
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)

    def receive(self) -> Task | None:
        self.heartbeat.leave_call()
        line = self._lines.readline()
        return decode_task(line) if line else None

    def has_task(self) -> bool:
        return bool(self._poller.poll(0))

    def send(self, reply: Reply | Failed) -> None:
        self._connection.sendall(encode(reply))


Serve = Callable[[SupervisorLink], None]


class WorkerProcess:
    """The supervisor's end."""

    def __init__(
        self,
        rank: int,
        serve: Serve,
        scratch: Path,
        read_log: Callable[[Path], LogState],
        report: Callable[[Reply | Failed | Died], None],
    ) -> None:
        self._scratch, self._read_log, self._report = scratch, read_log, report
        self._heartbeat = Heartbeat()
        self._connection = Connection(decode_reply, self._hear)
        self._ending: asyncio.Task[None] | None = None
        self._socket, theirs = socket.socketpair()
        link = SupervisorLink(theirs, self._heartbeat, scratch)
        self._process = FORK.Process(target=_main, args=(rank, serve, link, os.getpid()))
        # Until the child has its own handlers, a signal to it would wake the parent's event loop.
        signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
        try:
            self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPTS)
            os.close(theirs.detach())

    async def connect(self) -> "WorkerProcess":
        await asyncio.get_running_loop().create_connection(lambda: self._connection, sock=self._socket)
        self._watching = asyncio.create_task(self._watch_log())
        return self

    def send(self, task: Task) -> None:
        self._heartbeat.restart_clock()
        self._connection.send(task)
        if self._ending and self._ending.done():  # perhaps before the coordinator was there to hear it
            self._report(self._death())

    def state(self) -> WorkerState:
        try:
            letter = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()[0]
        except OSError:
            letter = ""
        return WorkerState(
            calls=self._heartbeat.calls,
            idle_seconds=self._heartbeat.idle_seconds,
            in_call=self._heartbeat.in_call,
            setting_up=self._heartbeat.is_setting_up,
            stopped=_STOPPED_STATES.get(letter),
            warning=self._read_log(self._scratch).warning,
        )

    async def kill(self) -> None:
        self._report = lambda message: None
        self._watching.cancel()
        self._process.kill()
        self._connection.close()
        await self._gone()

    async def _watch_log(self) -> None:
        """Speaks for a worker that a network error has left waiting on its device."""
        while True:
            await asyncio.sleep(_LOG_CHECK_SECONDS)
            # Only then: reading costs CPU time, which a timed call must not lack.
            stuck = self._heartbeat.in_call and self._heartbeat.idle_seconds > _LOG_CHECK_SECONDS
            if stuck and (log := self._read_log(self._scratch)).broken:
                self._report(Failed(log.warning or "a network error", remote=True))
                return

    def _hear(self, reply: Reply | Failed | None) -> None:
        if reply:
            self._report(reply)
        else:
            self._ending = asyncio.create_task(self._report_death())

    async def _report_death(self) -> None:
        await self._gone()
        self._report(self._death())

    async def _gone(self) -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        while self._process.is_alive() and time.monotonic() < deadline:
            await asyncio.sleep(0.002)

    def _death(self) -> Died:
        if self._connection.error:
            return Died(f"sent {self._connection.error}")
        return Died(describe_exit(self._process.exitcode) + self._last_words())

    def _last_words(self) -> str:
        output = self._scratch / OUTPUT_FILE
        if self._process.exitcode == -signal.SIGKILL or not output.exists():
            return ""
        lines = redact(output.read_text(errors="replace"), os.environ).splitlines()
        said = [line.strip() for line in lines if line.strip() and not line.startswith("frame #")]
        return f"; its last output: {said[-1][:300]}" if said else ""


def _main(rank: int, serve: Serve, link: SupervisorLink, parent_pid: int) -> None:
    die_with(parent_pid)
    set_name(f"collbench:{rank}")
    # Terminals and Slurm signal the whole job. Ending a worker is its supervisor's task.
    signal.set_wakeup_fd(-1)
    for number in INTERRUPTS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPTS)
    # Libraries print, and standard output may be a JSON document.
    with (link.scratch / OUTPUT_FILE).open("w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    serve(link)
