"""Stores jobs as runs. Nothing appears in the history until every file has been read."""

import re
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

from collbench.core.errors import UsageError
from collbench.core.naming import counted, some
from collbench.core.privacy import storable
from collbench.core.records import FAULTS, HostInfo, RankInfo, RunInfo
from collbench.results.curves import calibrate
from collbench.results.history.facts import DATED_BY
from collbench.results.importers.jobs import LoggedJob, jobs_of
from collbench.results.importers.rows import Interpreter
from collbench.results.importers.sources import Source
from collbench.results.journal import Journal, folder_name, stamp

# Each job's landmarks would make the run.json of thousands of logs slow to open.
_MOST_CALIBRATED_JOBS = 16
# As 2026-03-01, 20260301 or 20260301-020000.
_DATE_IN_PATH = re.compile(
    r"(?<!\d)20\d\d([-_]?)\d\d\1\d\d(?:[T_ -](?:[01]\d|2[0-3])(?:[-_:]?[0-5]\d){1,2})?(?!\d)", re.ASCII
)


@dataclass
class Imported:
    path: Path
    info: RunInfo
    jobs: int = 0
    rows: int = 0
    troubles: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Destination:
    out: Path
    date: datetime | None
    each: bool  # a run for every job
    together: bool  # one run, even for the jobs of one file


def import_runs(
    sources: list[Source], interpreter: Interpreter, destination: Destination, about: dict[str, Any]
) -> list[Imported]:
    """`about` holds the fields of RunInfo that describe the command."""
    try:
        destination.out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".importing-", dir=destination.out) as staging:
            runs = _stage(sources, interpreter, destination, Path(staging), about)
            for run in runs:
                run.path = run.path.rename(destination.out.absolute() / folder_name(run.info))
    except OSError as error:
        raise UsageError(f"cannot make a run's folder in {destination.out}: {error.strerror}") from error
    return runs


def _stage(
    sources: list[Source], interpreter: Interpreter, destination: Destination, staging: Path, about: dict[str, Any]
) -> list[Imported]:
    writers: list[_Writer] = []
    shared: _Writer | None = None
    for source in sources:
        jobs = jobs_of(source.launches(interpreter.warn), interpreter)
        first_two = list(islice(jobs, 2))
        apart = destination.each or (len(first_two) > 1 and not destination.together)
        if apart and not destination.each:
            interpreter.warn(f"{source} holds separate jobs, so each is a run of its own. --together makes them one")
        for job in chain(first_two, jobs):
            known = destination.date or job.launches[0].started or _date_in_path(source)
            date = known or source.modified()
            writer = None if apart else shared
            if writer is None:
                writers.append(writer := _Writer(staging, date, about, str(source) if apart else ""))
                shared = shared if apart else writer
            writer.add(job, date, interpreter.rank_count(job.listing), None if known else source)
    if not writers:
        raise UsageError(
            "none of these files holds output of nccl-tests, rccl-tests or hccl_test. "
            "Give PyTorch traces to `collbench replay`"
        )
    if shared and shared.repeats:
        interpreter.warn(
            f"{counted(shared.repeats, 'job')} ran the same op on the same hosts as an earlier one. "
            "If these are different nights, --each gives each a run of its own"
        )
    return [writer.finish(interpreter.warnings) for writer in writers]


def _date_in_path(source: Source) -> datetime | None:
    """The last in the name of the file or of its folder. Unlike the file's time, it outlasts copying."""
    for match in reversed(list(_DATE_IN_PATH.finditer("/".join(source.path.parts[-2:]) if source.path else ""))):
        with suppress(ValueError):
            date = datetime.strptime(re.sub(r"\D", "", match[0]).ljust(14, "0"), "%Y%m%d%H%M%S").replace(tzinfo=UTC)
            if date < datetime.now(UTC) + timedelta(days=1):
                return date
    return None


