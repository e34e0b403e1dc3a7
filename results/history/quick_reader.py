"""Reads an undamaged run several times as fast as `read_run`, by decoding and checking its rows in one pass."""

from contextlib import suppress
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from collbench.core.records import ROWS_FILE, Measurement
from collbench.results.journal import Run
from collbench.results.reader import SHORTEST_TIME_US, read_info, read_run

# Measurement's twin: msgspec builds a Struct faster than a dataclass, and can refuse unknown fields in it.
_TYPES = get_type_hints(Measurement, include_extras=True)
_ROW = msgspec.defstruct(
    "Row",
    [
        (each.name, _TYPES[each.name], msgspec.NODEFAULT if each.default is MISSING else each.default)
        for each in fields(Measurement)
    ],
    namespace={"curve": Measurement.curve},
    kw_only=True,
    forbid_unknown_fields=True,
    gc=False,
)
_DECODER = msgspec.json.Decoder(_ROW)


def read_quickly(folder: Path) -> Run:
    """Its rows have only the fields of a Measurement, and `curve`. The caller has their workloads check them.

    Anything else that is amiss is left to `read_run`, which mends it or names it.
    """
    info = read_info(folder)
    with suppress(OSError, ValueError, RecursionError, msgspec.MsgspecError):
        rows: list[Any] = _DECODER.decode_lines((folder / ROWS_FILE).read_bytes())
        shortest = min(filter(None, [row.time_us for row in rows]), default=SHORTEST_TIME_US)
        if len(rows) >= (info.measurement_count or 0) and shortest >= SHORTEST_TIME_US:
            return Run(folder, info, rows)
    return read_run(folder)
