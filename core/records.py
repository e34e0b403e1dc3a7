"""What a run stores. docs/format.md describes each field."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal

from collbench.core.bounds import Count, Figure
from collbench.core.cases import MOE_STEPS
from collbench.core.findings import Finding, HostReport, Verdict

FORMAT_VERSION = 2
RUN_FILES = INFO_FILE, ROWS_FILE = "run.json", "measurements.jsonl"
LARGEST_WORLD = 2**20

Status = Literal["ok", "wrong", "timeout", "failed", "skipped"]
FAULTS = ("wrong", "timeout", "failed")
_CURVE_FIELDS = (
    *("group", "stage", "op", "backend", "dtype", "redop", "root", "in_place", "skew", "wrap_around"),
    *("shape", "setting", "source", "mode"),
)
_curve_values = attrgetter(*_CURVE_FIELDS)


@dataclass(kw_only=True)
class Measurement:
    """One step of one case on one group. What was not measured is None."""

    op: str
    backend: str
    group: str
    group_index: Count = 0
    ranks: list[Count]
    hosts: list[str]
    dtype: str | None = None
    size_bytes: Count
    status: Status
    reason: str | None = None

    time_us: Figure | None = None
    algbw_gb_per_s: Figure | None = None
    busbw_gb_per_s: Figure | None = None
    sms: Count | None = None

    redop: str | None = None
    root: int | None = None
    in_place: bool | None = None
    skew: Figure | None = None
    wrap_around: bool | None = None

    shape: dict[str, Any] | None = None  # a workload's own parameters, such as tokens and experts
    setting: dict[str, str] | None = None  # the one varied setting, and its value

    source: str = "collbench"
    mode: str | None = None
    timing: str | None = None
    device: str | None = None
    shared_device: bool = False
    concurrent_groups: Count | None = None
    calls_per_sample: Count | None = None
    host_us: Figure | None = None
    time_low_us: Figure | None = None
    time_high_us: Figure | None = None
    mean_over_ranks_us: Figure | None = None
    p50_us: Figure | None = None
    p95_us: Figure | None = None
    p99_us: Figure | None = None

    transports: list[str] | None = None
    nics: list[str | None] | None = None  # by position in the group
    gpudirect_rdma: bool | None = None
    algorithm: str | None = None
    protocol: str | None = None
    channels: Count | None = None
    emulated: str | None = None  # what ran in place of an op that the library lacks

    logical_bytes: Figure | None = None
    wire_bytes: Figure | None = None
    wire_bytes_within_nodes: Figure | None = None
    wire_bytes_between_nodes: Figure | None = None
    imbalance: Figure | None = None
    kernel_us: Figure | None = None
    epilogue_us: Figure | None = None
    epilogue_sms: Count | None = None
    deepep_gb_per_s: Figure | None = None

    relative_error: Figure | None = None
    fused_gain: Figure | None = None  # the unfused pair's time over the fused operator's
    overlap_slowdown: Figure | None = None
    gemm_us: Figure | None = None
    gemm_slowdown: Figure | None = None

    round: Count | None = None
    stage: str | None = None

    ended: str | None = None

    suspects: list[Count] | None = None
    never_entered: list[Count] | None = None
    never_finished: list[Count] | None = None
    wrong_elements: Count | None = None

    rank_medians_us: list[Figure] | None = None
    samples_us: list[Figure] | None = None

    @property
    def is_moe(self) -> bool:
        """An imported program may bear any name."""
        return self.op in MOE_STEPS and self.source == "collbench"

    @property
    def curve(self) -> dict[str, Any]:
        """What the rows of one sweep over sizes have in common, on every group of an axis."""
        return dict(zip(_CURVE_FIELDS, _curve_values(self), strict=True))


@dataclass(kw_only=True)
class RankInfo:
    """Where a rank ran."""

    rank: Count
    host: str | None
    local_rank: Count | None = None
    device: str | None = None
    device_uuid: str | None = None
    visible_devices: Count | None = None
    shared_device: bool = False
    nvlink: bool | None = None
    clique: str | None = None
    nic: str | None = None  # where the library is told which to use
    cpus: str | None = None
    cpus_bound_by: str | None = None
    timer_floor_us: Figure | None = None
    copy_gb_per_s: Figure | None = None
    problem: str | None = None  # why the rank dropped out of the run


@dataclass(kw_only=True)
class Host:
    versions: dict[str, str | None]
    environment: dict[str, str]
    rdma_nics: list[str]
    switch: str | None = None
    report: HostReport | None = None


@dataclass(kw_only=True)
class RunInfo:
    collbench: str
    command: list[str]
    started: str
    launcher: str
    world: Count
    settings: dict[str, Any]
    backend: str | None = None
    finished: str | None = None
    state: Literal["running", "complete", "interrupted", "aborted"] = "running"
    exit_code: int | None = None
    error: str | None = None
    measurement_count: Count | None = None  # that had been written; it shows a copy that was cut short
    warnings: list[str] = field(default_factory=list)
    placement: list[str] = field(default_factory=list)
    hosts: dict[str, Host] = field(default_factory=dict)
    seats: list[RankInfo] = field(default_factory=list)
    calibration: list[dict[str, Any]] = field(default_factory=list)
    variations: list[dict[str, Any]] = field(default_factory=list)
    host_findings: list[Finding] = field(default_factory=list)
    verdict: Verdict | None = None
