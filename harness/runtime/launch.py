"""How each launched process begins: it finds its place, its devices and rank 0."""

import asyncio
import gc
import os
import secrets
import socket
import sys
import traceback
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from collbench import __version__
from collbench.backends.catalog import BACKENDS
from collbench.backends.discovery import Survey, survey
from collbench.core.errors import CollbenchError, UsageError, WrongWorld
from collbench.core.records import RunInfo
from collbench.launchers import rendezvous
from collbench.launchers.identity import Identity, identify
from collbench.launchers.listeners import listen
from collbench.launchers.mpirun import restart_under_mpirun
from collbench.launchers.processes import in_child
from collbench.plans.benchmark import Mission
from collbench.results.journal import now
from collbench.runtime.options import JobOptions
from collbench.runtime.rank_process import Process

_DEFAULT_CPU_RANKS = 2
_MOST_RANKS_ALONE = 256


def launch(options: JobOptions, mission: Mission, settings: dict[str, Any]) -> NoReturn:
    identity = identify(os.environ, options.ranks)
    if world := identity.world if identity else options.ranks:
        mission.settle(world, BACKENDS.get(options.backend), [])
    found = _survey(options, mission)
    backend = BACKENDS[found.backend]
    loop = asyncio.new_event_loop()
    if identity is None:
        if found.problem:
            raise UsageError(found.problem)
        world = options.ranks or (found.devices if found.devices > 1 else _DEFAULT_CPU_RANKS)
        try:
            mission.settle(world, backend, [found.installed])
        except WrongWorld as error:
            raise UsageError(f"{error}. Without a launcher, --ranks says how many to start") from error
        ranks = _alone(world)
        if not backend.restartable:
            restart_under_mpirun(world)
        if options.share_device is None:
            options = replace(options, share_device=found.devices == 1)
        process = Process(options, found, ranks)
        listener: socket.socket | None = listen(loopback=True)
    else:
        ranks = [identity]
        process = Process(options, found, ranks)
        # MPI starts once in a rank. So where the worker needs it, that same worker must find rank 0.
        through_mpi = None if backend.restartable or found.problem else partial(process.find_rank_0, loop)
        listener, process.addresses = rendezvous.meet(identity, options.setup_seconds, through_mpi)
    info = RunInfo(
        collbench=__version__,
        command=["collbench", *sys.argv[1:]],
        started=now(),
        launcher=ranks[0].launcher,
        world=ranks[0].world,
        settings=settings,
    )
    # The loop is never closed, so that its handlers keep SIGTERM from ending the process before it has its code.
    try:
        code = loop.run_until_complete(process.run(listener, mission, info))
    except BaseException:
        traceback.print_exc()
        code = 1
    # An orderly exit would wait for any worker that is left, and most of a second for torch.
    os._exit(code)


def _survey(options: JobOptions, mission: Mission) -> Survey:
    # torch would load torch_npu, and fail with it where CANN is missing. It is loaded where it is used.
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    if not options.debug:  # the store warns of every rank whose address has no name
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    # Loaded once here, so that no worker has to: a fork takes milliseconds, and this takes seconds.
    gc.disable()  # collections that find nothing are a fifth of that
    import collbench.runtime.worker  # noqa: F401

    gc.freeze()
    gc.enable()
    asked = BACKENDS.get(options.backend)
    try:
        return in_child(
            lambda: replace(survey(options.backend), installed=mission.probe()),
            f"looking for devices through {asked.package if asked else 'torch and torch_npu'}",
            options.setup_seconds,
        )
    except CollbenchError as error:
        return Survey(asked.name if asked else "nccl", problem=str(error))


def _alone(world: int) -> list[Identity]:
    if world > _MOST_RANKS_ALONE:
        raise UsageError(f"collbench starts at most {_MOST_RANKS_ALONE} ranks itself: use torchrun, srun or mpirun")
    job, host = secrets.token_hex(8), socket.gethostname()
    return [Identity("alone", rank, world, host, job, local_rank=rank, single_host=True) for rank in range(world)]
