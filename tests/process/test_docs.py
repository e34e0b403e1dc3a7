"""The manual's commands run."""

import re
import shlex

import click
import pytest

from collbench.cli.main import load_command
from support.commands import PAGES, collbench

COMMANDS = sorted(
    {
        (match[1] or "", re.split(r"\s+[#>|]", match[2])[0].strip())
        for page in PAGES
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
        for match in re.finditer(r"^(.* )?collbench (\w.*)$", block.replace("\\\n", " "), re.MULTILINE)
    }
)
# These need an accelerator, for their library or their size.
_ELSEWHERE = re.compile(r"--backend (?!gloo|alltoall)|-e 256M")


@pytest.mark.parametrize(("launcher", "arguments"), COMMANDS)
def test_a_command_runs_or_at_least_has_these_options(launcher, arguments):
    name, *words = shlex.split(arguments)
    if name in ("run", "moe", "layout", "doctor") and not launcher and not _ELSEWHERE.search(arguments):
        quick = " --budget 0.01" if name in ("run", "moe") else ""
        assert collbench(arguments + quick).stdout
    else:
        command = load_command(name)
        command.make_parser(click.Context(command)).parse_args(words)
        flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= flags
