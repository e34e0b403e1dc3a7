"""Prints text and tables so that users' text stays text."""

import json
import math
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any

from rich.cells import cell_len, chop_cells

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_GUTTER, _NARROW_GUTTER = "   ", "  "
_NARROWEST_TEXT = 24


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def print_json(document: Mapping[str, Any]) -> None:
    # One write, so that a launcher which merges streams cannot split it with a message.
    sys.stdout.write(json.dumps(document, allow_nan=False) + "\n")
    sys.stdout.flush()


def tell(text: str) -> None:
    with suppress(OSError):  # a run must not end because nobody reads its progress
        print(printable(text), file=sys.stderr, flush=True)


def figure(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    if value >= 10**digits:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".") if value >= 0.01 else f"{value:.6f}"


def print_table(rows: Sequence[Mapping[str, str]], left: Sequence[str] = (), keys: Sequence[str] = ()) -> None:
    """Columns are the rows' keys, less those that are empty throughout. Those in `left` hold text, not figures.

    No cell is ever cropped. On a narrow terminal, headings and text wrap. If that is not enough, the table is printed
    in parts, each with the columns in `keys`, or else with the first.
    """
    # Not rich's Table, which took nine tenths of the time of `show`.
    columns = [
        _Column(printable(name), [printable(row.get(name, "")) for row in rows], name in left, name in keys)
        for name in dict.fromkeys(name for row in rows for name in row)
        if any(row.get(name, "") not in ("", "-") for row in rows)
    ]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    widths = [max(column.width, cell_len(column.name)) for column in columns]
    if _span(widths, _GUTTER) <= room:
        print(_drawn(columns, widths, _GUTTER), flush=True)
        return
    columns[0].is_key |= not keys
    parts = (_drawn(part, _fitted(part, room), _NARROW_GUTTER) for part in _parts(columns, room))
    print("\n\n".join(parts), flush=True)


@dataclass(eq=False)
class _Column:
    name: str
    cells: list[str]
    is_text: bool
    is_key: bool

    @cached_property
    def width(self) -> int:
        return max(map(cell_len, [*self.name.split(), *self.cells]))

    def width_within(self, text_width: int) -> int:
        return min(self.width, text_width) if self.is_text else self.width


def _span(widths: Sequence[int], gutter: str) -> int:
    return sum(widths) + len(gutter) * (len(widths) - 1)


def _fitted(columns: Sequence[_Column], room: float) -> list[int]:
    """Text gets the room that the figures leave."""
    for text_width in range(max(int(room), _NARROWEST_TEXT), _NARROWEST_TEXT - 1, -1):
        widths = [column.width_within(text_width) for column in columns]
        if _span(widths, _NARROW_GUTTER) <= room:
            break
    return widths


def _parts(columns: Sequence[_Column], room: float) -> list[list[_Column]]:
    keys = [column for column in columns if column.is_key]
    parts: list[list[_Column]] = [[]]
    for column in (column for column in columns if not column.is_key):
        if parts[-1] and _span(_fitted([*keys, *parts[-1], column], room), _NARROW_GUTTER) > room:
            parts.append([])
        parts[-1].append(column)
    return [[column for column in columns if column.is_key or column in part] for part in parts]


def _drawn(columns: Sequence[_Column], widths: Sequence[int], gutter: str) -> str:
    def padded(cell: str, column: _Column, width: int) -> str:
        gap = " " * (width - cell_len(cell))
        return cell + gap if column.is_text else gap + cell

    def lines(cells: Iterable[str]) -> list[str]:
        wrapped = zip_longest(*map(_wrapped, cells, widths), fillvalue="")
        return [gutter.join(map(padded, line, columns, widths)).rstrip() for line in wrapped]

    body = (line for cells in zip(*(column.cells for column in columns), strict=True) for line in lines(cells))
    return "\n".join([*lines(column.name for column in columns), "-" * _span(widths, gutter), *body])


def _wrapped(cell: str, width: int) -> list[str]:
    if cell_len(cell) <= width:
        return [cell]
    # textwrap counts characters, and some take two cells.
    return [piece for line in textwrap.wrap(cell, width, break_on_hyphens=False) for piece in chop_cells(line, width)]
