import csv
import io
import json
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families

import collbench
from collbench.core.records import Measurement
from support.histories import FIRST_NIGHT, store
from support.in_process import call, document
from support.logs import nccl_log
from support.records import row, verdict

HOSTILE = '=1+1 <img src=x> [a](b) "q" \\ | *b* &amp; www.example.com'
VERDICT = verdict({"kind": "node", "hosts": ["a"], "severity": "fault", "message": HOSTILE})


@pytest.fixture
def run():
    rows = [
        row(1024, 10.0, sms=4, setting={"NCCL_ALGO": "Ring"}, hosts=[HOSTILE]),
        row(2048, None, status="failed", reason=HOSTILE + "\n\0\x1b"),
        row(4096, None, status="skipped", reason="too large"),
    ]
    return store("h", 0, rows, verdict=VERDICT)


def exported(run, name):
    return call(f"export {run} --format {name}").stdout


def test_csv_has_every_field_leaves_nulls_empty_and_holds_no_formula(run):
    first, failed, _ = csv.DictReader(io.StringIO(exported(run, "csv")))
    assert list(first)[2:] == [field.name for field in fields(Measurement)]
    assert (first["time_us"], json.loads(first["hosts"]), failed["time_us"]) == ("10.0", [HOSTILE], "")
    assert failed["reason"].startswith("'=1+1")


def test_parquet_and_load_give_the_same_typed_frame(run):
    call(f"export {run} --out new/run.parquet")
    frame, stored = collbench.load(run), pd.read_parquet("new/run.parquet")
    assert list(frame.columns) == list(stored.columns)
    assert frame["time_us"].equals(stored["time_us"])
    assert (frame["sms"].tolist(), frame["started"][0].year) == ([4, pd.NA, pd.NA], FIRST_NIGHT.year)
    assert (list(frame["hosts"][0]), json.loads(frame["setting"][0])) == ([HOSTILE], {"NCCL_ALGO": "Ring"})


def test_load_reads_a_history_and_names_a_damaged_run(run):
    store("h", 1, [row()])
    damaged = store("h", 2, [])
    (damaged / "run.json").write_text("{")
    with pytest.warns(UserWarning, match=damaged.name):
        assert collbench.load("h").groupby("run").size().tolist() == [3, 1]


def test_junit_fails_on_a_failed_case_and_on_the_verdict(run):
    root = ElementTree.fromstring(exported(run, "junit").encode())
    assert (root.get("tests"), root.get("failures"), root.get("skipped")) == ("6", "3", "1")
    assert HOSTILE in [failure.get("message") for failure in root.iter("failure")]


def test_markdown_renders_users_text_as_text(run):
    html = MarkdownIt().enable("table").render(exported(run, "markdown"))
    page = ElementTree.fromstring(f"<body>{html}</body>")
    assert {element.tag for element in page.iter()}.isdisjoint({"img", "a", "em"})
    assert [cell.text for cell in page.iter("td")][:3] == ["1 KiB", HOSTILE, "10.00"]


def test_prometheus_has_base_units_no_null_and_all_that_grafana_asks_for(run):
    families = {family.name: family.samples for family in text_string_to_metric_families(exported(run, "prometheus"))}
    [time] = families["collbench_time_seconds"]
    assert (time.value, time.labels["hosts"]) == (pytest.approx(1e-5), HOSTILE)
    assert sorted(sample.value for sample in families["collbench_case_failed"]) == [0, 1]
    queries = " ".join(panel["targets"][0]["expr"] for panel in json.loads(exported(run, "grafana"))["panels"])
    assert set(re.findall(r"collbench_\w+", queries)) <= set(families)
    assert set(re.findall(r"(\w+)=~", queries)) <= set(time.labels)


def test_prometheus_never_repeats_a_label_set():
    lines = exported(store("h", 0, [row(time_us=10.0), row(time_us=20.0)]), "prometheus").splitlines()
    [line] = [line for line in lines if line.startswith("collbench_time_seconds")]
    assert float(line.split()[-1]) == pytest.approx(2e-5)


def test_the_nccl_tests_table_reads_back_as_it_was():
    first = document("import -", stdin=nccl_log("all_gather"))
    table = exported(first["path"], "nccl-tests")
    assert {len(line.split()) for line in table.splitlines() if line[:1] == " "} == {13}
    kept = ("op", "size_bytes", "in_place", "time_us", "busbw_gb_per_s", "hosts", "status")
    before, after = (
        [[row[name] for name in kept] for row in run["measurements"]]
        for run in (first, document("import -", stdin=table))
    )
    assert after == before


def test_the_nccl_tests_table_invents_no_half_and_no_good_ending(run):
    table = exported(run, "nccl-tests")
    [cells] = [line.split() for line in table.splitlines() if line[:1] == " "]
    assert (cells[5], cells[9:]) == ("10.00", ["N/A"] * 4)
    assert "Out of bounds" not in table.split("# Collective test starting")[-1]


def test_column_8_has_a_figure_that_was_measured_in_place_and_it_reads_back_once():
    table = exported(store("h", 0, [row(10**6, 100.0, in_place=True, wrong_elements=0)]), "nccl-tests")
    [cells] = [line.split() for line in table.splitlines() if line[:1] == " "]
    assert cells[7] == cells[11] == "10.00"
    assert "# Measured in place only" in table
    assert "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 10\n" in table
    assert [each["in_place"] for each in document("import -", stdin=table)["measurements"]] == [True]


def test_an_export_never_overwrites_the_run(run):
    assert "would be lost" in call(f"export {run} --out {run}/run.json", expect=2).stderr
    assert "names no format" in call(f"export {run} --out x.docx", expect=2).stderr
    assert not Path("x.docx").exists()


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("--help", "torch pandas numpy"),
        ("import log", "torch pandas"),
        ("export {run}", "torch pandas"),
        ("compare {run} {run}", "torch pandas"),
        ("regress h", "torch pandas"),
        ("dashboard h", "torch pandas"),
    ],
)
def test_reading_loads_no_heavy_library(run, arguments, unwanted):
    Path("log").write_text(nccl_log())
    command = [sys.executable, "-X", "importtime", "-m", "collbench", *arguments.format(run=run).split()]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert set(loaded).isdisjoint(unwanted.split())
