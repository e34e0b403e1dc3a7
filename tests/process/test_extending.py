"""Each example of docs/extending.md, applied to a copy of the source."""

import re
import shutil
from pathlib import Path

import pytest

from support.commands import CHECKOUT, collbench, the_run

SECTIONS = dict(re.findall(r"^## A new (.*)\n((?:(?!## ).*\n)*)", (CHECKOUT / "docs/extending.md").read_text(), re.M))
# The line before which an example goes, in the class or function that it names.
PLACES = {"Measurement": "    round: Count", "record_timings": "    return time_us"}


def copy_of_the_package():
    package = shutil.copytree(CHECKOUT / "harness", Path("site/collbench").absolute())
    for folder in ("core", "backends", "launchers", "results"):
        shutil.copytree(CHECKOUT / folder, package / folder)
    return package


def apply(package, name, place, code):
    path = package / name.removeprefix("harness/")
    path.parent.mkdir(exist_ok=True)
    text = path.read_text() if path.exists() else ""
    path.write_text(text.replace(PLACES[place], f"    {code}{PLACES[place]}") if place else text + code)


@pytest.mark.parametrize(
    ("section", "sign"),
    [
        ("op", lambda row: row["op"] == "reduce_broadcast" and row["busbw_gb_per_s"] > 0),
        ("workload", lambda row: row["op"] == "copy" and row["busbw_gb_per_s"] is None),
        ("backend", lambda row: row["backend"] == "mylib"),
        ("MoE dispatcher", lambda row: row["backend"] == "allgather"),
        ("field of a measurement", lambda row: 0 < row["fastest_us"] <= min(row["rank_medians_us"]) + 0.001),
    ],
)
def test_an_example_touches_two_files_and_runs(section, sign):
    package = copy_of_the_package()
    edits = re.findall(r"```python\n# ([\w/.]+)(?:, in (\w+))?\n(.*?)```", SECTIONS[section], re.DOTALL)
    assert len(edits) == 2
    for edit in edits:
        apply(package, *edit)
    env = {"PYTHONPATH": package.parent, "CUDA_VISIBLE_DEVICES": ""}
    (arguments,) = re.findall(r"Try it with `collbench (.*)`", SECTIONS[section])
    rows = collbench(f"{arguments} --budget 0.01 --json", env=env).rows
    assert {(row["status"], row["wrong_elements"], sign(row)) for row in rows} == {("ok", 0, True)}
    assert rows[0]["op"] in collbench(f"show {the_run()}", env=env).stdout
    exported = collbench(f"export {the_run()} --format csv", env=env).stdout
    assert ("fastest_us" in exported) == ("fastest_us" in rows[0])
