"""The values that name stored runs."""

from contextlib import suppress
from glob import escape, glob
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from collbench.cli.values import Value, completions
from collbench.core.errors import UsageError
from collbench.results.listing import DEFAULT_HISTORY, LATEST, find_run, list_runs

HISTORY_KEY = "collbench.history"  # in click's `meta`: where the command stores its own run
_LONGEST_LABEL = 100


class StoredRun(click.ParamType):  # type: ignore[type-arg]
    """A run's folder, `latest` or a label. A history stands for its newest run, unless the command takes it whole."""

    name = "run"

    def __init__(self, keeps_folder: bool = False) -> None:
        self._keeps_folder = keeps_folder

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if value == "":  # an unset shell variable must not stand for the newest run here
            self.fail("it is empty", param, ctx)
        return find_run(value, _history(ctx), self._keeps_folder)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        folder = incomplete[: incomplete.rfind("/") + 1]
        history = Path(folder) if folder else _history(ctx) or DEFAULT_HISTORY
        if not (names := completions((folder + name for name in _labels(history.expanduser(), LATEST)), incomplete)):
            return [CompletionItem(incomplete, type="dir")]
        return names + completions(glob(f"{escape(incomplete)}*/"), incomplete)  # noqa: PTH207 - it keeps the spelling


class Label(Value):
    name = "label"

    def parse(self, text: str) -> str:
        text = text.strip()
        if text in ("", ".", "..", LATEST) or "/" in text or not text.isprintable() or len(text) > _LONGEST_LABEL:
            raise UsageError(f"a label has 1 to {_LONGEST_LABEL} printable characters and no /, and is not {LATEST}")
        return text

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        return completions(_labels(_history(ctx) or DEFAULT_HISTORY), incomplete)


def _history(ctx: click.Context | None) -> Path | None:
    return ctx.meta.get(HISTORY_KEY) if ctx else None


def _labels(history: Path, *others: str) -> list[str]:
    with suppress(UsageError):
        return sorted({run.label for run in list_runs(history) if run.label}.union(others))
    return []


RUN = StoredRun()
RUN_OR_FOLDER = StoredRun(keeps_folder=True)
