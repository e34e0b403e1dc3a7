"""The coordinator and its executor, against ranks that have no process."""

import asyncio
import random
import time
from collections import Counter
from dataclasses import replace

import pytest

from collbench.core.cases import Case
from collbench.launchers.listeners import LOOPBACK, listen
from collbench.plans.benchmark import Benchmark, Plan, Report
from collbench.plans.rounds import Round
from collbench.results.reader import read_run
from collbench.runtime import control_server, coordinator, monitor, protocol
from support.commands import the_run
from support.instant_ranks import InstantRanks, connect, coordinator_for
from support.records import handshake

PAIRS = [[0, 1], [2, 3]]


class OneRound(Benchmark):
    def __init__(self, groups, sizes, stage=None, timeout_seconds=None):
        cases = [Case("all_reduce", "float32", size, "sum", in_place=True) for size in sizes]
        self._round = Round("tp", groups, cases, stage=stage, timeout_seconds=timeout_seconds)

    def validate(self, world, backend):
        pass

    def plan(self, allocation):
        return Plan.fixed([self._round])


class Scripted(InstantRanks):
    """`script(ranks, rank, command)` returns True for a command that it has dealt with."""

    def __init__(self, world, script):
        super().__init__(world)
        self.heard, self._script = [], script

    def hear(self, rank, command):
        self.heard.append((rank, command))
        if not self._script(self, rank, command):
            super().hear(rank, command)

    def count(self, *kinds):
        return Counter(rank for rank, command in self.heard if isinstance(command, kinds))


def run(script=lambda *_: False, groups=PAIRS, sizes=(8, 16, 32), benchmark=None, **options):
    """Returns the stored run, and the ranks."""

    async def both():
        ranks, listener = Scripted(sum(map(len, groups)), script), listen(loopback=True)
        ranks.address = LOOPBACK, listener.getsockname()[1]
        rank_0 = coordinator_for(benchmark or OneRound(groups, sizes), ranks.world, **options)
        await rank_0.server.listen(listener)
        outcome, _ = await asyncio.wait_for(asyncio.gather(rank_0.run(), ranks.serve(ranks.address)), 60)
        stored = read_run(the_run())
        assert set(ranks.exit_codes.values()) == {outcome.code} == {stored.info.exit_code}
        return stored, ranks

    return asyncio.run(both())


def measuring(rank, command, leader=2, size=16):
    return rank == leader and isinstance(command, protocol.Measure) and command.case.size_bytes == size


def statuses(stored, group=1):
    return [row.status for row in stored.measurements if row.group_index == group]


@pytest.mark.parametrize(("size", "messages"), [(64, 1), (8, 3)])
def test_a_case_costs_messages_only_to_each_groups_leader(size, messages):
    groups = [list(range(first, first + size)) for first in range(0, 64, size)]
    stored, ranks = run(groups=groups, sizes=range(8, 88, 8))
    assert [(row.status, row.ranks) for row in stored.measurements] == [("ok", group) for group in groups] * 10
    assert ranks.count(protocol.Measure, protocol.Proceed) == {group[0]: 10 * messages for group in groups}
    assert not ranks.count(protocol.ReadState)
    assert set(ranks.count(protocol.JoinGroup).values()) == {1}


def test_no_group_proceeds_before_the_last_is_waiting():
    def late(ranks, rank, command):
        if rank == 2 and isinstance(command, protocol.Measure | protocol.Proceed):

            def answer():
                ranks.heard.append((rank, "answers"))
                InstantRanks.hear(ranks, rank, command)

            return asyncio.get_running_loop().call_later(0.05, answer)

    _, ranks = run(late, sizes=[8])
    events = [each for rank, each in ranks.heard if each == "answers" or (rank, each) == (0, protocol.Proceed())]
    assert events == ["answers", protocol.Proceed(), "answers", protocol.Proceed(), "answers"]


@pytest.mark.parametrize(
    ("trouble", "status", "suspects"),
    [
        (protocol.Died("was killed"), "failed", [3]),
        (protocol.Failed("it broke"), "failed", [3]),
        (protocol.Failed("the peer hung up", remote=True), "failed", []),
        (protocol.Failed("a damaged message", wrong_data=True), "wrong", []),
        (protocol.Failed("no such dtype", unsupported=True), "skipped", []),
    ],
)
def test_trouble_ends_only_its_own_groups_case_and_costs_only_its_workers(trouble, status, suspects, monkeypatch):
    monkeypatch.setattr(monitor, "_SETTLE_SECONDS", 0.01)
    stored, ranks = run(lambda ranks, rank, command: measuring(rank, command) and not ranks.send(3, trouble))
    assert (statuses(stored, 0), statuses(stored)) == (["ok"] * 3, ["ok", status, "ok"])
    assert [row.suspects for row in stored.measurements if row.status != "ok"] == [suspects]
    assert ranks.count(protocol.OpenDevice) == {0: 1, 1: 1, 2: 2, 3: 2}


