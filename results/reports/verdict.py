"""An audit's verdict, and the figures of its stages."""

from dataclasses import asdict

from collbench.core.findings import HostResult, Verdict
from collbench.core.grouping import grouped
from collbench.core.naming import counted
from collbench.core.records import Measurement
from collbench.core.stages import Stage, stage_of
from collbench.core.terminal import print_json, print_table, say
from collbench.core.units import format_rate, format_time
from collbench.results.expectations.expectations import SMALLEST_JUDGED_BYTES
from collbench.results.journal import Run

_MOST_REFERENCES = 12


def present_verdict(verdict: Verdict, run: Run, as_json: bool = False) -> None:
    if as_json:
        print_json({"path": str(run.path), **asdict(verdict)})
        return
    say()
    _print_stages(run, verdict.rates_in_bits)
    rounds = f" after {counted(verdict.rounds, 'round')}" if verdict.rounds else ""
    say(f"Verdict: {verdict.verdict.upper()}{rounds}")
    for finding in verdict.findings:
        headline, *details = finding.message.split("\n")
        say(f"  {finding.severity} ({finding.kind}): {headline}")
        for line in details:
            say(f"      {line}")
    _print_retests(verdict)
    for remark in verdict.remarks(_MOST_REFERENCES):
        say(remark)
    if worst := verdict.worst_interval:
        say(
            f"Worst of {counted(worst.intervals, 'interval')}: {_rate(worst.busbw_gb_per_s, verdict.rates_in_bits)}, "
            f"{' with '.join(worst.hosts)}, ending {worst.ended}"
        )
    say(f"Good hosts: {verdict.good_hosts or 'none'}")
    say(f"Bad hosts: {verdict.bad_hosts or 'none'}")
    say(f"Results: {run.path}")


def stage_lines(run: Run, in_bits: bool) -> list[tuple[dict[str, str], list[Measurement]]]:
    """Each with the rows that have a figure, slowest first."""
    staged = (row for row in run.measurements if row.stage)
    lines = []
    for (stage, op, is_small), rows in grouped(staged, lambda row: (row.stage or "", row.op, _is_small(row))).items():
        measured = sorted((row for row in rows if row.busbw_gb_per_s), key=lambda row: row.busbw_gb_per_s or 0)
        cells = [_figure(row, in_bits) for row in (measured[len(measured) // 2], measured[0])] if measured else "--"
        line = {
            "stage": stage,
            "op": f"{op}, small" if is_small else op,
            "groups": str(len(rows)),
            "median": cells[0],
            "slowest": cells[1],
            "not ok": str(sum(row.status != "ok" for row in rows) or ""),
        }
        lines.append((line, measured))
    return lines


def _print_stages(run: Run, in_bits: bool) -> None:
    if lines := [line for line, _ in stage_lines(run, in_bits)]:
        print_table(lines, left=("stage", "op"), keys=("stage", "op"))
        say()


def retest_lines(verdict: Verdict) -> list[dict[str, str]]:
    def told(result: HostResult) -> str:
        return result.state + (f", {_rate(result.busbw_gb_per_s, verdict.rates_in_bits)}" * bool(result.busbw_gb_per_s))

    return [
        {"host": each.host, "before": told(each.before), "after": told(each.after), "was": each.before.finding or ""}
        for each in verdict.retest
    ]


def _print_retests(verdict: Verdict) -> None:
    if lines := retest_lines(verdict):
        say()
        print_table(lines, left=list(lines[0]))
        say()


def _is_small(row: Measurement) -> bool:
    return 0 < row.size_bytes < SMALLEST_JUDGED_BYTES


def _figure(row: Measurement, in_bits: bool) -> str:
    if _is_small(row) and row.time_us:
        return format_time(row.time_us)
    return _rate(row.busbw_gb_per_s, in_bits and len(row.hosts) > 1 and stage_of(row) is not Stage.NVLINK_DOMAINS)


def _rate(gb_per_s: float | None, in_bits: bool) -> str:
    return format_rate(gb_per_s, in_bits) if gb_per_s else "-"
