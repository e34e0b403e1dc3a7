"""Opens a stored run, holding each field to its annotation."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import msgspec

from collbench.core.errors import NewerFormat, UsageError
from collbench.core.records import (
    FORMAT_VERSION,
    INFO_FILE,
    LINK_SETTINGS,
    ROWS_FILE,
    RUN_FILES,
    HostInfo,
    Measurement,
    RankInfo,
    RunInfo,
)
from collbench.core.stored import build, require_known
from collbench.results.journal import Run, stamp
from collbench.workloads.catalog import workload_of

SHORTEST_TIME_US = 1e-100  # so that any ratio of two is finite


def folder_of(path: Path) -> Path:
    """A run is named by its folder, or by a file in it."""
    return path.parent if path.name in RUN_FILES else path


def read_run(path: Path) -> Run:
    folder = folder_of(path).absolute()
    info = read_info(folder)
    with reading(folder / ROWS_FILE):
        *lines, tail = (folder / ROWS_FILE).read_text(encoding="utf-8-sig", errors="replace").split("\n")
    cut = bool(tail.strip()) and not (tail.rstrip().endswith("}") and tail.count("{") == tail.count("}"))
    rows = []
    try:
        for number, line in enumerate(lines if cut else [*lines, tail], 1):  # noqa: B007 - the error names it
            if line.strip():
                rows.append(_measurement(line))
    except Exception:  # named only now, which spares every good line the cost
        with reading(f"line {number} of {folder / ROWS_FILE}"):
            raise
    if cut:
        info.warnings.append(f"the last line of {ROWS_FILE} was cut short, and is left out")
    # The rows that a bad copy lost may be the ones that failed, so what is left must not pass for a whole run.
    if info.state == "complete" and (cut or len(rows) < (info.measurement_count or 0)):
        info.state, info.error = "aborted", f"{ROWS_FILE} has lost rows since it was written: {len(rows):,} are left."
    return Run(folder, info, rows)


@contextmanager
def reading(what: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {what}: {error.strerror}") from error
    except KeyError as error:
        raise UsageError(f"{what} is damaged: it lacks {error}") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{what} is damaged: {error}") from error


def read_info(folder: Path) -> RunInfo:
    with reading(folder / INFO_FILE):
        if not (folder / INFO_FILE).is_file():
            inside = sorted(file.parent for file in folder.glob(f"*/{INFO_FILE}"))
            hint = f"; the latest run inside it is {inside[-1]}" if inside else ""
            raise UsageError(f"{folder} is not a run: it has no {INFO_FILE}{hint}")
        stored = _DECODER.decode((folder / INFO_FILE).read_text(encoding="utf-8-sig"))
        version = stored.pop("format_version")
        if version > FORMAT_VERSION:
            raise NewerFormat(
                f"{folder} has format {version}, and this collbench reads up to {FORMAT_VERSION}: upgrade it"
            )
        for kind, entries in ((HostInfo, stored["hosts"].values()), (RankInfo, stored["seats"])):
            for entry in entries:
                require_known(kind, entry)
        info = build(RunInfo, stored)
        info.started = stamp(datetime.fromisoformat(info.started))
        for name in LINK_SETTINGS:
            if (value := info.settings.get(name)) is not None and not 1e-12 < value < 1e12:
                raise ValueError(f"its setting {name} cannot be {value}")
        return info


def _measurement(line: str) -> Measurement:
    row = build(Measurement, _DECODER.decode(line))
    if 0 < (row.time_us or 0) < SHORTEST_TIME_US:
        raise ValueError(f"time_us cannot be {row.time_us}")
    workload_of(row).validate_row(row)
    return row


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is no figure")


# Not msgspec's, which refuses the lone surrogates that a file name may bring.
_DECODER = json.JSONDecoder(parse_constant=_refuse)
