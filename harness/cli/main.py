"""The `collbench` command."""

import difflib
import importlib
import io
import sys
from typing import Any

import click
from click.shell_completion import BashComplete, CompletionItem, add_completion_class

from collbench import __version__
from collbench.cli.help import write_examples
from collbench.core.errors import CollbenchError

# Each has a module of its name, which is loaded only when the command is called.
_SECTIONS = {
    "Measure": {
        "run": "Sweep collectives over the world or over a layout's groups.",
        "moe": "Measure MoE dispatch and combine: DeepEP, MC2 or all-to-all.",
        "step": "Measure a training step's communication, or rank its layouts.",
        "replay": "Say from a job's traces whether a rank or the network slows it.",
        "layout": "Print a layout's groups and where they fall; needs no hardware.",
    },
    "Accept a cluster": {
        "audit": "Accept or reject a cluster, and name what to fix.",
        "doctor": "Check the hosts, without measuring.",
        "judge": "Give the verdict on a stored or imported run; needs no hardware.",
    },
    "Read stored runs": {
        "list": "List the stored runs.",
        "show": "Print a stored run.",
        "export": "Write a run as CSV, JUnit, nccl-tests' table or another format.",
        "import": "Turn a log of nccl-tests, rccl-tests or hccl_test into a run.",
    },
    "Watch for changes": {
        "compare": "Say what is faster, slower or the same between two runs.",
        "regress": "Find and date the regressions in a history of runs.",
        "nightly": "Sweep into a history, check it, and rebuild its page.",
        "dashboard": "Draw a run or a history as one HTML file.",
    },
}
COMMANDS = {name: text for commands in _SECTIONS.values() for name, text in commands.items()}
_EXAMPLES = ("collbench run --op all_reduce -b 8 -e 64M", "collbench show latest", "collbench audit --help")


def load_command(name: str) -> click.Command:
    command: click.Command = importlib.import_module(f"collbench.cli.{name}").command
    return command


@add_completion_class
class _Bash(BashComplete):
    def get_completion_args(self) -> tuple[list[str], str]:
        """bash splits --op=all into three words, and click would take the second for the value."""
        words, incomplete = super().get_completion_args()
        return [word for word in words if word != "="], incomplete


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name) if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not (args[0] in COMMANDS or args[0].startswith("-") or ctx.resilient_parsing):
            near = " or ".join(map(repr, difflib.get_close_matches(args[0].lower(), COMMANDS, 2)))
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {near}?" if near else ""))
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """click's own would load every command."""
        names = [CompletionItem(name, help=text) for name, text in COMMANDS.items() if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])
        write_examples(formatter, _EXAMPLES)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale lacks must not cost the table
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except CollbenchError as error:
            from collbench.core.terminal import tell

            tell(f"Error: {error}")
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Benchmark collective communication, alone or under torchrun, srun or mpirun."""
