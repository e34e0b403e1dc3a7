"""A traced job's traffic, and what slows it."""

from collections.abc import Sequence
from dataclasses import replace

from collbench.core.naming import counted, spans
from collbench.core.replay import JobFinding, JobSummary
from collbench.core.terminal import say
from collbench.core.traffic import Traffic
from collbench.core.units import seconds_cell
from collbench.results.reports.traffic import print_traffic

_SMALL_SHARE = 0.1  # of a step


def print_replay(
    job: JobSummary, traffic: Sequence[Traffic], seconds: float | None, findings: Sequence[JobFinding]
) -> None:
    facts = [
        job.library,
        job.world and counted(job.world, "rank"),
        job.traced_ranks and f"traced on {spans(job.traced_ranks)}",
        job.steps and f"{counted(job.steps, 'step')} of {seconds_cell(job.step_seconds)}",
    ]
    say(f"Job: {', '.join(str(each) for each in facts if each)}")
    if traffic:
        # A note says once why calls without a group are not measured.
        print_traffic([each if each.group in job.groups else replace(each, reason=None) for each in traffic])
    say()
    if job.step_seconds and job.communicating_seconds is not None:
        share = job.communicating_seconds / job.step_seconds
        say(f"In the job, calls are in flight for {seconds_cell(job.communicating_seconds)} of a step ({share:.0%}).")
        if share < _SMALL_SHARE and not findings:
            say("Communication is not the problem.")
    if seconds is not None:
        say(f"Alone and one after another, a step's calls take {seconds_cell(seconds)}. Compute may hide some of that.")
    for finding in findings:
        say(finding.on_one_line)
    if not findings:
        say("No findings.")
    for note in job.notes:
        say(f"Note: {note}")
