"""Runs the checks of hardware/test_gpu.py against the clock, and writes one report. Other options go to pytest."""

import argparse
import os
import platform
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import pytest

from collbench.core.privacy import redact, storable

TESTS = Path(__file__).parent
CHECKS = TESTS / "hardware" / "test_gpu.py"
CHECK_SECONDS = 45  # unless a check has a `deadline` mark
# Kept back from the whole, for ending the last check's processes.
CLOSING_SECONDS = 15
# A CPU does the GPU's work in a rehearsal.
REHEARSAL_SLOWER_BY = 10
RAW_FILES = ("nvml.jsonl", "*/*/debug/*")
LONGEST_TEXT = 200_000
PACKAGES = re.compile(r"collbench|torch|deep.ep|cuda.bindings|nvidia.(nccl|nvshmem|ml.py).*")
HARDWARE_COMMANDS = ("nvidia-smi", "nvidia-smi topo -m", "nvidia-cuda-mps-control -v")
# Only the exports use these.
NOT_NEEDED = {"pandas", "prometheus-client", "pyarrow"}
REHEARSAL = "REHEARSAL ON A STAND-IN. NO GPU RAN, AND NO FIGURE HERE IS A MEASUREMENT."


@dataclass
class Check:
    outcome: str = "no time"
    note: str = "not started"
    seconds: float = 0
    failure: str = ""
    output: str = ""
    files: dict[str, str] = field(default_factory=dict)


class Proof:
    """A pytest plugin. It writes the report again at each step, so that even a killed run leaves one."""

    def __init__(self, path, seconds, rehearsal):
        self.path, self.rehearsal = path, rehearsal
        self.began = time.monotonic()
        self.ends = self.began + max(seconds - CLOSING_SECONDS, seconds / 2)
        self.checks, self.problems, self.machine = {}, [], {}

    @property
    def passed(self):
        outcomes = {check.outcome for check in self.checks.values()}
        return not self.problems and "passed" in outcomes and outcomes <= {"passed", "skipped"}

    def pytest_collectreport(self, report):
        if report.failed:
            self.problems.append(f"The checks cannot be loaded:\n\n{block(report.longreprtext)}")

    def pytest_collection_finish(self, session):
        self.checks = {item.name: Check() for item in session.items}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        check, began = self.checks[item.name], time.monotonic()
        if began < self.ends:
            check.outcome, check.note = "hung", "still running when this report was written"
        self.write()
        try:
            return (yield)
        finally:
            check.seconds = time.monotonic() - began

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item):
        mark = item.get_closest_marker("deadline")
        seconds = (mark.args[0] if mark else CHECK_SECONDS) * (REHEARSAL_SLOWER_BY if self.rehearsal else 1)
        left = self.ends - time.monotonic()
        self.expired = None

        def expire(*_):
            self.expired = ("no time", "cut short") if left < seconds else ("hung", f"ended after {seconds} s")
            pytest.fail(": ".join(self.expired))

        if left <= 0:
            self.expired = ("no time", "not started")
            pytest.skip("no time")
        signal.signal(signal.SIGALRM, expire)
        signal.setitimer(signal.ITIMER_REAL, min(seconds, left))
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report, check = (yield), self.checks[item.name]
        if report.when == "call" or not report.passed:
            signal.setitimer(signal.ITIMER_REAL, 0)
            note = report.longrepr[2].removeprefix("Skipped: ") if report.skipped else ""
            check.outcome, check.note = self.expired or (report.outcome, note)
            check.failure += report.longreprtext if report.failed else ""
        check.output = report.capstdout + report.capstderr
        if report.when == "teardown" and (folder := item.funcargs.get("tmp_path")):
            paths = [path for pattern in RAW_FILES for path in sorted(folder.glob(pattern))]
            check.files = {path.name: path.read_text(errors="replace") for path in paths}
        return report

    def summary(self):
        counts = Counter(check.outcome for check in self.checks.values())
        tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "no check ran"
        verdict = f"{'PASSED' if self.passed else 'NOT PASSED'}: {tally}, in {time.monotonic() - self.began:.0f} s."
        return f"{REHEARSAL} {verdict}" if self.rehearsal else verdict

    def write(self):
        parts = [
            f"# collbench {'rehearsal' if self.rehearsal else 'on a GPU'}",
            f"**{self.summary()}**",
            *self.problems,
        ]
        table = ["| Check | Outcome | Seconds | Note |", "|---|---|---|---|"]
        for name, check in self.checks.items():
            table.append(f"| {name} | {check.outcome} | {check.seconds:.1f} | {' '.join(check.note.split())} |")
        parts.append("\n".join(table))
        checks = self.checks.items()
        sections = {
            "Machine": self.machine,
            "Failures": {name: check.failure for name, check in checks},
            "Commands and figures": {name: check.output for name, check in checks},
            "Raw files": {f"{name}: {file}": text for name, check in checks for file, text in check.files.items()},
        }
        for title, texts in sections.items():
            if blocks := [f"### {name}\n\n{block(text)}" for name, text in texts.items() if text.strip()]:
                parts += [f"## {title}{' (REHEARSAL)' * self.rehearsal}", *blocks]
        self.path.write_text(redact("\n\n".join(parts), os.environ) + "\n", encoding="utf-8")

    def give_up(self):
        """For a process that the driver does not let die."""
        self.write()
        print(f"\n{self.summary()} See {self.path}", file=sys.__stderr__, flush=True)
        os._exit(1)


