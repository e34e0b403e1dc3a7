"""Changes that were acknowledged. Each is a file of its own, so two people can accept at once."""

import json
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from collbench.core.bounds import Count
from collbench.core.errors import UsageError
from collbench.core.files import replace_file
from collbench.core.series import key_of
from collbench.core.stored import build
from collbench.results.history.folding import Line
from collbench.results.history.regressions import GRADUAL, Regression
from collbench.results.history.table import History
from collbench.results.journal import now
from collbench.results.reader import reading

FOLDER = "accepted"
# With more nights a step may be dated anew, and its neighbours may show too.
_RUNS_REDATED = 2
_SLOWDOWNS = ("step", "group", "drift")
_OVERDUE = "overdue"
_MUCH_WORSE = 2


@dataclass
class Acceptance:
    when: str
    note: str | None
    text: str
    kind: str
    sweeps: list[str]
    sizes: Annotated[list[Count], msgspec.Meta(min_length=1)]
    hosts: list[str]
    change: float | None
    earliest: str  # the dates between which the change may have begun
    latest: str

    def covers(self, history: History, regression: Regression) -> bool:
        if regression.overdue or self.kind == _OVERDUE:  # a job that runs again is watched again
            own = history.runs[regression.first_run].started, key_of(history.sweeps[regression.sweep])
            return regression.overdue and self.kind == _OVERDUE and own[0] == self.latest and own[1] in self.sweeps
        if regression.kind != self.kind and not {regression.kind, self.kind} <= set(_SLOWDOWNS):
            return False
        if (regression.change or 0) > _MUCH_WORSE * (self.change or 0):
            return False
        if self.kind == "node":
            return set(regression.hosts) <= set(self.hosts)
        if self.kind in ("group", "failed") and self.hosts and set(self.hosts).isdisjoint(regression.hosts):
            return False
        in_time = self.earliest <= history.runs[regression.first_run].started <= self.latest
        if regression.kind == self.kind and self.kind in GRADUAL:  # each night may date these anew
            in_time = history.runs[regression.first_run].started <= self.latest
        nearby = min(self.sizes) / 4 <= regression.size_bytes <= max(self.sizes) * 4
        return in_time and nearby and key_of(history.sweeps[regression.sweep]) in self.sweeps


def accept(folder: Path, history: History, line: Line, note: str | None) -> None:
    members = line.members
    first, last = (choose(each.first_run for each in members) for choose in (min, max))
    leeway = 0 if members[0].overdue else _RUNS_REDATED
    if members[0].kind in GRADUAL:
        last = len(history.runs) - 1
    acceptance = Acceptance(
        when=now(),
        note=note,
        text=line.text,
        kind=_OVERDUE if members[0].overdue else members[0].kind,
        sweeps=sorted({key_of(history.sweeps[each.sweep]) for each in members}),
        sizes=sorted({each.size_bytes for each in members}),
        hosts=sorted({host for each in members for host in each.hosts}),
        change=max((each.change for each in members if each.change), default=None),
        earliest=history.runs[max(first - leeway, 0)].started,
        latest=history.runs[min(last + leeway, len(history.runs) - 1)].started,
    )
    content = json.dumps(asdict(acceptance), indent=1) + "\n"
    replace_file(folder / FOLDER / f"{line.id}-{secrets.token_hex(2)}.json", content.encode())


def read_acceptances(folder: Path, passed_over: list[str]) -> list[Acceptance]:
    found = []
    for path in sorted((folder / FOLDER).glob("*.json")):
        try:
            with reading(path):
                found.append(build(Acceptance, json.loads(path.read_text(encoding="utf-8-sig"))))
        except UsageError as error:
            passed_over.append(str(error))
    return found
