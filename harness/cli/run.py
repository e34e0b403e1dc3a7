"""collbench run"""

from typing import Any

import click

from collbench.cli import options
from collbench.cli.config import config_option
from collbench.cli.measuring import measure
from collbench.cli.references import baseline_option, link_options, with_given
from collbench.cli.values import COUNT, PATH, Names, Number, Size, Sizes
from collbench.core.matrix import read_matrix
from collbench.core.ops import DTYPE_ALIASES, DTYPE_BYTES, PLAIN_OPS, REDOPS
from collbench.launchers.layout import LayoutOptions
from collbench.measure.method import Method
from collbench.plans.sweep import AXIS_TRAFFIC, EVERY_AXIS, SweepBenchmark, SweepOptions
from collbench.results.expectations import References
from collbench.workloads.catalog import SWEEP_OPS, WORKLOADS

_PARAMETERS = [parameter for workload in WORKLOADS for parameter in workload.parameters]
_KINDS: dict[str, Any] = {"size": Size(), "count": COUNT, "fraction": Number("fraction", 0, 1)}


@click.command("run")
@click.option(
    "--op",
    "ops",
    type=Names(SWEEP_OPS, all_=PLAIN_OPS),
    help=f"{', '.join(SWEEP_OPS)}; several with commas, or all.  [default: all_reduce, or each axis's own traffic]",
)
@click.option("-b", "--min-bytes", type=Size(), help="The first size, such as 8, 64K or 1G.  [default: 8]")
@click.option("-e", "--max-bytes", type=Size(), help="The last size.  [default: 1G on accelerators, 64M on CPUs]")
@click.option("-f", "--factor", type=click.IntRange(min=2), default=2, show_default=True, help="From size to size.")
@click.option("--sizes", type=Sizes(), help="These sizes in place of a sweep, such as 3000,20M,1.5G.")
@click.option(
    "--dtype",
    "dtypes",
    type=Names(DTYPE_BYTES, DTYPE_ALIASES),
    help=f"{', '.join(DTYPE_BYTES)}.  [default: float32]",
)
@click.option("--redop", "redops", type=Names(REDOPS), help=f"{', '.join(REDOPS)}.  [default: sum]")
@click.option("--root", type=click.IntRange(min=0), help="The root's rank in its group.  [default: 0]")
@click.option("--in-place", is_flag=True, help="Use one buffer where the op has both forms.")
@click.option("--matrix", type=PATH, help="alltoallv: a file with a square of byte counts, from row to column.")
@options.together(*(click.option(each.flag, each.name, type=_KINDS[each.kind], help=each.help) for each in _PARAMETERS))
@click.option(
    "--group",
    "axes",
    type=Names(AXIS_TRAFFIC, all_=[EVERY_AXIS]),
    help=f"{', '.join(AXIS_TRAFFIC)}; several with commas, or all.  [default: the world, or every axis of the layout]",
)
@options.layout_options
@link_options
@baseline_option
@options.method_options(Method())
@options.vary_option(("sms", "buffers"))
@options.library_option("--backend")
@options.launch_options()
@config_option
def command(**given: Any) -> None:
    """Sweep collectives over the world, or over a layout's groups with all groups of an axis at once."""
    measure(benchmark_of(given), given)


def benchmark_of(given: dict[str, Any]) -> SweepBenchmark:
    parameters = {each.name: given[each.name] for each in _PARAMETERS if given[each.name] is not None}
    matrix = given["matrix"] and read_matrix(given["matrix"])
    sweep = options.pick(SweepOptions, given | {"parameters": parameters, "matrix": matrix, "variation": given["vary"]})
    layout = options.pick(LayoutOptions, given)
    return SweepBenchmark(sweep, layout, given["mode"], with_given(References(), given))
