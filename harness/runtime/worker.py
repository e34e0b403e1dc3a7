"""What a worker does: one method for each task that rank 0 gives it."""

import gc
import os
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.distributed import PrefixStore

from collbench.backends.catalog import BACKENDS
from collbench.backends.comm import Library, Membership, Setup
from collbench.backends.devices.base import Accelerator
from collbench.backends.errors import cause
from collbench.backends.nccl.conf import with_conf_files
from collbench.core.cases import Case
from collbench.core.errors import Unsupported
from collbench.core.naming import spans
from collbench.core.ops import PLAIN_OPS
from collbench.core.privacy import storable
from collbench.hosts.counters import read_counters
from collbench.launchers.binding import bind_cpus
from collbench.launchers.listeners import Address, store_client
from collbench.launchers.rendezvous import broadcast_through_mpi
from collbench.measure.calibration import calibrate
from collbench.measure.method import Method
from collbench.measure.overlap import Overlap
from collbench.measure.timing import Timer
from collbench.runtime.connection import Message
from collbench.runtime.worker_process import Port
from collbench.workloads.catalog import steps_for
from collbench.workloads.pool import Pool
from collbench.workloads.step import Step

# The supervisors' deadline comes first, and names who is missing.
_STORE_SECONDS = 7 * 24 * 3600


def serve(port: Port) -> None:
    bench = Bench(port)
    # A collection inside a window would be timed. It runs between cases instead.
    gc.freeze()
    gc.disable()
    while task := port.next_task():
        try:
            port.reply({"value": getattr(bench, f"do_{task.pop('do')}")(**task)})
            bench.fill_the_wait()
        except Exception as error:
            traceback.print_exc()
            port.reply(bench.explain(error))


class Bench:
    def __init__(self, port: Port) -> None:
        self._port = port
        self._kind: type[Library] | None = None
        self._timer: Timer | None = None
        self._steps: list[Step] = []
        self._loading = False

    def do_find_rank_0(self, backend: str, world: int, offer: list[Address]) -> list[Address]:
        BACKENDS[backend].load()  # so that MPI starts as that library wants it
        return broadcast_through_mpi(world, offer)

    def do_open(self, backend: str, setup: Message, method: Message, store_port: int, rank_0_host: str) -> Message:
        torch.set_num_threads(1)
        inherited = dict(os.environ)
        self._method = Method(**method)
        if not BACKENDS[backend].restartable:
            self._port.heartbeat.enter_call()  # its start waits for the whole world
        self._kind = BACKENDS[backend].load()
        self._library = self._kind(Setup(**setup, mode=self._method.mode, scratch=self._port.scratch))
        device = self._library.device
        bound_by = bind_cpus(device.facts.near_cpus)
        device.activate()
        self._port.heartbeat.enter_call()
        self._store = store_client((rank_0_host, store_port), _STORE_SECONDS)
        self._port.heartbeat.leave_call()
        self._pool = Pool(device)
        facts = device.facts
        return {
            "memory_id": facts.memory_id,
            "spare_bytes": device.spare_bytes(),
            "host": {
                "versions": self._library.versions(),
                "environment": storable(with_conf_files(inherited, self._library.nccl_version)),
                "rdma_nics": sorted(path.name for path in Path("/sys/class/infiniband").glob("*")),
            },
            "seat": {
                "device": facts.model,
                "device_uuid": facts.uuid,
                "nvlink": facts.nvlink,
                "clique": facts.clique,
                "nic": self._library.interface,
                "cpus": spans(sorted(os.sched_getaffinity(0))),
                "cpus_bound_by": bound_by,
                **calibrate(device, self._pool),
            },
        }

    def do_join(self, name: str, group_rank: int, size: int, node: int, pool_bytes: int) -> None:
        self._port.heartbeat.enter_call()
        self._comm = self._library.join(Membership(group_rank, size, PrefixStore(name, self._store), name, node))
        self._pool.reserve(pool_bytes, self._comm)
        self._comm.align()
        device = self._comm.device
        device.synchronize()
        if isinstance(device, Accelerator) and self._method.inspects_kernels:
            device.agree_on_counting(self._comm.largest)

    def do_prepare(self, case: Message) -> list[Message]:
        self._port.heartbeat.enter_call()
        self._forget_case()
        self._steps = steps_for(Case(**case), self._comm, self._pool)
        return [
            {
                "identity": {"op": step.name, "size_bytes": step.size_bytes, **step.identity},
                "algorithm_bytes": step.algorithm_bytes,
                "bus_bytes": step.bus_bytes,
                "starts_slowly": self._starts_slowly(case["op"]),
            }
            for step in self._steps
        ]

    def do_check(self, step: int) -> Message:
        self._port.heartbeat.enter_call()
        if skip_reason := self._steps[step].skip_reason:
            return {"mismatch": None, "observed": {"refusal": skip_reason}}
        self._timer = Timer(self._steps[step], self._comm, self._method, self._port.heartbeat)
        with self._comm.observed() as observed:
            mismatch = self._timer.check()
        return {"mismatch": mismatch and asdict(mismatch), "observed": {"nic": self._library.nic(), **observed}}

    def do_warm_up(self, step: int, concurrent: bool) -> None:
        assert self._timer
        self._timer.warm_up(concurrent)
        self._loading = concurrent

    def do_sample(self) -> Message:
        assert self._timer
        timings = self._timer.sample()
        own: dict[str, Any] = {"median_us": float(np.median(timings.own)), "host_us": self._timer.host_us}
        if self._comm.group_rank:
            return own
        return own | {
            "samples_us": timings.slowest.tolist(),
            "calls": self._timer.calls,
            "timing": self._timer.timing,
        }

    def do_finish(self, step: int, time_us: float) -> Message:
        """Stops loading the link, and finds out the rest, some of which would have disturbed the timing."""
        self._loading = False
        device, timed = self._comm.device, self._steps[step]
        found = timed.conclude(time_us)
        if self._method.overlap and timed.repeatable:
            found |= Overlap(timed, self._comm, self._port.heartbeat.enter_call).measure(time_us)
        if isinstance(device, Accelerator) and self._method.inspects_kernels:
            self._port.heartbeat.enter_call()
            found |= timed.inspect(device)
        return found

    def do_read_counters(self) -> dict[str, int]:
        return read_counters()

    def do_leave(self) -> None:
        self._port.heartbeat.enter_call()
        self._forget_case()
        self._comm.close()

    def do_close(self) -> None:
        self._port.heartbeat.enter_call()
        self._library.close()

    def fill_the_wait(self) -> None:
        if self._loading and self._timer:
            self._timer.keep_sending(released=self._port.task_is_waiting)

    def explain(self, error: Exception) -> Message:
        text, kind = str(error), self._kind or Library
        return {
            "error": cause(text) or type(error).__name__,
            "unsupported": isinstance(error, Unsupported) or any(words in text for words in kind.unsupported_words),
            "remote": any(words in text for words in kind.remote_words),
        }

    def _starts_slowly(self, op: str) -> bool:
        """Whether a step's first calls may connect, compile or capture. A pair has connected as it joined."""
        beyond_join = self._comm.size > 2 or op not in PLAIN_OPS or self._method.mode == "graph"
        return self._library.connects_lazily and beyond_join

    def _forget_case(self) -> None:
        for step in self._steps:
            step.close()
        # NCCL cannot destroy a communicator while a graph that uses it lives.
        self._steps, self._timer = [], None
        gc.collect()
