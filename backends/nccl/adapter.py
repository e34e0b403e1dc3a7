"""NCCL, through torch."""

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist

from collbench.backends.comm import Comm, Library, Membership, Support
from collbench.backends.devices.base import Device
from collbench.backends.devices.cuda import Cuda
from collbench.backends.errors import cause
from collbench.backends.nccl.conf import Version, with_conf_files
from collbench.backends.nccl.log import LOG_FILE, Connections, Log, tuning
from collbench.backends.nccl.settings import SCOPED_SETTINGS, mps_settings, needs_mixing_for_graphs, settings
from collbench.backends.setup import Setup
from collbench.backends.torch_comm import REDOPS, TorchComm
from collbench.core.cases import Case
from collbench.core.errors import Unsupported
from collbench.core.ops import OPS
from collbench.core.records import Measurement


def loaded_version(file: str = "libnccl.so.2") -> Version | None:
    """torch.cuda.nccl.version() tells only what torch was compiled with."""
    try:
        library = ctypes.CDLL(file, mode=os.RTLD_NOLOAD)
    except OSError:  # linked statically
        return None
    code = ctypes.c_int()
    library.ncclGetVersion(ctypes.byref(code))
    return code.value // 10000, code.value // 100 % 100, code.value % 100


class Nccl(Library):
    name = "nccl"
    unsupported_words: tuple[str, ...] = (
        "algorithm/protocol available",
        "FP8 reduction support",
        "Unrecognized element",
        "Float8",
        "not supported for NCCL",
        "Unsupported tensor data type",
        "CUDA out of memory",
    )
    # NCCL calls it an internal error when its proxy thread has failed to connect.
    remote_words = (
        *("remote process", "remote peer", "unhandled system error", "internal error - please report"),
        *("ncclRemoteError", "ncclSystemError", "ncclInternalError"),
    )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._open_device()
        self._log = Log(setup.scratch / LOG_FILE, keep=setup.debug)

    def _open_device(self) -> None:
        setup = self.setup
        self._version = version = loaded_version()
        os.environ.update(mps_settings(setup))
        self.device = gpu = Cuda(setup.device_index)
        os.environ.update(settings(setup, version, gpu.sms))
        if os.environ["NCCL_GRAPH_MIXING_SUPPORT"] == "0" and needs_mixing_for_graphs(version):
            gpu.reads_graphs = False

    def settings_in_force(self, environment: Mapping[str, str]) -> dict[str, str]:
        return with_conf_files(environment, self._version, library=self.name)

    def versions(self) -> dict[str, str | None]:
        return {**super().versions(), self.name: self._version and ".".join(map(str, self._version))}

    def join(self, membership: Membership) -> Comm:
        if self.setup.debug:
            for kind in ("topo", "graph"):
                dump = self.setup.scratch / f"nccl-{kind}-{membership.name}.xml"
                os.environ[f"NCCL_{kind.upper()}_DUMP_FILE"] = str(dump)
        self._log.news()
        return NcclComm(membership, self.device, self._log, self.setup.setting)


class NcclComm(TorchComm):
    def __init__(self, membership: Membership, device: Device, log: Log, setting: dict[str, str]) -> None:
        super().__init__(membership, device, "nccl", device_id=device.torch_device)
        self._log, self._setting = log, setting
        self._connections = Connections(log.nic_names)

    @contextmanager
    def observed(self, row: Measurement) -> Iterator[None]:
        self._connections.read(self._log.news())
        yield
        news = self._log.news()
        self._connections.read(news)
        row.transports, row.gpudirect_rdma = self._connections.transport_names, self._connections.gpudirect_rdma
        row.nics = [self._connections.nic]
        row.algorithm, row.protocol, row.channels = tuning(news)
        for name, ran in zip(SCOPED_SETTINGS, (row.algorithm, row.protocol), strict=True):
            asked = self._setting.get(name, "")
            # Older releases fall back to a ring in silence.
            if asked.isalnum() and ran and ran.replace("_", "") != asked.upper():
                row.status, row.reason = "skipped", f"NCCL ran {ran} in place of {name}={asked}"

    def all_gatherv(self, source: torch.Tensor, target: torch.Tensor, counts: list[int]) -> None:
        # Given uneven shares, torch launches the broadcasts or the reduces as one group.
        if len(set(counts)) == 1:
            self.all_gather(source, target)
        else:
            dist.all_gather(list(target.split(counts)), source)

    def reduce_scatterv(self, source: torch.Tensor, target: torch.Tensor, counts: list[int], redop: str) -> None:
        if len(set(counts)) == 1:
            self.reduce_scatter(source, target, redop)
        else:
            dist.reduce_scatter(target, list(source.split(counts)), REDOPS[redop])

    def support(self, case: Case) -> Support:
        even = OPS[case.collective].uneven_shares and len(set(case.share_bytes(self.size))) == 1
        return Support() if even else super().support(case)

    def special_memory(self, size_bytes: int) -> torch.Tensor | None:
        kind = self._setting.get("buffers", "plain")
        if kind == "plain":
            return None
        assert dist.group.WORLD
        backend: Any = dist.group.WORLD._get_backend(self.device.torch_device)
        try:
            self._memory_pool = torch.cuda.MemPool(backend.mem_allocator)
            with torch.cuda.use_mem_pool(self._memory_pool):
                memory = torch.zeros(size_bytes, dtype=torch.uint8, device=self.device.torch_device)
            backend.register_mem_pool(self._memory_pool, **({"symm": True} if kind == "symmetric" else {}))
        except (AttributeError, TypeError) as error:
            raise Unsupported(f"torch {torch.__version__} offers no {kind} buffers") from error
        except RuntimeError as error:
            raise Unsupported(f"NCCL cannot make {kind} buffers here: {cause(str(error))}") from error
        return memory
