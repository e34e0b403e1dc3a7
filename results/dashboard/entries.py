"""Each run, packed apart so that the browser unpacks only the one that it shows. A history's cache keeps them."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from collbench import __version__
from collbench.core.errors import UsageError
from collbench.core.files import replace_file
from collbench.core.naming import host_list, some
from collbench.core.records import FAULTS, RUN_FILES
from collbench.core.terminal import printable
from collbench.results.dashboard.model import Item, Section, Tone, packed
from collbench.results.dashboard.run import Assessment, faults_text, run_sections, tone_of, verdict_text
from collbench.results.history.digest import CACHE_FOLDER, Summary
from collbench.results.journal import Run
from collbench.results.reader import read_run, reading

# The version alone does not change with every commit.
_INSTALLATION = __version__, Path(__file__).stat().st_mtime_ns


@dataclass
class Judge:
    assess: Callable[[Run], Assessment]
    given: str  # differs whenever the references do


@dataclass
class Entry:
    name: str
    started: str
    cells: dict[str, str]  # its line in the table of runs
    tone: Tone
    is_audit: bool
    is_repeat: bool
    faults: int
    sections: str  # packed


def entry_of(folder: Path, judge: Judge, keep: bool) -> Entry:
    cache = folder.parent / CACHE_FOLDER / f"{folder.name}.page"
    with reading(folder):
        stats = [(folder / name).stat() for name in RUN_FILES]
    facts = _INSTALLATION, judge.given, folder.name, [(each.st_size, each.st_mtime_ns) for each in stats]
    stamp = hashlib.sha256(ascii(facts).encode()).digest()
    with suppress(OSError, msgspec.DecodeError):
        if (content := cache.read_bytes()).startswith(stamp):
            return msgspec.json.decode(content.removeprefix(stamp), type=Entry)
    entry = _entry(read_run(folder), judge)
    if keep:
        with suppress(UsageError):  # a history that is read-only is merely slower
            replace_file(cache, stamp + msgspec.json.encode(entry))
    return entry


def unreadable(summary: Summary, reason: str) -> Entry:
    section = Section("verdict", "This run cannot be shown", [Item(reason)], tone="fault")
    cells = {"label": "", "verdict": "", "state": reason}
    return Entry(printable(summary.path.name), summary.started, cells, "fault", False, False, 0, packed([section]))


def _entry(run: Run, judge: Judge) -> Entry:
    info, rows, assessment = run.info, run.measurements, judge.assess(run)
    faulty = [row for row in rows if row.status in FAULTS]
    with reading(run.path):
        cells = {
            "label": info.label or ("repeat" if info.repeats else ""),
            "ops": some(dict.fromkeys(row.op for row in rows)),
            "hosts": host_list(info.hosts),
            "figures": f"{sum(row.status == 'ok' for row in rows):,}",
            "faults": faults_text(run),
            "on": host_list({host for row in faulty for host in row.hosts}),
            "verdict": verdict_text(run, assessment),
            "state": "" if info.state == "complete" else info.state,
        }
        sections = packed(run_sections(run, assessment))
    cells = {name: printable(text) for name, text in cells.items()}
    tone = tone_of(run, assessment)
    name, is_audit, is_repeat = printable(run.path.name), bool(info.verdict), bool(info.repeats)
    return Entry(name, info.started, cells, tone, is_audit, is_repeat, len(faulty), sections)
