"""collbench import"""

import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from collbench import __version__
from collbench.cli.config import config_option
from collbench.cli.help import Command
from collbench.cli.options import as_settings, json_option, storing_options
from collbench.cli.values import Names
from collbench.core.errors import UsageError
from collbench.core.naming import counted, some
from collbench.core.records import LARGEST_WORLD
from collbench.core.terminal import print_json, say, tell
from collbench.results.history.facts import DATED_BY
from collbench.results.importers.launches import PROGRAM_OPS
from collbench.results.importers.rows import Interpreter
from collbench.results.importers.runs import Destination, Imported, import_runs
from collbench.results.importers.sources import find_sources
from collbench.results.reader import read_run
from collbench.results.reports.run import document_of, print_run

_DAY_AND_TIME = [f"%Y-%m-%d{gap}%H:%M{rest}" for gap in "T " for rest in ("", ":%S", ":%S%z", ":%S.%f", ":%S.%f%z")]


@click.command(
    "import",
    cls=Command,
    examples=["collbench import all_reduce.log", "collbench import nightly-logs/ --each --out history"],
)
@click.argument("files", nargs=-1, type=click.Path(path_type=Path, allow_dash=True))
@click.option("--op", type=Names(PROGRAM_OPS), metavar="OP", help="The op of logs that do not settle it themselves.")
@click.option("--ranks", type=click.IntRange(1, LARGEST_WORLD), help="The rank count of logs that list no devices.")
@click.option(
    "--date",
    type=click.DateTime(["%Y-%m-%d", "%Y%m%d", *_DAY_AND_TIME]),
    metavar="DATE",
    help="When it ran, as 2026-03-01 or 2026-03-01T02:00, in UTC.  "
    "[default: the log's own time, else a date in its path, else the file's time]",
)
@click.option("--each", is_flag=True, help="A run for every job, as for the logs of many nights.")
@click.option("--together", is_flag=True, help="One run, even where a file holds separate jobs.")
@storing_options
@json_option
@config_option
def command(files: tuple[Path, ...], date: datetime | None, json: bool, **given: Any) -> None:
    """Turn the output of nccl-tests, rccl-tests or hccl_test into a run.

    FILES are logs, nccl-tests' JSON files, folders of them, or - for standard input. They become one run, with a
    group for each job.
    """
    if not files and sys.stdin.isatty():
        raise UsageError("give the logs to import: files, folders, or - for standard input")
    if given["each"] and given["together"]:
        raise UsageError("--each and --together contradict each other")
    op, *others = given["op"] or [None]
    if others:
        raise UsageError("--op takes one op: import the logs of each op apart")
    interpreter = Interpreter(op, given["ranks"])
    destination = Destination(given["out"], date, given["each"], given["together"])
    about = {
        "collbench": __version__,
        "command": ["collbench", *sys.argv[1:]],
        "label": given["label"],
        "settings": as_settings(given | {"op": op}),
    }
    runs = import_runs(find_sources(files or [Path("-")]), interpreter, destination, about)
    if undated := list(dict.fromkeys(run.info.settings[DATED_BY] for run in runs if DATED_BY in run.info.settings)):
        tell(
            f"Warning: no time stamp in {some(undated)}, so the file's modification time is taken as the run's date. "
            "That is wrong for a copy: give --date, or put the date in the file's name"
        )
    if not json and len(runs) == runs[0].jobs == 1:
        print_run(read_run(runs[0].path))
        return
    for warning in interpreter.warnings:
        tell(f"Warning: {warning}")
    if json:
        _print_documents(runs)
    else:
        _print_summary(runs)


def _print_documents(runs: list[Imported]) -> None:
    documents = [document_of(read_run(run.path)) for run in runs]
    print_json(documents[0] | {"other_runs": documents[1:]})


def _print_summary(runs: list[Imported]) -> None:
    for run in runs:
        hosts = counted(len(run.info.hosts), "host")
        say(f"{run.info.started}  {counted(run.jobs, 'job')} on {hosts}, {counted(run.rows, 'measurement')}")
        for trouble in run.troubles:
            say(trouble)
        say(f"Results: {run.path}")
