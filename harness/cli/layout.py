"""collbench layout"""

from typing import Any

import click

from collbench.cli import options
from collbench.cli.config import config_option
from collbench.cli.values import COUNT
from collbench.core.errors import UsageError
from collbench.core.naming import spans
from collbench.core.terminal import print_json, tell
from collbench.launchers import placement
from collbench.launchers.layout import AXES, Layout, LayoutOptions
from collbench.launchers.presets import PRESETS


@click.command("layout")
@click.option("--world", type=COUNT, help="The number of ranks.  [default: a published job's own]")
@options.layout_options
@click.option("--gpus-per-node", type=COUNT, help="Show which groups cross a node.")
@options.json_option
@config_option
def command(world: int | None, gpus_per_node: int | None, json: bool, **given: Any) -> None:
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
        click.echo("\n".join(_lines(layout, nodes)))


def _lines(layout: Layout, nodes: list[int] | None) -> list[str]:
    lines = [f"world {layout.world}: " + ", ".join(f"{axis.upper()} {size}" for axis, size in layout.sizes.items())]
    for axis in layout.axes_in_use:
        groups = layout.groups(axis)
        lines += ["", placement.describe(axis, groups, nodes)]
        for index, group in enumerate(groups):
            on = sorted({nodes[rank] for rank in group}) if nodes else []
            where = f"  {'crosses nodes' if len(on) > 1 else 'node'} {spans(on)}" if on else ""
            lines.append(f"  {index:>{len(str(len(groups) - 1))}}: {group}{where}")
    return lines
