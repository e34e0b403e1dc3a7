"""A bar on a terminal, and a line for each case in a batch log."""

import sys

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from collbench.core.records import FAULTS, Measurement
from collbench.core.terminal import printable, tell
from collbench.core.units import format_size, time_cell


class Display:
    def __init__(self) -> None:
        self._done = 0
        self._total: int | None = None
        self._bar: Progress | None = None

    def start(self, total: int | None) -> None:
        self._total = total
        if sys.stderr.isatty():
            columns = (
                TextColumn("{task.description:<32}", markup=False),
                BarColumn(),
                MofNCompleteColumn(),
                TimeElapsedColumn(),
            )
            # No refresh thread: this process forks workers, and shares its CPUs with them.
            self._bar = Progress(
                *columns,
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._task = self._bar.add_task("", total=total)
            self._bar.start()

    def say(self, text: str) -> None:
        if self._bar:
            self._bar.console.print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            tell(text)

    def case_done(self, rows: list[Measurement]) -> None:
        self._done += 1
        first = rows[0]
        name = f"{first.stage or first.group} {first.op} {format_size(first.size_bytes)}"
        name += "".join(f" {setting}={value}" for setting, value in (first.setting or {}).items())
        for reason in dict.fromkeys(f"{row.status}: {row.reason}" for row in rows if row.status in FAULTS):
            self.say(f"{name}: {reason}")
        if self._bar:
            self._bar.update(self._task, description=name, completed=self._done, refresh=True)
        else:
            slowest = max((row for row in rows if row.op == first.op), key=lambda row: row.time_us or 0)
            outcome = time_cell(slowest.time_us) if slowest.time_us else slowest.status
            count = f"{self._done}/{self._total}" if self._total else self._done
            tell(f"[{count}] {name}: {outcome}")

    def stop(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
