"""`collbench run`: ops and sizes over each axis of a layout."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import fmean

from collbench.backends.base import Backend
from collbench.core.cases import Case
from collbench.core.errors import UsageError
from collbench.core.grouping import grouped
from collbench.core.matrix import Matrix
from collbench.core.naming import some
from collbench.core.ops import OPS
from collbench.core.records import Measurement, RankInfo
from collbench.core.units import format_rate, format_size
from collbench.launchers.layout import Layout, LayoutOptions
from collbench.launchers.placement import describe_placement
from collbench.launchers.split import Split
from collbench.plans.benchmark import Allocation, Benchmark, Plan, Report, plain_report
from collbench.plans.rounds import Round
from collbench.plans.vary import Variation, varied, warn_of_names
from collbench.results.expectations import References
from collbench.results.journal import Run
from collbench.workloads.base import SweepRequest
from collbench.workloads.catalog import skip_reason, workload_for

SMALLEST_DEFAULT_BYTES = 8
_LARGEST_DEFAULT_BYTES = 2**30  # until the backend is known
EVERY_AXIS, EVERY_ROOT = "all", -1
_SPLIT_AXIS = "split"
_MOST_SIZES = 20_000  # over all cycles
_MIN_BW_SHARE = 0.9  # nccl-tests' allowance

_GRADIENT_TRAFFIC = ("all_reduce", "reduce_scatter", "all_gather")
AXIS_TRAFFIC = {
    "world": ("all_reduce",),
    "tp": ("all_reduce",),
    "cp": ("all_gather",),
    "dp": _GRADIENT_TRAFFIC,
    "pp": ("sendrecv",),
    "ep": ("alltoall",),
    "etp": ("all_reduce",),
    "edp": _GRADIENT_TRAFFIC,
}


@dataclass(frozen=True)
class SweepOptions:
    axes: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    min_bytes: int | None = None
    max_bytes: int | None = None
    factor: int = 2
    step_bytes: int = 2**20  # added from size to size, where the factor is 1
    sizes: tuple[int, ...] = ()  # in place of the four above
    cycles: int = 1
    dtypes: tuple[str, ...] = ()
    redops: tuple[str, ...] = ("sum",)
    root: int = 0
    in_place: bool = False
    parameters: Mapping[str, float] = field(default_factory=dict)  # the workloads' own
    matrix: Matrix | None = None
    variation: Variation | None = None
    split: Split | None = None  # in place of a layout
    min_bw_gb_per_s: float | None = None  # for each op's mean bus bandwidth
    prefers_graph: bool = False
    warnings: tuple[str, ...] = ()  # of options that have no effect

    def __post_init__(self) -> None:
        if self.matrix and "alltoallv" not in self.ops:
            raise UsageError("--matrix needs --op alltoallv")
        sized = self.sizes or self.min_bytes or self.max_bytes or "skew" in self.parameters
        if self.matrix and sized and len(self.ops) == 1:
            raise UsageError("--matrix gives the sizes itself: leave out -b, -e, --sizes and --skew")
        if self.sizes and (self.min_bytes or self.max_bytes or self.factor == 1):
            raise UsageError("--sizes lists the sizes itself: leave out -b, -e and -i")
        if self.variation and self.cycles > 1:
            raise UsageError("--vary repeats the sweep itself: leave out -N")
        if self.min_bytes and self.max_bytes and self.min_bytes > self.max_bytes:
            raise UsageError(f"-b {format_size(self.min_bytes)} is above -e {format_size(self.max_bytes)}")


@dataclass(frozen=True)
class SweepBenchmark(Benchmark):
    options: SweepOptions
    layout: LayoutOptions
    mode: str
    references: References | None = None  # None: those in the run's settings

    def validate(self, world: int, backend: Backend | None) -> None:
        if world == 1:
            raise UsageError("a world of 1 measures no link: start at least 2 ranks")
        if (split := self.options.split) and (self.options.axes or self.layout != LayoutOptions()):
            raise UsageError(f"{split.variable} makes the groups: unset it, or leave out --group and the layout")
        self._rounds(Layout(self.layout, world), backend)

    def plan(self, allocation: Allocation) -> Plan:
        info, layout = allocation.info, Layout(self.layout, allocation.info.world)
        rounds = self._rounds(layout, allocation.backend)
        split = {_SPLIT_AXIS: rounds[0].groups} if rounds[0].label == _SPLIT_AXIS else None
        info.placement = describe_placement(layout, info.seats, allocation.warn, split)
        warn_of_names(self.options.variation, allocation.backend, allocation.warn)
        for warning in self.options.warnings:
            allocation.warn(warning)
        if self.options.split and not split:
            allocation.warn(f"{self.options.split.variable} puts all processes in one group, so the world is measured")
        if self.options.prefers_graph and allocation.backend.on_cpu:
            allocation.warn(f"-G has no effect on {allocation.backend.name}, which has no graphs: the calls are plain")
        if info.launcher != "alone":
            for warning in _unused_devices(info.seats, allocation.backend.device_noun):
                allocation.warn(warning)
        return Plan.fixed(rounds)

    def report(self, run: Run) -> Report:
        report, least = plain_report(run, self.references), self.options.min_bw_gb_per_s
        is_whole_sweep = run.info.state == "complete" and not run.info.repeats
        if least and is_whole_sweep and (shortfalls := list(_below_min_bw(run.measurements, least))):
            run.info.warnings += shortfalls
            return replace(report, exit_code=1)
        return report

    def _rounds(self, layout: Layout, backend: Backend | None) -> list[Round]:
        rounds = plan_sweep(self.options, layout, choose_axes(self.options.axes, layout), backend)
        reasons = [skip_reason(case, len(each.groups[0]), backend, self.mode) for each in rounds for case in each.cases]
        if all(reasons):
            raise UsageError(f"nothing can run: {reasons[0]}")
        return rounds


def plan_sweep(options: SweepOptions, layout: Layout, axes: list[str], backend: Backend | None) -> list[Round]:
    largest = backend.default_largest_bytes if backend else _LARGEST_DEFAULT_BYTES
    sizes = list(options.sizes or islice(_sizes(options, largest), _MOST_SIZES + 1))
    if len(sizes) * options.cycles > _MOST_SIZES and (backend or options.max_bytes or options.sizes):
        raise UsageError(f"a sweep has at most {_MOST_SIZES:,} sizes in all of its cycles: raise -i, or lower -e or -N")
    rounds: list[Round] = []
    for axis in axes:
        groups = options.split.groups(layout.world) if options.split else layout.groups(axis)
        cases = list[Case]()
        for op in options.ops or AXIS_TRAFFIC[axis]:
            request = SweepRequest(
                op=op,
                axis=axis,
                ranks=len(groups[0]),
                sizes=sizes,
                dtypes=options.dtypes,
                redops=options.redops,
                root=options.root,
                in_place=options.in_place,
                parameters=options.parameters,
                backend=backend,
                matrix=options.matrix,
            )
            roots = [options.root]
            if options.root == EVERY_ROOT:
                roots = list(range(request.ranks if op in OPS and OPS[op].rooted else 1))
            for root in roots:
                cases += list(workload_for(op).cases(replace(request, root=root))) * options.cycles
        round_ = Round(_SPLIT_AXIS if options.split and len(groups) > 1 else axis, groups, cases)
        rounds += varied(round_, options.variation, backend) if options.variation else [round_]
    return rounds


def choose_axes(asked: tuple[str, ...], layout: Layout) -> list[str]:
    if not asked:
        return layout.job_axes
    if EVERY_AXIS in asked:
        return ["world", *layout.axes_in_use]
    if single := [axis for axis in asked if layout.sizes.get(axis) == 1]:
        sizes = ", ".join(f"{axis.upper()} {layout.sizes[axis]}" for axis in ("tp", "cp", "dp", "pp", "ep"))
        raise UsageError(f"--group {single[0]} has one rank in each group, so there is nothing to measure ({sizes})")
    return list(asked)


def _sizes(options: SweepOptions, default_largest_bytes: int) -> Iterator[int]:
    size = options.min_bytes or min(SMALLEST_DEFAULT_BYTES, options.max_bytes or SMALLEST_DEFAULT_BYTES)
    largest = options.max_bytes or max(size, default_largest_bytes)
    while size <= largest:
        yield size
        size = size * options.factor if options.factor > 1 else size + options.step_bytes


def _unused_devices(rank_infos: list[RankInfo], noun: str) -> Iterator[str]:
    on_hosts = grouped(rank_infos, lambda each: each.host)
    lone = [own[0] for own in on_hosts.values() if len(own) == 1 and (own[0].visible_devices or 0) > 1]
    for visible, alike in grouped(lone, lambda each: each.visible_devices).items():
        yield (
            f"only 1 of {visible} visible {noun}s is measured on {some(str(each.host) for each in alike)}: "
            f"add -g {visible}, or start a process for each {noun}"
        )


def _below_min_bw(rows: list[Measurement], least: float) -> Iterator[str]:
    measured = (row for row in rows if row.status == "ok" and row.busbw_gb_per_s)
    for (op, group), own in grouped(measured, lambda row: (row.op, row.group)).items():
        if (mean := fmean(row.busbw_gb_per_s or 0 for row in own)) < _MIN_BW_SHARE * least:
            yield (
                f"{op} on {group} FAILED: its mean bus bandwidth of {format_rate(mean)} is more than "
                f"{1 - _MIN_BW_SHARE:.0%} below NCCL_TESTS_MIN_BW={least:g}"
            )
