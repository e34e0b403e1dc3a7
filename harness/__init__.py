"""Benchmark collective communication and say what the figures mean."""

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from collbench.core.errors import CollbenchError, UsageError

if TYPE_CHECKING:
    import pandas

    from collbench.api import AuditResult, SweepMeasurement, SweepResult, judge, run_audit, run_sweep
else:

    def __getattr__(name: str) -> object:
        """Loads the API at its first use, so that importing collbench costs nothing."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("collbench.api"), name)


__version__ = "0.1.0"
__all__ = [
    "AuditResult",
    "CollbenchError",
    "SweepMeasurement",
    "SweepResult",
    "UsageError",
    "judge",
    "load",
    "run_audit",
    "run_sweep",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load(path: str | os.PathLike[str]) -> "pandas.DataFrame":
    """The measurements of a run, or of every run in a history, one on each row."""
    from collbench.results.frame import load_frame

    return load_frame(Path(path))
