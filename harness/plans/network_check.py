"""Holds a job's groups, measured alone, to what the cluster should reach."""

from collections.abc import Sequence
from dataclasses import replace

from collbench.core.grouping import grouped
from collbench.core.naming import host_list, some
from collbench.core.records import Measurement
from collbench.core.replay import JobFinding
from collbench.core.traffic import Traffic
from collbench.core.units import format_rate, format_size, format_time
from collbench.plans.benchmark import Allocation
from collbench.plans.rounds import Planner, Round
from collbench.plans.traffic import TrafficPlan
from collbench.results.expectations import Expectation, Expectations, References
from collbench.results.expectations.expectations import SMALLEST_JUDGED_BYTES
from collbench.results.expectations.reference import Basis

# Healthy links fall short of their rate in a call that is smaller than this, or that they carry sooner.
_LEAST_BYTES, _LEAST_SECONDS = 2**22, 0.02
# A busy host alone can take a figure just below the audit's floor, and only the audit tells the two apart.
_OF_THE_FLOOR = 0.85
_MEASURED = (Basis.BASELINE, Basis.PUBLISHED)


class NetworkCheck:
    def __init__(self, plan: TrafficPlan, allocation: Allocation, references: References) -> None:
        self._plan, self._backend = plan, allocation.backend
        self._expectations = Expectations(allocation.info, references)
        link_bytes = int((self._expectations.link_gb_per_s or 0) * 1e9 * _LEAST_SECONDS)
        self._large_bytes = min(max(link_bytes, _LEAST_BYTES), self._backend.default_largest_bytes)
        self._slow: list[Measurement] = []
        self._unjudged: dict[str, str] = {}

    def rounds(self) -> Planner:
        """The plan's. A large call follows a round that had none to judge, and what was slow is measured again."""
        for round_ in self._plan.rounds:
            rows = yield round_
            self._expectations.note_nics(rows)
            if not self._largest_judged(rows) and (probe := self._probe(round_, rows)):
                round_, rows = probe, (yield probe)
            if not (judged := self._largest_judged(rows)):
                lacking = self._expectations.of(max(rows, key=lambda row: row.size_bytes)).lacking if rows else None
                self._unjudged[round_.label] = lacking or "no large call was measured"
            if slow := {_call(row) for row in judged if self._is_slow(row)}:
                calls = {each[:2] for each in slow}
                again = yield replace(round_, cases=[c for c in round_.cases if (c.op, c.size_bytes) in calls])
                self._slow += [row for row in again if _call(row) in slow and self._is_slow(row)]

    def timed(self, entry: Traffic) -> Traffic:
        """With its time, and the time that healthy hardware takes, each on the slowest group."""
        rows = self._plan.rows(entry)
        times = [
            row.time_us * row.busbw_gb_per_s / expected
            for row in rows
            if row.time_us and row.busbw_gb_per_s and (expected := self._expectations.of(row).gb_per_s)
        ]
        return replace(self._plan.timed(entry), expected_us=max(times) if times and len(times) == len(rows) else None)

    def findings(self, traffic: Sequence[Traffic], notes: list[str]) -> list[JobFinding]:
        for why, labels in grouped(self._unjudged, self._unjudged.__getitem__).items():
            notes.append(f"The network is not judged on {some(labels)}: {why}.")
        return [
            self._finding(rows, [each for each in traffic if each.time_us and self._plan.rows(each)[0].group == label])
            for label, rows in grouped(self._slow, lambda row: row.group).items()
        ]

    def _probe(self, round_: Round, rows: Sequence[Measurement]) -> Round | None:
        """An all_reduce on the round's groups, at a size for which there is a reference."""
        sizes = {each.size_bytes for each in self._expectations.references.baseline if each.op == "all_reduce"}
        for size in [*sorted(sizes, reverse=True), self._large_bytes, self._backend.default_largest_bytes]:
            if any(self._bounds(replace(row, op="all_reduce", size_bytes=size)).references for row in rows):
                plan = TrafficPlan(self._backend)
                call = Traffic(group=round_.label, op="all_reduce", dtype="float32", size_bytes=size, calls=1)
                plan.add([call], {round_.label: round_.groups})
                return plan.rounds[0]
        return None

    def _largest_judged(self, rows: Sequence[Measurement]) -> list[Measurement]:
        """For each op and group."""
        judged = (row for row in rows if row.busbw_gb_per_s and row.status == "ok" and self._bounds(row).references)
        by_op = grouped(judged, lambda row: (row.op, row.group_index))
        return [max(own, key=lambda row: row.size_bytes) for own in by_op.values()]

    def _bounds(self, row: Measurement) -> Expectation:
        """A measured reference holds at any size that is not all latency. The other floors are for large calls."""
        expectation = self._expectations.of(row)
        references = tuple(
            each
            for each in expectation.references
            if row.size_bytes >= (SMALLEST_JUDGED_BYTES if each.basis in _MEASURED else self._large_bytes)
        )
        return replace(expectation, references=references)

    def _is_slow(self, row: Measurement) -> bool:
        rate = row.busbw_gb_per_s if row.status == "ok" else None
        return bool(rate and self._bounds(row).is_slow(rate / _OF_THE_FLOOR))

    def _finding(self, rows: Sequence[Measurement], traffic: Sequence[Traffic]) -> JobFinding:
        worst = min(rows, key=lambda row: row.busbw_gb_per_s or 0)
        rate, bounds = worst.busbw_gb_per_s or 0, self._bounds(worst)
        missed = max(bounds.references, key=lambda each: each.floor * each.gb_per_s)
        lost = [e.calls * max(e.time_us - e.expected_us, 0) / 1e6 for e in traffic if e.time_us and e.expected_us]
        cost = f" That costs a step at least {format_time(sum(lost) * 1e6)} of communication." if lost else ""
        hosts = host_list(host for row in rows for host in row.hosts)
        message = (
            f"Alone, {worst.op} of {format_size(worst.size_bytes)} on {worst.group} reaches "
            f"{format_rate(rate)}, which is {rate / missed.gb_per_s:.0%} of {missed.source}. It was slow twice."
            f"{cost} To find the link, run `collbench audit` on {hosts}."
        )
        ranks = sorted({rank for row in rows for rank in row.ranks})
        return JobFinding("network", ranks, message, sum(lost) if lost else None)


def _call(row: Measurement) -> tuple[str, int, int]:
    return row.op, row.size_bytes, row.group_index