class _Writer:
    def __init__(self, staging: Path, date: datetime, about: dict[str, Any], only_file: str) -> None:
        """`only_file` is empty for the run that many files share."""
        self._only_file = only_file
        self._info = RunInfo(**about, started=stamp(date), launcher="import", world=0, state="complete", exit_code=0)
        self._journal = Journal(Path(tempfile.mkdtemp(dir=staging)), self._info)
        self._result = Imported(self._journal.run.path, self._info)
        self._ranks: dict[object, int] = {}
        self._done: set[tuple[str, int]] = set()
        self.repeats = 0
        self._dated_by: Source | None = None

    def add(self, job: LoggedJob, date: datetime, rank_count: int, undated: Source | None) -> None:
        """`undated` is the job's source, if nothing but that says when it ran."""
        info, result = self._info, self._result
        if stamp(date) < info.started or not result.jobs:
            self._dated_by = undated
        ranks = self._ranks_of(job, rank_count)
        for row in job.rows:
            row.group_index = result.jobs
            if len(row.ranks) == rank_count:
                row.ranks = ranks
        self._journal.write(job.rows)
        self._describe_hosts(job)
        self._note_cliques(job, ranks)
        info.started, info.backend = min(info.started, stamp(date)), info.backend or job.listing.source[:4]
        if result.jobs < _MOST_CALIBRATED_JOBS:
            info.calibration += calibrate(job.rows)
        first_faults = {(row.op, row.status): row for row in reversed(job.rows) if row.status in FAULTS}
        for row in reversed(first_faults.values()):
            result.troubles.append(f"{row.status}: {row.op} on {some(row.hosts) or 'unnamed hosts'}: {row.reason}")
            info.exit_code = 1
        place = hash(tuple(ranks))
        done = {(row.op, place) for row in job.rows}
        self.repeats += not self._done.isdisjoint(done)
        self._done |= done
        result.jobs, result.rows = result.jobs + 1, result.rows + len(job.rows)

    def finish(self, warnings: list[str]) -> Imported:
        self._info.world = len(self._info.seats)
        self._info.warnings = [text for text in warnings if self._only_file in text]
        if self._dated_by and self._dated_by.path:
            self._info.settings = self._info.settings | {DATED_BY: str(self._dated_by)}
        self._journal.save_info()
        return self._result

    def _ranks_of(self, job: LoggedJob, rank_count: int) -> list[int]:
        """A device keeps one rank throughout the run, whichever jobs it served."""
        devices = job.listing.devices
        numbered = Counter((device.host, device.number) for device in devices.values())
        ambiguous = {host for (host, _), count in numbered.items() if count > 1}
        seen: Counter[str | None] = Counter()
        ranks = []
        for rank in range(rank_count):
            device = devices.get(rank)
            host = device.host if device else None
            local_rank = device.number if device and host not in ambiguous else seen[host]
            seen[host] += 1
            if (host, local_rank) not in self._ranks:
                self._ranks[host, local_rank] = len(self._ranks)
                rank_info = RankInfo(rank=len(self._info.seats), host=host)
                if device:
                    rank_info.local_rank, rank_info.device = local_rank, device.name
                self._info.seats.append(rank_info)
            ranks.append(self._ranks[host, local_rank])
        return ranks

    def _describe_hosts(self, job: LoggedJob) -> None:
        for launch in job.launches:
            environment = storable(launch.environment)
            for name in launch.hosts:
                host = self._info.hosts.setdefault(name, HostInfo(versions={}, environment={}, rdma_nics=[]))
                host.versions |= launch.versions
                host.environment |= environment
                host.rdma_nics = sorted({*host.rdma_nics, *launch.nics.get(name.partition(".")[0], ())})

    def _note_cliques(self, job: LoggedJob, ranks: list[int]) -> None:
        """Not where NVLink between nodes was turned off, as it is to test the NICs."""
        for launch in job.launches:
            if launch.cliques and launch.environment.get("NCCL_MNNVL_ENABLE") != "0":
                for seat in map(self._info.seats.__getitem__, ranks):
                    seat.clique = launch.cliques.get((seat.host or "").partition(".")[0], seat.clique)
