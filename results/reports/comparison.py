"""A comparison's tables, for the terminal and the page."""

from collections import Counter
from itertools import groupby

from collbench.core.naming import some
from collbench.core.terminal import print_table, say
from collbench.core.units import format_size, time_cell
from collbench.results.history.changes import Change
from collbench.results.history.comparison import Comparison
from collbench.results.history.headlines import side_text, title_of
from collbench.results.history.host_changes import HostChange

NO_HEADLINE = "Nothing is clearly slower or faster."
_SPREADS = {
    "launches": "measured between the launches in A and in B",
    "history": "measured between the runs stored around A",
    "given": "as given",
    "assumed": "ASSUMED, since single launches cannot show it: compare folders of several launches to measure it",
}
_MOST_LINES = 20


def print_comparison(comparison: Comparison) -> None:
    for text in comparison.headlines[:_MOST_LINES] or [NO_HEADLINE]:
        say(text)
    _say_rest(len(comparison.headlines) - _MOST_LINES)
    say()
    _print_hosts(comparison)
    for title, changes in groupby(comparison.changes, title_of):
        say(title)
        print_table([size_line(each) for each in changes], left=("B is", "on", "ran as"), keys=("size",))
        say()
    for text in comparison.not_compared:
        say(f"Not compared: {text}")
    for text in comparison.differences:
        say(f"Also differs: {text}")
    for text in spread_sentences(comparison):
        say(text)
    counts = Counter(each.verdict for each in comparison.changes)
    say(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) or "No figure could be compared.")


def spread_sentences(comparison: Comparison) -> list[str]:
    sources = dict.fromkeys(each.spread_from for each in comparison.changes)
    return [f"The spread between launches is {_SPREADS[source]}." for source in sources]


def _print_hosts(comparison: Comparison) -> None:
    """Those that an audit measured. Of a sweep, those that have changed, unless all have alike."""
    hosts = [each for each in comparison.hosts if not each.was_left_alone]
    if not comparison.verdicts:
        differ = len({(each.verdict, each.cases_slower) for each in hosts}) > 1
        hosts = [each for each in hosts if differ and each.verdict in ("worse", "slower", "better", "faster")]
    if shown := hosts if comparison.verdicts else hosts[:_MOST_LINES]:
        print_table([host_line(each) for each in shown], left=("host", "A", "B", "B is"), keys=("host",))
        _say_rest(len(hosts) - len(shown))
        say()


def _say_rest(count: int) -> None:
    if count > 0:
        say(f"... and {count:,} more, which --json lists")


def host_line(host: HostChange) -> dict[str, str]:
    return {
        "host": host.host,
        "A": side_text(host.before),
        "B": side_text(host.after),
        "change": "" if host.change is None else f"{host.change:+z.1%}",
        "B is": host.verdict,
        "slower cases": f"{host.cases_slower} of {host.cases}" if host.cases_slower else "",
    }


def size_line(change: Change) -> dict[str, str]:
    groups = change.groups if len(change.groups) > 1 or change.verdict != change.median_verdict else []
    worst = groups and groups[-1 if change.verdict == "faster" else 0]
    return {
        "size": format_size(change.size_bytes),
        "A": time_cell(change.a_us),
        "B": time_cell(change.b_us),
        "change": f"{change.change:+z.1%}",
        "95% interval": f"{change.change_low:+z.1%} to {change.change_high:+z.1%}",
        "one group": f"{worst.change:+z.1%}" if worst else "",
        "B is": change.verdict,
        "on": some(worst.hosts) if worst else "",
        "ran as": change.ran_as or "",
    }
