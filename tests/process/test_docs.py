"""Each page's commands run, in their order and in one folder. What needs a cluster or an accelerator is only parsed."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest

from collbench.cli.main import COMMANDS, load_command
from support.commands import DATA, PAGES, collbench, mpi_environment
from support.histories import store
from support.in_process import call
from support.logs import nccl_log
from support.nccl_traces import NcclJob
from support.records import row

_COMMAND = rf"collbench ((?:{'|'.join(COMMANDS)})\b[^`\n]*)"
# These need an accelerator, for their library or their size; or they would reach another machine.
_ELSEWHERE = re.compile(r"--backend (?!gloo|alltoall |mpi )|-e \d+G|-e 256M|-g \d|--model (?!.*--dry-run)|://|\$")
_ON_ACCELERATORS = ("amd.md", "ascend.md")
_LAUNCHES_RANKS = ("run", "moe", "step", "replay", "audit", "doctor", "nightly")
_GIVES_A_VERDICT = ("judge", "regress", "nightly")


def _nights(folder, *times_us):
    for night, time_us in enumerate(times_us, 1 - len(times_us)):
        store(folder, night, [row(size, time_us) for size in (2**20, 2**21, 2**22)])


def _logs(folder, *pairs):
    folder.mkdir()
    for pair in pairs:
        (folder / f"{pair}.log").write_text(nccl_log(hosts=pair))


def _traces(folder):
    NcclJob(2).run(lambda job: (job.compute(1000), job.collective("all_reduce", "default_pg", 2**18, 500))).write(
        folder
    )


def _varied(path):
    rows = [
        row(2**20, time_us, setting={"NCCL_ALGO": value}, algorithm="Tree", protocol="LL", round=number)
        for number in range(3)
        for value, time_us in (("Tree", 10), ("unset", 20))
    ]
    store("varied", 0, rows).rename(path)


def _audit(path):
    shutil.copytree(DATA / "runs/format-3-audit", path)


# What the reader is taken to have, by a word of the command or by page and word.
_GIVEN = {
    **dict.fromkeys(("RUN", "failed", "repaired"), _audit),
    ("tuning.md", "RUN"): _varied,
    "latest": lambda _: Path("collbench-runs").exists() or _audit("collbench-runs/audit"),
    "history": lambda path: _nights(path, *[100] * 10, *[150] * 3),
    "before": lambda path: _nights(path, 100),
    "after": lambda path: _nights(path, 150),
    "all_reduce.log": lambda path: path.write_text(nccl_log()),
    "table.log": lambda path: shutil.copy(DATA / "cases/table-good.log", path),
    "pairs": lambda path: _logs(path, "ab", "ac", "bc"),
    "nights": lambda path: _logs(path, "ab", "ac"),
    "traces": _traces,
}


def commands_of(page):
    """Each with what stands before it on its line: a launcher, a variable or a pipe."""
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text().replace("\\\n", " "), re.DOTALL)
    lines = re.findall(rf"^(.* )?{_COMMAND}", "".join(blocks), re.MULTILINE)
    return [(before.strip(), re.split(r"\s+[#>|&]", arguments)[0]) for before, arguments in lines]


def provide(page, words):
    text = page.read_text()
    for word in words:
        path = Path(word.split("/")[0])
        if path.exists() or re.search(rf"^collbench (run|import) .*--label {re.escape(word)}( |$)", text, re.MULTILINE):
            continue
        if path.suffix == ".toml":
            path.write_text(re.search(r"```toml\n(.*?)```", text, re.DOTALL)[1])
        elif make := _GIVEN.get((page.name, path.name), _GIVEN.get(path.name)):
            make(path)


def in_this_folder(word):
    if not word.startswith("/"):
        return word
    Path(f".{word}").parent.mkdir(parents=True, exist_ok=True)
    return f".{word}"


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=lambda page: page.name)
def test_a_pages_commands(page):
    for before, arguments in commands_of(page):
        name, *words = map(in_this_folder, shlex.split(re.sub(r"--accept \w+", "--accept all", arguments)))
        provide(page, words)
        line, command = shlex.join([name, *words]), load_command(name)
        expect = None if name in _GIVES_A_VERDICT else 0
        if before or _ELSEWHERE.search(arguments) or (page.name in _ON_ACCELERATORS and name in _LAUNCHES_RANKS):
            command.make_context(name, words)
        elif name in _LAUNCHES_RANKS and "--dry-run" not in words:
            quick = " --budget 0.01" * any("--budget" in option.opts for option in command.params)
            env = mpi_environment("mpich") if "mpi" in words else {}
            assert collbench(line + quick, expect, env=env).code != 2
        else:
            result = call(line, expect)
            assert result.exit_code != 2, result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_in_a_pages_text_have_their_options(page):
    for arguments in re.findall(rf"`{_COMMAND}`", page.read_text()):
        name, *words = arguments.split()
        command = load_command(name)
        flags = {
            flag for each in command.get_params(click.Context(command)) for flag in each.opts + each.secondary_opts
        }
        assert {word for word in words if word.startswith("--")} <= flags, arguments
