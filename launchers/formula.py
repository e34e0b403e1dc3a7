"""Rank formulas such as `((dp * PP + pp) * TP) + tp`. They are parsed, never run."""

import ast
import operator
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from collbench.core.errors import UsageError

Grid = NDArray[np.int64]

LONGEST_FORMULA = 500
AXES = ("pp", "dp", "ep", "cp", "tp")
# Two values within this bound cannot overflow 64 bits.
_LARGEST_VALUE = 2**31
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitXor: operator.xor,
}
_COORDINATES = {name: axis for axis in AXES for name in (axis, f"{axis}_rank", f"{axis.upper()}_RANK")}
_SIZES = {name: axis for axis in AXES for name in (axis.upper(), f"{axis}_size", f"{axis.upper()}_SIZE")}


class Formula:
    def __init__(self, text: str) -> None:
        if len(text) > LONGEST_FORMULA:
            raise UsageError(f"the formula has {len(text)} characters, and the limit is {LONGEST_FORMULA}")
        try:
            self._tree = ast.parse(" ".join(text.split()), mode="eval").body
        except (SyntaxError, ValueError, MemoryError, RecursionError) as error:
            raise UsageError(f"cannot read the formula {text!r}: {getattr(error, 'msg', error)}") from error
        names = {node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)}
        self.axes = {_COORDINATES[name] for name in names & _COORDINATES.keys()}

    def ranks(self, sizes: Mapping[str, int], stated: Mapping[str, int]) -> Grid:
        """The rank at each coordinate of a grid of `sizes`; `stated` gives what TP, DP... stand for."""
        shape = tuple(sizes.values())
        coordinates = dict(zip(sizes, np.indices(shape, dtype=np.int64, sparse=True), strict=True))
        values = {name: coordinates[axis] for name, axis in _COORDINATES.items() if axis in sizes}
        values |= {name: np.array(stated[axis]) for name, axis in _SIZES.items()}
        grid = np.broadcast_to(_evaluate(self._tree, values), shape)
        _require_one_to_one(grid.ravel(), sizes)
        return grid


def _evaluate(node: ast.expr, values: Mapping[str, Grid]) -> Grid:
    match node:
        case ast.Constant(value=int(number)) if not isinstance(number, bool):
            result = np.array(min(number, _LARGEST_VALUE + 1))
        case ast.Name(id=name) if name in values:
            result = values[name]
        case ast.Name(id=name):
            raise UsageError(
                f"the formula has an unknown name, {name!r}: coordinates are {', '.join(AXES)} "
                f"(or tp_rank...), and sizes {', '.join(AXES).upper()} (or tp_size...)"
            )
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            result = -_evaluate(operand, values)
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
            first, second = _evaluate(left, values), _evaluate(right, values)
            if isinstance(sign, ast.FloorDiv | ast.Mod) and not second.all():
                raise UsageError(f"the formula divides by zero in {ast.unparse(node)!r}")
            result = _OPERATORS[type(sign)](first, second)
        case _:
            raise UsageError(
                f"a formula holds only whole numbers, names, brackets and + - * // % ^, not {ast.unparse(node)!r}"
            )
    if np.abs(result).max() > _LARGEST_VALUE:
        raise UsageError(f"{ast.unparse(node)!r} in the formula is far larger than any rank")
    return result


def _require_one_to_one(ranks: Grid, sizes: Mapping[str, int]) -> None:
    def coordinate(index: int) -> str:
        places = zip(sizes.items(), np.unravel_index(index, tuple(sizes.values())), strict=True)
        return f"({', '.join(f'{axis}={place}' for (axis, size), place in places if size > 1)})"

    order = np.argsort(ranks, kind="stable")
    repeats = np.flatnonzero(np.diff(ranks[order]) == 0)
    if repeats.size:
        first, second = order[repeats[0] : repeats[0] + 2]
        raise UsageError(
            f"the formula is not one-to-one: {coordinate(first)} and {coordinate(second)} both give rank {ranks[first]}"
        )
    for index in (order[0], order[-1]):
        if not 0 <= ranks[index] < ranks.size:
            raise UsageError(
                f"the formula gives rank {ranks[index]} at {coordinate(index)}, outside 0 to {ranks.size - 1}"
            )
