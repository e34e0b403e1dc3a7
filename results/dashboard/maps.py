"""The maps of nodes and of pairs of nodes."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import median_high

from collbench.core.findings import Finding
from collbench.core.grouping import grouped
from collbench.core.naming import spans
from collbench.core.records import CIRCUMSTANCES, FAULTS, Measurement, RankInfo
from collbench.core.series import common, describe, key_of, sweep_of
from collbench.core.stages import ON_RAIL_PAIRS, Stage, stage_of
from collbench.core.units import format_size, rate_cell
from collbench.results.dashboard.model import Chart, View, table_of
from collbench.results.dashboard.views import Rows, at_largest_size, plain
from collbench.results.expectations import Expectations
from collbench.results.expectations.family import is_blended
from collbench.results.journal import Run

End = tuple[str, tuple[int, ...]]  # a host, and the local ranks that a group has on it
Pair = tuple[str, ...]

_MOST_HOSTS_DRAWN = 64


def node_views(run: Run, expectations: Expectations, findings: list[Finding]) -> list[View]:
    """The one with the slowest node comes first. An audit's pairs are taken together with their retests."""
    rows = [row for row in run.measurements if stage_of(row) in ON_RAIL_PAIRS]
    rows += [row for row in run.measurements if stage_of(row) is Stage.INSIDE_NODES] + plain(run.measurements)
    # A node's best figure does not show wrong data, or a fault that comes and goes.
    named = {
        host: each
        for each in sorted(findings, key=lambda each: each.severity == "fault")
        for host in each.hosts * (each.kind in ("node", "nic"))
    }
    views = filter(None, (_node_view(own, run.info.seats, expectations, named) for own in _sweeps(rows, "stage")))
    return [view for _, view in sorted(views, key=lambda each: each[0])]


def _node_view(
    rows: Rows, seats: list[RankInfo], expectations: Expectations, named: dict[str, Finding]
) -> tuple[float, View] | None:
    groups = [(_rate(row), _ends(row, seats)) for row in rows]
    if len({frozenset(ends) for _, ends in groups}) < 2 or len({host for row in rows for host in row.hosts}) < 2:
        return None
    enough = expectations.references.thresholds.peers
    best: dict[End, float] = defaultdict(float)
    for rate, ends in groups:
        for end in ends:
            best[end] = max(best[end], rate)
    # A group is as slow as its slowest member. That member is known only if all the others did better elsewhere.
    known = set()
    for _, ends in groups:
        slowest, *others = sorted(ends, key=best.__getitem__)
        if not others or best[slowest] < enough * best[others[0]]:
            known.add(slowest)
    kinds = grouped((end for end in best if best[end]), lambda end: expectations.kinds.get(end[0]))
    usual = {kind: median_high(map(best.__getitem__, ends)) for kind, ends in kinds.items()}
    shares = {end: rate and rate / usual[expectations.kinds.get(end[0])] for end, rate in best.items()}

    def cell(end: End) -> str:
        if not shares[end]:
            return "failed" if end in known else "?"
        return ("\N{GREATER-THAN OR EQUAL TO}" * (shares[end] < enough and end not in known)) + f"{shares[end]:.0%}"

    places = sorted({place for _, place in best})
    word = "rail" if len(rows[0].hosts) > 1 and len(places[0]) == 1 else "local"
    columns = {place: f"{word} {spans(place)}" if len(places) > 1 else "share" for place in places}
    by_host = grouped(best, lambda end: end[0])
    # Those known to be slow come before those that only may be.
    lowest = {
        host: min((shares[end] + (end not in known) for end in ends if shares[end] < enough), default=math.inf)
        for host, ends in by_host.items()
    }
    hosts = sorted(by_host, key=lambda host: (lowest[host], host not in named, *_by_number(host)))
    lines = [
        {"host": host}
        | dict.fromkeys(columns.values(), "")
        | {columns[end[1]]: cell(end) for end in by_host[host]}
        | {"lowest busbw": rate_cell(min(map(best.__getitem__, by_host[host])) or None)}
        | {"finding": f"{named[host].severity} ({named[host].kind})" if host in named else ""}
        for host in hosts
    ]
    view = _view(rows, lines)
    view.tones = [named[host].severity if host in named else "" for host in hosts]
    view.notes = [f"100% is {' or '.join(map(rate_cell, usual.values()))}."]
    view.shaded, view.shaded_below = list(columns.values()), enough
    return lowest[hosts[0]], view


