"""The rows of nccl-tests' table, in each layout that it has had, put together again where other text cut them."""

import re
from dataclasses import dataclass, field, replace

from collbench.results.importers.launches import Reading, checked_figure

_ROW_START = re.compile(
    r"(?<![\w.])(\d{1,16})\s+(\d{1,16})\s+(u?int\d*|float\d*|half|double|bfloat16|char|b?fp?8\w{1,8})(?![\w])"
    r"(?:\s+(sum|prod|min|max|avg|mulsum|none))?",
    re.ASCII,
)
_CELL = re.compile(r"\s+(-?\d{1,20}(?:\.\d{1,20})?(?:e[+-]\d{1,3})?\*?|N/A|-?nan|inf)", re.ASCII)
ONLY_IN_PLACE = "Measured in place only"  # a comment of collbench's own export
_TIME_COLUMNS = ("time", "cputime")
_CELLS_READ = 4  # time, algbw, busbw and the check; per-iteration figures may follow


@dataclass
class TableLayout:
    has_root: bool
    halves: tuple[bool, ...] = (False, True)  # whether each is in place
    width: int = _CELLS_READ
    counts_wrong: bool = True  # older versions print the largest difference instead
    microseconds: float = 1.0  # in the table's unit of time
    cpu_time: bool = False

    @classmethod
    def of(cls, columns: list[str], only_in_place: bool) -> "TableLayout":
        starts = [index for index, name in enumerate(columns) if name in _TIME_COLUMNS]
        return cls(
            has_root="root" in columns,
            halves=(False, True) if len(starts) > 1 else (only_in_place,),
            width=max(starts[1] - starts[0], _CELLS_READ) if len(starts) > 1 else _CELLS_READ,
            counts_wrong="#wrong" in columns,
            microseconds=1000.0 if columns[0] == "bytes" else 1.0,
            cpu_time="cputime" in columns,
        )

    @classmethod
    def of_whole_row(cls, cells: list[str]) -> "TableLayout | None":
        """For an excerpt that has lost the table's heading."""
        halves, has_root = divmod(len(cells), _CELLS_READ)
        if halves not in (2, 4) or has_root > 1:
            return None
        counts_wrong = bool(has_root) and not any("e-" in cell or "e+00" in cell for cell in cells)
        return cls(bool(has_root), width=len(cells) // 2, counts_wrong=counts_wrong)


@dataclass
class Row:
    line: int
    start: Reading
    cells: list[str] = field(default_factory=list)

    @classmethod
    def begun(cls, text: str, line: int) -> "Row | None":
        if not (match := _ROW_START.search(text)):
            return None
        start = Reading(size_bytes=int(match[1]), count=int(match[2]), dtype=match[3], redop=match[4])
        return cls(line, start, cells_at(text, match.end()))

    def is_whole(self, layout: TableLayout) -> bool:
        return len(self.cells) >= layout.has_root + layout.width * (len(layout.halves) - 1) + _CELLS_READ

    def readings(self, layout: TableLayout) -> tuple[list[Reading], Reading | None]:
        """The halves that are whole, and the first that is not. Raises ValueError on figures that cannot be."""
        start, cells = self.start, self.cells[layout.has_root :]
        if layout.has_root and self.cells:
            start = replace(start, root=int(self.cells[0]))
        found: list[Reading] = []
        for index, in_place in enumerate(layout.halves):
            half = cells[index * layout.width :][:_CELLS_READ]
            reading = replace(start, in_place=in_place)
            if len(half) < _CELLS_READ:
                return found, reading
            if half != ["N/A"] * _CELLS_READ:
                found.append(_filled(reading, half, layout))
        return found, None


def cells_at(text: str, position: int = 0) -> list[str]:
    cells = []
    while match := _CELL.match(text, position):
        cells.append(match[1])
        position = match.end()
    return cells


def _filled(reading: Reading, cells: list[str], layout: TableLayout) -> Reading:
    time, reading.algbw, reading.busbw, check = map(_number, cells)
    if layout.cpu_time:
        reading.host_us = time
    elif time is not None:
        reading.time_us = time * layout.microseconds
    reading.checked = cells[-1] != "N/A"
    reading.wrong = cells[-1].endswith("*")  # rccl-tests' mark
    if layout.counts_wrong and check is not None:
        reading.wrong_elements, reading.wrong = round(check), reading.wrong or check > 0
    return reading


def _number(cell: str) -> float | None:
    return None if cell == "N/A" else checked_figure(float(cell.rstrip("*")))
