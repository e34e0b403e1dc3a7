"""Finds the launches in a text log, one line at a time."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from collbench.core.errors import UsageError
from collbench.results.importers import debug, hccl
from collbench.results.importers.launches import Launch, LoggedDevice, Warn, library_version, op_named, op_of_program
from collbench.results.importers.lines import date_in, split_prefix
from collbench.results.importers.table import ONLY_IN_PLACE, Row, TableLayout, cells_at

_FAILURE = re.compile(r"(?<![\w.-])([\w.-]+): (Test \w+ failure .*)| \.\. ([\w.-]+)(?: pid \d+)?: (Test failure .*)")
_SOURCE_FILE = re.compile(r"failure (?:\S*/)?(\w+)\.cu")
_COMMAND = re.compile(r"(?<!\w)(\w+)_(?:perf|test)(?:_mpi)? +-")
_SLURM_ERROR = re.compile(r"(?:slurmstepd(?:-[\w.-]+)?|srun): error: .*")
_TASK_DIED = re.compile(
    r"(?:srun: error: \S+ tasks? \d|srun: error: Node failure|\*\*\* (?:STEP|JOB) \S+ ON \S+ (?:CANCELLED|FAILED)"
    r"|oom.kill event|(?:mpirun|mpiexec|prterun) noticed that |Segmentation fault).*"
)
# The lines that begin a launch, in their order. Older versions begin further down.
_VERSION, _PROGRAM, _OPTIONS, _DEVICES, _COLUMNS, _ROWS = range(6)


@dataclass
class _Stream:
    """A launch that is being read."""

    launch: Launch
    reached: int
    after_unfinished: bool
    layout: TableLayout | None = None
    only_in_place: bool = False
    repeats_in_place: bool = False  # in its out-of-place columns
    row: Row | None = None
    failed_checks: list[hccl.FailedCheck] = field(default_factory=list)
    largest: dict[tuple[object, ...], int] = field(default_factory=dict)


def read_text(lines: Iterable[tuple[int, str]], name: str, warn: Warn) -> Iterator[Launch]:
    reader = _Reader(name, warn)
    for number, line in lines:
        reader.read(number, line)
        while reader.closed and not reader.may_be_mixed:
            yield reader.closed.pop(0)
    for stream in reader.streams.values():
        reader.close(stream)
    yield from reader.closed


class _Reader:
    """Launches that print at the same time are told apart by the labels that their launcher gives the lines."""

    def __init__(self, name: str, warn: Warn) -> None:
        self.streams: dict[str, _Stream] = {}
        self.closed: list[Launch] = []
        self._name, self._warn = name, warn
        self._number, self._line, self._label = 0, "", ""
        self._latest: _Stream | None = None
        self._echoed: set[str] = set()
        self._rccl_version: str | None = None  # of a launch that has yet to begin
        self._comments: list[tuple[re.Pattern[str], Callable[[re.Match[str]], None]]] = [
            (re.compile(pattern, re.ASCII), handler)
            for pattern, handler in (
                (
                    r"Rank +(\d{1,9})(?: +Group +(-?\d{1,9}))?(?: +Pid +\S+)? +on +(\S+) +device +(\d{1,9}) +\[(\S*)\] *(.*)",  # noqa: E501
                    self._device,
                ),
                (r"([nr]ccl-tests) version (\S+)(?:.*ccl-library=(\d{4,6}))?", self._version),
                (r"Collective test starting: *(\S+)", self._program),
                (r"nThreads?:? +\d+ +nGpus.{1,30} minBytes:? +(\d{1,20}) +maxBytes:? +(\d{1,20})(.*)", self._options),
                (r"Reducing maxBytes to (\d{1,20})", self._reduced),
                (r"Blocking Enabled", self._blocking),
                (f"# {ONLY_IN_PLACE}", self._repeats_in_place),
                (r"#\s+in-place\s*$", self._only_in_place),
                (r"\b(?:size\s+count|bytes\s+N)\s+type\s.*time\s+algbw.*", self._columns),
                (r"Out of bounds values *: *(?:(\d+)|N/A) *(FAILED)?", self._footer),
                (r"Avg bus bandwidth *: *\S+ +FAILED", self._below_min_bw),
                (hccl.FAILED_CHECK.pattern, self._hccl_failed_check),
                (r"Errors with asterisks indicate", self._rccl_footer),
                (r"rccl-tests: Version *(\S*)", self._rccl),
                (hccl.HEADER.pattern, self._hccl_options),
                (hccl.COLUMNS.pattern, self._hccl_columns),
            )
        ]

    @property
    def may_be_mixed(self) -> bool:
        """An unfinished launch was cut short, or is still printing: only the end of the next one tells."""
        return any(stream.after_unfinished and not stream.launch.ended for stream in self.streams.values())

    def read(self, number: int, line: str) -> None:
        self._number = number
        before, is_debug, message = line.partition(" NCCL INFO ")
        if is_debug:
            if self._latest and len(self.streams) == 1:  # other ranks' lines cannot be laid to one of several launches
                debug.note(self._latest.launch, before, message)
            if "  " not in before.lstrip():
                return  # no part of a row stands before it; nearly all of a debug log ends here
        self._line = line = debug.cut_off(line, (stream.launch for stream in self.streams.values())).rstrip()
        self._label, text = split_prefix(line)
        if "|" not in text and (row := Row.begun(text, number)):
            self._row(row)
        elif not (self._rest_of_row(text) or self._comment(line) or self._hccl_row(text)):
            self._other(line)

    def close(self, stream: _Stream) -> None:
        self._end_row(stream)
        hccl.mark_wrong_rows(stream.launch, stream.failed_checks)
        self.closed.append(stream.launch)

    def _at(self, part: int) -> _Stream:
        """The launch that a line of this part belongs to: a new one, if its own has passed that part."""
        stream = self.streams.get(self._label) or (self._latest if part >= _DEVICES else None)
        if stream and part >= _DEVICES and stream.launch.ended and stream.after_unfinished:
            self._mixed()
        repeats = part in (_DEVICES, _ROWS)
        if not stream or stream.launch.ended or stream.reached > part - (not repeats):
            if stream and part >= _DEVICES and stream.after_unfinished:
                self._mixed()
            stream = self._begin(part)
        stream.reached = part
        return stream

    def _begin(self, part: int) -> _Stream:
        previous = self.streams.pop(self._label, None)
        if previous:
            self.close(previous)
        launch = Launch(where=f"line {self._number} of {self._name}", started=date_in(self._line))
        launch.op_hint = self._echoed.pop() if len(self._echoed) == 1 else None
        self._echoed.clear()
        if self._rccl_version is not None:
            launch.source, launch.versions["rccl-tests"], self._rccl_version = "rccl-tests", self._rccl_version, None
        unfinished = bool(previous and not previous.launch.ended)
        self._latest = self.streams[self._label] = _Stream(launch, part, unfinished)
        return self._latest

    def _mixed(self) -> NoReturn:
        raise UsageError(
            f"line {self._number} of {self._name}: the output of separate jobs is mixed here, and nothing says which "
            "line is whose. Give each job a file of its own, or label the lines (srun -l, mpirun --tag-output). "
            "If every task printed 'Rank 0', each ran alone: see srun's --mpi"
        )

    def _current(self) -> Launch | None:
        stream = self.streams.get(self._label) or self._latest
        return stream.launch if stream else None

    def _comment(self, line: str) -> bool:
        for pattern, handler in self._comments:
            if match := pattern.search(line):
                handler(match)
                return True
        return False

    def _version(self, match: re.Match[str]) -> None:
        launch = self._at(_VERSION).launch
        launch.source = match[1]
        launch.versions[match[1]] = match[2]
        if match[3]:
            launch.versions[match[1][:4]] = library_version(int(match[3]))

    def _program(self, match: re.Match[str]) -> None:
        self._at(_PROGRAM).launch.op = op_of_program(match[1])

    def _options(self, match: re.Match[str]) -> None:
        launch = self._at(_OPTIONS).launch
        launch.first_bytes, launch.last_bytes = int(match[1]), int(match[2])
        if step := re.search(r"step: (\d{1,20})\((factor|bytes)\)", match[3]):
            launch.step = int(step[1]), step[2]
        if iterations := re.search(r"warmup ?[iI]ters: \d+ iters: (\d{1,9})", match[3]):
            launch.iterations = int(iterations[1])
        if re.search(r"graph: [1-9]", match[3]):
            launch.mode = "graph"

    def _device(self, match: re.Match[str]) -> None:
        launch, rank = self._at(_DEVICES).launch, int(match[1])
        if rank in launch.devices:
            self._mixed()
        launch.add_device(rank, LoggedDevice(match[3], int(match[4]), match[5], match[6], int(match[2] or 0)))

    def _reduced(self, match: re.Match[str]) -> None:
        if launch := self._current():
            launch.last_bytes = int(match[1])

    def _blocking(self, _: re.Match[str]) -> None:
        if launch := self._current():
            launch.mode = "blocking"

    def _rccl(self, match: re.Match[str]) -> None:
        stream = self.streams.get(self._label) or self._latest
        if stream and stream.reached < _DEVICES and not stream.launch.ended:
            stream.launch.source, stream.launch.versions["rccl-tests"] = "rccl-tests", match[1]
        else:
            self._rccl_version = match[1]

    def _rccl_footer(self, _: re.Match[str]) -> None:
        if launch := self._current():
            launch.source = "rccl-tests"

    def _only_in_place(self, _: re.Match[str]) -> None:
        if stream := self.streams.get(self._label):
            stream.only_in_place = True

    def _repeats_in_place(self, _: re.Match[str]) -> None:
        if stream := self.streams.get(self._label):
            stream.repeats_in_place = True

    def _columns(self, match: re.Match[str]) -> None:
        stream = self._at(_COLUMNS)
        columns = match[0].split()
        stream.launch.columns, stream.layout = columns, TableLayout.of(columns, stream.only_in_place)

    def _footer(self, match: re.Match[str]) -> None:
        if stream := self.streams.get(self._label) or self._latest:
            if stream.launch.ended and stream.after_unfinished:
                self._mixed()
            self._end_row(stream)
            stream.launch.ended = True
            stream.launch.wrong_in_footer |= bool(match[2] or (match[1] or "").strip("0"))

    def _below_min_bw(self, _: re.Match[str]) -> None:
        if launch := self._current():
            launch.below_min_bw = True

    def _row(self, row: Row) -> None:
        stream, start = self._at(_ROWS), row.start
        self._end_row(stream)
        stream.layout = stream.layout or TableLayout.of_whole_row(row.cells)
        if stream.layout is None:
            self._warn(f"line {row.line} of {self._name} is left out: it is a cut row, under no table heading")
            return
        sweep = (start.dtype, start.redop, row.cells[0] if row.cells and stream.layout.has_root else None)
        if stream.after_unfinished and start.size_bytes < stream.largest.get(sweep, 0):
            done = stream.launch.readings
            if not (done and done[0].size_bytes == start.size_bytes and stream.launch.next_size() is None):
                self._mixed()  # rather than the next cycle of -N
        stream.largest[sweep], stream.row = start.size_bytes, row
        if row.is_whole(stream.layout):
            self._end_row(stream)

    def _rest_of_row(self, text: str) -> bool:
        stream = self.streams.get(self._label)
        cells = cells_at(" " + text)
        # The program prints four figures at a time: a message that merely begins with a number has fewer.
        if len(cells) < 4 or not self._latest:
            return False
        if stream and stream.row and stream.layout:
            stream.row.cells += cells
            if stream.row.is_whole(stream.layout):
                self._end_row(stream)
        elif not self._latest.launch.ended and not (stream and stream.layout and stream.layout.width > len(cells)):
            self._warn(f"line {self._number} of {self._name} is left out: its figures belong to no row")
        return True

    def _end_row(self, stream: _Stream) -> None:
        if not (stream.row and stream.layout):
            return
        row, stream.row, launch = stream.row, None, stream.launch
        try:
            readings, launch.cut_row = row.readings(stream.layout)
        except ValueError as error:
            self._warn(f"line {row.line} of {self._name} is left out: {error}")
            return
        launch.readings += [each for each in readings if each.in_place or not stream.repeats_in_place]
        if launch.cut_row:
            self._warn(f"the row at line {row.line} of {self._name} lacks some of its figures")

    def _hccl_options(self, match: re.Match[str]) -> None:
        launch = self._at(_OPTIONS).launch
        launch.source = "hccl_test"
        launch.first_bytes, launch.last_bytes, launch.iterations = map(int, match.groups())

    def _hccl_columns(self, _: re.Match[str]) -> None:
        self._at(_COLUMNS).launch.source = "hccl_test"

    def _hccl_failed_check(self, match: re.Match[str]) -> None:
        if stream := self.streams.get(self._label) or self._latest:
            stream.failed_checks.append(hccl.failed_check(stream.launch, match))

    def _hccl_row(self, text: str) -> bool:
        launch = self._current()
        if not (launch and launch.source == "hccl_test" and (start := hccl.ROW_START.search(text))):
            return False
        stream = self._at(_ROWS)
        stream.launch.source = "hccl_test"
        if stream.after_unfinished and launch.readings and int(start[1]) < launch.readings[-1].size_bytes:
            self._mixed()
        if not hccl.read_row(stream.launch, start):
            self._warn(f"the row at line {self._number} of {self._name} lacks some of its figures")
        return True

    def _other(self, line: str) -> None:
        launch = self._current()
        if failure := _FAILURE.search(line):
            self._failure(failure[1] or failure[3], failure[2] or failure[4])
        elif (command := _COMMAND.search(line)) and (op := op_named(command[1])):
            self._echoed.add(op)
        elif launch and (death := _TASK_DIED.search(line)):
            self._task_died(launch, (_SLURM_ERROR.search(line) or death)[0])
        elif launch and not launch.ended:
            if version := debug.LIBRARY.search(line):
                launch.versions.setdefault(version[1].lower(), version[2])
            elif message := hccl.FAILURE.search(line):
                launch.failure = launch.failure or message[0]
            elif message := _SLURM_ERROR.search(line):
                launch.complaint = message[0]

    def _task_died(self, launch: Launch, message: str) -> None:
        if launch.ended:
            launch.died_later = launch.died_later or message
        else:
            launch.failure = launch.failure or message

    def _failure(self, host: str, message: str) -> None:
        if not self._latest:
            self._begin(_OPTIONS)
        open_launches = [stream.launch for stream in self.streams.values() if not stream.launch.ended]
        on_host = [launch for launch in open_launches if len(open_launches) > 1 and host in launch.hosts]
        launch = on_host[-1] if on_host and self._label not in self.streams else self._current()
        assert launch
        if not launch.failed_hosts:
            launch.failure = f"{host}: {message}"
        launch.failed_hosts[host] = None
        if file := _SOURCE_FILE.search(message):
            launch.op_hint = op_named(file[1]) or launch.op_hint