def _ends(row: Measurement, seats: list[RankInfo]) -> list[End]:
    places: dict[str | None, list[int]] = defaultdict(list)
    for rank in row.ranks if row.source == "collbench" else ():
        if rank < len(seats):
            places[seats[rank].host].append(seats[rank].local_rank or 0)
    return [(host, tuple(sorted(places[host]))) for host in row.hosts]


def pair_views(run: Run) -> Iterator[View]:
    rows = [row for row in run.measurements if row.stage] + plain(run.measurements)
    for own in _sweeps([row for row in rows if len(row.hosts) == 2]):
        by_pair = grouped(own, lambda row: tuple(sorted(row.hosts)))
        worst = {pair: min(each, key=_rate) for pair, each in by_pair.items()}
        rates = dict(sorted(((pair, _rate(row)) for pair, row in worst.items()), key=lambda each: each[1]))
        if len(rates) < 2:
            continue
        lines = [
            {"host": a, "with": b, "busbw": rate_cell(rate) if rate else worst[a, b].status}
            for (a, b), rate in rates.items()
        ]
        hosts = list(dict.fromkeys(host for pair in rates for host in pair))
        view = _view(own, lines)
        order = _alike_together(hosts[:_MOST_HOSTS_DRAWN], rates)
        view.charts = [Chart("pairs", "Bus bandwidth", "host", {"with": "busbw"}, hosts=order)]
        if len(order) < len(hosts):
            view.notes = [f"Of {len(hosts):,} hosts, the map has the {len(order)} with the slowest pairs."]
        yield view


def _alike_together(hosts: list[str], rates: dict[Pair, float]) -> list[str]:
    """Each host is followed by its fastest partner, so that a split fabric shows as blocks."""
    left = sorted(hosts, key=_by_number)
    chain = [left.pop(0)]
    # Coarse, so that hosts which differ only by noise stay in the order of their names.
    grain = max(rates.values()) / 4
    while left:
        chain.append(max(left, key=lambda host: round(rates.get(tuple(sorted((chain[-1], host))), 0) / grain)))
        left.remove(chain[-1])
    return chain


def _sweeps(rows: Rows, *across: str) -> Iterator[Rows]:
    """Each sweep's figures at its largest size, and its faults at any."""
    rows = [row for row in rows if row.hosts and not is_blended(row)]

    def job(row: Measurement) -> tuple[object, ...]:  # a failed log may not tell its type, or how it was placed
        return row.source, row.op, row.group, len(row.hosts), "stage" in across or row.stage

    faults = grouped((row for row in rows if row.status in FAULTS), job)
    rated = (row for row in rows if row.status == "ok" and row.busbw_gb_per_s)
    for own in grouped(rated, lambda row: key_of(sweep_of(row), (*across, *CIRCUMSTANCES))).values():
        failed = [row for row in faults.get(job(own[0]), ()) if row.dtype in (None, own[0].dtype)]
        yield at_largest_size(own) + failed


def _view(rows: Rows, lines: list[dict[str, str]]) -> View:
    sweep = common([sweep_of(row) for row in rows if row.status == "ok"])
    title = f"{describe(sweep)}, {format_size(rows[0].size_bytes)}"
    return View(title, table_of(lines), op=rows[0].op, group=rows[0].group)


def _by_number(host: str) -> tuple[int, str]:
    return len(host), host


def _rate(row: Measurement) -> float:
    return row.busbw_gb_per_s or 0 if row.status == "ok" else 0
