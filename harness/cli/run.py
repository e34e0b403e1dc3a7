"""collbench run"""

from collections.abc import Callable
from typing import Any

import click

from collbench.backends.catalog import BACKENDS, Backend
from collbench.cli import options
from collbench.cli.config import config_option
from collbench.cli.values import COUNT, Names, Number, Size
from collbench.core.errors import UsageError
from collbench.core.ops import DTYPE_ALIASES, DTYPE_BYTES, OPS, PLAIN_OPS, REDOPS
from collbench.launchers.layout import Layout, LayoutOptions
from collbench.measure.method import Method
from collbench.plans.benchmark import Mission
from collbench.plans.rounds import Planner
from collbench.plans.sweep import AXIS_TRAFFIC, SweepOptions, choose_axes, plan_sweep
from collbench.plans.vary import Variation, vary_rounds
from collbench.results.journal import Run
from collbench.runtime.launch import launch
from collbench.runtime.ranks import describe_placement


@click.command("run")
@click.option(
    "--op",
    "ops",
    type=Names(OPS, all_=PLAIN_OPS),
    help=f"{', '.join(OPS)}; several with commas, or all.  [default: all_reduce, or each axis's own traffic]",
)
@click.option("-b", "--min-bytes", type=Size(), help="The first size, such as 8, 64K or 1G.  [default: 8]")
@click.option("-e", "--max-bytes", type=Size(), help="The last size.  [default: 1G on accelerators, 64M on CPUs]")
@click.option("-f", "--factor", type=click.IntRange(min=2), default=2, show_default=True, help="From size to size.")
@click.option(
    "--dtype",
    "dtypes",
    type=Names(DTYPE_BYTES, DTYPE_ALIASES),
    help=f"{', '.join(DTYPE_BYTES)}.  [default: float32]",
)
@click.option("--redop", "redops", type=Names(REDOPS), help=f"{', '.join(REDOPS)}.  [default: sum]")
@click.option("--root", type=click.IntRange(min=0), help="The root's position in its group.  [default: 0]")
@click.option("--in-place", is_flag=True, help="Use one buffer where the op has both forms.")
@click.option(
    "--skew", type=Number("fraction", 0, 1), help="The uneven ops: 0 is even, 1 the most uneven.  [default: 1]"
)
@click.option("--tail", "tail_bytes", type=Size(), help="cp_exchange: what a rank sends to the next.  [default: 128K]")
@click.option("--matmul-k", type=COUNT, help="The matmul ops: the inner side.  [default: 4096; 256 on CPUs]")
@click.option("--matmul-n", type=COUNT, help="The matmul ops: the product's columns.  [default: 4096; 256 on CPUs]")
@click.option(
    "--group",
    "axes",
    type=Names(AXIS_TRAFFIC),
    help=f"{', '.join(AXIS_TRAFFIC)}.  [default: the world, or every axis of the layout]",
)
@options.layout_options
@options.method_options(Method())
@options.vary_option(("sms", "buffers"))
@options.library_option("--backend")
@options.launch_options()
@config_option
def command(**given: Any) -> None:
    """Sweep collectives over the world, or over a layout's groups with all groups of an axis at once."""
    job = options.job_options(given)
    sweep = Sweep(options.pick(SweepOptions, given), options.pick(LayoutOptions, given), given["vary"], job.method.mode)
    launch(job, sweep, options.as_settings(given))


class Sweep(Mission):
    def __init__(self, sweep: SweepOptions, layout: LayoutOptions, variation: Variation | None, mode: str) -> None:
        self._sweep, self._layout_options, self._variation, self._mode = sweep, layout, variation, mode

    def settle(self, world: int, backend: Backend | None, installed: list[dict[str, Any]]) -> None:
        if world == 1:
            raise UsageError("a world of 1 measures no link: start at least 2 ranks")
        self._layout = Layout(self._layout_options, world)
        axes = choose_axes(self._sweep.axes, self._layout)
        rounds = plan_sweep(self._sweep, self._layout, axes, backend)
        self._rounds = vary_rounds(rounds, self._variation, backend)
        skip_reasons = [
            case.skip_reason(len(round_.groups[0])) or (backend and backend.skip_reason(case, self._mode))
            for round_ in self._rounds
            for case in round_.cases
        ]
        if all(skip_reasons):
            raise UsageError(f"nothing can run: {skip_reasons[0]}")

    def planner(self, run: Run, warn: Callable[[str], None]) -> Planner:
        run.info.placement = describe_placement(self._layout, run.info.seats, warn)
        foreign = tuple(
            each.settings_prefix for each in BACKENDS.values() if each.settings_prefix and each.name != run.info.backend
        )
        if self._variation and self._variation.name.startswith(foreign):
            warn(f"{run.info.backend} does not read {self._variation.name}, so its values differ by noise alone")
        return self.in_turn(self._rounds)
