"""collbench regress"""

from pathlib import Path

import click

from collbench.cli.config import config_option
from collbench.cli.options import json_option, least_change_option
from collbench.cli.values import PATH
from collbench.core.errors import UsageError
from collbench.core.terminal import print_json, say, tell
from collbench.results.history.accepted import accept
from collbench.results.history.check import HistoryCheck, check_history
from collbench.results.history.folding import Line
from collbench.results.history.table import read_history


@click.command("regress")
@click.argument("folder", metavar="DIR", type=PATH)
@least_change_option
@click.option("--accept", "names", metavar="ID,...", help="Acknowledge these lines of the report, or all.")
@click.option("--note", help="Why they are accepted; stored with them.")
@json_option
@config_option
def command(folder: Path, min_change: float, names: str | None, note: str | None, json: bool) -> None:
    """Find and date the regressions in the history DIR.

    Exits 1 for a regression, and 3 if only the last run is slow: run again to settle that.
    """
    history = read_history(folder)
    check = check_history(folder, history, min_change)
    if names:
        for line in _chosen(check, names):
            accept(folder, history, line, note)
        check = check_history(folder, history, min_change)
    for text in dict.fromkeys(history.passed_over):
        tell(f"Warning: passed over: {text}")
    if json:
        print_json(check.document())
    else:
        _print(check)
    raise SystemExit(check.exit_code)


def _chosen(check: HistoryCheck, names: str) -> list[Line]:
    lines = {line.id: line for line in check.regressions + check.unconfirmed}
    wanted = list(lines) if names == "all" else names.replace(",", " ").split()
    if unknown := [name for name in wanted if name not in lines]:
        raise UsageError(f"the report has no line {unknown[0]!r}; it has {', '.join(lines) or 'none'}")
    return [lines[name] for name in wanted]


def _print(check: HistoryCheck) -> None:
    for title, lines in (("regression", check.regressions), ("unconfirmed", check.unconfirmed)):
        for line in lines:
            beside = f" [also changed: {'; '.join(line.beside)}]" if line.beside else ""
            say(f"{title} {line.id}: {line.text}{beside}")
    say(check.summary)
    if check.regressions:
        say("To acknowledge a change, so that it stops failing this check: --accept ID")
    elif check.unconfirmed:
        say("Only the last run is slow: run again to settle it.")
