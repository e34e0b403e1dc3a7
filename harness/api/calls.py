"""`run`, `audit` and `judge` as functions."""

import json
import os
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import msgspec

from collbench.api.keywords import parsed, words_of
from collbench.api.results import AuditResult, SweepResult
from collbench.cli import audit, run
from collbench.cli import judge as judge_command
from collbench.cli.measuring import job_of
from collbench.core.errors import CollbenchError, UsageError
from collbench.launchers.identity import identify
from collbench.runtime.isolated import launch_isolated
from collbench.runtime.job import Job

# Rank 0 alone needs these files, and other hosts may not have them.
_RANK_0_FILES = {"baseline", "retest", "thresholds", "topology"}


def run_sweep(**options: Any) -> SweepResult:
    """`collbench run`, with its options as keywords: `run_sweep(op="all_gather", max_bytes="1G")`.

    Under a launcher, every rank must call it, and each gets the same result.
    A failed case is in the result. A run that cannot start or finish raises CollbenchError.
    """
    return _call(run.command, lambda given: job_of(run.benchmark_of(given), given), options, SweepResult)


def run_audit(**options: Any) -> AuditResult:
    """`collbench audit`, with its options as keywords: `run_audit(link_rate="400Gbit")`.

    Under a launcher, every rank must call it, and each gets the same verdict.
    A verdict of "fail" is returned. A run that cannot start or finish raises CollbenchError.
    """
    return _call(audit.command, audit.audit_job, options, AuditResult)


def judge(run: str | os.PathLike[str], **options: Any) -> AuditResult:
    """`collbench judge`: the verdict on a stored run, given as a result, a folder, a label or "latest"."""
    with parsed(judge_command.command, options, os.fspath(run)) as given:
        verdict, stored = judge_command.judge_stored(given)
    return AuditResult(path=stored.path, **vars(verdict))


def _call[Result](
    command: click.Command, make_job: Callable[[dict[str, Any]], Job], options: dict[str, Any], kind: type[Result]
) -> Result:
    # A generator can be read only once.
    options = {name: list(value) if hasattr(value, "__next__") else value for name, value in options.items()}
    words, environment = words_of(command, options), _environment()

    def job_with(keywords: dict[str, Any]) -> Job:
        with parsed(command, keywords) as given:
            return replace(make_job(given), command=["collbench", str(command.name), *words], embedded=True)

    job = job_with({name: value for name, value in options.items() if name not in _RANK_0_FILES})
    identity = identify(environment, job.options.ranks, job.options.ranks_per_process)
    if _RANK_0_FILES & options.keys() and not (identity and identity.rank):
        try:
            job = job_with(options)
        except UsageError as error:
            if not identity:
                raise
            job = replace(job, refusal=str(error))
    outcome = launch_isolated(job, environment)
    if outcome.code == UsageError.exit_code:
        raise UsageError(outcome.error)
    if outcome.document is None:
        raise CollbenchError(f"the run ended early: {outcome.error or 'it was interrupted'}")
    return msgspec.convert(json.loads(zlib.decompress(outcome.document)), kind, dec_hook=lambda _, text: Path(text))


def _environment() -> dict[str, str]:
    """A job that spawns its own ranks may have told their numbers to `init_process_group` alone."""
    environment = dict(os.environ)
    dist = sys.modules.get("torch.distributed")
    if not (dist and dist.is_available() and dist.is_initialized() and (world := dist.get_world_size()) > 1):
        return environment
    with suppress(UsageError):
        if (identity := identify(environment, None)) and identity.world == world:
            return environment
    if not {"MASTER_ADDR", "MASTER_PORT"} <= environment.keys():
        raise UsageError(f"no launcher started this job's {world} ranks: set MASTER_ADDR and MASTER_PORT on each")
    return environment | {"RANK": str(dist.get_rank()), "WORLD_SIZE": str(world)}
