"""Tab, pressed in a real bash that was set up as the manual says."""

import os
import pty
import re
import select
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import CHECKOUT
from support.histories import store
from support.records import row

# What is typed before Tab, and what the line then holds.
LINES = {
    "dash": "dashboard ",
    "run --dty": "run --dtype ",
    "run --op all_reduce,sendr": "run --op all_reduce,sendrecv ",
    "run --op=all_reduce,broad": "run --op=all_reduce,broadcast ",
    "run --dtype bfl": "run --dtype bfloat16 ",
    "run --group tp,ed": "run --group tp,edp ",
    "layout --preset torch": "layout --preset torchtitan ",
    "step --model llama3-7": "step --model llama3-70b ",
    "step --model conf": "step --model config.json ",
    "export latest --format parq": "export latest --format parquet ",
    "show lat": "show latest ",
    "show bef": "show before ",
    "show hist": "show history/",
    "show history/acc": "show history/accepted ",
    "show history/ren": "show history/renamed/",
    "run --out history --baseline acc": "run --out history --baseline accepted ",
    "list --label bef": "list --label before ",
    "show odd": "show odd",
}


@pytest.fixture
def bash():
    (setup,) = re.findall(r"^eval .*bash_source.*$", (CHECKOUT / "docs/runs.md").read_text(), re.MULTILINE)
    # Ctrl-T prints the line as it stands, and clears it.
    Path("rc").write_text(f"""{setup}\nbind -x '"\\C-t": echo "<<$READLINE_LINE>>"; READLINE_LINE='\nPS1=ready\n""")
    ours, theirs = pty.openpty()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "TERM": "dumb", "HOME": str(Path.cwd())}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shell = subprocess.Popen(["bash", "--rcfile", "rc", "-i"], env=environment, start_new_session=True, **streams)

    def type_until(keys, pattern):
        os.write(ours, keys.encode())
        seen = ""
        while not (match := re.search(pattern, seen, re.DOTALL)):
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096).decode()
        assert "Traceback" not in seen
        return match

    try:
        type_until("", "ready")
        yield type_until
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)


def test_tab_completes_commands_options_and_values(bash):
    store("collbench-runs", 1, [row()], label="before")
    store("collbench-runs", 2, [row()], label="odd; name")
    store("history", 1, [row()], label="accepted").rename("history/renamed")
    Path("config.json").touch()
    assert {typed: bash(f"collbench {typed}\t\x14", "<<collbench (.*)>>.*ready")[1] for typed in LINES} == LINES
