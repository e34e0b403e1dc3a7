"""The coordinator's view of the workers: it starts them on their devices, and ends them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from collbench.backends.base import Backend
from collbench.backends.setup import Setup
from collbench.core.errors import CollbenchError, UsageError
from collbench.core.naming import name_ranks
from collbench.core.settings import UNSET, without_unset
from collbench.plans.rounds import Round
from collbench.results.journal import Journal
from collbench.runtime.connection import GRACE_SECONDS
from collbench.runtime.control_server import ControlServer
from collbench.runtime.faults import Fault
from collbench.runtime.monitor import Monitor, RankGroup
from collbench.runtime.options import JobOptions
from collbench.runtime.protocol import (
    CloseLibrary,
    CountersRead,
    DeviceOpened,
    OpenDevice,
    ReadCounters,
    Reply,
    StopWorker,
    Task,
    WorkerStopped,
)
from collbench.runtime.ranks import device_index, mark_sharing
from collbench.runtime.sharing import Sharing


class WorkerPool:
    def __init__(
        self,
        server: ControlServer,
        journal: Journal,
        options: JobOptions,
        backend: Backend,
        store_port: int,
        loopback: bool,
        warn: Callable[[str], None],
    ) -> None:
        options = replace(options, method=options.method.on_device(is_cpu=backend.on_cpu))
        self.server, self.options, self.backend = server, options, backend
        self.monitor = Monitor(server, options, backend.name.upper())
        self._warn = warn
        self.rank_infos = journal.run.info.seats
        self._journal, self._store_port, self._loopback = journal, store_port, loopback
        self._spare_bytes: dict[int, int] = {}  # that each rank's buffers may take
        self._running: set[int] = set()
        self._round = Round("", [], [])
        self._spoiled_by: set[int] = set()  # the ranks whose fault ended a library that cannot be restarted
        self._nodes = {each.host: each.rank for each in self.rank_infos}
        self._sharing = Sharing(server, self.rank_infos, bool(options.share_device) and backend.can_share_device)

    async def start(self) -> None:
        """Opens every rank's device. A rank that cannot is out of the run."""
        server = self.server
        if server.lost and not self.backend.restartable:
            raise CollbenchError(f"{self.backend.name} needs every rank, and {'; '.join(server.losses())}")
        await self._sharing.start_mps()
        replies, faults = await self._open_each(server.handshakes.keys() - server.lost.keys())
        for rank, fault in faults.items():
            server.give_up(rank, f"could not open its device ({fault.reason})")
        opened = {rank: reply for rank, reply in replies.items() if isinstance(reply, DeviceOpened)}
        if not opened:
            raise UsageError(f"no rank could open its device: {faults[min(faults)].reason}")
        sharers = Counter(each.memory_id for each in opened.values())
        for rank, each in opened.items():
            self.rank_infos[rank] = each.rank_info
            each.host.versions |= server.handshakes[rank].probe.versions
            self._journal.run.info.hosts.setdefault(server.hosts[rank], each.host)
            self._spare_bytes[rank] = each.spare_bytes // sharers[each.memory_id]
        mark_sharing(self.rank_infos, bool(self.options.share_device), server.hosts, self.backend)

    def node(self, rank: int) -> int:
        """A number that the ranks of one host share."""
        return self._nodes[self.rank_infos[rank].host]

    def spare_bytes(self, ranks: Iterable[int]) -> int | None:
        return min((self._spare_bytes[rank] for rank in ranks if rank in self._spare_bytes), default=None)

    async def adopt(self, round_: Round) -> None:
        """Ends the workers that do not suit the round. Each is started again when a group needs it."""
        previous, self._round = self._round, round_
        fresh = round_.fresh_workers or previous.fresh_workers
        unsuited = {rank for rank in self._running if fresh or round_.setting_of(rank) != previous.setting_of(rank)}
        if self.backend.restartable and unsuited:
            await self._stop(unsuited)

    async def restore[Group: RankGroup](
        self, groups: list[Group], on_fault: Callable[[Group, Fault], object]
    ) -> list[Group]:
        """Starts the workers that these groups lack, and returns the groups that have all of theirs."""
        whole, opening = set(), []
        for group in groups:
            if fault := self.monitor.fault_of_lost(group.ranks) or self._cannot_restart():
                on_fault(group, fault)
            elif missing := [rank for rank in group.ranks if rank not in self._running]:
                self._running.update(missing)
                self.monitor.tell_each(group, {rank: self._open_task(rank) for rank in missing})
                opening.append(group)
            else:
                whole.add(group)
        whole.update(await self.monitor.wait(opening, on_fault, setting_up=True))
        return [group for group in groups if group in whole]

    async def replace(self, ranks: set[int]) -> set[int]:
        """Ends these workers, and returns all that were ended."""
        if not self.backend.restartable:
            # Out of use, but alive: mpirun may end the job when one dies, and the results are not yet written.
            self._spoiled_by = self._spoiled_by or (set() if self._round.has_own_workers else ranks)
            return set(self._running)
        if self._sharing.mps_folders:
            # A client killed in mid-kernel breaks the MPS server for all the others.
            ranks = ranks | self._sharing.mps_folders.keys()
        await self._stop(ranks)
        await self._sharing.start_mps()
        # Now, while the new server has no client that its refusal would cut off.
        _, faults = await self._open_each(set(self._sharing.mps_folders))
        await self._stop(set(faults))
        return ranks

    async def read_counters(self) -> dict[str, dict[str, int]]:
        """Each host's port counters, through one of its workers. A host that cannot tell is left out."""
        usable = set() if self._spoiled_by else self._running - self.server.lost.keys()
        readers = {self.server.hosts[rank]: rank for rank in usable}
        replies, _ = await self._ask_each(dict.fromkeys(readers.values(), ReadCounters()))
        return {
            self.server.hosts[rank]: each.counts for rank, each in replies.items() if isinstance(each, CountersRead)
        }

    async def close(self, run_is_whole: bool) -> None:
        if run_is_whole and not self.backend.restartable and not self._spoiled_by:
            # Or mpirun would call a good run a failure.
            everyone = RankGroup(sorted(self._running))
            self.monitor.tell_each(everyone, dict.fromkeys(everyone.ranks, CloseLibrary()))
            await self.monitor.wait([everyone], lambda group, fault: None)
        await self._stop(set(self.server.handshakes))

    async def _stop(self, ranks: set[int]) -> None:
        self._running -= ranks
        self.server.send(ranks & self.server.lost.keys(), StopWorker(keep_files=False))
        answers = await self.server.ask(ranks, StopWorker(self.options.debug), WorkerStopped, 2 * GRACE_SECONDS)
        self.monitor.forget(ranks)
        for rank, answer in answers.items():
            for name, text in answer.files.items():
                if text:
                    self._journal.keep_debug_file(rank, name, text)

    async def _open_each(self, ranks: set[int]) -> tuple[dict[int, Reply], dict[int, Fault]]:
        """If a rank cannot open its device under MPS, all of MPS's clients are opened again without it."""
        self._running |= ranks
        replies, faults = await self._ask_each({rank: self._open_task(rank) for rank in sorted(ranks)}, setting_up=True)
        clients = self._sharing.mps_folders.keys() - self.server.lost.keys()
        refused = [fault for rank, fault in faults.items() if rank in clients and fault.status != "skipped"]
        if not refused or not self.backend.restartable:
            return replies, faults
        self._warn(f"going on without MPS, so ranks on one GPU take turns. Under MPS, {refused[0].reason}")
        await self._stop(clients)
        await self._sharing.give_up_mps()
        new_replies, new_faults = await self._open_each(clients)
        replies = {rank: reply for rank, reply in replies.items() if rank not in clients} | new_replies
        return replies, {rank: fault for rank, fault in faults.items() if rank not in clients} | new_faults

    async def _ask_each(
        self, tasks: Mapping[int, Task], setting_up: bool = False
    ) -> tuple[dict[int, Reply], dict[int, Fault]]:
        """For tasks in which no rank depends on another."""
        singles = [RankGroup([rank]) for rank in tasks]
        for single, (rank, task) in zip(singles, tasks.items(), strict=True):
            self.monitor.tell_each(single, {rank: task})
        faults: dict[int, Fault] = {}
        answered = await self.monitor.wait(singles, lambda one, fault: faults.update({one.ranks[0]: fault}), setting_up)
        return {rank: reply for single in answered for rank, reply in single.replies.items()}, faults

    def _cannot_restart(self) -> Fault | None:
        if self._spoiled_by:
            where = name_ranks(self._spoiled_by, self.server.hosts)
            return Fault("skipped", f"{self.backend.name} cannot be restarted after the fault in the group of {where}")
        if self._round.has_own_workers and not self.backend.restartable:
            return Fault("skipped", f"{self.backend.name} cannot be restarted with another setting")
        return None

    def _open_task(self, rank: int) -> OpenDevice:
        setting = self._round.setting_of(rank)
        setup = Setup(
            rank=rank,
            device_index=device_index(self.rank_infos[rank]),
            mode=self.options.method.mode,
            debug=self.options.debug,
            loopback=self._loopback,
            setting=without_unset(setting),
            unset=tuple(name for name, value in setting.items() if value == UNSET),
            collective=next((case.collective for case in self._round.cases), None),
            world=self.server.world,
        )
        return OpenDevice(
            self.backend.name,
            self.options.method,
            self._sharing.added_to(setup),
            self.rank_infos[rank],
            self._store_port,
        )
