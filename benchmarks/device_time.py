"""The device time of the six-op sweep beside nccl-tests', and how often the intervals hold the true time.

Both are counted on a virtual clock, under collbench's real checks and timing loop. Neither is a measurement on a GPU.
"""

import itertools
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from nccl_tests import OPS as SIX_OPS

from collbench.core.ops import OPS
from collbench.launchers.layout import Layout, LayoutOptions
from collbench.measure.calibration import calibrate
from collbench.measure.method import Method
from collbench.plans.sweep import SweepOptions, plan_sweep
from collbench.workloads.collectives import WORKLOAD
from collbench.workloads.pool import Pool

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.records import row
from support.virtual_device import (
    KERNEL,
    NOISES,
    MemoryTraffic,
    VirtualComm,
    VirtualDevice,
    correlated,
    coverage,
    sample,
)

SIZES = [2**power for power in range(3, 34)]
SPREADS = (0, 0.0005, 0.001, 0.003, 0.01)
# nccl-tests 2.19.6, src/common.cu: one warm-up, and then for each of out of place and in place a call to
# synchronise, 20 that are timed and one that is checked. Each of the two fills its buffers twice, and compares once.
THEIR_CALLS, THEIR_FILLS, THEIR_COMPARISONS = 1 + 2 * (1 + 20 + 1), 4, 2


@dataclass(frozen=True)
class Model:
    """A call takes a latency, plus its bus bytes at a bandwidth. Each pair is all_reduce's, then the other ops'."""

    ranks: int
    latency_us: tuple[float, float]
    bus_gb_per_s: tuple[float, float]
    memory_gb_per_s: float  # read and written

    def call_us(self, op, size_bytes):
        which = op != "all_reduce"
        return self.latency_us[which] + size_bytes * OPS[op].bus_factor(self.ranks) / self.bus_gb_per_s[which] / 1e3


# Inside a node, from all_reduce and all_gather as measured at 512 B and 512 MiB (on one GPU, at 8 B and 256 MiB).
# Between nodes, assumed. Memory runs at about 75% of its data sheet's rate, and two ranks on one GPU share it.
MODELS = {
    "2 ranks on one H100": Model(2, (6.6, 6.6), (310, 310), 1250),
    "8 A100": Model(8, (23, 16), (222, 205), 1500),
    "8 H100": Model(8, (16, 10), (445, 336), 2500),
    "8 B200": Model(8, (25, 16), (704, 617), 6000),
    "A rail of 4 H100, 400 Gbit": Model(4, (30, 25), (48, 48), 2500),
}


@click.group(chain=True, help=__doc__)
def main():
    pass


@main.command(help="Seconds of device time, for each model and each spread between windows.")
@click.option("--launches", default=5, show_default=True, help="With different noise, to take the mean of.")
def count(launches):
    for name, model in MODELS.items():
        theirs = sum(their_seconds(model, op, size) for op in SIX_OPS for size in SIZES)
        print(f"{name}: nccl-tests {theirs:.2f} s")
        untimed, untimed_elapsed = outside_the_timer(model)
        for spread in SPREADS:
            devices = [in_the_timer(model, spread, seed) for seed in range(launches if spread else 1)]
            timed = sum((device.busy for device in devices), Counter())
            busy = untimed + Counter({kind: seconds / len(devices) for kind, seconds in timed.items()})
            elapsed = untimed_elapsed + np.mean([device.now for device in devices])
            parts = ", ".join(f"{kind} {seconds:.2f}" for kind, seconds in busy.most_common())
            print(
                f"  spread {spread:.2%}: {busy.total():.2f} s, {theirs / busy.total():.1f}x less ({parts});"
                f" {theirs / elapsed:.1f}x with the device's waits for our host"
            )


@main.command(help="How many 95% intervals hold the true time: with the early stop, and in brackets without.")
@click.option("--cases", default=1000, show_default=True)
def intervals(cases):
    methods = (Method(), Method(precision=0.00999))  # below 1%, no case stops early
    for call_us, (name, noise) in itertools.product((1500, 50_000), NOISES.items()):
        cells = []
        for spread in (0.001, 0.003, 0.01, 0.03):
            early, full = (coverage(noise(np.random.default_rng(0), spread), call_us, each, cases) for each in methods)
            cells.append(f"{spread:.1%}: {early:.1%} ({full:.1%})")
        print(f"calls of {call_us / 1e3:g} ms, {name} noise of", ", ".join(cells))


def their_seconds(model, op, size_bytes):
    share = size_bytes / model.ranks
    sent = share if op == "all_gather" else size_bytes
    received = share if op == "reduce_scatter" else size_bytes
    # A fill clears the output, and writes the input and the expected output. A comparison reads both outputs.
    moved = THEIR_FILLS * (sent + 2 * received) + THEIR_COMPARISONS * 2 * received
    kernels = 3 * THEIR_FILLS + THEIR_COMPARISONS
    return THEIR_CALLS * model.call_us(op, size_bytes) / 1e6 + kernels * KERNEL + moved / model.memory_gb_per_s / 1e9


def steps(model, device):
    options = SweepOptions(ops=SIX_OPS, min_bytes=SIZES[0], max_bytes=SIZES[-1])
    (round_,) = plan_sweep(options, Layout(LayoutOptions(), model.ranks), ["world"], None)
    comm, pool = VirtualComm(device, model.ranks, model.call_us), Pool(device)
    pool.reserve(max(WORKLOAD.pool_bytes(case, model.ranks) for case in round_.cases), comm)
    for case in round_.cases:
        yield from WORKLOAD.steps(case, comm, pool)


def outside_the_timer(model):
    """Calibration, the pool, the data checks and the counting of SMs, which no noise changes."""
    device = VirtualDevice(itertools.repeat(1), model.memory_gb_per_s)
    with MemoryTraffic(device):
        calibrate(device, Pool(device))
        for step in steps(model, device):
            step.check()
            device.synchronize()
            step.inspect(row(), device)
    return device.busy, device.now


def in_the_timer(model, spread, seed):
    device = VirtualDevice(correlated(np.random.default_rng(seed), spread))
    for step in steps(model, device):
        sample(step)
    return device


if __name__ == "__main__":
    main()
