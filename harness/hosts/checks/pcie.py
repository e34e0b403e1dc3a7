"""Width and speed of each PCIe link on the way to a GPU or a NIC."""

from pathlib import Path

import pynvml

from collbench.hosts.gpus import Gpu
from collbench.hosts.host import Host, Note, Notes
from collbench.hosts.ports import Port
from collbench.hosts.system import read_number
from collbench.results.findings import CheckStatus

_WIDEST = 32  # a virtual function reports 0, 63 or 255


def check(host: Host) -> Notes:
    devices: list[Gpu | Port] = [*host.gpus, *host.busy_ports]
    for device in devices:
        if isinstance(device, Gpu) and _has_c2c(device):
            yield Note("not checked", "its data goes over NVLink-C2C, not PCIe", device)
            continue
        chain = device.pci.chain if device.pci else ()
        yield _width(device, chain, devices, "fault" if isinstance(device, Gpu) or device in host.rails else "warning")
        # Ports within a switch are not joined by a link: every second step is one.
        for upper, lower in zip(chain[-2::-2], chain[::-2], strict=False):
            is_own = lower == chain[-1]
            if not is_own and (narrow := _shortfall(upper, lower, "width")):
                yield Note("warning", f"switch {lower.name} is linked at x{narrow[0]:g} of x{narrow[1]:g}", device)
            if (slow := _shortfall(upper, lower, "speed")) and not (is_own and _may_be_idle(device)):
                yield Note("warning", f"{lower.name} runs at {slow[0]:g} of {slow[1]:g} GT/s. Check the slot", device)


def _width(device: Gpu | Port, chain: tuple[Path, ...], devices: list[Gpu | Port], if_sure: CheckStatus) -> Note:
    now, most = _own_width(device)
    if not now or not most or max(now, most) > _WIDEST:
        return Note("not checked", "the link's width cannot be read", device)
    if now >= most:
        return Note("ok", f"x{now:g}", device)
    slot = read_number(chain[-2] / "max_link_width") if len(chain) > 1 else None
    if slot and slot <= now:
        return Note("warning", f"an x{most:g} card in an x{slot:g} slot", device)
    # A virtual machine hides the slot, but not that the same model is wider elsewhere.
    twins = (other for other in devices if other.pci and device.pci and other.pci.model == device.pci.model)
    sure = slot or any(_own_width(twin)[0] == most for twin in twins)
    return Note(if_sure if sure else "warning", f"linked at x{now:g} of x{most:g}. Reseat the card", device)


def _own_width(device: Gpu | Port) -> tuple[float | None, float | None]:
    if device.pci and (now := read_number(device.pci.folder / "current_link_width")):
        return now, read_number(device.pci.folder / "max_link_width")
    if isinstance(device, Gpu):
        return device.ask(pynvml.nvmlDeviceGetCurrPcieLinkWidth), device.ask(pynvml.nvmlDeviceGetMaxPcieLinkWidth)
    return None, None


def _shortfall(upper: Path, lower: Path, what: str) -> tuple[float, float] | None:
    """What the link has and what both its ends could have, if that is more."""
    now = read_number(lower / f"current_link_{what}")
    most = min(read_number(end / f"max_link_{what}") or 0 for end in (upper, lower))
    return (now, most) if now and now < most else None


def _has_c2c(gpu: Gpu) -> bool:
    mode = gpu.ask(pynvml.nvmlDeviceGetC2cModeInfoV1)
    return bool(mode and mode.isC2cEnabled)


def _may_be_idle(device: Gpu | Port) -> bool:
    if not isinstance(device, Gpu):
        return False
    reasons = device.ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
    at_full_power = device.ask(pynvml.nvmlDeviceGetPerformanceState) == pynvml.NVML_PSTATE_0
    return reasons is None or bool(reasons & pynvml.nvmlClocksEventReasonGpuIdle) or not at_full_power
