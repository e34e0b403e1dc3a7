"""--vary: the same cases under each value of one setting, interleaved against drift."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from collbench.backends.catalog import Backend
from collbench.core.errors import UsageError
from collbench.core.moe_shape import KERNELS, PATHS
from collbench.core.privacy import suggests_secret
from collbench.plans.rounds import Round

# The spread between passes, each on new workers, is the noise that a winner must stand out from.
PASSES = 3
_MOST_VALUES = 32
_CHOICES = {
    "buffers": ("plain", "registered", "symmetric"),
    "kernel": KERNELS,
    "path": PATHS,
    "hook": ("off", "on"),
}
_COUNTS = ("sms", "qps", "nvl_chunk", "rdma_chunk")


@dataclass(frozen=True)
class Variation:
    name: str
    values: tuple[str, ...]

    @classmethod
    def parse(cls, text: str, options: tuple[str, ...]) -> "Variation":
        """`options` are the names, besides environment variables, that the command can vary."""
        name, _, listed = (part.strip() for part in text.partition("="))
        name = name.replace("-", "_")
        values = tuple(dict.fromkeys(value.strip() for value in listed.split(",") if value.strip()))
        if not 2 <= len(values) <= _MOST_VALUES or "\0" in listed:
            raise UsageError(f"write NAME=a,b,c with 2 to {_MOST_VALUES} different values")
        if name not in options and not re.fullmatch(r"[A-Z][A-Z0-9_]*", name):
            raise UsageError(f"{name!r} is neither an environment variable in capitals nor one of {', '.join(options)}")
        if suggests_secret(name):
            raise UsageError(f"{name} looks like a secret, and a varied setting is stored with the run")
        for value in values:
            if name in _CHOICES and value not in _CHOICES[name]:
                raise UsageError(f"{name} can be {', '.join(_CHOICES[name])}, not {value!r}")
            if name in _COUNTS and not re.fullmatch(r"[1-9][0-9]{0,3}", value):
                raise UsageError(f"{name} must be a whole number from 1 to 9999, not {value!r}")
        return cls(name, values)

    def schedule(self) -> Iterator[dict[str, str]]:
        """Each pass starts at another value, so none is always first or last."""
        for number in range(PASSES):
            start = number * max(1, len(self.values) // PASSES) % len(self.values)
            for value in self.values[start:] + self.values[:start]:
                yield {self.name: value}


def vary_rounds(rounds: list[Round], variation: Variation | None, backend: Backend | None) -> list[Round]:
    """A round for each op, so that a library can confine the setting to it."""
    if variation is None:
        return rounds
    varied = []
    for round_ in rounds:
        for op, group in groupby(round_.cases, lambda case: case.op):
            cases, skip_reason = list(group), backend.cannot_vary(variation.name, op) if backend else None
            for setting in variation.schedule():
                under = [replace(case, setting=setting, skip_reason=case.skip_reason or skip_reason) for case in cases]
                varied.append(replace(round_, cases=under, setting=setting, fresh_workers=True))
    return varied
