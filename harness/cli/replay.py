"""collbench replay"""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from collbench.cli import options
from collbench.cli.config import config_option
from collbench.cli.help import Command
from collbench.cli.measuring import measure
from collbench.cli.references import reference_options, with_given
from collbench.cli.values import PATH
from collbench.core.terminal import print_json
from collbench.launchers.identity import identify
from collbench.measure.method import Method
from collbench.plans.replay.benchmark import ReplayBenchmark
from collbench.plans.replay.job import analyse
from collbench.results.expectations import References
from collbench.results.reports.replay import print_replay


@click.command(
    "replay",
    cls=Command,
    examples=["collbench replay traces/ --dry-run", "srun collbench replay traces/ --link-rate 400Gbit"],
    reworded={"--backend": "The library to measure on. auto: NCCL or RCCL on GPUs, HCCL on NPUs, else gloo."},
)
@click.argument("traces", metavar="TRACE...", nargs=-1, required=True, type=PATH)
@click.option("--dry-run", is_flag=True, help="Only read the traces; needs no hardware.")
@reference_options
@options.method_options(Method(budget_seconds=1))
@options.library_option("--backend")
@options.launch_options()
@config_option
def command(dry_run: bool, **given: Any) -> None:
    """Say from a job's traces whether a rank or the network slows it.

    Each TRACE is a PyTorch profiler trace or a flight recorder's JSON, plain or gzipped, or a folder of them.
    Launch it as the job was launched, with the job stopped, to measure the same calls.
    """
    if dry_run:
        _print_traces(given["traces"], given["json"])
    else:
        is_alone = identify(os.environ, given["ranks"]) is None
        measure(ReplayBenchmark(given["traces"], with_given(References(), given), is_alone), given)


def _print_traces(paths: tuple[Path, ...], as_json: bool) -> None:
    job = analyse(paths)
    job.summary.notes.append("A dry run does not judge the network or contention.")
    if not as_json:
        print_replay(job.summary, job.traffic, None, job.stragglers)
        return
    traffic, findings = list(map(asdict, job.traffic)), list(map(asdict, job.stragglers))
    print_json({"traffic": traffic, "seconds": None, "job": asdict(job.summary), "findings": findings})
