"""Runs a round. All groups take each case at the same time, and a fault ends only its own group's case.

A case costs a few messages for each group, and none for each rank: only a group's leader is spoken to.
"""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache

from collbench.core.combining import combine, figures_of
from collbench.core.findings import Finding
from collbench.core.naming import name_ranks
from collbench.core.records import Measurement
from collbench.core.units import format_size
from collbench.plans.rounds import Round
from collbench.results.journal import now
from collbench.runtime.faults import Fault
from collbench.runtime.monitor import Haste, RankGroup
from collbench.runtime.protocol import (
    CheckFailed,
    CountersRead,
    JoinGroup,
    LeaveGroup,
    Measure,
    Measured,
    Prepared,
    Proceed,
    Reply,
    Waiting,
)
from collbench.runtime.worker_pool import WorkerPool
from collbench.workloads.catalog import skip_reason, workload_for

# Each hang costs a whole deadline, so a group that keeps failing is not tried at every size.
_MOST_CONSECUTIVE_FAILURES = 2

# What a group was trying when it failed: an op with its dtype and reduction, or None for the set-up.
Attempt = tuple[str, str | None, str | None] | None


class Communicator(Enum):
    ABSENT = auto()
    READY = auto()
    BROKEN = auto()  # until the group's workers are replaced


@dataclass(eq=False, kw_only=True)
class GroupState(RankGroup):
    index: int
    hosts: list[str]
    device: str | None
    shared_device: bool
    spare_bytes: int | None  # on the rank that has the least
    communicator: Communicator = Communicator.ABSENT
    consecutive_failures: Counter[Attempt] = field(default_factory=Counter)
    last_fault: dict[Attempt, Fault] = field(default_factory=dict)
    steps_left: list[Measurement] | None = None  # of the current case, if the leader has listed them

    def receive(self, rank: int, reply: Reply) -> None:
        if isinstance(reply, Prepared):
            self.steps_left = reply.rows
        elif not isinstance(reply, CountersRead):  # which came after its deadline
            super().receive(rank, reply)
        if isinstance(reply, CheckFailed):
            self.replies_due = len(self.ranks)

    def failed_checks(self) -> dict[int, Measurement]:
        replies = ((rank, self.replies.get(rank)) for rank in self.ranks)
        return {rank: reply.row for rank, reply in replies if isinstance(reply, CheckFailed)}


