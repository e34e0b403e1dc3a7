"""What a comparison comes to, in a sentence for each difference, with the worst first."""

import math

from collbench.core.findings import Outcome
from collbench.core.grouping import grouped
from collbench.core.naming import host_list, some
from collbench.core.records import FAULTS
from collbench.core.series import describe
from collbench.core.units import format_rate, format_size, format_time
from collbench.results.history.changes import Change, GroupChange
from collbench.results.history.host_changes import Fault, HostChange, HostSide


def headlines(
    verdicts: tuple[Outcome, Outcome] | None, hosts: list[HostChange], faults: list[Fault], changes: list[Change]
) -> list[str]:
    slower, faster = (_moved(changes, verdict) for verdict in ("slower", "faster"))
    if verdicts:  # an audit has traced its failed cases to their hosts
        lines = [f"Verdict: {verdicts[0]} -> {verdicts[1]}", *map(_host, filter(_is_news, hosts)), *slower, *faster]
        left = host_list(each.host for each in hosts if each.was_left_alone)
        return lines + [f"Good in A, and not measured in B: {left}"] * bool(left)
    new = [each for each in faults if each.after in FAULTS and each.before not in FAULTS]
    return [*map(fault_text, new), *slower, *map(fault_text, faults[len(new) :]), *faster]


def side_text(side: HostSide) -> str:
    figures = [
        form(value) for form, value in ((format_rate, side.busbw_gb_per_s), (format_time, side.time_us)) if value
    ]
    return ", ".join([side.state, *figures])


def _is_news(host: HostChange) -> bool:
    stayed_good = host.before.state == host.after.state == "good" and host.verdict not in ("slower", "faster")
    return not (stayed_good or host.was_left_alone)


def _host(host: HostChange) -> str:
    finding = host.after.finding or (host.before.finding and f"was: {host.before.finding}")
    return f"{host.host}: {side_text(host.before)} -> {side_text(host.after)}" + (f" ({finding})" if finding else "")


def fault_text(fault: Fault) -> str:
    where = f"{_sizes(fault.sizes_bytes)}, {describe(fault.sweep)}"
    return f"{fault.before} -> {fault.after} on {some(fault.hosts) or 'unnamed hosts'}: {where} ({fault.reason})"


def _moved(changes: list[Change], verdict: str) -> list[str]:
    """A line for each sweep's median, and for each set of hosts whose groups moved without it, or twice as far."""
    moves: list[tuple[str, Change, Change | GroupChange]] = []
    for change in changes:
        has_moved = change.median_verdict == verdict
        moves += [("", change, change)] * has_moved
        for group in change.groups:
            if group.verdict == verdict and not (has_moved and _distance(group) < 2 * _distance(change)):
                moves.append(
                    (f" on {some(group.hosts)}" if group.hosts else f" in group {group.group_index}", change, group)
                )
    lines = []
    for (where, title), own in grouped(moves, lambda move: (move[0], title_of(move[1]))).items():
        _, change, most = max(own, key=lambda move: _distance(move[2]))
        figures = f"{format_time(most.a_us)} -> {format_time(most.b_us)} at {format_size(change.size_bytes)}"
        sizes = _sizes([each.size_bytes for _, each, _ in own])
        lines.append((_distance(most), f"{most.change:+.1%} {verdict}{where} ({figures}): {sizes}, {title}"))
    return [text for _, text in sorted(lines, key=lambda line: -line[0])]


def title_of(change: Change) -> str:
    return describe(change.sweep) + (f" [{'; '.join(change.differs)}]" if change.differs else "")


def _distance(change: Change | GroupChange) -> float:
    return abs(math.log(change.b_us / change.a_us))


def _sizes(sizes: list[int]) -> str:
    return " to ".join(map(format_size, sorted({min(sizes), max(sizes)})))
