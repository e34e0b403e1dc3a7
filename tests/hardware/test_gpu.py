"""On a real GPU, the most important first. With only one, the ranks share it. `make prove-gpu` reports on these.

Only child processes touch the GPU, so that a deadline can end any check.
"""

import asyncio
import json
import os
import shlex
import shutil
import signal
import sys
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

from collbench.core.ops import PLAIN_OPS
from collbench.runtime.mps import MpsDaemon
from collbench.workloads.moe import STEPS as MOE_STEPS
from support.commands import CHECKOUT, Launch, collbench, plain_ranks, the_run
from support.mps import mps_control
from support.records import outcomes
from support.simulated_peers import simulated_peers
from support.steps import write_model

pytestmark = pytest.mark.gpu

# Short, so that collbench names a hang before the check's deadline ends it.
TIMEOUTS = "--timeout 10 --setup-timeout 25"
SLOW_SWEEP = "run --ranks 2 -e 1K --precision 0.0001"

DEEPEP_MODES = [
    "--backend deepep-v2 --ranks 2 --sms 16",
    "--backend deepep-v2 --ranks 2 --sms 16 --kernel low-latency",
    "--backend deepep-v1 --ranks 2",
    "--backend deepep-v1 --ranks 1 --kernel low-latency",
]


class Machine:
    """Starts a check's commands, on the GPU or on its stand-in."""

    def __init__(self, rehearsal):
        self.rehearsal = rehearsal
        self.launches = []

    def program(self, *patches):
        if self.rehearsal:
            patches = ("rehearsal", *patches)
        imports = [*(f"support.{name}" for name in patches), "collbench.__main__"]
        return [sys.executable, *(["-c", f"import {', '.join(imports)}"] if patches else ["-m", "collbench"])]

    def arguments(self, arguments):
        """With the defaults first, so that a check's own options win."""
        command, _, options = arguments.partition(" ")
        return f"{command} {'' if self.rehearsal else TIMEOUTS} --json {options}"

    def size(self, real, rehearsed):
        """The stand-in moves its data on the CPU."""
        return rehearsed if self.rehearsal else real

    def start(self, arguments, patches=(), **env):
        self.launches.append(Launch(self.arguments(arguments), self.program(*patches), env))
        return self.launches[-1]

    def run(self, arguments, expect=0, **options):
        return finished(self.start(arguments, **options), expect)

    def start_as_hosts(self, hosts, ranks_on_each, arguments):
        """Ranks on one GPU that collbench and NCCL both take for several hosts."""

        def env(rank):
            return {"SLURMD_NODENAME": f"posed{rank // ranks_on_each}", "LOCAL_RANK": rank % ranks_on_each}

        arguments = self.arguments(f"{arguments} --share-device")
        # DeepEP between hosts needs RDMA.
        program = self.program("without_deepep")
        self.launches += (ranks := plain_ranks(hosts * ranks_on_each, arguments, program=program, env=env))
        return ranks

    def benchmark(self, script, arguments, **env):
        with shared_with_a_peer(self) as sharing:
            env |= sharing | {"COLLBENCH_COMMAND": shlex.join(self.program())}
            self.launches.append(Launch(arguments, [sys.executable, "-u", CHECKOUT / "benchmarks" / script], env))
            return finished(self.launches[-1]).stdout


def finished(launch, expect=0):
    launch.finish(expect, seconds=900)
    assert "Traceback" not in launch.stderr, launch.stderr
    return launch


@cache
def visible_gpus(rehearsal):
    if rehearsal:
        return ["0"]
    count = Launch("", [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]).finish().json
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (listed.split(",") if listed else list(map(str, range(count))))[:count]


@pytest.fixture
def gpu(request, monkeypatch, tmp_path_factory):
    """Prints each command with its figures, and leaves no process behind."""
    machine = Machine(request.config.option.rehearse)
    if machine.rehearsal:
        monkeypatch.setenv("PATH", str(mps_control(tmp_path_factory.mktemp("bin"))), prepend=os.pathsep)
        monkeypatch.setenv("SIMULATED_GPUS", "1")
        monkeypatch.setenv("SIMULATED_DEEPEP", "2.1.0")
    yield machine
    for launch in machine.launches:
        launch.kill()
    for launch in machine.launches:
        # Progress is of interest only where the command did not end well.
        said = [line for line in launch.stderr.splitlines() if not line.startswith("[") or launch.process.poll()]
        if said or launch is machine.launches[0]:
            print(f"$ {shlex.join(launch.process.args)}", *said[-40:], sep="\n")
        if not launch.stdout.startswith("{"):
            print(launch.stdout, end="")
    for folder in sorted(Path().glob("*/*/run.json")):
        shown = collbench(f"show {folder.parent}", None)
        print(shown.stdout + shown.stderr)


