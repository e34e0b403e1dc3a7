"""collbench layout"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import click

from collbench.cli import options
from collbench.cli.config import config_option
from collbench.cli.help import Command
from collbench.cli.values import COUNT
from collbench.core.errors import UsageError
from collbench.core.naming import some, spans
from collbench.core.terminal import print_json, tell
from collbench.launchers import placement
from collbench.launchers.layout import AXES, Layout, LayoutOptions
from collbench.launchers.presets import PRESETS

_MOST_RANKS_IN_FULL = 64
_MOST_NUMBERS = 8


@click.command(
    "layout",
    cls=Command,
    examples=["collbench layout --world 16 --tp 4 --pp 2 --gpus-per-node 8", "collbench layout --preset deepseek-v3"],
)
@click.option("--world", type=COUNT, help="The number of ranks.  [default: a published job's own]")
@click.option("--gpus-per-node", type=COUNT, help="The ranks on a node, to show which groups cross one.")
@click.option(
    "--all", "in_full", is_flag=True, help=f"Print every group.  [default: up to {_MOST_RANKS_IN_FULL} ranks]"
)
@options.layout_options
@options.json_option
@config_option
def command(world: int | None, gpus_per_node: int | None, in_full: bool, json: bool, **given: Any) -> None:
    """Print a layout's groups and where they fall. It needs no hardware."""
    world = world or PRESETS[given["preset"] or "megatron"].world
    if world is None:
        raise UsageError("--world is needed: the number of ranks in the job")
    layout = Layout(options.pick(LayoutOptions, given), world)
    nodes = [rank // gpus_per_node for rank in range(world)] if gpus_per_node else None
    if nodes and (warning := placement.tp_warning(layout.groups("tp"), nodes)):
        tell(f"Warning: {warning}")
    if json:
        groups = {axis: layout.groups(axis) for axis in AXES}
        crossing = nodes and {axis: placement.crossing(groups[axis], nodes) for axis in AXES}
        print_json({"world": world, "sizes": layout.sizes, "groups": groups, "crossing_nodes": crossing})
    else:
        click.echo("\n".join(_lines(layout, nodes, in_full or world <= _MOST_RANKS_IN_FULL)))


def _lines(layout: Layout, nodes: list[int] | None, in_full: bool) -> list[str]:
    lines = [f"world {layout.world}: " + ", ".join(f"{axis.upper()} {size}" for axis, size in layout.sizes.items())]
    for axis in layout.axes_in_use:
        groups = layout.groups(axis)
        lines += ["", placement.describe(axis, groups, nodes)]
        # A summary has the first two groups, the last, and the first that crosses a node.
        crossing = placement.crossing(groups, nodes)[:1] if nodes else []
        shown = range(len(groups)) if in_full else sorted({*range(len(groups))[:2], *crossing, len(groups) - 1})
        for previous, index in pairwise([-1, *shown]):
            group = groups[index]
            on = sorted({nodes[rank] for rank in group}) if nodes else []
            ranks = str(group) if in_full else f"[{_brief(group, ', ')}]"
            hosts = spans(on) if in_full or not on or on[-1] - on[0] < len(on) else _brief(on, ",")
            where = f"  {'crosses nodes' if len(on) > 1 else 'node'} {hosts}" if on else ""
            lines += ["  ..."] * (index > previous + 1)
            lines.append(f"  {index:>{len(str(len(groups) - 1))}}: {ranks}{where}")
    return lines if in_full else [*lines, "", "This is a summary. --all or --json gives every group."]


def _brief(numbers: Sequence[int], separator: str) -> str:
    """Dots stand only for even steps."""
    if len(numbers) > _MOST_NUMBERS and len({second - first for first, second in pairwise(numbers)}) == 1:
        return separator.join(map(str, [*numbers[:3], "...", numbers[-1]]))
    return some(map(str, numbers), separator)
