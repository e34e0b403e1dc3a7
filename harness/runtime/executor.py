"""Runs a round: every group takes each phase of a case at the same time, and a fault ends only its own group's case."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from collbench.core.cases import Case
from collbench.core.records import Measurement
from collbench.core.units import format_size
from collbench.plans.rounds import Round
from collbench.results.journal import now
from collbench.runtime import figures
from collbench.runtime.connection import Message
from collbench.runtime.figures import Fields
from collbench.runtime.monitor import Fault, perform
from collbench.runtime.worker_pool import Workforce

# Each hang costs a whole deadline, so a group that keeps failing is not tried at every size.
_STRIKES = 2
_SETTING_UP = "set-up"


@dataclass
class Crew:
    """A group, and how far it is in the current case."""

    index: int
    ranks: list[int]
    joined: bool = False
    strikes: Counter[str] = field(default_factory=Counter)  # faults in a row, by what was being tried
    last_fault: dict[str, Fault] = field(default_factory=dict)
    active: bool = False
    broken: bool = False
    steps: list[Message] = field(default_factory=list)
    fields: Fields = field(default_factory=dict)


class Executor:
    def __init__(
        self, workforce: Workforce, record: Callable[[Measurement], None], warn: Callable[[str], None]
    ) -> None:
        self._workforce, self._hub, self._options = workforce, workforce.hub, workforce.options
        self._record, self._warn = record, warn
        self._names = itertools.count()
        self._round_number = 0

    async def run(self, round_: Round, case_done: Callable[[list[Measurement]], None]) -> list[Measurement]:
        self._round = round_
        self._round_number += 1
        await self._workforce.adopt(round_)
        self._rows: list[Measurement] = []
        crews = [Crew(index, ranks) for index, ranks in enumerate(round_.groups)]
        for self._case in round_.cases:
            before = len(self._rows)
            await self._run_case(crews)
            case_done(self._rows[before:])
            await self._replace_broken(crews)
        await asyncio.gather(*(self._leave(crew) for crew in crews if crew.joined))
        await self._replace_broken(crews)
        return self._rows

    async def _run_case(self, crews: list[Crew]) -> None:
        for crew in crews:
            crew.active, crew.steps, crew.fields = True, [], {}
            if reason := self._refusal(crew, self._case) or self._struck_out(crew):
                self._end(crew, {"status": "skipped", "reason": reason})
        await self._phase(crews, self._prepare)
        for step in range(max(len(crew.steps) for crew in crews)):
            await self._phase(crews, self._check, step)
            # Concurrent groups go on sending after each of these two, until their next task comes.
            # So no sample begins before all have started, and none ends on an emptier network.
            await self._phase(crews, self._warm_up, step, sum(crew.active for crew in crews) > 1)
            await self._phase(crews, self._sample, step)
            await self._phase(crews, self._finish, step)
            finished = [crew for crew in crews if crew.active]
            for crew in finished:
                crew.strikes[self._curve] = 0
                self._emit(crew, crew.steps[step], {"status": "ok", "concurrent_groups": len(finished)})
                crew.steps[step], crew.fields = {}, {}

    async def _phase(self, crews: list[Crew], work: Callable[..., Awaitable[None]], *arguments: Any) -> None:
        async def guarded(crew: Crew) -> None:
            try:
                await work(crew, *arguments)
            except Fault as fault:
                tried = self._curve if crew.joined else _SETTING_UP
                crew.strikes[tried] += 1
                crew.last_fault[tried], crew.broken, crew.fields = fault, True, {}
                self._end(crew, asdict(fault))

        await asyncio.gather(*(guarded(crew) for crew in crews if crew.active))

    async def _prepare(self, crew: Crew) -> None:
        if not crew.joined:
            await self._join(crew)
        task = {"do": "prepare", "case": asdict(self._case)}
        crew.steps = (await perform(self._hub, dict.fromkeys(crew.ranks, task), self._options.setup_seconds))[0]

    async def _join(self, crew: Crew) -> None:
        if lost := [rank for rank in crew.ranks if rank in self._hub.lost]:
            await perform(self._hub, dict.fromkeys(lost, {}), self._options.timeout_seconds)  # noqa: RUF024 - raises their fault
        await self._workforce.restore(crew.ranks)
        size = len(crew.ranks)
        task = {
            "do": "join",
            "name": f"{self._round.label}{crew.index}-{next(self._names)}",
            "size": size,
            "pool_bytes": max(case.buffer_bytes(size) for case in self._round.cases if not self._refusal(crew, case)),
        }
        tasks = {
            rank: task | {"position": group_rank, "node": self._workforce.node(rank)}
            for group_rank, rank in enumerate(crew.ranks)
        }
        try:
            await perform(self._hub, tasks, self._options.setup_seconds)
        except Fault as fault:
            fault.reason = f"while setting up the communicator, {fault.reason}"
            raise
        crew.joined, crew.strikes[_SETTING_UP] = True, 0

    async def _check(self, crew: Crew, step: int) -> None:
        checks = await self._ask(crew, {"do": "check", "step": step}, crew.steps[step]["starts_slowly"])
        crew.fields = figures.observed(checks)
        if skip_reason := crew.fields.pop("refusal", None):
            self._end(crew, {"status": "skipped", "reason": skip_reason})
        elif wrong := figures.wrong_data(checks, crew.ranks, self._hub.hosts):
            self._end(crew, wrong)

    async def _warm_up(self, crew: Crew, step: int, concurrent: bool) -> None:
        task = {"do": "warm_up", "step": step, "concurrent": concurrent}
        await self._ask(crew, task, crew.steps[step]["starts_slowly"])

    async def _sample(self, crew: Crew, step: int) -> None:
        reports = await self._ask(crew, {"do": "sample"})
        crew.fields |= figures.timed(crew.steps[step], reports, self._options.method.mode)

    async def _finish(self, crew: Crew, step: int) -> None:
        method = self._options.method
        # The profiler, and a GEMM's library, take seconds to start.
        loads = (method.inspects_kernels or method.overlap) and not self._workforce.backend.on_cpu
        reports = await self._ask(crew, {"do": "finish", "step": step, "time_us": crew.fields["time_us"]}, loads)
        crew.fields |= figures.found_out(reports) | {"wrong_elements": 0}

    async def _leave(self, crew: Crew) -> None:
        try:
            await self._ask(crew, {"do": "leave"})
        except Fault as fault:
            crew.broken = True
            self._warn(f"while closing {self._round.label} group {crew.index}, {fault.reason}")

    async def _replace_broken(self, crews: list[Crew]) -> None:
        if broken := {rank for crew in crews if crew.broken for rank in crew.ranks}:
            ended = await self._workforce.replace(broken)
            for crew in crews:
                crew.joined, crew.broken = crew.joined and ended.isdisjoint(crew.ranks), False

    async def _ask(self, crew: Crew, task: Message, sets_up: bool = False) -> list[Any]:
        seconds = max(self._options.timeout_seconds, self._options.setup_seconds if sets_up else 0)
        return await perform(self._hub, dict.fromkeys(crew.ranks, task), seconds)

    @property
    def _curve(self) -> str:
        return f"{self._case.op} {self._case.dtype} {self._case.redop}"

    def _refusal(self, crew: Crew, case: Case) -> str | None:
        size = len(crew.ranks)
        if reason := case.skip_reason(size) or self._workforce.backend.skip_reason(case, self._options.method.mode):
            return reason
        needed = case.buffer_bytes(size) + case.own_bytes
        budget = min(self._workforce.budgets.get(rank, needed) for rank in crew.ranks)
        if needed > budget:
            return f"does not fit in memory: a rank has {format_size(budget)} to spare for its buffers"
        return None

    def _struck_out(self, crew: Crew) -> str | None:
        if any(rank in self._hub.lost for rank in crew.ranks):
            return None  # that fault costs no wait, so each case gets it
        for tried in (_SETTING_UP, self._curve):
            if crew.strikes[tried] >= _STRIKES:
                fault = crew.last_fault[tried]
                prefix = "" if fault.status == "skipped" else f"not tried after {_STRIKES} faults in a row: "
                return prefix + fault.reason
        return None

    def _end(self, crew: Crew, fields: Fields) -> None:
        """Gives the current step this outcome, or all of them if the case never began."""
        whole_case = [{"identity": {"op": name}} for name in self._case.steps]
        for step in filter(None, crew.steps or whole_case):
            self._emit(crew, step, fields)
            if crew.steps and fields["status"] != "skipped":
                crew.fields, fields = {}, {"status": "skipped", "reason": f"not tried after {step['identity']['op']}"}
        crew.active = False

    def _emit(self, crew: Crew, step: Message, fields: Fields) -> None:
        rank_infos = [self._workforce.seats[rank] for rank in crew.ranks]
        row = Measurement(
            **{"backend": self._workforce.backend.name}
            | self._case.recorded()
            | step["identity"]
            | crew.fields
            | fields,
            round=self._round_number,
            stage=self._round.stage,
            ended=now(),
            group=self._round.label,
            group_index=crew.index,
            ranks=crew.ranks,
            hosts=list(dict.fromkeys(rank_info.host for rank_info in rank_infos if rank_info.host)),
            mode=self._options.method.mode,
            device=" + ".join(sorted({rank_info.device for rank_info in rank_infos if rank_info.device})) or None,
            shared_device=any(rank_info.shared_device for rank_info in rank_infos),
        )
        self._rows.append(row)
        self._record(row)