@pytest.fixture
def one_gpu(gpu, monkeypatch):
    """The last of several, which MPS gives another number."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_gpus(gpu.rehearsal)[-1])


@contextmanager
def shared_with_a_peer(gpu):
    """The variables under which both sides run. On one GPU, those of one MPS daemon."""
    if len(visible_gpus(gpu.rehearsal)) > 1 or "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        yield {}
        return
    daemon = MpsDaemon()
    if not (folder := asyncio.run(daemon.start())):
        pytest.skip("on one GPU a peer needs MPS, and nvidia-cuda-mps-control is absent or did not start")
    try:
        yield {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_VISIBLE_DEVICES": 0}
    finally:
        asyncio.run(daemon.stop())


@pytest.fixture
def peers(gpu, request, tmp_path_factory):
    """Gives the value of an option that names a peer."""

    def peer(option, stand_in):
        if gpu.rehearsal:
            return simulated_peers(tmp_path_factory.mktemp("peers")) / stand_in
        return request.config.getoption(option) or pytest.skip(f"no peer was given as {option}")

    return peer


def assert_ok(rows):
    assert rows
    assert not [(row["op"], row["size_bytes"], row["status"], row["reason"]) for row in rows if row["status"] != "ok"]


def test_run_on_nccl(gpu):
    run = gpu.run(f"run -b 8 -e {gpu.size('128M', '32K')} -f 16 --debug")
    assert_ok(run.rows)
    for row in run.rows:
        assert (row["backend"], row["timing"]) == ("nccl", "gated")
        assert row["time_us"] > 0 and row["sms"] >= 1
        assert row["algorithm"] and row["transports"]
    (host,) = run.json["hosts"].values()
    assert f"NCCL version {host['versions']['nccl']}" in (the_run() / "debug" / "rank0-nccl.log").read_text()
    assert list(the_run().glob("debug/*topo*.xml"))


def test_moe_on_nccl(gpu):
    shape = gpu.size("--tokens 128", "--tokens 4 --hidden 2048 --experts 4 --topk 2 --budget 0.01")
    rows = gpu.run(f"moe --ranks 2 --backend alltoall {shape} --dtype all --overlap").rows
    assert_ok(rows)
    assert all(row["sms"] and row["gemm_us"] and row["kernel_us"] for row in rows)


def test_doctor_finds_the_gpu_and_no_fault(gpu):
    (report,) = gpu.run("doctor", patches=["nvml_recorder"]).json["hosts"].values()
    print(*(f"{check['name']}: {check['status']}: {check['detail']}" for check in report["checks"]), sep="\n")
    answers = [json.loads(line) for line in Path("nvml.jsonl").read_text().splitlines()]
    assert any(each["call"] == "nvmlDeviceGetName" and "value" in each for each in answers)
    assert {check["name"]: check["status"] for check in report["checks"]}["GPU driver"] == "ok"


@pytest.mark.parametrize("mode", ["pipelined", "isolated", "graph"])
def test_every_op_runs_on_nccl(gpu, mode):
    rows = gpu.run(f"run --ranks 2 --op all -b 1K -e {gpu.size('16M', '1K')} -f 128 --budget 0.1 --mode {mode}").rows
    assert {row["op"] for row in rows} == set(PLAIN_OPS)
    assert_ok(rows)
    for row in rows:
        assert (row["backend"], row["timing"]) == ("nccl", "gated"), row["op"]
        assert row["sms"] >= 1, row["op"]
        assert row["transports"], row["op"]


@pytest.mark.parametrize(
    ("flags", "mode", "calls"),
    [("-n 20 -w 5", "pipelined", 20), ("-G 1 -c 0 -w 0", "graph", 20), ("-n 101 -G 1", "graph", 101)],
)
def test_nccl_tests_flags(gpu, flags, mode, calls):
    rows = gpu.run(f"run --ranks 2 -b 1K -e {gpu.size('16M', '1K')} -f 128 {flags}").rows
    assert_ok(rows)
    assert {(row["mode"], row["timed_calls"], row["timing"]) for row in rows} == {(mode, calls, "gated")}


def test_concurrent_groups(gpu):
    sizes = f"-b 1K -e {gpu.size('16M', '128K')} -f 128 --budget 0.1"
    rows = gpu.run(f"run --ranks 4 --share-device --tp 2 --group tp,dp --op all_reduce,alltoall {sizes}").rows
    assert_ok(rows)
    assert {tuple(row["ranks"]) for row in rows} == {(0, 1), (2, 3), (0, 2), (1, 3)}
    assert {row["concurrent_groups"] for row in rows} == {2}


@pytest.mark.deadline(90)
def test_an_audit_of_ranks_that_pose_as_hosts(gpu, one_gpu):
    first, *others = gpu.start_as_hosts(4, 2, f"audit --size {gpu.size('4M', '256K')}")
    verdict = finished(first, None).json
    assert {finished(rank, None).code for rank in others} == {first.code}
    rows = [row for row in collbench(f"show {the_run()} --json").rows if row["op"] not in MOE_STEPS]
    assert_ok(rows)
    assert {len(set(row["hosts"])) for row in rows} == {1, 2, 4}
    assert all("NET/Socket" in row["transports"] for row in rows if len(set(row["hosts"])) > 1)
    # A shared GPU is no evidence about a link, for or against.
    assert not [finding for finding in verdict["findings"] if finding["severity"] == "fault"]
    assert (verdict["verdict"], first.code) == ("inconclusive", 3)


@pytest.mark.parametrize(("blow", "status"), [("SIGKILL", "failed"), ("SIGSTOP", "timeout")])
def test_the_run_names_a_lost_worker_and_goes_on(gpu, blow, status):
    run = gpu.start(f"{SLOW_SWEEP} --timeout 5 --debug")
    run.await_text("[2/")
    run.worker(1).send_signal(signal.Signals[blow])
    (bad,) = (row for row in finished(run, 1).rows if row["status"] != "ok")
    assert (bad["status"], bad["suspects"]) == (status, [1])
    assert run.rows[-1]["status"] == "ok"


def test_a_command_killed_under_mps_leaves_nothing(gpu, one_gpu, tmp_path_factory):
    if not shutil.which("nvidia-cuda-mps-control") or "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        pytest.skip("collbench starts no MPS here: nvidia-cuda-mps-control is absent, or the site runs its own")
    # Not in the test's folder, whose path is too long for MPS's sockets.
    scratch = tmp_path_factory.mktemp("mps")
    run = gpu.start(f"{SLOW_SWEEP} --out killed", TMPDIR=scratch)
    run.await_text("[2/")
    assert list(scratch.glob("*/control"))
    run.process.kill()
    finished(run, -signal.SIGKILL)
    assert not list(scratch.glob("collbench-*"))
    assert len(collbench(f"show {the_run('killed')} --json").rows) >= 2
    (row,) = gpu.run("run -b 1K -e 1K").rows
    assert (row["status"], row["shared_device"]) == ("ok", True)


@pytest.mark.deadline(90)
@pytest.mark.parametrize("arguments", DEEPEP_MODES)
def test_deepep(gpu, arguments):
    shape = gpu.size("--tokens 128", "--tokens 4 --hidden 2048 --budget 0.01")
    rows = rows_of_deepep(gpu, f"{arguments} {shape}")
    assert_ok(rows)
    assert all(row["sms"] and row["kernel_us"] <= row["time_us"] * 1.1 for row in rows)


def rows_of_deepep(gpu, options):
    if not gpu.rehearsal and not find_spec("deep_ep"):
        pytest.skip("deep_ep is not installed")
    run = gpu.run(f"moe {options} --experts 32 --dtype all --setup-timeout 60", None, EP_DISABLE_GIN=1)
    if run.code == 2 and " has no " in run.stderr and "Buffer" in run.stderr:
        pytest.skip(run.stderr.strip())
    return finished(run).rows


def test_sms_follow_max_ctas(gpu):
    size = gpu.size("64M", "64K")
    rows = gpu.run(f"run --ranks 2 -b {size} -e {size} --vary NCCL_MAX_CTAS=1,2 --budget 0.1").rows
    assert_ok(rows)
    assert min(row["sms"] for row in rows if row["setting"]["NCCL_MAX_CTAS"] == "unset") > 2
    rows = [row for row in rows if row["setting"]["NCCL_MAX_CTAS"] != "unset"]
    assert {row["sms"] for row in rows} == {1, 2}
    for row in rows:
        assert row["sms"] == int(row["setting"]["NCCL_MAX_CTAS"])
        assert row["channels"] in (row["sms"], None)


@pytest.mark.deadline(180)
def test_beside_nccl_tests(gpu, peers):
    """The figures are for the report: no speed fails a test."""
    arguments = f"--peer {peers('--nccl-tests', '')} --mpirun '{peers('--mpirun', 'mpirun')}'"
    arguments += gpu.size(" --launches 3", " --launches 2 --largest 64 --largest-repeated 64")
    assert "of graph mode" in gpu.benchmark("nccl_tests.py", arguments)


@pytest.mark.deadline(150)
def test_beside_deepeps_own_test(gpu, peers):
    arguments = f"--peer {peers('--deepep-test', 'test_ep.py')} --ranks 2 --sms 8,16 --tokens {gpu.size(1024, 4)}"
    figures = gpu.benchmark("deepep.py", arguments, EP_DISABLE_GIN=1)
    assert "us against" in figures
    assert "not measured" not in figures


@pytest.mark.deadline(90)
def test_sizes_past_2_gib_and_past_memory(gpu):
    fits, too_large = gpu.run(f"run --ranks 2 -e 3T {gpu.size('-b 3G -f 1024', '-b 3K -f 1073741824')}").rows
    assert (fits["status"], too_large["status"]) == ("ok", "skipped")


def test_every_dtype_and_redop_is_right_or_skipped(gpu):
    cases = gpu.size("--dtype all -b 1M -e 1M", "--dtype bfloat16,int8 -b 1K -e 1K")  # gloo has no FP8
    rows = gpu.run(f"run --ranks 2 --redop all {cases} --budget 0.01").rows
    assert_ok([row for row in rows if "float8" not in row["dtype"] and row["redop"] != "avg"])


@pytest.mark.parametrize("setting", ["NCCL_ALGO=Ring,Tree,PAT", "sms=1,2", "buffers=plain,registered,symmetric"])
def test_a_varied_setting_runs_or_is_skipped(gpu, setting):
    size = gpu.size("16M", "16K")
    run = gpu.run(f"run --ranks 2 -b {size} -e {size} --budget 0.1 --vary {setting}")
    statuses = [row["status"] for row in run.rows]
    assert statuses[0] == "ok"
    assert set(statuses) <= {"ok", "skipped"}
    assert outcomes(run.json["variations"][0])["unset"] == "ok"
    assert not [text for text in run.json["warnings"] if "never reads" in text]


def test_a_misspelt_name_is_told_from_the_loaded_nccl(gpu):
    run = gpu.run("run --ranks 2 -b 1K -e 1K --budget 0.05 --vary NCCL_BUFSIZE=1048576")
    assert [text for text in run.json["warnings"] if text.endswith("Did you mean NCCL_BUFFSIZE?")]


def ran_as(rows):
    assert_ok(rows)
    return {row["size_bytes"]: (row["algorithm"], row["protocol"], row["channels"]) for row in rows}


@pytest.mark.deadline(90)
def test_nccl_takes_the_exported_recommendation(gpu):
    """Whether a value wins is the GPU's affair, so the run is told that it did."""
    size = gpu.size("1M", "1K")
    grid = "--vary NCCL_ALGO=Tree --vary NCCL_PROTO=Simple"
    run = gpu.run(f"run --ranks 2 -b {size} -e {size} --budget 0.05 {grid}")
    assert list(outcomes(run.json["variations"][0]).values()) == ["ok"] * 4
    won = with_winners(run, lambda row: "unset" not in row["setting"].values())
    print(collbench(f"export {won} --format nccl-conf --out nccl.conf").stdout + Path("nccl.conf").read_text())
    summed, sent = gpu.run(f"run --ranks 2 --op all_reduce,broadcast --sizes {size}", NCCL_CONF_FILE="nccl.conf").rows
    assert (summed["algorithm"], summed["protocol"], sent["status"]) == ("TREE", "SIMPLE", "ok")


