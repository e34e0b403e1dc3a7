"""Tells the ports that carry GPU traffic from those for storage, management or nothing.

No file says which is which. But most of a GPU server's bandwidth is in its rails, which are all of one kind. And it
repeats one group of GPUs and NICs under each PCIe switch, so a port that is down or slow counts as a rail only where
most other groups have a good one of its kind in that place.
"""

from collections.abc import Collection, Mapping, Sequence
from statistics import median_low

from collbench.core.grouping import grouped
from collbench.hosts.gpus import Gpu
from collbench.hosts.nccl_settings import hca_allows
from collbench.hosts.pci import nvidia_devices
from collbench.hosts.ports import Port
from collbench.hosts.system import System

UNDER_ONE_SWITCH = 2


def allowed_ports(ports: Sequence[Port], settings: Mapping[str, str]) -> list[Port]:
    hca, efa = settings.get("NCCL_IB_HCA", ""), settings.get("FI_EFA_IFACE", "all").split(",")
    return [
        port
        for port in ports
        if (efa == ["all"] or port.device in efa if port.is_efa else hca_allows(hca, port.device or "", port.number))
    ]


def closest_rails(
    system: System, gpus: Sequence[Gpu], ports: Sequence[Port], allowed: Collection[Port]
) -> dict[Gpu, list[Port]]:
    ports = _one_for_each_cable(ports, allowed)
    # The GPUs that this job cannot see are part of the pattern too.
    places = [*(gpu.pci for gpu in gpus if gpu.pci), *nvidia_devices(system)]
    groups = []
    for root_port in dict.fromkeys(place.root_port for place in places):
        beside = [port for port in ports if port.pci and port.pci.root_port == root_port]
        # NCCL_IB_HCA may be one rank's own, so it does not rule out the only working NIC of another GPU.
        groups.append([port for port in beside if port in allowed] or [port for port in beside if port.active])
    rails = _rails_among(groups) or _main_ports([port for port in ports if port in allowed])
    return {gpu: _closest(gpu, rails) for gpu in gpus}


def nearness(gpu: Gpu, port: Port) -> int:
    """Highest under one PCIe switch, and next on one NUMA node."""
    if not gpu.pci or not port.pci:
        return 0
    if gpu.pci.root_port == port.pci.root_port:
        return UNDER_ONE_SWITCH
    return int(gpu.pci.numa_node == port.pci.numa_node)


def _one_for_each_cable(ports: Sequence[Port], allowed: Collection[Port]) -> list[Port]:
    """Virtual functions share their NIC's cable. The NIC stands for them, unless the job was given only one of them."""

    def fitness(port: Port) -> tuple[bool, ...]:
        in_use = port.active and bool(port.interface)
        return port in allowed, port.can_be_opened, in_use, not (port.pci and port.pci.is_virtual), port.active

    cables = grouped(ports, lambda port: (port.pci.physical_function if port.pci else port.device, port.number))
    return [max(functions, key=fitness) for functions in cables.values()]


def _rate(port: Port) -> float:
    return port.rate_gbit or 0


def _fastest(ports: Sequence[Port]) -> list[Port]:
    best = max(map(_rate, ports), default=0)
    return [port for port in ports if port.active and _rate(port) == best]


def _kind(port: Port) -> tuple[str | None, str | None]:
    return port.pci.model if port.pci else None, port.link_layer


def _main_ports(ports: Sequence[Port]) -> list[Port]:
    """The active ports of one kind and rate that have the most bandwidth between them."""
    alike = grouped((port for port in ports if port.active), lambda port: (_kind(port), _rate(port)))
    return max(
        alike.values(),
        key=lambda each: (sum(map(_rate, each)), _rate(each[0]), each[0].link_layer == "InfiniBand"),
        default=[],
    )


def _rails_among(groups: list[list[Port]]) -> list[Port]:
    if not (main := _main_ports([port for group in groups for port in group])):
        return []
    # Where a switch has no port of the usual kind, a card of another model may have replaced it.
    groups = [
        [port for port in group if _kind(port) == _kind(main[0])]
        or [port for port in group if port.link_layer == main[0].link_layer and _rate(port) >= _rate(main[0])]
        for group in groups
    ]
    best_rates = [_rate(fastest[0]) for fastest in map(_fastest, groups) if fastest]
    if 2 * len(best_rates) <= len(groups):  # the board is not built that way
        return []
    full_rate = median_low(best_rates)
    good = [[port for port in _fastest(group) if _rate(port) >= full_rate] for group in groups]
    usual_count = median_low(map(len, good))
    rails = []
    for group, ports in zip(groups, good, strict=True):
        ailing = sorted((port for port in group if port not in ports), key=_rate, reverse=True)
        rails += ports + ailing[: max(0, usual_count - len(ports))]
    return rails


def _closest(gpu: Gpu, rails: list[Port]) -> list[Port]:
    nearest = max((nearness(gpu, port) for port in rails), default=None)
    return [port for port in rails if nearness(gpu, port) == nearest]
