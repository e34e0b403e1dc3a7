"""Gives a group's workers a task, and names who is at fault if it does not end."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from collbench.core.naming import name_ranks
from collbench.core.records import Status
from collbench.runtime.connection import Message
from collbench.runtime.control_server import Hub

# A dying worker's peers often report their broken connections before its death is known.
_SETTLE_SECONDS = 0.5
_MOST_WARNINGS = 2  # both ends of a link


@dataclass
class Fault(Exception):
    status: Status
    reason: str
    suspects: list[int] = field(default_factory=list)  # empty when no rank stands out
    never_entered: list[int] = field(default_factory=list)
    never_finished: list[int] = field(default_factory=list)


async def perform(hub: Hub, tasks: Mapping[int, Message], timeout_seconds: float) -> list[Any]:
    """Each rank's result. The deadline runs from the last call that any of the ranks entered."""
    answers = {rank: hub.request(rank, {"do": "perform", "task": task}) for rank, task in tasks.items()}
    troubles: dict[int, Message] = {}  # in the order of their arrival
    waiting = set(answers)
    changed = asyncio.Event()

    def note(rank: int, answer: "asyncio.Future[Message]") -> None:
        if not answer.cancelled():
            waiting.discard(rank)
            if "value" not in answer.result():
                troubles[rank] = answer.result()
            if not waiting or (rank in troubles and (len(troubles) == 1 or "error" not in troubles[rank])):
                changed.set()

    for rank, answer in answers.items():
        answer.add_done_callback(lambda done, rank=rank: note(rank, done))  # type: ignore[misc]
    try:
        remaining = timeout_seconds
        while not await _happens(changed, remaining):
            states = await hub.poll(sorted(waiting), {"do": "probe"})
            await asyncio.sleep(0)  # let `note` see the ranks that the poll gave up
            remaining = timeout_seconds - min(state.get("idle_seconds", 0) for state in states.values())
            if remaining <= 0 and not changed.is_set():
                hang = _hang(hub, {rank: states[rank] for rank in sorted(waiting)}, timeout_seconds)
                raise _with_warnings(hub, hang, await hub.poll(sorted(tasks), {"do": "read_log"}))
        if waiting and all("error" in trouble for trouble in troubles.values()):
            changed.clear()
            await _happens(changed, _SETTLE_SECONDS)
        if troubles:
            # First, since a host that this finds gone is the cause of its peers' errors.
            logs = await hub.poll(sorted(tasks), {"do": "read_log"})
            await asyncio.sleep(0)
            raise _with_warnings(hub, _failure(hub, troubles, sorted(waiting | troubles.keys())), logs)
        return [answer.result()["value"] for answer in answers.values()]
    finally:
        for answer in answers.values():
            answer.cancel()


async def _happens(event: asyncio.Event, seconds: float) -> bool:
    try:
        return event.is_set() or await asyncio.wait_for(event.wait(), seconds)
    except asyncio.TimeoutError:
        return False


def _with_warnings(hub: Hub, fault: Fault, logs: dict[int, Message]) -> Fault:
    unsaid = {rank: text for rank, log in logs.items() if (text := log.get("warning")) and text not in fault.reason}
    if fault.status != "skipped":
        for rank in list(unsaid)[:_MOST_WARNINGS]:
            fault.reason += f"; NCCL's last warning on {name_ranks([rank], hub.hosts)}: {unsaid.pop(rank)}"
        if unsaid:
            fault.reason += f"; NCCL also warned on {name_ranks(unsaid, hub.hosts)}"
    return fault


def _failure(hub: Hub, troubles: dict[int, Message], unfinished: list[int]) -> Fault:
    for kind, subject in (("lost", "{}"), ("died", "the worker of {}")):
        if ranks := [rank for rank, trouble in troubles.items() if kind in trouble]:
            why = troubles[ranks[0]][kind]
            alike = [rank for rank in ranks if troubles[rank][kind] == why]
            absent = [rank for rank in ranks if rank not in hub.greetings]
            reason = f"{subject.format(name_ranks(alike, hub.hosts))} {why}"
            status: Status = "timeout" if why.startswith("stopped answering") else "failed"
            return Fault(status, reason, sorted(ranks), absent, [rank for rank in unfinished if rank not in absent])
    first, trouble = next(iter(troubles.items()))
    if all(trouble.get("unsupported") for trouble in troubles.values()):
        return Fault("skipped", trouble["error"])
    # An error that its peers share, or one about a connection, says nothing about who is to blame.
    suspects = [first] if len(troubles) == 1 and not trouble.get("remote") else []
    return Fault("failed", f"{name_ranks([first], hub.hosts)}: {trouble['error']}", suspects, [], unfinished)


def _hang(hub: Hub, states: dict[int, Message], timeout_seconds: float) -> Fault:
    """A rank that waits inside a call is never blamed: a broken path leaves healthy ranks waiting."""
    stopped = [rank for rank, state in states.items() if state["stopped"]]
    outside = [rank for rank, state in states.items() if not state["in_call"]]
    inside = [rank for rank in states if rank not in outside]
    earliest = min(state["calls"] for state in states.values())
    behind = [rank for rank in inside if states[rank]["calls"] == earliest]
    if stopped:
        verdict = f"the worker of {name_ranks(stopped, hub.hosts)} {states[stopped[0]]['stopped']}"
    elif outside:
        verdict = f"{name_ranks(outside, hub.hosts)} stalled, and never entered the next call"
    else:
        verdict = f"{name_ranks(behind, hub.hosts)} entered a call and never finished it"
        if ahead := [rank for rank in inside if rank not in behind]:
            verdict += f", and {name_ranks(ahead, hub.hosts)} a later one"
    return Fault("timeout", f"no progress for {timeout_seconds:g} s: {verdict}", stopped or outside, outside, inside)
