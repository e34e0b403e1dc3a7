"""Which value of a varied setting wins, at each size."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from collbench.core.records import Measurement

KNEE_SHARE = 0.95
# Student's t at 99% for 4 degrees of freedom. Not 95%: a sweep makes this test at every size.
_T = 4.6


@dataclass(frozen=True)
class Contender:
    value: str
    status: str
    time_us: float | None = None
    spread: float | None = None  # the standard error of the time, relative to it
    sms: int | None = None


def compare_values(rows: Iterable[Measurement]) -> list[dict[str, Any]]:
    contests: dict[str, dict[str, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.setting:
            (value,) = row.setting.values()
            contests[repr((row.curve | {"setting": None}, row.size_bytes))][value].append(row)
    return [_contest(by_value) for by_value in contests.values()]


def _contest(by_value: dict[str, list[Measurement]]) -> dict[str, Any]:
    first = next(iter(by_value.values()))[0]
    contenders = [_contender(value, rows) for value, rows in by_value.items()]
    ranked = sorted((each for each in contenders if each.time_us), key=lambda each: each.time_us or 0)
    winner = gain = knee = None
    if len(ranked) > 1 and ranked[0].time_us and ranked[1].time_us:
        gain = ranked[1].time_us / ranked[0].time_us - 1
        spreads = [each.spread for each in ranked[:2] if each.spread is not None]
        if len(spreads) == 2 and math.log1p(gain) > _T * math.hypot(*spreads):
            winner = ranked[0].value
    (name,) = first.setting or {}
    if name == "sms" and ranked:
        enough = (ranked[0].time_us or 0) / KNEE_SHARE
        knee = min((each.sms for each in ranked if each.sms and (each.time_us or 0) <= enough), default=None)
    return {
        **first.curve,
        "setting": name,
        "size_bytes": first.size_bytes,
        "values": [vars(each) for each in contenders],
        "winner": winner,
        "gain": gain,
        "knee_sms": knee,
    }


def _contender(value: str, rows: list[Measurement]) -> Contender:
    """A value that went wrong once, anywhere, has no time. A pass counts as its slowest group."""
    if troubles := {row.status for row in rows} - {"ok"}:
        return Contender(value, next(each for each in ("wrong", "failed", "timeout", "skipped") if each in troubles))
    passes = {row.round: row for row in sorted(rows, key=lambda row: row.time_us or 0)}.values()
    logs = [math.log(row.time_us) for row in passes if row.time_us]
    spread = None
    if len(logs) > 2:
        # Three passes may agree by luck, so never less than each pass's own uncertainty.
        within = statistics.median(
            ((row.time_high_us or 0) - (row.time_low_us or 0)) / 4 / row.time_us for row in passes if row.time_us
        )
        spread = max(statistics.stdev(logs), within) / math.sqrt(len(logs))
    sms = max((row.sms for row in rows if row.sms is not None), default=None)
    return Contender(value, "ok", math.exp(statistics.fmean(logs)), spread, sms)
