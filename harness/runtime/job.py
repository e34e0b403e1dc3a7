"""What a measuring command is asked to do, and how it ended."""

from dataclasses import dataclass
from pathlib import Path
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


@dataclass(frozen=True)
class JobResult:
    exit_code: int
    run_folder: Path | None = None  # on rank 0
