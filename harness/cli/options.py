"""Sets of options that several commands have."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from collbench.backends.catalog import BACKENDS
from collbench.cli.help import GENERAL, Decorator, section
from collbench.cli.stored import HISTORY_KEY, Label
from collbench.cli.values import COUNT, SHARE, Number, seconds
from collbench.core.errors import UsageError
from collbench.launchers.presets import MEGATRON_ORDER, PRESETS
from collbench.measure.method import MODES, Method
from collbench.plans.vary import Variation
from collbench.results.listing import DEFAULT_HISTORY


def pick[Options](kind: type[Options], given: dict[str, Any]) -> Options:
    """A dataclass of options, from those of its fields that were given."""
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: given[name] for name in names if given.get(name) is not None})


def _note_history(ctx: click.Context, option: click.Parameter, history: Path) -> Path:
    ctx.meta[HISTORY_KEY] = history
    return history


json_option = section(GENERAL, click.option("--json", is_flag=True, help="Print one JSON document in place of text."))
storing_options = section(
    "Storing the run",
    click.option(
        "--out",
        type=click.Path(file_okay=False, path_type=Path),
        default=str(DEFAULT_HISTORY),
        show_default=True,
        callback=_note_history,
        is_eager=True,  # `--baseline latest` looks there
        help="The history: the folder in which the run's own folder is made.",
    ),
    click.option("--label", type=Label(), help="A name for the run, which other commands take in place of its folder."),
)
least_change_option = click.option(
    "--min-change",
    type=SHARE,
    default="2%",
    show_default=True,
    help="The least change in time that counts as one.",
)

layout_options = section(
    "Layout",
    click.option("--tp", type=COUNT, help="Tensor parallel size."),
    click.option("--pp", type=COUNT, help="Pipeline parallel size."),
    click.option("--cp", type=COUNT, help="Context parallel size. DP is what TP, PP and CP leave."),
    click.option("--ep", type=COUNT, help="Expert parallel size."),
    click.option("--etp", type=COUNT, help="Tensor parallel size of the experts.  [default: as --tp]"),
    click.option("--order", help=f"Axes, fastest first.  [default: {MEGATRON_ORDER}]"),
    click.option("--formula", help="The rank at each coordinate, such as '((dp * PP + pp) * TP) + tp'."),
    click.option("--preset", type=click.Choice(list(PRESETS)), help="A framework's layout, or a published job's."),
)


def method_options(usual: Method) -> Decorator:
    return section(
        "Timing",
        click.option(
            "--mode", type=click.Choice(MODES), default=usual.mode, show_default=True, help="How calls are issued."
        ),
        click.option(
            "--precision",
            type=Number("fraction", 1e-4, 0.5, {"%": 0.01}),
            default=f"{usual.precision:.0%}",
            show_default=True,
            help="Sample until the median is known this well, as 2% or 0.02.",
        ),
        click.option(
            "--budget",
            "budget_seconds",
            type=seconds(0.001),
            default=usual.budget_seconds,
            show_default=True,
            help="The time for one case's samples.",
        ),
        click.option(
            "--overlap", is_flag=True, help="Also run beside a GEMM, and report how much each slows the other."
        ),
    )


def vary_option(names: tuple[str, ...]) -> Decorator:
    def parse(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Variation | None:
        try:
            return Variation.parse(texts, names) if texts else None
        except UsageError as error:
            raise click.BadParameter(str(error)) from error

    option = click.option(
        "--vary",
        multiple=True,
        callback=parse,
        metavar="NAME=A,B",
        help=f"Repeat under each value of an environment variable, or of {', '.join(names)}, and with it unset. "
        "Give it several times for a grid.",
    )
    return section("Tuning", option)


_launch_options = (
    click.option(
        "--ranks",
        type=COUNT,
        help="Ranks to start when run without a launcher.  [default: one for each GPU, or 2]",
    ),
    click.option(
        "--share-device/--no-share-device",
        default=None,
        help="Let ranks share a GPU.  [default: only when alone with a single GPU]",
    ),
    click.option(
        "--setup-timeout",
        "setup_seconds",
        type=seconds(0.5),
        help="The time allowed to join, open a device or set up a communicator.  [default: twice --timeout]",
    ),
    click.option(
        "--debug", is_flag=True, help="Keep the workers' output and NCCL's log and dumps in the run's folder."
    ),
    storing_options,
    json_option,
)


def launch_options(timeout_seconds: float = 60.0) -> Decorator:
    timeout = click.option(
        "--timeout",
        "timeout_seconds",
        type=seconds(0.5),
        default=timeout_seconds,
        show_default=True,
        help="End a case that makes no progress for this long.",
    )
    return section("Launching", timeout, *_launch_options)


def library_option(flag: str) -> Decorator:
    option = click.option(
        flag,
        "backend",
        type=click.Choice(["auto", *BACKENDS]),
        default="auto",
        show_default=True,
        help="The communication library. auto: NCCL or RCCL on GPUs, HCCL on NPUs, else gloo.",
    )
    return section("Launching", option)


def as_settings(given: dict[str, Any]) -> dict[str, Any]:
    text = json.dumps(
        given, sort_keys=True, default=lambda value: str(value) if isinstance(value, Path) else vars(value)
    )
    settings: dict[str, Any] = json.loads(text)
    return settings
