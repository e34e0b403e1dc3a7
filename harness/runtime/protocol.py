"""Every message between the coordinator, the supervisors and the workers."""

import json
from pathlib import Path
from typing import Any, get_args

import msgspec

from collbench.backends.setup import Setup
from collbench.core.cases import Case
from collbench.core.records import HostInfo, Measurement, RankInfo
from collbench.launchers.listeners import Address
from collbench.measure.method import Method
from collbench.runtime.probe import RankProbe


class Message(msgspec.Struct, tag=True):
    pass


# A supervisor joins the run.


class Handshake(Message):
    job: str
    version: str
    process: str  # tells a second try from a second process
    rank: int
    world: int
    host: str
    local_rank: int | None
    siblings: list[int]
    probe: RankProbe


class Welcome(Message):
    job: str
    rejection: str | None


# The coordinator and a supervisor.


class KeepAlive(Message):
    pass


class Exit(Message):
    code: int
    error: str | None = None  # what ended the run early
    document: bytes | None = None  # of an embedded job: what --json prints, compressed by zlib


class Interrupted(Message):
    signal: int


class ReadState(Message):
    pass


class WorkerState(Message):
    calls: int = 0  # entered since it joined its group
    idle_seconds: float = 0
    in_call: bool = False
    setting_up: bool = False
    stopped: str | None = None  # why the kernel is not running it
    warning: str | None = None  # its library's last


class StopWorker(Message):
    keep_files: bool


class WorkerStopped(Message):
    files: dict[str, str]


class StartMps(Message):
    pass


class StopMps(Message):
    pass


class MpsState(Message):
    folder: str | None = None


# Tasks that a single worker is given.


class FindRank0(Message):
    backend: str
    world: int
    offer: list[Address]


class OpenDevice(Message):
    backend: str
    method: Method
    setup: Setup
    rank_info: RankInfo
    store_port: int
    store_host: str = ""  # filled in by the supervisor, which alone knows at what address it reaches rank 0


class JoinGroup(Message):
    name: str  # used once in a run
    group_rank: int
    size: int
    node: int
    pool_bytes: int


class ReadCounters(Message):
    pass


class CloseLibrary(Message):
    pass


# Tasks that a group is given. They go to its leader, the first rank, which tells the others.


class Measure(Message):
    case: Case
    step: int
    concurrent: bool  # with other groups, so the group waits for `Proceed` before and after it samples


class Proceed(Message):
    pass


class LeaveGroup(Message):
    pass


# A worker's replies.


class Done(Message):
    pass


class Rank0Found(Message):
    addresses: list[Address]


class DeviceOpened(Message):
    rank_info: RankInfo
    host: HostInfo
    memory_id: str
    spare_bytes: int


class CountersRead(Message):
    counts: dict[str, int]


class Prepared(Message):
    """From the leader, unless the case is just the one step that it names: a row for each step, with no figures."""

    rows: list[Measurement]


class Waiting(Message):
    """From the leader: the group loads its links until it is told to proceed."""


class Measured(Message):
    """From the leader."""

    row: Measurement


class CheckFailed(Message):
    """From every rank, each with what it saw itself: a path that spoils data must not carry the news of that."""

    row: Measurement


# A worker is of no more use.


class Failed(Message):
    error: str
    unsupported: bool = False
    remote: bool = False  # about a connection, so it may be the peer's fault
    wrong_data: bool = False  # in a message inside the group


class Died(Message):
    how: str


class Lost(Message):
    """Never sent: the coordinator's own word for a supervisor that has gone."""

    why: str
    frozen: bool = False


GroupTask = Measure | LeaveGroup
Task = FindRank0 | OpenDevice | JoinGroup | ReadCounters | CloseLibrary | Proceed | GroupTask
Command = Welcome | KeepAlive | Exit | ReadState | StopWorker | StartMps | StopMps | Task

Reply = Done | Rank0Found | DeviceOpened | CountersRead | Prepared | Waiting | Measured | CheckFailed
Trouble = Failed | Died | Lost
Answer = WorkerState | WorkerStopped | MpsState
FromSupervisor = Handshake | Interrupted | Answer | Reply | Failed | Died


def encode(message: Message) -> bytes:
    # Not msgspec's JSON, which refuses the lone surrogates that a file name or a variable may bring.
    return json.dumps(msgspec.to_builtins(message, enc_hook=str), separators=(",", ":")).encode() + b"\n"


class Decoder[Decoded: Message]:
    def __init__(self, kinds: Any) -> None:
        # msgspec would study a union afresh for every message.
        self._kinds: dict[str, type[Decoded]] = {kind.__name__: kind for kind in get_args(kinds)}

    def __call__(self, line: bytes) -> Decoded:
        try:
            fields = json.loads(line.decode())
            return msgspec.convert(fields, self._kinds[fields["type"]], dec_hook=lambda _, text: Path(text))
        except (KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
            raise ValueError(f"a malformed message: {error}") from error


decode_command: Decoder[Command] = Decoder(Command)
decode_task: Decoder[Task] = Decoder(Task)
decode_from_supervisor: Decoder[FromSupervisor] = Decoder(FromSupervisor)
decode_reply: Decoder[Reply | Failed] = Decoder(Reply | Failed)
