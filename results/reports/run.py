"""A whole run: its heading, its tables and how it ended."""

from collections.abc import Callable
from typing import Any

from collbench.core.grouping import grouped
from collbench.core.naming import counted, some
from collbench.core.records import Measurement
from collbench.core.terminal import say
from collbench.results.curves import by_curve
from collbench.results.expectations import Expectation, Expectations, References
from collbench.results.journal import Run
from collbench.results.recommendation import recommendation_of
from collbench.results.reports.curves import print_curve
from collbench.results.reports.replay import print_replay
from collbench.results.reports.step import print_step
from collbench.results.reports.variations import print_variations
from collbench.results.reports.verdict import present_verdict
from collbench.workloads.catalog import workload_of

_UNFINISHED = {
    "running": "This run was killed, or is still going: these are the cases that it finished.",
    "interrupted": "This run was interrupted: these are the cases that it finished.",
    "aborted": "This run ended early.",
}


def document_of(run: Run, references: References | None = None) -> dict[str, Any]:
    """What is stored, and beside each measurement what healthy hardware reaches."""
    expected = _expectations(run, references)
    rows = [vars(row) | {"expected_busbw_gb_per_s": expected(row).gb_per_s} for row in run.measurements]
    return run.document() | {"measurements": rows}


def _expectations(run: Run, references: References | None) -> Callable[[Measurement], Expectation]:
    return Expectations(run.info, references or References.stored_in(run.info), run.measurements).of


def print_run(run: Run, each_group: bool = False, references: References | None = None) -> None:
    _print_heading(run)
    if run.info.verdict and not each_group:
        present_verdict(run.info.verdict, run)
        return
    if run.info.job and not each_group:
        print_replay(run.info.job, run.info.traffic, run.info.seconds, run.info.findings or [])
    elif (run.info.traffic or run.info.layouts) and not each_group:
        print_step(run.info)
        print_variations(run.measurements)
    else:
        _print_measurements(run, each_group, _expectations(run, references))
    say()
    info = run.info
    for warning in info.warnings:
        say(f"Warning: {warning}")
    if info.state in _UNFINISHED:
        say(f"{_UNFINISHED[info.state]} {info.error or ''}".strip())
    if recommendation := recommendation_of(run):
        say(recommendation.message)
    say(f"Results: {run.path}")


def _print_measurements(run: Run, each_group: bool, expected: Callable[[Measurement], Expectation]) -> None:
    indexes = sorted({row.group_index for row in run.measurements})
    for chosen in [{index} for index in indexes] if each_group else [set(indexes)]:
        rows = [row for row in run.measurements if row.group_index in chosen]
        for curve in by_curve(row for row in rows if not row.setting and not workload_of(row).swept_over):
            print_curve(curve, expected)
        for workload, own in grouped(rows, workload_of).items():
            if workload.swept_over:
                workload.print_rows(own)
        print_variations(rows)


def _print_heading(run: Run) -> None:
    info = run.info
    devices = sorted({rank_info.device for rank_info in info.seats if rank_info.device})
    versions = {f"{name} {number}" for host in info.hosts.values() for name, number in host.versions.items() if number}
    hosts = f" on {counted(len(info.hosts), 'host')} ({some(info.hosts)})" if info.hosts else ""
    label = f"  {info.label}" if info.label else ""
    say(f"{info.started}{label}  {info.backend or 'no backend'}: {counted(info.world, 'rank')}{hosts}")
    if devices or versions:
        say(", ".join([*devices, *sorted(versions)]))
    for line in info.placement:
        say(line)
