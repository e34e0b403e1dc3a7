"""What a run stores. docs/format.md describes each field."""

from collections.abc import Collection
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Annotated, Any, Literal

from collbench.core.bounds import Count, Figure
from collbench.core.findings import Finding, HostReport, HostResult, Verdict
from collbench.core.replay import JobFinding, JobSummary
from collbench.core.roles import Combine, Identifies, by_rank, declared, low_median, mean, union
from collbench.core.settings import Recommendation
from collbench.core.traffic import RankedLayout, Traffic

FORMAT_VERSION = 4
RUN_FILES = INFO_FILE, ROWS_FILE = "run.json", "measurements.jsonl"
LARGEST_WORLD = 2**20
# The entries of `settings` that are read again.
LINK_SETTINGS = ("link_rate", "nics_per_node", "oversubscription")

Status = Literal["ok", "wrong", "timeout", "failed", "skipped"]
FAULTS = ("wrong", "timeout", "failed")
Shape = dict[str, int | float | str | bool | None]  # a workload's own parameters, such as tokens and experts

_CURVE, _CIRCUMSTANCE = Identifies.CURVE, Identifies.CIRCUMSTANCE


@dataclass(kw_only=True)
class Measurement:
    """One step of one case on one group. What was not measured is None."""

    op: Annotated[str, _CURVE]
    backend: Annotated[str, _CURVE]
    group: Annotated[str, _CURVE]
    group_index: Count = 0
    ranks: list[Count]
    hosts: list[str]
    dtype: Annotated[str | None, _CURVE] = None
    size_bytes: Count
    status: Status
    reason: str | None = None

    time_us: Figure | None = None
    algbw_gb_per_s: Figure | None = None
    busbw_gb_per_s: Figure | None = None
    sms: Annotated[Count | None, Combine(max)] = None

    redop: Annotated[str | None, _CURVE] = None
    root: Annotated[int | None, _CURVE] = None
    in_place: Annotated[bool | None, _CURVE] = None
    skew: Annotated[Figure | None, _CURVE] = None
    wrap_around: Annotated[bool | None, _CURVE] = None

    shape: Annotated[Shape | None, _CURVE] = None
    setting: Annotated[dict[str, str] | None, _CURVE] = None  # the varied settings, and their values

    source: Annotated[str, _CURVE] = "collbench"
    mode: Annotated[str | None, _CURVE] = None
    # Null unless nccl-tests' flags fixed them. Each makes another method, and so another series.
    timed_calls: Annotated[Count | None, _CURVE] = None
    warmup_calls: Annotated[Count | None, _CURVE] = None
    unchecked: Annotated[bool | None, _CURVE] = None
    timing: Annotated[str | None, _CIRCUMSTANCE] = None
    device: Annotated[str | None, _CIRCUMSTANCE] = None
    shared_device: Annotated[bool, _CIRCUMSTANCE] = False
    concurrent_groups: Annotated[Count | None, _CIRCUMSTANCE] = None
    hosts_per_group: Count | None = None  # of an imported row that blends like groups (NCCL_TESTS_SPLIT)
    calls_per_sample: Count | None = None
    # Not the mean: the first rank also writes NCCL's tuning line for each call.
    host_us: Annotated[Figure | None, Combine(low_median)] = None
    time_low_us: Figure | None = None
    time_high_us: Figure | None = None
    mean_over_ranks_us: Annotated[Figure | None, Combine(mean)] = None
    p50_us: Figure | None = None
    p95_us: Figure | None = None
    p99_us: Figure | None = None
    # An audit's: the slowest window of any, timed or not, and the share of the time that each rank waited for a CPU.
    longest_us: Annotated[Figure | None, Combine(max)] = None
    cpu_waits: Annotated[list[Figure | None] | None, Combine(by_rank)] = None

    # One rank on sockets, or without GPUDirect, holds back its whole group.
    transports: Annotated[list[str] | None, Combine(union)] = None
    nics: Annotated[list[str | None] | None, Combine(by_rank)] = None  # by rank in the group
    gpudirect_rdma: Annotated[bool | None, Combine(all)] = None
    algorithm: str | None = None
    protocol: str | None = None
    channels: Count | None = None
    emulated: str | None = None  # what ran in place of an op that the library lacks

    logical_bytes: Figure | None = None
    wire_bytes: Figure | None = None
    wire_bytes_within_nodes: Figure | None = None
    wire_bytes_between_nodes: Figure | None = None
    imbalance: Figure | None = None
    # Kernels' own figures are the mean over ranks, as their libraries give them.
    kernel_us: Annotated[Figure | None, Combine(mean)] = None
    epilogue_us: Annotated[Figure | None, Combine(mean)] = None
    epilogue_sms: Annotated[Count | None, Combine(max)] = None
    deepep_gb_per_s: Annotated[Figure | None, Combine(mean)] = None

    relative_error: Annotated[Figure | None, Combine(max)] = None
    fused_gain: Figure | None = None  # the unfused form's time over this one's
    compute_us: Figure | None = None  # of a layer: its experts' work, with nothing sent
    hidden_share: Figure | None = None  # of the unfused layer's communication
    overlap_slowdown: Figure | None = None
    gemm_us: Figure | None = None
    gemm_slowdown: Figure | None = None

    round: Count | None = None
    stage: Annotated[str | None, _CURVE] = None

    ended: str | None = None

    suspects: list[Count] | None = None
    never_entered: list[Count] | None = None
    never_finished: list[Count] | None = None
    wrong_elements: Annotated[Count | None, Combine(sum)] = None

    rank_medians_us: Annotated[list[Figure] | None, Combine(by_rank)] = None
    samples_us: list[Figure] | None = None

    @property
    def curve(self) -> dict[str, Any]:
        """What the rows of one sweep over sizes have in common, on every group of an axis."""
        return dict(zip(_CURVE_FIELDS, _curve_values(self), strict=True))

    def options(self, names: Collection[str]) -> Shape:
        """These entries of its shape, and the varied setting."""
        return {**{name: value for name, value in (self.shape or {}).items() if name in names}, **(self.setting or {})}


