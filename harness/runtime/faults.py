"""Who is at fault when a group's task fails or hangs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from collbench.core.naming import name_ranks
from collbench.core.records import Status
from collbench.runtime.control_server import ControlServer
from collbench.runtime.protocol import Died, Failed, Lost, Trouble, WorkerState

_MOST_WARNINGS = 2  # both ends of a link


@dataclass(frozen=True)
class Fault:
    status: Status
    reason: str
    suspects: list[int] = field(default_factory=list)  # empty when no rank stands out
    never_entered: list[int] = field(default_factory=list)
    never_finished: list[int] = field(default_factory=list)


def failure(server: ControlServer, troubles: Mapping[int, Trouble], unfinished: list[int]) -> Fault:
    """`troubles` are in the order of their arrival."""
    for rank, each in troubles.items():
        # First: the others went on without this rank, and may well have crashed for that.
        if isinstance(each, Failed) and each.wrong_data:
            return Fault("wrong", f"{name_ranks([rank], server.hosts)}: {each.error}", [], [], unfinished)
    lost = {rank: each.why for rank, each in troubles.items() if isinstance(each, Lost)}
    died = {rank: each.how for rank, each in troubles.items() if isinstance(each, Died)}
    if gone := lost or died:
        first, why = next(iter(gone.items()))
        who = name_ranks((rank for rank in gone if gone[rank] == why), server.hosts)
        absent = [rank for rank in gone if rank not in server.handshakes]
        frozen = isinstance(trouble := troubles[first], Lost) and trouble.frozen
        reason = f"{who} {why}" if lost else f"the worker of {who} {why}"
        return Fault("timeout" if frozen else "failed", reason, sorted(gone), absent, sorted({*unfinished} - {*absent}))
    errors = {rank: each for rank, each in troubles.items() if isinstance(each, Failed)}
    first, error = next(iter(errors.items()))
    if all(each.unsupported for each in errors.values()):
        return Fault("skipped", error.error)
    # An error that its peers share, or one about a connection, says nothing about who is to blame.
    suspects = [first] if len(errors) == 1 and not error.remote else []
    return Fault("failed", f"{name_ranks([first], server.hosts)}: {error.error}", suspects, [], unfinished)


def hang(hosts: Mapping[int, str], states: Mapping[int, WorkerState], timeout_seconds: float) -> Fault:
    """A rank that waits inside a call is never blamed: a broken path leaves healthy ranks waiting."""
    stopped = [rank for rank, state in states.items() if state.stopped]
    outside = [rank for rank, state in states.items() if not state.in_call]
    inside = [rank for rank, state in states.items() if state.in_call]
    earliest = min(state.calls for state in states.values())
    if stopped:
        verdict = f"the worker of {name_ranks(stopped, hosts)} {states[stopped[0]].stopped}"
    elif outside:
        verdict = f"{name_ranks(outside, hosts)} stalled, and never entered the next call"
    else:
        behind = (rank for rank in inside if states[rank].calls == earliest)
        verdict = f"{name_ranks(behind, hosts)} entered a call and never finished it"
        if ahead := [rank for rank in inside if states[rank].calls > earliest]:
            verdict += f", and {name_ranks(ahead, hosts)} a later one"
    return Fault("timeout", f"no progress for {timeout_seconds:g} s: {verdict}", stopped or outside, outside, inside)


def with_warnings(fault: Fault, library: str, hosts: Mapping[int, str], warnings: Mapping[int, str | None]) -> Fault:
    """`warnings` are the last in each rank's log."""
    unsaid = [(rank, text) for rank, text in warnings.items() if text and text not in fault.reason]
    said = [
        f"{library}'s last warning on {name_ranks([rank], hosts)}: {text}" for rank, text in unsaid[:_MOST_WARNINGS]
    ]
    if others := dict(unsaid[_MOST_WARNINGS:]):
        said.append(f"{library} also warned on {name_ranks(others, hosts)}")
    return fault if fault.status == "skipped" else replace(fault, reason="; ".join([fault.reason, *said]))
