"""--vary: the same cases under each value of one setting, interleaved against drift."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from collbench.backends.base import Backend
from collbench.backends.catalog import BACKENDS
from collbench.core.cases import Case
from collbench.core.errors import UsageError
from collbench.core.moe_shape import KERNELS, PATHS
from collbench.core.privacy import suggests_secret
from collbench.plans.rounds import Round

Setting = dict[str, str]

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

    def schedule(self) -> Iterator[Setting]:
        """Each pass starts at another value, so none is always first or last."""
        for number in range(PASSES):
            start = number * max(1, len(self.values) // PASSES) % len(self.values)
            for value in self.values[start:] + self.values[:start]:
                yield {self.name: value}


def rounds_for(
    label: str,
    groups: list[list[int]],
    cases_under: Callable[[Setting | None], list[Case]],
    variation: Variation | None,
    backend: Backend | None,
) -> Iterator[Round]:
    """The cases under each value in turn, on new workers each time. Cases whose workers must differ part a round."""
    for setting in variation.schedule() if variation else [None]:
        cases = [_skipped_if_unaffected(case, backend) for case in cases_under(setting)]
        for (worker_setting, alone), batch in groupby(
            cases, lambda case: (case.worker_setting, case.needs_own_workers)
        ):
            fresh = bool(setting or worker_setting or alone)
            for part in [[case] for case in batch] if alone else [list(batch)]:
                yield Round(label, groups, part, worker_setting or None, fresh)


def warn_if_unread(variation: Variation | None, backend: Backend, warn: Callable[[str], None]) -> None:
    prefixes = {each.settings_prefix for each in BACKENDS.values()} - {backend.settings_prefix}
    if variation and variation.name.startswith(tuple(filter(None, prefixes))):
        warn(f"{backend.name} does not read {variation.name}, so its values differ by noise alone")


def _skipped_if_unaffected(case: Case, backend: Backend | None) -> Case:
    for name in case.setting or ():
        # A workload's own option reaches no worker's library, but still needs new workers.
        if backend and not case.skip_reason and (name in case.worker_setting or not backend.restartable):
            return replace(case, skip_reason=backend.cannot_vary(name, case))
    return case
