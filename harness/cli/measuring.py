"""Runs a benchmark as a command."""

import os
import sys
import traceback
from dataclasses import fields
from typing import Any, NoReturn

from collbench.cli.options import as_settings, pick
from collbench.core.errors import CollbenchError
from collbench.measure.method import Method
from collbench.plans.benchmark import Benchmark
from collbench.runtime.job import Job
from collbench.runtime.launch import launch
from collbench.runtime.options import JobOptions


def job_of(benchmark: Benchmark, given: dict[str, Any], **fixed: Any) -> Job:
    """`fixed` stands for the options that the command does not offer."""
    return Job(benchmark, _job_options(given | fixed), ["collbench", *sys.argv[1:]], as_settings(given))


def measure(benchmark: Benchmark, given: dict[str, Any], **fixed: Any) -> NoReturn:
    run_and_exit(job_of(benchmark, given, **fixed))


def run_and_exit(job: Job) -> NoReturn:
    try:
        code = launch(job).code
    except CollbenchError:
        raise
    except Exception:
        traceback.print_exc()
        code = 1
    # An orderly exit would wait for any worker that is left, and most of a second for torch.
    os._exit(code)


def _job_options(given: dict[str, Any]) -> JobOptions:
    derived = {
        "method": pick(Method, given),
        "ranks_per_process": given.get("ranks_per_process"),
        "setup_seconds": given["setup_seconds"] or 2 * given["timeout_seconds"],
    }
    return JobOptions(**{field.name: (given | derived)[field.name] for field in fields(JobOptions)})
