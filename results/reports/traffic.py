"""The tables of what a job sends in one step."""

from collections.abc import Sequence

from collbench.core.grouping import grouped
from collbench.core.records import RunInfo
from collbench.core.terminal import figure, print_table, say
from collbench.core.traffic import Traffic, total_seconds
from collbench.core.units import format_size, seconds_cell, time_cell

_LEFT = ("group", "op", "dtype", "carries", "overlapped")


def _costliest_first(traffic: Sequence[Traffic]) -> list[Traffic]:
    """Each group's entries stay together. Before anything is measured, bytes stand for time."""

    def cost(entries: Sequence[Traffic]) -> tuple[float, float]:
        return -sum(each.seconds or 0 for each in entries), -sum(each.calls * each.size_bytes for each in entries)

    by_group = sorted(grouped(traffic, lambda each: each.group).values(), key=cost)
    return [each for entries in by_group for each in sorted(entries, key=lambda each: cost([each]))]


def print_traffic(traffic: Sequence[Traffic]) -> None:
    say()
    if not traffic:
        say("Nothing is sent.")
        return
    print_table(list(map(_line, _costliest_first(traffic))), left=_LEFT, keys=("group", "op", "size"))
    if any(each.job_time_includes_waiting for each in traffic):
        say("<= marks a time that may include waiting for another rank.")
    for each in traffic:
        if each.reason:
            say(f"Not measured: {each.op} of {format_size(each.size_bytes)} on {each.group} ({each.reason})")


def print_seconds(traffic: Sequence[Traffic]) -> None:
    """For each group, and in all."""
    total = total_seconds(traffic)
    by_group = grouped(_costliest_first(traffic), lambda each: each.group) | {"all": list(traffic)}
    lines = []
    for group, entries in by_group.items():
        seconds = total_seconds(entries)
        overlapped = sum((each.overlapped_calls or 0) * (each.time_us or 0) / 1e6 for each in entries)
        lines.append(
            {
                "group": group,
                "time a step": "not measured" if seconds is None else seconds_cell(seconds),
                "share": f"{seconds / total:.0%}" if seconds and total else "-",
                "of which overlapped": seconds_cell(overlapped) if seconds and overlapped else "-",
            }
        )
    say()
    print_table(lines, left=("group",))


def conclusions(info: RunInfo) -> list[str]:
    """Of `step` or `replay`, for a page that has no table of traffic."""
    lines = [f"A step's calls take {seconds_cell(info.seconds)}, one after another."] * (info.seconds is not None)
    return lines + [each.on_one_line for each in info.findings or ()]


def _line(entry: Traffic) -> dict[str, str]:
    overlapped = {None: "", 0: "no", entry.calls: "yes"}.get(entry.overlapped_calls, f"{entry.overlapped_calls} calls")
    return {
        "group": entry.group,
        "op": entry.op,
        "dtype": entry.dtype or "-",
        "size": format_size(entry.size_bytes),
        "calls": f"{entry.calls:.10g}" if entry.calls % 1 == 0 else figure(entry.calls),
        "time a call": time_cell(entry.time_us),
        "time a step": seconds_cell(entry.seconds),
        "in the job": "<= " * bool(entry.job_time_includes_waiting) + time_cell(entry.job_time_us),
        "expected": time_cell(entry.expected_us),
        "overlapped": overlapped,
        "carries": entry.carries or "",
    }
