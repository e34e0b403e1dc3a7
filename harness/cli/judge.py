"""collbench judge"""

from typing import Any

import click

from collbench.audit.verdict import judge
from collbench.cli.config import config_option
from collbench.cli.help import Command
from collbench.cli.options import json_option
from collbench.cli.references import reference_options, with_given
from collbench.cli.stored import RUN
from collbench.core.findings import Verdict
from collbench.results.expectations import References
from collbench.results.journal import Run
from collbench.results.reader import read_run
from collbench.results.reports.verdict import present_verdict


@click.command(
    "judge",
    cls=Command,
    examples=["collbench judge latest --link-rate 400Gbit"],
    reworded={"--json": "Print the verdict as one JSON document."},
)
@click.argument("run", type=RUN)
@reference_options
@json_option
@config_option
def command(**given: Any) -> None:
    """Give the verdict on the stored run RUN, under its own references or others. It changes nothing."""
    verdict, run = judge_stored(given)
    present_verdict(verdict, run, given["json"])
    raise SystemExit(verdict.exit_code)


def judge_stored(given: dict[str, Any]) -> tuple[Verdict, Run]:
    run = read_run(given["run"])
    return judge(run, with_given(References.stored_in(run.info), given)), run