class Executor:
    def __init__(
        self,
        pool: WorkerPool,
        record: Callable[[list[Measurement]], None],
        warn: Callable[[str], None],
        add_finding: Callable[[Finding], None],
    ) -> None:
        self._pool, self._monitor, self._method = pool, pool.monitor, pool.options.method
        self._record, self._warn, self._add_finding = record, warn, add_finding
        self._joins = itertools.count()
        self._round_number = 0
        self._haste = Haste(0)

    async def run(self, round_: Round, case_done: Callable[[list[Measurement]], None]) -> list[Measurement]:
        self._round = round_
        self._round_number += 1
        self._rows: list[Measurement] = []
        self._needs = cache(self._needs_of)
        await self._pool.adopt(round_)
        groups = [self._state_of(index, ranks) for index, ranks in enumerate(round_.groups)]
        for self._case_index, self._case in enumerate(round_.cases):
            before = len(self._rows)
            await self._run_case(groups)
            case_done(self._rows[before:])
            await self._replace_broken(groups)
        joined = [group for group in groups if group.communicator is Communicator.READY]
        self._monitor.tell_leaders(joined, LeaveGroup(), all_answer=True)
        await self._monitor.wait(joined, self._failed_to_leave)
        await self._replace_broken(groups)
        return self._rows

    def _state_of(self, index: int, ranks: list[int]) -> GroupState:
        members = [self._pool.rank_infos[rank] for rank in ranks]
        return GroupState(
            ranks,
            index=index,
            hosts=list(dict.fromkeys(each.host for each in members if each.host)),
            device=" + ".join(sorted({each.device for each in members if each.device})) or None,
            shared_device=any(each.shared_device for each in members),
            spare_bytes=self._pool.spare_bytes(ranks),
        )

    async def _run_case(self, groups: list[GroupState]) -> None:
        willing = []
        for group in groups:
            group.steps_left = None
            if reason := self._skip_reason(group, self._case_index) or self._given_up(group):
                self._end_case(group, replace(self._current_step(group), status="skipped", reason=reason))
            else:
                willing.append(group)
        await self._join([group for group in willing if group.communicator is Communicator.ABSENT])
        going = [group for group in willing if group.communicator is Communicator.READY]
        step = 0
        while going:
            going = [group for group in await self._run_step(going, step) if group.steps_left]
            step += 1

    async def _join(self, groups: list[GroupState]) -> None:
        def failed(group: GroupState, fault: Fault) -> None:
            self._fail(group, replace(fault, reason=f"while setting up the communicator, {fault.reason}"))

        groups = await self._pool.restore(groups, self._fail)
        for group in groups:
            name, size = f"{self._round.label}{group.index}-{next(self._joins)}", len(group.ranks)
            runnable = (index for index in range(len(self._round.cases)) if not self._skip_reason(group, index))
            pool_bytes = max(self._needs(index, size).pool_bytes for index in runnable)
            tasks = {
                rank: JoinGroup(name, group_rank, size, self._pool.node(rank), pool_bytes)
                for group_rank, rank in enumerate(group.ranks)
            }
            self._monitor.tell_each(group, tasks)
        for group in await self._monitor.wait(groups, failed, setting_up=True, haste=self._round_haste):
            group.communicator, group.consecutive_failures[None] = Communicator.READY, 0

    async def _run_step(self, groups: list[GroupState], step: int) -> list[GroupState]:
        """Returns the groups that measured it."""
        measured: dict[GroupState, Measurement] = {}
        self._monitor.tell_leaders(groups, Measure(self._case, step, concurrent=len(groups) > 1))
        # No group proceeds until all are waiting. So no sample begins before all are sending, and none ends on an
        # emptier network.
        while groups:
            answered, groups = await self._monitor.wait(groups, self._fail, haste=self._round_haste), []
            for group in answered:
                reply = group.replies[group.ranks[0]]
                if len(group.replies) > 1 or isinstance(reply, CheckFailed):
                    self._end_case(group, self._row_of_failed_checks(group.failed_checks()))
                elif isinstance(reply, Waiting):
                    groups.append(group)
                elif isinstance(reply, Measured) and reply.row.status == "ok":
                    measured[group] = reply.row
                elif isinstance(reply, Measured):
                    self._end_case(group, reply.row)
            self._monitor.tell_leaders(groups, Proceed())
        attempt = self._attempt
        for group, row in measured.items():
            group.consecutive_failures.pop(attempt, None)
            group.steps_left = group.steps_left and group.steps_left[1:]
            row.concurrent_groups = len(measured)
        self._emit(list(measured.items()))
        return list(measured)

    def _row_of_failed_checks(self, rows: dict[int, Measurement]) -> Measurement:
        found = {rank: row for rank, row in rows.items() if row.status != "ok"}
        wrong = {rank: row for rank, row in found.items() if row.status == "wrong"}
        rank, first = next(iter((wrong or found).items()))
        row = replace(next(iter(rows.values())), status=first.status, reason=first.reason)
        combine(row, [figures_of(each) for each in rows.values()])
        if wrong:
            reached = name_ranks(wrong, self._pool.server.hosts)
            row.reason = f"{row.wrong_elements:,} wrong elements reached {reached}; on rank {rank}, {first.reason}"
        return row

    def _fail(self, group: GroupState, fault: Fault) -> None:
        attempt = self._attempt if group.communicator is Communicator.READY else None
        group.consecutive_failures[attempt] += 1
        group.last_fault[attempt], group.communicator = fault, Communicator.BROKEN
        checks = group.failed_checks() if attempt else {}
        if any(row.status == "wrong" for row in checks.values()):  # so wrong that the others never heard of it
            self._end_case(group, replace(self._row_of_failed_checks(checks), nics=None))
        else:
            self._end_case(group, replace(self._current_step(group), **vars(fault)))

    def _failed_to_leave(self, group: GroupState, fault: Fault) -> None:
        group.communicator = Communicator.BROKEN
        self._warn(text := f"while closing {self._round.label} group {group.index}, {fault.reason}")
        # No row holds this, so the verdict would not tell it. Only a warning: a library may crash as it closes.
        if self._round.stage and self._pool.server.lost.keys().isdisjoint(group.ranks):
            hosts = sorted({self._pool.server.hosts[rank] for rank in fault.suspects or group.ranks})
            self._add_finding(Finding("node", hosts, "warning", f"{text}. Check the kernel log there"))

    async def _replace_broken(self, groups: list[GroupState]) -> None:
        if broken := {rank for group in groups if group.communicator is Communicator.BROKEN for rank in group.ranks}:
            ended = await self._pool.replace(broken)
            for group in groups:
                if group.communicator is Communicator.BROKEN or not ended.isdisjoint(group.ranks):
                    group.communicator = Communicator.ABSENT

    @property
    def _round_haste(self) -> Haste | None:
        self._haste.call_seconds = self._round.timeout_seconds or 0
        return self._haste if self._round.timeout_seconds else None

    @property
    def _attempt(self) -> Attempt:
        return self._case.op, self._case.dtype, self._case.redop

    def _needs_of(self, case_index: int, ranks: int) -> "_Needs":
        case = self._round.cases[case_index]
        reason = skip_reason(case, ranks, self._pool.backend, self._method.mode)
        return _Needs(reason, 0 if reason else workload_for(case.op).pool_bytes(case, ranks), case.own_bytes)

    def _skip_reason(self, group: GroupState, case_index: int) -> str | None:
        needs, spare = self._needs(case_index, len(group.ranks)), group.spare_bytes
        if not needs.skip_reason and spare is not None and needs.pool_bytes + needs.own_bytes > spare:
            return f"does not fit in memory: a rank has {format_size(spare)} to spare for its buffers"
        return needs.skip_reason

    def _given_up(self, group: GroupState) -> str | None:
        if self._round.stage and (fault := next(iter(group.last_fault.values()), None)) and fault.status != "skipped":
            return "not tried after the group's fault"  # an audit has learnt what it can of this group
        # The fault of a lost rank costs no wait, so each case gets it.
        if group.last_fault and self._pool.server.lost.keys().isdisjoint(group.ranks):
            for attempt in (None, self._attempt):
                if group.consecutive_failures[attempt] >= _MOST_CONSECUTIVE_FAILURES:
                    fault = group.last_fault[attempt]
                    prefix = f"not tried after {_MOST_CONSECUTIVE_FAILURES} faults in a row: "
                    return fault.reason if fault.status == "skipped" else prefix + fault.reason
        return None

    def _current_step(self, group: GroupState) -> Measurement:
        return group.steps_left[0] if group.steps_left else self._method.row_of(self._case, self._pool.backend.name)

    def _end_case(self, group: GroupState, row: Measurement) -> None:
        """Gives the current step this row and skips the rest. A case that never began has it for every step."""
        if group.steps_left:
            reason = row.reason if row.status == "skipped" else f"not tried after {row.op}"
            rows = [row, *(replace(later, status="skipped", reason=reason) for later in group.steps_left[1:])]
        else:
            rows = [replace(row, op=name) for name in workload_for(self._case.op).step_names(self._case)]
        group.steps_left = None
        self._emit([(group, each) for each in rows])

    def _emit(self, rows: list[tuple[GroupState, Measurement]]) -> None:
        ended = now()
        for group, row in rows:
            row.round, row.stage, row.ended = self._round_number, self._round.stage, ended
            row.group, row.group_index, row.ranks, row.hosts = self._round.label, group.index, group.ranks, group.hosts
            row.device, row.shared_device = group.device, group.shared_device
        finished = [row for _, row in rows]
        self._rows += finished
        self._record(finished)


@dataclass(frozen=True)
class _Needs:
    """Of one case, on each rank of a group."""

    skip_reason: str | None
    pool_bytes: int
    own_bytes: int
