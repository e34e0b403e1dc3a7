"""collbench compare"""

from pathlib import Path

import click

from collbench.audit.verdict import Judgement
from collbench.cli.config import config_option
from collbench.cli.help import Command
from collbench.cli.options import json_option, least_change_option
from collbench.cli.stored import RUN_OR_FOLDER
from collbench.cli.values import SHARE
from collbench.core.terminal import print_json, tell
from collbench.results.expectations import References
from collbench.results.history.changes import Rules
from collbench.results.history.comparison import Comparison, compare
from collbench.results.reports.comparison import print_comparison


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
        print_comparison(comparison)


def compare_runs(a: Path, b: Path, min_change: float, spread: float | None = None) -> Comparison:
    return compare(a, b, Rules(min_change, spread), lambda run: Judgement(run, References.stored_in(run.info)).hosts())
