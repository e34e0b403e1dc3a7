"""Width and speed of each PCIe link on the way to a GPU or a NIC."""

from collections.abc import Sequence
from typing import NamedTuple

import pynvml

from collbench.core.findings import CheckStatus
from collbench.hosts.gpu_readings import GpuState
from collbench.hosts.gpus import Driver
from collbench.hosts.host import Host, Note, Notes
from collbench.hosts.pcie_links import Link, pcie_links


class _Card(NamedTuple):
    device: object
    kind: object  # cards of one kind should be alike
    links: list[Link]
    width: float | None
    max_width: float | None
    if_narrow: CheckStatus
    may_be_slow: bool = False
    may_be_narrow: bool = False


def check(host: Host) -> Notes:
    cards = []
    for port in host.busy_ports:
        links = pcie_links(host.system, port.pci)
        if_narrow: CheckStatus = "fault" if port in host.rails else "warning"
        cards.append(_Card(port, port.pci and port.pci.model, links, *_own_width(links), if_narrow))
    for gpu in host.amd_gpus:
        links = pcie_links(host.system, gpu.pci)
        cards.append(_Card(gpu, gpu.pci and gpu.pci.model, links, *_own_width(links), "fault", may_be_slow=True))
    return _judge(cards)


def check_gpus(driver: Driver) -> Notes:
    yield from (Note("not checked", "its data goes over NVLink-C2C, not PCIe", gpu) for gpu in driver.gpus if gpu.c2c)
    yield from _judge([_gpu_card(gpu) for gpu in driver.gpus if not gpu.c2c])


def _gpu_card(gpu: GpuState) -> _Card:
    width, most = _own_width(gpu.pcie_links)
    if not width:
        width, most = gpu.pcie_width, gpu.max_pcie_width
    # An idle GPU may slow its link, and one that saves power may narrow it too.
    state, reasons = gpu.performance_state, gpu.clock_reasons
    idle = reasons is None or bool(reasons & pynvml.nvmlClocksEventReasonGpuIdle) or state != pynvml.NVML_PSTATE_0
    saves_power = state not in (None, pynvml.NVML_PSTATE_0)
    kind = (gpu.model, state if saves_power else None)
    return _Card(gpu, kind, gpu.pcie_links, width, most, "fault", may_be_slow=idle, may_be_narrow=saves_power)


def _own_width(links: list[Link]) -> tuple[float | None, float | None]:
    return (links[0]["width"], links[0]["max_width"]) if links else (None, None)


def _judge(cards: Sequence[_Card]) -> Notes:
    for card in cards:
        yield _width(card, cards)
        for hop, link in enumerate(card.links):
            address, width, speed = link["address"], link["width"], link["speed"]
            widest, fastest = min(link["max_width"] or 0, link["slot_width"] or 0), link["max_speed"] or 0
            if hop and width and width < widest:
                yield Note("warning", f"switch {address} is linked at x{width:g} of x{widest:g}", card.device)
            if speed and speed < fastest and (hop or not card.may_be_slow):
                yield Note("warning", f"{address} runs at {speed:g} of {fastest:g} GT/s. Check the slot", card.device)


def _width(card: _Card, cards: Sequence[_Card]) -> Note:
    now, most = card.width, card.max_width
    if not now or not most:
        return Note("not checked", "the link's width cannot be read", card.device)
    if now >= most:
        return Note("ok", f"x{now:g}", card.device)
    slot = card.links[0]["slot_width"] if card.links else None
    if slot and slot <= now:
        return Note("warning", f"an x{most:g} card in an x{slot:g} slot", card.device)
    # A virtual machine hides the slot, but not that the same model is wider elsewhere.
    if (slot and not card.may_be_narrow) or any(twin.kind == card.kind and twin.width == most for twin in cards):
        return Note(card.if_narrow, f"linked at x{now:g} of x{most:g}. Reseat the card", card.device)
    doubt = "It may be saving power: check again under load" if card.may_be_narrow else "Its slot may be no wider"
    return Note("warning", f"linked at x{now:g} of x{most:g}. {doubt}", card.device)
