"""The little of a run that a history needs, and its cache, which can be deleted at any time."""

import json
import math
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from collbench.core.errors import UsageError
from collbench.core.files import replace_file
from collbench.core.ops import moves_data
from collbench.core.records import INFO_FILE, ROWS_FILE, Measurement, Status
from collbench.core.series import key_of, sweep_of
from collbench.results.history.facts import facts_of
from collbench.results.journal import Run
from collbench.results.reader import read_run, reading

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
_CACHE_VERSION = 1

Rows = NDArray[np.void]


@dataclass
class Summary:
    path: Path
    started: str  # in UTC
    written_ns: int
    state: str
    judged: bool
    facts: dict[str, list[str]]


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
    run = read_run(folder)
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
    slots: Counter[tuple[int, int, int]] = Counter()

    def index_of(kind: str, text: str) -> int:
        return texts[kind].setdefault(text, len(texts[kind]))

    rows, previous = [], None
    for row in run.measurements:
        if row.status == "ok" and not row.size_bytes and moves_data(row.op):
            continue  # nccl-tests times sizes that round down to nothing
        if (own := (sweep_of(row), row.hosts)) != previous:  # most rows differ from the last only in their size
            sweep, hosts = index_of("sweep", key_of(own[0])), index_of("hosts", json.dumps(sorted(row.hosts)))
            previous = own
        slots[sweep, row.size_bytes, hosts] += 1
        place = (index_of("note", _note(row)), slots[sweep, row.size_bytes, hosts] - 1, row.group_index)
        time = row.time_us if row.status == "ok" and row.time_us else np.nan
        doubt = math.log(row.time_high_us / row.time_low_us) / 2 if row.time_high_us and row.time_low_us else 0
        rows.append((0, sweep, hosts, *place, row.size_bytes, time, doubt, STATUSES.index(row.status)))
    info = run.info
    summary = Summary(run.path, info.started, written_ns, info.state, bool(info.verdict), facts_of(info))
    return Digest(summary, {kind: list(texts[kind]) for kind in TEXTS}, np.array(rows, ROW))


def _note(row: Measurement) -> str:
    """Why it has no figure, or what the library did to get it."""
    if row.status != "ok":
        return row.reason or ""
    direct = {True: "GPUDirect RDMA", False: "no GPUDirect RDMA", None: None}[row.gpudirect_rdma]
    ran_as = "/".join(filter(None, (row.algorithm, row.protocol)))
    return ", ".join(filter(None, (*(row.transports or ()), direct, ran_as)))
