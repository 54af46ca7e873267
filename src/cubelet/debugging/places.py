"""Runs a launch by `over` as a grid, and tells which unit of a grid is which."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..ir.nodes import Constant, Op, Value
from ..ir.program import Program, formula, product_formula
from ..ir.rewrite import Rewriter
from ..ir.types import i64
from ..lower.over import IndexSpace, unflatten

_UNITS = 256
_SHORT = 16  # indices, which leave too many lanes idle


class Geometry(NamedTuple):
    """Of one launch."""

    cubes: tuple[int, ...]
    cluster: tuple[int, ...]
    units: int
    extents: tuple[int, ...]  # if it is by `over`
    along: int  # the axis of those that a cube's units lie along

    def _counts(self) -> list[int]:
        return [-(-n // self.units) if axis == self.along else n for axis, n in enumerate(self.extents)]

    def index_of(self, cube: int, unit: int) -> tuple[int, ...] | None:
        if not self.extents:
            return None
        digits = map(int, np.unravel_index(cube, self._counts()))
        return tuple(i * self.units + unit if axis == self.along else i for axis, i in enumerate(digits))

    def place(self, index: Sequence[int]) -> tuple[int, int]:
        """The cube and the unit of an index."""
        digits = [i // self.units if axis == self.along else i for axis, i in enumerate(index)]
        return int(np.ravel_multi_index(digits, self._counts())), index[self.along] % self.units

    def in_cluster(self, first: int, rank: int) -> int:
        """The position of a cube, from that of its cluster's first."""
        steps = np.unravel_index(rank, self.cluster, order="F")
        return first + sum(int(step) * math.prod(self.cubes[:axis]) for axis, step in enumerate(steps))

    def name(self, cube: int, unit: int) -> str:
        index = self.index_of(cube, unit)
        return f"index {index if index[1:] else index[0]}" if index else f"unit {unit} of cube {cube}"


class _Indices(Rewriter):
    indices: list[Value]

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op.code == "position":
            return [self.indices[int(op.attr.removeprefix("index"))]]
        return super().rewrite(op, args)


def make_grid(program: Program) -> int:
    """Of a launch by `over`. Returns the axis that a cube's units lie along."""
    space, assumptions, extents = IndexSpace(program), program.assumptions, program.extents
    along, units = space.fast, 1 if space.may_wait else _UNITS
    if len(space.axes) > 1 and not assumptions.decide(f"{formula(extents[along])} >= {_SHORT}"):
        along = max(space.axes, key=lambda axis: assumptions.evaluate(formula(extents[axis])))
    counts = [space.chunks(axis, units) if axis == along else n for axis, n in enumerate(extents)]
    count, copier = space.count("cubes", product_formula(counts), (1 << 30) // units), _Indices()
    b = copier.b
    copier.indices = unflatten(b, b.position("cube.pos", count), counts[::-1])[::-1]
    index = copier.indices[along] = b.op(
        "add", b.op("mul", copier.indices[along], units), b.position("unit.pos", units)
    )
    b.branch(b.op("lt", index, extents[along]), lambda: copier.inline(program.body))
    program.body, program.extents, program.units, program.lanes = b.block, [], (units, 1, 1), min(units, 32)
    program.cubes, program.cube_count = [count, Constant(i64, 1), Constant(i64, 1)], count
    return along
