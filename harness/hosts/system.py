"""A host's files and tools. What is absent, forbidden or hung reads as None."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

TOOL_SECONDS = 10
_TOOL_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/sbin", "/usr/local/Ascend/driver/tools")
_TOOLS_AT_ONCE = 8


def read(path: Path) -> str | None:
    try:
        return path.read_text("utf-8-sig", "replace").strip()
    except OSError:  # sysfs answers EINVAL for what a driver does not know
        return None


def read_number(path: Path) -> float | None:
    """The number that a file starts with, as in "16.0 GT/s PCIe"."""
    number = find(r"\A(\d+(?:\.\d+)?)", read(path))
    return None if number is None else float(number)


def find(pattern: str, text: str | None) -> str | None:
    match = re.search(pattern, text or "", re.MULTILINE | re.IGNORECASE)
    return match[1].strip() if match else None


class System:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._hung: set[str] = set()

    @cached_property
    def virtual(self) -> bool:
        return bool(find(r"^flags\s*:.*\b(hypervisor)\b", read(self.path("proc/cpuinfo"))))

    def path(self, absolute: str) -> Path:
        return self.root / absolute.lstrip("/")

    def run(self, tool: str, *arguments: str) -> str | None:
        folders = [str(self.path(folder)) for folder in (*os.get_exec_path(), *_TOOL_FOLDERS) if folder.startswith("/")]
        program = shutil.which(tool, path=os.pathsep.join(folders))
        if not program or tool in self._hung:
            return None
        try:
            process = subprocess.Popen(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "LC_ALL": "C"},
                errors="replace",
            )
        except OSError:
            return None
        try:
            output, _ = process.communicate(timeout=TOOL_SECONDS)
        except subprocess.TimeoutExpired:
            # Not waited for: a tool that is stuck in a driver does not die.
            process.kill()
            self._hung.add(tool)
            return None
        return output if process.returncode == 0 else None

    def run_each(self, commands: Iterable[Sequence[str]]) -> list[str | None]:
        with ThreadPoolExecutor(_TOOLS_AT_ONCE) as pool:
            return list(pool.map(lambda command: self.run(*command), commands))
