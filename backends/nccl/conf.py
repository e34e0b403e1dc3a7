"""The settings that NCCL takes from its files. Host checks use it too, so it loads no torch."""

import os
import pwd
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

Version = tuple[int, int, int]

_FIRST_TO_READ_CONF_FILE = (2, 23, 0)
_FIRST_TO_READ_HOME = (2, 30, 0)


def with_conf_files(
    environment: Mapping[str, str], version: Version | None = None, root: Path = Path("/"), library: str = "nccl"
) -> dict[str, str]:
    """The environment wins over the user's file, and that over the system's. No version stands for the newest."""
    settings = dict(environment)
    users = _users_file(environment, version or _FIRST_TO_READ_HOME, library)
    for name in filter(None, (users, f"/etc/{library}.conf")):
        path = root / name.lstrip("/") if name.startswith("/") else Path(name)
        with suppress(OSError):
            for key, value in re.findall(r"^(\w+)=(.*)", path.read_text("utf-8-sig", "replace"), re.MULTILINE):
                settings.setdefault(key, value.strip())
    return settings


def _users_file(environment: Mapping[str, str], version: Version, library: str) -> str | None:
    if version >= _FIRST_TO_READ_CONF_FILE and (named := environment.get("NCCL_CONF_FILE")):
        return named
    try:
        home = environment["HOME"] if version >= _FIRST_TO_READ_HOME else pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return None
    return f"{home}/.{library}.conf"
