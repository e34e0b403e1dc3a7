"""Times the commands that need no hardware, at their usual size and at ten times that, and `regress` beside Otava.

    python benchmarks/history.py [--otava PYTHON] [PART...]

PYTHON is the interpreter of an environment in which apache-otava is installed. The parts are layout, run, logs,
debug, year, decade, accuracy, rough and otava; all by default. `decade` needs 11 GB of scratch space.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from commands import COLLBENCH

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from collbench.core.terminal import print_table
from collbench.results.history.digest import CACHE_FOLDER
from collbench.results.history.slowdowns import find_slowdowns
from support.histories import in_memory, noisy_times, rough_times, rows_of, series_of, store
from support.logs import debug_line, nccl_log

Table = list[dict[str, str]]
LOAD = [sys.executable, "-c", "import sys, collbench; collbench.load(sys.argv[1])"]
YEAR, SERIES, STEP = 365, 2000, 1.05
# Prints the seconds of the analysis alone, which favours Otava: regress is timed from start to exit.
# Then each series' changes for the worse.
OTAVA = """
import json, sys, time
from otava.series import Metric, Series
data = json.load(sys.stdin)
began = time.perf_counter()
series = Series("all", None, list(range(len(data["0"]))), {name: Metric(direction=-1) for name in data}, data, {})
found = series.analyze().change_points
worse = [[int(name), int(point.index)] for name in found for point in found[name] if point.forward_change_percent() > 0]
print(json.dumps([time.perf_counter() - began, worse]))
"""
# A child inherits its parent's peak memory, so each command is started from a small process.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, code)
"""


def timed(work: str, size: str, *command: object) -> dict[str, str]:
    output = subprocess.check_output([sys.executable, "-c", MEASURE, *map(str, command)], text=True)
    seconds, kilobytes, code = output.split()
    if code not in ("0", "1", "3"):
        raise SystemExit(f"{work} ended with {code}")
    return {"work": work, "size": size, "seconds": f"{float(seconds):.2f}", "peak MB": f"{int(kilobytes) / 1e3:.0f}"}


def layouts() -> Table:
    sizes = ["--tp", 8, "--pp", 16, "--ep", 64, "--gpus-per-node", 8]
    return [
        timed("layout", f"{world:,} ranks", *COLLBENCH, "layout", "--world", world, *sizes) for world in (2**17, 2**20)
    ]


def one_run() -> Table:
    table = []
    for rows in (200, 2000):
        a, b = (store(f"{rows}-{side}", 0, rows_of(times)) for side, times in enumerate(noisy_times(0, 2, rows)))
        commands = [["show", a], ["compare", a, b], ["dashboard", a, "--out", "page.html"]]
        table += [timed(command[0], f"{rows:,} rows", *COLLBENCH, *command) for command in commands]
        for name in ("csv", "parquet", "prometheus"):
            table.append(timed(f"export {name}", f"{rows:,} rows", *COLLBENCH, "export", a, "--format", name))
        table.append(timed("collbench.load", f"{rows:,} rows", *LOAD, a))
    return table


def many_logs() -> Table:
    table, sizes = [], [2**power for power in range(25, 35)]
    for count in (1000, 10_000):
        (folder := Path(f"logs-{count}")).mkdir()
        for index in range(count):
            hosts = (f"a{index // 100}", f"b{index % 100}")
            (folder / f"{index}.log").write_text(
                "".join(nccl_log(op, hosts, 8, sizes) for op in ("alltoall", "sendrecv"))
            )
        table.append(timed("import", f"{count:,} logs of pairs", *COLLBENCH, "import", folder))
    return table


