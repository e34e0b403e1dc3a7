"""Wall time, figures and spread between launches, beside nccl-tests built with MPI. It needs GPUs.

On one GPU, start MPS first and set CUDA_MPS_PIPE_DIRECTORY. Both sides then share the GPU in the same way.
"""

import shlex
import statistics
from collections import defaultdict
from pathlib import Path

import click
from commands import timed, timed_rows
from sharing import on_sockets, peer_variables

OPS = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "alltoall", "sendrecv")
MIB = 2**20


def collbench(arguments, text=None):
    """The wall time, and each (op, size, in place) with its microseconds."""
    seconds, rows = timed_rows(arguments, input=text)
    return seconds, {(row["op"], row["size_bytes"], row["in_place"]): row["time_us"] for row in rows if row["time_us"]}


def spread(launches):
    times = defaultdict(list)
    for _, figures in launches:
        for key, microseconds in figures.items():
            times[key].append(microseconds)
    return statistics.median((max(each) - min(each)) / statistics.median(each) for each in times.values())


def print_outliers(title, ours, theirs, sizes, agrees):
    keys = [key for key in ours if key in theirs and key[1] in sizes]
    outliers = [key for key in keys if not agrees(ours[key], theirs[key])]
    print(f"{title}: {len(keys) - len(outliers)} of {len(keys)}")
    for key in outliers:
        print(f"  {key[0]} {key[1]} B: {ours[key]:.1f} us against {theirs[key]:.1f}")


@click.command(help=__doc__)
@click.option("--peer", type=click.Path(path_type=Path), help="The folder that holds all_reduce_perf and the others.")
@click.option("--mpirun", default="mpirun", show_default=True)
@click.option("--ranks", default=2, show_default=True)
@click.option("--largest", help="[default: 8G; 64M on sockets]")
@click.option("--largest-repeated", help="Of the all_reduce that is launched again.  [default: 256M; 64M on sockets]")
@click.option("--launches", default=6, show_default=True)
def main(peer, mpirun, ranks, largest, largest_repeated, launches):
    if not peer or not (peer / "all_reduce_perf").exists():
        raise click.ClickException("nccl-tests is absent: give the folder of its programs as --peer")

    # This also reads collbench and torch from the disk before the clock starts.
    _, (first,) = timed_rows(f"run --ranks {ranks} -b 1M -e 1M")
    largest = largest or ("64M" if on_sockets(first) else "8G")
    largest_repeated = largest_repeated or ("64M" if on_sockets(first) else "256M")
    device = ["NCCL_TESTS_DEVICE=0"] if first["shared_device"] else []
    starts = [["-n", 1, "env", *device, *peer_variables(first, rank)] for rank in range(ranks)]
    print(f"{ranks} ranks on {'one GPU' if device else 'a GPU each'}, {first['transports']}, up to {largest}")

    def ours(ops, end):
        return collbench(f"run --ranks {ranks} --op {','.join(ops)} -b 8 -e {end}")

    def theirs(ops, end, *more):
        total, figures = 0, {}
        for op in ops:
            program = [peer / f"{op}_perf", "-b", 8, "-e", end, "-f", 2, "-a", 3, *more]
            each_rank = [word for start in starts for word in (":", *start, *program)]
            seconds, log = timed(*shlex.split(mpirun), *each_rank[1:])
            total, figures = total + seconds, figures | collbench(f"import - --op {op}", log)[1]
        return total, figures

    (our_seconds, our_suite), (their_seconds, their_suite) = ours(OPS, largest), theirs(OPS, largest)
    print(f"Six ops: {our_seconds:.1f} s against {their_seconds:.1f} s, {their_seconds / our_seconds:.2f}x faster")
    print_outliers(
        "Within 5% from 4 MiB", our_suite, their_suite, range(4 * MIB, 2**50), lambda a, b: abs(a / b - 1) <= 0.05
    )

    pairs = [(ours(OPS[:1], largest_repeated), theirs(OPS[:1], largest_repeated)) for _ in range(launches)]
    our_launches, their_launches = zip(*pairs, strict=True)
    our_seconds, their_seconds = (
        statistics.median(each[0] for each in side) for side in (our_launches, their_launches)
    )
    print(f"all_reduce: {our_seconds:.1f} s against {their_seconds:.1f} s, {our_seconds / their_seconds:.2f}x its time")
    print(f"Spread between launches: {spread(our_launches):.2%} against {spread(their_launches):.2%}")
    figures, large = our_launches[0][1], range(16 * MIB, 2**50)
    print_outliers("Within 3% from 16 MiB", figures, their_launches[0][1], large, lambda a, b: abs(a / b - 1) <= 0.03)
    graphed = theirs(OPS[:1], "8M", "-G", 10)[1]
    print_outliers(
        "Within 2 us or 15% of graph mode",
        figures,
        graphed,
        range(16 * MIB),
        lambda a, b: abs(a - b) <= max(2, 0.15 * b),
    )


if __name__ == "__main__":
    main()
