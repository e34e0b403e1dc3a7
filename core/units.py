"""Sizes and rates as people type and read them."""

import re
from fractions import Fraction

from collbench.core.errors import UsageError

LARGEST_SIZE = 2**50
_PREFIXES = ("", "K", "M", "G", "T")
_TIME_UNITS = {"s": 1e6, "ms": 1e3, "us": 1}
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)\s*(?:([KMGT])(iB|B)?|B)?", re.IGNORECASE | re.ASCII)
_RATE = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\s*([KMGTkmgt])((?i:bits?|bytes?)|B|b(?=/s|ps))(?:/s|ps)?", re.ASCII)


def parse_size(text: str) -> int:
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise UsageError(f"{text!r} is not a size: write bytes, or 8K, 64M, 8G (powers of 1024)")
    number, prefix, suffix = match[1], (match[2] or "").upper(), (match[3] or "").upper()
    if suffix == "B":
        raise UsageError(f"{text!r} could be a power of 1000 or of 1024: write {number}{prefix} for the latter")
    size = int(Fraction(number) * 1024 ** _PREFIXES.index(prefix))
    if not 1 <= size <= LARGEST_SIZE:
        raise UsageError(f"the size {text!r} is outside 1 B to {format_size(LARGEST_SIZE)}")
    return size


class BitRate(float):
    """In GB/s like any rate, but typed in bits, so that it can be answered in bits."""


def parse_rate(text: str) -> float:
    """In GB/s."""
    match = _RATE.fullmatch(text.strip())
    if not match or not float(match[1]):
        raise UsageError(f"{text!r} is not a rate: write it with its unit, as 400Gbit or 50GB")
    bits = match[3] != "B" and not match[3].lower().startswith("byte")
    giga = float(match[1]) * 1000.0 ** ("KMGT".index(match[2].upper()) - 2)
    return BitRate(giga / 8) if bits else float(giga)


def format_rate(gb_per_s: float, in_bits: bool = False) -> str:
    giga, unit = (gb_per_s * 8, "bit/s") if in_bits else (gb_per_s, "B/s")
    return _rounded(giga, _rate_units(unit))


def format_time(microseconds: float) -> str:
    return _rounded(microseconds, _TIME_UNITS)


def rate_cell(gb_per_s: float | None) -> str:
    return _cell(gb_per_s, _rate_units("B/s"))


def time_cell(microseconds: float | None) -> str:
    return _cell(microseconds, _TIME_UNITS)


def seconds_cell(seconds: float | None) -> str:
    return time_cell(seconds and seconds * 1e6)


def _rate_units(unit: str) -> dict[str, float]:
    return {f"G{unit}": 1, f"M{unit}": 1e-3, f"k{unit}": 1e-6, unit: 1e-9}


def _scaled(value: float, units: dict[str, float], digits: int) -> tuple[float, str]:
    """In the first unit that it fills once rounded, or else the last."""
    unit = next((unit for unit, size in units.items() if value >= (1 - 0.5 / 10**digits) * size), list(units)[-1])
    return value / units[unit], unit


def _rounded(value: float, units: dict[str, float]) -> str:
    """For a sentence: up to three digits."""
    number, unit = _scaled(value, units, 3)
    return f"{number:.3g} {unit}" if number < 100 else f"{number:.0f} {unit}"


def _cell(value: float | None, units: dict[str, float]) -> str:
    """For a table: always four digits, so that a column lines up."""
    if not value:
        return "-" if value is None else "0"
    number, unit = _scaled(value, units, 4)
    return f"{number:#.4g} {unit}" if number < 999.95 else f"{number:.0f} {unit}"


def format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_PREFIXES) - 1)
    return f"{size / 1024**power:.4g} {_PREFIXES[power]}iB" if power else f"{size} B"


def rounded_up(size: int, step: int) -> int:
    return size + -size % step


def gb_per_s(size_bytes: float, time_us: float) -> float:
    return size_bytes / time_us / 1e3
