"""Port counters, read before and after a stage."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from collbench.core.findings import Finding
from collbench.core.naming import some
from collbench.hosts.ports import Port, rdma_ports
from collbench.hosts.system import System, read

Counters = Mapping[str, int]

LINK_ERRORS = (
    "symbol_error",
    "link_error_recovery",
    "link_downed",
    "port_rcv_errors",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
)
_LOSSES = ("port_xmit_discards", "packet_seq_err", "local_ack_timeout_err")
_CONGESTION = ("port_xmit_wait", "np_ecn_marked_roce_packets", "np_cnp_sent", "rp_cnp_handled")
_PAUSE = re.compile(r"^\s*([rt]x_(?:prio[0-7]_pause|pause_ctrl_phy)): (\d+)$", re.MULTILINE)
# Any loaded fabric holds its senders back, so only a host that stands far out is named.
_CONGESTION_FACTOR, _LEAST_CONGESTION = 10, 10_000


class _Symptom(NamedTuple):
    name: str
    advice: str


_ERRORS = _Symptom("link errors", "Check the cables and modules")
_LOST = _Symptom("lost packets", "Check PFC, ECN and the switches' drop counters")
_PAUSED = _Symptom("pause frames", "If the stage was slow, check that ECN acts before PFC does")
_CONGESTED = _Symptom(f"over {_CONGESTION_FACTOR} times the usual congestion", "Check the routes and the uplinks")
_SYMPTOMS = dict.fromkeys(LINK_ERRORS, _ERRORS) | dict.fromkeys(_LOSSES, _LOST) | dict.fromkeys(_CONGESTION, _CONGESTED)


def port_counters(port: Port, names: Iterable[str]) -> dict[str, int]:
    texts = {name: read(port.folder / "counters" / name) or read(port.folder / "hw_counters" / name) for name in names}
    return {name: int(text) for name, text in texts.items() if text and text.isdecimal()}


def read_counters(root: Path = Path("/")) -> dict[str, int]:
    """Keys are as "mlx5_0:1 symbol_error"."""
    system = System(root)
    counters: dict[str, int] = {}
    for port in rdma_ports(system):
        counts = port_counters(port, _SYMPTOMS)
        if port.active and port.link_layer == "Ethernet" and port.interface:
            listing = system.run("ethtool", "-S", port.interface) or ""
            counts |= {name: int(count) for name, count in _PAUSE.findall(listing)}
        counters |= {f"{port} {name}": count for name, count in counts.items()}
    return counters


def counter_findings(before: Mapping[str, Counters], after: Mapping[str, Counters], stage: str) -> list[Finding]:
    """Warnings only: a port counts other jobs' traffic too, and the stage's figures show whether it suffered."""
    rises = {
        host: {key: count - before[host].get(key, count) for key, count in counters.items()}
        for host, counters in after.items()
        if counters and host in before
    }
    limits = _congestion_limits(rises.values())
    seen: dict[_Symptom, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for host, counters in rises.items():
        for key, rise in counters.items():
            if rise > limits.get(key, 0):
                seen[_SYMPTOMS.get(key.rpartition(" ")[2], _PAUSED)][host].append(f"{key} rose by {rise:,}")
    findings = []
    for (name, advice), hosts in seen.items():
        if len(hosts) > max(1, len(rises) / 2):
            host, evidence = next(iter(hosts.items()))
            text = f"{name} during {stage} on {len(hosts):,} of {len(rises):,} hosts. On {host}, {some(evidence)}"
            findings.append(Finding("fabric", list(hosts), "warning", f"{text}. {advice}"))
        else:
            findings += [
                Finding("nic", [host], "warning", f"{name} during {stage}: {some(evidence)}. {advice}")
                for host, evidence in hosts.items()
            ]
    return findings


def _congestion_limits(rises: Iterable[Counters]) -> dict[str, int]:
    """Ports that did not move are left out: their hosts may have sat out the stage."""
    moved = defaultdict(list)
    for counters in rises:
        for key, rise in counters.items():
            if rise > 0 and key.endswith(_CONGESTION):
                moved[key].append(rise)
    return {key: max(_LEAST_CONGESTION, _CONGESTION_FACTOR * median_low(each)) for key, each in moved.items()}
