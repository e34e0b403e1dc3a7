"""collbench moe"""

from typing import Any

import click

from collbench.backends.catalog import DISPATCHERS
from collbench.cli import options
from collbench.cli.config import config_option
from collbench.cli.help import Command, section
from collbench.cli.measuring import measure
from collbench.cli.values import COUNT, Counts, Names, Number, names_or_files
from collbench.core.moe_shape import FP8, KERNELS, OPTIONS, PATHS, ROUTINGS, USUAL_WAVES
from collbench.launchers.layout import LayoutOptions
from collbench.measure.method import Method
from collbench.plans.moe import MoeBenchmark, MoeOptions
from collbench.workloads.moe.models import PRESETS
from collbench.workloads.moe.shapes import ShapeOptions

_DIMENSION = click.IntRange(1, 2**16)


@click.command(
    "moe",
    cls=Command,
    examples=[
        "collbench moe --model deepseek-v3 --tokens 128,4096",
        "collbench moe --tokens 64 --hidden 256 --experts 8 --topk 2",
    ],
    reworded={"--library": "The library under the backends. auto: NCCL or RCCL on GPUs, HCCL on NPUs, else gloo."},
)
@section(
    "What to measure",
    click.option(
        "--backend",
        "exchanges",  # its key in a run's settings
        type=Names(DISPATCHERS),
        help=f"The dispatcher: {', '.join(DISPATCHERS)}; several with commas.  [default: all that are installed]",
    ),
    click.option(
        "--model",
        help=f"A Hugging Face config.json, or one of {', '.join(PRESETS)}.",
        shell_complete=names_or_files(PRESETS),
    ),
    click.option("--tokens", "token_counts", type=Counts(2**20), help="The tokens on each rank; several with commas."),
    click.option(
        "--layer", is_flag=True, help="Time the whole layer, with the experts' GEMMs: unfused, waves and fused."
    ),
    click.option("--waves", type=COUNT, help=f"--layer, alltoall: the parts to pipeline.  [default: {USUAL_WAVES}]"),
    click.option(
        "--dtype",
        "dtypes",
        type=Names(["bfloat16", FP8], {"bf16": "bfloat16", "fp8": FP8}),
        default="bfloat16",
        help="bfloat16, or fp8 for a dispatch in FP8 with its scales.  [default: bfloat16]",
    ),
    click.option("--sms", type=COUNT, help="The SMs to communicate on.  [default: the library's choice]"),
)
@section(
    "The model's shape",
    click.option("--hidden", type=_DIMENSION, help="The channels of a token."),
    click.option("--experts", type=_DIMENSION, help="Routed experts in all."),
    click.option("--topk", type=COUNT, help="Experts for each token."),
    click.option("--intermediate", type=_DIMENSION, help="--layer: the width of an expert."),
    click.option("--redundant-experts", type=click.IntRange(0, 2**16), help="Extra copies of the hottest experts."),
)
@section(
    "Routing",
    click.option(
        "--routing", type=click.Choice(ROUTINGS), help="How tokens choose experts.  [default: the model's, or uniform]"
    ),
    click.option("--expert-groups", type=COUNT, help="group-limited: the groups that the experts form.  [default: 8]"),
    click.option("--top-groups", type=COUNT, help="group-limited: how many a token may reach.  [default: half]"),
    click.option(
        "--hot-skew", type=Number("exponent", 0, 10), help="skewed: the exponent of Zipf's law.  [default: 1]"
    ),
    click.option(
        "--replay",
        metavar="FILE.npy",
        shell_complete=names_or_files(()),
        help="Take each token's experts from this array.",
    ),
    click.option("--seed", type=click.IntRange(min=0), help="The seed of the random routing.  [default: 0]"),
)
@section(
    "DeepEP",
    click.option("--kernel", type=click.Choice(KERNELS), help="The kernels to use.  [default: normal]"),
    click.option("--path", type=click.Choice(PATHS), help="deepep-v2: the way between nodes.  [default: hybrid]"),
    click.option("--hook", flag_value=True, default=None, help="deepep-v1, low-latency: receive through the hook."),
    click.option("--qps", type=COUNT, help="The number of RDMA queue pairs."),
    click.option("--nvl-chunk", type=COUNT, help="deepep-v1, normal: tokens in an NVLink chunk."),
    click.option("--rdma-chunk", type=COUNT, help="deepep-v1, normal: tokens in an RDMA chunk."),
)
@options.layout_options
@options.method_options(Method(mode="isolated", budget_seconds=1))
@options.vary_option(OPTIONS)
@options.library_option("--library")
@options.launch_options()
@config_option
def command(**given: Any) -> None:
    """Measure MoE dispatch and combine, or the whole layer, on the world or on a layout's EP groups."""
    chosen = MoeOptions(ShapeOptions.of(given), given["exchanges"] or (), given["dtypes"], given["vary"])
    measure(MoeBenchmark(chosen, options.pick(LayoutOptions, given), given["mode"]), given)
