"""From the events of a profiler trace to its steps and calls.

One call leaves up to four events: c10d's operator, `record_param_comms`, an annotation such as `nccl:all_reduce`, and
a kernel. Which of them exist, and what each holds, depends on the library, torch's release and the profiler's options.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from enum import IntEnum
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np

from collbench.core.grouping import grouped
from collbench.traces.activity import Activity
from collbench.traces.arguments import Collective, Shapes, of_annotation, of_collective, of_operator
from collbench.traces.calls import Arguments, Call, Group, Step, StepKey, Trace, combined, listed_numbers, may_run_as
from collbench.traces.files import DistributedInfo, Document, Event

MOST_EVENTS = 200_000  # of communication. Past this, the later part of a trace is left out.

_CPU_LIBRARIES = ("gloo", "mpi")
_ANNOTATIONS = tuple(f"{name}:" for name in (*_CPU_LIBRARIES, "nccl", "rccl", "xccl", "hccl", "ucc"))
_STEP = "ProfilerStep#"
# gloo's thread wakes the caller before it marks the call's end, and may then wait this long for a CPU.
_LATE_END_US = 10_000
_CPU_NAMES = ("c10d::", "record_param_comms", _STEP, *_ANNOTATIONS)
_LIBRARY_KERNEL = re.compile(r"(void )?(nccl|rccl|msccl|deep_ep::|dpsk::ep::)")
_KERNELS, _LAUNCHES = ("kernel", "Kernel"), ("cuda_runtime", "cuda_driver", "Runtime")
_CPU_OPS, _CPU_MARKS = ("cpu_op", "Operator"), ("user_annotation",)


class _Kind(IntEnum):
    """From the outermost of a call's events inwards."""

    STEP = 0
    OPERATOR = 1
    COLLECTIVE = 2
    ANNOTATION = 3
    LAUNCH = 4
    KERNEL = 5


class _Ids(msgspec.Struct):
    external: int | None = msgspec.field(default=None, name="External id")
    correlation: int | None = None  # joins a kernel and its launch
    kernel: str = ""  # on ROCm, what a launch started


class _Kept(msgspec.Struct, gc=False):
    kind: _Kind
    start: float
    end: float
    thread: int | str
    arguments: Arguments = Arguments()
    counts: frozenset[int] = frozenset()  # of an operator's elements
    number: int | None = None  # a step's own, or the External id
    correlation: int | None = None
    call: Call | None = None  # that it belongs to


