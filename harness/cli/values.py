"""The kinds of value that options take."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from collbench.core.errors import UsageError
from collbench.core.units import parse_rate, parse_size

COUNT = click.IntRange(min=1)
PATH = click.Path(path_type=Path)
_PLAIN_WORD = re.compile(r"[\w.,+@~/-]+")


def completions(words: Iterable[str], incomplete: str) -> list[CompletionItem]:
    """bash inserts them unquoted, so a word that would need quotes is not offered."""
    return [CompletionItem(word) for word in words if word.startswith(incomplete) and _PLAIN_WORD.fullmatch(word)]


def names_or_files(names: Iterable[str]) -> Callable[[click.Context, click.Parameter, str], list[CompletionItem]]:
    """For an option's `shell_complete`."""
    return lambda ctx, param, incomplete: completions(names, incomplete) or [CompletionItem(incomplete, type="file")]


class Value(click.ParamType):  # type: ignore[type-arg]
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except UsageError as error:
            self.fail(str(error), param, ctx)

    def parse(self, text: str) -> Any:
        raise NotImplementedError


class Size(Value):
    name = "size"

    def parse(self, text: str) -> int:
        return parse_size(text)


class Sizes(Value):
    name = "list"

    def parse(self, text: str) -> tuple[int, ...]:
        return tuple(sorted({parse_size(part) for part in text.strip().rstrip(",").split(",")}))


class Rate(Value):
    name = "rate"

    def parse(self, text: str) -> float:
        return parse_rate(text)


class Names(Value):
    """Comma-separated choices."""

    name = "list"

    def __init__(
        self, choices: Iterable[str], aliases: Mapping[str, str] | None = None, all_: Iterable[str] = ()
    ) -> None:
        self._choices = tuple(choices)
        self._all = tuple(all_) or self._choices
        spellings = {**{choice: choice for choice in self._choices}, **(aliases or {})}
        self._spellings = {self._folded(spelling): choice for spelling, choice in spellings.items()}

    def parse(self, text: str) -> tuple[str, ...]:
        chosen: list[str] = []
        for name in text.strip().rstrip(",").split(","):
            if self._folded(name) == "all":
                chosen += self._all
            elif self._folded(name) in self._spellings:
                chosen.append(self._spellings[self._folded(name)])
            else:
                raise UsageError(f"{name.strip()!r} is not one of {', '.join(self._choices)}, or all")
        return tuple(dict.fromkeys(chosen))

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        *chosen, _ = incomplete.split(",")
        others = [name for name in (*self._choices, "all") if name not in chosen]
        return completions((",".join([*chosen, name]) for name in others), incomplete)

    @staticmethod
    def _folded(name: str) -> str:
        return name.strip().lower().replace("_", "").replace("-", "")


class Counts(Value):
    name = "list"

    def __init__(self, highest: int) -> None:
        self._each = click.IntRange(1, highest)

    def parse(self, text: str) -> tuple[int, ...]:
        return tuple(dict.fromkeys(self._each(part) for part in text.strip().rstrip(",").split(",")))


class Number(Value):
    """A finite number in a range, with an optional unit."""

    def __init__(self, name: str, lowest: float, highest: float, units: Mapping[str, float] | None = None) -> None:
        self.name, self._lowest, self._highest, self._units = name, lowest, highest, units or {}

    def parse(self, text: str) -> float:
        text = text.strip()
        unit = next((unit for unit in self._units if text.endswith(unit)), "")
        try:
            number = float(text.removesuffix(unit)) * self._units.get(unit, 1)
        except ValueError:
            number = math.nan
        if not self._lowest <= number <= self._highest:
            units = f"; it may end in {', '.join(self._units)}" if self._units else ""
            raise UsageError(f"{text!r} is not a number from {self._lowest:g} to {self._highest:g}{units}")
        return number


class Ratio(Value):
    name = "ratio"

    def parse(self, text: str) -> float:
        first, _, second = text.partition(":")
        number = Number("", 1, 1024)
        ratio = number.parse(first) / number.parse(second or "1")
        if ratio < 1:
            raise UsageError(f"{text!r} is below 1: put the nodes' side first, as in 2:1")
        return ratio


def seconds(lowest: float) -> Number:
    return Number("seconds", lowest, 7 * 24 * 3600, {"ms": 1e-3, "s": 1, "m": 60, "h": 3600})


SHARE = Number("fraction", 0, 10, {"%": 0.01})
