"""Maps an `over` launch to a grid.

Each unit takes a small box of indices. In the interior it runs them in step and without tests, which lets `merge`
form 16-byte accesses. At an edge it runs them one at a time, unless they have loops (`blocks.py`).
"""

from __future__ import annotations

import itertools
import math

from ...ir.builder import Builder
from ...ir.nodes import Value
from ...ir.program import SMALL, Program, formula, product_formula
from ...ir.rewrite import Rewriter, prune
from ..checks import remove_checks
from ..over import unflatten
from .blocks import Understudy
from .coarsen import fewer_cubes
from .layout import GROUP, PLANE_ROWS, Layout
from .stores import hold_stores


class _Schedule(Layout):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.b = Builder()

    def emit(self) -> None:
        program, space, b = self.program, self.space, self.b
        width, extent = self.box[space.fast], space.extents[space.fast]
        across = self.patch[0] if self.patch else self.units if not self.slow else 1
        if self.leftovers:
            python = f"({formula(extent)} // {width} + {formula(extent)} % {width} + {across - 1}) // {across}"
            most = (space.facts.interval(extent)[1] // width + width) // across + 1
            self.columns = program.assumptions.derive("columns", python, (0, most))
        else:
            self.columns = space.chunks(space.fast, width * across, self.early)
        self.counts = [space.chunks(axis, self.box[axis]) for axis in self.slow]
        if self.patch and space.crossed is not None and not self.spread and self.patch[1] < PLANE_ROWS:
            self.counts[0] = b.constant(self.patch[1])  # a cube has whole short rows
        rows = product_formula(self.counts)
        if not self.slow:
            tiles = self.columns
        elif self.patch:
            tiles = space.count(
                "tiles",
                f"{formula(self.columns)} * (({rows} + {self.patch[1] - 1}) // {self.patch[1]})",
                SMALL // self.units,
            )
        else:
            tiles = space.count(
                "tiles", f"({formula(self.columns)} * {rows} + {self.units - 1}) // {self.units}", SMALL // self.units
            )
        cubes = tiles
        if program.is_resident or space.facts.interval(tiles)[1] > SMALL:
            cubes = fewer_cubes(program, tiles)
            b.count(b.position("cube.x", cubes), tiles, cubes, self._tile, name="tile")
        else:
            self._tile(b.position("cube.x", cubes))
        program.body, program.extents = prune(b.block), []
        program.units, program.cube_count, program.cubes = (
            (self.units, 1, 1),
            cubes,
            [cubes, b.constant(1), b.constant(1)],
        )

    def _corner(self, tile: Value) -> dict[int, Value]:
        """The first index of this unit's box."""
        b, space, width = self.b, self.space, self.box[self.space.fast]
        unit = b.position("unit.pos", self.units)
        if self.program.lanes == GROUP:
            lane, plane = b.position("plane.lane", GROUP), b.position("plane.pos", self.units // GROUP)
        else:
            lane, plane = unflatten(b, unit, [GROUP, 0])

        def at(coarse: Value, size: int, fine: Value) -> Value:
            return b.op("add", b.op("mul", coarse, size), fine)

        if not self.slow:
            row = tile
            column = (
                at(at(tile, self.units // GROUP, plane), GROUP * width, lane)
                if self.spread
                else at(tile, self.units, unit)
            )
        elif not self.patch:
            column, row = unflatten(b, at(tile, self.units, unit), [self.columns, 0])
        else:
            x, y = lane, plane
            if self.spread and self.patch[1] == 1:
                x, y = at(plane, GROUP * width, lane), b.constant(0)
            elif not self.spread:  # a plane touches whole sectors in both directions
                tall = 1 if space.crossed is None else min(PLANE_ROWS, self.patch[1])
                (x, y), (left, top) = (
                    unflatten(b, lane, [GROUP // tall, 0]),
                    unflatten(b, plane, [self.patch[0] * tall // GROUP, 0]),
                )
                x, y = at(left, GROUP // tall, x), at(top, tall, y)
            column, row = unflatten(b, tile, [self.columns, 0])
            column, row = at(column, self.patch[0] * (width if self.spread else 1), x), at(row, self.patch[1], y)
        corner = {space.fast: column if self.spread else b.op("sub", b.op("mul", column, width), self.early)}
        for axis, digit in zip(self.slow, unflatten(b, row, self.counts), strict=True):
            corner[axis] = b.op("mul", digit, self.box[axis])
        return corner

    def _tile(self, tile: Value) -> None:
        b, space, corner = self.b, self.space, self._corner(tile)
        gap = self.columns if self.slow and not self.patch else GROUP  # short rows are spread over the units they have
        steps = {axis: gap if self.spread and axis == space.fast else 1 for axis in space.axes}

        def point(places: dict[int, Value | int]) -> dict[int, Value]:
            return {axis: b.op("add", corner[axis], b.op("mul", k, steps[axis])) for axis, k in places.items()}

        def in_range(*points: dict[int, Value]) -> Value:
            return b.all([b.op("below", i, space.extents[axis]) for each in points for axis, i in each.items()])

        def single(places: dict[int, Value | int]) -> None:
            here = point(places)
            copies = [Rewriter(b, space.mapping(here | short)) for short in space.shorts()]
            b.branch(in_range(here), lambda: space.run(copies))

        moving, interior = self.moving, self.interior
        if interior is None:
            single(dict.fromkeys(space.axes, 0))
            return
        last = point({axis: n - 1 for axis, n in self.box.items()})
        inside = space.is_interior(b, interior, corner, [[corner[axis], last[axis]] for axis in moving])
        inside = b.all([in_range(last, *[corner] * bool(self.early)), inside])

        def points() -> list[dict[int, Value]]:
            axes = sorted(space.axes, key=lambda axis: axis == space.fast)
            return [
                point(dict(zip(axes, ks, strict=True))) for ks in itertools.product(*(range(self.box[a]) for a in axes))
            ]

        def whole_box() -> None:
            space.run(
                [interior.copier(b, space.mapping(each | short)) for each in points() for short in space.shorts()]
            )

        def part_of_box() -> None:
            space.run([Understudy(b, space, corner, each | short) for each in points() for short in space.shorts()])

        def one_by_one(k: Value) -> None:
            single(
                dict.fromkeys(space.axes, 0)
                | dict(zip(moving, unflatten(b, k, [self.box[a] for a in moving]), strict=True))
            )

        def edge() -> None:
            if space.has_loops:
                b.branch(in_range(corner), part_of_box)
            elif self.leftovers:
                shift = self.box[space.fast].bit_length() - 1
                boxes, column = b.op("shr", space.extents[space.fast], shift), b.op("shr", corner[space.fast], shift)
                corner[space.fast] = b.op("add", b.op("shl", boxes, shift), b.op("sub", column, boxes))
                single(dict.fromkeys(space.axes, 0))
            else:
                b.count(0, math.prod(self.box.values()), 1, one_by_one, "k", "rolled")

        b.branch(inside, whole_box, edge)


def schedule(program: Program) -> int:
    """Returns how many indices a unit takes."""
    hold_stores(program)
    made = _Schedule(program)
    made.emit()
    if made.keeps_bends:  # all but the ends of a box are clear of them
        remove_checks(program, guards_bends=True)
    return math.prod(made.box.values()) * len(made.space.shorts())
