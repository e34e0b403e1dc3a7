"""How the supervisors find rank 0, under each launcher."""

import ipaddress
import json
import os
import socket
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

from collbench.core.errors import UsageError
from collbench.launchers.identity import Identity
from collbench.launchers.listeners import LOOPBACK, Address, listen, store_client
from collbench.launchers.processes import in_child

Share = Callable[[Identity, list[Address], float], list[Address]]  # hands rank 0's offer to every rank

THROUGH_MPI = "finding rank 0 through MPI"
# Where the launcher gives no port, the job's name picks some, below those that the kernel hands out.
_JOB_PORTS = range(20000, 30000)
_PORTS_TRIED = 4


class PortInUse(UsageError):
    def __init__(self, port: int) -> None:
        super().__init__(port)
        self.address = LOOPBACK, port

    def __str__(self) -> str:
        return f"rank 0 cannot listen on port {self.address[1]}: set MASTER_PORT to a free one"


def stays_on_loopback(identity: Identity) -> bool:
    with suppress(ValueError):
        return identity.single_host or ipaddress.IPv4Address(identity.master_host).is_loopback
    return identity.master_host == "localhost"


def beside_the_job(identity: Identity, name: str) -> Identity:
    """For a call from a job, which needs its port, its store and MPI for itself: the ranks meet on other ports."""
    if not (identity.master_host or identity.single_host):
        raise UsageError("mpirun does not tell where rank 0 is: set MASTER_ADDR to the first host")
    # torchrun's port tells its jobs apart. Its count of restarts differs from host to host.
    job = f"{'' if identity.launcher == 'torchrun' else identity.job}/{identity.master_port}/{name}"
    while identity.master_port in ports_of(job):
        job += "+"
    return replace(identity, job=job, master_port=None)


def meet(
    identity: Identity, timeout_seconds: float, through_mpi: Share | None = None
) -> tuple[socket.socket | None, list[Address]]:
    """Rank 0's listener (None on other ranks), and the addresses at which to look for it."""
    loopback = stays_on_loopback(identity)
    host = LOOPBACK if loopback else identity.master_host
    has_agent = identity.launcher == "torchrun" and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    agent_holds_port = has_agent and identity.master_port is not None
    if host is None or agent_holds_port:
        listener = listen(loopback) if identity.rank == 0 else None
        names = [LOOPBACK] if loopback else [*_own_names(identity)]
        offer = [(name, listener.getsockname()[1]) for name in names] if listener else []
        share = _share_through_agent if agent_holds_port else through_mpi or _share_through_mpi
        return listener, share(identity, offer, timeout_seconds)
    ports = [identity.master_port] if identity.master_port else ports_of(identity.job)
    return _listen_on_any(loopback, ports) if identity.rank == 0 else None, [(host, port) for port in ports]


def ports_of(job: str) -> list[int]:
    start = zlib.crc32(job.encode())
    return [_JOB_PORTS[(start + 2503 * step) % len(_JOB_PORTS)] for step in range(_PORTS_TRIED)]


def _listen_on_any(loopback: bool, ports: list[int]) -> socket.socket:
    for port in ports:
        with suppress(OSError):
            return listen(loopback, port)
    raise PortInUse(ports[0])


def _own_names(identity: Identity) -> list[str]:
    """Under torchrun, MASTER_ADDR may be another host: the address that reaches it comes first."""
    names = [socket.gethostname()]
    if identity.master_host:
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((identity.master_host, identity.master_port))  # picks a route, and sends nothing
            names[:0] = [probe.getsockname()[0], identity.master_host]
    return list(dict.fromkeys(names))


def _share_through_agent(identity: Identity, offer: list[Address], timeout_seconds: float) -> list[Address]:
    def share() -> list[Address]:
        assert identity.master_host and identity.master_port
        store = store_client((identity.master_host, identity.master_port), timeout_seconds)
        key = f"collbench/{identity.job}"
        if offer:
            store.set(key, json.dumps(offer))
        return [(host, port) for host, port in json.loads(store.get(key))]

    # In a child, since a store's own timeout does not fire when its server is frozen.
    return in_child(share, "finding rank 0 through torchrun's store", timeout_seconds)


def _share_through_mpi(identity: Identity, offer: list[Address], timeout_seconds: float) -> list[Address]:
    if not find_spec("mpi4py"):
        raise UsageError(
            "mpirun does not tell where rank 0 is: set MASTER_ADDR to the first host (-x in Open MPI, "
            "-genv in MPICH), or install mpi4py"
        )

    def share() -> list[Address]:
        from mpi4py import MPI

        addresses = broadcast_through_mpi(identity.world, offer)
        MPI.Finalize()
        return addresses

    return in_child(share, THROUGH_MPI, timeout_seconds)


def broadcast_through_mpi(world: int, offer: list[Address]) -> list[Address]:
    from mpi4py import MPI

    text = bytearray(json.dumps(offer).encode().ljust(1024))
    MPI.COMM_WORLD.Bcast(text)
    if MPI.COMM_WORLD.size != world:
        raise UsageError("mpi4py uses another MPI library than this mpirun: set MASTER_ADDR to the first host")
    return [(host, port) for host, port in json.loads(text)]
