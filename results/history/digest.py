"""The little of a run that a history needs, and its cache, which can be deleted at any time."""

import json
import math
import zlib
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from collbench.core.errors import UsageError
from collbench.core.files import replace_file
from collbench.core.ops import moves_data
from collbench.core.records import INFO_FILE, ROLES, ROWS_FILE, Measurement, Status
from collbench.core.roles import Identifies
from collbench.core.series import key_of, sweep_of
from collbench.results.history.facts import DATED_BY, facts_of
from collbench.results.history.quick_reader import read_quickly
from collbench.results.journal import Run
from collbench.results.reader import reading
from collbench.workloads.catalog import workload_of

CACHE_FOLDER = ".cache"
STATUSES: tuple[str, ...] = get_args(Status)
# sweep, hosts and note are positions in lists of texts. slot tells apart the groups that have the same hosts.
# doubt is half the width of the 95% interval of the log time.
ROW = np.dtype(
    [
        *((name, np.int32) for name in ("run", "sweep", "hosts", "note", "slot", "group_index")),
        ("size", np.int64),
        ("time", np.float64),
        ("doubt", np.float32),
        ("status", np.int8),
    ]
)
TEXTS = ("sweep", "hosts", "note")
_CACHE_VERSION = 2
# Most rows differ from the last only in their size and their figures.
_shared_fields = attrgetter(
    *(name for name, roles in ROLES.items() if any(isinstance(role, Identifies) for role in roles)),
    *("hosts", "ranks", "group_index", "status", "reason", "transports", "gpudirect_rdma", "algorithm", "protocol"),
)

Rows = NDArray[np.void]


@dataclass
class Summary:
    path: Path
    started: str  # in UTC
    written_ns: int
    state: str
    judged: bool
    facts: dict[str, list[str]]
    repeats: str | None = None  # the run of which it measures some cases again
    dated_by: str | None = None  # the imported file whose modification time stands for its date


@dataclass
class Digest:
    summary: Summary
    texts: dict[str, list[str]]
    rows: Rows


def digest_of(folder: Path, keep: bool) -> Digest:
    """`keep` stores it in the history's cache."""
    cache = folder.parent / CACHE_FOLDER / folder.name
    stamp, written_ns = _stamp(folder)
    with suppress(OSError, ValueError, KeyError, TypeError):
        checksum, content = cache.read_bytes().split(b"\n", 1)
        line, rows = content.split(b"\n", 1)
        if int(checksum) == zlib.crc32(content) and (heading := json.loads(line))["stamp"] == stamp:
            return Digest(Summary(folder, **heading["summary"]), heading["texts"], np.frombuffer(bytearray(rows), ROW))
    run = read_quickly(folder)
    with reading(folder):
        digest = _digest(run, written_ns)
    if keep:
        summary = {name: value for name, value in vars(digest.summary).items() if name != "path"}
        line = json.dumps({"stamp": stamp, "summary": summary, "texts": digest.texts}).encode()
        content = line + b"\n" + digest.rows.tobytes()
        with suppress(UsageError):  # a history that is read-only is merely slower
            replace_file(cache, b"%d\n" % zlib.crc32(content) + content)
    return digest


def _stamp(folder: Path) -> tuple[list[Any], int]:
    with suppress(OSError):  # read_run will say what is wrong
        info, rows = (folder / INFO_FILE).stat(), (folder / ROWS_FILE).stat()
        return [_CACHE_VERSION, info.st_size, info.st_mtime_ns, rows.st_size, rows.st_mtime_ns], rows.st_mtime_ns
    return [], 0


def _digest(run: Run, written_ns: int) -> Digest:
    texts: dict[str, dict[str, int]] = {kind: {} for kind in TEXTS}

    def index_of(kind: str, text: str) -> int:
        return texts[kind].setdefault(text, len(texts[kind]))

    shared, counts, kept = [], [], []
    for _, alike in groupby(run.measurements, _shared_fields):
        own = list(alike)
        workload_of(row := own[0]).validate_row(row)
        if row.status == "ok" and moves_data(row.op):
            own = [each for each in own if each.size_bytes]  # nccl-tests times sizes that round down to nothing
        if own:
            sweep, hosts = index_of("sweep", key_of(sweep_of(row))), index_of("hosts", json.dumps(sorted(row.hosts)))
            note, status = index_of("note", _note(row)), STATUSES.index(row.status)
            shared.append((0, sweep, hosts, note, 0, row.group_index, 0, 0, 0, status))
            counts.append(len(own))
            kept += own
    rows = np.array(shared, ROW).repeat(counts)
    rows["size"] = [row.size_bytes for row in kept]
    rows["time"] = [row.time_us or np.nan for row in kept]
    rows["time"][rows["status"] != STATUSES.index("ok")] = np.nan
    rows["doubt"] = [
        math.log(row.time_high_us / row.time_low_us) / 2 if row.time_high_us and row.time_low_us else 0 for row in kept
    ]
    rows["slot"] = _slots(rows["sweep"], rows["size"], rows["hosts"])
    info = run.info
    dated_by = str(info.settings[DATED_BY]) if DATED_BY in info.settings else None
    summary = Summary(
        run.path, info.started, written_ns, info.state, bool(info.verdict), facts_of(info), info.repeats, dated_by
    )
    return Digest(summary, {kind: list(texts[kind]) for kind in TEXTS}, rows)


def _slots(*keys: NDArray[Any]) -> NDArray[np.intp]:
    """For each row, how many before it have the same keys."""
    order = np.lexsort(keys)
    places = np.arange(len(order))
    new = np.ones(len(order), bool)
    new[1:] = np.logical_or.reduce([np.diff(key[order]) != 0 for key in keys])
    slots = np.empty_like(order)
    slots[order] = places - np.maximum.accumulate(places * new)
    return slots


def _note(row: Measurement) -> str:
    """Why it has no figure, or what the library did to get it."""
    if row.status != "ok":
        return row.reason or ""
    direct = {True: "GPUDirect RDMA", False: "no GPUDirect RDMA", None: None}[row.gpudirect_rdma]
    ran_as = "/".join(filter(None, (row.algorithm, row.protocol)))
    return ", ".join(filter(None, (*(row.transports or ()), direct, ran_as)))
