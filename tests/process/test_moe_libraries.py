"""Optional libraries in every state."""

import sys
from pathlib import Path

import pytest

from collbench.backends.catalog import DISPATCHERS
from collbench.runtime.libraries import probe_libraries
from support.commands import collbench

BUFFER = "class Buffer:\n    def __init__(self, group, explicitly_destroy=False): ...\n"
BROKEN = [
    ("assert False", "cannot be imported: AssertionError()"),
    ("raise SystemExit(3)", "cannot be imported: SystemExit(3)"),
    ("import os; os._exit(4)", "exited with status 4"),
    ("import time; time.sleep(600)", "took more than 2 s"),
]


def absence(name, backend, libraries):
    return DISPATCHERS[name].absence(backend, DISPATCHERS[name].installed(libraries))


def install(name, source):
    (folder := Path("site", name)).mkdir(parents=True)
    if source is not None:
        (folder / "__init__.py").write_text(source)
    return folder.parent.absolute()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "site/deep_ep is not DeepEP"),
        ("__version__ = '3.0'\nclass Buffer: ...", "is not DeepEP 1.2 or later"),
        (BUFFER, "states no version"),
        (f"{BUFFER}__version__ = object()", "states no version"),
        *BROKEN,
    ],
)
def test_an_odd_deep_ep_is_absent_with_its_reason(monkeypatch, source, message):
    monkeypatch.syspath_prepend(install("deep_ep", source))
    installed = probe_libraries(["deepep-v1"], 6 if "sleep" in (source or "") else 180)
    assert message in absence("deepep-v1", "nccl", installed)


def test_a_broken_torch_npu_leaves_deep_ep_alone(monkeypatch):
    install("torch_npu", "import os; os._exit(4)")
    install("deep_ep-1.2.1.dist-info", None)
    Path("site/deep_ep-1.2.1.dist-info/METADATA").write_text("Name: deep_ep\nVersion: 1.2.1+9af0e0d\n")
    monkeypatch.syspath_prepend(install("deep_ep", BUFFER))
    monkeypatch.delitem(sys.modules, "torch_npu", raising=False)
    installed = probe_libraries(DISPATCHERS, 180)
    assert (installed["deep_ep"].version, absence("deepep-v1", "nccl", installed)) == (
        "1.2.1+9af0e0d",
        None,
    )
    assert "exited with status 4" in absence("mc2", "hccl", installed)


@pytest.mark.parametrize("source", [BUFFER, "import os; os._exit(4)"])
def test_commands_on_gloo_go_on_beside_an_odd_deep_ep(monkeypatch, source):
    monkeypatch.setenv("PYTHONPATH", str(install("deep_ep", f"print('hello')\n{source}")), prepend=":")
    rows = collbench("moe --library gloo --tokens 4 --budget 0.01 --json").rows
    assert {(each["backend"], each["status"]) for each in rows} == {("alltoall", "ok")}
    assert collbench("audit --backend gloo --ranks 2 --size 1M --json", 3).json["rounds"]
