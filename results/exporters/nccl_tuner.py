"""The CSV that NCCL's example tuner and RCCL's own read: an algorithm and a protocol for each range of sizes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from collbench.backends.nccl.settings import FUNCTIONS, SCOPED_SETTINGS
from collbench.core.errors import UsageError
from collbench.core.grouping import grouped
from collbench.core.records import FAULTS, Measurement, RunInfo
from collbench.core.settings import without_unset
from collbench.results.exporters.nccl_conf import as_file, origin
from collbench.results.journal import Run
from collbench.results.variations import Contest, contests_of

# The tuner takes any other word for ring or simple, in silence.
_ALGORITHMS = ("tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat")
_PROTOCOLS = ("ll", "ll128", "simple")
# A winner holds up to halfway to the next size that was measured, but at most by this factor from its own.
_REACH = 2
_HEADING = """\
# NCCL's stock example tuner runs every call that matches no row on ONE CHANNEL.
# Before you build it, change "*nChannels = 1;" to "*nChannels = 0;" in its plugin.c. It then leaves those calls alone.
# Channels 0 leaves their number to NCCL. Do not write -1, which the stock example also runs on one channel.
# collective,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks,numPipeOps,regBuff"""

_Choice = tuple[str, str]  # an algorithm and a protocol


class _Calls(NamedTuple):
    """All that a tuner can tell calls apart by, besides their size."""

    function: str
    nodes: int
    ranks: int


def render(run: Run) -> bytes:
    rows = [
        row for row in run.measurements if row.backend in ("nccl", "rccl") and row.op in FUNCTIONS and row.size_bytes
    ]
    rows = [row for row in rows if (row.setting or {}).keys() & SCOPED_SETTINGS]
    if all(without_unset(row.setting) for row in rows):  # older releases did not measure unset
        raise UsageError(
            f"{run.path} has nothing for a tuner: measure one of NCCL's collectives with --vary NCCL_ALGO or NCCL_PROTO"
        )
    lines = []
    for calls, own in grouped(rows, lambda row: _calls_of(row, run.info)).items():
        faulty = [row for row in rows if row.op == own[0].op and row.status in FAULTS]
        by_size = grouped(contests_of(own), lambda contest: contest.first.size_bytes)
        winners = {size: _winner(by_size[size], faulty) for size in sorted(by_size)}
        for least, most, (algorithm, protocol) in _ranges(winners):
            lines.append(f"{calls.function},{least},{most},{algorithm},{protocol},0,{calls.nodes},{calls.ranks},-1,-1")
    nothing = "# No algorithm or protocol, by itself and with right data, beat unset beyond the noise."
    if run.info.state != "complete":
        nothing = "# The run did not reach its end, and had found no winner."
    return as_file([*origin(run), *_HEADING.splitlines(), *(lines or [nothing])])


def _calls_of(row: Measurement, info: RunInfo) -> _Calls:
    """NCCL counts an NVLink clique as one node, and ranks that share a GPU over sockets as one each."""
    transports = row.transports or []
    on_network = any("NET/" in each for each in transports)
    if on_network and row.shared_device:
        return _Calls(FUNCTIONS[row.op], len(row.ranks), len(row.ranks))
    seats = [info.seats[rank] for rank in row.ranks if rank < len(info.seats)]
    domains = {each.clique or each.host for each in seats}
    # One clique whose traffic took the network has NVLink between its nodes turned off.
    nodes = len(domains) if len(domains) > on_network else len(row.hosts)
    return _Calls(FUNCTIONS[row.op], nodes, len(row.ranks))


def _winner(contests: list[Contest], faulty: list[Measurement]) -> _Choice | None:
    """It must beat unset in each of a size's contests, such as each dtype's, and have gone wrong at no size."""
    first, *others = (list(_choices(contest, faulty)) for contest in contests)
    return next((choice for choice in first if all(choice in each for each in others)), None)


def _choices(contest: Contest, faulty: list[Measurement]) -> Iterator[_Choice]:
    """What ran under each value that beat unset, the fastest first."""
    for each in contest.beating_unset():
        ran = {_choice_of(row) for row in contest.rows if row.setting == each.setting}
        went_wrong = any(row.setting == each.setting or _choice_of(row) in ran for row in faulty)
        # The tuner cannot set anything else, so a gain that needs more would not come.
        if len(ran) == 1 and not went_wrong and without_unset(each.setting).keys() <= set(SCOPED_SETTINGS):
            yield from filter(None, ran)


def _choice_of(row: Measurement) -> _Choice | None:
    algorithm, protocol = (row.algorithm or "").lower(), (row.protocol or "").lower()
    return (algorithm, protocol) if algorithm in _ALGORITHMS and protocol in _PROTOCOLS else None


def _ranges(winners: dict[int, _Choice | None]) -> list[tuple[int, int, _Choice]]:
    """Nothing below the smallest size, or above the largest."""
    sizes, spans = list(winners), list[tuple[int, int, _Choice]]()
    for below, size, above in zip([None, *sizes], sizes, [*sizes[1:], None], strict=False):
        if choice := winners[size]:
            least = max(math.isqrt(below * size) + 1, size // _REACH) if below else size
            most = min(math.isqrt(size * above), size * _REACH) if above else size
            if spans and spans[-1][1:] == (least - 1, choice):
                least = spans.pop()[0]
            spans.append((least, most, choice))
    return spans
