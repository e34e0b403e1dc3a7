"""Markdown, for a ticket or a pull request."""

import re

from collbench.core.naming import counted, some
from collbench.core.records import Measurement
from collbench.core.series import by_title
from collbench.core.terminal import figure, printable
from collbench.core.units import format_size
from collbench.results.exporters import encoded
from collbench.results.history.facts import VERSION, facts_of
from collbench.results.journal import Run
from collbench.results.recommendation import recommendation_of
from collbench.results.reports.traffic import conclusions
from collbench.results.reports.variations import caption, tables_of

# An underscore inside a word is no emphasis. A colon or a dot may begin a link.
_MARKUP = re.compile(r"[\\`*\[\]|~#!@$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_COLUMNS = ("size", "hosts", "time us", "algbw GB/s", "busbw GB/s", "SMs", "status")


def render(run: Run) -> bytes:
    info = run.info
    facts = [f"Started {info.started}, {info.state}: {counted(info.world, 'rank')} on {some(info.hosts) or '?'}"]
    facts += [
        f"Version of {name.removeprefix(VERSION)}: {', '.join(values)}"
        for name, values in facts_of(info).items()
        if name.startswith(VERSION)
    ]
    facts += conclusions(info)
    facts += [f"Warning: {text}" for text in (*info.warnings, *filter(None, [info.error]))]
    lines = [f"# collbench run {escaped(run.path.name)}", "", *(f"- {escaped(fact)}" for fact in facts)]
    if verdict := info.verdict:
        findings = [
            f"{finding.severity}, {finding.kind} {some(finding.hosts)}: {finding.on_one_line}"
            for finding in verdict.findings
        ] + verdict.remarks()
        lines += ["", f"## Verdict: {verdict.verdict}", "", *(f"- {escaped(f)}" for f in findings)]
    if recommendation := recommendation_of(run):
        lines += ["", "## Recommendation", "", escaped(recommendation.message)]
    for title, rows in by_title(run.measurements).items():
        lines += ["", f"## {escaped(title)}", "", _line(_COLUMNS), "|--:|:--|--:|--:|--:|--:|:--|"]
        lines += [_line(_cells(row)) for row in rows]
    for title, rows, table in tables_of(run.measurements):
        names = tuple(dict.fromkeys(name for line in table for name, cell in line.items() if cell != "-"))
        lines += ["", f"## {escaped(title)}", "", escaped(caption(rows)), "", _line(names), "|--:" * len(names) + "|"]
        lines += [_line(tuple(line.get(name, "") for name in names)) for line in table]
    return encoded("\n".join(lines) + "\n")


def _cells(row: Measurement) -> tuple[str, ...]:
    return (
        format_size(row.size_bytes),
        some(row.hosts),
        *map(figure, (row.time_us, row.algbw_gb_per_s, row.busbw_gb_per_s)),
        "-" if row.sms is None else str(row.sms),
        ": ".join(filter(None, (row.status, row.reason))),
    )


def _line(cells: tuple[str, ...]) -> str:
    return f"| {' | '.join(map(escaped, cells))} |"


def escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text)).translate(_ENTITIES)
