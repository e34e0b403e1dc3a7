"""A temporary folder that goes with this process, even if that is killed."""

import shutil
import subprocess
import tempfile
from pathlib import Path

# Its input ends when this process and its workers have. A shell starts in a millisecond, and needs no memory.
_SWEEPER = """
trap '' INT TERM HUP
while read -r line; do group=$line; done
[ -z "$group" ] || kill -9 "-$group"
command -p rm -rf -- "$1"
"""


class Scratch:
    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="collbench-"))
        self._sweeper = subprocess.Popen(
            ["/bin/sh", "-c", _SWEEPER, "sweeper", self.path],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def take_along(self, process_group: int) -> None:
        """Those processes are killed too, if this one is."""
        assert self._sweeper.stdin
        self._sweeper.stdin.write(b"%d\n" % process_group)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        with self._sweeper:
            self._sweeper.kill()
