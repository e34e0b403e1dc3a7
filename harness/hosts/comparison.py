"""Turns the hosts' reports into findings, one for each cause."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from collbench.core.findings import Finding
from collbench.core.naming import counted, some

Reports = Mapping[str, Mapping[str, Any]]

# A setting that a host lacks is unset. Any other fact that it lacks could not be read, which is no difference.
_SETTING = re.compile(r"[A-Z0-9]+_[A-Z0-9_]+")
_UNSET = "unset"


def host_findings(reports: Reports) -> list[Finding]:
    findings = [*_from_checks(reports), *_from_facts(reports)]
    return sorted(findings, key=lambda finding: finding.severity != "fault")


def _complaints(report: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [check for check in report["checks"] if check["status"] in ("fault", "warning")]


def _from_checks(reports: Reports) -> Iterator[Finding]:
    causes: dict[tuple[Any, ...], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for host, report in reports.items():
        for check in _complaints(report):
            causes[check["name"], check["status"], check.get("kind", "node")][check["detail"]].append(host)
    for (name, severity, kind), details in causes.items():
        everywhere = sum(map(len, details.values())) == len(reports) > 1
        if everywhere and (severity == "warning" or len(details) == 1):
            detail, hosts = next(iter(details.items()))
            where = "on every host" if len(details) == 1 else f"on every host, as on {hosts[0]}"
            yield Finding("cluster", list(reports), severity, f"{name}, {where}: {detail}")
            continue
        for detail, hosts in details.items():
            # Each faulty host is a repair of its own.
            for group in [hosts] if severity == "warning" else [[host] for host in hosts]:
                yield Finding(kind, group, severity, f"{name}: {detail}")


def _from_facts(reports: Reports) -> Iterator[Finding]:
    odd_ones: dict[tuple[str, ...], list[str]] = defaultdict(list)
    splits = []
    for name, holders in _holders(reports).items():
        (usual, most), *others = sorted(holders.items(), key=lambda item: -len(item[1]))
        if others and 2 * len(most) <= sum(map(len, holders.values())):
            splits.append(
                f"{name} is " + some((f"{text} on {some(hosts)}" for text, hosts in holders.items()), " but ")
            )
            continue
        for text, hosts in others:
            odd_ones[tuple(hosts)].append(f"{name} is {text}, but {usual} on {counted(len(most), 'other host')}")
    for odd, differences in odd_ones.items():
        yield Finding("node", list(odd), "warning", f"{some(differences, '; ')}. Make the hosts alike")
    if splits:
        yield Finding("cluster", [], "warning", f"the hosts differ, with no majority: {some(splits, '; ')}")


def _holders(reports: Reports) -> dict[str, dict[str, list[str]]]:
    """For each fact, the hosts that have each value. What a host's check has complained of is not told again."""
    names = {name for report in reports.values() for name in report["facts"]}
    unset = {name: _UNSET for name in sorted(names) if _SETTING.fullmatch(name)}
    holders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for host, report in reports.items():
        told = {name for check in _complaints(report) for name in check.get("explains", ())}
        for name, text in (unset | report["facts"]).items():
            if name not in told:
                holders[name][text].append(host)
    return holders