@pytest.mark.deadline(90)
def test_nccls_tuner_picks_each_winner_and_leaves_the_rest_alone(gpu, peers):
    plugin = peers("--nccl-tuner", "libnccl-tuner-example.so")
    small, middle, large = gpu.size((2**16, 2**20, 2**24), (2**10, 2**13, 2**16))
    sweep = f"run --ranks 2 --sizes {small},{middle},{large} --budget 0.05"
    run = gpu.run(f"{sweep} --vary NCCL_ALGO=Tree --vary NCCL_PROTO=Simple")
    winners = {small: ("Tree", "Simple"), middle: ("Tree", "unset")}
    won = with_winners(run, lambda row: tuple(row["setting"].values()) == winners.get(row["size_bytes"]))
    print(collbench(f"export {won} --format nccl-tuner --out tuner.csv").stdout + Path("tuner.csv").read_text())
    expected = ran_as(
        [row for row in run.rows if tuple(row["setting"].values()) == winners.get(row["size_bytes"], ("unset",) * 2)]
    )
    assert expected[large][2] > 1
    assert ran_as(gpu.run(sweep, NCCL_TUNER_PLUGIN=plugin, NCCL_TUNER_CONFIG_FILE="tuner.csv").rows) == expected


def with_winners(run, wins):
    """A copy of the run in which these rows take 1 us, and all others 2."""
    folder = Path(shutil.copytree(run.json["path"], "won"))
    rows = [json.loads(line) for line in (folder / "measurements.jsonl").read_text().splitlines()]
    times = [dict.fromkeys(("time_us", "time_low_us", "time_high_us"), 2 - wins(row)) for row in rows]
    (folder / "measurements.jsonl").write_text(
        "".join(json.dumps(a | b) + "\n" for a, b in zip(rows, times, strict=True))
    )
    (folder / "run.json").write_text(
        json.dumps(json.loads((folder / "run.json").read_text()) | {"recommendation": None})
    )
    return folder


