"""A load whose index wraps around or is clamped becomes a masked load for each straight piece, instead of a gather."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ...ir.nodes import TRUE, Constant, Op, Value
from ...ir.program import Program
from ...ir.rewrite import prune
from ...ir.types import i64
from ...targets import Target
from ...targets.cpu import has_masked_moves
from ..analysis.facts import InformedRewriter
from ..analysis.intervals import within
from ..analysis.variance import across_plane
from ..optional import optional

_MOST_PIECES, _DEEPEST = 3, 12
MODEST = -(1 << 60), 1 << 60  # integers that cannot wrap around within a vector


def loads_under_masks(load: Op, target: Target) -> bool:
    """Whether the chip can load a vector of these, and leave out some lanes."""
    is_plain = len(load.results) == 1 and load.attr.buffer.space == "global" and load.moved.size == load.attr.scale
    is_number = not load.moved.is_small and load.moved.kind != "b"
    return is_plain and is_number and has_masked_moves(target.features, load.moved.size)


class _Piece(NamedTuple):
    """A value, in those lanes where the condition holds."""

    condition: Value
    value: Value
    stride: int


class _Straighten(InformedRewriter):
    def __init__(self, program: Program, target: Target) -> None:
        super().__init__()
        self.program, self.target, self.variance = program, target, across_plane(program, lockstep=True)

    def _pieces(self, value: Value, depth: int = _DEEPEST) -> list[_Piece]:
        """Each lane is in one of them. There are none if the value varies in another way."""
        if (stride := self.variance[value]) is not None:
            return [_Piece(TRUE, self[value], stride)]
        op = value.source("add", "sub", "min", "max", "mod", "select")
        if not op or not depth or value.type is not i64:
            return []
        first = self._pieces(op.args[-2], depth - 1)
        pairs = itertools.product(first, self._pieces(op.args[-1], depth - 1) if first else [])
        parts = [(self.b.op("and", x.condition, y.condition), self._combined(op, x, y)) for x, y in pairs]
        pieces = [part._replace(condition=self.b.op("and", both, part.condition)) for both, xs in parts for part in xs]
        return pieces if len(pieces) <= _MOST_PIECES and all(xs for _, xs in parts) else []

    def _combined(self, op: Op, x: _Piece, y: _Piece) -> list[_Piece]:
        b = self.b
        if op.code == "select":
            return self._either(self[op.args[0]], x, y)
        if op.code in ("add", "sub") or x.stride == y.stride == 0 and op.code != "mod":
            return [_Piece(TRUE, b.op(op.code, x.value, y.value), x.stride + y.stride * (-1) ** (op.code == "sub"))]
        if op.code != "mod":
            return self._either(b.op("lt", x.value, y.value), *((x, y) if op.code == "min" else (y, x)))
        if x.stride != 1 or self.variance[op.args[0]] != 1 or not self._wraps_once(*op.args):
            return []
        lane = b.position("plane.lane", self.program.lanes)
        place = b.op("add", b.op("mod", b.op("sub", x.value, lane), y.value), lane)
        wrapped = b.op("sub", place, y.value)
        return self._either(b.op("lt", place, y.value), _Piece(TRUE, place, 1), _Piece(TRUE, wrapped, 1))

    def _either(self, condition: Value, x: _Piece, y: _Piece) -> list[_Piece]:
        return [x._replace(condition=condition), y._replace(condition=self.b.op("not", condition))]

    def _wraps_once(self, index: Value, period: Value) -> bool:
        """At most, in a vector."""
        lanes, assumptions = self.program.lanes, self.program.assumptions
        if not all(within(self.facts.interval(x), MODEST) for x in (index, period)):
            return False
        if isinstance(period, Constant):
            return bool(period.value >= lanes)
        python = assumptions.on_the_host(period)
        return bool(python and "//" not in python and "%" not in python and assumptions.decide(f"{python} >= {lanes}"))

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op.code != "load" or self.variance[op.args[0]] is not None or not loads_under_masks(op, self.target):
            return super().rewrite(op, args)
        pieces = self._pieces(op.args[0])
        if not pieces or any(piece.stride not in (0, 1) for piece in pieces):
            return super().rewrite(op, args)

        def load(piece: _Piece, *others: _Piece) -> list[Value]:
            if not others:
                return [self.b.load(op.attr, piece.value, op.moved)]
            return self.b.branch(piece.condition, lambda: load(piece), lambda: load(*others))

        return load(*pieces)


@optional
def straighten_loads(program: Program, target: Target) -> None:
    if program.lanes > 1 and program.body.contains("min", "max", "mod", "select"):
        program.body = prune(_Straighten(program, target).run(program.body))
