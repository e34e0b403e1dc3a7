"""The host's Ascend NPUs, from npu-smi and hccn_tool."""

import re
from dataclasses import dataclass

from collbench.hosts.system import System, find

# A chip takes two lines of `npu-smi info`. Cards of two chips give each a physical number too.
# The Ascend 950's table has a column for the name, and numbers no chips.
_CHIP = re.compile(
    r"^\| *(?P<card>\d+) +(?:\| *)?(?P<model>[^|\s]+) *\| *(?P<health>\w+) *\|.*\n"
    r"\| *(?:(?P<chip>\d+)(?: +(?P<physical>\d+))?|\|) *\| *(?:[0-9A-Fa-f:.]{12,}|NA) *\|",
    re.MULTILINE,
)


@dataclass(frozen=True)
class NpuCard:
    number: int  # the physical one, which hccn_tool takes
    selector: tuple[str, ...]  # the options that name it to npu-smi
    model: str
    health: str
    link_up: bool | None
    rate_gbit: float | None

    def __str__(self) -> str:
        return f"NPU {self.number}"


def find_npus(system: System) -> list[NpuCard]:
    chips = list(_CHIP.finditer(system.run("npu-smi", "info") or ""))
    numbers = [int(chip["physical"] or chip["card"]) for chip in chips]
    links, speeds = (ask_ports(system, numbers, topic) for topic in ("-link", "-speed"))
    npus = []
    for chip, number, link, speed in zip(chips, numbers, links, speeds, strict=True):
        state, mbit = find(r"link status: *(UP|DOWN)\b", link), find(r"Speed: *([1-9]\d*) *Mb/s", speed)
        link_up = state.upper() == "UP" if state else None
        rate = int(mbit) / 1e3 if mbit and link_up else None
        selector = ("-i", chip["card"], *(("-c", chip["chip"]) if chip["chip"] else ()))
        npus.append(NpuCard(number, selector, chip["model"], chip["health"], link_up, rate))
    return npus


def ask_ports(system: System, numbers: list[int], topic: str) -> list[str | None]:
    return system.run_each(("hccn_tool", "-i", str(number), topic, "-g") for number in numbers)
