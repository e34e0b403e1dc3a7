"""Rank 0's part: from the joining of the ranks to the exit code."""

import asyncio
import io
import signal
import traceback
import zlib
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial

from collbench.backends.catalog import BACKENDS
from collbench.core.errors import CollbenchError, UsageError
from collbench.core.records import FAULTS, Measurement, RunInfo
from collbench.core.terminal import tell
from collbench.hosts.counters import counter_findings
from collbench.launchers.identity import Identity
from collbench.launchers.listeners import allow_connections, serve_store
from collbench.launchers.rendezvous import stays_on_loopback
from collbench.plans.benchmark import Allocation, Plan, Report, Reviewed
from collbench.plans.rounds import Round
from collbench.results.curves import calibrate
from collbench.results.journal import Journal, Run, now
from collbench.results.recommendation import recommend
from collbench.results.variations import compare_values
from collbench.runtime.connection import GRACE_SECONDS
from collbench.runtime.control_server import ControlServer
from collbench.runtime.executor import Executor
from collbench.runtime.job import Job
from collbench.runtime.libraries import on_every_host
from collbench.runtime.probe import record_host_reports, record_nic_rates
from collbench.runtime.progress import Display
from collbench.runtime.protocol import Exit
from collbench.runtime.ranks import agreed_backend, describe_ranks, unusable_ranks
from collbench.runtime.worker_pool import WorkerPool

_SHARED_GPU = "ranks share a GPU: the figures try the method, and say nothing about NVLink or a network"


