"""A command whose --help has sections and examples."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import click

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_OWN, GENERAL = "Options", "General"


def section(title: str, *options: Decorator) -> Decorator:
    """Options that --help lists under one title. Those that already have a section stay in it."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        earlier = len(getattr(function, "__click_params__", ()))
        for option in reversed(options):
            function = option(function)
        for parameter in getattr(function, "__click_params__", ())[earlier:]:
            vars(parameter).setdefault("section", title)
        return function

    return decorate


def write_examples(formatter: click.HelpFormatter, examples: Sequence[str]) -> None:
    with formatter.section("Examples" if len(examples) > 1 else "Example"):
        for example in examples:
            formatter.write(f"  {example}\n")  # never wrapped, so that it can be pasted


class Command(click.Command):
    """`examples` are whole command lines. `reworded` gives shared options, by flag, a help that fits this command."""

    def __init__(
        self, *args: Any, examples: Sequence[str] = (), reworded: Mapping[str, str] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.examples, self.reworded = examples, reworded or {}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, self.examples)
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in map(copy, self.get_params(ctx)):
            if isinstance(parameter, click.Option):
                if isinstance(parameter.type, click.IntRange):
                    # "N" reads better than "INTEGER RANGE [x>=1]", and a wrong number is told the range.
                    parameter.type, parameter.metavar = click.INT, parameter.metavar or "N"
                parameter.help = next(filter(None, map(self.reworded.get, parameter.opts)), parameter.help)
                title = getattr(parameter, "section", _OWN if parameter.expose_value else GENERAL)
                if record := parameter.get_help_record(ctx):
                    sections.setdefault(title, []).append(record)
        for title in sorted(sections, key=lambda title: title == GENERAL):
            with formatter.section(title):
                formatter.write_dl(sections[title])
