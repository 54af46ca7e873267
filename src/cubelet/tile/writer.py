"""Storing fragments at the speed of memory, whatever their layout and the matrix's alignment."""

from __future__ import annotations

import math
from typing import Any

from ..ir.types import u32
from ..jit.widths import widest
from ..lang.control import target, unroll
from ..lang.copies import tensor_map, wait_stores
from ..lang.fragments import Fragment
from ..lang.memory import WIDEST_ACCESS, shared
from ..lang.positions import plane
from ..lang.vectors import vector

ROWS, ROW_BYTES = 16, 128  # of a block that a plane stages in shared memory


class Writer:
    """For the cube's first so many planes, and an argument whose last two axes are a matrix.

    Fragments have a multiple of 16 rows, and of `columns`. Each plane has room for so many `blocks` on their way.
    They leave through tensor `maps` if they can, which does not pay where the cube then only waits for them.
    """

    carried = ("turn",)

    def __init__(self, out: Any, planes: int, columns: int, blocks: int = 2, maps: bool = True) -> None:
        self.out, self.columns = out, math.gcd(columns, ROW_BYTES // out.itemsize)
        self.width, row_bytes = min(widest(out), self.columns), self.columns * out.itemsize
        self.staging = shared((planes, blocks, ROWS, self.columns), out.dtype, swizzle=row_bytes >= 32)
        suits_a_map = maps and self.width * out.itemsize == WIDEST_ACCESS and out.ndim <= 5
        self.is_mapped, self.turn = suits_a_map and "tensor_maps" in target.features, u32(0)

    def store(self, fragment: Fragment, at: Any) -> None:
        """With its corner `at` an index whose column is a multiple of `columns`. What is outside is left out."""
        (rows, columns), blocks, (*batch, top, left) = fragment.shape, self.staging.shape[1], at
        corners = [(row, column) for row in range(0, rows, ROWS) for column in range(0, columns, self.columns)]
        for row, column in corners:
            block = fragment[row : row + ROWS, column : column + self.columns]
            staged = self.staging[plane.pos, self.turn]
            corner, self.turn = (*batch, top + row, left + column), (self.turn + 1) % blocks
            if self.is_mapped and plane.elect():
                wait_stores(blocks - 1)
            plane.sync()
            block.store(staged)
            plane.sync()
            if not self.is_mapped:
                self._copy(staged, corner)
            elif plane.elect():
                tensor_map(self.out).store(staged, corner)

    def _copy(self, staged: Any, corner: Any) -> None:
        lanes, per_row, (*batch, top, left) = vector(self.out.dtype, self.width), self.columns // self.width, corner
        out, source = self.out[tuple(batch)], staged
        if self.width > 1:
            out, source = out.view(lanes), staged.view(lanes)
        for first in range(0, per_row, plane.size):
            row, place = divmod(first + plane.lane, per_row) if per_row < plane.size else (0, first + plane.lane)
            steps = range(0, ROWS, max(plane.size // per_row, 1))
            if (column := left // self.width + place) < out.shape[1] and row < ROWS:
                if top + ROWS <= len(out):
                    for step, items in [(step, source[row + step, place]) for step in unroll(steps)]:
                        out[top + row + step, column] = items
                else:
                    for i in unroll(range(row, len(out) - top, steps.step), by=1):
                        out[top + i, column] = source[i, place]
