"""collbench show"""

from pathlib import Path

import click

from collbench.cli.config import config_option
from collbench.cli.options import json_option
from collbench.cli.values import PATH
from collbench.core.terminal import print_json
from collbench.results.reader import read_run
from collbench.results.reports.run import print_run


@click.command("show")
@click.argument("run", type=PATH)
@click.option("--each-group", is_flag=True, help="A table for every group, in place of the median and the slowest.")
@json_option
@config_option
def command(run: Path, each_group: bool, json: bool) -> None:
    """Print the run that is stored in the folder RUN."""
    if json:
        print_json(read_run(run).document())
    else:
        print_run(read_run(run), each_group)
