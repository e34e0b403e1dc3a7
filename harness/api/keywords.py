"""Turns keywords into a command line, so that the command's own definitions check them."""

import difflib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import click

from collbench.cli.config import option_name, options_by_name
from collbench.core.errors import UsageError


def words_of(command: click.Command, keywords: Mapping[str, Any]) -> list[str]:
    options, words = options_by_name(command), []
    for keyword, value in keywords.items():
        option = options.get(option_name(keyword))
        if option is None:
            raise UsageError(f"collbench {command.name} has no option {keyword!r}{_suggestion(command, keyword)}")
        if value is None:
            continue
        flag = next(flag for flag in option.opts if option_name(flag) == option_name(keyword))
        if not option.is_flag:
            words += [word for text in _texts(keyword, value, option.multiple) for word in (flag, text)]
        elif _is_on(keyword, value):
            words.append(flag)
        else:
            words += option.secondary_opts[:1]
    return words


@contextmanager
def parsed(command: click.Command, keywords: Mapping[str, Any], *arguments: str) -> Iterator[dict[str, Any]]:
    """The values that the command's function would get, within its context."""
    words = words_of(command, keywords) + ["--"] * bool(arguments) + list(arguments)
    try:
        with command.make_context(command.name, words) as context:
            # No word turns off a plain flag that a config file has turned on.
            for keyword, value in keywords.items():
                option = options_by_name(command)[option_name(keyword)]
                if option.name and option.is_flag and value is not None:
                    context.params[option.name] = _is_on(keyword, value)
            yield context.params
    except click.ClickException as error:
        if isinstance(error, click.BadParameter) and error.param:
            keyword = next(
                (each for each in keywords if options_by_name(command)[option_name(each)] is error.param), ""
            )
            error.param_hint = keyword or None
        raise UsageError(error.format_message()) from None


def _suggestion(command: click.Command, keyword: str) -> str:
    """It knows a stored setting's name too, such as `ops` or `timeout_seconds`."""
    options = {name.replace("-", "_"): each for name, each in options_by_name(command).items() if not each.hidden}
    spellings = {str(option.name): name for name, option in options.items()} | {name: name for name in options}
    near = dict.fromkeys(spellings[each] for each in difflib.get_close_matches(keyword, spellings, 2))
    return f"; did you mean {' or '.join(near)}?" if near else f"; `collbench {command.name} --help` lists them"


def _is_on(keyword: str, value: Any) -> bool:
    try:
        return bool(click.BOOL(str(value)))
    except click.BadParameter:
        raise UsageError(f"{keyword} takes True or False, not {value!r}") from None


def _texts(keyword: str, value: Any, repeats: bool) -> list[str]:
    if isinstance(value, Mapping):
        texts = [f"{name}={','.join(_each(values))}" for name, values in value.items()]
    else:
        texts = _each(value)
    if not texts and not repeats:  # left out, it would measure the default in silence
        raise UsageError(f"{keyword} is empty")
    return texts if repeats else [",".join(texts)]


def _each(value: Any) -> list[str]:
    if hasattr(value, "tolist"):  # of numpy or torch
        value = value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [_text(each) for each in value]
    return [_text(value)]


def _text(value: Any) -> str:
    match value:
        case os.PathLike() | bytes():
            return os.fsdecode(value)
        case timedelta():
            return f"{value.total_seconds()}s"
        case float() if value.is_integer():  # 1e9 is a count too
            return str(int(value))
        case _ if type(value).__module__ == "torch":  # a dtype
            return str(value).removeprefix("torch.")
    return str(value)
