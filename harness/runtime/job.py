"""What a measuring command is asked to do."""

from dataclasses import dataclass
from typing import Any

from collbench.plans.benchmark import Benchmark
from collbench.runtime.options import JobOptions


@dataclass(frozen=True)
class Job:
    benchmark: Benchmark
    options: JobOptions
    # Stored with the run, to say how it was asked for.
    command: list[str]
    settings: dict[str, Any]
    # Called from a program: it keeps off that program's port, needs every rank, and sends each of them the results.
    embedded: bool = False
    refusal: str | None = None  # a usage error that rank 0 alone has seen, and that every rank must hear
