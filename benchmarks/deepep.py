"""Wall time and kernel times of a sweep over tokens and SMs, beside DeepEP 2.1's own test. It needs GPUs on one node.

The peer is launched for each point, and stops after its first case: an FP8 dispatch and its combine.
On one GPU, start MPS first, and set CUDA_MPS_PIPE_DIRECTORY and EP_DISABLE_GIN=1.
"""

import itertools
import re
import statistics
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
from commands import timed, timed_rows
from sharing import peer_variables

HIDDEN, EXPERTS, TOPK = 7168, 256, 8
TOLERANCE = 0.05
# A line for each rank. The "expanded", "cached" and "reduced" forms have lines of their own.
_KERNEL = re.compile(r"EP: +\d+/\d+ \| (dispatch|combine): [^|]* ([\d.]+) us,")


def ours(ranks, tokens, sms):
    shape = f"--tokens {tokens} --hidden {HIDDEN} --experts {EXPERTS} --topk {TOPK} --dtype fp8"
    seconds, rows = timed_rows(f"moe --backend deepep-v2 --ranks {ranks} {shape} --vary sms={sms}")
    passes = defaultdict(list)
    for row in rows:
        if row["kernel_us"]:
            passes[row["shape"]["tokens"], int(row["setting"]["sms"]), row["op"]].append(row["kernel_us"])
    return seconds, {point: statistics.median(times) for point, times in passes.items()}, rows[0]


def peer_commands(peer, ranks, row):
    if not row["shared_device"]:
        return [[sys.executable, peer, "--num-processes", ranks]]
    # The peer gives each local rank a GPU of its own, so each rank starts as a node.
    program = [sys.executable, peer, "--num-processes", 1]
    return [
        ["env", f"WORLD_SIZE={ranks}", f"RANK={rank}", *peer_variables(row, rank), *program] for rank in range(ranks)
    ]


def theirs(commands, tokens, sms):
    shape = f"--hidden {HIDDEN} --num-experts {EXPERTS} --num-topk {TOPK} --allow-hybrid-mode 0"
    total, by_rank = 0, defaultdict(list)
    for count, width in itertools.product(map(int, tokens.split(",")), map(int, sms.split(","))):
        point = ["--num-tokens", count, "--num-sms", width, "--test-first-only"]
        began = time.perf_counter()
        with ThreadPoolExecutor(len(commands)) as pool:
            launches = [pool.submit(timed, *command, *shape.split(), *point) for command in commands]
            output = "".join(launch.result()[1] for launch in launches)
        total += time.perf_counter() - began
        if not (found := _KERNEL.findall(output)):
            raise click.ClickException(f"the peer printed no kernel time:\n{output[-2000:]}")
        for step, microseconds in found:
            by_rank[count, width, step].append(float(microseconds))
    return total, {point: statistics.fmean(times) for point, times in by_rank.items()}


@click.command(help=__doc__)
@click.option(
    "--peer", type=click.Path(path_type=Path), help="tests/elastic/test_ep.py of the DeepEP that is installed."
)
@click.option("--ranks", default=8, show_default=True)
@click.option("--tokens", default="128,1024,4096", show_default=True)
@click.option("--sms", default="8,16,24", show_default=True)
def main(peer, ranks, tokens, sms):
    if not peer or not peer.is_file():
        raise click.ClickException("DeepEP's test is absent: give its tests/elastic/test_ep.py as --peer")
    # Whichever side went first would compile the kernels for both.
    commands = peer_commands(peer, ranks, ours(ranks, tokens, sms)[2])
    theirs(commands, tokens, sms)
    (our_seconds, own, _), (their_seconds, peers) = ours(ranks, tokens, sms), theirs(commands, tokens, sms)
    print(f"{our_seconds:.1f} s against {their_seconds:.1f} s, {their_seconds / our_seconds:.2f}x faster")
    for point, due in peers.items():
        name = "{} tokens, {} SMs, {}".format(*point)
        if point in own:
            gap = own[point] / due - 1
            print(f"{name}: {own[point]:.1f} us against {due:.1f}, {gap:+.1%}{'  MISSED' * (abs(gap) > TOLERANCE)}")
        else:
            print(f"{name}: not measured, against {due:.1f} us  MISSED")


if __name__ == "__main__":
    main()
