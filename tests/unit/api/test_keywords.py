import re
import shlex
from datetime import timedelta
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

import collbench
from collbench.api.keywords import parsed, words_of
from collbench.cli.main import load_command
from collbench.core.naming import host_list, hosts_in
from collbench.launchers.identity import Identity
from collbench.launchers.rendezvous import beside_the_job, ports_of
from support.commands import CHECKOUT


def values_of(name, **keywords):
    with parsed(load_command(name), keywords) as values:
        return values


@pytest.mark.parametrize(
    ("name", "keywords", "line"),
    [
        ("run", {"op": ["all_gather", "reduce"], "max_bytes": 2**30}, "--op all_gather,reduce -e 1G"),
        ("run", {"op": "all_gather,reduce", "b": "1K", "e": 1e6}, "--op all_gather,reduce -b 1K -e 1000000"),
        ("run", {"sizes": np.array([8, 16]), "tp": np.int64(2)}, "--sizes 8,16 --tp 2"),
        ("run", {"sizes": range(8, 25, 8), "precision": 0.05}, "--sizes 8,16,24 --precision 5%"),
        ("run", {"in_place": True, "debug": False, "share_device": False}, "--in-place --no-share-device"),
        ("run", {"in_place": "false", "tp": None, "vary": {}}, ""),
        ("run", {"vary": {"NCCL_ALGO": ["ring", "tree"], "sms": 8}}, "--vary NCCL_ALGO=ring,tree --vary sms=8"),
        ("run", {"vary": "NCCL_ALGO=ring,tree"}, "--vary NCCL_ALGO=ring,tree"),
        ("run", {"out": Path("a b,c"), "label": "--help"}, "--out 'a b,c' --label=--help"),
        ("audit", {"link_rate": "400Gbit", "duration": timedelta(minutes=30)}, "--link-rate 400Gbit --duration 30m"),
        ("audit", {"timeout": 8, "setup_timeout": "1m"}, "--timeout 8 --setup-timeout 60"),
    ],
)
def test_keywords_mean_what_the_command_line_does(name, keywords, line):
    assert values_of(name, **keywords) == load_command(name).make_context(name, shlex.split(line)).params


@pytest.mark.parametrize("name", ["run", "audit", "judge"])
def test_every_long_option_is_a_keyword(name):
    command = load_command(name)
    for flag in (flag for option in command.params for flag in option.opts if flag.startswith("--")):
        assert words_of(command, {flag[2:].replace("-", "_"): True})[0].replace("_", "-") == flag.replace("_", "-")


def test_the_manuals_keywords_mean_its_command_lines():
    rows = re.findall(r"^\| `(\w+=.*)` \| `(--.*)` \|$", (CHECKOUT / "docs/python.md").read_text(), re.MULTILINE)
    names = {"timedelta": timedelta, "torch": SimpleNamespace(bfloat16="bfloat16")}
    assert rows
    for spellings, line in (row for row in rows if "RUN" not in row[1]):
        name = "audit" if "duration" in line else "run"
        typed = load_command(name).make_context(name, line.split()).params
        for spelling in spellings.split("` or `"):
            assert values_of(name, **eval(f"dict({spelling.replace('`', '')})", names)) == typed


def test_keywords_win_over_a_config_file():
    Path("job.toml").write_text("in-place = true\ntp = 2\npp = 4")
    values = values_of("run", config="job.toml", in_place=False, tp=8)
    assert (values["in_place"], values["tp"], values["pp"]) == (False, 8, 4)


@pytest.mark.parametrize(
    ("call", "keywords", "message"),
    [
        ("run_audit", {"linkrate": "400Gbit"}, "no option 'linkrate'; did you mean link_rate"),
        ("run_audit", {"timeout_seconds": None}, "did you mean timeout"),
        ("run_audit", {"qqq": 1}, "`collbench audit --help` lists them"),
        ("run_audit", {"link_rate": 400}, "link_rate: '400' is not a rate"),
        ("run_audit", {"timeout": float("nan")}, "timeout: 'nan' is not a number"),
        ("run_audit", {"exhaustive": "perhaps"}, "exhaustive takes True or False"),
        ("run_audit", {"retest": "absent"}, "absent is not a run"),
        ("run_sweep", {"tp": 2.5}, "tp: '2.5'"),
        ("run_sweep", {"sizes": []}, "sizes is empty"),
        ("run_sweep", {"sizes": iter([8, -1])}, "'-1' is not a size"),
        ("run_sweep", {"min_bytes": "2M", "max_bytes": "1M"}, "is above"),
        ("judge", {"run": "--help"}, "--help is not a run"),
    ],
)
def test_a_bad_keyword_is_refused_at_once(call, keywords, message):
    with pytest.raises(collbench.UsageError, match=message):
        getattr(collbench, call)(**keywords)


def test_a_list_of_hosts_unfolds_to_its_names():
    random = Random(0)
    shapes = ["gpu{}", "gpu{:03}", "r1n{}", "r2n{}-ib", "a.b-{}.c", "@ {}", "head"]
    for count in range(30):
        names = {random.choice(shapes).format(random.randrange(12)) for _ in range(count)}
        assert sorted(hosts_in(host_list(names))) == sorted(names)


def test_a_call_keeps_off_the_jobs_port_and_apart_from_other_jobs():
    def beside(port, launcher="environment", job="job"):
        return beside_the_job(Identity(launcher, 0, 2, "n0", job, master_host="n0", master_port=port), "run")

    assert not any(port in ports_of(beside(port).job) for port in range(20000, 30000))
    assert beside(29500).job != beside(29501).job
    # torchrun counts a restart only on the host where a rank failed.
    assert beside(29500, "torchrun", "none/0") == beside(29500, "torchrun", "none/1")