def test_only_an_overdue_groups_ranks_are_asked_and_the_one_outside_a_call_is_blamed():
    def stall(ranks, rank, command):
        if isinstance(command, protocol.ReadState):
            return not ranks.send(rank, protocol.WorkerState(calls=7, idle_seconds=1, in_call=rank == 2))
        return measuring(rank, command)

    stored, ranks = run(stall, timeout_seconds=0.5)
    (bad,) = (row for row in stored.measurements if row.status != "ok")
    assert (bad.status, bad.suspects, bad.never_entered, bad.never_finished) == ("timeout", [3], [3], [2])
    assert set(ranks.count(protocol.ReadState)) == {2, 3}


def silent_at(kind, idle_seconds):
    """Ranks 2 and 3 leave such commands unanswered, and say that they have been idle for so long."""

    def script(ranks, rank, command):
        if isinstance(command, protocol.ReadState):
            return not ranks.send(rank, protocol.WorkerState(idle_seconds=idle_seconds, in_call=True))
        return rank >= 2 and isinstance(command, kind)

    return script


@pytest.mark.parametrize(("sooner", "usual"), [(0.3, 60), (60, 0.3)])
@pytest.mark.parametrize("kind", [protocol.Measure, protocol.JoinGroup])
def test_a_hang_ends_at_the_sooner_of_the_rounds_deadline_and_the_usual_one(kind, sooner, usual):
    benchmark = OneRound(PAIRS, [8], timeout_seconds=sooner)
    stored, _ = run(silent_at(kind, 5), benchmark=benchmark, timeout_seconds=usual)
    assert (statuses(stored, 0), statuses(stored)) == (["ok"], ["timeout"])
    assert ["no progress for 0.3 s" in row.reason for row in stored.measurements if row.reason] == [True]


@pytest.mark.parametrize(
    ("kind", "first_late_rank"),
    [(protocol.JoinGroup, 0), (protocol.Measure, 2)],
    ids=["all join slowly", "first calls"],
)
def test_a_rounds_deadline_spares_a_slow_start(kind, first_late_rank):
    def late(ranks, rank, command):
        if isinstance(command, protocol.ReadState):
            return not ranks.send(rank, protocol.WorkerState(idle_seconds=5, setting_up=kind is protocol.Measure))
        if rank >= first_late_rank and isinstance(command, kind):
            return asyncio.get_running_loop().call_later(0.5, InstantRanks.hear, ranks, rank, command)

    stored, ranks = run(late, benchmark=OneRound(PAIRS, [8], timeout_seconds=0.1))
    assert statuses(stored, 0) == statuses(stored) == ["ok"]
    assert ranks.count(protocol.ReadState)


def test_a_reply_that_comes_as_the_deadline_fires_is_taken():
    def answer_when_asked(ranks, rank, command):
        if isinstance(command, protocol.Measure):
            ranks.unanswered = command
            return True
        if isinstance(command, protocol.ReadState):
            if rank == 0:
                InstantRanks.hear(ranks, 0, ranks.unanswered)
            return not ranks.send(rank, protocol.WorkerState(idle_seconds=1000))

    stored, _ = run(answer_when_asked, [[0, 1]], timeout_seconds=0.01)
    assert (statuses(stored, 0), stored.info.exit_code) == (["ok"] * 3, 0)


def test_replies_all_around_the_deadline_fail_no_group_that_makes_progress():
    chance = random.Random(0)

    def dawdle(ranks, rank, command):
        if isinstance(command, protocol.Measure | protocol.Proceed):
            delay = chance.uniform(0.003, 0.007)
            return asyncio.get_running_loop().call_later(delay, InstantRanks.hear, ranks, rank, command)

    stored, ranks = run(dawdle, sizes=range(8, 328, 8), timeout_seconds=0.005)
    assert [row.status for row in stored.measurements] == ["ok"] * 80
    assert ranks.count(protocol.ReadState)


