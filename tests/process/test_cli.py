import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.commands import CHECKOUT, DATA, QUICK, Launch, collbench, stored_info


def heavy_imports(arguments):
    run = Launch(arguments, program=[sys.executable, "-X", "importtime", "-m", "collbench"]).finish(None)
    return run, {line.split("|")[-1].strip() for line in run.stderr.splitlines()} & {"torch", "pandas", "numpy"}


@pytest.mark.quick
def test_help_loads_nothing_heavy():
    run, loaded = heavy_imports("--help")
    assert (run.code, loaded) == (0, set())


@pytest.mark.parametrize("arguments", ["layout --world 4", f"show {DATA}/runs/format-1", "run --help"])
def test_commands_that_measure_nothing_load_no_torch(arguments):
    run, loaded = heavy_imports(arguments)
    assert run.code == 0
    assert "torch" not in loaded


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--op allreduce,sing", "'sing' is not one of"),
        ("-b 8X", "not a size"),
        ("-b 1M -e 1K", "is above"),
        ("-f 0", "--factor"),
        ("--dtype float128", "float128"),
        ("--precision nan", "not a number from"),
        ("--precision 1", "may end in %"),
        ("--timeout -1", "--timeout"),
        ("--skew 2", "--skew"),
        ("--ranks 0", "--ranks"),
        ("--ranks 1", "world of 1"),
        ("--ranks 4 --tp 3", "does not divide"),
        ("--ranks 4 --group tp", "nothing to measure"),
        ("--ranks 2 --op gather --root 2", "--root 2 is outside"),
        ("--ranks 4 --tp 2 --formula tp", "not one-to-one"),
        ("--ranks 2 --backend gloo --mode graph", "nothing to capture"),
        ("--ranks 4 --op alltoall -e 32", "at least 64 bytes"),
        ("--config absent.toml", "cannot read absent.toml"),
    ],
)
def test_a_bad_option_exits_2_before_anything_starts(arguments, message):
    run, loaded = heavy_imports(f"run {arguments}")
    assert (run.code, run.stdout) == (2, "")
    assert message in run.stderr
    assert "Traceback" not in run.stderr
    assert "torch" not in loaded
    assert not list(Path().iterdir())


@pytest.mark.quick
def test_run_takes_any_option_from_a_config_file():
    Path("job.toml").write_text(
        '[run]\nop = ["reduce", "gather"]\nb = "1K"\nmax_bytes = 1024\nin-place = true\nout = "x"'
    )
    run = collbench(f"run {QUICK} --config job.toml --json")
    assert [(row["op"], row["size_bytes"], row["in_place"]) for row in run.rows] == [
        ("reduce", 1024, True),
        ("gather", 1024, True),
    ]
    assert Path(run.json["path"]).parent.name == "x"
    assert collbench(f"show {run.json['path']} --json").json == run.json


def test_a_terminal_gets_a_bar_and_a_log_plain_lines():
    ours, theirs = pty.openpty()
    run = Launch(f"run {QUICK} -e 16", stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert "busbw" in run.finish().stdout
    assert "━" in shown.decode()
    logged = collbench(f"run {QUICK} -e 16")
    assert logged.stderr.startswith("[1/2] world all_reduce 8 B: ")
    assert "\x1b" not in logged.stderr + logged.stdout


def test_a_wheel_holds_one_name_and_every_module(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    folders = ["harness", "launchers", "backends", "results", "core"]
    subprocess.run(["cp", "-r", *folders, "pyproject.toml", "README.md", source], cwd=CHECKOUT, check=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", "site", source], check=True)
    assert {path.name for path in Path("site").iterdir() if "dist-info" not in path.name} == {"bin", "collbench"}
    modules = sum(len(list((CHECKOUT / folder).rglob("*.py"))) for folder in folders)
    assert len(list(Path("site/collbench").rglob("*.py"))) == modules
    assert collbench(f"run {QUICK} -e 8 --json", env={"PYTHONPATH": tmp_path / "site"}).rows[0]["status"] == "ok"


def test_a_reader_that_leaves_early_harms_nothing():
    run = Launch(f"run {QUICK} -e 16", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    run.process.stdout.close()
    run.finish(seconds=60)
    assert stored_info()["state"] == "complete"


def test_a_layout_that_needs_more_ranks_says_how_to_start_them():
    assert "--ranks says how many" in collbench("run --backend gloo --tp 2 --pp 2", 2).stderr


def test_one_node_of_cpus_is_not_sent_to_a_reference_that_cannot_settle_it():
    (doubt,) = collbench("audit --backend gloo --json", 3).json["doubts"]
    assert "not judged on CPUs" in doubt


@pytest.mark.quick
def test_group_all_passes_over_axes_of_one_rank():
    rows = collbench(f"run {QUICK} --ranks 2 --tp 2 --group all -e 8 --json").rows
    assert [(row["group"], row["status"]) for row in rows] == [("world", "ok"), ("tp", "ok")]
