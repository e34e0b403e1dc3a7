"""The planner of `collbench moe`: each shape through each backend, on the same routing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from collbench.backends.dispatchers import DISPATCHERS
from collbench.backends.shape_rules import Situation
from collbench.core.cases import MOE, Case
from collbench.core.errors import UsageError
from collbench.core.moe_shape import FP8, OPTIONS, MoeShape
from collbench.core.ops import DTYPE_BYTES
from collbench.plans.rounds import Round
from collbench.plans.vary import Variation

# The nodes and the cliques of a group, by position.
Placement = tuple[tuple[str | None, ...], tuple[str | None, ...]]


@dataclass(frozen=True)
class MoePlan:
    shapes: list[MoeShape]
    exchanges: tuple[str, ...]  # none: all that are installed
    dtypes: tuple[str, ...]
    variation: Variation | None
    mode: str
    library: str
    installed: dict[str, Any]

    def rounds(
        self, label: str, groups: list[list[int]], hosts: Mapping[int, str | None], cliques: Mapping[int, str | None]
    ) -> list[Round]:
        names = self.exchanges or [
            name for name, kind in DISPATCHERS.items() if not kind.absence(self.library, self.installed)
        ]
        self._require_an_owner(names)
        placements = {(tuple(map(hosts.get, group)), tuple(map(cliques.get, group))) for group in groups}
        rounds: list[Round] = []
        for setting in self.variation.schedule() if self.variation else [None]:
            for name in names:
                cases = [
                    self._case(name, shape, dtype, setting, placements)
                    for dtype in self.dtypes
                    for shape in self.shapes
                ]
                rounds += self._rounds_of(name, Round(label, groups, cases))
        self._require_work(names, [case for round_ in rounds for case in round_.cases])
        return rounds

    def _case(
        self, name: str, shape: MoeShape, dtype: str, setting: dict[str, str] | None, placements: set[Placement]
    ) -> Case:
        kind = DISPATCHERS[name]
        # An option of one backend leaves the others beside it as they are.
        unused = {option: None for option in OPTIONS if kind.lacks(option) or option in (setting or {})}
        recorded = {key: value for key, value in shape.recorded().items() if key not in unused}
        varies = setting and not kind.lacks(next(iter(setting)))
        size = shape.tokens * shape.hidden * DTYPE_BYTES[dtype]
        case = Case(MOE, dtype, size, shape=recorded, setting=setting if varies else None, backend=name)
        situations = [self._situation(case, *placement) for placement in placements]
        if skip_reason := next(filter(None, map(kind.skip_reason, situations)), None):
            return replace(case, skip_reason=f"{name}: {skip_reason}")
        scores_bytes = 8 * shape.tokens * shape.experts  # of the routing
        own_bytes = max(map(kind.memory_bytes, situations)) + scores_bytes
        return replace(case, own_bytes=own_bytes, nic_gb_per_s=self.installed.get("nic_gb_per_s"))

    def _rounds_of(self, name: str, round_: Round) -> Iterator[Round]:
        kind, ranks = DISPATCHERS[name], len(round_.groups[0])
        for setting, group in groupby(round_.cases, lambda case: self._setting(case, ranks)):
            part = replace(round_, cases=list(group), setting=setting or None, fresh_workers=bool(setting))
            if kind.needs_fresh_worker(MoeShape.of(part.cases[0]), ranks):
                yield from (replace(part, cases=[case], fresh_workers=not case.skip_reason) for case in part.cases)
            else:
                yield part

    def _setting(self, case: Case, ranks: int) -> dict[str, str]:
        """What the case's workers must start with."""
        if case.skip_reason:
            return {}
        varied = {key: value for key, value in (case.setting or {}).items() if key not in OPTIONS}
        return varied | DISPATCHERS[case.backend or ""].settings(self._situation(case, [None] * ranks))

    def _situation(self, case: Case, nodes: Sequence[str | None], cliques: Sequence[str | None] = ()) -> Situation:
        fp8, varied = case.dtype == FP8, case.setting or {}
        return Situation(MoeShape.of(case), fp8, self.mode, self.library, nodes, self.installed, varied, cliques)

    def _require_an_owner(self, names: Sequence[str]) -> None:
        chosen = [name for name, value in self.shapes[0].recorded().items() if value != getattr(MoeShape, name, None)]
        for option in [*chosen, *([self.variation.name] if self.variation else [])]:
            if option != "kernel" and all(DISPATCHERS[name].lacks(option) for name in names):
                raise UsageError(f"{option} is not an option of {' or '.join(names)}")
        if self.variation and all(DISPATCHERS[name].lacks(self.variation.name) for name in names):
            raise UsageError(f"{' or '.join(names)} has only one {self.variation.name}, so there is none to vary")

    def _require_work(self, names: Sequence[str], cases: list[Case]) -> None:
        """A backend that is asked for alone must take every shape, under at least one varied value."""
        reasons = dict.fromkeys(case.skip_reason for case in cases if case.skip_reason)
        runnable = {(case.dtype, case.size_bytes) for case in cases if not case.skip_reason}
        if not runnable or (len(names) == 1 and len(runnable) < len(self.dtypes) * len(self.shapes)):
            raise UsageError("; ".join(list(reasons)[: len(names)]))
