"""The runner of `make prove-gpu`, on checks that need no GPU."""

import json
import re
import sys
from pathlib import Path

import pytest

import prove_gpu
from support.commands import TESTS, Launch

CHECKS = """
import os, signal, time
import pytest

@pytest.fixture
def tidy():
    yield
    print("tidied after the hang")

def test_fails():
    assert not os.environ["HF_TOKEN"], "the library broke"

@pytest.mark.deadline(0.2)
def test_hangs(tidy):
    time.sleep(100)

def test_passes(tmp_path):
    print("7.0 us with", os.environ["HF_TOKEN"])
    (tmp_path / "nvml.jsonl").write_text("an answer")

def test_lacks_a_peer():
    pytest.skip("no peer")

@pytest.mark.deadline(100)
def test_slow():
    time.sleep(100)

def test_deaf():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    time.sleep(100)

def test_last():
    pass
"""
SECRET = "s3cret" * 500  # longer than pytest shows of a value


def prove(arguments, expect):
    Path("checks.py").write_text(CHECKS)
    program = [sys.executable, TESTS / "prove_gpu.py", "--checks", "checks.py", "-p", "conftest"]
    Launch(arguments, program, env={"HF_TOKEN": SECRET}).finish(expect, 60)
    (report,) = Path().glob("gpu-*.md")
    text = report.read_text()
    return text, {
        name: (outcome, note) for name, outcome, note in re.findall(r"\| test_(\w+) \| (.*) \| .* \| (.*) \|", text)
    }


def test_it_goes_on_after_a_failure_and_a_hang_and_keeps_no_secret():
    report, outcomes = prove("-k 'not slow and not deaf'", 1)
    assert outcomes == {
        "fails": ("failed", ""),
        "hangs": ("hung", "ended after 0.2 s"),
        "passes": ("passed", ""),
        "lacks_a_peer": ("skipped", "no peer"),
        "last": ("passed", ""),
    }
    for text in (
        "NOT PASSED",
        "the library broke",
        "tidied after",
        "7.0 us with <redacted>",
        "an answer",
        "\ntorch 2.",
    ):
        assert text in report
    assert "s3cret" not in report
    assert "REHEARSAL" not in report


@pytest.mark.parametrize(("check", "outcome"), [("slow", "no time"), ("deaf", "hung")])
def test_the_whole_ends_on_time_and_says_what_was_left(check, outcome):
    report, outcomes = prove(f"--seconds 8 -k 'passes or {check} or last'", 1)
    assert (outcomes[check][0], outcomes["last"]) == (outcome, ("no time", "not started"))
    assert "NOT PASSED" in report


def test_a_rehearsal_says_so():
    report, _ = prove("--rehearse -k 'passes or peer'", 0)
    assert "NO GPU RAN" in report.splitlines()[2]


def test_what_is_missing_is_named():
    missing = prove_gpu.missing_packages({"torch": "2.11.0", "click": "8.1"})
    assert {"ClusterShell", "msgspec", "psutil"} <= set(missing)
    assert not {"torch", "click", "pandas"} & set(missing)


def test_nvmls_structures_are_recorded():
    calls = """
import ctypes, pynvml
pynvml.nvmlDeviceGetPciInfo = lambda handle: pynvml.nvmlPciInfo_t(bus=6)
pynvml.nvmlDeviceGetGpuFabricInfoV = lambda handle, reference: setattr(reference._obj, "cliqueId", 7)
import support.nvml_recorder
pynvml.nvmlDeviceGetPciInfo(pynvml.c_nvmlDevice_t())
pynvml.nvmlDeviceGetGpuFabricInfoV(pynvml.c_nvmlDevice_t(), ctypes.byref(pynvml.c_nvmlGpuFabricInfoV_t()))
"""
    Launch("", [sys.executable, "-c", calls]).finish()
    place, fabric = map(json.loads, Path("nvml.jsonl").read_text().splitlines())
    assert (place["arguments"], place["value"]["bus"], fabric["arguments"][1]["cliqueId"]) == (["handle"], 6, 7)