class Coordinator:
    def __init__(self, identity: Identity, job: Job, info: RunInfo, silence_seconds: float | None) -> None:
        self.server = ControlServer(identity, silence_seconds, self.interrupt, self._abort)
        self._identity, self._options, self._benchmark, self._info = identity, job.options, job.benchmark, info
        self._embedded, self._refusal = job.embedded, job.refusal
        self._document: bytes | None = None
        self._display = Display()
        self._journal: Journal | None = None
        self._pool: WorkerPool | None = None
        self._measuring: asyncio.Task[None] | None = None
        self._errors_told: set[str] = set()
        self._was_signalled = False

    def interrupt(self, number: int) -> None:
        self._was_signalled = True
        if self._info.state == "running" and self._measuring and self._measuring.cancel():
            self._info.state, self._info.error = "interrupted", f"It got {signal.Signals(number).name}."
            self._info.exit_code = 128 + number

    async def run(self) -> Exit:
        """Whatever goes wrong, the results are written and the supervisors hear the exit code."""
        await self._make_run(self._measure())
        if self._journal:
            await self._finish(self._journal.run)
        info = self._info
        assert info.exit_code is not None
        outcome = Exit(info.exit_code, info.error, None if info.error is not None else self._document)
        # A large run's results take a while to reach thousands of ranks.
        await self.server.close(outcome, self._options.setup_seconds if outcome.document else GRACE_SECONDS)
        return outcome

    async def _make_run(self, measuring: Coroutine[None, None, None]) -> None:
        self.server.watches_own_silence = True
        self._measuring = asyncio.create_task(measuring)
        with suppress(asyncio.CancelledError), self._aborting_on_error():
            await self._measuring
        self._display.stop()
        self.server.watches_own_silence = False
        if self._journal:
            self._conclude(self._journal)

    async def _finish(self, first: Run) -> None:
        benchmark, runs = self._benchmark, [first]
        if isinstance(benchmark, Reviewed) and first.info.state == "complete":
            try:
                runs += await self._repeat(benchmark, first)
            except Exception as error:  # the first run is whole, and the review says what stays unsettled
                self._tell(error)
        if self._pool:
            with self._aborting_on_error():
                await self._pool.close(run_is_whole=self._info.state == "complete")
        if isinstance(benchmark, Reviewed) and self._journal:
            try:
                self._info.exit_code = await asyncio.to_thread(benchmark.review, runs)
                self._journal.save_info()  # a launcher may hide the exit code
            except Exception as error:
                self._tell(error)
                self._info.exit_code = self._info.exit_code or getattr(error, "exit_code", 1)

    async def _repeat(self, benchmark: Reviewed, first: Run) -> list[Run]:
        plan = await asyncio.to_thread(benchmark.plan_repeat, first)
        if not (plan and self._pool) or self._was_signalled:
            return []
        self._journal = journal = Journal(self._options.out, _info_of_repeat(first))
        self._info, self._display = journal.run.info, Display()
        await self._make_run(self._follow(plan, self._pool))
        return [journal.run]

    async def _measure(self) -> None:
        server, info, options = self.server, self._info, self._options
        try:
            allow_connections(2 * server.world)  # from each supervisor, and from each worker to the store
            self._journal = journal = Journal(options.out, info)
        finally:
            await server.wait_for_ranks(options.setup_seconds)  # even so, that the others hear why it ends
        info.seats = describe_ranks(server.world, server.handshakes, server.hosts)
        if self._refusal:
            raise UsageError(self._refusal)
        if self._embedded and server.lost:  # the program may not have called it there, which is no fault of the host
            raise CollbenchError(f"{'; '.join(server.losses())}: every rank of the job must make this call")
        if self._benchmark.outlives_sick_hosts:
            for rank, why in unusable_ranks(server.handshakes).items():
                server.give_up(rank, why)
        present = {rank: each for rank, each in server.handshakes.items() if rank not in server.lost}
        self._backend = BACKENDS[agreed_backend(present or server.handshakes, server.hosts)]
        info.backend = self._backend.name
        loopback = stays_on_loopback(self._identity)
        self._store = serve_store(loopback)
        self._pool = WorkerPool(server, journal, options, self._backend, self._store.port, loopback, self._warn)
        await self._pool.start()
        self._note_losses()
        record_host_reports(info, [(each.host, each.probe) for each in server.handshakes.values()])
        libraries = on_every_host([each.probe.libraries for each in present.values()])
        near_nics = {rank: each.probe.near_nics for rank, each in present.items()}
        record_nic_rates(info, near_nics)
        make_plan = partial(self._benchmark.plan, Allocation(info, self._backend, libraries, near_nics, self._warn))
        try:
            plan = await asyncio.to_thread(make_plan) if self._benchmark.plans_slowly else make_plan()
        except UsageError:
            if info.launcher == "alone":  # a launcher may hide the exit code, which run.json then keeps
                self._journal = None
                journal.discard()
            raise
        journal.save_info()
        # A repeat uses it too: another would give its communicators the names that the store already holds.
        self._executor = Executor(self._pool, self._record, self._warn, info.host_findings.append)
        await self._follow(plan, self._pool)

    async def _follow(self, plan: Plan, pool: WorkerPool) -> None:
        round_: Round | None = next(plan.rounds, None)
        self._display.start(plan.case_count)
        counters = await pool.read_counters() if round_ and round_.stage else {}
        while round_:
            rows, stage = await self._executor.run(round_, self._display.case_done), round_.stage
            try:
                round_ = plan.rounds.send(rows)
            except StopIteration:
                round_ = None
            if stage and not (round_ and round_.stage == stage):
                before, counters = counters, await pool.read_counters()
                self._info.host_findings += counter_findings(before, counters, f"the stage '{stage}'")

    def _conclude(self, journal: Journal) -> None:
        info, run, report = self._info, journal.run, None
        if info.state == "running":
            info.state = "complete"
        with self._aborting_on_error():
            self._note_losses()
            for line in self.server.losses():
                self._warn(line)
            info.calibration, info.variations = calibrate(run.measurements), compare_values(run.measurements)
            info.recommendation = None if info.repeats else recommend(run)
            report = self._benchmark.report(run)
            if info.state == "complete":
                info.exit_code = report.exit_code
            elif info.state == "interrupted" and (
                self.server.lost or any(r.status in FAULTS for r in run.measurements)
            ):
                info.exit_code = 1
        info.finished = now()
        # First the results: a launcher that has sent SIGTERM follows it with SIGKILL.
        with self._aborting_on_error():
            journal.save_info()
        # Even if they could not be saved: the terminal may be the only place left for them.
        if report and (run.measurements or info.state != "aborted"):
            with self._aborting_on_error(), suppress(BrokenPipeError):
                self._deliver(report)

    def _deliver(self, report: Report) -> None:
        if self._embedded:
            with redirect_stdout(io.StringIO()) as text:
                report.show(True)
            self._document = zlib.compress(text.getvalue().encode())
        else:
            report.show(self._options.json)

    def _note_losses(self) -> None:
        for rank_info in self._info.seats:
            rank_info.problem = self.server.lost.get(rank_info.rank)

    def _record(self, rows: list[Measurement]) -> None:
        assert self._journal
        self._journal.append(*rows)
        for row in rows:
            for warning in [_SHARED_GPU] if row.shared_device else self._backend.advice(row, self._info):
                self._warn(warning)

    def _warn(self, text: str) -> None:
        if text not in self._info.warnings:
            self._info.warnings.append(text)
            self._display.say(f"Warning: {text}")

    @contextmanager
    def _aborting_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._abort(error)

    def _tell(self, error: Exception) -> None:
        if str(error) not in self._errors_told:
            self._errors_told.add(str(error))
            if not isinstance(error, CollbenchError):
                traceback.print_exception(error)
            tell(f"Error: {error}")

    def _abort(self, error: Exception) -> None:
        """The first error is the one that the run keeps."""
        info = self._info
        if self._measuring:
            self._measuring.cancel()
        self._display.stop()
        self._tell(error)
        if info.state != "aborted":
            info.state, info.error, info.exit_code = "aborted", str(error), getattr(error, "exit_code", 1)
            if self._journal and info.finished:  # it has been saved as a good run
                with self._aborting_on_error():
                    self._journal.save_info()


def _info_of_repeat(first: Run) -> RunInfo:
    info = deepcopy(first.info)
    info.finished = info.exit_code = info.measurement_count = info.recommendation = None
    return replace(info, started=now(), state="running", repeats=first.path.name, calibration=[], variations=[])
