"""A worker's progress, in memory that its supervisor can read even while the worker is frozen."""

import mmap
import time
from collections.abc import Iterator
from contextlib import contextmanager

_CALLS, _LAST_NS, _IN_CALL, _SETTING_UP = _CELLS = range(4)


class Heartbeat:
    def __init__(self) -> None:
        self._cells = memoryview(mmap.mmap(-1, 8 * len(_CELLS))).cast("q")

    def enter_call(self) -> None:
        """The worker enters a call, in which it may wait for its peers."""
        cells = self._cells
        cells[_CALLS], cells[_LAST_NS], cells[_IN_CALL] = cells[_CALLS] + 1, time.monotonic_ns(), True

    def leave_call(self) -> None:
        """Until its next call the worker waits for nobody, so a stall is its own."""
        self._cells[_IN_CALL] = False

    def restart_clock(self) -> None:
        self._cells[_LAST_NS] = time.monotonic_ns()

    def restart_count(self) -> None:
        self._cells[_CALLS] = 0

    @contextmanager
    def setting_up(self, applies: bool = True) -> Iterator[None]:
        """What happens inside has the set-up deadline."""
        self._cells[_SETTING_UP] = applies
        yield
        self.restart_clock()
        self._cells[_SETTING_UP] = False

    @property
    def calls(self) -> int:
        return self._cells[_CALLS]

    @property
    def idle_seconds(self) -> float:
        return (time.monotonic_ns() - self._cells[_LAST_NS]) / 1e9

    @property
    def in_call(self) -> bool:
        return bool(self._cells[_IN_CALL])

    @property
    def is_setting_up(self) -> bool:
        return bool(self._cells[_SETTING_UP])