@pytest.mark.deadline(90)
def test_a_step_under_a_varied_setting(gpu):
    model = write_model(
        {"hidden_size": gpu.size(1024, 64), "intermediate_size": 128, "num_hidden_layers": 1}
        | {"num_attention_heads": 4, "vocab_size": 256}
    )
    run = gpu.run(f"step --ranks 2 --tp 2 --model {model} --seq-len 64 --budget 0.05 --vary NCCL_MAX_CTAS=1")
    assert_ok(run.rows)
    assert run.json["seconds"] > 0
    assert run.json["recommendation"]["message"].startswith(("Recommended: NCCL_MAX_CTAS=1", "Leave NCCL_MAX_CTAS"))


@pytest.mark.parametrize("mode", ["pipelined", "graph"])
def test_a_matrix_with_a_rank_that_sends_nothing(gpu, mode):
    size = gpu.size(2**22, 2**12)
    Path("matrix.txt").write_text(f"1024 {size}\n0 0\n")
    (row,) = gpu.run(f"run --ranks 2 --op alltoallv --matrix matrix.txt --budget 0.1 --mode {mode}").rows
    assert (row["status"], row["size_bytes"], row["wrong_elements"]) == ("ok", size + 1024, 0)


def test_doctor_asks_nccl_for_its_features(gpu):
    if not gpu.rehearsal and not find_spec("nccl"):
        pytest.skip("nccl4py is not installed")
    (report,) = gpu.run("doctor").json["hosts"].values()
    (check,) = (each for each in report["checks"] if each["name"] == "NCCL features")
    print(check)
    assert check["status"] in ("ok", "warning")
    assert {"GIN", "one-sided calls"} <= report["facts"].keys()


