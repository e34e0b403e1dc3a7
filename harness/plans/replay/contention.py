"""Sets a job's calls beside the same calls alone."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from collbench.core.naming import host_list, some
from collbench.core.records import RunInfo
from collbench.core.replay import JobFinding
from collbench.core.traffic import Traffic
from collbench.core.units import format_time
from collbench.plans.replay.job import JobAnalysis
from collbench.traces.calls import StepKey

# Other calls are mostly latency, which the profiler and a busy host add to.
_LARGE_BYTES = 2**20
_MEDIUM_BYTES, _LONG_US = 2**17, 10_000
# Calls are somewhat slower in any job. Inside a host, they share its memory and cores with the compute.
_SLOWER_BETWEEN_HOSTS, _SLOWER_IN_A_HOST = 1.5, 6
_LEAST_SHARE = 0.1  # of a step

_ByStep = dict[StepKey, tuple[float, float]]  # seconds in the job, and alone


def find_contention(job: JobAnalysis, timed: Sequence[Traffic], info: RunInfo, notes: list[str]) -> list[JobFinding]:
    """A group's large calls must be slow in its fastest step too."""
    hosts = {each.rank: each.host for each in info.seats if each.host}
    if why := _why_unlike(job, info.backend, hosts):
        notes.append(f"Contention is not judged: {why}.")
        return []
    if others := set(job.hosts.values()) - set(hosts.values()):
        notes.append(f"The job ran on {host_list(others)}, and this run did not: it says nothing of their links.")
    seconds, least = _step_seconds(job, timed), _LEAST_SHARE * (job.summary.step_seconds or 0)
    findings = []
    for label, groups in job.summary.groups.items():
        slow = {}
        for ranks in groups:
            steps = [each for rank in ranks for each in seconds.get((label, rank), {}).values()]
            factor = _SLOWER_BETWEEN_HOSTS if len(set(map(hosts.get, ranks))) > 1 else _SLOWER_IN_A_HOST
            if steps and all(in_job >= max(factor * alone, alone + least) for in_job, alone in steps):
                slow[tuple(ranks)] = tuple(map(statistics.median, zip(*steps, strict=True)))
        if slow:
            findings.append(_finding(label, sorted(set().union(*slow)), *max(slow.values())))
    judged = {label for label, _ in seconds}
    if unjudged := [label for label in job.summary.groups if label not in judged]:
        notes.append(
            f"Contention is not judged on {some(unjudged)}: that takes large, even collectives that compute does "
            "not hide, with their times on every rank of the group."
        )
    return findings


def _why_unlike(job: JobAnalysis, library: str | None, hosts: Mapping[int, str]) -> str | None:
    if job.summary.library not in (library, "nccl" if library == "rccl" else None, None):  # a trace calls RCCL nccl
        return f"the job ran on {job.summary.library}, and this run on {library}"
    pairs = {(host, hosts.get(rank)) for rank, host in job.hosts.items()}
    if not len(pairs) == len(dict(pairs)) == len({now for _, now in pairs}):
        return "this run places the ranks on hosts otherwise than the job did"
    return None


def _step_seconds(job: JobAnalysis, timed: Sequence[Traffic]) -> Mapping[tuple[str, int], _ByStep]:
    """By group and rank. Calls that overlap count for the group of the longest."""
    entries = {(each.group, each.op, each.dtype, each.size_bytes): each for each in timed if each.time_us}
    labels = {id(call): axis.label for axis in job.axes for member in axis.members for call in member.calls}
    seconds: dict[tuple[str, int], _ByStep] = defaultdict(dict)
    for burst in job.bursts:
        alone = [entry for call in burst.calls if (entry := entries.get((labels[id(call)], *call.kind[:3])))]
        # A call that runs mostly beside compute is slowed by it, and costs the step little.
        if len(alone) < len(burst.calls) or burst.blocked_us < burst.time_us / 2:
            continue
        longest = max(alone, key=lambda each: each.time_us or 0)
        if longest.size_bytes >= (_MEDIUM_BYTES if (longest.time_us or 0) >= _LONG_US else _LARGE_BYTES):
            steps = seconds[longest.group, burst.rank]
            in_job, usual = steps.get(burst.step, (0, 0))
            steps[burst.step] = in_job + burst.time_us / 1e6, usual + sum(e.time_us or 0 for e in alone) / 1e6
    return seconds


def _finding(label: str, ranks: list[int], in_job: float, alone: float) -> JobFinding:
    message = (
        f"The large calls on {label} took {format_time(in_job * 1e6)} of a step in the job, not counting waits for "
        f"late ranks. They take {format_time(alone * 1e6)} alone. Something shared their path while the job ran: look "
        "for other jobs, storage traffic, the job's other groups or busy CPUs."
    )
    return JobFinding("contention", ranks, message, in_job - alone)
