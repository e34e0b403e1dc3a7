"""nccl-tests' flags and variables, in collbench's terms."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import click

from collbench.cli.help import section
from collbench.cli.values import COUNT, Number
from collbench.core.errors import UsageError
from collbench.launchers.split import Split
from collbench.measure.method import Method

_ITERS, _WARMUP_ITERS = 20, 1  # nccl-tests' defaults
_MOST_CALLS = 100_000
_CALLS = click.IntRange(0, _MOST_CALLS)
_USUAL_SAMPLING = Method.precision, Method.budget_seconds
_LEAVE_OUT = "Leave it out"
_HOST_API = f"collbench calls NCCL's own collectives. {_LEAVE_OUT}"


@dataclass(frozen=True)
class _Foreign:
    """A flag that collbench has no use for, unless its value asks for what collbench does anyway."""

    flags: str
    usual: tuple[int, ...]
    advice: str
    changes_figures: bool = False  # so the run is refused; else it goes on with a warning

    @property
    def name(self) -> str:
        return self.flags.rpartition("--")[2]


_FOREIGN = (
    _Foreign("-a --average", (3,), "a time is the slowest rank's. --json has mean_over_ranks_us and rank_medians_us"),
    _Foreign("-C --report_cputime", (0,), "--json has the host's time for a call on a GPU, as host_us"),
    _Foreign("-I --per_iter_timing", (0,), "--mode isolated times each call, and gives p50, p95 and p99"),
    _Foreign("-K --per_iter_skip", (0,), "-w sets the calls that are not timed"),
    _Foreign("-M --memory", (0,), "collbench does not report NCCL's memory"),
    _Foreign("-S --report_timestamps", (0,), "--json has each row's time, as ended"),
    _Foreign("-V --device_cta_count", (), "--vary sms=N sets the CTAs of NCCL's own kernels"),
    _Foreign("-p --parallel_init", (0, 1), "each rank starts in a process of its own"),
    _Foreign("-U --tuning", (0, 1), "the table always has NCCL's algorithm and protocol"),
    _Foreign("-m --agg_iters", (1,), "calls are not grouped. Multiply -n by it, and leave it out", True),
    _Foreign("-z --blocking", (0, 3), "use -z 3 or --mode isolated, which times each call without the barrier", True),
    _Foreign("-R --local_register", (0,), "use --vary buffers=registered for 1, or buffers=symmetric for 2", True),
    _Foreign("-x --cta_policy", (0,), "set NCCL_CTA_POLICY, or use --vary NCCL_CTA_POLICY=1,2", True),
    _Foreign("-u --unalign", (0,), f"buffers are always aligned. {_LEAVE_OUT}", True),
    _Foreign("-y --stream_null", (0,), f"torch chooses the stream. {_LEAVE_OUT}", True),
    _Foreign("-D --device_implementation", (0,), _HOST_API, True),
    _Foreign("-H --host_rma_implementation", (0,), _HOST_API, True),
)
_PLAIN_LAUNCH = "set RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT in its place"
# Each would change what is measured.
_FOREIGN_VARIABLES = {
    "NCCL_TESTS_COMM_RANK": _PLAIN_LAUNCH,
    "NCCL_TESTS_COMM_NRANKS": _PLAIN_LAUNCH,
    "NCCL_TESTS_COMM_LOCAL_RANK": _PLAIN_LAUNCH,
    "NCCL_TESTS_DEVICE": "unset it, and choose the GPUs with CUDA_VISIBLE_DEVICES",
}
_ALLTOALLV_VARIABLES = {
    "NCCL_TESTS_ALLTOALLV_MATRIX_FILE": "unset it, and use --matrix FILE",
    "NCCL_TESTS_ALLTOALLV_MATRIX_SCALE": "unset it, and scale the counts in the file of --matrix",
    "NCCL_TESTS_ALLTOALLV_SPREAD": "unset it, and use --skew",
}

flags = section(
    "As in nccl-tests (its other flags name their equivalents)",
    click.option("-g", "--ngpus", type=COUNT, help="The ranks that each process starts, one for each GPU."),
    click.option("-t", "--nthreads", type=COUNT, help="Multiplies -g."),
    click.option(
        "-n",
        "--iters",
        type=click.IntRange(1, _MOST_CALLS),
        help=f"Time this many calls, in place of --precision and --budget.  [default: {_ITERS} with -w or -G]",
    ),
    click.option(
        "-w",
        "--warmup-iters",
        "--warmup_iters",
        type=_CALLS,
        help=f"The calls before those, of which there is at least one.  [default: {_WARMUP_ITERS} with -n or -G]",
    ),
    click.option(
        "-c", "--check", "checks", type=_CALLS, help="The calls whose data is checked; 0 for none.  [default: 1]"
    ),
    click.option("-G", "--cudagraph", type=_CALLS, help="Replay the calls of -n from CUDA graphs, this many times."),
    click.option(
        "-N",
        "--run-cycles",
        "--run_cycles",
        type=click.IntRange(min=0),
        help="Run the sweep this many times.  [default: 1]",
    ),
    click.option("-T", "test_timeout", type=click.IntRange(0, 7 * 24 * 3600), help="As --timeout, in seconds."),
    click.option("-J", "--output_file", hidden=True),
    *(click.option(*each.flags.split(), type=int, hidden=True) for each in _FOREIGN),
)


def translate(given: dict[str, Any]) -> dict[str, Any]:
    """What the flags mean for the job. Raises UsageError for one that cannot carry over."""
    if given["output_file"]:
        raise UsageError(f"-J has no equivalent in nccl-tests' format: use --json > {given['output_file']}")
    if given["run_cycles"] == 0:
        raise UsageError("-N 0 would never end: give a number of cycles, or use `collbench audit --duration`")
    variables = _FOREIGN_VARIABLES | (_ALLTOALLV_VARIABLES if "alltoallv" in (given["ops"] or ()) else {})
    for name, advice in variables.items():
        if os.environ.get(name):
            raise UsageError(f"collbench does not follow {name}: {advice}")
    meant = _method(given) | {"factor": given["factor"] or (1 if given["stepbytes"] else 2)}
    if (count := (given["ngpus"] or 1) * (given["nthreads"] or 1)) > 1:
        meant["ranks_per_process"] = count
    if given["test_timeout"]:
        meant["timeout_seconds"] = float(given["test_timeout"])
    return meant


def sweep_options(given: dict[str, Any]) -> dict[str, Any]:
    """What they mean for the sweep, once `given` holds the translation."""
    split = Split.read(os.environ, given.get("ranks_per_process") or 1)
    least = os.environ.get("NCCL_TESTS_MIN_BW")
    try:
        min_bw = Number("", 0, 1e9).parse(least) if least else None
    except UsageError as error:
        raise UsageError(f"NCCL_TESTS_MIN_BW: {error}") from error
    return {
        "step_bytes": given["stepbytes"],
        "cycles": given["run_cycles"],
        "split": None if split and split.is_off else split,
        "min_bw_gb_per_s": min_bw,
        "warnings": tuple(_warnings(given)),
    }


def _method(given: dict[str, Any]) -> dict[str, Any]:
    iters, warmup, launches = given["iters"], given["warmup_iters"], given["cudagraph"]
    meant: dict[str, Any] = {}
    modes = {given["mode"]} - {Method.mode}
    if launches:
        modes.add("graph")
        meant["prefers_graph"] = True
    if given["blocking"] == 3:
        modes.add(meant.setdefault("mode", "isolated"))
    if len(modes) > 1:
        raise UsageError("-G, -z 3 and --mode each say how calls are issued, and they disagree: give one of them")
    if iters or launches or warmup is not None:
        calls = meant["timed_calls"] = (iters or _ITERS) * (launches or 1)
        if calls > _MOST_CALLS:
            raise UsageError(f"-n times -G is {calls:,} calls, and the most is {_MOST_CALLS:,}")
        meant["warmup_calls"] = max(warmup or _WARMUP_ITERS, given["checks"] or 1)
    return meant


def _warnings(given: dict[str, Any]) -> Iterator[str]:
    for each in _FOREIGN:
        if (value := given[each.name]) not in (None, *each.usual):
            flag = f"{each.flags.split()[0]} {value}"
            if each.changes_figures:
                raise UsageError(f"{flag} does not carry over from nccl-tests: {each.advice}")
            yield f"{flag} has no effect: {each.advice}"
    if given["stepbytes"] and given["factor"] > 1:
        yield "-i has no effect beside -f, as in nccl-tests"
    if "timed_calls" in given and (given["precision"], given["budget_seconds"]) != _USUAL_SAMPLING:
        yield "--precision and --budget have no effect, since -n, -w or -G fixes the number of calls"
    if given["warmup_iters"] == 0:
        yield "-w 0 still leaves one call before the timed ones, so the first use of a connection is not timed"
