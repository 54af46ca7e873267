"""What a product reads: matrices of (*batch, rows, depth), so that the right one is held transposed."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import cubelet as cb
from cubelet import Array, Const, DType, tile

from ...lang.copies import Window
from ...lang.indexing import unflatten
from ..host import layouts
from ..quantisation.formats import Format

PADDING = 32  # bytes after each line of a tile, at most
_MOST_UNROLLED = 24  # runs that a unit loads for a tile


@dataclass(frozen=True)
class Operand:
    """It is read in runs of `width`, along lines: its rows, or if it `is_turned`, its columns."""

    data: Any
    type: DType  # that it is multiplied as
    is_turned: Const[bool] = False
    width: Const[int] = 1
    function: Any = None  # the user's
    format: Const[Format | None] = None  # of packed codes
    scales: Any = None  # (*batch, rows, blocks)
    block: Const[int] = 1
    is_read_once: Const[bool] = False

    @property
    def is_plain(self) -> bool:
        return self.function is None and self.scales is None and self.format is None and self.type is self.data.dtype

    @property
    def per_byte(self) -> int:
        return self.format.per_byte if self.format else 1

    def locate(self, batch: Any, line: Any, start: Any) -> tuple[Any, Any]:
        """The index in `data` of an element, and whether there is one."""
        return (*batch, line, start), (line < self.data.shape[-2]) & (start < self.data.shape[-1])

    def corner(self, top: Any, left: Any) -> tuple[Any, Any]:
        """A tile's first line and element, kept within the matrix so that the compiler sees they need only 32 bits."""
        return min(top, self.data.shape[-2]), min(left, self.data.shape[-1] * self.per_byte)

    def read(self, batch: Any, line: Any, run: Any, is_wanted: Any = True) -> Any:
        """Only the loads, so that a kernel can do something else before it has to `decode` them."""
        count = self.width // self.per_byte
        (*outer, start), is_inside = self.locate(batch, line, run * count)
        items, scales = cb.vector(self.data.dtype, count)(0), cb.f32(0)
        if is_inside & is_wanted:
            items = cb.Vector([self.data[*outer, start + k] for k in range(count)])
            if self.scales is not None and self.is_turned:
                scales = cb.Vector([cb.f32(self.scales[*batch, start + k, line // self.block]) for k in range(count)])
            elif self.scales is not None:
                scales = cb.f32(self.scales[*batch, line, run // (self.block // self.width)])
        return items, scales, is_inside & is_wanted

    def decode(self, items: Any, scales: Any, is_inside: Any) -> Any:
        items = self.format.decode(items) if self.format else items
        items = items if self.scales is None else items.astype(cb.f32) * scales
        if self.function is None:
            return items.astype(self.type)
        lanes = cb.vector(self.type, self.width)
        return lanes([self.function(item) for item in items]) if is_inside else lanes(0)

    def at(self, batch: Any, row: Any, k: Any) -> Any:
        """One element, if the runs are as short as can be."""
        line, place = (k, row) if self.is_turned else (row, k)
        return self.decode(*self.read(batch, line, place // self.width))[place % self.width]

    def read_block(self, batch: Any, row: Any, k: Any, rows: int, depth: int) -> Any:
        """A unit's own small block, in runs."""
        (top, left), (lines, length) = ((k, row), (depth, rows)) if self.is_turned else ((row, k), (rows, depth))
        runs = range(length // self.width)
        return [[self.read(batch, top + line, left // self.width + run) for run in runs] for line in range(lines)]

    def decode_block(self, loaded: Any) -> Any:
        """As a list of rows."""
        lines = [[item for run in line for item in self.decode(*run)] for line in loaded]
        return list(zip(*lines, strict=True)) if self.is_turned else lines

    def tiles(self, count: Any, rows: int, depth: int, padded: bool = False) -> Any:
        """Swizzling suits loads of 16 bytes, and padding suits the fragments of wide types."""
        lines, length = (depth, rows) if self.is_turned else (rows, depth)
        gap = padded * PADDING // (self.type.size if self.type.size > 4 or not self.is_turned else 8)
        whole = cb.shared((*count, lines, length + gap), self.type, swizzle=not padded)
        return whole[..., :length] if padded else whole

    def upright(self, stored: Any) -> Any:
        """One of the `tiles`, as (rows, depth)."""
        return stored.T if self.is_turned else stored

    @property
    def is_copied(self) -> bool:
        return self.is_plain and self.width * self.type.size >= 4 and "copy_async" in cb.target.features

    def start(self, stored: Any, batch: Any, row: Any, k: Any, is_wanted: Any) -> Any:
        """The cube starts to fill one of the `tiles`. Returns what the unit is to `finish` with."""
        (top, left), held = self.corner(*((k, row) if self.is_turned else (row, k))), []
        is_long = stored.size > _MOST_UNROLLED * self.width * cb.cube.size
        for line, run, exists in tile.runs(len(stored), stored.shape[1] // self.width, 8 if is_long else None):
            if not self.is_copied:
                loaded = self.read(batch, top + line, left // self.width + run, exists & is_wanted)
                self._put(stored, line, run, exists, loaded) if is_long else held.append(loaded)
            elif exists:
                (*outer, start), is_inside = self.locate(batch, top + line, left + run * self.width)
                source = self.data[*[cb.clamp(x, 0, n - 1) for x, n in zip(outer, self.data.shape, strict=False)]]
                count = self.width if is_inside & is_wanted else 0
                cb.copy_async(stored[line, run * self.width :], source[start:][:count], self.width)
        return held

    def _put(self, stored: Any, line: Any, run: Any, exists: Any, loaded: Any) -> None:
        if exists:
            stored.view(cb.vector(self.type, self.width))[line, run] = self.decode(*loaded)

    def finish(self, stored: Any, held: Any) -> None:
        places = list(tile.runs(len(stored), stored.shape[1] // self.width)) if held else []
        for (line, run, exists), loaded in zip(places, held, strict=True):
            self._put(stored, line, run, exists, loaded)

    def load_at(self, stored: Any, barrier: Any, batch: Any, row: Any, k: Any, cubes: int = 1) -> None:
        """Through a tensor map. Each of so many cubes loads a part for all of them."""
        lines, (top, left) = len(stored) // cubes, (k, row) if self.is_turned else (row, k)
        for rank in range(cubes):
            if cubes == 1 or cb.cluster.rank == rank:
                mine, ranks = stored[rank * lines : (rank + 1) * lines], (1 << cubes) - 1 if cubes > 1 else None
                cb.tensor_map(self.data).load(
                    mine, (*batch, top + rank * lines, left), barrier, ranks=ranks, once=self.is_read_once
                )

    def load(self, stored: Any, barrier: Any, batch: Any, row: Any, step: Any, depth: int) -> Any:
        """For the left operand, which says where along k a step is."""
        self.load_at(stored, barrier, batch, row, step * depth)
        return step * depth


def matrix(x: Array, type: DType, **decoding: Any) -> Operand:
    """From (*batch, rows, depth)."""
    (rows, depth), (down, along), packing = x.shape[-2:], map(abs, x.strides[-2:]), decoding.get("format")
    is_turned = rows > 1 and (0 < down < along or depth == 1) and not packing
    data, width = layouts.transposed(x) if is_turned else x, packing.per_byte if packing else 1
    return Operand(data, type, is_turned, width, **decoding)


@dataclass(frozen=True)
class Patches(Operand):
    """Of (pictures, height, width, channels). A row is a place of the window, and the batch is the groups."""

    window: Const[Window] = field(kw_only=True)
    places: Any = (1, 1)  # down and across
    channels: int = 1  # in a group
    piece_rows: int = 0  # if the pieces of an `f32` follow one another as more pictures

    def locate(self, batch: Any, line: Any, start: Any) -> tuple[Any, Any]:
        picture, *place = unflatten(line, (0, *self.places))
        *tap, channel = unflatten(start, (*self.window.size, self.channels))
        steps = zip(place, tap, *self.window[1:], strict=True)
        y, x = [at * stride - padding + k * dilation for at, k, stride, padding, dilation in steps]
        count, height, width, _ = self.data.shape
        exists = (picture < count) & (tap[0] < self.window.size[0])
        is_inside = exists & (0 <= y) & (y < height) & (0 <= x) & (x < width)
        return (picture, y, x, batch[0] * self.channels + channel), is_inside

    def corner(self, top: Any, left: Any) -> tuple[Any, Any]:
        return top, left

    def load(self, stored: Any, barrier: Any, batch: Any, row: Any, step: Any, depth: int) -> Any:
        group, *piece = batch
        run, tap = divmod(step, math.prod(self.window.size))  # so that neighbouring steps read the same lines
        corner = row + sum(piece) * self.piece_rows, group * self.channels + run * depth
        cb.im2col_map(self.data, *self.window).load(stored, corner, barrier, tap=divmod(tap, self.window.size[1]))
        return tap * self.channels + run * depth
