"""collbench compare"""

from collections import Counter
from itertools import groupby
from pathlib import Path

import click

from collbench.audit.verdict import Judgement
from collbench.cli.config import config_option
from collbench.cli.help import Command
from collbench.cli.options import json_option, least_change_option
from collbench.cli.stored import RUN_OR_FOLDER
from collbench.cli.values import SHARE
from collbench.core.naming import some
from collbench.core.terminal import print_json, print_table, say, tell
from collbench.core.units import format_size, time_cell
from collbench.results.expectations import References
from collbench.results.history.changes import Change, Rules
from collbench.results.history.comparison import Comparison, compare
from collbench.results.history.headlines import side_text, title_of
from collbench.results.history.host_changes import HostChange

_SPREADS = {
    "launches": "measured between the launches in A and in B",
    "history": "measured between the runs stored around A",
    "given": "as given",
    "assumed": "ASSUMED, since single launches cannot show it: compare folders of several launches to measure it",
}
_MOST_LINES = 20


@click.command("compare", cls=Command, examples=["collbench compare before latest"])
@click.argument("a", type=RUN_OR_FOLDER)
@click.argument("b", type=RUN_OR_FOLDER)
@least_change_option
@click.option("--spread", type=SHARE, help="The standard deviation between launches, where it is known.")
@json_option
@config_option
def command(a: Path, b: Path, min_change: float, spread: float | None, json: bool) -> None:
    """Say which sizes, groups and hosts are slower or faster in B than in A, with the worst first.

    A and B are runs, or folders of repeated launches.
    """
    comparison = compare_runs(a, b, min_change, spread)
    for text in comparison.passed_over:
        tell(f"Warning: passed over: {text}")
    if json:
        print_json(comparison.document())
    else:
        _print(comparison)


def compare_runs(a: Path, b: Path, min_change: float, spread: float | None = None) -> Comparison:
    return compare(a, b, Rules(min_change, spread), lambda run: Judgement(run, References.stored_in(run.info)).hosts())


def _print(comparison: Comparison) -> None:
    for text in comparison.headlines[:_MOST_LINES] or ["Nothing is clearly slower or faster."]:
        say(text)
    _say_rest(len(comparison.headlines) - _MOST_LINES)
    say()
    _print_hosts(comparison)
    for title, changes in groupby(comparison.changes, title_of):
        say(title)
        print_table([_line(each) for each in changes], left=("B is", "on", "ran as"), keys=("size",))
        say()
    for text in comparison.not_compared:
        say(f"Not compared: {text}")
    for text in comparison.differences:
        say(f"Also differs: {text}")
    for source in dict.fromkeys(each.spread_from for each in comparison.changes):
        say(f"The spread between launches is {_SPREADS[source]}.")
    counts = Counter(each.verdict for each in comparison.changes)
    say(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) or "No figure could be compared.")


def _print_hosts(comparison: Comparison) -> None:
    """Every host of an audit. Of a sweep, those that have changed, unless all have alike."""
    hosts = comparison.hosts
    if not comparison.verdicts:
        differ = len({(each.verdict, each.cases_slower) for each in hosts}) > 1
        hosts = [each for each in hosts if differ and each.verdict in ("worse", "slower", "better", "faster")]
    if shown := hosts if comparison.verdicts else hosts[:_MOST_LINES]:
        print_table([_host_line(each) for each in shown], left=("host", "A", "B", "B is"), keys=("host",))
        _say_rest(len(hosts) - len(shown))
        say()


def _say_rest(count: int) -> None:
    if count > 0:
        say(f"... and {count:,} more, which --json lists")


def _host_line(host: HostChange) -> dict[str, str]:
    return {
        "host": host.host,
        "A": side_text(host.before),
        "B": side_text(host.after),
        "time": "" if host.change is None else f"{host.change:+.1%}",
        "B is": host.verdict,
        "slower cases": f"{host.cases_slower} of {host.cases}" if host.cases_slower else "",
    }


def _line(change: Change) -> dict[str, str]:
    groups = change.groups if len(change.groups) > 1 or change.verdict != change.median_verdict else []
    worst = groups and groups[-1 if change.verdict == "faster" else 0]
    return {
        "size": format_size(change.size_bytes),
        "A": time_cell(change.a_us),
        "B": time_cell(change.b_us),
        "time": f"{change.change:+.1%}",
        "95% interval": f"{change.change_low:+.1%} to {change.change_high:+.1%}",
        "one group": f"{worst.change:+.1%}" if worst else "",
        "B is": change.verdict,
        "on": some(worst.hosts) if worst and change.verdict != change.median_verdict else "",
        "ran as": change.ran_as or "",
    }
