"""What a case costs rank 0's CPU: the real coordinator, store and journal, against ranks that answer at once."""

import asyncio
import gc
import importlib
import resource
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import click

from collbench.core.cases import Case
from collbench.launchers.listeners import LOOPBACK, listen
from collbench.launchers.processes import FORK
from collbench.plans.benchmark import Benchmark, Plan, Report
from collbench.plans.rounds import Round
from collbench.runtime.options import KEEP_ALIVE_SECONDS

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.instant_ranks import InstantRanks, coordinator_for


class TimedRounds(Benchmark):
    """The last two differ only in their number of cases, so the difference in CPU time is those cases'."""

    def __init__(self, groups, cases):
        self._groups, self._cases, self.cpu_seconds = groups, cases, []

    def validate(self, world, backend):
        pass

    def plan(self, allocation):
        return Plan(self._rounds())

    def report(self, run):
        return Report(super().report(run).exit_code, lambda as_json: None)

    def _rounds(self):
        for count in (1, 1, 1 + self._cases):  # the first warms up
            began = time.process_time()
            yield Round("dp", self._groups, [Case("all_reduce", "float32", 1024, "sum", in_place=True)] * count)
            self.cpu_seconds.append(time.process_time() - began)


@click.command(help=__doc__)
@click.option("--ranks", "worlds", multiple=True, default=(8, 1024, 16384), show_default=True)
def main(worlds):
    # These ranks hold no connection to the store, so one descriptor for each is enough.
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    for world in worlds:
        for size, cases in ((world, 100), (2, max(10, 2**16 // world))):
            process = FORK.Process(target=measure, args=(world, size, cases))
            process.start()
            process.join()


def measure(world, size, cases):
    # As a real rank does before it joins.
    importlib.import_module("collbench.runtime.worker")
    gc.freeze()
    listener = listen(loopback=True)
    ranks = FORK.Process(target=lambda: asyncio.run(InstantRanks(world).serve((LOOPBACK, listener.getsockname()[1]))))
    ranks.start()
    benchmark = TimedRounds([list(range(first, first + size)) for first in range(0, world, size)], cases)
    with (
        tempfile.TemporaryDirectory() as out,
        patch("collbench.runtime.coordinator.allow_connections"),
        patch("collbench.runtime.progress.tell"),
    ):
        keep_alive = asyncio.run(coordinate(coordinator_for(benchmark, world, out=Path(out)), listener))
    ranks.join()
    _, short, long = benchmark.cpu_seconds
    case = (long - short) / cases
    print(
        f"{world:,} ranks in groups of {size:,}: {case:.4f} s a case, {short - case:.4f} s to make and leave the "
        f"groups, {keep_alive / KEEP_ALIVE_SECONDS:.1%} of a core for keep-alives"
    )


async def coordinate(coordinator, listener):
    """Returns the CPU time of one keep-alive to every rank."""
    await coordinator.server.listen(listener)
    await coordinator.server.wait_for_ranks(60)
    began = time.process_time()
    await asyncio.sleep(KEEP_ALIVE_SECONDS)
    idle = time.process_time() - began
    assert (await coordinator.run()).code == 0
    return idle


if __name__ == "__main__":
    main()
