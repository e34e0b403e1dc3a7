"""What stands beside a change as its possible cause."""

from collections import defaultdict
from collections.abc import Mapping

from collbench.core.naming import some
from collbench.core.records import RunInfo

RunFacts = Mapping[str, list[str]]

VERSION = "version of "
HOSTS = "hosts"
DATED_BY = "dated_by"  # an imported run's setting: the file whose modification time stands for its date
_NO_CAUSE = ("SLURM_JOB_ID", "SLURM_TOPOLOGY_ADDR", "--out", "--json", "--label")


def facts_of(info: RunInfo) -> dict[str, list[str]]:
    """Each has several values where the hosts disagree."""
    found = defaultdict(set)
    for name, host in info.hosts.items():
        found[HOSTS].add(name)
        for library, version in host.versions.items():
            if version:
                found[VERSION + library].add(version)
        for variable, value in host.environment.items():
            found[variable].add(value)
    if info.launcher != "import":
        found[VERSION + "collbench"].add(info.collbench)
        for option, value in info.settings.items():
            if value is not None:
                found[f"--{option.replace('_', '-')}"].add(str(value))
    return {name: sorted(values) for name, values in found.items() if name not in _NO_CAUSE}


def differences(before: RunFacts, after: RunFacts) -> list[str]:
    lines = []
    for name in sorted({*before, *after}, key=lambda name: (not name.startswith(VERSION), name)):
        old, new = before.get(name, []), after.get(name, [])
        if old == new:
            continue
        if name == HOSTS:
            old, new = sorted(set(old) - set(new)), sorted(set(new) - set(old))
        lines.append(f"{name.removeprefix(VERSION)}: {some(old) or 'none'} -> {some(new) or 'none'}")
    return lines
