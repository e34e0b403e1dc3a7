"""What a check is given, and what it yields."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from collbench.core.findings import CheckStatus
from collbench.hosts.amd_gpus import AmdSmi, find_amd_gpus
from collbench.hosts.gpus import Driver, Gpu
from collbench.hosts.nccl_settings import settings_in_force
from collbench.hosts.npus import find_npus
from collbench.hosts.ports import Port, rdma_ports
from collbench.hosts.rails import allowed_ports, closest_rails
from collbench.hosts.system import System


class Note(NamedTuple):
    status: CheckStatus
    text: str
    subject: object = None  # the device; those with the same text are named together


class Fact(NamedTuple):
    """Something that should be the same on every host."""

    name: str
    text: str | None
    judged: bool = False  # by the check itself, whose complaint then stands for the difference too


Notes = Iterator[Note | Fact]


def variety(values: Iterable[object]) -> str | None:
    """The distinct values, so that a fact does not depend on how many devices a job may see."""
    return ", ".join(sorted({str(value) for value in values if value is not None})) or None


def tally(values: Iterable[object]) -> str:
    return ", ".join(f"{count} x {value}" for value, count in sorted(Counter(map(str, values)).items()))


@dataclass
class Host:
    system: System
    driver: Driver

    def __post_init__(self) -> None:
        self.amd_gpus = find_amd_gpus(self.system)
        self.gpus = [*self.driver.places(self.system), *self.amd_gpus]
        self.npus = find_npus(self.system)
        self.ports = rdma_ports(self.system)
        self.settings = settings_in_force(self.system)
        self.rails_of: dict[Gpu, list[Port]] = closest_rails(
            self.system, self.gpus, self.ports, allowed_ports(self.ports, self.settings)
        )
        self.rails = [port for port in self.ports if any(port in rails for rails in self.rails_of.values())]

    @cached_property
    def amdsmi(self) -> AmdSmi:
        return AmdSmi()

    @cached_property
    def busy_ports(self) -> list[Port]:
        """The RDMA ports that a job would use: the rails, or any on a host without GPUs."""
        return [port for port in self.rails or self.ports if port.active]

    @cached_property
    def roce_interfaces(self) -> list[str]:
        return sorted({port.interface for port in self.busy_ports if port.link_layer == "Ethernet" and port.interface})
