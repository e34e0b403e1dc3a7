"""Which MoE libraries the hosts have."""

import sys
from collections import ChainMap, Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from collbench.backends.deepep import probe as deepep_probe
from collbench.backends.dispatchers import DISPATCHERS, Probe
from collbench.core.errors import CollbenchError
from collbench.hosts.near_nics import near_nics
from collbench.launchers.processes import in_child

_NIC_RATE = "nic_gb_per_s"
# The whole look at a host has the set-up deadline, and must go on after each library has hung.
_SHARE_OF_DEADLINE = 1 / 3


def probe_libraries(exchanges: Iterable[str], setup_seconds: float) -> dict[str, Any]:
    """What this host has for these backends. It belongs in a child process."""
    found: dict[str, Any] = {}
    for probe in dict.fromkeys(filter(None, (DISPATCHERS[name].probe for name in exchanges))):
        found |= _run_apart(probe, setup_seconds * _SHARE_OF_DEADLINE)
    if "deep_ep_classes" in found:
        found[_NIC_RATE] = nic_rate_of_a_gpu(Path("/"))
    return found


def on_every_host(probes: list[dict[str, Any]]) -> dict[str, Any]:
    """A problem on one host is a problem for all. A port that came up slow does not lower the NIC rate."""
    rate = max(filter(None, (each.get(_NIC_RATE) for each in probes)), default=None)
    return dict(ChainMap(*probes)) | deepep_probe.disagreement(probes) | {_NIC_RATE: rate}


def nic_rate_of_a_gpu(root: Path) -> float | None:
    """In GB/s: the best served GPU's share of its NICs, and at least one NIC, since each rank may name its own."""
    by_gpu = [
        {(nic["name"], nic["port"]): (nic["rate_gbit"] or 0) / 8 for nic in gpu["nics"]}
        for gpu in near_nics(root).values()
    ]
    users = Counter(port for rates in by_gpu for port in rates)
    shares = [sum(rate / users[port] for port, rate in rates.items()) for rates in by_gpu]
    return max([*shares, *(rate for rates in by_gpu for rate in rates.values())], default=0) or None


def _run_apart(probe: Probe, seconds: float) -> dict[str, Any]:
    """An import can crash or hang, and that must not stop what can run without it."""
    if probe.module in sys.modules:  # it has started its driver, which a fork could not use
        return probe.run()
    try:
        return in_child(probe.run, probe.subject, seconds)
    except CollbenchError as error:
        return {probe.problem_key: str(error)}
