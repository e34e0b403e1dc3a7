"""Lists the runs of a history without reading their measurements, and finds the one that a name stands for."""

import difflib
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from collbench.core.errors import UsageError
from collbench.core.naming import some
from collbench.core.records import INFO_FILE, ROWS_FILE
from collbench.results.history.folders import is_run, run_folders
from collbench.results.journal import FOLDER_TIME, stamp
from collbench.results.reader import folder_of, read_info_document, reading

DEFAULT_HISTORY = Path("collbench-runs")
LATEST = "latest"
_STORED = {"label", "command", "backend", "world", "measurement_count", "exit_code", "repeats"}


@dataclass(kw_only=True)
class ListedRun:
    """Of a run whose run.json cannot be read, only the path, the damage and a rough start are known."""

    path: Path
    started: str
    label: str | None = None
    command: list[str] | None = None
    backend: str | None = None
    world: int | None = None
    host_count: int | None = None
    measurement_count: int | None = None
    state: str | None = None
    exit_code: int | None = None
    verdict: str | None = None
    repeats: str | None = None
    damage: str | None = None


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
    for run in reversed(runs):
        if is_launching and _is_starting(run):  # rank 0 makes this launch's folder while other ranks still look
            continue
        if run.state is None:  # an older run must not pass for it
            raise UsageError(f"{run.damage}. It may be the run that {name!r} stands for: move it away, or name a run")
        if name in (LATEST, run.label) and not run.repeats:
            return run.path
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
    stored = read_info_document(folder)
    with reading(folder / INFO_FILE):
        same = {name: stored[name] for name in stored.keys() & _STORED}
        own = {
            "started": stamp(datetime.fromisoformat(stored["started"])),
            "state": stored.get("state", "running"),
            "host_count": len(stored["hosts"]),
            "verdict": (stored.get("verdict") or {}).get("verdict"),
        }
        run = msgspec.convert(same | own | {"path": folder}, ListedRun)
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
