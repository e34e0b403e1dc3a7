"""What a training step pays for communication, and the layouts of a search."""

from collections.abc import Sequence

from collbench.core.grouping import grouped
from collbench.core.naming import counted
from collbench.core.records import RunInfo
from collbench.core.terminal import print_table, say
from collbench.core.traffic import RankedLayout
from collbench.core.units import format_size, seconds_cell
from collbench.results.reports.traffic import print_seconds, print_traffic

_SHOWN_FOR_EACH_PP = 5


def print_step(info: RunInfo) -> None:
    for note in info.notes:
        say(note)
    if info.traffic:
        print_traffic(info.traffic)
        print_seconds(info.traffic)
    if info.layouts:
        print_layouts(info.layouts)
    say()
    say("This is time spent communicating, one call after another. A job may hide some of it behind compute.")
    if any(each.overlapped_calls for each in info.traffic):
        say('"Overlapped" marks the calls that the framework runs beside compute.')
    for finding in info.findings or ():
        say(finding.on_one_line)


def print_layouts(layouts: Sequence[RankedLayout]) -> None:
    """They come fastest first. Where none was measured, all are listed."""
    by_depth = dict(sorted(grouped(layouts, lambda each: each.pp).items()))
    measured = [each for each in layouts if each.seconds is not None]
    shown = [each for alike in by_depth.values() for each in alike[: _SHOWN_FOR_EACH_PP if measured else None]]
    say()
    print_table(list(map(_line, shown)), left=("order",), keys=("PP", "TP", "CP", "EP", "DP", "order"))
    if len(shown) < len(layouts):
        say(f"These are the cheapest of each PP size. --json has all {len(layouts):,}.")
    if not measured:
        return
    whole = len(measured) == len(layouts)
    if not whole:
        say(f"{counted(len(layouts) - len(measured), 'layout')} could not be measured, and may be cheaper.")
    for pp, (best, *others) in by_depth.items():
        if best.seconds is not None:
            title = "Winner" if len(by_depth) == 1 and whole else f"Cheapest with PP {pp}"
            say()
            say(f"{title}: {seconds_cell(best.seconds)} a step, and a pipeline bubble of {best.bubble:.0%}")
            say(f"  {best.options}")
            if not best.options_set_order:
                say(f"  The framework has no option for the order {best.order}: set it where the groups are made.")
                if usual := next((each for each in others if each.options_set_order and each.seconds), None):
                    takes = seconds_cell(usual.seconds)
                    say(f"  The cheapest that options alone can set takes {takes}: {usual.options}")
    if len(by_depth) > 1:
        say()
        say("No winner is named: a deeper pipeline sends less, but stands idle for its bubble. Fix --pp to get one.")


def _line(layout: RankedLayout) -> dict[str, str]:
    return {
        **{axis.upper(): str(getattr(layout, axis)) for axis in ("pp", "tp", "cp", "ep", "dp")},
        "order": layout.order,
        "time a step": seconds_cell(layout.seconds),
        "bubble": f"{layout.bubble:.0%}",
        "state on a rank": format_size(layout.memory_bytes),
    }
