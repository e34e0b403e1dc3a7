"""collbench nightly"""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import click

from collbench.cli import run
from collbench.cli.help import section
from collbench.cli.measuring import measure
from collbench.cli.options import least_change_option
from collbench.cli.regress import print_check
from collbench.core.errors import CollbenchError, UsageError
from collbench.core.files import replace_file
from collbench.core.naming import counted
from collbench.core.privacy import REDACTED
from collbench.core.records import FAULTS
from collbench.core.terminal import print_json, say, tell
from collbench.plans.nightly import NightlyBenchmark
from collbench.results.exporters import FORMATS
from collbench.results.exporters.check import CHECK_FORMATS, export_check
from collbench.results.exporters.webhook import post_changes, validate_address
from collbench.results.history.check import HistoryCheck
from collbench.results.journal import Run

_PAGE, _WEBHOOK = "index.html", "--webhook"
_FORMAT_OF_SUFFIX = {FORMATS[name][1]: name for name in CHECK_FORMATS}


@click.command(
    "nightly",
    cls=type(run.command),
    examples=[
        "collbench nightly --out history -b 1M -e 1G",
        "srun collbench nightly --out history --report check.md --report collbench.prom",
    ],
)
@section(
    "The check",
    least_change_option,
    click.option(
        "--report",
        "reports",
        multiple=True,
        type=click.Path(dir_okay=False, path_type=Path),
        help="Write the check as Markdown (.md), JUnit (.xml) or Prometheus metrics (.prom). May be repeated.",
    ),
    click.option(
        _WEBHOOK,
        envvar="COLLBENCH_WEBHOOK",
        metavar="URL",
        help="Post to this Slack-style address when the outcome changes. "
        "Prefer the variable COLLBENCH_WEBHOOK, which ps does not show.",
    ),
)
def command(min_change: float, reports: tuple[Path, ...], webhook: str | None, **given: Any) -> None:
    """Sweep into a history, check it, measure again what is unconfirmed, and rebuild its page.

    Exits 1 for a regression or a failed case, and 3 if a slowdown is still unconfirmed.
    """
    _hide_webhook(sys.argv)  # a run stores its command
    if webhook := webhook and webhook.strip():
        validate_address(webhook)
    for path in reports:
        if path.suffix not in _FORMAT_OF_SUFFIX:
            raise UsageError(f"--report {path}: the name must end in .md, .xml or .prom")
    sweep = run.benchmark_of(given)
    outputs = _Outputs(given["out"], given["json"], reports, webhook)
    measure(NightlyBenchmark(sweep, given["out"], min_change, outputs.publish), given)


command.params += run.command.params


def _hide_webhook(words: list[str]) -> None:
    for index, word in enumerate(words):
        if word.startswith(f"{_WEBHOOK}="):
            words[index] = f"{_WEBHOOK}={REDACTED}"
        elif index and words[index - 1] == _WEBHOOK:
            words[index] = REDACTED


@dataclass(frozen=True)
class _Outputs:
    folder: Path
    json: bool
    reports: tuple[Path, ...]
    webhook: str | None = field(repr=False)

    def publish(self, runs: list[Run], make_check: Callable[[], HistoryCheck]) -> int:
        """The measuring's exit code counts first, then the check's, then that of a file which cannot be written."""
        failed = next((each for each in runs if each.info.exit_code), None)
        measuring, problem = (failed.info.exit_code or 0, _problem(failed)) if failed else (0, None)
        if measuring == UsageError.exit_code:
            self._post(None, problem)
            return measuring
        try:
            check = make_check()
        except CollbenchError as error:
            self._post(None, f"The history cannot be checked: {error}")
            raise
        codes = [measuring, check.exit_code]
        writers = [partial(self._post, check, problem)]
        writers += [partial(_write_report, path, check, problem) for path in self.reports]
        for write in (*writers, partial(self._write_page, check)):
            try:
                write()
            except CollbenchError as error:
                tell(f"Error: {error}")
                codes.append(error.exit_code)
        code = next(filter(None, codes), 0)
        self._print(runs, check, problem, code)
        return code

    def _post(self, check: HistoryCheck | None, problem: str | None) -> None:
        if self.webhook:
            post_changes(self.webhook, self.folder, check, problem)

    def _write_page(self, check: HistoryCheck) -> None:
        from collbench.cli.dashboard import write_page

        write_page(check, self.folder / _PAGE, {})
        tell(f"Dashboard: {(self.folder / _PAGE).absolute()}")

    def _print(self, runs: list[Run], check: HistoryCheck, problem: str | None, code: int) -> None:
        for text in dict.fromkeys(check.history.passed_over):
            tell(f"Warning: passed over: {text}")
        if self.json:
            tonight = {"measured": [str(each.path) for each in runs], "problem": problem, "exit_code": code}
            print_json(check.document() | tonight)
        else:
            say()
            print_check(check)
            if problem:
                say(problem)


def _write_report(path: Path, check: HistoryCheck, problem: str | None) -> None:
    replace_file(path, export_check(check, _FORMAT_OF_SUFFIX[path.suffix], problem))


def _problem(failed: Run) -> str:
    info, faults = failed.info, [row for row in failed.measurements if row.status in FAULTS]
    causes = [f"it was {info.state}. {info.error}"] if info.state != "complete" else []
    if faults:
        counts = ", ".join(f"{count} {status}" for status, count in Counter(row.status for row in faults).items())
        causes.append(f"of {counted(len(failed.measurements), 'measurement')}, {counts} (first: {faults[0].reason})")
    causes += [f"rank {each.rank} on {each.host} {each.problem}" for each in info.seats if each.problem][:1]
    return f"Run {failed.path.name} did not end well: {'; '.join(causes) or 'it measured nothing'}"
