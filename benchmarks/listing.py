"""Times `list` and `show latest` on a year of nightly runs, and the start of other commands."""

import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

from collbench import __version__
from collbench.core.records import RankInfo, RunInfo
from collbench.core.terminal import print_table
from collbench.results.journal import Journal, stamp


def store_a_year(history: Path, world: int) -> None:
    seats = [RankInfo(rank=rank, host=f"node{rank // 8}", local_rank=rank % 8, device="H100") for rank in range(world)]
    for night in range(365):
        started = stamp(datetime.now(UTC) - timedelta(days=night))
        about = {"collbench": __version__, "command": ["collbench", "run"], "launcher": "srun", "settings": {}}
        Journal(history, RunInfo(**about, started=started, world=world, seats=seats, state="complete"))


def timed(arguments: str, folder: str, ranks: str = "") -> dict[str, str]:
    """The best of three."""
    tries = []
    for _ in range(3):
        cpu, began = sum(getrusage(RUSAGE_CHILDREN)[:2]), time.monotonic()
        words = [sys.executable, "-m", "collbench", *arguments.split()]
        subprocess.run(words, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        tries.append((time.monotonic() - began, sum(getrusage(RUSAGE_CHILDREN)[:2]) - cpu))
    wall, cpu = map(min, zip(*tries, strict=True))
    return {"command": arguments, "ranks": ranks, "wall s": f"{wall:.2f}", "CPU s": f"{cpu:.2f}"}


if __name__ == "__main__":
    lines = [timed(arguments, ".") for arguments in ("--help", "run --help", "show --help")]
    for world in (64, 2048):
        with tempfile.TemporaryDirectory() as folder:
            store_a_year(Path(folder, "collbench-runs"), world)
            lines += [timed(arguments, folder, str(world)) for arguments in ("list", "show latest")]
    print_table(lines, left=("command",))
