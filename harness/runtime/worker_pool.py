"""Rank 0's view of the workers: it starts them on their devices, and ends them."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict

from collbench.backends.catalog import Backend
from collbench.core.errors import CollbenchError, UsageError
from collbench.core.naming import name_ranks
from collbench.core.records import Host
from collbench.plans.rounds import Round
from collbench.results.journal import Journal
from collbench.runtime.connection import GRACE_SECONDS, Message
from collbench.runtime.control_server import Hub
from collbench.runtime.monitor import Fault, perform
from collbench.runtime.options import JobOptions
from collbench.runtime.ranks import device_index, mark_sharing
from collbench.runtime.sharing import Sharing


class Workforce:
    def __init__(
        self,
        hub: Hub,
        journal: Journal,
        options: JobOptions,
        backend: Backend,
        store_port: int,
        loopback: bool,
        warn: Callable[[str], None],
    ) -> None:
        self.hub, self.options, self.backend = hub, options, backend
        self.rank_infos = journal.run.info.seats
        self.budgets: dict[int, int] = {}  # the bytes that each rank's buffers may take
        self._journal, self._store_port, self._loopback = journal, store_port, loopback
        self._warn = warn
        self._running: set[int] = set()
        self._round = Round("", [], [])
        self._spoiled_by: set[int] = set()  # the ranks whose fault ended a library that cannot be restarted
        self._nodes = {rank_info.host: rank_info.rank for rank_info in self.rank_infos}
        self._sharing = Sharing(hub, self.rank_infos, bool(options.share_device) and backend.can_share_device)

    async def start(self) -> None:
        """Opens every rank's device. A rank that cannot is out of the run."""
        if self.hub.lost and not self.backend.restartable:
            raise CollbenchError(f"{self.backend.name} needs every rank, and {'; '.join(self.hub.losses())}")
        await self._sharing.start_mps()
        opened, faults = {}, []
        for rank, outcome in (await self._open_each(sorted(self.hub.greetings))).items():
            if isinstance(outcome, Fault):
                faults.append(outcome)
                self.hub.give_up(rank, f"could not open its device ({outcome.reason})")
            else:
                opened[rank] = outcome
        if not opened:
            raise UsageError(f"no rank could open its device: {faults[0].reason}")
        sharers = Counter(facts["memory_id"] for facts in opened.values())
        for rank, facts in opened.items():
            vars(self.rank_infos[rank]).update(facts["seat"])
            facts["host"]["versions"] |= self.hub.greetings[rank]["survey"]["installed"].get("versions", {})
            self._journal.run.info.hosts.setdefault(self.hub.hosts[rank], Host(**facts["host"]))
            self.budgets[rank] = facts["spare_bytes"] // sharers[facts["memory_id"]]
        mark_sharing(self.rank_infos, bool(self.options.share_device), self.hub.hosts, self.backend)

    async def adopt(self, round_: Round) -> None:
        """Ends the workers that do not suit the round. Each is started again when a group needs it."""
        previous, self._round = self._round, round_
        fresh = round_.fresh_workers or previous.fresh_workers
        unsuited = {rank for rank in self._running if fresh or round_.setting_of(rank) != previous.setting_of(rank)}
        if self.backend.restartable and unsuited:
            await self.stop(unsuited)

    async def read_counters(self) -> dict[str, Message]:
        """Each host's port counters, through one of its workers. A host that cannot tell is left out."""
        readers = {self.hub.hosts[rank]: rank for rank in self._running - self.hub.lost.keys()}
        task = {"do": "read_counters"}
        answers = await asyncio.gather(
            *(perform(self.hub, {rank: task}, self.options.timeout_seconds) for rank in readers.values()),
            return_exceptions=True,
        )
        return {host: answer[0] for host, answer in zip(readers, answers, strict=True) if isinstance(answer, list)}

    def node(self, rank: int) -> int:
        return self._nodes[self.rank_infos[rank].host]

    async def restore(self, ranks: Iterable[int]) -> None:
        if self._spoiled_by:
            where = name_ranks(self._spoiled_by, self.hub.hosts)
            raise Fault("skipped", f"{self.backend.name} cannot be restarted after the fault in the group of {where}")
        if self._round.has_own_workers and not self.backend.restartable:
            raise Fault("skipped", f"{self.backend.name} cannot be restarted with another setting")
        if missing := [rank for rank in ranks if rank not in self._running]:
            await self._open(missing)

    async def replace(self, ranks: set[int]) -> set[int]:
        """Ends these workers, and returns all that were ended."""
        if not self.backend.restartable:
            # Out of use, but alive: mpirun may end the job when one dies, and the results are not yet written.
            self._spoiled_by = self._spoiled_by or (set() if self._round.has_own_workers else ranks)
            return set(self._running)
        if self._sharing.mps_folders:
            # A client killed in mid-kernel breaks the MPS server for all the others.
            ranks = ranks | self._sharing.mps_folders.keys()
        await self.stop(ranks)
        await self._sharing.start_mps()
        # Now, while the new server has no client that its refusal would cut off.
        outcomes = await self._open_each(sorted(self._sharing.mps_folders))
        await self.stop({rank for rank, outcome in outcomes.items() if isinstance(outcome, Fault)})
        return ranks

    async def stop(self, ranks: set[int]) -> None:
        if not self.backend.restartable and not self._spoiled_by and self._journal.run.info.state == "complete":
            # Or mpirun would call a good run a failure.
            with suppress(Fault):
                await perform(self.hub, {rank: {"do": "close"} for rank in self._running}, self.options.timeout_seconds)
        self._running -= ranks
        request = {"do": "stop", "keep_files": self.options.debug}
        for rank in ranks & self.hub.lost.keys():
            self.hub.notify(rank, request | {"keep_files": False})
        answers = await self.hub.poll(sorted(ranks - self.hub.lost.keys()), request, 2 * GRACE_SECONDS)
        for rank, answer in answers.items():
            for name, text in answer.get("files", {}).items():
                if text:
                    self._journal.keep_debug_file(rank, name, text)

    async def _open_each(self, ranks: list[int]) -> dict[int, Message | Fault]:
        """If a rank cannot open its device under MPS, all of MPS's clients are opened again without it."""

        async def attempt(rank: int) -> Message | Fault:
            try:
                return (await self._open([rank]))[0]
            except Fault as fault:
                return fault

        outcomes = dict(zip(ranks, await asyncio.gather(*map(attempt, ranks)), strict=True))
        clients = sorted(self._sharing.mps_folders.keys() - self.hub.lost.keys())
        for outcome in map(outcomes.get, clients):
            if isinstance(outcome, Fault) and outcome.status != "skipped" and self.backend.restartable:
                self._warn(f"going on without MPS, so ranks on one GPU take turns. Under MPS, {outcome.reason}")
                await self.stop(set(clients))
                await self._sharing.give_up_mps()
                return outcomes | await self._open_each(clients)
        return outcomes

    async def _open(self, ranks: list[int]) -> list[Message]:
        self._running.update(ranks)
        return await perform(self.hub, {rank: self._open_task(rank) for rank in ranks}, self.options.setup_seconds)

    def _open_task(self, rank: int) -> Message:
        return {
            "do": "open",
            "backend": self.backend.name,
            "method": asdict(self.options.method),
            "store_port": self._store_port,
            "rank_0_host": None,  # the supervisor fills it in
            "setup": {
                "world": self.hub.world,
                "rank": rank,
                "device_index": device_index(self.rank_infos[rank]),
                "debug": self.options.debug,
                "loopback": self._loopback,
                **self._sharing.setup_of(rank),
                "setting": self._round.setting_of(rank),
                "op": next((case.op for case in self._round.cases), None),
            },
        }
