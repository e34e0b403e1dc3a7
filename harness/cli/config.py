"""--config: options from a TOML file."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

import click

from collbench.cli.main import COMMANDS, load_command
from collbench.cli.values import PATH
from collbench.core.errors import UsageError
from collbench.core.files import read_limited

_LARGEST_FILE_BYTES = 2**20


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_limited(path, _LARGEST_FILE_BYTES, "a TOML file").decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8, which TOML requires: save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error


def _apply(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    """Top-level keys serve every command that has the option; a table such as [run] serves one, and `nightly` too."""
    if path is None:
        return
    document = read_toml(path)
    own = {name: option for name, option in options_by_name(ctx.command).items() if option.expose_value}
    names = ["run", "nightly"] if ctx.command.name == "nightly" else [ctx.command.name or ""]
    tables = [table for name in names if isinstance(table := document.get(name), dict)]
    shared = {key: value for key, value in document.items() if not (key in COMMANDS and isinstance(value, dict))}
    ctx.default_map = {}
    for entries in (shared, *tables):
        for key, value in entries.items():
            name = option_name(key)
            if name in own:
                texts = [_as_typed(path, key, each) for each in (value if isinstance(value, list) else [value])]
                ctx.default_map[own[name].name or ""] = texts if own[name].multiple else ",".join(texts)
            elif entries is not shared or not _is_another_commands(name):
                near = difflib.get_close_matches(name, own, 1)
                raise UsageError(f"{path}: {key!r} is not an option" + (f"; did you mean {near[0]}?" if near else ""))


def _is_another_commands(name: str) -> bool:
    options = (options_by_name(load_command(other)).get(name) for other in COMMANDS)
    return any(option and option.expose_value for option in options)


def option_name(spelling: str) -> str:
    return spelling.lstrip("-").replace("_", "-")


def options_by_name(command: click.Command) -> dict[str, click.Option]:
    return {
        option_name(flag): option
        for option in command.params
        if isinstance(option, click.Option) and option.name
        for flag in option.opts
    }


def _as_typed(path: Path, key: str, value: Any) -> str:
    """As text, so that a value meets the checks that it would on the command line."""
    if isinstance(value, dict):
        raise UsageError(f"{path}: {key} takes a value, not a table")
    return str(value)


config_option = click.option(
    "--config",
    type=PATH,
    callback=_apply,
    is_eager=True,
    expose_value=False,
    metavar="FILE.toml",
    help="Take options from this file; the command line wins.",
)
