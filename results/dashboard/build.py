"""Puts the page together."""

import html
from importlib.resources import files
from pathlib import Path
from string import Template

from collbench.core.errors import UsageError
from collbench.results.dashboard.before_after import comparison_sections
from collbench.results.dashboard.entries import Entry, Judge, entry_of, unreadable
from collbench.results.dashboard.model import Item, Section, packed, shown
from collbench.results.dashboard.trends import history_sections
from collbench.results.history.check import HistoryCheck
from collbench.results.history.comparison import Comparison
from collbench.results.history.folders import read_each, run_folders


def history_page(check: HistoryCheck, judge: Judge) -> str:
    runs = check.history.runs
    entries = []
    for run in runs:
        try:
            entries.append(entry_of(run.path, judge, keep=len(runs) > 1))
        except UsageError as error:
            if len(runs) == 1:
                raise
            check.history.passed_over.append(str(error))
            entries.append(unreadable(run, str(error)))
    latest = next((each for each in reversed(entries) if not each.is_repeat), entries[-1])
    title = "history" if len(runs) > 1 else "acceptance report" if latest.is_audit else "report"
    sections = history_sections(check, entries) if len(runs) > 1 else []
    return _page(title, sections, check.history.passed_over, entries, latest)


def comparison_page(comparison: Comparison, a: Path, b: Path, judge: Judge) -> str:
    sides = {
        side: list(read_each(run_folders(path), lambda folder: entry_of(folder, judge, keep=False), []))
        for side, path in (("A", a), ("B", b))
    }
    for side, own in sides.items():
        for entry in own:
            entry.name = f"{side}: {entry.name}"
    entries = sides["A"] + sides["B"]
    named = [Item(f"started {each.started}", each.name, link={"run": each.name, "at": "verdict"}) for each in entries]
    first, *rest = comparison_sections(comparison)
    sections = [first, Section("sides", "Runs", named), *rest]
    return _page("before and after", sections, comparison.passed_over, entries, entries[-1])


def _page(title: str, sections: list[Section], passed_over: list[str], entries: list[Entry], first: Entry) -> str:
    lost = Section("passed-over", "Passed over", [Item(text, tone="warning") for text in dict.fromkeys(passed_over)])
    runs = [
        {"name": each.name, "started": each.started, "tone": each.tone, "label": each.cells["label"]}
        for each in entries
    ]
    overview = {"sections": shown([*sections[:1], lost, *sections[1:]]), "runs": runs, "first": first.name}
    parts = [packed(overview), *(each.sections for each in entries)]
    own = files(__package__)
    return Template((own / "page.html").read_text("utf-8")).substitute(
        title=html.escape(f"collbench {title}, {first.started[:10]}"),
        style=(own / "page.css").read_text("utf-8"),
        script="".join((own / name).read_text("utf-8") for name in ("page.charts.js", "page.js")),
        parts="\n".join(f'<script type="application/gzip">{part}</script>' for part in parts),
    )
