"""`collbench run --backend mpi` beside Intel's MPI Benchmarks, on the same mpirun and the same library."""

import os
import re
import shutil
import statistics
import sys
from collections import defaultdict

import click
from commands import timed, timed_rows

from collbench.backends.devices.cpu import Cpu
from collbench.core.ops import SHARE_ALIGNMENT_BYTES
from collbench.core.units import format_size

RANKS = 2
# IMB's name for each op, and how many of IMB's messages make collbench's whole array.
OPS = {
    "all_reduce": ("Allreduce", 1),
    "all_gather": ("Allgather", RANKS),
    "alltoall": ("Alltoall", RANKS),
    "sendrecv": ("Sendrecv", 1),
}
SMALL_BYTES, LARGE_BYTES = 8, (2**20, 2**26)
SMALL_TOLERANCE_US, LARGE_TOLERANCE = 2, 0.05
# As collbench does: calls back to back, on buffers that have left the cache, and enough of them to be warm.
LIKE_FOR_LIKE = ["-sync", "off", "-off_cache", f"{Cpu.cache_bytes // 2**21},64", "-iter", "20000,1000"]
# From 32 MiB up glibc maps MPICH's scratch buffer afresh in every call, or not, as the process's heap happens to lie.
SAME_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


def ours(mpirun, op, first, last):
    _, rows = timed_rows(f"run --backend mpi --op {op} -b {first} -e {last}", mpirun, timeout=600)
    return {row["size_bytes"]: row["time_us"] for row in rows}


def theirs(command, op, first, last):
    """The slowest rank's time, as collbench's is."""
    name, messages = OPS[op]
    powers = ":".join(str((size // messages).bit_length() - 1) for size in (first, last))
    _, output = timed(*command, name, "-msglog", powers, timeout=600)
    rows = re.findall(r"^\s+(\d+)\s+\d+\s+[\d.]+\s+([\d.]+)", output, re.M)
    return {int(size) * messages: float(slowest) for size, slowest in rows}


@click.command(help=__doc__)
@click.option("--imb", default="IMB-MPI1", show_default=True, help="The peer, already built.")
@click.option("--mpirun", "launcher", default="mpirun", show_default=True, help="With any options of its own.")
@click.option("--op", type=click.Choice(list(OPS)), default="all_reduce", show_default=True)
@click.option("--launches", type=click.IntRange(min=1), default=9, show_default=True, help="Of each, taking turns.")
@click.option("--imb-defaults", is_flag=True, help="Leave IMB its barriers and cached buffers, and malloc as it is.")
def main(imb, launcher, op, launches, imb_defaults):
    mpirun = [*launcher.split(), "-n", str(RANKS)]
    for program, option in ((imb, "--imb"), (mpirun[0], "--mpirun")):
        if not shutil.which(program):
            raise click.UsageError(f"{program} is absent, so nothing was compared: give its path with {option}")
    if not imb_defaults:
        os.environ.update(SAME_HEAP)
    peer_command = [*mpirun, imb, *([] if imb_defaults else LIKE_FOR_LIKE)]
    smallest = SMALL_BYTES if OPS[op][1] == 1 else SHARE_ALIGNMENT_BYTES * RANKS
    pairs = defaultdict(list)
    for _ in range(launches):
        for ends in ((smallest, smallest), LARGE_BYTES):
            own, peer = ours(mpirun, op, *ends), theirs(peer_command, op, *ends)
            for size in own:
                pairs[size].append((own[size], peer[size]))
    print(f"{op}, {RANKS} ranks, {launches} launches of each: median microseconds (range), and the median gap")
    sys.exit(not all([report(size, each) for size, each in pairs.items()]))  # noqa: C419 - prints every size


def report(size, pairs):
    """The gap is taken between neighbouring launches, since a machine's speed drifts."""
    if size < LARGE_BYTES[0]:
        gap = statistics.median(own - peer for own, peer in pairs)
        shown, within = f"{gap:+.2f} us", abs(gap) <= SMALL_TOLERANCE_US
    else:
        gap = statistics.median(own / peer - 1 for own, peer in pairs)
        shown, within = f"{gap:+.1%}", abs(gap) <= LARGE_TOLERANCE
    own, peer = (
        f"{statistics.median(side):.2f} ({min(side):.2f} to {max(side):.2f})" for side in zip(*pairs, strict=True)
    )
    print(f"{format_size(size):>7}  collbench {own:<34} IMB {peer:<34} {shown}{'' if within else '  MISSED'}")
    return within


if __name__ == "__main__":
    main()
