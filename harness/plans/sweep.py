"""The planner of `collbench run`: ops and sizes over each axis of a layout."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from collbench.backends.catalog import Backend
from collbench.core.cases import Case
from collbench.core.errors import UsageError
from collbench.core.ops import DTYPE_BYTES, OPS, Buffers
from collbench.core.units import format_size
from collbench.launchers.layout import Layout
from collbench.plans.rounds import Round

SMALLEST_DEFAULT_BYTES = 8
_LARGEST_DEFAULT_BYTES = 2**30  # until the backend is known
# A matmul's usual sides and type.
_ACCELERATOR_MATMUL, _CPU_MATMUL = (4096, "bfloat16"), (256, "float32")
_MATMUL_DTYPES = ("float32", "float16", "bfloat16", "float64")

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
    dtypes: tuple[str, ...] = ()
    redops: tuple[str, ...] = ("sum",)
    root: int = 0
    in_place: bool = False
    skew: float = 1.0
    tail_bytes: int = 128 * 1024
    matmul_k: int | None = None
    matmul_n: int | None = None

    def __post_init__(self) -> None:
        if self.min_bytes and self.max_bytes and self.min_bytes > self.max_bytes:
            raise UsageError(f"-b {format_size(self.min_bytes)} is above -e {format_size(self.max_bytes)}")


def plan_sweep(options: SweepOptions, layout: Layout, axes: list[str], backend: Backend | None) -> list[Round]:
    sizes = list(_sizes(options, backend.default_largest_bytes if backend else _LARGEST_DEFAULT_BYTES))
    rounds = []
    for axis in axes:
        groups = layout.groups(axis)
        ops = options.ops or AXIS_TRAFFIC[axis]
        cases = [case for op in ops for case in _cases(options, op, axis, len(groups[0]), sizes, backend)]
        rounds.append(Round(axis, groups, cases))
    return rounds


def choose_axes(asked: tuple[str, ...], layout: Layout) -> list[str]:
    if not asked:
        return layout.job_axes
    if single := [axis for axis in asked if layout.sizes.get(axis) == 1]:
        sizes = ", ".join(f"{axis.upper()} {layout.sizes[axis]}" for axis in ("tp", "cp", "dp", "pp", "ep"))
        raise UsageError(f"--group {single[0]} has one rank in each group, so there is nothing to measure ({sizes})")
    return list(asked)


def _sizes(options: SweepOptions, default_largest_bytes: int) -> Iterator[int]:
    size = options.min_bytes or min(SMALLEST_DEFAULT_BYTES, options.max_bytes or SMALLEST_DEFAULT_BYTES)
    largest = options.max_bytes or max(size, default_largest_bytes)
    while size <= largest:
        yield size
        size *= options.factor


def _cases(
    options: SweepOptions, name: str, axis: str, ranks: int, sizes: list[int], backend: Backend | None
) -> Iterator[Case]:
    op = OPS[name]
    if op.buffers is Buffers.NONE:
        yield Case(name, None, 0)
        return
    if op.row_length:
        yield from _matmul_cases(options, name, ranks, sizes, bool(backend and backend.on_cpu))
        return
    if op.rooted and options.root >= ranks:
        raise UsageError(f"--root {options.root} is outside a {axis} group of {ranks} ranks, numbered from 0")
    dtypes = [op.only_dtype] if op.only_dtype else options.dtypes or ["float32"]
    in_place_only = op.buffers is Buffers.ONE and not (backend and name in backend.out_of_place)
    for dtype, redop in itertools.product(dtypes, options.redops if op.reduces else [None]):
        moved = sorted({op.size_for(size, dtype, ranks) for size in sizes} - {0})
        # With no size left the op still gets a row, which says why it was skipped.
        for size in moved or sizes[-1:]:
            yield Case(
                name,
                dtype,
                size,
                redop=redop,
                root=options.root if op.rooted else None,
                in_place=in_place_only or (options.in_place and op.buffers is not Buffers.TWO),
                skew=options.skew if name == "alltoallv" or op.uneven_shares else None,
                wrap_around=axis != "pp" if name == "sendrecv" else None,
                shape={"tail_bytes": options.tail_bytes} if name == "cp_exchange" else None,
                # The float32 sum, and on a CPU its input in float32 too.
                own_bytes={"grad_alltoall_sum": 3 * size, "cp_exchange": 2 * options.tail_bytes}.get(name, 0),
            )


def _matmul_cases(options: SweepOptions, name: str, ranks: int, sizes: list[int], on_cpu: bool) -> Iterator[Case]:
    """The size is that of the array which moves, in whole rows for each rank."""
    side, usual_dtype = _CPU_MATMUL if on_cpu else _ACCELERATOR_MATMUL
    shape = {"k": options.matmul_k or side, "n": options.matmul_n or side}
    op = OPS[name]
    for dtype in options.dtypes or [usual_dtype]:
        row_bytes = shape[op.row_length or ""] * DTYPE_BYTES[dtype]
        grain = ranks * row_bytes
        moved = sorted({size - size % grain for size in sizes} - {0})
        skip_reason = None if moved else f"{name} of {dtype} on {ranks} ranks needs at least {grain} bytes"
        if dtype not in _MATMUL_DTYPES:
            skip_reason = f"{name} takes {', '.join(_MATMUL_DTYPES)}, not {dtype}"
        for size in moved or sizes[-1:]:
            # The operands and both forms' results, and what the check compares them with.
            elements = 5 * (size // row_bytes) * (shape["k"] + shape["n"]) + 2 * shape["k"] * shape["n"]
            redop = "sum" if op.reduces else None
            yield Case(
                name, dtype, size, redop, shape=shape, skip_reason=skip_reason, own_bytes=elements * DTYPE_BYTES[dtype]
            )
