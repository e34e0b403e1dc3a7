"""Parquet, and the Arrow table that `collbench.load` shares with it."""

import json
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import pyarrow as pa
import pyarrow.parquet

from collbench.core.errors import UsageError
from collbench.core.records import Measurement
from collbench.results.journal import Run

_SCALARS = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def render(run: Run) -> bytes:
    pyarrow.parquet.write_table(arrow_table(run), sink := pa.BufferOutputStream())
    return bytes(sink.getvalue())


def arrow_table(run: Run) -> pa.Table:
    """Its types come from the record, so that they are the same in every run."""
    rows = run.measurements
    try:
        columns = {
            "run": pa.array([run.path.name] * len(rows), pa.string()),
            "started": pa.array([run.info.started] * len(rows), pa.string()).cast(pa.timestamp("s", "UTC")),
        }
        for name, hint in get_type_hints(Measurement).items():
            values = [getattr(row, name) for row in rows]
            if (kind := _arrow_type(hint)) == pa.string():
                values = [json.dumps(value, sort_keys=True) if type(value) is dict else value for value in values]
            columns[name] = pa.array(values, kind)
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{run.path} is damaged: {error}") from error
    return pa.table(columns)


def _arrow_type(hint: Any) -> pa.DataType:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return _arrow_type(arguments[0])
    if origin is list:
        return pa.list_(_arrow_type(arguments[0]))
    return pa.string() if origin in (Literal, dict) else _SCALARS[hint]