def assert_layer(rows, forms):
    assert_ok(rows)
    assert {row["shape"]["form"] for row in rows} == forms
    for row in rows:
        print(row["backend"], row["dtype"], row["shape"]["form"], row["timing"], row["relative_error"], row["emulated"])
        assert row["compute_us"] > 0 and row["fused_gain"] > 0 and row["relative_error"] > 0


@pytest.mark.deadline(90)
@pytest.mark.parametrize(
    ("real", "rehearsed"),
    [
        ("--tokens 1,2048 --experts 32", "--tokens 1,4 --hidden 256 --intermediate 64 --experts 8"),
        ("--tokens 64 --hidden 1024 --experts 8 --intermediate 100", "--tokens 4 --hidden 128 --intermediate 100"),
    ],
    ids=["grouped", "a GEMM for each expert"],
)
def test_a_layer_on_nccl(gpu, real, rehearsed):
    shape = gpu.size(f"{real} --budget 0.2", f"{rehearsed} --budget 0.01")
    assert_layer(gpu.run(f"moe --layer --ranks 2 --backend alltoall {shape} --dtype all").rows, {"unfused", "waves"})


@pytest.mark.deadline(90)
@pytest.mark.parametrize("arguments", DEEPEP_MODES)
def test_a_layer_on_deepep(gpu, arguments):
    shape = gpu.size("--tokens 128 --budget 0.2", "--tokens 4 --hidden 2048 --intermediate 16 --budget 0.01")
    assert_layer(rows_of_deepep(gpu, f"--layer {arguments} {shape}"), {"unfused"})
