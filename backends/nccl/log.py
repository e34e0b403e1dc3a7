"""Reads what NCCL really did from its INFO log."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from collbench.backends.base import LogState
from collbench.backends.errors import cause

LOG_FILE = "nccl.log"

_CONNECTION = re.compile(r"NCCL INFO (?:Channel|CollNet) \d.* via (P2P|SHM|NET|COLLNET)/([^/\n]*)(.*)")
_NICS = re.compile(r"NET/(\w+) : Using (.*)")
_NIC = re.compile(r"\[(\d+)\]([^:\s]+):")
# Under the name that connections bear, which is a plugin's own, and for fused NICs too.
_HCA = re.compile(r"NET/(.+?) : GPU Direct RDMA \w+ for HCA (\d+) '(.*)'")
_WARNING = re.compile(r"(?:NCCL WARN|\[FATAL ERROR\]:) (.*)")  # the latter is RCCL's
_NAMES_PEER = re.compile(r"\bpeer\b|remote GID", re.IGNORECASE)
# The thread that moves a communicator's data logs its name only as it gives up.
_FATAL = re.compile(r"-> \d+ \[[\w ]*Progress Thread\]")
_TAIL_BYTES = 2**20
_TUNING = re.compile(r"Bytes -> Algo (\w+) proto (\w+)(?: channel\{Lo\.\.Hi\}=\{(\d+)\.\.(\d+)\})?")
_SYMMETRIC = re.compile(r"\[Symmetric\]: \d+ Bytes -> Kernel (\w+) nchannels (\d+)")
# Before 2.24, the tuning line has numbers.
_ALGORITHMS = dict(enumerate(("TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "NVLS", "NVLS_TREE", "PAT")))
_PROTOCOLS = dict(enumerate(("LL", "LL128", "SIMPLE")))


class Log:
    """The file that NCCL is writing."""

    def __init__(self, path: Path, keep: bool) -> None:
        self._path, self._keep, self._offset = path, keep, 0
        self.nic_names: dict[str, str] = {}
        path.touch()

    def news(self) -> str:
        with self._path.open("r+b") as file:
            file.seek(self._offset)
            text = file.read()
            self._offset += len(text)
            if not self._keep:
                file.truncate(0)  # frees the space; NCCL writes on at its own offset
        return text.decode(errors="replace")


@dataclass
class Connections:
    """The connections that one communicator has made so far."""

    nic_names: dict[str, str] = field(default_factory=dict)  # by "IB/0"; logged once in a process
    nics: set[str] = field(default_factory=set)
    transports: set[str] = field(default_factory=set)
    direct: set[bool] = field(default_factory=set)

    def read(self, log: str) -> None:
        for network, listed in _NICS.findall(log):
            self.nic_names |= {f"{network}/{number}": name for number, name in _NIC.findall(listed)}
        self.nic_names |= {f"{network}/{number}": name for network, number, name in _HCA.findall(log)}
        for kind, name, rest in _CONNECTION.findall(log):
            on_network = kind in ("NET", "COLLNET")
            self.transports.add(f"{kind}/{name}" if on_network else kind)
            if on_network:
                self.direct.add("GDRDMA" in rest)
                device = name + re.split(r"(?<=\d)\D", rest)[0]
                self.nics.update(self._nics_of(device))

    def _nics_of(self, device: str) -> list[str]:
        # NVIDIA's plugin lists its devices as "IB".
        named = self.nic_names.get(device) or self.nic_names.get(re.sub(r"^IBext\w*", "IB", device), device)
        # A fused NIC is "mlx5_0+mlx5_1", and a NIC's Data Direct interface "mlx5_0_dma".
        return [name.removesuffix("_dma") for name in named.split("+")]

    @property
    def nic(self) -> str | None:
        """Of the one rank whose log this is."""
        return ",".join(sorted(self.nics)) or None

    @property
    def transport_names(self) -> list[str] | None:
        return sorted(self.transports) or None

    @property
    def gpudirect_rdma(self) -> bool | None:
        return all(self.direct) if self.direct else None


class Tuning(NamedTuple):
    algorithm: str | None = None
    protocol: str | None = None
    channels: int | None = None


def log_state(folder: Path) -> LogState:
    try:
        with (folder / LOG_FILE).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            log = file.read().decode(errors="replace")
    except FileNotFoundError:  # NCCL has not started
        log = ""
    # What NCCL warned of while it started did not stop it.
    log = re.split("- Init (?:START|COMPLETE)", log)[-1]
    # The warning that names a peer is often followed by the proxy's, which say only that an operation failed.
    warning = max(
        reversed(_WARNING.findall(log)),
        key=lambda text: (bool(_NAMES_PEER.search(text)), not text.startswith("[")),
        default=None,
    )
    return LogState(warning and cause(warning), bool(_FATAL.search(log)))


def tuning(log: str) -> Tuning:
    """Only a group's first rank logs this, and only for ops that are not made of sends and receives."""
    if match := _SYMMETRIC.search(log):
        return Tuning(match[1], None, int(match[2]))
    if not (match := _TUNING.search(log)):
        return Tuning()
    algorithm, protocol, low, high = match.groups()
    return Tuning(
        _ALGORITHMS.get(int(algorithm)) if algorithm.isdigit() else algorithm,
        _PROTOCOLS.get(int(protocol)) if protocol.isdigit() else protocol,
        int(high) - int(low) + 1 if low else None,
    )
