"""collbench run"""

import re
from typing import Any

import click

from collbench.cli import nccl_tests, options
from collbench.cli.config import config_option
from collbench.cli.help import Command, section
from collbench.cli.measuring import measure
from collbench.cli.references import baseline_option, link_options, with_given
from collbench.cli.values import COUNT, PATH, Names, Number, Size, Sizes, Value
from collbench.core.errors import UsageError
from collbench.core.matrix import read_matrix
from collbench.core.ops import DTYPE_ALIASES, DTYPE_BYTES, PLAIN_OPS, REDOPS
from collbench.launchers.layout import LayoutOptions
from collbench.measure.method import Method
from collbench.plans.sweep import AXIS_TRAFFIC, EVERY_AXIS, EVERY_ROOT, SweepBenchmark, SweepOptions
from collbench.results.expectations import References
from collbench.workloads.catalog import SWEEP_OPS, WORKLOADS

_PARAMETERS = [parameter for workload in WORKLOADS for parameter in workload.parameters]
_KINDS: dict[str, Any] = {"size": Size(), "count": COUNT, "fraction": Number("fraction", 0, 1)}
_PROGRAM = re.compile(r"^(?:[^=]*/)?(\w+)_perf(?:_mpi)?$")


class _Ops(Names):
    """An op may be named by its program in nccl-tests, with or without its folder."""

    def parse(self, text: str) -> tuple[str, ...]:
        return super().parse(",".join(_PROGRAM.sub(r"\1", each) for each in text.split(",")))


class _Root(Value):
    name = "rank"

    def parse(self, text: str) -> int:
        if text.strip() in ("all", str(EVERY_ROOT)):
            return EVERY_ROOT
        if not re.fullmatch(r"[0-9]{1,9}", text.strip()):
            raise UsageError(f"{text!r} is neither a rank nor all")
        return int(text)


class _Run(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A pasted line begins with its program, and has --op as the long form of -o."""
        if args and _PROGRAM.match(args[0]):
            args = ["--op", *args]
        words = list(args)
        for index, word in enumerate(args):
            flag, joined, value = word.partition("=")
            if flag == "--op" and (value if joined else "".join(args[index + 1 : index + 2])) in REDOPS:
                words[index] = f"--redop{joined}{value}"
        return super().parse_args(ctx, words)


@click.command(
    "run",
    cls=_Run,
    examples=[
        "collbench run --op all_reduce,all_gather -b 1K -e 64M",
        "srun collbench run --tp 8 --pp 4 -e 1G",
        "mpirun -np 16 collbench run --op all_reduce_perf -b 8 -e 16G -f 2 -g 1 -c 1 -n 100",
    ],
)
@section(
    "What to measure",
    click.option(
        "--op",
        "ops",
        type=_Ops(SWEEP_OPS, all_=PLAIN_OPS),
        help=f"{', '.join(SWEEP_OPS)}; several with commas, or all; or a program of nccl-tests.  "
        "[default: all_reduce, or each axis's own traffic]",
    ),
    click.option(
        "--group",
        "axes",
        type=Names(AXIS_TRAFFIC, all_=[EVERY_AXIS]),
        help=f"{', '.join(AXIS_TRAFFIC)}; several with commas, or all.  "
        "[default: the world, or every axis of the layout]",
    ),
    click.option(
        "-d",
        "--dtype",
        "--datatype",
        "dtypes",
        type=Names(DTYPE_BYTES, DTYPE_ALIASES),
        help=f"{', '.join(DTYPE_BYTES)}.  [default: float32]",
    ),
    click.option("-o", "--redop", "redops", type=Names(REDOPS), help=f"{', '.join(REDOPS)}.  [default: sum]"),
    click.option("-r", "--root", type=_Root(), help="The root's rank in its group, or all.  [default: 0]"),
    click.option("--in-place", is_flag=True, help="Use one buffer where the op has both forms."),
)
@section(
    "Sizes",
    click.option(
        "-b", "--min-bytes", "--minbytes", type=Size(), help="The first size, such as 8, 64K or 1G.  [default: 8]"
    ),
    click.option(
        "-e",
        "--max-bytes",
        "--maxbytes",
        type=Size(),
        help="The last size.  [default: 1G on accelerators, 64M on CPUs]",
    ),
    click.option("-f", "--factor", "--stepfactor", type=COUNT, help="From size to size.  [default: 2]"),
    click.option("-i", "--stepbytes", type=Size(), help="Add this from size to size, in place of -f."),
    click.option("--sizes", type=Sizes(), help="These sizes in place of a sweep, such as 3000,20M,1.5G."),
)
@section(
    "For single ops",
    click.option("--matrix", type=PATH, help="alltoallv: a file with a square of byte counts, from row to column."),
    *(click.option(each.flag, each.name, type=_KINDS[each.kind], help=each.help) for each in _PARAMETERS),
)
@nccl_tests.flags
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
    """Adds to `given` what nccl-tests' flags mean, so the job's options must be taken from it afterwards."""
    given |= nccl_tests.translate(given)
    derived = {
        "parameters": {each.name: given[each.name] for each in _PARAMETERS if given[each.name] is not None},
        "matrix": given["matrix"] and read_matrix(given["matrix"]),
        "variation": given["vary"],
    }
    sweep = options.pick(SweepOptions, given | derived | nccl_tests.sweep_options(given))
    layout = options.pick(LayoutOptions, given)
    return SweepBenchmark(sweep, layout, given["mode"], with_given(References(), given))
