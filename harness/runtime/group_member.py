"""A worker's life in a group. The group takes a step through its phases by itself, and its leader reports."""

import gc
from dataclasses import replace

import numpy as np

from collbench.backends.base import Backend
from collbench.backends.comm import Comm, Library
from collbench.backends.devices.base import Accelerator
from collbench.core.cases import Case
from collbench.core.combining import combine, decode_figures, encode_figures
from collbench.core.ops import PLAIN_OPS
from collbench.core.records import Measurement
from collbench.measure.cpu_wait import CpuWait
from collbench.measure.method import Method
from collbench.measure.overlap import Overlap
from collbench.measure.sample_count import Steadiness
from collbench.measure.summary import record_timings
from collbench.measure.timing import Timer
from collbench.runtime.group_channel import GroupChannel
from collbench.runtime.protocol import (
    CheckFailed,
    Measure,
    Measured,
    Prepared,
    Reply,
    Task,
    Waiting,
    decode_task,
    encode,
)
from collbench.runtime.worker_process import SupervisorLink
from collbench.workloads.catalog import workload_for
from collbench.workloads.pool import Pool
from collbench.workloads.step import ExternalStep, Mismatch, Step


class GroupMember:
    def __init__(
        self, link: SupervisorLink, backend: Backend, library: Library, comm: Comm, pool: Pool, method: Method
    ) -> None:
        self._link, self._heartbeat = link, link.heartbeat
        self._backend, self._library, self._comm, self._pool, self._method = backend, library, comm, pool, method
        self._group = GroupChannel(comm, link.heartbeat)
        self._steadiness = Steadiness()
        self._steps: list[tuple[Step, Measurement]] = []

    def serve(self) -> None:
        """Until the group is told to leave."""
        while isinstance(task := self._next_task(), Measure):
            if task.step == 0:
                self._prepare(task.case)
            self._measure(task.case, *self._steps[task.step], task.concurrent)
        self._forget_case()

    def _next_task(self) -> Task:
        own = self._link.receive() if self._group.is_leader else None
        return decode_task(self._group.broadcast(encode(own) if own else None))

    def _prepare(self, case: Case) -> None:
        plain = self._method.row_of(case, self._backend.name)
        with self._heartbeat.setting_up():
            self._forget_case()
            self._steps = [(step, replace(plain)) for step in workload_for(case.op).steps(case, self._comm, self._pool)]
        for step, row in self._steps:
            step.describe(row)
        if (rows := [row for _, row in self._steps]) != [plain]:
            self._report(Prepared(rows))

    def _measure(self, case: Case, step: Step, row: Measurement, concurrent: bool) -> None:
        if step.skip_reason:
            self._report(Measured(replace(row, status="skipped", reason=step.skip_reason)))
            return
        if isinstance(step, ExternalStep):
            with self._heartbeat.setting_up():
                step.measure(row)
            self._report(Measured(row))
            return
        timer = Timer(step, self._comm, self._method, self._heartbeat)
        with self._heartbeat.setting_up(self._starts_slowly(row.op)):
            if not self._check(timer, row):
                self._link.send(CheckFailed(row))
                return
            timer.warm_up(concurrent)
        if concurrent:
            self._wait_for_other_groups(timer)
        cpu_wait = CpuWait() if case.is_watched else None
        seconds = case.sample_seconds
        timings = timer.sample_for(seconds) if seconds else timer.sample(self._steadiness.vouches_for(row))
        row.cpu_waits = [cpu_wait.share()] if cpu_wait else None
        self._steadiness.note(row, timer.was_steady(timings))
        if concurrent:
            self._wait_for_other_groups(timer)
        if case.is_watched:
            row.longest_us = round(timer.longest_us, 3)
            if not self._is_right(row, step.check_timed_calls()):
                self._link.send(CheckFailed(row))
                return
        if step.compute_alone:
            row.compute_us = self._time_of(step.compute_alone)
        self._conclude(step, row, record_timings(row, step, timer, timings))
        if figures := self._group.gather(encode_figures(row)):
            combine(row, [decode_figures(each) for each in figures])
            self._report(Measured(row))

    def _time_of(self, step: Step) -> float:
        timer = Timer(step, self._comm, self._method, self._heartbeat)
        timer.warm_up(concurrent=False)
        return round(float(np.median(timer.sample().slowest)), 3)

    def _starts_slowly(self, op: str) -> bool:
        """Whether a step's first calls may connect, compile or capture. A pair has connected as it joined."""
        beyond_join = self._comm.size > 2 or op not in PLAIN_OPS or self._method.mode == "graph"
        return self._library.connects_lazily and beyond_join

    def _check(self, timer: Timer, row: Measurement) -> bool:
        """Whether the step may be timed, on every rank."""
        self._heartbeat.enter_call()
        row.nics = [self._library.nic()]
        with self._comm.observed(row):
            mismatch = timer.check()
        return self._is_right(row, mismatch)

    def _is_right(self, row: Measurement, mismatch: Mismatch | None) -> bool:
        if mismatch:
            row.status, row.reason, row.wrong_elements = "wrong", mismatch.example, mismatch.elements
        if self._group.any(row.status != "ok"):
            return False
        row.wrong_elements = None if row.unchecked else 0
        return True

    def _wait_for_other_groups(self, timer: Timer) -> None:
        self._report(Waiting())
        timer.keep_sending(released=self._link.has_task if self._group.is_leader else lambda: True)
        if self._group.is_leader:
            self._link.receive()
            self._heartbeat.enter_call()  # as its peers still are

    def _conclude(self, step: Step, row: Measurement, time_us: float) -> None:
        """Finds out the rest, some of which would have disturbed the timing."""
        device = self._comm.device
        step.conclude(row, time_us)
        # On an accelerator, a GEMM's library and the profiler take seconds to start.
        with self._heartbeat.setting_up(not self._backend.on_cpu):
            if self._method.overlap and step.repeatable:
                Overlap(step, self._comm, self._heartbeat.enter_call).measure(row, time_us)
            if isinstance(device, Accelerator) and self._method.inspects_kernels:
                self._heartbeat.enter_call()
                step.inspect(row, device)

    def _report(self, reply: Reply) -> None:
        if self._group.is_leader:
            self._link.send(reply)

    def _forget_case(self) -> None:
        self._heartbeat.enter_call()
        for step, _ in self._steps:
            step.close()
        # NCCL cannot destroy a communicator while a graph that uses it lives.
        self._steps = []
        gc.collect()
