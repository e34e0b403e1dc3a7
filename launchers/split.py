"""The groups that nccl-tests makes of NCCL_TESTS_SPLIT and NCCL_TESTS_SPLIT_MASK."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass

from collbench.core.errors import UsageError, WrongWorld
from collbench.core.grouping import grouped

_OPERATORS = {
    **dict.fromkeys(("and", "&"), operator.and_),
    **dict.fromkeys(("or", "|"), operator.or_),
    **dict.fromkeys(("mod", "%"), operator.mod),
    **dict.fromkeys(("div", "/"), operator.floordiv),
}
_MASK = re.compile(r"(?:0x)?[0-9a-f]{1,8}")
_RULE = re.compile(r"(and|or|mod|div|[&|%/])\s*(?:(0[0-7]{0,11})|(0x[0-9a-f]{1,8}|0b[01]{1,32}|[1-9][0-9]{0,9}))")


@dataclass(frozen=True)
class Split:
    """Processes are in one group if `number <operation> operand` is the same for them."""

    variable: str  # as NAME=value, for messages
    operation: str
    operand: int
    ranks_per_process: int

    @classmethod
    def read(cls, environment: Mapping[str, str], ranks_per_process: int) -> "Split | None":
        if text := environment.get("NCCL_TESTS_SPLIT_MASK", "").strip():
            if not _MASK.fullmatch(text.lower()):
                raise UsageError(f"NCCL_TESTS_SPLIT_MASK is {text!r}: write a hexadecimal number, such as 0x7")
            return cls(f"NCCL_TESTS_SPLIT_MASK={text}", "and", int(text, 16), ranks_per_process)
        if not (text := environment.get("NCCL_TESTS_SPLIT", "").strip()):
            return None
        if match := _RULE.fullmatch(text.lower()):
            operand = int(match[2], 8) if match[2] else int(match[3], 0)  # as C reads a leading 0
            if operand or _OPERATORS[match[1]] in (operator.and_, operator.or_):
                return cls(f"NCCL_TESTS_SPLIT={text}", match[1], operand, ranks_per_process)
        raise UsageError(f"NCCL_TESTS_SPLIT is {text!r}: write AND or OR with a mask, or MOD or DIV with a count")

    @property
    def is_off(self) -> bool:
        """Recipes set a mask of 0 to say so."""
        return _OPERATORS[self.operation] is operator.and_ and not self.operand

    def groups(self, world: int) -> list[list[int]]:
        colour = _OPERATORS[self.operation]
        groups = list(grouped(range(world), lambda rank: colour(rank // self.ranks_per_process, self.operand)).values())
        sizes = sorted({len(group) for group in groups})
        if len(sizes) > 1 or sizes == [1]:
            raise WrongWorld(
                f"{self.variable} splits {world} ranks into groups of {' and '.join(map(str, sizes))}: "
                "all groups need the same number of ranks, and at least 2"
            )
        return groups
