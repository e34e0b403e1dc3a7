"""Each series over time, packed so that a year of nights fits in the page."""

import base64
from itertools import groupby, pairwise

import numpy as np

from collbench.core.series import describe
from collbench.results.dashboard.views import View
from collbench.results.history.check import HistoryCheck
from collbench.results.history.facts import VERSION, differences
from collbench.results.history.table import median_by_run


def trend_views(check: HistoryCheck) -> list[View]:
    """Sweeps with a regression come first, and open on its size."""
    history = check.history
    marks: dict[int, list[list[int]]] = {}
    for line in check.regressions + check.unconfirmed:
        for each in line.members:
            marks.setdefault(each.sweep, []).append([each.size_bytes, each.first_run])
    versions = [{name: value for name, value in run.facts.items() if name.startswith(VERSION)} for run in history.runs]
    views = []
    for sweep, own in groupby(history.series(), lambda series: series.sweep):
        by_size = {series.size_bytes: median_by_run(series.runs, series.rows["time"]) for series in own}
        runs = np.unique(np.concatenate([runs for runs, _ in by_size.values()]))
        if len(runs) < 2:
            continue
        times = np.full((len(by_size), len(runs)), np.nan, "<f4")
        for row, (own_runs, values) in zip(times, by_size.values(), strict=True):
            row[np.searchsorted(runs, own_runs)] = values
        upgrades = [
            [after, "; ".join(differences(versions[before], versions[after]))]
            for before, after in pairwise(runs.tolist())
            if versions[before] != versions[after]
        ]
        views.append(
            {
                "title": describe(history.sweeps[sweep]),
                "op": history.sweeps[sweep]["op"],
                "group": history.sweeps[sweep]["group"],
                "sizes": list(by_size),
                "runs": base64.b64encode(runs.astype("<u4").tobytes()).decode(),
                "times": base64.b64encode(times.tobytes()).decode(),
                "upgrades": upgrades,
                "regressions": marks.get(sweep, []),
            }
        )
    return sorted(views, key=lambda view: not view["regressions"])
