"""Ranks with no process and no device. They speak the protocol over real sockets, and answer at once."""

import asyncio
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from collbench.core.records import HostInfo
from collbench.launchers.identity import Identity
from collbench.measure.method import Method
from collbench.runtime import protocol
from collbench.runtime.connection import Connection
from collbench.runtime.coordinator import Coordinator
from collbench.runtime.job import Job
from collbench.runtime.options import JobOptions
from support.records import handshake, info

RANKS_ON_A_HOST = 8


class InstantRanks:
    """A test plants a fault by overriding `hear`."""

    def __init__(self, world):
        self.world, self.connections, self.exit_codes = world, {}, {}
        self.members, self.group_of = defaultdict(list), {}
        self._replies_left = {}
        self._gone = asyncio.Event()

    async def serve(self, address):
        for rank in range(self.world):
            self.connections[rank] = await connect(address, self.handshake(rank), partial(self._hear, rank))
        await self._gone.wait()

    def handshake(self, rank):
        return handshake(rank, self.world, f"n{rank // RANKS_ON_A_HOST}")

    def send(self, rank, message):
        self.connections[rank].send(message)

    def hear(self, rank, command):
        match command:
            case protocol.Measure():
                waits = [protocol.Waiting()] * 2 * command.concurrent
                self._replies_left[rank] = [*waits, protocol.Measured(self.row(rank, command.case))]
                self.send(rank, self._replies_left[rank].pop(0))
            case protocol.Proceed():
                self.send(rank, self._replies_left[rank].pop(0))
            case protocol.OpenDevice():
                host = HostInfo(versions={}, environment={}, rdma_nics=[])
                self.send(rank, protocol.DeviceOpened(command.rank_info, host, str(rank), 2**40))
            case protocol.JoinGroup():
                self.group_of[rank] = self.members[command.name]
                self.group_of[rank].append(rank)
                self.send(rank, protocol.Done())
            case protocol.LeaveGroup():
                for member in self.group_of[rank]:
                    self.send(member, protocol.Done())
            case protocol.ReadState():
                self.send(rank, protocol.WorkerState())
            case protocol.ReadCounters():
                self.send(rank, protocol.CountersRead({}))
            case protocol.StopWorker():
                self.send(rank, protocol.WorkerStopped({}))
            case protocol.Exit():
                self.exit_codes[rank] = command.code
                self.connections[rank].close()

    def row(self, leader, case):
        """As long as a real one: it has an entry for each rank, and a pilot's samples."""
        ranks, time_us = len(self.group_of[leader]), 123.456789
        figures = ("time_us", "algbw_gb_per_s", "busbw_gb_per_s", "host_us", "time_low_us", "time_high_us")
        return replace(
            case.row("gloo", "pipelined"),
            **dict.fromkeys(figures, time_us),
            nics=["mlx5_0"] * ranks,
            rank_medians_us=[time_us] * ranks,
            samples_us=[time_us] * 16,
        )

    def _hear(self, rank, command):
        if command is not None:
            self.hear(rank, command)
        elif self.connections.pop(rank) and not self.connections:
            self._gone.set()


async def connect(address, first_message, on_message):
    connection = Connection(protocol.decode_command, on_message)
    await asyncio.get_running_loop().create_connection(lambda: connection, *address)
    connection.send(first_message)
    return connection


def coordinator_for(benchmark, world, timeout_seconds=60, out=Path("collbench-runs"), silence_seconds=None):
    options = JobOptions("gloo", None, False, Method(), timeout_seconds, 60, debug=False, out=out, json=True)
    identity = Identity("environment", 0, world, "n0", "job", single_host=True)
    return Coordinator(
        identity, Job(benchmark, options, [], {}), info(world=world, launcher="environment"), silence_seconds
    )
