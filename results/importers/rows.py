"""A launch as measurements."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from collbench.backends.nccl import log as nccl_log
from collbench.core.naming import some
from collbench.core.ops import OPS
from collbench.core.privacy import redact
from collbench.core.records import Measurement
from collbench.core.units import format_size, gb_per_s
from collbench.results.importers.identify import adds_up, bus_factor_fits, dtype_of, settle_op
from collbench.results.importers.launches import Launch, Reading

Fields = dict[str, Any]
_HALF_THE_LAST_DIGIT = 0.00501


@dataclass(frozen=True)
class Interpreter:
    op: str | None  # for logs that do not say
    ranks: int | None  # the same
    warnings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def rank_count(self, launch: Launch) -> int:
        """0 where it is not known."""
        return launch.ranks or (max(launch.devices) + 1 if launch.devices else self.ranks or 0)

    def rows(self, launch: Launch) -> list[Measurement]:
        op = settle_op(launch, self.rank_count(launch) // launch.groups or None, self.op, self.warn)
        count = self._counted(launch, op)
        in_group = count // launch.groups or None
        all_listed = count == len(launch.devices) > 0
        self._advise(launch, op, in_group)
        common: Fields = _paths("\n".join(launch.connection_lines.values())) | {
            "op": op,
            "source": launch.source,
            "backend": launch.source[:4],
            "group": "world",
            "ranks": list(range(count)),
            "hosts": launch.hosts if all_listed else [],  # nodes are counted by it
            "device": " + ".join(sorted({device.name for device in launch.devices.values()})) or None,
            "shared_device": len(set(launch.devices.values())) < len(launch.devices),
            "mode": launch.mode,
        }
        method: Fields = {
            "timing": "host",
            "calls_per_sample": launch.iterations,
            "concurrent_groups": launch.groups,
            "hosts_per_group": launch.hosts_per_group if all_listed else None,
        }
        factor = OPS[op].bus_factor(in_group) if in_group and op in OPS else None
        unplaced_wrong = launch.wrong_in_footer and not any(reading.wrong for reading in launch.readings)
        rows = []
        for reading in launch.readings:
            if not adds_up(reading, op):
                size = format_size(reading.size_bytes)
                self.warn(f"{launch.where}: a row of {size} is left out, since its time and bandwidth disagree")
                continue
            tuning = nccl_log.tuning(launch.tuning_lines.get(reading.size_bytes, ""))._asdict()
            fields = _case(op, reading) | _figures(reading, factor) | _status(reading, unplaced_wrong, launch.ended)
            rows.append(Measurement(**tuning | common | method | fields))
        if failure := _failure(launch):
            common["hosts"] = common["hosts"] if launch.devices else launch.hosts
            rows.append(Measurement(**common | _case(op, _unfinished(launch)), status="failed", reason=failure))
        return rows

    def _counted(self, launch: Launch, op: str) -> int:
        """An excerpt may list only the first ranks, and then only the bus factor shows that there were more."""
        count = self.rank_count(launch)
        if not launch.devices or bus_factor_fits(launch, op, count // launch.groups):
            return count
        if self.ranks and self.ranks > count and bus_factor_fits(launch, op, self.ranks // launch.groups):
            launch.ranks = self.ranks
            return self.ranks
        return 0 if launch.groups == 1 and bus_factor_fits(launch, op, None) else count

    def _advise(self, launch: Launch, op: str, in_group: int | None) -> None:
        if in_group is None and launch.readings:
            lists = "other ranks than its bus bandwidth implies" if launch.devices else "no ranks or hosts"
            self.warn(f"{launch.where}: the log lists {lists}. --ranks gives their number")
        elif in_group == 1:
            self.warn(f"{launch.where}: a world of one rank measures no link. Under srun, see --mpi")
        elif not bus_factor_fits(launch, op, in_group):
            self.warn(f"{launch.where}: its bus bandwidth is kept as printed, but is not that of {in_group} ranks")
        if launch.unlisted and in_group:
            self.warn(
                f"{launch.where}: {launch.unlisted:,} of its {self.rank_count(launch):,} ranks are not listed, "
                "so its rows name no hosts"
            )
        if launch.devices and (lost := launch.lost_sizes()):
            self.warn(f"{launch.where}: no row was found for {some(map(format_size, lost))}")
        if launch.died_later and not (launch.failure or launch.below_min_bw or launch.wrong_in_footer):
            self.warn(f"{launch.where}: after the test's end, the log says: {redact(launch.died_later, os.environ)}")
        if launch.groups > 1:
            self.warn(f"{launch.where}: each row blends {launch.groups} groups (NCCL_TESTS_SPLIT)")


def _case(op: str, reading: Reading) -> Fields:
    rules = OPS.get(op)
    return {
        "size_bytes": reading.size_bytes,
        "dtype": dtype_of(reading),
        "redop": reading.redop if rules and rules.reduces else None,
        "root": reading.root if rules and rules.rooted else None,
        "in_place": reading.in_place,
    }


def _figures(reading: Reading, factor: float | None) -> Fields:
    rate = gb_per_s(reading.size_bytes, reading.time_us) if reading.time_us else None
    return {
        "time_us": reading.time_us,
        "host_us": reading.host_us,
        "algbw_gb_per_s": _finer(rate, reading.algbw),
        "busbw_gb_per_s": _finer(rate * factor if rate and factor else None, reading.busbw),
    }


def _finer(computed: float | None, printed: float | None) -> float | None:
    """Size over time has more digits than a printed 0.01, unless the time was printed as 1.7e+07."""
    agree = computed and (printed is None or abs(computed - printed) <= _HALF_THE_LAST_DIGIT)
    return (computed if agree else printed) or None


def _status(reading: Reading, unplaced_wrong: bool, ended: bool) -> Fields:
    reason, count = None, reading.wrong_elements
    if reading.wrong:
        reason = f"{reading.wrong_elements:,} wrong elements" if reading.wrong_elements else "its data check failed"
        if ranks := sorted(set(reading.wrong_ranks)):
            reason += f" on rank{'s' * (len(ranks) > 1)} {some(map(str, ranks))}"
    elif unplaced_wrong:
        reason = "the log reports wrong data, and does not say at which size"
    elif reading.checked and ended:
        count = 0  # older tables give the largest error, and only their footer says that it was small enough
    return {"status": "wrong" if reason else "ok", "reason": reason, "wrong_elements": count}


def _failure(launch: Launch) -> str | None:
    if launch.failure:
        return redact(launch.failure, os.environ)
    if launch.below_min_bw:
        return "its mean bus bandwidth is more than 10% below the NCCL_TESTS_MIN_BW that it was given"
    if launch.ended and not launch.readings:
        return "the log holds no row of this test"
    if not launch.ended and (launch.cut_row or launch.next_size() is not None):
        stops = "the log stops before the test's end"
        return (
            f"{stops}, after: {redact(launch.complaint, os.environ)}"
            if launch.complaint
            else f"{stops}, and gives no cause"
        )
    return None


def _unfinished(launch: Launch) -> Reading:
    if launch.cut_row:
        return launch.cut_row
    size = launch.next_size()
    if not launch.readings:
        return Reading(size_bytes=size or 0)
    last, first = launch.readings[-1], launch.readings[0]
    return replace(last, size_bytes=last.size_bytes if size is None else size, in_place=first.in_place)


def _paths(log: str) -> Fields:
    connections = nccl_log.Connections()
    connections.read(log)
    return {"transports": connections.transport_names, "gpudirect_rdma": connections.gpudirect_rdma}