class ProfilerReader:
    """`take` is given the events in any order, and `trace` joins those that it kept."""

    def __init__(self) -> None:
        self._kept: list[_Kept] = []
        self._horizon = math.inf
        self._correlations: set[int | None] = set()
        self._threads: dict[int | str, Activity] = defaultdict(Activity)
        self._streams: dict[int | str, Activity] = defaultdict(Activity)

    def take(self, events: list[Event]) -> None:
        for event in events:
            name, category = event.name, event.cat
            if event.ts >= self._horizon:
                continue
            if category in _CPU_OPS:
                activity = self._threads[event.tid]
                activity.starts.append(event.ts)
                activity.ends.append(event.ts + event.dur if name.startswith("aten::") else event.ts)
                if name.startswith(_CPU_NAMES):
                    self._keep_cpu_event(event)
            elif category in _KERNELS:
                if _LIBRARY_KERNEL.match(name):
                    self._keep_kernel(event)
                else:
                    activity = self._streams[event.tid]
                    activity.starts.append(event.ts)
                    activity.ends.append(event.ts + event.dur)
            elif category in _LAUNCHES and "Launch" in name:
                ids = _args(event, _Ids)
                # CUDA writes a launch after its kernel. ROCm writes it before, and names the kernel.
                if ids.correlation in self._correlations or _LIBRARY_KERNEL.match(ids.kernel):
                    self._keep(_Kind.LAUNCH, event).correlation = ids.correlation
            elif category in _CPU_MARKS and name.startswith(_CPU_NAMES):
                self._keep_cpu_event(event)
        for activity in (*self._threads.values(), *self._streams.values()):
            activity.shrink()
        if len(self._kept) > MOST_EVENTS:
            self._horizon = float(np.quantile([each.start for each in self._kept], 0.75))
            self._kept = [each for each in self._kept if each.start < self._horizon]
            self._correlations = {each.correlation for each in self._kept if each.kind is _Kind.KERNEL}

    def trace(self, path: Path, document: Document) -> Trace:
        self._kept.sort(key=attrgetter("start", "kind"))
        by_kind = defaultdict(list, grouped(self._kept, attrgetter("kind")))
        on_cpu = [each for each in self._kept if _Kind.OPERATOR <= each.kind <= _Kind.ANNOTATION]
        calls = _calls_of(on_cpu)
        calls += _add_kernels(by_kind[_Kind.KERNEL], by_kind[_Kind.LAUNCH], on_cpu)
        for call in calls:
            if call.start is None and call.arguments.op != "barrier" and call.arguments.elements == 0:
                call.cover(call.issued, call.issued)  # NCCL launches nothing for it
        calls.sort(key=attrgetter("issued"))
        # gloo's own threads copy tensors while they wait.
        workers = {each.thread for each in by_kind[_Kind.ANNOTATION]} - {e.thread for e in by_kind[_Kind.OPERATOR]}
        by_place = grouped(calls, lambda call: call.arguments.library in _CPU_LIBRARIES)
        callers = [each for tid, each in self._threads.items() if tid not in workers]
        _add_blocked(by_place.get(True, []), callers, _LATE_END_US)
        _add_blocked(by_place.get(False, []), list(self._streams.values()))
        info, steps = document.info, _steps(calls, [e for e in by_kind[_Kind.STEP] if e.end < self._horizon])
        return Trace(
            path,
            info.rank,
            info.world_size,
            steps,
            _groups(info),
            document.base_time_ns,
            document.host_name,
            is_partly_read=self._horizon < math.inf,
        )

    def _keep_cpu_event(self, event: Event) -> None:
        name, counts = event.name, frozenset[int]()
        if name.startswith(_STEP):
            if re.fullmatch(r"\d{1,18}", number := name.removeprefix(_STEP)):
                self._keep(_Kind.STEP, event).number = int(number)
            return
        if name.startswith("c10d::"):
            kind, (arguments, counts) = _Kind.OPERATOR, of_operator(name, _args(event, Shapes))
        elif name.startswith(_ANNOTATIONS):
            kind, arguments = _Kind.ANNOTATION, of_annotation(name, _args(event, Shapes))
        else:
            kind, arguments = _Kind.COLLECTIVE, of_collective(_args(event, Collective))
        # Not `wait`, `init` or the end of a batch, which move nothing.
        if arguments.op or (kind is _Kind.COLLECTIVE and arguments.elements):
            kept = self._keep(kind, event)
            kept.arguments, kept.counts = arguments, counts
            kept.number = _args(event, _Ids).external if kind is _Kind.COLLECTIVE else None

    def _keep_kernel(self, event: Event) -> None:
        kept, ids = self._keep(_Kind.KERNEL, event), _args(event, _Ids)
        kept.arguments, kept.correlation = of_collective(_args(event, Collective)), ids.correlation
        # Old releases repeat the correlation here, which may equal an unrelated operator's id.
        kept.number = ids.external if kept.arguments.op or ids.external != ids.correlation else None
        self._correlations.add(ids.correlation)

    def _keep(self, kind: _Kind, event: Event) -> _Kept:
        self._kept.append(_Kept(kind, event.ts, event.ts + max(event.dur, 0), event.tid))
        return self._kept[-1]


def _args[Fields](event: Event, kind: type[Fields]) -> Fields:
    return msgspec.json.decode(event.args, type=kind, strict=False)


def _calls_of(events: list[_Kept]) -> list[Call]:
    """NCCL's events lie inside their operator. gloo's annotation comes later, on a thread of its own."""
    calls: list[Call] = []
    outermost: dict[int | str, _Kept] = {}
    queued: deque[_Kept] = deque()
    last_begun: dict[str | None, _Kept] = {}  # by the op of its annotation
    for event in events:
        owner = outermost.get(event.thread)
        if not (owner and event.start <= owner.end and owner.kind < event.kind):
            owner = None
        if event.kind is _Kind.ANNOTATION:
            if not owner and event.arguments.library in _CPU_LIBRARIES:
                candidates = [last_begun[event.arguments.op]] if event.arguments.op in last_begun else []
                owner = next((each for each in queued if _could_run(each, event)), None)
                owner = owner or next((each for each in candidates if _could_run(each, event)), None)
            if owner and owner.call and not owner.call.arguments.library and owner.kind is _Kind.OPERATOR:
                del queued[next(index for index, each in enumerate(queued) if each is owner)]
                last_begun[event.arguments.op] = owner
        if owner and owner.call:
            event.call, known = owner.call, owner.call.arguments
            is_exact = event.kind is _Kind.COLLECTIVE and event.arguments.op == known.op
            event.call.arguments = combined(event.arguments, known) if is_exact else combined(known, event.arguments)
        else:
            event.call, outermost[event.thread] = Call(event.arguments, event.start, returned=event.end), event
            calls.append(event.call)
            if event.kind is _Kind.OPERATOR:
                queued.append(event)
        if event.arguments.library in _CPU_LIBRARIES:
            event.call.cover(event.start, event.end)
    return calls


