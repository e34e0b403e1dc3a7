"""Lists the runs of a history without reading their measurements, and finds the one that a name stands for."""

import difflib
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec

from collbench.core.errors import UsageError
from collbench.core.naming import some
from collbench.core.records import FORMAT_VERSION, INFO_FILE, ROWS_FILE, RunInfo
from collbench.core.terminal import tell
from collbench.results.history.folders import is_run, run_folders
from collbench.results.journal import FOLDER_TIME, stamp
from collbench.results.reader import folder_of, read_info, reading

DEFAULT_HISTORY = Path("collbench-runs")
LATEST = "latest"
_AS_STORED = ("label", "command", "launcher", "backend", "world", "measurement_count", "state", "exit_code", "repeats")


@dataclass(kw_only=True)
class ListedRun:
    """Of a run whose run.json cannot be read, only the path, the damage and a rough start are known."""

    path: Path
    started: str
    label: str | None = None
    command: list[str] | None = None
    launcher: str | None = None
    backend: str | None = None
    world: int | None = None
    host_count: int | None = None
    measurement_count: int | None = None
    state: str | None = None
    exit_code: int | None = None
    verdict: str | None = None
    repeats: str | None = None
    damage: str | None = None


class _Skipped(msgspec.Struct):
    pass


class _Outcome(msgspec.Struct):
    verdict: str


class _Heading(msgspec.Struct):
    """The parts of run.json that a list needs."""

    format_version: Annotated[int, msgspec.Meta(le=FORMAT_VERSION)]
    started: str
    command: list[str]
    launcher: str
    world: int
    hosts: dict[str, _Skipped]
    state: str = "running"
    label: str | None = None
    backend: str | None = None
    measurement_count: int | None = None
    exit_code: int | None = None
    verdict: _Outcome | None = None
    repeats: str | None = None


def list_runs(history: Path) -> list[ListedRun]:
    """Oldest first, as `regress` orders them."""
    return sorted(map(_listed, run_folders(history)), key=lambda run: (run.started, _written(run.path)))


def find_run(text: str | Path, history: Path | None = None, keeps_folder: bool = False) -> Path:
    """The run that a path, `latest` or a label stands for.

    `history` is where the caller is about to store a run. A bare name is sought there, or else in the default one.
    """
    name = Path(text)
    place = name.parent if "/" in str(text).rstrip("/") else history or DEFAULT_HISTORY
    # os.path, since before Python 3.14 Path raises for a name that is too long or a folder that is closed.
    if found := next(filter(os.path.exists, (name, place / name.name)), None):
        with reading(found):
            if keeps_folder or is_run(found) or not found.is_dir():
                return folder_of(found)
        return _newest(found, LATEST, history is not None)
    if not os.path.isdir(place):  # noqa: PTH112
        raise UsageError(f"{name} is not a run: there is no such folder, and no history {place} to look in")
    return _newest(place, name.name, history is not None)


def _newest(history: Path, name: str, is_launching: bool) -> Path:
    runs = list_runs(history)
    # Rank 0 makes a launch's folder while the other ranks may still be looking.
    runs = [run for run in runs if not (is_launching and _is_starting(run))]
    named = [run for run in runs if (name in (LATEST, run.label) or run.state is None) and not run.repeats]
    if named:
        newest, last = named[-1], max(reversed(named), key=lambda run: _written(run.path))
        if newest.state is None:  # an older run must not pass for it
            raise UsageError(f"{newest.damage}. It may be the run that {name!r} stands for: move it, or name a run")
        if last is not newest and last.launcher == "import" and not is_launching:
            tell(f"Warning: using {newest.path.name}. {last.path.name} was imported later, but has an earlier date.")
        return newest.path
    labels = sorted({run.label for run in runs if run.label})
    hint = f"; did you mean {some(difflib.get_close_matches(name, labels) or labels)}?" if labels else ""
    raise UsageError(f"{name} is not a run: {history} has no such folder or label{hint}")


def _is_starting(run: ListedRun) -> bool:
    with suppress(OSError):
        return run.state in (None, "running") and not (run.path / ROWS_FILE).stat().st_size
    return False


def _listed(folder: Path) -> ListedRun:
    try:
        return _read(folder)
    except UsageError as error:
        try:
            started = datetime.strptime(folder.name.rpartition("-")[0], FOLDER_TIME)
        except ValueError:
            started = datetime.fromtimestamp(_written(folder), UTC)
        return ListedRun(path=folder, started=stamp(started), damage=str(error))


def _read(folder: Path) -> ListedRun:
    with reading(folder / INFO_FILE):
        try:
            stored: _Heading | RunInfo = msgspec.json.decode((folder / INFO_FILE).read_bytes(), type=_Heading)
        except (OSError, ValueError, msgspec.DecodeError):
            stored = read_info(folder)  # far slower, but it names the damage, and takes all that a stored run may hold
        started = stamp(datetime.fromisoformat(stored.started))
    same = {name: getattr(stored, name) for name in _AS_STORED}
    verdict = stored.verdict.verdict if stored.verdict else None
    run = ListedRun(path=folder, started=started, host_count=len(stored.hosts), verdict=verdict, **same)
    run.damage = _damage_to_rows(run)
    return run


def _damage_to_rows(run: ListedRun) -> str | None:
    """Only the file's end is read, which is where a bad copy shows."""
    try:
        with reading(path := run.path / ROWS_FILE), path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 64, 0))
            is_cut = run.state == "complete" and run.measurement_count and not file.read().rstrip().endswith(b"}")
    except UsageError as error:
        return str(error)
    return f"{path} was cut short" if is_cut else None


def _written(folder: Path) -> float:
    """It orders the runs that began in one second."""
    with suppress(OSError):
        return (folder / ROWS_FILE).stat().st_mtime
    return folder.lstat().st_mtime
