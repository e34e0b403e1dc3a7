"""How the user wants cases to be measured."""

from dataclasses import dataclass, replace

from collbench.core.cases import Case
from collbench.core.records import Measurement

MODES = ("pipelined", "isolated", "graph")


@dataclass(frozen=True)
class Method:
    mode: str = "pipelined"
    precision: float = 0.01  # the half-width of the median's 95% interval, relative to it
    budget_seconds: float = 0.3  # for one case's samples
    overlap: bool = False  # also run each step beside a GEMM
    inspects_kernels: bool = True  # count their SMs, after the timing
    checks: int = 1  # the calls whose data is checked
    # Fixed counts, in place of the precision and the budget: both, or neither.
    timed_calls: int | None = None
    warmup_calls: int | None = None  # the checks among them
    prefers_graph: bool = False  # graph mode, on a device that has graphs

    @property
    def first_calls(self) -> int:
        """Even if nothing is checked there is one, which connects, and shows what the library does."""
        return max(self.checks, 1)

    def on_device(self, is_cpu: bool) -> "Method":
        return replace(self, mode="graph") if self.prefers_graph and not is_cpu else self

    def row_of(self, case: Case, library: str) -> Measurement:
        """With no figures yet."""
        row = case.row(library, self.mode)
        row.timed_calls, row.warmup_calls, row.unchecked = self.timed_calls, self.warmup_calls, not self.checks or None
        return row
