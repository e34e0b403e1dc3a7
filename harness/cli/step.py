"""collbench step"""

from dataclasses import asdict
from functools import partial
from typing import Any

import click

from collbench.cli import options
from collbench.cli.config import config_option
from collbench.cli.help import Command, section
from collbench.cli.measuring import measure
from collbench.cli.references import reference_options, with_given
from collbench.cli.values import Size, names_or_files
from collbench.core.errors import UsageError
from collbench.core.models.presets import PRESETS
from collbench.core.models.reader import read_transformer
from collbench.core.records import LARGEST_WORLD
from collbench.core.terminal import print_json, say, tell
from collbench.launchers import presets
from collbench.launchers.layout import LayoutOptions
from collbench.measure.method import Method
from collbench.plans.step.benchmark import FRAMEWORKS, Step, StepBenchmark, StepOptions, ranked
from collbench.plans.step.training import DISPATCHERS, RECOMPUTATIONS, Training
from collbench.plans.step.varied import VariedStep
from collbench.results.expectations import References
from collbench.results.reports.step import print_layouts
from collbench.results.reports.traffic import print_traffic

# A layout's seconds are a sum over several cases, and a ranking needs less precision than a verdict.
_SEARCH_BUDGET_SECONDS = 0.1
_COUNT = click.IntRange(1, 2**24)
_FLOATS = click.Choice(["bfloat16", "float16", "float32"])


@click.command(
    "step",
    cls=Command,
    examples=[
        "collbench step --model llama3-8b --tp 8 --pp 2 --dry-run --world 64",
        "collbench step --model config.json --search",
    ],
    reworded={
        "--vary": "Repeat the step under each value of an environment variable, or of sms or buffers, "
        "and with it unset. Give it several times for a grid."
    },
)
@section(
    "The job",
    click.option(
        "--model",
        required=True,
        help=f"A Hugging Face config.json, or one of {', '.join(PRESETS)}.",
        shell_complete=names_or_files(PRESETS),
    ),
    click.option(
        "--framework",
        type=click.Choice(list(FRAMEWORKS)),
        help="What trains it. fsdp is FSDP2 as in torchtitan.  [default: megatron]",
    ),
    click.option("--seq-len", type=_COUNT, default=Training.seq_len, show_default=True, help="Tokens in a sequence."),
    click.option("--micro-batch", type=_COUNT, default=1, show_default=True, help="Sequences in a micro-batch."),
    click.option(
        "--global-batch", type=_COUNT, help="Sequences in a step.  [default: PP micro-batches for each DP rank]"
    ),
    click.option(
        "--dtype", type=_FLOATS, help="The type of parameters and activations as they travel.  [default: bfloat16]"
    ),
    click.option("--grad-dtype", type=_FLOATS, help="The type of gradients as they are summed.  [default: float32]"),
    click.option(
        "--recompute",
        type=click.Choice(RECOMPUTATIONS),
        help="Which activations are computed again.  [default: none in megatron, selective in fsdp]",
    ),
    click.option(
        "--sequence-parallel/--no-sequence-parallel",
        default=None,
        help="Split activations along the sequence in TP.  [default: on in fsdp, and with experts]",
    ),
    click.option("--virtual-stages", type=_COUNT, help="Interleaved pipeline stages on each rank.  [default: 1]"),
)
@section(
    "One framework's options",
    click.option("--dp-replicate", type=_COUNT, help="fsdp: HSDP, with so many copies of the sharded model."),
    click.option(
        "--distributed-optimizer/--no-distributed-optimizer",
        default=None,
        help="megatron: shard the optimizer's state over DP.  [default: on]",
    ),
    click.option("--overlap-grad-reduce", flag_value=True, default=None, help="megatron: sum gradients in buckets."),
    click.option(
        "--overlap-param-gather", flag_value=True, default=None, help="megatron: gather beside the forward pass."
    ),
    click.option(
        "--bucket-size",
        type=click.IntRange(min=1),
        help="megatron: a bucket's parameters.  [default: 40 million, or a million for each DP rank]",
    ),
    click.option(
        "--dispatcher", type=click.Choice(DISPATCHERS), help="megatron: how MoE tokens travel.  [default: alltoall]"
    ),
)
@section(
    "Searching and planning",
    click.option(
        "--search", is_flag=True, help="Rank the layouts and orders that keep the sizes given; --budget is then 0.1."
    ),
    click.option("--gpu-memory", type=Size(), help="What a layout must fit in.  [default: the GPU's, or 80G]"),
    click.option("--dry-run", is_flag=True, help="List the traffic, and measure nothing. It needs no hardware."),
    click.option("--world", type=click.IntRange(1, LARGEST_WORLD), help="With --dry-run: the number of ranks."),
)
@options.layout_options
@reference_options
@options.method_options(Method())
@options.vary_option(("sms", "buffers"))
@options.library_option("--backend")
@options.launch_options()
@config_option
def command(**given: Any) -> None:
    """Measure what one training step spends communicating, from a model and a layout."""
    chosen = StepOptions(
        read_transformer(given["model"]),
        given["framework"] or ("fsdp" if given["preset"] == "torchtitan" else "megatron"),
        options.pick(Training, given),
        options.pick(LayoutOptions, given),
        given["search"],
        given["gpu_memory"],
    )
    if given["dry_run"]:
        _dry_run(chosen, given)
    elif given["world"]:
        raise UsageError("--world belongs to --dry-run: a measurement takes the launcher's ranks, or --ranks")
    else:
        budget = click.get_current_context().get_parameter_source("budget_seconds")
        if chosen.search and budget is click.core.ParameterSource.DEFAULT:
            given["budget_seconds"] = _SEARCH_BUDGET_SECONDS
        benchmark = partial(VariedStep, given["vary"]) if given["vary"] else StepBenchmark
        measure(benchmark(chosen, with_given(References(), given)), given)


def _dry_run(chosen: StepOptions, given: dict[str, Any]) -> None:
    world = given["world"] or given["ranks"] or presets.PRESETS[given["preset"] or "megatron"].world
    if world is None:
        raise UsageError("--dry-run needs --world: the number of ranks in the job")
    step = Step(chosen, world)
    layouts = [ranked(each, None) for each in step.candidates] if chosen.search else []
    traffic = [] if chosen.search else step.candidates[0].job.traffic
    for warning in step.warnings:
        tell(f"Warning: {warning}")
    if given["json"]:
        lists = {"traffic": list(map(asdict, traffic)), "layouts": list(map(asdict, layouts))}
        print_json({"world": world, "seconds": None, **lists, "notes": step.notes, "warnings": step.warnings})
        return
    for note in step.notes:
        say(note)
    print_layouts(layouts) if chosen.search else print_traffic(traffic)
