"""How each launched process begins: it finds its place, its devices and rank 0."""

import asyncio
import os
import secrets
from dataclasses import replace

from collbench import __version__
from collbench.backends.base import Backend
from collbench.backends.catalog import BACKENDS
from collbench.core.errors import UsageError, WrongWorld
from collbench.core.records import RunInfo
from collbench.launchers import rendezvous
from collbench.launchers.binding import make_room_for
from collbench.launchers.identity import Identity, identify, node_name
from collbench.launchers.listeners import Address, listen
from collbench.launchers.mpirun import restart_under_mpirun, was_restarted
from collbench.launchers.processes import WakeUp
from collbench.results.journal import now
from collbench.runtime.connection import GRACE_SECONDS
from collbench.runtime.job import Job
from collbench.runtime.probe import probe_rank
from collbench.runtime.protocol import Exit
from collbench.runtime.rank_process import RankProcess

_DEFAULT_CPU_RANKS = 2
_MOST_RANKS_ALONE = 256


def launch(job: Job) -> Exit:
    """Takes over this process: it forks it, catches its signals, and may replace it by mpirun.

    A process that has other work calls `isolated.launch_isolated` instead.
    """
    # The loop is never closed, so that its handlers keep SIGTERM from ending the process before it has its code.
    loop = asyncio.new_event_loop()
    identity = identify(os.environ, job.options.ranks, job.options.ranks_per_process)
    if job.options.ranks_per_process:
        make_room_for(job.options.ranks_per_process)
    return _launch_rank(job, identity, loop) if identity else _launch_alone(job, loop)


def _launch_alone(job: Job, loop: asyncio.AbstractEventLoop) -> Exit:
    options = job.options
    if asked := options.ranks or options.ranks_per_process:  # before torch is loaded: a wrong option costs no wait
        job.benchmark.validate(asked, BACKENDS.get(options.backend))
    probe = probe_rank(options, job.benchmark, None)
    if probe.device.problem:
        raise UsageError(probe.device.problem)
    backend, devices = BACKENDS[probe.backend], probe.device.devices
    world = asked or _default_world(job, backend, devices)
    if world > _MOST_RANKS_ALONE:
        raise UsageError(f"collbench starts at most {_MOST_RANKS_ALONE} ranks itself: use torchrun, srun or mpirun")
    if not backend.restartable:
        restart_under_mpirun(world)
    if options.share_device is None:
        job = replace(job, options=replace(options, share_device=devices == 1))
    name, host = secrets.token_hex(8), node_name(os.environ)
    ranks = [Identity("alone", rank, world, host, name, local_rank=rank, single_host=True) for rank in range(world)]
    process = RankProcess(job, probe, ranks, on_keep_alive=lambda: None)
    return loop.run_until_complete(process.run_as_rank_0(listen(loopback=True), _run_info(job, ranks[0])))


def _default_world(job: Job, backend: Backend, devices: int) -> int:
    world = devices if devices > 1 else _DEFAULT_CPU_RANKS
    try:
        job.benchmark.validate(world, backend)
    except WrongWorld as error:
        raise UsageError(f"{error}. Without a launcher, --ranks says how many to start") from error
    return world


def _launch_rank(job: Job, identity: Identity, loop: asyncio.AbstractEventLoop) -> Exit:
    options = job.options
    if job.embedded:
        identity = rendezvous.beside_the_job(identity, type(job.benchmark).__name__)
    # A launcher waits for all of its processes. One that is stopped must wake, once the run has done without it.
    wake_up = WakeUp(max(options.setup_seconds, options.silence_seconds) + 2 * GRACE_SECONDS)
    asked = BACKENDS.get(options.backend)
    if asked and not asked.restartable and (identity.ranks_per_process != 1 or identity.launcher == "kubernetes"):
        raise UsageError(f"--backend {asked.name} needs mpirun or srun to start each rank as a process of its own")
    if asked and not asked.restartable and job.embedded and not was_restarted():
        raise UsageError(f"MPI starts once in a rank, and this job may need it: measure {asked.name} with the command")
    if identity.ranks_per_process:
        job.benchmark.validate(identity.world * identity.ranks_per_process, asked)
    probe = probe_rank(options, job.benchmark, identity)
    ranks = identity.split(probe.device.devices)
    if not identity.ranks_per_process:
        job.benchmark.validate(ranks[0].world, asked)
    identity, process = ranks[0], RankProcess(job, probe, ranks, wake_up.postpone)

    def through_worker(identity: Identity, offer: list[Address], seconds: float) -> list[Address]:
        return loop.run_until_complete(process.find_rank_0(identity, offer, seconds))

    # MPI starts once in a rank. So where the worker needs it, that same worker must find rank 0.
    worker_needs_mpi = not BACKENDS[probe.backend].restartable and not probe.device.problem
    try:
        listener, addresses = rendezvous.meet(
            identity, options.setup_seconds, through_worker if worker_needs_mpi else None
        )
    except rendezvous.PortInUse as error:
        loop.run_until_complete(process.claim_rank_0(error.address))
        raise
    if listener is None:
        return loop.run_until_complete(process.run_as_other_rank(addresses))
    return loop.run_until_complete(process.run_as_rank_0(listener, _run_info(job, identity)))


def _run_info(job: Job, identity: Identity) -> RunInfo:
    return RunInfo(
        collbench=__version__,
        command=job.command,
        started=now(),
        launcher=identity.launcher,
        world=identity.world,
        settings=job.settings,
        label=job.settings.get("label"),
    )
