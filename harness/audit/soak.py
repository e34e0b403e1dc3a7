"""Faults that come and go."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from collbench.audit.endpoints import rate
from collbench.audit.evidence import Trial
from collbench.audit.references import Thresholds
from collbench.core.findings import Finding, Interval
from collbench.core.naming import counted, host_list


def worst_interval(trials: list[Trial]) -> Interval | None:
    if not trials:
        return None
    worst = min(trials, key=lambda trial: trial.rate)
    intervals = len({trial.row.round for trial in trials})
    return Interval(worst.row.ended, worst.row.hosts, worst.rail, worst.row.busbw_gb_per_s, intervals)


def dips(trials: list[Trial], levels: Mapping[int | None, float], thresholds: Thresholds) -> Iterator[Finding]:
    """A node is named only if it dipped with several partners that did not dip with others."""
    low = [trial for trial in trials if trial.rate < thresholds.unconfirmed * levels.get(trial.rail, 0)]
    partners = defaultdict(set)
    for trial in low:
        for host in trial.row.hosts:
            partners[host].update(set(trial.row.hosts) - {host})
    rails = {trial.rail for trial in trials}
    for host in [host for host, met in partners.items() if sum(len(partners[each]) == 1 for each in met) > 1]:
        own = [trial for trial in low if host in trial.row.hosts]
        low = [trial for trial in low if host not in trial.row.hosts]
        text = f"{host} with {host_list(partners[host])} {_evidence(own, levels)}. Check its ports for flaps and errors"
        if {trial.rail for trial in own} == rails:
            yield Finding("node", [host], "fault", text)
        else:
            yield Finding("nic", [host], "fault", text, Counter(trial.rail for trial in own).most_common(1)[0][0])
    if low:
        hosts = sorted({host for trial in low for host in trial.row.hosts})
        lasting = len({trial.row.round for trial in low}) > 1 or not all(trial.rate for trial in low)
        text = f"Pairs among {host_list(hosts)} {_evidence(low, levels)}. Check the switches' logs at that time"
        yield Finding("link" if len(hosts) == 2 else "fabric", hosts, "fault" if lasting else "warning", text)


def _evidence(low: list[Trial], levels: Mapping[int | None, float]) -> str:
    worst = min(low, key=lambda trial: trial.rate)
    depth = (
        f"to {rate(worst.rate)} from {rate(levels[worst.rail])}" if worst.rate else f"to a failure ({worst.row.reason})"
    )
    intervals = counted(len({trial.row.round for trial in low}), "interval")
    return f"dipped in {intervals} of the soak, at worst {depth} at {worst.row.ended}"
