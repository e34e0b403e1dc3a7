"""collbench regress"""

from pathlib import Path

import click

from collbench.cli.config import config_option
from collbench.cli.help import Command
from collbench.cli.options import json_option, least_change_option
from collbench.cli.values import PATH
from collbench.core.errors import UsageError
from collbench.core.files import replace_file
from collbench.core.naming import counted
from collbench.core.terminal import print_json, say, tell
from collbench.results.exporters.check import CHECK_FORMATS, export_check, in_full
from collbench.results.history.accepted import accept
from collbench.results.history.check import HistoryCheck, check_history
from collbench.results.history.folding import Line
from collbench.results.history.table import read_history

# Outliers give a large history some every night.
_MOST_WARNINGS_PRINTED = 5


@click.command(
    "regress",
    cls=Command,
    examples=[
        "collbench regress history",
        "collbench regress history --format junit --out check.xml",
        'collbench regress history --accept 3fa9c1 --note "new switch firmware"',
    ],
)
@click.argument("folder", metavar="DIR", type=PATH)
@least_change_option
@click.option(
    "--accept",
    "names",
    metavar="ID,...",
    help="Acknowledge these lines, or all. It retires an overdue job.",
)
@click.option("--note", help="Why they are accepted; stored with them.")
@click.option("--format", "form", type=click.Choice(list(CHECK_FORMATS)), help="Write the report in this format.")
@click.option(
    "--out",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file for --format.  [default: standard output]",
)
@json_option
@config_option
def command(
    folder: Path, min_change: float, names: str | None, note: str | None, form: str | None, out: Path | None, json: bool
) -> None:
    """Find and date the regressions in the history DIR.

    Exits 1 for a regression or an overdue job, and 3 if a slowdown is unconfirmed: run again to settle that.
    """
    if out and not form:
        raise UsageError(f"--out needs --format: {', '.join(CHECK_FORMATS)}")
    out = None if str(out) == "-" else out
    if json and form and not out:
        raise UsageError("--json and --format would both write to standard output: give --out for --format")
    history = read_history(folder)
    check = check_history(folder, history, min_change)
    if names:
        for line in _chosen(check, names):
            accept(folder, history, line, note)
        check = check_history(folder, history, min_change)
    for text in dict.fromkeys(history.passed_over):
        tell(f"Warning: passed over: {text}")
    if form and out:
        replace_file(out, export_check(check, form))
    if json:
        print_json(check.document())
    elif form and not out:
        click.echo(export_check(check, form), nl=False)
    else:
        print_check(check)
    raise SystemExit(check.exit_code)


def _chosen(check: HistoryCheck, names: str) -> list[Line]:
    lines = {line.id: line for line in check.regressions + check.unconfirmed + check.warnings}
    wanted = [name for name in lines if not lines[name].warning] if names == "all" else names.replace(",", " ").split()
    if unknown := [name for name in wanted if name not in lines]:
        raise UsageError(f"the report has no line {unknown[0]!r}; it has {', '.join(lines) or 'none'}")
    return [lines[name] for name in wanted]


def print_check(check: HistoryCheck) -> None:
    warnings = check.warnings[:_MOST_WARNINGS_PRINTED]
    for title, lines in (("regression", check.regressions), ("unconfirmed", check.unconfirmed), ("warning", warnings)):
        for line in lines:
            say(f"{title} {line.id}: {in_full(line)}")
    if rest := len(check.warnings) - len(warnings):
        say(f"--json lists {counted(rest, 'smaller warning')} too.")
    say(check.summary)
    if check.regressions:
        say("To acknowledge a change, so that it stops failing this check: --accept ID")
    elif check.unconfirmed:
        say("Too few runs are slow to be sure: run again to settle it.")
