"""CSV: a line for each measurement."""

import csv
import io
import json
from dataclasses import fields
from typing import Any

from collbench.core.records import Measurement
from collbench.results.exporters import encoded
from collbench.results.journal import Run


def render(run: Run) -> bytes:
    names = [field.name for field in fields(Measurement)]
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["run", "started", *names])
    for row in run.measurements:
        writer.writerow(map(_cell, [run.path.name, run.info.started, *(getattr(row, name) for name in names)]))
    return encoded(text.getvalue())


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run it as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        value = "'" + value
    return value.replace("\0", r"\x00") if isinstance(value, str) else value
