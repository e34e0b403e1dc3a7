"""Judges the sizes of a sweep together. Noise strikes them one by one or all alike, and a fault strikes neighbours."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from collbench.results.history.noise import LEAST_NOISE, median
from collbench.results.history.steps import SHORTEST_LEVEL, ChangePoint, find_change_points
from collbench.results.history.table import Floats, Integers, median_by_run

NEIGHBOURS = 3
# The median of this many series shows what a run has in common, though some neighbours have changed.
_FEWEST_FOR_COMMON = 9
_LARGE_SHARE = 0.4
_WEEK = 7
_FALSE_UNCONFIRMED = 0.002  # for each check
_RECENT_RUNS = 7
# Each further look at the same figures is another chance of a false alarm, so it must be surer than the first.
_MORE_ODDS = 20


@dataclass
class Track:
    """A log time for each run: of a series' median group, or of one group that keeps its hosts."""

    runs: Integers
    values: Floats
    last_row: int | None = None  # of that one group
    changes: list[ChangePoint] = field(default_factory=list)
    alone: bool = False  # too few runs and neighbours share its unconfirmed change


def judge_sweeps(sweeps: list[list[Track]], days: Integers, least_change: float) -> None:
    """Fills in each track's changes. A sweep is its tracks in order of size; `days` numbers each run's date."""
    tracks = [track for sweep in sweeps for track in sweep]
    common = _common_parts(sweeps, len(days))
    for sweep, shared in zip(sweeps, common, strict=True):
        weekly = _weekly(shared, days)
        for track in sweep:
            track.values = track.values - weekly[track.runs]
        shared[:] = np.nan_to_num(shared - weekly)
    noisy = [pair for pair in zip(sweeps, common, strict=True) if _common_share(*pair, np.mean) > _LARGE_SHARE]
    shared_noise = 2 * sum(_common_share(*pair, median) > _LARGE_SHARE for pair in noisy) > len(sweeps)
    found = find_change_points([each.values for each in tracks], least_change, shared_noise)
    for track, changes in zip(tracks, found, strict=True):
        track.changes = changes
    # Where runs differ as a whole, as they do on changing nodes, a size is better held to the rest of its run.
    for width in (1, NEIGHBOURS):
        _add_shared_changes(noisy, width, least_change, shared_noise=False)
    _add_shared_changes([(sweep, np.zeros(len(days))) for sweep in sweeps], NEIGHBOURS, least_change, shared_noise)
    for sweep in sweeps:
        _agree_on_drift(sweep)
        _mark_alone(sweep, len(tracks))


