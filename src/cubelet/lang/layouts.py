"""How the lanes of a plane share a matrix, and the instructions that multiply such matrices."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..ir.types import DType, as_dtype
from .declare import intrinsic
from .vectors import MAX_WIDTH

Cell = tuple[int, int]


class Layout:
    """A lane's `i`th item is at `items[i]`, plus `lanes[k]` for each bit `k` that is set in the lane's number.

    Lanes that differ only in a bit whose step is (0, 0) hold the same cells. Equal layouts are one object.
    """

    __module__, __slots__ = "cubelet", ("dtype", "items", "lanes", "shape")
    dtype: DType
    shape: Cell
    lanes: tuple[Cell, ...]
    items: tuple[Cell, ...]

    @staticmethod
    def of(dtype: Any, shape: Cell, count: int, cell: Callable[[int, int], Cell], plane_size: int = 32) -> Layout:
        """From a function that gives the row and column of a lane's `i`th item, for `count` items."""
        steps = tuple(cell(1 << bit, 0) for bit in range(plane_size.bit_length() - 1))
        made = _layout(_type(dtype), tuple(shape), steps, tuple(cell(0, i) for i in range(count)))
        cells = [[cell(lane, i) for i in range(count)] for lane in range(plane_size)]
        if cells != [made.cells(lane) for lane in range(plane_size)]:
            raise ValueError("in a layout, each bit of a lane's number must move all of its items by one step")
        if set(itertools.chain(*cells)) != set(itertools.product(*map(range, shape))):
            raise ValueError(f"a layout's items must cover its shape {shape}, and nothing else")
        return made

    def __repr__(self) -> str:
        return f"Layout({self.dtype}, {self.shape[0]}x{self.shape[1]}, {len(self.items)} in each lane)"

    def origin(self, lane: Any) -> tuple[Any, Any]:
        """What a lane adds to each of `items`."""
        corner, bit = [0, 0], 0
        while bit < len(self.lanes):
            step, run = self.lanes[bit], 1  # bits whose steps double are taken together
            while self.lanes[bit + run : bit + run + 1] == ((step[0] << run, step[1] << run),):
                run += 1
            corner = [x + (lane >> bit & (1 << run) - 1) * n if n else x for x, n in zip(corner, step, strict=True)]
            bit += run
        return corner[0], corner[1]

    def cells(self, lane: Any) -> list[tuple[Any, Any]]:
        """The row and column of each of a lane's items."""
        top, left = self.origin(lane)
        return [(top + row, left + column) for row, column in self.items]

    def astype(self, dtype: Any) -> Layout:
        return _layout(_type(dtype), self.shape, self.lanes, self.items)

    @property
    def T(self) -> Layout:
        lanes, items = (tuple(cell[::-1] for cell in cells) for cells in (self.lanes, self.items))
        return _layout(self.dtype, self.shape[::-1], lanes, items)

    def tiled(self, rows: int, columns: int) -> Layout:
        """Copies of it side by side, to make up a larger shape."""
        (height, width), shape = self.shape, (operator.index(rows), operator.index(columns))
        if min(shape) < 1 or shape[0] % height or shape[1] % width:
            raise ValueError(f"a fragment of {shape} is not made of whole ones of {self.shape}")
        if len(self.items) * (shape[0] // height) * (shape[1] // width) > MAX_WIDTH:
            raise ValueError(f"a fragment of {shape} would pass the limit of {MAX_WIDTH} items in a lane")
        corners = itertools.product(range(0, shape[0], height), range(0, shape[1], width))
        items = tuple((top + row, left + column) for top, left in corners for row, column in self.items)
        return _layout(self.dtype, shape, self.lanes, items)

    def collapsed(self, axis: int) -> Layout:
        """With an extent of 1 along `axis`, so that it broadcasts to this with no traffic between lanes."""
        lanes, items = ([_with(cell, axis, 0) for cell in cells] for cells in (self.lanes, self.items))
        return _layout(self.dtype, _with(self.shape, axis, 1), tuple(lanes), tuple(dict.fromkeys(items)))

    def by_row(self) -> list[tuple[list[int], list[int]]]:
        """For each row that a lane has items of: which they are, and their columns, from the left."""
        rows: dict[int, list[int]] = {row: [] for row, _ in self.items}
        for k in sorted(range(len(self.items)), key=lambda k: self.items[k][1]):
            rows[self.items[k][0]].append(k)
        return [(places, [self.items[k][1] for k in places]) for places in rows.values()]

    def part(self, corner: Cell, shape: Cell) -> Layout:
        """The layout of a block, which must be the same items in every lane."""
        reach, items = self.origin(-1), []
        for cell in self.items:
            at = [(x - start, n, far) for x, start, n, far in zip(cell, corner, shape, reach, strict=True)]
            if all(0 <= x and x + far < n for x, n, far in at):
                items.append((at[0][0], at[1][0]))
            elif min(shape) < 1 or all(0 <= x + far and x < n for x, n, far in at):
                raise ValueError(f"a block of {shape} at {corner} is not made of whole items of {self}")
        return _layout(self.dtype, shape, self.lanes, tuple(items))

    def find(self, wanted: Layout, corner: Cell = (0, 0)) -> Sequence[int] | None:
        """Where each item of a block at `corner` is among these, if in the same lane. An extent of 1 broadcasts."""
        return _find(self, wanted, corner)

    @intrinsic
    def __call__(self, values: Any) -> Any:
        """The fragment in which this lane has these items, or one number in all."""

    @intrinsic
    def load(self, tensor: Any, fill: Any = None) -> Any:
        """The top left of a matrix in memory. With `fill`, the matrix may be too small, and that is in the rest."""


def _type(dtype: Any) -> DType:
    if (type := as_dtype(dtype)) is None:
        raise TypeError(f"a layout needs a type such as `cb.f32`, not {dtype!r}")
    return type


def _with(cell: Cell, axis: int, n: int) -> Cell:
    return ((n, cell[1]), (cell[0], n))[axis]


@functools.cache
def _layout(dtype: DType, shape: Cell, lanes: tuple[Cell, ...], items: tuple[Cell, ...]) -> Layout:
    made = Layout()
    made.dtype, made.shape, made.lanes, made.items = dtype, shape, lanes, items
    return made


@functools.cache
def _find(whole: Layout, wanted: Layout, corner: Cell) -> tuple[int, ...] | None:
    def seen(cell: Cell) -> Cell:
        return cell[0] * (whole.shape[0] > 1), cell[1] * (whole.shape[1] > 1)

    places = {cell: k for k, cell in enumerate(whole.items)}
    cells = [seen((corner[0] + row, corner[1] + column)) for row, column in wanted.items]
    if whole.lanes != tuple(map(seen, wanted.lanes)) or not all(cell in places for cell in cells):
        return None
    return tuple(places[cell] for cell in cells)


class Mma:
    """A matrix instruction. `name` is its vendor's, or empty if it is only multiplications within each lane."""

    __module__, __slots__ = "cubelet", ("a", "b", "c", "name", "part", "scales", "shape")

    def __init__(self, name: str, a: Layout, b: Layout, c: Layout, scales: tuple[Layout, ...] = ()) -> None:
        self.name, self.a, self.b, self.c = name, a, b, c
        self.scales = scales  # of `a` and `b`, with one for each block along k
        self.part: Mma | None = None  # the instruction that it repeats, if it is not one itself
        self.shape = (*c.shape, a.shape[1])  # m, n, k

    def __repr__(self) -> str:
        scaled = f", scaled by {self.scales[0].dtype}" if self.scales else ""
        return f"Mma({'x'.join(map(str, self.shape))}, {self.a.dtype} @ {self.b.dtype} -> {self.c.dtype}{scaled})"

    @intrinsic
    def __call__(self, a: Any, b: Any, c: Any = None, scales: Any = None) -> Any:
        """`a @ b + c`, for fragments of its shapes or multiples of them. All the lanes of a plane call it together."""
