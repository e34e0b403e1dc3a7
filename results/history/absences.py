"""Cases that used to run, and now fail or are missing."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from datetime import UTC, datetime

import numpy as np

from collbench.core.naming import counted
from collbench.core.records import CIRCUMSTANCES, FAULTS
from collbench.core.series import key_of
from collbench.results.history.digest import STATUSES, Rows
from collbench.results.history.regressions import Regression
from collbench.results.history.table import Floats, History, Integers, split_where_changed

_OK, _SKIPPED = STATUSES.index("ok"), STATUSES.index("skipped")
# All that a log says of a test that printed no row.
_LAUNCH_FIELDS = ("source", "op")
_RUNS_OF_HABIT = 4
# A rhythm is read from a case's last dates. It is overdue after its usual gap, half of that again, and a day.
_FEWEST_DATES, _MOST_DATES = 3, 15
_DAY_SECONDS = 86_400


def find_absences(history: History) -> list[Regression]:
    return _Attendance(history).regressions()


class _Attendance:
    """Which run holds which case. Runs that have a case in common are taken as runs of the same job."""

    def __init__(self, history: History) -> None:
        self._history, rows = history, history.rows
        self._faulty = np.isin(rows["status"], [STATUSES.index(status) for status in FAULTS])
        sweeps = _numbered([key_of(sweep, without=CIRCUMSTANCES) for sweep in history.sweeps]).tolist()
        cases = _numbered([(sweeps[sweep], size) for sweep, size in history.series_names()])
        self._cases, self._a_row_of = np.zeros(len(rows), np.int64), np.zeros(cases.max(initial=-1) + 1, np.int64)
        for case, positions in zip(cases, history.series_rows, strict=True):
            self._cases[positions], self._a_row_of[case] = case, positions[0]
        self._launches = _numbered([repr([sweep.get(name) for name in _LAUNCH_FIELDS]) for sweep in history.sweeps])
        self._imported = np.array([sweep.get("source") != "collbench" for sweep in history.sweeps], bool)
        self._bounds = np.searchsorted(rows["run"], np.arange(len(history.runs) + 1))
        self._ran, self._tried = np.zeros((2, len(history.runs), len(self._a_row_of)), bool)
        ok, tried = rows["status"] == _OK, rows["status"] != _SKIPPED
        self._ran[rows["run"][ok], self._cases[ok]] = True
        self._tried[rows["run"][tried], self._cases[tried]] = True
        # A repeat tries only some cases, so it says nothing of what its job holds or when that runs.
        self._regular = self._tried & np.array([not run.repeats for run in history.runs])[:, None]
        self._last_runs = len(history.runs) - 1 - self._regular[::-1].argmax(axis=0)
        self._last_runs[~self._regular.any(axis=0)] = -1

    def regressions(self) -> list[Regression]:
        failing = self._failing()
        missing = self._missing(failing)
        return [*failing, *missing.values(), *self._overdue(missing)]

    def _failing(self) -> list[Regression]:
        rows, faults = self._history.rows, np.flatnonzero(self._faulty)
        # A log's failure may lack the case's dtype and size, so it is held to the runs of the same program.
        by_launch = self._imported[rows["sweep"][faults]] & (rows["status"][faults] == STATUSES.index("failed"))
        keys = np.where(by_launch, -1 - self._launches[rows["sweep"][faults]], self._cases[faults])
        order = np.argsort(keys, kind="stable")
        launch_of_case = self._launches[rows["sweep"][self._a_row_of]]
        found = []
        for chosen in split_where_changed(order, keys[order]):
            key = keys[chosen[0]]
            cases = np.flatnonzero(launch_of_case == -1 - key) if key < 0 else [key]
            ran, tried = (np.flatnonzero(held[:, cases].any(axis=1)).tolist() for held in (self._ran, self._tried))
            if regression := self._newly_failing(rows[faults[chosen]], ran, tried):
                found.append(regression)
        return found

    def _newly_failing(self, faults: Rows, ran: list[int], tried: list[int]) -> Regression | None:
        """A group that has failed from the first night on is no regression."""
        failed: dict[int, set[int]] = defaultdict(set)
        for run, hosts in zip(faults["run"].tolist(), faults["hosts"].tolist(), strict=True):
            failed[run].add(hosts)
        last = tried[-1]
        new = [hosts for hosts in failed[last] if any(run < last and hosts not in failed[run] for run in ran)]
        if not new:
            return None
        start = len(tried) - 1
        while (
            start and failed[tried[start - 1]] and (tried[start - 1] not in ran or failed[tried[start - 1]] >= {*new})
        ):
            start -= 1
        now = faults[(faults["run"] == last) & np.isin(faults["hosts"], new)]
        return Regression(
            kind="failed",
            sweep=int(now["sweep"][0]),
            size_bytes=int(now["size"][0]),
            first_run=tried[start],
            previous_run=tried[start - 1] if start else None,
            hosts=self._history.hosts_of(now),
            reason=f"{STATUSES[now['status'][0]]}: {self._history.notes[now['note'][0]]}",
        )

    def _missing(self, failing: list[Regression]) -> dict[int, Regression]:
        history, last_runs = self._history, self._last_runs
        failed = {self._launches[each.sweep] for each in failing if self._imported[each.sweep]}
        found = {}
        for last in np.unique(last_runs[last_runs >= 0]).tolist():
            kin = self._same_job(last)
            earlier, later = [run for run in kin if run < last], [run for run in kin if run > last]
            # What most runs before it lacked too, such as a weekly sweep, is not expected every night.
            usual = self._tried[earlier[-_RUNS_OF_HABIT:]].mean(axis=0) > 0.5 if earlier else True
            expected = (last_runs == last) & self._ran[last] & usual
            if not later or not expected.any():
                continue
            rows, cases = self._rows_of(last)
            skipped = self._skip_reasons(later[-1])
            for case in np.flatnonzero(expected).tolist():
                own = rows[cases == case]
                sweep = int(own["sweep"][0])
                # An audit chooses its rounds by what it finds, and a log's failure speaks for what it cut off.
                if "stage" not in history.sweeps[sweep] and (case in skipped or self._launches[sweep] not in failed):
                    found[case] = Regression(
                        kind="missing",
                        sweep=sweep,
                        size_bytes=int(own["size"][0]),
                        first_run=later[0],
                        previous_run=last,
                        hosts=history.hosts_of(own),
                        reason=skipped.get(case),
                    )
        return found

    def _overdue(self, missing: Collection[int]) -> list[Regression]:
        """Cases that have missed their rhythm. Logs are imported whenever someone finds them, so theirs have none."""
        history, now = self._history, datetime.now(UTC).timestamp()
        times = np.array([datetime.fromisoformat(run.started).timestamp() for run in history.runs])
        found = []
        for last in np.unique(self._last_runs[self._last_runs >= 0]).tolist():
            if now - times[last] < _DAY_SECONDS:
                continue
            rows, cases = self._rows_of(last)
            job_stopped = self._same_job(last)[-1] == last
            cases, firsts = np.unique(cases, return_index=True)
            for case, row in zip(cases.tolist(), rows[firsts], strict=True):
                if self._last_runs[case] != last or case in missing or self._imported[row["sweep"]]:
                    continue
                # In a job that still runs, an audit's rounds come and go, and a case that failed may have been removed.
                if not job_stopped and ("stage" in history.sweeps[row["sweep"]] or not self._ran[last, case]):
                    continue
                gap = _usual_gap(times[self._regular[:, case]])
                if gap and now - times[last] > 1.5 * gap + _DAY_SECONDS:
                    days = max(round(gap / _DAY_SECONDS), 1)
                    found.append(
                        Regression(
                            kind="missing",
                            sweep=int(row["sweep"]),
                            size_bytes=int(row["size"]),
                            first_run=last,
                            previous_run=last,
                            hosts=[],
                            reason=f"overdue: it used to run within {counted(days, 'day')}",
                            overdue=True,
                        )
                    )
        return found

    def _same_job(self, run: int) -> list[int]:
        """A run that is still going lacks nothing yet. One that left no row is taken as the job that ran before it."""
        shares = np.asarray(self._tried[:, self._tried[run]].any(axis=1))
        kin: list[int] = []
        previous = None
        for index, summary in enumerate(self._history.runs):
            if summary.repeats:
                continue
            follows = bool(kin) and kin[-1] == previous and not self._tried[index].any()
            if index == run or (summary.state != "running" and (shares[index] or follows)):
                kin.append(index)
            previous = index
        return kin

    def _rows_of(self, run: int) -> tuple[Rows, Integers]:
        own = slice(self._bounds[run], self._bounds[run + 1])
        return self._history.rows[own], self._cases[own]

    def _skip_reasons(self, run: int) -> dict[int, str]:
        rows, cases = self._rows_of(run)
        skipped = rows["status"] == _SKIPPED
        notes = (f"skipped: {self._history.notes[note]}" for note in rows["note"][skipped])
        return dict(zip(cases[skipped].tolist(), notes, strict=True))


def _usual_gap(times: Floats) -> float | None:
    """In seconds: the longest between its last dates, so that weekends count. One outage among many gaps does not."""
    dates = times[np.diff(times // _DAY_SECONDS, append=np.inf) > 0][-_MOST_DATES:]
    if len(dates) < _FEWEST_DATES:
        return None
    return float(np.sort(np.diff(dates))[-2 if len(dates) > 10 else -1])


def _numbered(keys: Sequence[Hashable]) -> Integers:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
