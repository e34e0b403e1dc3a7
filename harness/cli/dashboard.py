"""collbench dashboard"""

from pathlib import Path
from typing import Any

import click

from collbench.audit.verdict import judge
from collbench.cli.compare import compare_runs
from collbench.cli.config import config_option
from collbench.cli.help import Command
from collbench.cli.options import least_change_option
from collbench.cli.references import reference_options, with_given
from collbench.cli.stored import RUN_OR_FOLDER
from collbench.cli.values import PATH
from collbench.core.files import replace_file
from collbench.core.terminal import say, tell
from collbench.results.dashboard.build import comparison_page, history_page
from collbench.results.dashboard.entries import Judge
from collbench.results.dashboard.run import Assessment
from collbench.results.expectations import References
from collbench.results.exporters import encoded
from collbench.results.history.check import HistoryCheck, check_history
from collbench.results.history.table import read_history
from collbench.results.journal import Run

_REFERENCES = ("link_rate", "nics_per_node", "oversubscription", "baseline", "thresholds")


@click.command(
    "dashboard",
    cls=Command,
    examples=[
        "collbench dashboard history",
        "collbench dashboard latest --link-rate 400Gbit --out report.html",
        "collbench dashboard before after --out repair.html",
    ],
)
@click.argument("a", type=RUN_OR_FOLDER)
@click.argument("b", type=RUN_OR_FOLDER, required=False)
@click.option(
    "--out", "-o", type=PATH, help="The page's file.  [default: A/dashboard.html, or B/before-and-after.html]"
)
@reference_options
@least_change_option
@config_option
def command(a: Path, b: Path | None, out: Path | None, min_change: float, **given: Any) -> None:
    """Draw a run, a history, or the change from A to B, as one HTML file that works offline.

    A and B are runs, or folders of runs. Given a reference, the page judges each run again, as `judge` does, and
    shows the stored verdict beside the new one.
    """
    last = b or a
    out = out or (last if last.is_dir() else last.parent)
    out = out / ("before-and-after.html" if b else "dashboard.html") if out.is_dir() else out
    if b:
        comparison = compare_runs(a, b, min_change)
        passed_over = comparison.passed_over
        replace_file(out, encoded(comparison_page(comparison, a, b, _judge(given))))
    else:
        history = read_history(a)
        passed_over = history.passed_over
        write_page(check_history(a, history, min_change), out, given)
    for text in passed_over:
        tell(f"Warning: passed over: {text}")
    say(f"Dashboard: {out.absolute()}")


def write_page(check: HistoryCheck, out: Path, given: dict[str, Any]) -> None:
    replace_file(out, encoded(history_page(check, _judge(given))))


def _judge(options: dict[str, Any]) -> Judge:
    given = {name: options.get(name) for name in _REFERENCES}

    def assess(run: Run) -> Assessment:
        references = with_given(References.stored_in(run.info), given)
        return Assessment(references, judge(run, references) if any(given.values()) else None)

    return Judge(assess, repr((given, with_given(References(), given))))