ROLES = declared(Measurement)
# A title names them in this order, and other programs keep titles as the names of tests.
_CURVE_FIELDS = sorted(
    (name for name in ROLES if _CURVE in ROLES[name]), key=lambda name: name not in ("group", "stage")
)
CIRCUMSTANCES = tuple(
    sorted((name for name in ROLES if _CIRCUMSTANCE in ROLES[name]), key=lambda name: "device" in name)
)
_curve_values = attrgetter(*_CURVE_FIELDS)


@dataclass(kw_only=True)
class RankInfo:
    """Where a rank ran."""

    rank: Count
    host: str | None
    local_rank: Count | None = None
    device: str | None = None
    device_uuid: str | None = None
    memory_bytes: Count | None = None  # an accelerator's
    visible_devices: Count | None = None
    shared_device: bool = False
    nvlink: bool | None = None
    clique: str | None = None
    nic: str | None = None  # where the library is told which to use
    nic_gb_per_s: Figure | None = None  # of the NICs that fall to its GPU; 0 if the host's other GPUs have them all
    cpus: str | None = None
    cpus_bound_by: str | None = None
    timer_floor_us: Figure | None = None
    copy_gb_per_s: Figure | None = None
    problem: str | None = None  # why the rank dropped out of the run


@dataclass(kw_only=True)
class HostInfo:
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
    label: str | None = None  # of --label
    repeats: str | None = None  # the folder's name of the run of which this one measures some cases again
    backend: str | None = None
    finished: str | None = None
    state: Literal["running", "complete", "interrupted", "aborted"] = "running"
    exit_code: int | None = None
    error: str | None = None
    measurement_count: Count | None = None  # that had been written; it shows a copy that was cut short
    warnings: list[str] = field(default_factory=list)
    placement: list[str] = field(default_factory=list)
    hosts: dict[str, HostInfo] = field(default_factory=dict)
    seats: list[RankInfo] = field(default_factory=list)
    calibration: list[dict[str, Any]] = field(default_factory=list)
    variations: list[dict[str, Any]] = field(default_factory=list)
    recommendation: Recommendation | None = None  # of --vary
    host_findings: list[Finding] = field(default_factory=list)
    verdict: Verdict | None = None
    retested: dict[str, HostResult] | None = None  # under --retest: what the earlier run said of these hosts
    layouts: list[RankedLayout] = field(default_factory=list)  # of `step --search`, fastest first
    notes: list[str] = field(default_factory=list)  # what `step` assumed
    traffic: list[Traffic] = field(default_factory=list)  # of `step` and `replay`
    seconds: Figure | None = None  # that the traffic takes in one step
    job: JobSummary | None = None  # of `replay`
    findings: list[JobFinding] | None = None  # of `step` and `replay`
