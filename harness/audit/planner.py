"""The audit's stages. It starts no process: it yields rounds, and reads their measurements."""

import itertools
import random
import time
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from collbench.audit import matching
from collbench.audit.evidence import SMALLEST_JUDGED_BYTES, Trial, families
from collbench.audit.groups import slow_groups, slow_inside
from collbench.audit.matching import Matching, Pair
from collbench.audit.nodes import AuditNodes
from collbench.audit.own_nics import OwnNics
from collbench.audit.pairs import Endpoint, PairAnalysis, endpoints_of
from collbench.audit.references import Thresholds
from collbench.audit.stages import RAIL, Stage
from collbench.audit.traffic import cases_for
from collbench.core.cases import Case
from collbench.core.records import FAULTS, Measurement, RankInfo
from collbench.plans.rounds import Planner, Round

Rail = TypeVar("Rail", int, int | None)
Rows = list[Measurement]
Measuring = Generator[Round, Rows, Rows]

# Three find slow nodes while good partners outnumber them. The rest are for when they do not.
_MOST_PAIR_ROUNDS = 6
_MOST_LONE_ROUNDS = 8
_FEW_NODES = 6
_TRIES_AFTER_FAILURE = 3


@dataclass(frozen=True)
class AuditOptions:
    size_bytes: int
    link_gb_per_s: float | None = None
    exhaustive: bool = False
    duration_seconds: float = 0
    switches: Mapping[str, str] = field(default_factory=dict)
    through_nics: dict[str, str] = field(default_factory=dict)  # keeps traffic between nodes off NVLink
    gpu_rdma: Callable[[list[list[int]]], list[Round]] | None = None  # for groups of two nodes
    own_nics: OwnNics = field(default_factory=OwnNics)


