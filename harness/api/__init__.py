"""What `collbench` offers to programs. docs/python.md describes it."""

from collbench.api.calls import judge, run_audit, run_sweep
from collbench.api.results import AuditResult, SweepMeasurement, SweepResult

__all__ = ["AuditResult", "SweepMeasurement", "SweepResult", "judge", "run_audit", "run_sweep"]
