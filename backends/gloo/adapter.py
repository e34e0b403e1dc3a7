"""gloo's calls, through torch."""

import os
from contextlib import suppress

from collbench.backends.comm import Comm, Library, Membership
from collbench.backends.devices.cpu import Cpu
from collbench.backends.setup import Setup
from collbench.backends.torch_comm import TorchComm


class Gloo(Library):
    unsupported_words = ("Cannot use ReduceOp", "Invalid scalar type", "can't allocate memory")
    remote_words = ("by peer", "Connection", "connect", "Broken pipe", "Read error", "Socket closed")
    connects_lazily = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.loopback:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        # gloo's I/O thread spins on a lock. If waking lets it preempt the holder, a call costs a whole time slice.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        self.device = Cpu()

    @property
    def interface(self) -> str | None:
        return os.environ.get("GLOO_SOCKET_IFNAME")

    def nic(self) -> str:
        return self.interface or "the interface of its host name"

    def join(self, membership: Membership) -> Comm:
        return TorchComm(membership, self.device, "gloo")
