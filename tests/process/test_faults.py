"""Ranks that hang, crash or are killed, and runs that are interrupted."""

import os
import signal
import socket

import pytest

from support.commands import QUICK, Launch, collbench, plain_ranks, stand_in, stored_info

HOST = socket.gethostname()
TWO_GROUPS = f"run {QUICK} --ranks 4 --tp 2 --group tp -b 1K -e 4K --timeout 3 --setup-timeout 60 --json"
LONG = "run --backend gloo -e 512 --precision 0.0001 --timeout 3 --setup-timeout 60 --json"


def statuses(rows, group):
    return [row["status"] for row in rows if row["group_index"] == group]


@pytest.mark.parametrize(
    ("misdeed", "status", "words"),
    [("stall", "timeout", "never entered"), ("abort", "failed", "signal 6"), ("raise", "failed", "the library broke")],
)
def test_one_rank_is_named_and_the_run_goes_on(misdeed, status, words):
    rows = collbench(TWO_GROUPS, program=stand_in("sabotage"), env={"SABOTAGE": f"{misdeed},3,2048"}, expect=1).rows
    assert statuses(rows, 0) == ["ok"] * 3
    assert statuses(rows, 1) == ["ok", status, "ok"]
    (bad,) = (row for row in rows if row["status"] == status)
    assert f"rank 3 on {HOST}" in bad["reason"]
    assert words in bad["reason"]
    assert (bad["suspects"], bad["time_us"]) == ([3], None)
    if misdeed == "stall":
        assert (bad["never_entered"], bad["never_finished"]) == ([3], [2])
    assert [row["concurrent_groups"] for row in rows if row["group_index"] == 0] == [2, 1, 2]


def test_a_rank_that_waits_in_a_call_between_two_tasks_is_not_blamed():
    rows = collbench(f"{TWO_GROUPS} -e 1K", program=stand_in("sabotage"), env={"SABOTAGE": "wait,3"}, expect=1).rows
    assert [(row["status"], row["suspects"]) for row in rows] == [("timeout", []), ("ok", None)]


def test_a_group_that_keeps_failing_is_not_tried_at_every_size():
    rows = collbench(TWO_GROUPS, program=stand_in("sabotage"), env={"SABOTAGE": "abort,0"}, expect=1).rows
    assert statuses(rows, 0) == ["failed", "failed", "skipped"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, "failed"), (signal.SIGSTOP, "timeout")])
@pytest.mark.quick
def test_a_worker_that_is_signalled(number, status):
    run = Launch(f"{LONG} --ranks 3")
    run.await_text("[1/")
    run.worker(1).send_signal(number)
    (bad,) = (row for row in run.finish(1).rows if row["status"] != "ok")
    assert (bad["status"], bad["suspects"]) == (status, [1])
    assert f"rank 1 on {HOST}" in bad["reason"]
    assert run.rows[-1]["status"] == "ok"


@pytest.mark.parametrize(
    ("number", "rank", "send"),
    [(signal.SIGKILL, 3, os.kill), (signal.SIGSTOP, 2, os.kill), (signal.SIGSTOP, 3, os.killpg)],
)
def test_a_supervisor_that_is_signalled(number, rank, send):
    first, *others = ranks = plain_ranks(4, f"{LONG} --tp 2 --group tp")
    first.await_text("[1/")
    send(ranks[rank].process.pid, number)
    rows = first.finish(1).rows
    ranks[rank].kill()
    assert [each.finish(1).stdout for each in others if each is not ranks[rank]] == ["", ""]
    assert set(statuses(rows, 0)) == {"ok"}
    assert rows[-2]["suspects"] == [rank]
    assert f"rank {rank} on {HOST}" in rows[-2]["reason"]


def test_a_stopped_supervisor_whose_worker_goes_on_is_named_after_its_groups_cases():
    first, second = plain_ranks(2, LONG)
    first.await_text("[1/")
    second.process.send_signal(signal.SIGSTOP)
    run = first.finish(1).json
    second.kill()
    assert statuses(run["measurements"], 0) == ["ok"] * 7
    assert "stopped answering" in run["seats"][1]["problem"]
    assert f"rank 1 on {HOST} stopped answering" in first.stderr


def test_a_rank_that_never_joins():
    first, *others = plain_ranks(4, f"run {QUICK} -e 8 --tp 2 --group tp --setup-timeout 8 --json", only=[0, 1, 2])
    absent, present = first.finish(1).rows
    assert [rank.finish(1).stdout for rank in others] == ["", ""]
    assert (present["status"], absent["status"], absent["never_entered"]) == ("ok", "failed", [3])
    assert "rank 3 never joined" in absent["reason"]


def test_a_slurm_host_from_which_no_rank_came_is_named():
    step = {"SLURM_STEP_NODELIST": "n[1-2]", "SLURM_STEP_NUM_TASKS": 2, "SLURM_PROCID": 0, "SLURMD_NODENAME": "n1"}
    run = collbench(f"run {QUICK} -e 8 --setup-timeout 2 --json", env=step | {"MASTER_ADDR": "127.0.0.1"}, expect=1)
    assert "rank 1 on n2 never joined" in run.rows[0]["reason"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_others_exit_when_rank_0_is_lost(number):
    first, second = plain_ranks(2, LONG)
    first.await_text("[1/")
    first.process.send_signal(number)
    assert "rank 0" in second.finish(1).stderr
    first.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_an_interrupt_keeps_what_was_measured(number, send, tmp_path):
    (tmp_path / "scratch").mkdir()
    run = Launch(LONG, env={"TMPDIR": tmp_path / "scratch"})
    run.await_text("[2/")
    send(run.process.pid, number)
    assert 2 <= len(run.finish(128 + number).rows) < 7
    assert {row["status"] for row in run.rows} == {"ok"}
    assert (stored_info()["state"], stored_info()["exit_code"]) == ("interrupted", 128 + number)
    assert "Traceback" not in run.stderr
    assert not list((tmp_path / "scratch").iterdir())


def test_an_interrupt_of_any_rank_ends_all():
    first, second = plain_ranks(2, LONG)
    first.await_text("[1/")
    second.process.terminate()
    assert first.finish(143).rows
    second.finish(143)
