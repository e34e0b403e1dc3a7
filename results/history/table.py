"""A history as one table of figures."""

import gc
import json
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from collbench.core.errors import UsageError
from collbench.results.history.digest import CACHE_FOLDER, ROW, TEXTS, Digest, Rows, Summary, digest_of
from collbench.results.history.folders import is_run, read_each, run_folders

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]

_RUNS_FOR_A_WORKER, _MOST_WORKERS = 25, 8
_COPYING_GAP = timedelta(seconds=5)


@dataclass
class Series:
    """Rows that may be compared, oldest first: one for each group of each run."""

    sweep: int
    size_bytes: int
    rows: Rows

    @cached_property
    def runs(self) -> Integers:
        return np.ascontiguousarray(self.rows["run"])

    @cached_property
    def run_count(self) -> int:
        return int(np.count_nonzero(self.runs[1:] != self.runs[:-1])) + 1

    @cached_property
    def log_times(self) -> Floats:
        return np.log(self.rows["time"])  # type: ignore[no-any-return]


@dataclass
class History:
    runs: list[Summary]  # oldest first
    sweeps: list[dict[str, Any]]
    host_sets: list[list[str]]
    notes: list[str]
    rows: Rows
    passed_over: list[str]

    @cached_property
    def series_rows(self) -> list[Integers]:
        """The positions of the rows of each sweep and size, in that order, and oldest first."""
        sweeps, sizes = (np.ascontiguousarray(self.rows[name]) for name in ("sweep", "size"))
        all_sizes = np.unique(sizes)
        keys = sweeps.astype(np.int64) * len(all_sizes) + np.searchsorted(all_sizes, sizes)
        keys = keys.astype(np.min_scalar_type(keys.max(initial=0)))  # numpy sorts narrow integers by radix
        order = np.argsort(keys, kind="stable")
        return split_where_changed(order, keys[order])

    def series(self) -> Iterator[Series]:
        """Of the rows that have a time."""
        timed = ~np.isnan(self.rows["time"])
        for positions in self.series_rows:
            if len(own := self.rows.take(positions[timed[positions]])):
                yield Series(int(own["sweep"][0]), int(own["size"][0]), own)

    def series_names(self) -> list[tuple[int, int]]:
        """The sweep and size of each."""
        first = self.rows[[positions[0] for positions in self.series_rows]]
        return list(zip(first["sweep"].tolist(), first["size"].tolist(), strict=True))

    def hosts_of(self, rows: Rows) -> list[str]:
        return sorted({host for index in set(rows["hosts"].tolist()) for host in self.host_sets[index]})

    def notes_of(self, rows: Rows) -> list[str]:
        return sorted({self.notes[index] for index in set(rows["note"].tolist())} - {""})


def read_history(path: Path) -> History:
    passed_over: list[str] = []
    digests = _digests(run_folders(path), not is_run(path) and path.is_dir(), passed_over)
    return _joined(_without_copies(digests, passed_over), passed_over)


def history_of(folders: list[Path], keep: bool) -> History:
    passed_over: list[str] = []
    return _joined(_digests(folders, keep, passed_over), passed_over)


def _digests(folders: list[Path], keep: bool, passed_over: list[str]) -> list[Digest]:
    """Many runs that are not yet in the cache are read on several cores."""
    new = [folder for folder in folders if not (folder.parent / CACHE_FOLDER / folder.name).exists()]
    workers = min(os.cpu_count() or 1, len(new) // _RUNS_FOR_A_WORKER, _MOST_WORKERS)
    if workers < 2:
        return list(read_each(folders, partial(digest_of, keep=keep), passed_over))
    # Rows hold no cycles, and seeking them would take a tenth of the time.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), gc.disable) as pool:
        ahead = {folder: pool.submit(digest_of, folder, keep) for folder in new}

        def read(folder: Path) -> Digest:
            return ahead[folder].result() if folder in ahead else digest_of(folder, keep)

        return list(read_each(folders, read, passed_over))


def _without_copies(digests: list[Digest], passed_over: list[str]) -> list[Digest]:
    """Logs of the same sweep that were written within seconds are copies, so nothing says in which order they ran."""
    guessed = sorted((each for each in digests if each.summary.dated_by), key=lambda each: each.summary.started)
    copies: dict[Path, str | None] = {}
    for pair in pairwise(guessed):
        first, second = (each.summary for each in pair)
        gap = datetime.fromisoformat(second.started) - datetime.fromisoformat(first.started)
        alike = not set(pair[0].texts["sweep"]).isdisjoint(pair[1].texts["sweep"])
        if gap <= _COPYING_GAP and first.dated_by != second.dated_by and alike:
            copies |= {first.path: first.dated_by, second.path: second.dated_by}
    reasons = [
        f"{path} has no true date: {log} has no time stamp, and its file's time is that of a copy. "
        "Delete the run, and import the log with --date or with the date in its name"
        for path, log in copies.items()
    ]
    if len(copies) == len(digests):
        raise UsageError(reasons[0])
    passed_over += reasons
    return [each for each in digests if each.summary.path not in copies]


def _joined(digests: list[Digest], passed_over: list[str]) -> History:
    positions: dict[str, dict[str, int]] = {kind: {} for kind in TEXTS}
    parts = []
    for digest in digests:
        for kind, known in positions.items():
            shared = np.array([known.setdefault(text, len(known)) for text in digest.texts[kind]], np.int32)
            digest.rows[kind] = shared[digest.rows[kind]]
        parts.append((digest.summary, digest.rows))
    parts.sort(key=lambda part: (part[0].started, part[0].written_ns))
    for index, (_, rows) in enumerate(parts):
        rows["run"] = index
    return History(
        runs=[summary for summary, _ in parts],
        sweeps=[json.loads(text) for text in positions["sweep"]],
        host_sets=[json.loads(text) for text in positions["hosts"]],
        notes=list(positions["note"]),
        rows=np.concatenate([rows.view(np.uint8) for _, rows in parts]).view(ROW),  # as bytes: ten times as fast
        passed_over=passed_over,
    )


def split_where_changed(items: Integers, *keys: Integers) -> list[Integers]:
    changed = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.split(items, np.flatnonzero(changed) + 1) if len(items) else []


def median_by_run(runs: Integers, values: Floats) -> tuple[Integers, Floats]:
    """The median group of each run; of two middle ones, the faster. `runs` is in order."""
    new = runs[1:] != runs[:-1]
    if new.all():
        return runs, values
    bounds = np.concatenate(([0], np.flatnonzero(new) + 1, [len(runs)]))
    middles = (bounds[:-1] + bounds[1:] - 1) // 2
    return runs[middles], values[np.lexsort((values, runs))][middles]
