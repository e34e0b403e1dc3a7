"""What the calls return: the commands' --json documents, typed. Each stands for its run's folder as a path does."""

from dataclasses import dataclass
from pathlib import Path

from collbench.core.findings import Verdict
from collbench.core.naming import counted, hosts_in
from collbench.core.records import Measurement, RunInfo
from collbench.results.reader import read_run
from collbench.results.reports.run import print_run
from collbench.results.reports.verdict import present_verdict


@dataclass(kw_only=True)
class SweepMeasurement(Measurement):
    expected_busbw_gb_per_s: float | None = None  # what healthy hardware reaches, where that is known


@dataclass(kw_only=True, repr=False)
class SweepResult(RunInfo):
    path: Path  # on rank 0's host
    measurements: list[SweepMeasurement]

    def show(self) -> None:
        """Prints what `collbench show` prints. It reads the run's folder."""
        print_run(read_run(self.path))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        rows = counted(len(self.measurements), "measurement")
        return f"<SweepResult: {rows} on {counted(self.world, 'rank')}, exit code {self.exit_code}, in {self.path}>"


@dataclass(kw_only=True, repr=False)
class AuditResult(Verdict):
    path: Path  # on rank 0's host

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def good_host_names(self) -> list[str]:
        return hosts_in(self.good_hosts)

    @property
    def bad_host_names(self) -> list[str]:
        return hosts_in(self.bad_hosts)

    def show(self) -> None:
        """Prints what the command prints. It reads the run's folder."""
        present_verdict(self, read_run(self.path))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        findings = counted(len(self.findings), "finding")
        return f"<AuditResult: {self.verdict}, {findings}, bad hosts: {self.bad_hosts or 'none'}, in {self.path}>"