def _common_parts(sweeps: list[list[Track]], run_count: int) -> list[Floats]:
    """For each sweep, how slow each run was as a whole, or NaN. Short sweeps are taken together."""

    def common(tracks: list[Track]) -> Floats:
        counts = np.zeros(run_count, int)
        table = np.full((run_count, len(tracks) + 1), np.nan, np.float32)  # NaN sorts last
        for column, track in zip(table.T, tracks, strict=False):
            column[track.runs] = track.values - median(track.values)
            counts[track.runs] += 1
        middles = np.sort(table)[np.arange(run_count), np.maximum(counts - 1, 0) // 2].astype(float)
        return np.where(counts >= min(len(tracks), _FEWEST_FOR_COMMON), middles, np.nan)

    of_short = common([track for sweep in sweeps if len(sweep) < _FEWEST_FOR_COMMON for track in sweep])
    return [common(sweep) if len(sweep) >= _FEWEST_FOR_COMMON else of_short.copy() for sweep in sweeps]


def _weekly(common: Floats, days: Integers) -> Floats:
    """For each run, by how much its day of the week has been slower in nearly every week."""
    held = np.flatnonzero(~np.isnan(common))
    dates, levels = median_by_run(days[held], common[held])
    effects = np.zeros(_WEEK)
    if len(dates) > _WEEK:
        usual = np.sort(np.lib.stride_tricks.sliding_window_view(levels, _WEEK))[:, _WEEK // 2]
        # Against the week up to each date, which a later step leaves alone.
        excess = levels - np.pad(usual, (_WEEK - 1, 0), "edge")
        for day in range(_WEEK):
            if len(own := np.sort(excess[dates % _WEEK == day])) > 1:
                effects[day] = np.clip(0, own[(len(own) - 1) // 4], own[-1 - (len(own) - 1) // 4])
    return effects[days % _WEEK]


def _common_share(sweep: list[Track], common: Floats, typical: Callable[[Floats], float]) -> float:
    """How far the common part moves from run to run, against a size."""
    tried = sweep[:: len(sweep) // 3 or 1]
    own = median(np.concatenate([np.abs(np.diff(track.values)) for track in tried]))
    return typical(np.abs(np.diff(common[tried[0].runs]))) / max(own, LEAST_NOISE)


def _add_shared_changes(
    sweeps: list[tuple[list[Track], Floats]], width: int, least_change: float, shared_noise: bool
) -> None:
    """Those of the median of `width` neighbouring sizes, once each sweep's common part is taken out."""
    windows = []
    for sweep, common in sweeps:
        table = np.full((len(sweep), len(common)), np.nan)
        for row, track in zip(table, sweep, strict=True):
            row[track.runs] = (rest := track.values - common[track.runs]) - median(rest)
        if width > 1:
            left, middle, right = table[:-2], table[1:-1], table[2:]
            table = np.maximum(np.minimum(left, middle), np.minimum(np.maximum(left, middle), right))
        for first, row in enumerate(table):
            if len(runs := np.flatnonzero(~np.isnan(row))) > SHORTEST_LEVEL:
                windows.append((sweep[first : first + width], common, Track(runs, row[runs])))
    found = find_change_points([window.values for *_, window in windows], least_change, shared_noise, _MORE_ODDS)
    for (tracks, common, window), changes in zip(windows, found, strict=True):
        for change in changes:
            shares = [_share(track, common, window, change, math.log1p(least_change)) for track in tracks]
            pairs = [(track, own) for track, own in zip(tracks, shares, strict=True) if own]
            if len(pairs) <= width // 2:
                continue
            for track, own in pairs:
                track.changes = [each for each in track.changes if not _is_part(each, own)]
            known = [[each.size for each in track.changes if _covers(each, own)] for track, own in pairs]
            # Beside one size that has changed, the median follows the noise of the other two.
            least = min(chain(*known), default=0) / 2
            for (track, own), sizes in zip(pairs, known, strict=True):
                if not sizes and own.size > least:
                    track.changes = [each for each in track.changes if each.confirmed or each.size > 2 * own.size]
                    track.changes.append(own)


def _is_part(known: ChangePoint, change: ChangePoint) -> bool:
    """In one size's noise, flapping looks like a smaller step."""
    return (change.kind, known.kind) == ("flapping", "step") and (
        known.position >= change.position - SHORTEST_LEVEL and known.size < 1.5 * change.size
    )


def _covers(known: ChangePoint, change: ChangePoint) -> bool:
    return known.confirmed and (
        (change.span[0] < known.position < change.span[1] and change.kind != "flapping")
        or (known.kind != "step" and known.span[1] > change.position)
    )


def _share(track: Track, common: Floats, window: Track, change: ChangePoint, least: float) -> ChangePoint | None:
    """The track's own part in its window's change, if it has one."""
    if not change.confirmed:
        return None
    low, position, last = np.searchsorted(
        track.runs, window.runs[[change.span[0], change.position, change.span[1] - 1]]
    ).tolist()
    if change.kind == "flapping":
        slow = np.searchsorted(track.runs, window.runs[change.slow])
        before, after = median(np.delete(track.values, slow)[max(position - _WEEK, 0) :]), median(track.values[slow])
        own = replace(change, position=position, before=before, after=after, span=(low, last + 1), slow=slow.tolist())
        return own if own.size > max(change.size / 2, least) else None
    start = position if change.kind == "step" else max(position, last + 1 - _RECENT_RUNS)
    levels = []
    for values in (track.values - common[track.runs], track.values):
        before, after = median(values[low:position]), _low_median(values[start : last + 1])
        lately = median(values[max(start, len(values) - _RECENT_RUNS) :])
        if min(after, lately) - before < max(change.size / 2, least):
            return None
        levels = [before, after if last + 1 == len(values) else min(after, lately)]
    return replace(change, position=position, before=levels[0], after=levels[1], span=(low, last + 1), as_drift=None)


def _low_median(values: Floats) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2])


def _agree_on_drift(sweep: list[Track]) -> None:
    """Noise makes a slight drift look like steps at some sizes."""
    changes = [change for track in sweep for change in track.changes]
    if 4 * sum(each.kind == "drift" for each in changes) > sum(bool(each.as_drift) for each in changes):
        for track in sweep:
            drifts = (each.as_drift or each for each in track.changes)
            track.changes = list({(each.kind, each.position): each for each in drifts}.values())


def _mark_alone(sweep: list[Track], track_count: int) -> None:
    slow = [next((each for each in track.changes if not each.confirmed), None) for track in sweep]
    start = 0
    for end, change in enumerate([*slow, None]):
        if change:
            continue
        together = [each for each in slow[start:end] if each]
        figures = sum(each.span[1] - each.position for each in together)
        rare = track_count * max((each.chance for each in together), default=1) ** figures < _FALSE_UNCONFIRMED
        for track in sweep[start:end]:
            track.alone = len(together) < NEIGHBOURS and not (figures > 1 and rare)
        start = end + 1
