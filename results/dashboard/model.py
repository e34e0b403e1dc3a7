"""What the page is made of. Every figure is the text of a table's cell, and a chart plots its table's cells.

So the page works nothing out, and cannot disagree with the terminal, whose lines most tables are.
"""

import base64
import gzip
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Tone = Literal["good", "warning", "fault", ""]
Link = dict[str, str]  # the entries of the address that it sets; `at` is the section to go to


@dataclass
class Rule:
    """A labelled line across a chart."""

    axis: Literal["x", "y"]
    at: str
    label: str


@dataclass
class Chart:
    kind: Literal["lines", "bars", "pairs"]
    title: str
    x: str  # a column
    y: dict[str, str]  # the column of each line
    log: str = ""  # the axes that are logarithmic
    by: list[str] = field(default_factory=list)  # the columns that name a line, or a bar
    where: dict[str, str] = field(default_factory=dict)  # only the rows with these cells
    rules: list[Rule] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)  # of a map of pairs, in order


@dataclass
class View:
    """One choice in a section's menu."""

    title: str
    table: dict[str, list[str]]
    charts: list[Chart] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    op: str | None = None
    group: str | None = None
    tones: list[Tone] = field(default_factory=list)  # of each row
    links: list[Link] = field(default_factory=list)  # of each row
    shaded: list[str] = field(default_factory=list)  # columns of shares
    shaded_below: float | None = None


@dataclass
class Item:
    text: str
    label: str = ""
    tone: Tone = ""
    link: Link | None = None


@dataclass
class Section:
    id: str
    title: str
    items: list[Item] = field(default_factory=list)
    views: Sequence[View] = ()
    note: str = ""
    tone: Tone | None = None  # a section that has one is shown even if it is empty

    def __post_init__(self) -> None:
        seen: Counter[str] = Counter()  # an address names a view by its title
        for view in self.views:
            seen[view.title] += 1
            view.title += f" ({seen[view.title]})" * (seen[view.title] > 1)


def table_of(lines: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    """By column, which packs smaller. As in the terminal, a column that is empty throughout is left out."""
    names = dict.fromkeys(name for line in lines for name in line)
    columns = {name: [line.get(name, "") for line in lines] for name in names}
    return {name: cells for name, cells in columns.items() if not set(cells) <= {"", "-"}}


def shown(sections: Iterable[Section]) -> list[Section]:
    return [each for each in sections if each.items or each.views or each.tone is not None]


def packed(document: Any) -> str:
    text = json.dumps(document, separators=(",", ":"), default=lambda part: {k: v for k, v in vars(part).items() if v})
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
