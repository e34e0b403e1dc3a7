"""Which op a launch ran: before 2.16.7, nccl-tests does not say."""

import math

from collbench.core.errors import UsageError
from collbench.core.ops import DTYPE_ALIASES, DTYPE_BYTES, OPS, PLAIN_OPS
from collbench.core.records import LARGEST_WORLD
from collbench.core.units import gb_per_s
from collbench.results.importers.launches import Launch, Reading, Warn

# alltoallv came after programs began to name themselves.
_UNNAMED = [op for op in PLAIN_OPS if op not in ("alltoallv", "barrier")]
_NEVER_CHECKED_IN_PLACE = ("alltoall", "sendrecv")
# Bandwidths are printed to two decimals, and a long time to as few as two digits.
_PRINTED_TO, _ROUNDING = 0.011, 0.05


def settle_op(launch: Launch, ranks: int | None, given: str | None, warn: Warn) -> str:
    if not (op := launch.op):
        possible = _possible(launch, ranks)
        if launch.op_hint in possible:
            possible = [str(launch.op_hint)]
        if len(possible) == 1:
            op = possible[0]
        elif not given:
            fit = f"fit {' and '.join(possible)} alike" if 1 < len(possible) < len(_UNNAMED) else "do not settle it"
            raise UsageError(f"{launch.where}: the log does not name its op, and its figures {fit}. Give --op")
        elif possible and not bus_factor_fits(launch, given, ranks):
            raise UsageError(f"{launch.where}: its figures are not those of {given}, but of {' or '.join(possible)}")
        else:
            op = given
    if given and op != given:
        warn(f"{launch.where} is of {op}, so --op {given} was not applied to it")
    return op


def bus_factor_fits(launch: Launch, op: str, ranks: int | None) -> bool:
    """Of the bus bandwidth that the log prints. With the ranks unknown, any count will do."""
    if op not in _UNNAMED:
        return True
    low, high = (OPS[op].bus_factor(ranks or count) for count in (2, LARGEST_WORLD))
    rates = [
        (gb_per_s(reading.size_bytes, reading.time_us), reading.busbw)
        for reading in launch.readings
        if reading.time_us and reading.busbw is not None
    ]
    # Most, not all: a time that was printed coarsely must not rule an op out.
    outliers = sum(
        not low * rate * 0.98 - _PRINTED_TO <= bus <= high * rate * 1.02 + _PRINTED_TO for rate, bus in rates
    )
    return outliers <= len(rates) // 5


def adds_up(reading: Reading, op: str) -> bool:
    """False where the size, time and bandwidth cannot all be from one row."""
    if not (reading.time_us and reading.algbw is not None and op in _UNNAMED):
        return True
    rate = gb_per_s(reading.size_bytes, reading.time_us)
    # Early versions leave a rank's own share out of all_gather's algbw.
    share = 0.5 if op == "all_gather" and reading.algbw == reading.busbw else 1
    slack = _ROUNDING + 0.006 / reading.time_us
    return share * rate * (1 - slack) - _PRINTED_TO <= reading.algbw <= rate * (1 + slack) + _PRINTED_TO


def dtype_of(reading: Reading) -> str | None:
    return reading.dtype and DTYPE_ALIASES.get(reading.dtype, reading.dtype)


def _possible(launch: Launch, ranks: int | None) -> list[str]:
    readings = [reading for reading in launch.readings if reading.count]
    return [
        op
        for op in _UNNAMED
        if all(_could_print(op, reading, launch.columns, ranks) for reading in readings)
        and _checks_fit(op, readings)
        and bus_factor_fits(launch, op, ranks)
    ] + (["hypercube"] if readings and all(map(_is_like_hypercube, readings)) else [])


def _could_print(op: str, reading: Reading, columns: list[str] | None, ranks: int | None) -> bool:
    rules = OPS[op]
    if ranks != 1 and (shares := _shares(reading)) and (shares > 1) != rules.shared_out:
        return False
    if rules.rooted != (reading.root is not None and reading.root >= 0):
        return False
    if reading.root is None and not reading.redop and rules.shared_out and columns:
        return ("redop" in columns) == (op == "alltoall") and not rules.reduces  # a heading over an empty column
    names_redop = rules.reduces or (op == "sendrecv" and reading.root is not None)
    return names_redop == (reading.redop not in (None, "none"))


def _checks_fit(op: str, readings: list[Reading]) -> bool:
    checked = {reading.in_place for reading in readings if reading.checked}
    if not checked or all(not reading.in_place for reading in readings):
        return True
    return (True not in checked) == (op in _NEVER_CHECKED_IN_PLACE)


def _shares(reading: Reading) -> float | None:
    element = DTYPE_BYTES.get(dtype_of(reading) or "")
    return reading.size_bytes / (reading.count * element) if reading.count and element else None


def _is_like_hypercube(reading: Reading) -> bool:
    shared_out = (_shares(reading) or 1) > 1
    return shared_out and not reading.redop and math.isclose(reading.algbw or 0, reading.busbw or 0)
