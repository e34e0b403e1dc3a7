"""collbench list"""

import shlex
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import click

from collbench.cli.config import config_option
from collbench.cli.help import Command
from collbench.cli.options import json_option
from collbench.cli.stored import Label
from collbench.cli.values import COUNT
from collbench.core.terminal import print_json, print_table, say, tell
from collbench.results.journal import FOLDER_TIME
from collbench.results.listing import DEFAULT_HISTORY, ListedRun, list_runs

_MOST_WORDS = 12
_SHOWN_ELSEWHERE = ("--out", "--label")


@click.command("list", cls=Command, examples=["collbench list", "collbench list history --label nightly --last 7"])
@click.argument("history", metavar="[DIR]", type=click.Path(path_type=Path, file_okay=False), default=DEFAULT_HISTORY)
@click.option("--label", type=Label(), help="Only the runs with this label.")
@click.option("--last", type=COUNT, help="Only so many of the newest runs.")
@json_option
@config_option
def command(history: Path, label: str | None, last: int | None, json: bool) -> None:
    """List the runs in the history DIR, oldest first. DIR is collbench-runs unless given."""
    runs = list_runs(history)
    chosen = [run for run in runs if label in (None, run.label)][-last if last else 0 :]
    if json:
        print_json({"runs": [vars(run) | {"path": str(run.path)} for run in chosen]})
    elif chosen:
        print_table(list(map(_line, chosen)), left=("run", "started", "label", "outcome", "command"))
    else:
        say(f"No run has the label {label}.")
    for run in runs:
        if run.damage:
            tell(f"Warning: {run.damage}")


def _line(run: ListedRun) -> dict[str, str]:
    started = datetime.fromisoformat(run.started)
    return {
        "run": run.path.name,
        "started": "" if run.path.name.startswith(f"{started:{FOLDER_TIME}}") else f"{started:%Y-%m-%d %H:%M}",
        "label": run.label or "",
        "ranks": str(run.world or ""),
        "outcome": _outcome(run),
        "command": f"repeats cases of {run.repeats}" if run.repeats else _typed(run.command or []),
    }


def _outcome(run: ListedRun) -> str:
    if run.damage:
        return "damaged" if run.state else "unreadable"
    if run.state != "complete":
        return "unfinished" if run.state == "running" else str(run.state)
    return run.verdict or (f"exit {run.exit_code}" if run.exit_code else "complete")


def _typed(command: list[str]) -> str:
    words = [
        word
        for before, word in pairwise(command)
        if before not in _SHOWN_ELSEWHERE and word.partition("=")[0] not in _SHOWN_ELSEWHERE
    ]
    return shlex.join(words[:_MOST_WORDS]) + " ..." * (len(words) > _MOST_WORDS)
