"""Writes a run's folder as the run goes, so that it is readable whenever it stops."""

import json
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from collbench.core.errors import CollbenchError, UsageError
from collbench.core.files import write_whole
from collbench.core.records import FORMAT_VERSION, INFO_FILE, ROWS_FILE, Measurement, RunInfo

FOLDER_TIME = "%Y%m%d-%H%M%S"  # with which a run's folder begins
_encode_row = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def stamp(moment: datetime) -> str:
    """In UTC. A time with no zone is taken to be so already."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat(timespec="seconds")


def now() -> str:
    return stamp(datetime.now(UTC))


@dataclass
class Run:
    path: Path
    info: RunInfo
    measurements: list[Measurement]

    def document(self) -> dict[str, Any]:
        rows = [vars(row) for row in self.measurements]
        return {"path": str(self.path), **_info_document(self.info), "measurements": rows}


def folder_name(info: RunInfo) -> str:
    return f"{datetime.fromisoformat(info.started):{FOLDER_TIME}}-{secrets.token_hex(4)}"


class Journal:
    def __init__(self, parent: Path, info: RunInfo) -> None:
        path = parent.absolute() / folder_name(info)
        try:
            path.mkdir(parents=True)
            (path / ROWS_FILE).touch()
        except OSError as error:
            raise UsageError(f"cannot make a run's folder in {parent}: {error.strerror}") from error
        self.run = Run(path, info, [])
        self.save_info()

    def save_info(self) -> None:
        with self._writing():
            write_whole(self.run.path / INFO_FILE, json.dumps(_info_document(self.run.info), indent=1).encode() + b"\n")

    def append(self, *rows: Measurement) -> None:
        self.run.measurements += rows
        self.write(rows)

    def discard(self) -> None:
        shutil.rmtree(self.run.path, ignore_errors=True)

    def write(self, rows: Sequence[Measurement]) -> None:
        """Stores rows without holding them in memory."""
        with self._writing(), (self.run.path / ROWS_FILE).open("a") as file:
            file.writelines(_encode_row(vars(row)) + "\n" for row in rows)
        self.run.info.measurement_count = (self.run.info.measurement_count or 0) + len(rows)

    def keep_debug_file(self, rank: int, name: str, text: str) -> None:
        folder = self.run.path / "debug"
        with self._writing():
            folder.mkdir(exist_ok=True)
            with (folder / f"rank{rank}-{Path(name).name}").open("a", encoding="utf-8") as file:
                file.write(text)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CollbenchError(f"cannot write to {self.run.path}: {error.strerror}") from error


def _info_document(info: RunInfo) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **asdict(info)}
