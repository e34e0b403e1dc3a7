"""collbench compare"""

from collections import Counter
from itertools import groupby
from pathlib import Path

import click

from collbench.cli.config import config_option
from collbench.cli.options import json_option, least_change_option
from collbench.cli.values import PATH, SHARE
from collbench.core.series import describe
from collbench.core.terminal import figure, print_json, print_table, say, tell
from collbench.core.units import format_size
from collbench.results.history.comparison import Change, Comparison, compare

_SPREADS = {
    "launches": "measured between the launches in A and in B",
    "history": "measured between the runs stored around A",
    "given": "as given",
    "assumed": "ASSUMED, since single launches cannot show it: compare folders of several launches to measure it",
}


@click.command("compare")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@least_change_option
@click.option("--spread", type=SHARE, help="The standard deviation between launches, where it is known.")
@json_option
@config_option
def command(a: Path, b: Path, min_change: float, spread: float | None, json: bool) -> None:
    """Say for each size whether B is faster than A, slower, the same, or too noisy to say.

    A and B are runs, or folders of repeated launches.
    """
    comparison = compare(a, b, min_change, spread)
    for text in comparison.passed_over:
        tell(f"Warning: passed over: {text}")
    if json:
        changes = [{"op": each.sweep["op"], "group": each.sweep["group"], **vars(each)} for each in comparison.changes]
        print_json(vars(comparison) | {"changes": changes})
    else:
        _print(comparison)


def _print(comparison: Comparison) -> None:
    for title, changes in groupby(comparison.changes, lambda each: describe(each.sweep)):
        say(title)
        print_table([_line(each) for each in changes], left=("B is", "ran as"))
        say()
    for text in comparison.not_compared:
        say(f"Not compared: {text}")
    for text in comparison.differences:
        say(f"Also differs: {text}")
    for source in dict.fromkeys(each.spread_from for each in comparison.changes):
        say(f"The spread between launches is {_SPREADS[source]}.")
    counts = Counter(each.verdict for each in comparison.changes)
    say(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))


def _line(change: Change) -> dict[str, str]:
    return {
        "size": format_size(change.size_bytes),
        "A us": figure(change.a_us),
        "B us": figure(change.b_us),
        "time": f"{change.change:+.1%}",
        "95% interval": f"{change.change_low:+.1%} to {change.change_high:+.1%}",
        "spread": f"{change.spread:.1%}",
        "B is": change.verdict,
        "ran as": change.ran_as or "",
    }