def test_wrong_data_is_told_by_each_rank_and_spares_the_workers():
    def spoil(ranks, rank, command):
        if measuring(rank, command):
            row = command.case.row("gloo", "pipelined")
            ranks.send(2, protocol.CheckFailed(row))
            ranks.send(3, protocol.CheckFailed(replace(row, status="wrong", reason="element 0", wrong_elements=4)))
            return True

    stored, ranks = run(spoil)
    assert statuses(stored) == ["ok", "wrong", "ok"]
    assert [row.reason for row in stored.measurements if row.reason] == [
        "4 wrong elements reached rank 3 on n0; on rank 3, element 0"
    ]
    assert set(ranks.count(protocol.OpenDevice).values()) == {1}


def test_a_rank_that_is_lost_between_two_cases_fails_each_later_one():
    def leave(ranks, rank, command):
        return measuring(rank, command) and not ranks.connections[3].close()

    stored, _ = run(leave)
    assert (statuses(stored, 0), statuses(stored)) == (["ok"] * 3, ["ok", "failed", "failed"])
    assert [each.rank for each in stored.info.seats if each.problem] == [3]


def test_a_worker_that_dies_as_its_group_closes_is_a_warning_in_an_audits_findings():
    def die(ranks, rank, command):
        return rank == 2 and isinstance(command, protocol.LeaveGroup) and not ranks.send(3, protocol.Died("crashed"))

    stored, _ = run(die, benchmark=OneRound(PAIRS, [8], stage="2 nodes"))
    (finding,) = stored.info.host_findings
    assert (finding.severity, finding.hosts, stored.info.exit_code) == ("warning", ["n0"], 0)
    assert "the worker of rank 3 on n0 crashed" in finding.message


@pytest.mark.parametrize("rank", [0, 3])
@pytest.mark.parametrize("moment", [protocol.OpenDevice, protocol.Measure, protocol.LeaveGroup, protocol.StopWorker])
def test_a_second_claim_on_a_rank_fails_the_run_however_late(rank, moment):
    welcomes = []

    async def claim(ranks, own_rank, command):
        heard = asyncio.Queue()
        await connect(ranks.address, handshake(rank, 4, "elsewhere", process="another"), heard.put_nowait)
        welcomes.append(await heard.get())
        InstantRanks.hear(ranks, own_rank, command)

    def intrude(ranks, own_rank, command):
        if own_rank == 0 and isinstance(command, moment) and not hasattr(ranks, "claim"):
            ranks.claim = asyncio.create_task(claim(ranks, own_rank, command))
            return True

    stored, _ = run(intrude)
    assert (stored.info.state, stored.info.exit_code) == ("aborted", 2)
    assert f"two processes claim to be rank {rank}, on n0 and on elsewhere" in stored.info.error
    assert [each.rejection for each in welcomes] == [stored.info.error]


@pytest.mark.parametrize(
    "garbage", [b"[1]\n", b'{"type": "Measured", "row": {"op": 7}}\n', b"\xff\n", b"[" * 10**5 + b"\n"]
)
def test_a_malformed_message_costs_only_its_sender(garbage):
    stored, _ = run(
        lambda ranks, rank, command: measuring(rank, command) and not ranks.connections[2].send_encoded(garbage)
    )
    assert (statuses(stored, 0), statuses(stored)) == (["ok"] * 3, ["ok", "failed", "failed"])
    assert stored.info.seats[2].problem.startswith("sent ")


@pytest.mark.parametrize(
    "place", [(OneRound, "report"), (coordinator, "calibrate"), (control_server.ControlServer, "losses")]
)
def test_an_error_while_concluding_is_stored_with_the_rows(place, monkeypatch):
    def broken(*_):
        raise ZeroDivisionError("a bug")

    monkeypatch.setattr(*place, broken)
    stored, _ = run()
    assert (stored.info.state, stored.info.error, stored.info.exit_code) == ("aborted", "a bug", 1)
    assert stored.info.finished
    assert len(stored.measurements) == 6


@pytest.mark.parametrize(("moment", "state"), [("plan", "aborted"), ("report", "complete")])
def test_rank_0_blames_itself_for_a_long_silence_only_while_it_measures(moment, state, monkeypatch):
    class Slow(OneRound):
        def plan(self, allocation):
            time.sleep(2.1 * (moment == "plan"))
            return super().plan(allocation)

        def report(self, run):
            return Report(0, lambda as_json: time.sleep(2.1 * (moment == "report")))

    monkeypatch.setattr(control_server, "KEEP_ALIVE_SECONDS", 0.01)
    stored, _ = run(benchmark=Slow(PAIRS, [8]), silence_seconds=2)
    assert (stored.info.state, "frozen" in (stored.info.error or "")) == (state, state == "aborted")
