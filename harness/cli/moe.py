"""collbench moe"""

from collections.abc import Callable, Sequence
from typing import Any

import click

from collbench.backends import dispatchers as catalog
from collbench.backends.catalog import Backend
from collbench.cli import options
from collbench.cli.config import config_option
from collbench.cli.values import COUNT, Counts, Names, Number
from collbench.core.cases import MOE
from collbench.core.errors import UsageError
from collbench.core.moe_shape import FP8, KERNELS, OPTIONS, PATHS, ROUTINGS
from collbench.core.records import RankInfo
from collbench.launchers.layout import Layout, LayoutOptions
from collbench.measure.method import Method
from collbench.plans.benchmark import Mission
from collbench.plans.moe import MoePlan
from collbench.plans.rounds import Planner, Round
from collbench.plans.vary import Variation
from collbench.results.journal import Run
from collbench.runtime.launch import launch
from collbench.runtime.libraries import on_every_host, probe_libraries
from collbench.runtime.ranks import describe_placement
from collbench.workloads.moe.models import PRESETS
from collbench.workloads.moe.shapes import ShapeOptions, plan_shapes

_DIMENSION = click.IntRange(1, 2**16)


@click.command("moe")
@click.option(
    "--backend",
    "exchanges",
    type=Names(catalog.DISPATCHERS),
    help=f"{', '.join(catalog.DISPATCHERS)}; several with commas.  [default: all that are installed]",
)
@click.option("--model", help=f"A Hugging Face config.json, or one of {', '.join(PRESETS)}.")
@click.option("--tokens", "token_counts", type=Counts(2**20), help="On each rank; several with commas.")
@click.option("--hidden", type=_DIMENSION, help="The channels of a token.")
@click.option("--experts", type=_DIMENSION, help="Routed experts in all.")
@click.option("--topk", type=COUNT, help="Experts for each token.")
@click.option("--redundant-experts", type=click.IntRange(0, 2**16), help="Extra copies of the hottest experts.")
@click.option(
    "--dtype",
    "dtypes",
    type=Names(["bfloat16", FP8], {"bf16": "bfloat16", "fp8": FP8}),
    default="bfloat16",
    help="bfloat16, or fp8 for a dispatch in FP8 with its scales.  [default: bfloat16]",
)
@click.option("--routing", type=click.Choice(ROUTINGS), help="[default: the model's, or uniform]")
@click.option("--expert-groups", type=COUNT, help="group-limited: the groups that the experts form.  [default: 8]")
@click.option("--top-groups", type=COUNT, help="group-limited: how many a token may reach.  [default: half]")
@click.option("--hot-skew", type=Number("exponent", 0, 10), help="skewed: the exponent of Zipf's law.  [default: 1]")
@click.option("--replay", metavar="FILE.npy", help="Take each token's experts from this array.")
@click.option("--seed", type=click.IntRange(min=0), help="For the routing.  [default: 0]")
@click.option("--kernel", type=click.Choice(KERNELS), help="DeepEP's use.  [default: normal]")
@click.option("--sms", type=COUNT, help="The SMs to communicate on.  [default: the library's choice]")
@click.option("--path", type=click.Choice(PATHS), help="deepep-v2.  [default: hybrid]")
@click.option("--hook", flag_value=True, default=None, help="deepep-v1, low-latency: receive through the hook.")
@click.option("--qps", type=COUNT, help="DeepEP: RDMA queue pairs.")
@click.option("--nvl-chunk", type=COUNT, help="deepep-v1, normal: tokens in an NVLink chunk.")
@click.option("--rdma-chunk", type=COUNT, help="deepep-v1, normal: tokens in an RDMA chunk.")
@options.layout_options
@options.method_options(Method(mode="isolated", budget_seconds=1))
@options.vary_option(OPTIONS)
@options.library_option("--library")
@options.launch_options()
@config_option
def command(**given: Any) -> None:
    """Measure MoE dispatch and combine, on the world or on a layout's EP groups."""
    launch(options.job_options(given), Moe(given), options.as_settings(given))


class Moe(Mission):
    def __init__(self, given: dict[str, Any]) -> None:
        self._given = given

    def probe(self) -> dict[str, Any]:
        exchanges = self._given["exchanges"] or catalog.DISPATCHERS
        return probe_libraries(exchanges, options.job_options(self._given).setup_seconds)

    def settle(self, world: int, backend: Backend | None, installed: list[dict[str, Any]]) -> None:
        given = self._given
        self._layout = Layout(options.pick(LayoutOptions, given), world)
        self._axis = "ep" if given["ep"] or self._layout.sizes["ep"] > 1 else "world"
        self._groups = self._layout.groups(self._axis)
        variation: Variation | None = given["vary"]
        low_latency = given["kernel"] == "low-latency" or bool(variation and variation.name == "kernel")
        low_latency |= all(catalog.DISPATCHERS[name].decode_only for name in given["exchanges"] or catalog.DISPATCHERS)
        if variation and backend and not backend.restartable:
            raise UsageError(backend.cannot_vary(variation.name, MOE))
        shapes = plan_shapes(
            ShapeOptions.of(given), len(self._groups[0]), bool(backend and backend.on_cpu), low_latency
        )
        if backend and installed:
            everywhere = on_every_host(installed)
            exchanges = given["exchanges"] or ()
            self._plan = MoePlan(shapes, exchanges, given["dtypes"], variation, given["mode"], backend.name, everywhere)
            self._rounds([])

    def planner(self, run: Run, warn: Callable[[str], None]) -> Planner:
        run.info.placement = describe_placement(self._layout, run.info.seats, warn)
        return self.in_turn(self._rounds(run.info.seats))

    def _rounds(self, rank_infos: Sequence[RankInfo]) -> list[Round]:
        hosts, cliques = (
            {rank_info.rank: rank_info.host for rank_info in rank_infos},
            {rank_info.rank: rank_info.clique for rank_info in rank_infos},
        )
        return self._plan.rounds(self._axis, self._groups, hosts, cliques)
