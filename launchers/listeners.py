"""The ports that rank 0 opens: one for the supervisors, and the workers' store."""

import resource
import socket
from datetime import timedelta
from typing import TYPE_CHECKING

from collbench.core.errors import UsageError

if TYPE_CHECKING:
    from torch.distributed import TCPStore

Address = tuple[str, int]

LOOPBACK = "127.0.0.1"
_SPARE_DESCRIPTORS = 64
_SEGMENT_BYTES = 536


def listen(loopback: bool, port: int = 0) -> socket.socket:
    if not loopback and socket.has_dualstack_ipv6():
        listener = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    else:
        listener = socket.create_server((LOOPBACK if loopback else "", port))
    # Small packets, so that a port which drops large frames cuts no rank off from the run that would find it.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SEGMENT_BYTES)
    return listener


def allow_connections(count: int) -> None:
    needed = count + _SPARE_DESCRIPTORS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if needed > hard:
        raise UsageError(f"rank 0 needs {needed} open files, and its limit is {hard}: raise `ulimit -Hn`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * needed)), hard))


def serve_store(loopback: bool) -> "TCPStore":
    """The store through which the workers of a group set up their communicator."""
    import torch
    from torch.distributed import TCPStore

    if not loopback:
        return TCPStore(LOOPBACK, 0, is_master=True, wait_for_workers=False)
    # Left to itself the store listens on every address. Older libuv servers cannot take a socket.
    listener = listen(loopback)
    port = listener.getsockname()[1]
    return TCPStore(
        LOOPBACK,
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
        use_libuv=torch.__version__ >= "2.13",
    )


def store_client(address: Address, timeout_seconds: float) -> "TCPStore":
    from torch.distributed import TCPStore

    return TCPStore(*address, is_master=False, timeout=timedelta(seconds=timeout_seconds))
