"""The timing loop: windows of back-to-back calls between two events on the device's clock."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from collbench.backends.comm import Comm
from collbench.backends.devices.base import Accelerator, Call
from collbench.core.errors import CollbenchError
from collbench.core.statistics import FEWEST_SAMPLES, Samples
from collbench.measure.heartbeat import Heartbeat
from collbench.measure.method import Method
from collbench.measure.sample_count import EARLY_STOPS, can_stop, further_count, is_steady, may_stop_early, pilot_count
from collbench.workloads.step import Mismatch, Step

# A window must dwarf the timer's floor and the skew with which ranks leave their alignment.
_GATED_WINDOW_US = 2_000
_UNGATED_WINDOW_US = 5_000
_LOADED_WINDOW_US = 25_000
# The gate costs several times as much as the small calls behind it. This many share the timer's floor of a few us.
_MOST_GATED_CALLS = 25
_MOST_CALLS = 1000
# Without a gate, the host keeps the device's queue full only if it is clearly the faster.
_HOST_LEAD = 2
_GATE_SLACK = 1.25
_GATE_MARGIN_SECONDS = 200e-6  # to queue the alignment and the events
# A call that waits for the device seems to cost as much as the gate, which would then grow without end.
_LONGEST_GATE_SECONDS = 0.02
_GATE_TRIES = 7
_BATCH_SECONDS = 1
# A fixed count of calls is dealt into windows by size alone, so that every launch has the same windows.
_FIXED_WINDOW_BYTES = 2**30
_SPOILED = 2**62
_PS_PER_US = 1e6


@dataclass
class Timings:
    """Microseconds a call, for each window."""

    slowest: Samples  # the same on every rank
    own: Samples
    seconds: float  # that they took to collect; the same on every rank

    def __add__(self, more: "Timings") -> "Timings":
        return Timings(
            np.append(self.slowest, more.slowest), np.append(self.own, more.own), self.seconds + more.seconds
        )


_NO_TIMINGS = Timings(np.empty(0), np.empty(0), 0)


class Timer:
    """Times one step. The ranks of a group must take the same decisions, so each rests on agreed figures."""

    def __init__(self, step: Step, comm: Comm, method: Method, heartbeat: Heartbeat) -> None:
        self._step, self._comm, self._method, self._heartbeat = step, comm, method, heartbeat
        self._device = comm.device
        self._queue = comm.device if isinstance(comm.device, Accelerator) and not step.blocks_host else None
        self._gate = self._queue if self._queue and self._queue.has_gate else None
        self._aligned = True
        self._replay: Call | None = None
        self._issue_seconds = 200e-6  # this rank's cost to queue one call, or one graph
        self._last_trial = _NO_TIMINGS
        self._concurrent = False
        self._slowest_host_us = 0.0
        self.calls = 1
        self.longest_us = 0.0  # for a call, in this rank's slowest window of any
        self.host_us: float | None = None

    @property
    def timing(self) -> str:
        if not isinstance(self._device, Accelerator):
            return "host"
        return "gated" if self._gate else "ungated"

    def check(self) -> Mismatch | None:
        """The step's first calls. Every rank makes all of them, whatever it finds."""
        if not self._method.checks:
            self._call_untimed(1)
        mismatch = None
        for _ in range(self._method.checks):
            self._heartbeat.enter_call()
            found = self._step.check()
            self._device.synchronize()
            mismatch = mismatch or found
        return mismatch

    def warm_up(self, concurrent: bool) -> None:
        """Settles the length of a window, and whether it is gated."""
        self._concurrent = concurrent
        if self._method.warmup_calls:
            for calls in self._deal(self._method.warmup_calls - self._method.first_calls):
                self._call_untimed(calls)
            if not concurrent:
                return
        call_us = self._trial()
        if self._method.mode == "isolated":
            return
        if self._gate:
            call_us = self._fit_window(call_us, _GATED_WINDOW_US, _MOST_GATED_CALLS)
            if not concurrent or call_us < _HOST_LEAD * self._slowest_host_us:
                return
        # A gate or an alignment idles the link that the other groups are meant to compete for.
        self._gate, self._aligned = None, not concurrent
        self._fit_window(call_us, _LOADED_WINDOW_US if concurrent else _UNGATED_WINDOW_US, _MOST_CALLS)

    def sample(self, after_steady_size: bool = False) -> Timings:
        if self._method.timed_calls:
            return self._sample_calls(self._method.timed_calls)
        pilot = _NO_TIMINGS
        # A concurrent group's trial may have run before the other groups began.
        if after_steady_size and not self._concurrent and may_stop_early(self._method):
            for count in EARLY_STOPS:
                pilot += self._collect(count - 1 - len(pilot.own))
                # The check was the warm-up, so the trial counts, unless it turns out to differ.
                if can_stop((early := self._last_trial + pilot).slowest):
                    return early
        pilot += self._collect(pilot_count(self._method, self._last_trial.seconds) - len(pilot.own))
        further = further_count(self._method, pilot.slowest, pilot.seconds)
        return pilot + self._collect(further) if further else pilot

    def sample_for(self, seconds: float) -> Timings:
        """In batches, since a device's queue shows no progress until it has drained."""
        timings = self._collect(FEWEST_SAMPLES)
        while (left := min(seconds - timings.seconds, _BATCH_SECONDS)) > 0:
            timings += self._collect(math.ceil(left / timings.seconds * len(timings.own)))
        return timings

    def was_steady(self, timings: Timings) -> bool:
        return bool(self._gate) and not self._concurrent and is_steady(timings.slowest)

    def keep_sending(self, released: Callable[[], bool]) -> None:
        """Loads the link until every rank of the group is released."""
        while self._agree([int(not released())])[0]:
            self._windows(1, _GATE_SLACK)

    def _sample_calls(self, count: int) -> Timings:
        timings = _NO_TIMINGS
        for calls, windows in Counter(self._deal(count)).items():
            self.calls, self._replay = calls, None
            # In batches, since a device's queue shows no progress until it has drained.
            for done in range(0, windows, FEWEST_SAMPLES):
                timings += self._collect(min(FEWEST_SAMPLES, windows - done))
        return timings

    def _deal(self, count: int) -> list[int]:
        """The calls of each window, as even as can be."""
        fitting = _FIXED_WINDOW_BYTES // (self._step.size_bytes or 1)
        most = 1 if self._method.mode == "isolated" else max(1, min(_MOST_GATED_CALLS, fitting))
        windows = math.ceil(count / most)
        return [(count + index) // windows for index in range(windows)]

    def _call_untimed(self, count: int) -> None:
        for call in self._prepare(count):
            self._heartbeat.enter_call()
            call()
        self._device.synchronize()

    def _prepare(self, count: int) -> Sequence[Call]:
        if not self._step.prepares_with_peers:
            self._heartbeat.leave_call()
        return self._step.prepare(count)

    def _trial(self) -> float:
        self._last_trial = self._collect(1)
        return float(self._last_trial.slowest[0])

    def _fit_window(self, call_us: float, window_us: float, most_calls: int) -> float:
        for _ in range(3):
            calls = min(most_calls, math.ceil(window_us / call_us))
            if 0.8 < calls / self.calls < 1.25:
                break
            self.longest_us *= self.calls / calls  # a stall is as long, however many calls share it
            self.calls, self._replay = calls, None
            call_us = self._trial()
        return call_us

    def _collect(self, count: int) -> Timings:
        found = _NO_TIMINGS
        for attempt in range(_GATE_TRIES):
            began = time.perf_counter()
            own = self._windows(count - len(found.own), _GATE_SLACK * 2**attempt)
            extras = [int((time.perf_counter() - began) * 1e9), int((self.host_us or 0) * _PS_PER_US)]
            *slowest, nanoseconds, host_ps = self._agree([*own, *extras])
            self._slowest_host_us = host_ps / _PS_PER_US
            kept = np.array(slowest) < _SPOILED
            found += Timings(np.array(slowest)[kept] / _PS_PER_US, np.array(own)[kept] / _PS_PER_US, nanoseconds / 1e9)
            if len(found.own) == count:
                return found
        raise CollbenchError(
            f"the gate opened before the host had queued its calls, {_GATE_TRIES} times over: "
            "the host is overloaded, or something such as CUDA_LAUNCH_BLOCKING makes calls wait"
        )

    def _windows(self, count: int, slack: float) -> list[int]:
        """This rank's picoseconds a call in each window."""
        device, gate, enter_call = self._device, self._gate, self._heartbeat.enter_call
        events, issue_seconds = [], []
        for _ in range(count):
            calls = self._next_calls()
            if gate:
                gate.delay(slack * min(_GATE_MARGIN_SECONDS + len(calls) * self._issue_seconds, _LONGEST_GATE_SECONDS))
            if self._aligned:
                enter_call()
                self._comm.align()
            start = device.record_event()
            first = time.perf_counter()
            for call in calls:
                enter_call()
                call()
            last = time.perf_counter()
            end = device.record_event()
            # Had the device already begun, it might have waited for the host inside the window.
            events.append(None if gate and gate.reached(start) else (start, end))
            issue_seconds.append((last - first) / len(calls))
            if self._aligned:
                device.synchronize()
        device.synchronize()
        if gate:
            self._issue_seconds = float(np.median(issue_seconds))
            self.host_us = self._issue_seconds * len(calls) / self.calls * 1e6
        times = [device.elapsed_us(*pair) / self.calls if pair else None for pair in events]
        self.longest_us = max([self.longest_us, *filter(None, times)])
        return [_SPOILED if each is None else max(1, round(each * _PS_PER_US)) for each in times]

    def _next_calls(self) -> Sequence[Call]:
        if self._method.mode != "graph" or not self._queue:
            return self._prepare(self.calls)
        if self._replay is None:
            self._replay = self._queue.capture(self._step.prepare(self.calls))
            self._replay()  # the first launch uploads the graph
            self._device.synchronize()
        return [self._replay]

    def _agree(self, numbers: list[int]) -> list[int]:
        self._heartbeat.enter_call()
        return self._comm.all_reduce_max(numbers)