def _could_run(operator: _Kept, annotation: _Kept) -> bool:
    ran = annotation.arguments
    inputs = ran.elements if ran.share is None else ran.share
    return may_run_as(operator.arguments.op, ran.op) and (
        not inputs or not operator.counts or inputs in operator.counts
    )


def _add_kernels(kernels: list[_Kept], launches: list[_Kept], on_cpu: list[_Kept]) -> list[Call]:
    """Gives calls their kernels' times. Returns a call for each kernel that belongs to none."""
    by_id = {each.number: each.call for each in on_cpu if each.number is not None}
    by_correlation = {each.correlation: each for each in launches if each.correlation is not None}
    firsts = {id(each.call): each for each in reversed(on_cpu) if each.arguments.library not in _CPU_LIBRARIES}
    by_thread = grouped(sorted(firsts.values(), key=attrgetter("start")), attrgetter("thread"))
    others, batches = [], []
    for kernel in kernels:
        launch = by_correlation.get(kernel.correlation or -1)
        issued = by_thread.get(launch.thread, []) if launch else []
        count = bisect_right(issued, launch.start, key=attrgetter("start")) if launch else 0
        call = by_id.get(kernel.number or -1)
        if not call and launch and count and launch.start <= issued[count - 1].end:
            call = issued[count - 1].call
        if call:
            call.arguments = combined(call.arguments, kernel.arguments)
            call.cover(kernel.start, kernel.end)
        elif launch:
            batches.append((launch.start, kernel, issued, count))
        elif not on_cpu:  # otherwise it was launched before the trace began
            others.append(Call(kernel.arguments, kernel.start, kernel.start, kernel.end))
    # A batch has one kernel, which is launched after its calls have returned.
    for launched, kernel, issued, count in sorted(batches, key=lambda batch: batch[0]):
        first = count
        while first and (call := issued[first - 1].call) and call.start is None:
            if call.arguments.library not in _CPU_LIBRARIES and call.arguments.group_size != 1:
                call.cover(kernel.start, kernel.end)
            first -= 1
        if not any(each.call and each.call.start is not None for each in issued[first:count]):
            others.append(Call(kernel.arguments, launched, kernel.start, kernel.end))
    return others


def _add_blocked(calls: list[Call], activities: list[Activity], late_end_us: float = 0) -> None:
    timed = [call for call in calls if call.start is not None]
    marked = np.array([call.end for call in timed])
    # A call on the CPU is already waited for while it is queued.
    began = np.array([call.issued if call.arguments.library in _CPU_LIBRARIES else call.start for call in timed], float)
    blocked = np.zeros(len(timed))
    # The wait may have ended before the mark. Each try gives at most its true length.
    for early in {0, late_end_us / 10, late_end_us}:
        since, ends = began, marked - early
        for activity in activities:
            since = np.maximum(since, activity.idle_since(ends))
        blocked = np.maximum(blocked, ends - since)
    for call, time in zip(timed, blocked.tolist(), strict=True):
        call.blocked = time


def _steps(calls: list[Call], marks: list[_Kept]) -> dict[StepKey, Step]:
    times, seen, steps = [call.issued for call in calls], Counter[int](), {}
    for mark, following in zip(marks, [*marks[1:], None], strict=False):
        number = mark.number or 0
        end = following.start if following and following.number == number + 1 else mark.end
        own = calls[bisect_left(times, mark.start) : bisect_left(times, end)]
        steps[number, seen[number]] = Step(own, end - mark.start)
        seen[number] += 1
    # Stopping the profiler ends the last step wherever it has got to.
    counts = [len(step.calls) for step in steps.values()]
    if len(counts) > 1 and counts[-1] < min(counts[:-1]):
        steps.popitem()
    return steps if any(step.calls for step in steps.values()) else {(0, 0): Step(calls)}


def _groups(info: DistributedInfo) -> list[tuple[Group, str]]:
    groups = []
    for config in info.pg_config.values() if isinstance(info.pg_config, dict) else info.pg_config:
        ranks = listed_numbers(str(config.ranks))
        if not ranks and config.pg_size and config.pg_size == info.world_size:
            ranks = tuple(range(config.pg_size))
        groups.append((Group(config.pg_desc, ranks or None, str(config.pg_name)), config.backend_config))
    return groups
