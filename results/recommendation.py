"""The one setting to roll out, of all that a run varied."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from collbench.backends.nccl.settings import FUNCTIONS, SCOPED_SETTINGS, can_scope, exactly_ctas
from collbench.core.naming import counted
from collbench.core.records import FAULTS, Measurement, RunInfo
from collbench.core.settings import UNSET, Recommendation, Setting, spelled, without_unset
from collbench.core.traffic import Traffic
from collbench.results.journal import Run
from collbench.results.variations import Contest, case_of, contests_of, is_worth_setting
from collbench.workloads.catalog import workload_of

# A job's traffic, each entry with a row of the case that stands for it.
JobCases = Sequence[tuple[Traffic, Measurement]]

# Without a job's traffic, any one size may be the one that matters.
_MOST_LOSS = 0.05


@dataclass(frozen=True)
class _Candidate:
    setting: Setting
    functions: list[str]  # of NCCL, to which its algorithm and protocol are confined
    speedup: float  # over unset
    noise: float


def recommendation_of(run: Run) -> Recommendation | None:
    """Older runs, and killed ones, store none."""
    return run.info.recommendation or recommend(run)


def recommend(run: Run, job: JobCases | None = None) -> Recommendation | None:
    if not (contests := contests_of(run.measurements)):
        return None
    if reason := _why_unknown(run.info, contests):
        return Recommendation(message=f"No recommendation: {reason}.")
    contests = [each for each in contests if each.unset]
    settings = {repr(each.setting): without_unset(each.setting) for contest in contests for each in contest.ranked}
    # A setting that went wrong anywhere is not to be rolled out, even where unset was not measured.
    faulty = [without_unset(row.setting) for row in run.measurements if row.status in FAULTS]
    tried = (_candidate(setting, contests, job) for setting in settings.values() if setting and setting not in faulty)
    good = [each for each in tried if each and is_worth_setting(each.speedup, each.noise)]
    if not good:
        return Recommendation(message=_leave_alone(contests, job))
    best = max(good, key=lambda each: each.speedup)
    # Set no more than it takes.
    as_good = (each for each in good if math.log(best.speedup / each.speedup) <= best.noise)
    chosen = min(as_good, key=lambda each: (len(each.setting), -each.speedup))
    environment, gain = _environment(chosen, run), chosen.speedup - 1
    shown = {name: environment.get(name, value) for name, value in chosen.setting.items()}
    over = "in a step's communication" if job else f"in the geometric mean of {counted(len(contests), 'case')}"
    message = f"Recommended: {spelled(shown)}. It gains {gain:.1%} over {UNSET}, {over}."
    return Recommendation(setting=chosen.setting, environment=environment, gain_over_unset=gain, message=message)


def _why_unknown(info: RunInfo, contests: list[Contest]) -> str | None:
    if info.state != "complete":
        return "the run did not reach its end"
    if info.traffic and info.seconds is None:
        return "some of the step's traffic was not measured"
    if faulty := [each for each in contests if (unset := each.under({})) and unset.status in FAULTS]:
        return f"{UNSET} itself failed or gave wrong data in {counted(len(faulty), 'case')}"
    if not any(each.unset and len(each.ranked) > 1 for each in contests):
        return f"no case ran both under a value and under {UNSET}"
    return None


def _leave_alone(contests: list[Contest], job: JobCases | None) -> str:
    names = " and ".join(dict.fromkeys(name for each in contests for name in each.first.setting or ()))
    if not (won := sum(bool(each.beating_unset()) for each in contests)):
        return f"Leave {names} alone: no value beat {UNSET} beyond the noise."
    but = "a whole step" if job else "all of them, with right data and no clear loss in any"
    return (
        f"Leave {names} alone: a value beat {UNSET} in {won} of {counted(len(contests), 'case')}, but none over {but}."
    )


def _candidate(setting: Setting, contests: list[Contest], job: JobCases | None) -> _Candidate | None:
    """None if a job cannot be given this setting."""
    # NCCL's algorithm and protocol are set for each function, so one that can take them in no case goes without.
    functions = [_function(each) for each in contests if (found := each.under(setting)) and found.time_us]
    unscoped = {name: value for name, value in setting.items() if name not in SCOPED_SETTINGS}
    speedups, noises, unset_us = {}, {}, {}
    for contest in contests:
        result = contest.under(setting if _function(contest) in functions else unscoped)
        if not (result and result.time_us and (unset := contest.unset)):
            return None
        case = case_of(contest.first)
        speedups[case], noises[case], unset_us[case] = (
            result.speedup_over(unset),
            result.noise_beside(unset),
            unset.time_us,
        )
        if not job and speedups[case] < 1 - _MOST_LOSS and unset.beats(result):
            return None
    # The cases of a pass share their workers, and so their luck: noise is averaged, and does not cancel.
    if job:
        # Traffic that no value affects takes the same time under each.
        before = [
            (case_of(row), entry.calls * (unset_us.get(case_of(row)) or entry.time_us or 0)) for entry, row in job
        ]
        total = sum(time for _, time in before)
        speedup = total / sum(time / speedups.get(case, 1) for case, time in before)
        noise = sum(time * noises.get(case, 0) for case, time in before) / total
    else:
        speedup, noise = statistics.geometric_mean(speedups.values()), statistics.fmean(noises.values())
    return _Candidate(setting, list(dict.fromkeys(filter(None, functions))), speedup, noise)


def _function(contest: Contest) -> str | None:
    return FUNCTIONS.get(workload_of(contest.first).collective(contest.first.op))


def _environment(chosen: _Candidate, run: Run) -> Setting:
    variables = {name: value for name, value in chosen.setting.items() if name.isupper()}
    # DeepEP takes its SMs as an argument.
    if "sms" in chosen.setting and {row.backend for row in run.measurements} <= {"nccl", "rccl", "alltoall"}:
        variables = exactly_ctas(chosen.setting["sms"]) | variables
    version = next((host.versions.get("nccl") or host.versions.get("rccl") for host in run.info.hosts.values()), None)
    if not version or can_scope(tuple(int(part) for part in version.split(".") if part.isdecimal())):
        # As it was measured. A bare NCCL_ALGO=Tree would break every broadcast.
        for name in variables.keys() & SCOPED_SETTINGS:
            variables[name] = ";".join(f"{each}:{variables[name]}" for each in chosen.functions) or variables[name]
    return variables
