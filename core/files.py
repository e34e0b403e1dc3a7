"""Reads a user's file within a limit, and writes one so that nobody meets half of it."""

import secrets
from pathlib import Path

from collbench.core.errors import UsageError
from collbench.core.records import RUN_FILES
from collbench.core.units import format_size


def read_limited(path: Path, most_bytes: int, kind: str) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > most_bytes:
        raise UsageError(f"{path} is past the limit of {format_size(most_bytes)} for {kind}")
    return data


def write_whole(target: Path, content: bytes) -> None:
    draft = target.parent / f".{target.name}.{secrets.token_hex(4)}"
    try:
        draft.write_bytes(content)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: Path, content: bytes) -> None:
    """At a place that the user chose."""
    target = path.resolve()
    if target.name in RUN_FILES and target.exists():
        raise UsageError(f"{path} is part of a stored run, and would be lost: choose another name")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)  # a pipe or a device must not be replaced
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            write_whole(target, content)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
