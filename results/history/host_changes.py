"""Each host's before and after, and the cases that did not end well on either side."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from collbench.core.findings import HostResult
from collbench.core.records import CIRCUMSTANCES, FAULTS
from collbench.core.series import describe, key_of
from collbench.core.units import format_size
from collbench.results.history.changes import Change, ChangeVerdict, GroupChange, Rules
from collbench.results.history.digest import STATUSES, Rows
from collbench.results.history.table import History

# worse and better: its state has changed, whatever its figures say.
HostVerdict = ChangeVerdict | Literal["worse", "better", "not compared"]
ABSENT = "not measured"
_WORST_FIRST = ("worse", "slower", "better", "faster", "too noisy", "not compared", "same")
_SEVERITY = {"good": 0, "ok": 0, "doubted": 1, "bad": 2} | dict.fromkeys(FAULTS, 2)
_STATUS_ORDER = (*FAULTS, "ok", "skipped")


@dataclass
class HostSide:
    state: str  # an audit's: good, bad, doubted. Else the worst status of its cases. Or not measured
    busbw_gb_per_s: float | None = None  # an audit's: of its slowest rail, with its best partner
    time_us: float | None = None  # a sweep's: of `case`
    finding: str | None = None


@dataclass
class HostChange:
    host: str
    before: HostSide
    after: HostSide
    verdict: HostVerdict
    change: float | None = None  # of the time
    case: str | None = None  # in which its group changed most
    cases: int | None = None  # in which its groups were compared
    cases_slower: int | None = None

    @property
    def was_left_alone(self) -> bool:
        """As a retest does with most of the good hosts."""
        return (self.before.state, self.after.state) == ("good", ABSENT)


@dataclass
class Fault:
    """Sizes at which a group failed, hung or gave wrong data, on one side or on both."""

    sweep: dict[str, Any]
    hosts: list[str]
    before: str  # a status, or not measured
    after: str
    sizes_bytes: list[int]
    reason: str


def find_faults(history: History, a: Rows, b: Rows) -> list[Fault]:
    """Those that are new in B come first, then those that remain."""
    # A row without a figure does not say how it would have been timed.
    keys = [key_of(sweep, without=CIRCUMSTANCES) for sweep in history.sweeps]
    sweeps = {key: {**sweep, **dict.fromkeys(CIRCUMSTANCES)} for key, sweep in zip(keys, history.sweeps, strict=True)}
    sides: list[dict[tuple[str, int, int], tuple[str, int]]] = []
    for rows in (a, b):
        listed = rows[["sweep", "hosts", "size", "status", "note"]].tolist()
        listed.sort(key=lambda row: -_STATUS_ORDER.index(STATUSES[row[3]]))
        sides.append(
            {(keys[sweep], hosts, size): (STATUSES[status], note) for sweep, hosts, size, status, note in listed}
        )
    faults: dict[tuple[str, int, str, str], Fault] = {}
    for case in sorted({case for side in sides for case, (status, _) in side.items() if status in FAULTS}):
        (before, old_note), (after, new_note) = (side.get(case, (ABSENT, 0)) for side in sides)
        key, hosts, size = case
        reason = history.notes[new_note if after in FAULTS else old_note]
        fault = Fault(sweeps[key], history.host_sets[hosts], before, after, [], reason)
        faults.setdefault((key, hosts, before, after), fault).sizes_bytes.append(size)
    return sorted(faults.values(), key=lambda each: (each.after not in FAULTS, each.before in FAULTS))


def audited_hosts(
    a: Mapping[str, HostResult], b: Mapping[str, HostResult], rules: Rules, backend: str | None
) -> list[HostChange]:
    changes, names = [], {*a, *b}
    for host in names:
        results = (side.get(host, HostResult("not measured")) for side in (a, b))
        before, after = (HostSide(each.state, each.busbw_gb_per_s, finding=each.finding) for each in results)
        change = HostChange(host, before, after, "not compared")
        if before.busbw_gb_per_s and after.busbw_gb_per_s:
            shift = math.log(before.busbw_gb_per_s / after.busbw_gb_per_s)
            change.change, change.verdict = math.expm1(shift), rules.verdict_of_one(shift, len(names), backend)
        changes.append(change)
    return _ranked(changes)


def measured_hosts(history: History, a: Rows, b: Rows, changes: list[Change]) -> list[HostChange]:
    """A slow group does not show which of its hosts is at fault. One that is slow in all its groups comes first."""
    groups: dict[str, list[tuple[Change, GroupChange]]] = defaultdict(list)
    for change in changes:
        for group in change.groups:
            for host in group.hosts:
                groups[host].append((change, group))
    before, after = _states(history, a), _states(history, b)
    found = []
    for host in {*before, *after}:
        each = HostChange(host, before.get(host, HostSide(ABSENT)), after.get(host, HostSide(ABSENT)), "not compared")
        if own := groups.get(host):
            counts = Counter(group.verdict for _, group in own)
            verdict = "slower" if counts["slower"] else "faster" if counts["faster"] else counts.most_common(1)[0][0]
            alike = ((change, group) for change, group in own if group.verdict == verdict)
            change, group = max(alike, key=lambda pair: abs(math.log(pair[1].b_us / pair[1].a_us)))
            each.verdict, each.change, each.cases, each.cases_slower = verdict, group.change, len(own), counts["slower"]
            each.case = f"{format_size(change.size_bytes)}, {describe(change.sweep)}"
            each.before.time_us = group.a_us if host in before else None
            each.after.time_us = group.b_us if host in after else None
        found.append(each)
    return _ranked(found)


def _states(history: History, rows: Rows) -> dict[str, HostSide]:
    seen = {(STATUSES[status], hosts): note for status, hosts, note in rows[["status", "hosts", "note"]].tolist()}
    return {
        host: HostSide(status, finding=history.notes[seen[status, hosts]] if status in FAULTS else None)
        for status, hosts in sorted(seen, key=lambda each: -_STATUS_ORDER.index(each[0]))
        for host in history.host_sets[hosts]
    }


def _ranked(changes: Iterable[HostChange]) -> list[HostChange]:
    """A host that was not measured again has not got better."""
    ranked = list(changes)
    for each in ranked:
        before, after = _SEVERITY.get(each.before.state, 0), _SEVERITY.get(each.after.state)
        if after is not None and after != before:
            each.verdict = "worse" if after > before else "better"

    def order(each: HostChange) -> tuple[Any, ...]:
        share = (each.cases_slower or 0) / (each.cases or 1)
        size = abs(math.log1p(each.change or 0)) if each.verdict != "same" else 0
        severity = -_SEVERITY.get(each.after.state, 0)
        return each.was_left_alone, severity, _WORST_FIRST.index(each.verdict), -share, -size, each.host

    return sorted(ranked, key=order)
