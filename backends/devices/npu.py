"""An Ascend NPU."""

import os
import re
import socket
import subprocess
from collections.abc import Sequence

import torch
import torch_npu
from ClusterShell.RangeSet import RangeSet

from collbench.backends.devices.base import Call, Kernel
from collbench.backends.devices.facts import Facts
from collbench.backends.devices.streams import MeasuredGate
from collbench.backends.hccl.limits import A3, chip_family

_USUAL_CACHE_BYTES = 192 * 2**20  # an A2's, for a torch_npu that does not tell
_NPU_SMI_SECONDS = 20


class Npu(MeasuredGate):
    runtime = torch_npu.npu

    def __init__(self, index: int) -> None:
        self.torch_device = torch.device("npu", index)
        # First, or torch_npu opens device 0 for every rank.
        self.runtime.set_device(self.torch_device)
        properties = self.runtime.get_device_properties(index)
        self.cache_bytes = getattr(properties, "L2_cache_size", 0) or _USUAL_CACHE_BYTES
        visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
        number = int(visible.split(",")[index]) if visible else index
        # Older drivers give every NPU a UUID of zeros.
        uuid = str(getattr(properties, "uuid", ""))
        name = f"NPU-{uuid if uuid.strip('0-') else socket.gethostname()}-{number}"
        self.facts = Facts(properties.name, memory_id=name, uuid=name, near_cpus=_near_cpus(number))
        if chip_family(properties.name) == A3:
            self.facts.clique = _superpod(number)
        read_version = getattr(self.runtime.utils, "get_cann_version", lambda module: None)
        self.facts.versions = {part.lower(): read_version(part) or None for part in ("CANN", "HCCL", "DRIVER")}

    def capture(self, calls: Sequence[Call]) -> Call:
        return self._replay_of(self.runtime.NPUGraph(), calls)

    def profile(self, calls: Sequence[Call]) -> list[Kernel]:
        return []

    def count_sms(self, call: Call, blocks_host: bool) -> None:
        """torch_npu tells how many cores a call may use, but not how many it did."""


def _npu_smi(*arguments: str) -> str:
    try:
        command = ["npu-smi", "info", "-t", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=_NPU_SMI_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _near_cpus(number: int) -> set[int]:
    found = re.search(rf"^\s*NPU{number}\s.*\s(\d+-\d+(?:,\d+-\d+)*)\s*$", _npu_smi("topo"), re.MULTILINE)
    return set(RangeSet(found[1]).intiter()) if found else set()


def _superpod(number: int) -> str | None:
    """The hosts that reach each other over HCCS. A card holds two chips."""
    card, chip = divmod(number, 2)
    found = re.search(r"Super Pod ID\s*:\s*(\d+)", _npu_smi("spod-info", "-i", str(card), "-c", str(chip)))
    return f"superpod-{found[1]}" if found else None
