"""The sections of a comparison."""

from itertools import groupby

from collbench.core.records import FAULTS
from collbench.results.dashboard.model import Chart, Item, Section, Tone, View, table_of
from collbench.results.history.changes import Change
from collbench.results.history.comparison import Comparison
from collbench.results.history.headlines import title_of
from collbench.results.reports.comparison import NO_HEADLINE, host_line, size_line, spread_sentences

_NOTE = "A and B are the median group's. One group is the one that changed most. A change above 0 is slower."
_HOSTS_NOTE = "A change is of the time, so it falls as a rate rises."
_TONES: dict[str, Tone] = {"worse": "fault", "slower": "fault", "better": "good", "faster": "good"}


def comparison_sections(comparison: Comparison) -> list[Section]:
    moves = {each.verdict for each in comparison.hosts} | {each.verdict for each in comparison.changes}
    tones = set(map(_TONES.get, moves))
    is_failing = any(each.after in FAULTS for each in comparison.faults)
    if comparison.verdicts:
        is_failing = comparison.verdicts[1] != "pass"
    tone: Tone = "fault" if "fault" in tones or is_failing else "good" if "good" in tones else ""
    lines = list(map(Item, comparison.headlines or [NO_HEADLINE]))
    hosts = View("Hosts", table_of([host_line(each) | {"case": each.case or ""} for each in comparison.hosts]))
    hosts.tones = [_TONES.get(each.verdict, "") for each in comparison.hosts]
    return [
        Section("headlines", "From A to B", lines, tone=tone),
        Section("hosts", "Hosts", views=[hosts] if comparison.hosts else [], note=_HOSTS_NOTE),
        Section(
            "changes",
            "Time at each size",
            views=_views(comparison.changes),
            note=" ".join([_NOTE, *spread_sentences(comparison)]),
        ),
        Section(
            "differences",
            "What else differs",
            [Item(text) for text in comparison.differences]
            + [Item(text, "Not compared", "warning") for text in comparison.not_compared],
        ),
    ]


def _views(changes: list[Change]) -> list[View]:
    """The sweeps of one size, which is all of an audit's, share a table."""
    sweeps = [(title, list(own)) for title, own in groupby(changes, title_of)]
    views = [_view(title, own) for title, own in sweeps if len(own) > 1]
    if single := [own[0] for _, own in sweeps if len(own) == 1]:
        table = table_of([{"case": title_of(each)} | size_line(each) for each in single])
        view = View("Cases of one size", table, tones=[_TONES.get(each.verdict, "") for each in single])
        views.insert(0 if single[0] is changes[0] else len(views), view)
    return views


def _view(title: str, changes: list[Change]) -> View:
    table = table_of(list(map(size_line, changes)))
    moved = {"median group": "change"} | ({"one group": "one group"} if "one group" in table else {})
    charts = [Chart("lines", "Time", "size", {"A": "A", "B": "B"}, "xy"), Chart("lines", "Change", "size", moved, "x")]
    tones = [_TONES.get(each.verdict, "") for each in changes]
    return View(title, table, charts, op=changes[0].sweep["op"], group=changes[0].sweep["group"], tones=tones)