def debug_log() -> Table:
    table, (head, tail) = [], nccl_log().split("#\n#  ")
    for megabytes in (100, 1000):
        with Path("debug.log").open("w") as file:
            file.writelines([head, *[debug_line() * (10**6 // len(debug_line()))] * megabytes, "#\n#  ", tail])
        table.append(timed("import", f"a debug log of {megabytes:,} MB", *COLLBENCH, "import", "debug.log"))
    return table


def stepped_times(nights: int, series: int) -> tuple[np.ndarray, dict[int, int]]:
    """One series in twenty takes a step. Also gives the night of each."""
    times = noisy_times(0, nights, series, outliers=0.001)
    starts = {index: int(np.random.default_rng(index).integers(20, nights - 2)) for index in range(0, series, 20)}
    for index, start in starts.items():
        times[start:, index] *= STEP
    return times, starts


def store_history(times: np.ndarray) -> None:
    for night, own in enumerate(times):
        store("history", night, rows_of(own), nccl=f"2.{night // 100}")


def check_twice(size: str) -> Table:
    """With no cache, and then as every night: with one run that is not yet in it."""
    first = timed("regress, no cache", size, *COLLBENCH, "regress", "history")
    max(Path("history", CACHE_FOLDER).iterdir()).unlink()
    return [first, timed("regress", size, *COLLBENCH, "regress", "history")]


def years(count: int) -> Table:
    store_history(stepped_times(count * YEAR, SERIES)[0])
    size = f"{count * YEAR:,} runs of {SERIES:,} rows"
    table = check_twice(size)
    for work in ("dashboard, no cache", "dashboard"):
        table.append(timed(work, size, *COLLBENCH, "dashboard", "history", "--out", "page.html"))
    table[-1] |= {"page MB": f"{Path('page.html').stat().st_size / 1e6:.1f}", "usable after s": page_seconds()}
    return table


def page_seconds() -> str:
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        return "chromium is absent"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.goto(Path("page.html").absolute().as_uri())
        page.wait_for_selector("main[aria-busy=false]")
        return f"{page.evaluate('performance.now()') / 1e3:.2f}"


def confirmed_steps(times: np.ndarray) -> list[tuple[int, int]]:
    return [(series_of(each), each.first_run) for each in find_slowdowns(in_memory(times), 0.02)[0] if each.confirmed]


def accuracy() -> Table:
    table, stepped, checks = [], range(0, 1000, 20), 1000
    for outliers in (0, 0.001):
        found = 0
        for seed, start in enumerate(starts := list(range(15, 28)) * 10):
            times = noisy_times(seed, start + 3, 1000, outliers)
            times[start:, stepped] *= STEP
            found += sum(index in stepped and abs(night - start) <= 1 for index, night in confirmed_steps(times))
        false = sum(bool(confirmed_steps(noisy_times(seed, 30 - seed % 26, 1000, outliers))) for seed in range(checks))
        steps = len(starts) * len(stepped)
        table.append(
            {
                "outliers": f"{outliers:.1%}",
                "steps found in 3 nights": f"{found / steps:.2%} of {steps:,}",
                "checks with a false alarm": f"{false} of {checks:,}",
            }
        )
    return table


def rough(checks: int) -> Table:
    """Histories of 14 to 60 nights, as they are and with a 10% step over three sizes of each sweep for 3 nights."""
    failed = unconfirmed = found = 0
    for seed in range(20_000, 20_000 + checks):  # far from those of the tests
        times, hosts = rough_times(seed, 14 + seed % 47, 1000)
        healthy = find_slowdowns(in_memory(times, hosts), 0.02)[0]
        failed += any(each.confirmed for each in healthy)
        unconfirmed += any(not each.confirmed and not each.warning for each in healthy)
        if seed % 5 == 0:
            stepped = {start + offset for start in range(seed % 23, 1000, 25) for offset in range(3)}
            times[-3:, sorted(stepped)] *= 1.1
            slow = find_slowdowns(in_memory(times, hosts), 0.02)[0]
            found += len({each.sweep for each in slow if each.confirmed and series_of(each) in stepped})
    steps = 40 * len(range(0, checks, 5))
    rates = {"checks that fail": failed, "checks unconfirmed": unconfirmed}
    row = {name: f"{count} of {checks:,}" for name, count in rates.items()}
    return [row | {"steps found in 3 nights": f"{found:,} of {steps:,}"}]


def beside_otava(python: str | None, series: int) -> Table:
    if not python or not shutil.which(python):
        return [{"tool": "Apache Otava is absent: give the Python that has it with --otava"}]
    times, starts = stepped_times(YEAR, series)
    store_history(times)
    ours, cached = check_twice("")
    data = json.dumps({str(index): column.tolist() for index, column in enumerate(times.T)})
    seconds, theirs = json.loads(subprocess.check_output([python, "-c", OTAVA], input=data, text=True))
    table = []
    found = confirmed_steps(times)
    timings = [(each["work"], float(each["seconds"]), found) for each in (ours, cached)]
    for tool, took, steps in (*timings, ("Otava", seconds, theirs)):
        right = {index for index, night in steps if index in starts and abs(night - starts[index]) <= 1}
        line = {"tool": tool, "series": f"{series:,}", "seconds": f"{took:.2f}"}
        line["ratio"] = f"{took / float(ours['seconds']):.1f}"
        table.append(
            line | {"missed": f"{len(starts) - len(right)} of {len(starts)}", "false": str(len(steps) - len(right))}
        )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--otava", metavar="PYTHON", type=os.path.abspath)
    parser.add_argument("--otava-series", type=int, default=SERIES, metavar="N", help="series in that comparison")
    parser.add_argument("--checks", type=int, default=1000, metavar="N", help="histories in the part `rough`")
    given = parser.parse_args()
    parts: dict[str, Callable[[], Table]] = {
        "layout": layouts,
        "run": one_run,
        "logs": many_logs,
        "debug": debug_log,
        "year": lambda: years(1),
        "decade": lambda: years(10),
        "accuracy": accuracy,
        "rough": lambda: rough(given.checks),
        "otava": lambda: beside_otava(given.otava, given.otava_series),
    }
    if unknown := set(given.parts) - set(parts):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    for name in given.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            print_table(parts[name](), left=("work", "size", "tool"))
            print()


if __name__ == "__main__":
    main()
