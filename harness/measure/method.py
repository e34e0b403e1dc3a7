"""How the user wants cases to be measured."""

from dataclasses import dataclass

MODES = ("pipelined", "isolated", "graph")


@dataclass(frozen=True)
class Method:
    mode: str = "pipelined"
    precision: float = 0.01  # the half-width of the median's 95% interval, relative to it
    budget_seconds: float = 0.3  # for one case's samples
    overlap: bool = False  # also run each step beside a GEMM
    inspects_kernels: bool = True  # count their SMs, after the timing
