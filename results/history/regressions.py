"""What `collbench regress` finds: one regression for each series that is affected."""

from dataclasses import dataclass, field
from typing import Literal

RegressionKind = Literal["step", "group", "drift", "flapping", "node", "failed", "missing"]
GRADUAL = ("drift", "flapping")  # they have no sharp beginning


@dataclass(kw_only=True)
class Regression:
    kind: RegressionKind  # step: the median group; group: some groups only
    sweep: int
    size_bytes: int
    first_run: int
    previous_run: int | None = None
    hosts: list[str]
    groups: list[int] = field(default_factory=list)
    change: float | None = None  # of the time: 0.05 is 5% slower
    before_us: float | None = None
    after_us: float | None = None
    reason: str | None = None
    ran_before: list[str] = field(default_factory=list)  # transports and algorithms
    ran_after: list[str] = field(default_factory=list)
    slow_runs: list[int] = field(default_factory=list)  # of a node, or a flapping series
    runs_since: int | None = None  # of a slower series, from first_run on
    overdue: bool = False  # missing because its job no longer runs; first_run is then its last
    confirmed: bool = True
    warning: bool = False  # too little to fail a check, or to be measured again
