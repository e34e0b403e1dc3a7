"""collbench show"""

from pathlib import Path
from typing import Any

import click

from collbench.audit.verdict import judge
from collbench.cli.config import config_option
from collbench.cli.help import Command
from collbench.cli.options import json_option
from collbench.cli.references import baseline_option, link_options, with_given
from collbench.cli.stored import RUN
from collbench.core.terminal import print_json
from collbench.results.expectations import References
from collbench.results.reader import read_run
from collbench.results.reports.run import document_of, print_run


@click.command(
    "show", cls=Command, examples=["collbench show latest", "collbench show history/before --link-rate 400Gbit"]
)
@click.argument("run", type=RUN)
@click.option("--each-group", is_flag=True, help="A table for every group, in place of the median and the slowest.")
@link_options
@baseline_option
@json_option
@config_option
def command(run: Path, each_group: bool, json: bool, **given: Any) -> None:
    """Print a stored run, and how its figures compare with healthy hardware's.

    RUN is a run's folder, a label or `latest`. A history's folder stands for its newest run.
    """
    stored = read_run(run)
    references = with_given(References.stored_in(stored.info), given)
    if stored.info.verdict and any(given.values()):
        stored.info.verdict = judge(stored, references)
    if json:
        print_json(document_of(stored, references))
    else:
        print_run(stored, each_group, references)
