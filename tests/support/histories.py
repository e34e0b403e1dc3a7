"""Histories with known noise and known changes."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from collbench.core.records import HostInfo, RankInfo
from collbench.results.history.digest import ROW, Summary
from collbench.results.history.table import History
from collbench.results.journal import Journal
from support.records import info, row

SIZES_IN_A_SWEEP = 25
# Histories begin today, so that their jobs are not overdue.
FIRST_NIGHT = datetime.now(UTC).replace(hour=2, minute=0, second=0, microsecond=0)


def date_of(night):
    return (FIRST_NIGHT + timedelta(days=night)).isoformat()


def store(folder, night, rows, nccl="2.28.9", **fields):
    names = list(dict.fromkeys(host for each in rows for host in each.hosts))
    hosts = {name: HostInfo(versions={"nccl": nccl}, environment={}, rdma_nics=[]) for name in names}
    rank_infos = [RankInfo(rank=rank, host=name, local_rank=0) for rank, name in enumerate(names)]
    usual = {
        "started": date_of(night),
        "state": "complete",
        "hosts": hosts,
        "seats": rank_infos,
        "world": len(rank_infos),
    }
    journal = Journal(Path(folder), info(**usual | fields))
    journal.write(rows)
    return journal.run.path


def size_of(series):
    return 2 ** (8 + series % SIZES_IN_A_SWEEP)


def noisy_times(seed, nights, series, outliers=0.0, noise=0.01):
    """A row for each night. An outlier is 10% to 200% slower, or as much faster."""
    random = np.random.default_rng(seed)
    levels = np.array([10 + size_of(index) / 4e4 for index in range(series)])
    times = levels * (1 + noise * random.standard_normal((nights, series)))
    factors = random.uniform(1.1, 3, times.shape) ** random.choice([-1, 1], times.shape)
    return times * np.where(random.random(times.shape) < outliers, factors, 1)


def rough_times(seed, nights, series, noise=0.01, outliers=0.02, weekend=0.03, shared=0.0):
    """Heavy tails, outliers 10 to 50% slow, slow weekends, and 4 of 12 unequal nodes a night. Also gives the nodes."""
    random = np.random.default_rng(seed)
    times = 100 * np.exp(noise * random.standard_t(3, (nights, series)))
    times *= np.where(random.random(times.shape) < outliers, random.uniform(1.1, 1.5, times.shape), 1)
    speeds, chosen = random.uniform(0.985, 1.015, 12), [random.choice(12, 4, replace=False) for _ in range(nights)]
    weekends = (np.arange(nights) + seed) % 7 >= 5
    nightly = speeds[chosen].max(axis=1) * (1 + weekend * weekends) * (1 + shared * random.standard_normal(nights))
    return times * nightly[:, None], [sorted(f"n{index}" for index in own) for own in chosen]


def rows_of(times, **fields):
    return [
        row(size_of(index), time, group=f"g{index // SIZES_IN_A_SWEEP}", **fields)
        for index, time in enumerate(times.tolist())
    ]


def in_memory(times, hosts=None):
    """What reading the runs of `rows_of` would give, without the files. `hosts` has a list for each night."""
    nights, series = times.shape
    rows = np.zeros(times.size, ROW)
    rows["run"], rows["time"] = np.repeat(np.arange(nights), series), times.ravel()
    rows["sweep"] = np.tile(np.arange(series) // SIZES_IN_A_SWEEP, nights)
    rows["size"] = np.tile([size_of(index) for index in range(series)], nights)
    rows["hosts"] = rows["run"] if hosts else 0
    runs = [Summary(Path(str(night)), date_of(night), 0, "complete", False, {}) for night in range(nights)]
    sweeps = [{"op": "all_reduce", "group": f"g{index}"} for index in range(rows["sweep"].max() + 1)]
    return History(runs, sweeps, hosts or [["a", "b"]], [""], rows, [])


def series_of(regression):
    return regression.sweep * SIZES_IN_A_SWEEP + regression.size_bytes.bit_length() - 9
