"""Streams and events, which torch.cuda and torch.npu offer alike."""

from collections.abc import Callable, Sequence
from typing import Any

from collbench.backends.devices.base import Accelerator, Call, Event

# A library allocates as it connects, after the buffers are in place.
_LIBRARY_RESERVE_BYTES = 4 * 2**30
_TRIED_CYCLES = [4**power for power in range(6, 16)]
_MEASURABLE_DELAY_US = 2_000


class StreamDevice(Accelerator):
    runtime: Any  # torch.cuda or torch.npu

    def activate(self) -> None:
        self.runtime.set_device(self.torch_device)
        # The default stream cannot be captured.
        self.runtime.set_stream(self.runtime.Stream())
        self._side_stream = self.runtime.Stream()
        _, self.facts.memory_bytes = self.runtime.mem_get_info()

    def spare_bytes(self) -> int:
        free, _ = self.runtime.mem_get_info()
        return int(free - min(_LIBRARY_RESERVE_BYTES, free // 2))

    def record_event(self) -> Event:
        event = self.runtime.Event(enable_timing=True)
        event.record()
        return event

    def elapsed_us(self, start: Event, end: Event) -> float:
        return float(start.elapsed_time(end)) * 1e3

    def synchronize(self) -> None:
        self.runtime.synchronize()

    def reached(self, event: Event) -> bool:
        return bool(event.query())

    def beside(self, calls: Sequence[Call]) -> Callable[[], list[Event]]:
        self._side_stream.wait_event(self.record_event())
        with self.runtime.stream(self._side_stream):
            events = self.record_between(calls)
        return lambda: events

    def _replay_of(self, graph: Any, calls: Sequence[Call]) -> Call:
        self.synchronize()
        # torch's watchdog thread goes on polling events meanwhile.
        graph.capture_begin(capture_error_mode="thread_local")
        for call in calls:
            call()
        graph.capture_end()
        replay: Call = graph.replay
        return replay


class MeasuredGate(StreamDevice):
    """A device whose delay counts cycles of a length that is not documented."""

    def activate(self) -> None:
        super().activate()
        self._cycles_per_second = self._delay_rate()
        self.has_gate = self._cycles_per_second > 0

    def delay(self, seconds: float) -> None:
        self.runtime._sleep(max(1, int(seconds * self._cycles_per_second)))

    def _delay_rate(self) -> float:
        """In cycles a second, or 0 where the runtime has no delay."""
        try:
            for cycles in _TRIED_CYCLES:
                if (shortest_us := min(self._delay_us(cycles) for _ in range(3))) > _MEASURABLE_DELAY_US:
                    return float(cycles / shortest_us * 1e6)
        except (AttributeError, RuntimeError):
            pass
        return 0

    def _delay_us(self, cycles: int) -> float:
        start, end = self.record_between([lambda: self.runtime._sleep(cycles)])
        self.synchronize()
        return self.elapsed_us(start, end)
