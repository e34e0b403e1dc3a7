"""An audit's verdict, and the figures of its stages."""

import statistics
from dataclasses import asdict

from collbench.core.findings import Verdict
from collbench.core.grouping import grouped
from collbench.core.naming import counted
from collbench.core.terminal import figure, print_json, print_table, say
from collbench.results.journal import Run


def present_verdict(verdict: Verdict, run: Run, as_json: bool = False) -> None:
    if as_json:
        print_json({"path": str(run.path), **asdict(verdict)})
        return
    say()
    _print_stages(run)
    rounds = f" after {counted(verdict.rounds, 'round')}" if verdict.rounds else ""
    say(f"Verdict: {verdict.verdict.upper()}{rounds}")
    for finding in verdict.findings:
        say(f"  {finding.severity} ({finding.kind}): {finding.message}")
    for remark in verdict.remarks(most_references=3):
        say(remark)
    if worst := verdict.worst_interval:
        say(
            f"Worst of {counted(worst.intervals, 'interval')}: {figure(worst.busbw_gb_per_s)} GB/s, "
            f"{' with '.join(worst.hosts)}, ending {worst.ended}"
        )
    say(f"Good hosts: {verdict.good_hosts or 'none'}")
    say(f"Bad hosts: {verdict.bad_hosts or 'none'}")
    say(f"Results: {run.path}")


def _print_stages(run: Run) -> None:
    stages = grouped((row for row in run.measurements if row.stage), lambda row: (row.stage or "", row.op))
    lines = []
    for (stage, op), rows in stages.items():
        rates = [row.busbw_gb_per_s for row in rows if row.busbw_gb_per_s]
        lines.append(
            {
                "stage": stage,
                "op": op,
                "groups": str(len(rows)),
                "median GB/s": figure(statistics.median(rates) if rates else None),
                "slowest GB/s": figure(min(rates, default=None)),
                "not ok": str(sum(row.status != "ok" for row in rows) or ""),
            }
        )
    if lines:
        print_table(lines, left=("stage", "op"))
        say()