class Audit:
    def __init__(self, rank_infos: Sequence[RankInfo], options: AuditOptions, thresholds: Thresholds) -> None:
        self._rank_infos, self._options, self._thresholds = rank_infos, options, thresholds
        self._nodes = AuditNodes(rank_infos, options.switches, options.own_nics.on_no_rail)
        self._trials: list[Trial] = []
        self._analysis = PairAnalysis(self._trials, endpoints_of, thresholds)
        self._met: set[tuple[int | None, int, int]] = set()  # rail, and two nodes
        self._followed_up: set[tuple[Endpoint, Endpoint]] = set()
        self._tried_alone: set[Endpoint] = set()

    def rounds(self) -> Planner:
        yield from self._inside_nodes()
        if groups := [
            self._nodes.whole(nodes) for each in self._nodes.domains if len(nodes := self._nodes.still_in(each)) > 1
        ]:
            yield from self._twice_if_slow(
                Round("nodes", groups, self._cases(groups), stage=Stage.NVLINK_DOMAINS.value)
            )
        if len(self._nodes.still_in()) < 2:
            return
        yield from self._pairs()
        yield from self._after_failures()
        self._nodes.dead_rails = {rail for rail, level in self._analysis.levels.items() if not level}
        yield from self._fabric()
        healthy = self._healthy()
        if len(healthy) > 1:
            if any(rank_info.local_rank for rank_info in self._rank_infos) and not self._nodes.dead_rails:
                yield from self._all_rails(healthy)
            if self._options.gpu_rdma:
                for round_ in self._options.gpu_rdma(
                    [self._nodes.whole(block) for block in matching.blocks(healthy, 2)]
                ):
                    yield from self._run(replace(round_, setting=self._setting()))
            yield from self._soak(healthy)

    def _inside_nodes(self) -> Planner:
        groups = [group for node in self._nodes.still_in() if len(group := self._nodes.whole([node])) > 1]
        if not groups:
            return
        round_ = Round("node", groups, self._cases(groups), stage=Stage.INSIDE_NODES.value)
        rows = yield from self._run(round_)
        slow = slow_inside(families(rows, self._rank_infos), self._rank_infos, self._thresholds, 1)
        if doubted := [self._nodes.number[host] for host in slow]:
            yield from self._run(
                replace(round_, groups=[self._nodes.whole([node]) for node in self._nodes.still_in(doubted)])
            )
        # With too few nodes to compare, a slow GPU still shows against the others in its node.
        if self._rank_infos[groups[0][0]].device_uuid and (
            nodes := self._nodes.still_in(doubted if len(groups) > 2 else None)
        ):
            members = [self._nodes.whole([node]) for node in nodes]
            for shift in range(2):
                pairs = [
                    [ranks[place], ranks[(place + 1) % len(ranks)]]
                    for ranks in members
                    if len(ranks) > 3
                    for place in range(shift, len(ranks) // 2 * 2, 2)
                ]
                if pairs:
                    yield from self._run(Round("node", pairs, self._cases(pairs), stage=Stage.GPU_PAIRS.value))

    def _pairs(self) -> Planner:
        nodes = self._nodes.still_in()
        if self._options.exhaustive or len(nodes) <= 4:
            for pairs in list(matching.every_pair(nodes)) * (2 if len(nodes) == 2 else 1):
                yield from self._run_pairs(dict.fromkeys(self._nodes.rails, pairs), Stage.PAIRS)
            done = _MOST_PAIR_ROUNDS - 1
        else:
            done = 0
        yield from self._pair_rounds(done)

    def _pair_rounds(self, rounds_done: int) -> Planner:
        for number in range(rounds_done, _MOST_PAIR_ROUNDS):
            by_rail = {rail: self._next_matching(rail, number) for rail in self._nodes.rails}
            if not any(by_rail.values()):
                break
            yield from self._run_pairs(by_rail, Stage.PAIRS)

    def _after_failures(self) -> Planner:
        """A pair that hung, though both ends work: either end may fail now and then, so each meets new partners."""
        for _ in range(_TRIES_AFTER_FAILURE):
            failed = self._analysis.failed_pairs().keys() - self._followed_up
            ends = {end for pair in failed for end in pair}
            by_rail = {}
            for rail in self._nodes.rails:
                pairs = self._matching(rail)
                pairs.match(
                    self._having(ends, rail), self._having(self._analysis.proven - self._analysis.doubted, rail)
                )
                by_rail[rail] = pairs.pairs
            if not any(by_rail.values()):
                break
            yield from self._run_pairs(by_rail, Stage.AFTER_FAILURE)
        self._followed_up.update(self._analysis.failed_pairs())

    def _matching(self, rail: int) -> Matching:
        return Matching(lambda first, second: (rail, min(first, second), max(first, second)) in self._met)

    def _having(self, ends: Iterable[Endpoint], rail: int) -> list[int]:
        return self._nodes.still_in(self._nodes.number[host] for host, each in ends if each == rail)

    def _next_matching(self, rail: int, number: int) -> list[Pair]:
        analysis = self._analysis
        having = partial(self._having, rail=rail)
        nodes = self._nodes.serving(rail)
        # Among a few nodes, two that hang can spoil every pair twice. Among many, the rail is dead.
        if number > 1 and len(nodes) > _FEW_NODES and not analysis.levels.get(rail):
            return []
        proven, faulty = having(analysis.proven), having(analysis.faulty)
        open_ = sorted(set(nodes) - set(proven) - set(faulty))
        pairs = self._matching(rail)
        pairs.match(open_, having(analysis.proven - analysis.doubted))
        pairs.match(open_, proven)
        pairs.match(open_, open_)
        if number == 1:  # everyone gets a second partner
            pairs.match(nodes, nodes)
        elif number > 1:
            odd = (
                pair
                for pair, tried in analysis.odd_pairs.items()
                if len(tried) == 1 and tried[0].rate and pair[0][1] == rail
            )
            pairs.add((self._nodes.number[first[0]], self._nodes.number[second[0]]) for first, second in odd)
            if number == 2:  # healthy nodes behind one weak uplink are fast with each other
                pairs.match(faulty, faulty)
            if number == 2 and len(nodes) <= _FEW_NODES:  # two slow nodes may have been in every pair so far
                pairs.match(nodes, nodes)
        return pairs.pairs

    def _fabric(self) -> Planner:
        size = 4
        while len(nodes := self._healthy()) > 2:
            cut = matching.blocks(nodes, size)
            groups = [
                group
                for block in cut
                for rail in self._nodes.rails
                if len(group := self._nodes.on_rail(block, rail)) > 2
            ]
            if groups:
                stage = Stage.BLOCKS.value.format(nodes=len(cut[0]))
                round_ = self._on_own_nics(RAIL, groups, self._cases(groups, "alltoall"), stage)
                rows = yield from self._twice_if_slow(round_)
                # A larger group would only hang again. The far pairs may tell on whose account.
                if any(row.status in FAULTS and not row.suspects for row in rows):
                    break
            if len(cut) == 1:
                break
            size *= 2
        if len(nodes) > 4 and not self._options.exhaustive:
            # The shuffle is for switches whose members are not neighbours by name.
            for shuffled in (False, True):
                nodes = self._healthy()
                order = random.Random(0).sample(nodes, len(nodes)) if shuffled else nodes
                by_rail = dict.fromkeys(self._nodes.rails, matching.far_pairs(order))
                for _ in range(2):
                    trials = yield from self._run_pairs(by_rail, Stage.FAR_PAIRS)
                    if not any(0 < self._analysis.share(trial) < self._thresholds.confirmed for trial in trials):
                        break
                yield from self._after_failures()
        if self._analysis.undecided:  # the first fast pair came late, and showed the earlier ones to be slow
            yield from self._pair_rounds(3)
        yield from self._suspects_together()
        yield from self._alone()

    def _suspects_together(self) -> Planner:
        """As the third round does, for those that only the third round found faulty."""
        by_rail = {}
        for rail in self._nodes.rails:
            nodes = self._having(self._analysis.faulty, rail)
            if not any((rail, *pair) in self._met for pair in itertools.combinations(nodes, 2)):
                by_rail[rail] = list(zip(nodes[::2], nodes[1::2], strict=False))
        if any(by_rail.values()):
            yield from self._run_pairs(by_rail, Stage.SUSPECTS_TOGETHER)

    def _alone(self) -> Planner:
        """Tells a slow link from a crowded one. On a crowded fabric, no node is blamed until it is slow alone."""
        links = self._analysis.slow_links()
        if not links:
            # If every pair so far crossed one weak uplink, all were evenly slow.
            short = self._analysis.level < self._thresholds.link_rate * (self._options.link_gb_per_s or 0)
            if short and len(nodes := self._healthy()) > 3:
                yield from self._run_pairs(dict.fromkeys(self._nodes.rails, [(nodes[0], nodes[1])]), Stage.PAIR_ALONE)  # noqa: RUF024
            return
        worst = {pair[0][1]: pair for pair in sorted(links, key=lambda pair: -links[pair][0].rate)}
        by_rail = {
            rail: [(self._nodes.number[first[0]], self._nodes.number[second[0]])]
            for rail, (first, second) in worst.items()
        }
        yield from self._run_pairs(by_rail, Stage.PAIR_ALONE)
        if not self._analysis.fast_alone(self._analysis.slow_links()):
            return
        for _ in range(_MOST_LONE_ROUNDS):
            due = {end[1]: end for end in sorted(self._analysis.faulty.keys() - self._tried_alone)}
            partners = {
                rail: host
                for host, rail in sorted(self._analysis.proven)
                if self._nodes.still_in([self._nodes.number[host]])
            }
            if not due.keys() & partners.keys():
                break
            self._tried_alone.update(due.values())
            by_rail = {
                rail: [(self._nodes.number[due[rail][0]], self._nodes.number[partners[rail]])]
                for rail in due.keys() & partners.keys()
            }
            yield from self._run_pairs(by_rail, Stage.PAIR_ALONE)

    def _all_rails(self, nodes: list[int]) -> Planner:
        first, second = map(self._nodes.on_any_rail, nodes[:2])
        pairs = [list(pair) for pair in zip(first, second[1:] + second[:1], strict=False)] if second[1:] else []
        small = cases_for(pairs, SMALLEST_JUDGED_BYTES)
        rows = yield from self._run(self._on_own_nics("nodes", pairs, small, Stage.ACROSS_RAILS.value))
        if all(row.status == "ok" for row in rows):
            groups = [self._nodes.whole(self._nodes.still_in(nodes))]
            yield from self._run(
                Round("nodes", groups, self._cases(groups), self._setting(), stage=Stage.ALL_RANKS.value)
            )

    def _soak(self, nodes: list[int]) -> Planner:
        deadline = time.monotonic() + self._options.duration_seconds
        for turn in itertools.count():
            if time.monotonic() >= deadline or len(nodes := self._nodes.still_in(nodes)) < 2:
                break
            # In turn among neighbours, so that a fault which comes and goes meets several partners.
            schedules = (list(matching.every_pair(block)) for block in matching.blocks(nodes, 4))
            pairs = [pair for schedule in schedules for pair in schedule[turn % len(schedule)]]
            if not (yield from self._run(self._pair_round(dict.fromkeys(self._nodes.rails, pairs), Stage.SOAK))):
                break

    def _twice_if_slow(self, round_: Round) -> Measuring:
        rows = yield from self._run(round_)
        if any(
            trial.rate
            for _, trial, _ in slow_groups(families(rows, self._rank_infos), self._analysis.levels, self._thresholds)
        ):
            yield from self._run(round_)
        return rows

    def _run_pairs(self, by_rail: Mapping[Rail, list[Pair]], stage: Stage) -> Generator[Round, Rows, list[Trial]]:
        rows = yield from self._run(self._pair_round(by_rail, stage))
        self._met.update((rail, min(pair), max(pair)) for rail, pairs in by_rail.items() for pair in pairs)
        trials = [trial for found in families(rows, self._rank_infos).values() for trial in found]
        self._trials += trials
        self._analysis = PairAnalysis(self._trials, endpoints_of, self._thresholds)
        return [trial for trial in trials if self._analysis.levels[trial.rail]]

    def _pair_round(self, by_rail: Mapping[Rail, list[Pair]], stage: Stage) -> Round:
        groups = [
            group
            for rail, pairs in by_rail.items()
            for pair in pairs
            if len(group := self._nodes.on_rail(pair, rail)) == 2
        ]
        return self._on_own_nics(RAIL, groups, self._cases(groups), stage.value)

    def _on_own_nics(self, label: str, groups: list[list[int]], cases: list[Case], stage: str) -> Round:
        return Round(label, groups, cases, self._setting(), stage=stage, rank_settings=self._options.own_nics.settings)

    def _run(self, round_: Round) -> Measuring:
        """A node that dies, hangs by itself or cannot be reached is left out from here on."""
        rows = (yield round_) if round_.groups else []
        self._nodes.leave_out(rank for row in rows for rank in row.suspects or ())
        return rows

    def _cases(self, groups: list[list[int]], *more_ops: str) -> list[Case]:
        return cases_for(groups, self._options.size_bytes, *more_ops)

    def _setting(self) -> dict[str, str] | None:
        return self._options.through_nics if self._nodes.domains else None

    def _healthy(self) -> list[int]:
        unproven = self._analysis.faulty.keys() | self._analysis.undecided
        lacking = {each.hosts[0] for each in self._options.own_nics.findings if each.kind != "fabric"}
        hosts = lacking | {host for host, _ in unproven}
        return sorted(set(self._nodes.still_in()) - {self._nodes.number[host] for host in hosts})
