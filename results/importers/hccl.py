"""The lines of hccl_test."""

import re
from bisect import insort
from typing import NamedTuple

from collbench.results.importers.launches import Launch, Reading

HEADER = re.compile(r"the minbytes is (\d{1,16}), maxbytes is (\d{1,16}), iters is (\d{1,9})", re.ASCII)
COLUMNS = re.compile(r"data_size\(Bytes\)\s*:?\s*\|\s*ave?g_time\(us\)")
ROW_START = re.compile(r"(?<![\w.])(\d{1,16})\s*\|", re.ASCII)
FAILURE = re.compile(r"hccl interface return err\w*.*|acl interface return err\w*.*|\w+ execute failed.*", re.ASCII)
FAILED_CHECK = re.compile(r"[Rr]ank id (\d{1,9}), check result failed", re.ASCII)
_FIGURES = re.compile(r"\s*(\d{1,12}(?:\.\d{1,9})?)\s*\|(?:\s*[\d.]+\s*\|)+\s*(success|failed|NULL)", re.ASCII)


class FailedCheck(NamedTuple):
    """What a rank says of its own data. Its line may come before or after the root's row."""

    rank: int
    rows_before: int
    row: Reading | None  # the rank's own, where it prints one


def failed_check(launch: Launch, match: re.Match[str]) -> FailedCheck:
    start = ROW_START.search(match.string, match.end())
    return FailedCheck(int(match[1]), len(launch.readings), _reading(start) if start else None)


def mark_wrong_rows(launch: Launch, checks: list[FailedCheck]) -> None:
    rows = launch.readings
    for rank, rows_before, own in checks:
        nearest_first = rows[rows_before:] + rows[:rows_before][::-1]
        row = next((row for row in nearest_first if (row.size_bytes == own.size_bytes if own else row.wrong)), own)
        if row is None:
            launch.wrong_in_footer = True
            continue
        if row is own:
            insort(rows, row, key=lambda each: each.size_bytes)
        row.wrong, row.wrong_elements = True, None
        row.wrong_ranks.append(rank)


def read_row(launch: Launch, start: re.Match[str]) -> bool:
    """Whether the row is whole."""
    if not (reading := _reading(start)):
        return False
    size = reading.size_bytes
    if launch.readings and (last := launch.readings[-1].size_bytes) and size > last:
        launch.step = (size // last, "factor") if _by_factor(launch, last, size) else (size - last, "bytes")
    launch.readings.append(reading)
    launch.ended = launch.last_bytes is not None and size >= launch.last_bytes
    return True


def _reading(start: re.Match[str]) -> Reading | None:
    """The bandwidth is left aside: in some releases that "GB/s" is GiB/s."""
    if not (figures := _FIGURES.match(start.string, start.end())):
        return None
    reading = Reading(size_bytes=int(start[1]), time_us=float(figures[1]), wrong=figures[2] == "failed")
    reading.wrong_elements = 0 if figures[2] == "success" else None
    return reading


def _by_factor(launch: Launch, last: int, size: int) -> bool:
    return size % last == 0 and (len(launch.readings) < 2 or last - launch.readings[-2].size_bytes != size - last)
