"""What the two DeepEP adapters share."""

import importlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from collbench.backends.comm import Comm
from collbench.backends.deepep.probe import INSTALL
from collbench.backends.discovery import import_problem
from collbench.backends.dispatcher import Batch, TokenDispatcher
from collbench.core.errors import Unsupported
from collbench.core.moe_shape import MoeShape

# Its compiler failed; it was built for another NCCL, another GPU, or without NVSHMEM; or its buffer does not fit.
_LIMITS = re.compile(r"Assertion.*[/_]jit[/.]|NVCC|re-compile DeepEP|no kernel image|NVSHMEM is disable|out of memory")


class DeepEp(TokenDispatcher):
    def __init__(self, comm: Comm, shape: MoeShape, batch: Batch) -> None:
        super().__init__(comm, shape, batch)
        # On import, 2.x takes any plugin that NCCL has loaded for a second NCCL. The probe, which runs before
        # NCCL starts, has already passed that check.
        os.environ["EP_SUPPRESS_NCCL_CHECK"] = "1"
        if problem := import_problem("deep_ep", INSTALL):
            raise Unsupported(f"deep_ep {problem}")
        self._deep_ep: Any = importlib.import_module("deep_ep")
        self._experts = batch.experts.to(getattr(self._deep_ep, "topk_idx_t", torch.int64))
        self._buffer: Any = None
        self._device_sms = torch.cuda.get_device_properties(comm.device.torch_device).multi_processor_count
        if (shape.sms or 0) > self._device_sms:
            raise Unsupported(f"the SM count must be at most this GPU's {self._device_sms}, not {shape.sms}")

    @staticmethod
    @contextmanager
    def naming_limits() -> Iterator[None]:
        """The device, NCCL and NVSHMEM speak through RuntimeError. Any other error is Python's own."""
        try:
            yield
        except Unsupported:
            raise
        except Exception as error:
            if isinstance(error, RuntimeError) and not _LIMITS.search(str(error)):
                raise
            raise Unsupported(f"this deep_ep cannot run here: {type(error).__name__}: {error}") from error

    def close(self) -> None:
        self._buffer.destroy()
