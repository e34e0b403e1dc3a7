"""A call of collbench.run_sweep beside the same command."""

import statistics
import sys
import tempfile

import click
from commands import COLLBENCH, timed

_CALL = "import collbench; collbench.run_sweep(backend='gloo', max_bytes='1M', budget=0.02)"
_PROGRAMS = {
    "python": [sys.executable, "-c", "pass"],
    "import collbench": [sys.executable, "-c", "import collbench"],
    "the command": [*COLLBENCH, "run", "--backend", "gloo", "--max-bytes", "1M", "--budget", "0.02"],
    "the call": [sys.executable, "-c", _CALL],
}


@click.command(help=__doc__)
@click.option("--repeats", default=5, show_default=True)
def main(repeats):
    with tempfile.TemporaryDirectory() as folder:
        turns = [[timed(*words, cwd=folder)[0] for words in _PROGRAMS.values()] for _ in range(repeats)]
    for name, seconds in zip(_PROGRAMS, zip(*turns, strict=True), strict=True):
        print(f"{name:<18} {statistics.median(seconds):6.3f} s, from {min(seconds):.3f} to {max(seconds):.3f}")


if __name__ == "__main__":
    main()