def block(text):
    text = redact(text, os.environ).strip("\n")
    if len(text) > LONGEST_TEXT:
        half = LONGEST_TEXT // 2
        text = f"{text[:half]}\n[{len(text) - LONGEST_TEXT} characters left out]\n{text[-half:]}"
    return f"````\n{text}\n````"


def missing_packages(installed):
    try:
        requirements = metadata.requires("collbench")
    except metadata.PackageNotFoundError:
        return ["collbench"]
    names = [re.match(r"[\w.-]+", each)[0] for each in requirements if ";" not in each]
    names += ["hypothesis", "psutil"]
    return [name for name in names if name.lower() not in installed.keys() | NOT_NEEDED]


def answer(command):
    try:
        done = subprocess.run(command.split(), capture_output=True, text=True, timeout=10, cwd=TESTS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return done.stdout + done.stderr


def describe_machine(installed):
    versions = [
        f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, commit {answer('git describe --always --dirty').strip()}",
        f"Python {platform.python_version()}, {platform.platform()}, {os.cpu_count()} CPUs",
        *(f"{name} {version}" for name, version in sorted(installed.items()) if PACKAGES.fullmatch(name)),
    ]
    return {
        "Versions": "\n".join(versions),
        "Settings": "\n".join(f"{name}={value}" for name, value in storable(os.environ).items()),
        **{command: answer(command) for command in HARDWARE_COMMANDS},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--report", type=Path, help="default: gpu-report.md, or gpu-rehearsal.md")
    parser.add_argument("--seconds", type=float, help="for the whole; default: 465, or ten times that in a rehearsal")
    parser.add_argument("--rehearse", action="store_true", help="run on the stand-in")
    parser.add_argument("--checks", type=Path, default=CHECKS, help="another file of checks")
    options, for_pytest = parser.parse_known_args()
    # With the install before it, 465 s stays under 8 minutes.
    seconds = options.seconds or 465 * (REHEARSAL_SLOWER_BY if options.rehearse else 1)
    path = options.report or Path("gpu-rehearsal.md" if options.rehearse else "gpu-report.md")
    proof = Proof(path.absolute(), seconds, options.rehearse)
    try:
        proof.write()
    except OSError as error:
        parser.error(f"cannot write the report: {error}")
    watchdog = threading.Timer(seconds, proof.give_up)
    watchdog.daemon = True
    watchdog.start()

    installed = {each.name.lower().replace("_", "-"): each.version for each in metadata.distributions() if each.name}
    proof.machine = describe_machine(installed)
    if missing := missing_packages(installed):
        proof.problems.append(
            f"{sys.executable} lacks {', '.join(missing)}. Install them, or put their wheels in WHEELS=DIR."
        )
    else:
        # A site's plugins could reorder the checks, or take the alarm signal.
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        mode = "--rehearse" if options.rehearse else "--require-hardware"
        # With -vv pytest shortens no value, which could leave half of a secret.
        fixed = [mode, "-vv", "--tb=short", "-pno:cacheprovider", f"-c{TESTS.parent / 'pyproject.toml'}"]
        code = pytest.main([str(options.checks), *fixed, *for_pytest], [proof])
        if code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            proof.problems.append(f"pytest ended with {code!r}.")
    proof.write()
    print(*proof.problems, f"{proof.summary()} See {path}", sep="\n")
    return int(not proof.passed)


if __name__ == "__main__":
    sys.exit(main())
