"""Rank 0's part: from the gathering of the ranks to the exit code."""

import asyncio
import signal
import traceback
from collections import defaultdict
from contextlib import suppress

from collbench.backends.catalog import BACKENDS
from collbench.core.errors import CollbenchError
from collbench.core.records import FAULTS, Measurement, RunInfo
from collbench.core.terminal import tell
from collbench.hosts.counters import counter_findings
from collbench.launchers.identity import Identity
from collbench.launchers.listeners import allow_connections, serve_store
from collbench.launchers.rendezvous import stays_on_loopback
from collbench.plans.benchmark import Mission
from collbench.plans.rounds import Round
from collbench.results.curves import calibrate
from collbench.results.journal import Journal, now
from collbench.results.variations import compare_values
from collbench.runtime.advice import warnings_for
from collbench.runtime.control_server import Hub
from collbench.runtime.executor import Executor
from collbench.runtime.misfits import misfits
from collbench.runtime.options import JobOptions
from collbench.runtime.progress import Display
from collbench.runtime.ranks import agreed_backend, describe_ranks
from collbench.runtime.worker_pool import Workforce


class Conductor:
    def __init__(self, identity: Identity, options: JobOptions, mission: Mission, info: RunInfo) -> None:
        self.hub = Hub(identity.world, identity.job, info.collbench, self.interrupt)
        self._identity, self._options, self._mission, self._info = identity, options, mission, info
        self._display = Display()
        self._journal: Journal | None = None
        self._workforce: Workforce | None = None
        self._work: asyncio.Task[None] | None = None
        self._signal: int | None = None

    def interrupt(self, number: int) -> None:
        if self._signal is None and self._work and not self._work.done():
            self._signal = number
            self._work.cancel()

    async def conduct(self) -> int:
        """Whatever goes wrong, the results are written and the supervisors hear the exit code."""
        info = self._info
        self._work = asyncio.create_task(self._measure())
        try:
            await self._work
            info.state = "complete"
        except asyncio.CancelledError:
            info.state = "interrupted"
        except Exception as error:
            self._abort(error)
        self._display.stop()
        try:
            await self._conclude()
        except Exception as error:
            self._abort(error)
        assert info.exit_code is not None
        await self.hub.close(info.exit_code)
        return info.exit_code

    async def _measure(self) -> None:
        hub, info, options = self.hub, self._info, self._options
        try:
            allow_connections(2 * hub.world)
            self._journal = journal = Journal(options.out, info)
        except CollbenchError:
            await hub.gather(options.setup_seconds)  # so that the others hear why it ends
            raise
        await hub.gather(options.setup_seconds)
        hub.name_the_absent(self._identity.host_list)
        info.seats = describe_ranks(hub.world, hub.greetings, hub.hosts)
        if self._mission.outlives_sick_hosts:
            for rank, why in misfits(hub.greetings).items():
                hub.give_up(rank, why)
        present = {rank: greeting for rank, greeting in hub.greetings.items() if rank not in hub.lost}
        backend = BACKENDS[agreed_backend(present or hub.greetings, hub.hosts)]
        info.backend = backend.name
        self._mission.settle(hub.world, backend, [each["survey"]["installed"] for each in present.values()])
        loopback = stays_on_loopback(self._identity)
        self._store = serve_store(loopback)
        self._workforce = Workforce(hub, journal, options, backend, self._store.port, loopback, self._warn)
        await self._workforce.start()
        self._note_losses()
        probes = defaultdict(list)
        for greeting in hub.greetings.values():
            probes[greeting["host"]].append(greeting["survey"]["installed"])
        self._mission.hear_hosts(journal.run, probes)
        executor = Executor(self._workforce, self._record, self._warn)
        planner = self._mission.planner(journal.run, self._warn)
        round_: Round | None = next(planner, None)
        journal.save_info()
        self._display.start(self._mission.cases)
        counters = await self._workforce.read_counters() if round_ and round_.stage else {}
        while round_:
            rows, stage = await executor.run(round_, self._display.case_done), round_.stage
            try:
                round_ = planner.send(rows)
            except StopIteration:
                round_ = None
            if stage and not (round_ and round_.stage == stage):
                before, counters = counters, await self._workforce.read_counters()
                info.host_findings += counter_findings(before, counters, f"the stage '{stage}'")

    async def _conclude(self) -> None:
        info = self._info
        if self._journal is None:
            info.exit_code = info.exit_code or 128 + (self._signal or 0)
            return
        run = self._journal.run
        self._note_losses()
        self._mission.conclude(run)
        for line in self.hub.losses():
            self._warn(line)
        if self._signal:
            info.error = f"It got {signal.Signals(self._signal).name}."
            faulty = self.hub.lost or any(row.status in FAULTS for row in run.measurements)
            info.exit_code = 1 if faulty else 128 + self._signal
        elif info.exit_code is None:
            info.exit_code = self._mission.exit_code(run)
        info.calibration, info.finished = calibrate(run.measurements), now()
        info.variations = compare_values(run.measurements)
        # First the results: a launcher that has sent SIGTERM follows it with SIGKILL.
        try:
            self._journal.save_info()
        except CollbenchError as error:  # the terminal may be the only place left for the results
            self._abort(error)
        if run.measurements or info.state != "aborted":
            with suppress(BrokenPipeError):
                self._mission.present(run, self._options.json)
        if self._workforce:
            await self._workforce.stop(set(self.hub.greetings))

    def _note_losses(self) -> None:
        for rank_info in self._info.seats:
            rank_info.problem = self.hub.lost.get(rank_info.rank)

    def _record(self, row: Measurement) -> None:
        assert self._journal
        self._journal.append(row)
        for warning in warnings_for(row, self._info):
            self._warn(warning)

    def _warn(self, text: str) -> None:
        if text not in self._info.warnings:
            self._info.warnings.append(text)
            self._display.say(f"Warning: {text}")

    def _abort(self, error: Exception) -> None:
        self._display.stop()
        if self._info.error == str(error):
            return
        if not isinstance(error, CollbenchError):
            traceback.print_exception(error)
        self._info.state, self._info.error = "aborted", str(error)
        self._info.exit_code = getattr(error, "exit_code", 1)
        tell(f"Error: {error}")
