"""Moving fragments from and to memory, by `ldmatrix` and `stmatrix` wherever they apply."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from ...ir.nodes import Value
from ...ir.types import DType
from ...lang import fragments
from ...lang.fragments import Fragment
from ...lang.layouts import Cell, Layout
from ...lang.vectors import Vector
from ..context import Context, listed
from ..intrinsics import collective, query
from ..numbers import as_index, describe, known_int, number
from ..tensors import View, stored_as
from .fragments import built, require_whole_planes, values_of
from .operands import emit, has, is_aligned, numbers_in, operand, require_aligned, shifted, step_bytes

_ROW_BYTES = 16  # of a matrix that `ldmatrix` moves, which has 8 rows


def _lane(ctx: Context) -> Any:
    return query(ctx, "plane.lane")


def _require_room(view: View, layout: Layout) -> None:
    ctx, extents = view.ctx, [extent for extent, _ in view.axes]
    fits = ctx.b.all([ctx.b.op("le", n, extent) for n, extent in zip(layout.shape, extents, strict=True)])
    cause = f"a fragment of {layout.shape} does not fit in this part of {view.buffer.name}, with shape "
    ctx.check(fits, IndexError, cause, *listed(extents))


def _cells(view: View, layout: Layout) -> Iterator[tuple[View, Value]]:
    """Each of the lane's elements, and whether it is in the view."""
    ctx, b = view.ctx, view.ctx.b
    origin = [as_index(ctx, x) for x in layout.origin(_lane(ctx))]
    mine = view.with_layout(shifted(view, *origin).offset, view.axes)
    room = [b.op("sub", extent, x) for (extent, _), x in zip(view.axes, origin, strict=True)]
    for cell in layout.items:
        yield shifted(mine, *cell), b.all([b.op("lt", x, n) for x, n in zip(cell, room, strict=True)])


@functools.cache
def _matrices(layout: Layout, size: int) -> list[tuple[list[Cell], list[int]]] | None:
    """Groups of 8 by 16-byte matrices at evenly spaced corners, with their items, if a layout is made of those."""
    per_word = 4 // size
    if layout.lanes != ((0, per_word), (0, 2 * per_word), (1, 0), (2, 0), (4, 0)):
        return None
    places = {cell: k for k, cell in enumerate(layout.items)}
    corners = [cell for cell in layout.items if cell[0] % 8 == cell[1] % (4 * per_word) == 0]
    if sorted(places) != sorted((row, column + k) for row, column in corners for k in range(per_word)):
        return None
    groups = []
    while corners:
        is_even = len(corners) >= 4 and all(a + d == b + c for a, b, c, d in zip(*corners[:4], strict=True))
        count = 4 if is_even else min(len(corners), 2)
        group, corners = corners[:count], corners[count:]
        groups.append((group, [places[row, column + k] for row, column in group for k in range(per_word)]))
    return groups


def _rows(view: View, layout: Layout, feature: str) -> list[tuple[View, list[int], bool]] | None:
    """For each instruction: the row that this lane gives, the items that it moves, and whether it transposes."""
    ctx, size = view.ctx, view.dtype.size
    if not has(ctx, feature) or view.buffer.space != "shared" or view.is_remote or size > 4:
        return None
    if not (groups := _matrices(layout, size)):
        view, groups = view.attribute("T"), _matrices(layout.T, size)
    transposes = step_bytes(view, 1) != size
    if not groups or (transposes and (size, step_bytes(view, 0)) != (2, 2)):
        return None
    if not is_aligned(view, _ROW_BYTES, view.axes[transposes][1]):
        return None
    lane, found = _lane(ctx), []
    for corners, items in groups:
        steps = [lane % 8 if axis == transposes else 0 for axis in range(2)]
        for bit, corner in enumerate(corners[1:3]):
            steps = [
                x + (lane >> 3 + bit & 1) * (n - first) for x, n, first in zip(steps, corner, corners[0], strict=True)
            ]
        mine = view.with_layout(shifted(view, *(as_index(ctx, x) for x in steps)).offset, view.axes)
        found.append((shifted(mine, *corners[0]), items, transposes))
    return found


def _shared_out(row: View, count: int, transposed: bool) -> list[View]:
    """The elements that a lane gets of the rows that all the lanes give."""
    ctx, b, lane = row.ctx, row.ctx.b, _lane(row.ctx)
    per_word, step, found = 4 // row.dtype.size, row.dtype.size // row.scale, []
    for matrix in range(count):
        for k in range(per_word):
            down, across = (lane // 4, lane % 4 * per_word + k)[:: -1 if transposed else 1]
            start = b.emit("shuffle", [row.offset, as_index(ctx, 8 * matrix + down)], [row.offset.type]).result
            found.append(row.with_layout(b.op("add", start, as_index(ctx, across * step)), []))
    return found


def _load_rows(row: View, count: int, transposed: bool) -> list[Value]:
    ctx, type = row.ctx, stored_as(row.dtype)
    if has(ctx, "load_matrices"):
        return emit(ctx, "load matrices", [row.pointer("load")], [type] * (count * 4 // type.size), transposed)
    return [operand(ctx, each.read(), type) for each in _shared_out(row, count, transposed)]


def _store_rows(row: View, values: Sequence[Value], transposed: bool) -> None:
    ctx = row.ctx
    if has(ctx, "store_matrices"):
        emit(ctx, "store matrices", [row.pointer(), *values], [], transposed)
        return
    for each, value in zip(_shared_out(row, len(values) * row.dtype.size // 4, transposed), values, strict=True):
        each.assign(number(ctx, value))


@collective(Layout.load)
def _load(ctx: Context, layout: Layout, tensor: Any, fill: Any = None) -> Fragment:
    require_whole_planes(ctx, layout)
    b, view, type = ctx.b, numbers_in(ctx, tensor, "load", ndim=2), layout.dtype
    if fill is not None:
        spare = [operand(ctx, fill, type)]
        found = [
            b.branch(inside, lambda cell=cell: [operand(ctx, cell.read(), type)], lambda: spare)[0]  # type: ignore[misc]
            for cell, inside in _cells(view, layout)
        ]
        return built(ctx, layout, found)
    _require_room(view, layout)
    if (rows := _rows(view, layout, "load_matrices")) is None:
        return built(ctx, layout, [operand(ctx, cell.read(), type) for cell, _ in _cells(view, layout)])
    loaded: dict[int, Value] = {}
    for row, items, transposes in rows:
        loaded |= zip(items, _load_rows(row, len(items) * view.dtype.size // 4, transposes), strict=True)
    return built(ctx, layout, [b.cast(loaded[k], type) for k in range(len(loaded))])


@collective(Fragment.store)
def _store(ctx: Context, fragment: Fragment, tensor: Any, clip: Any = False) -> None:
    b, view, layout = ctx.b, numbers_in(ctx, tensor, "store", ndim=2), fragment.layout
    values = [b.cast(value, stored_as(view.dtype)) for value in values_of(ctx, fragment)]
    if (0, 0) in layout.lanes:  # several lanes have each cell, and another may have yet to load it
        b.emit("plane_sync", [])
    if not (clips := known_int(ctx, clip, "`clip` must be known while compiling")):
        _require_room(view, layout)
        if rows := _rows(view, layout, "store_matrices"):
            for row, items, transposes in rows:
                _store_rows(row, [values[k] for k in items], transposes)
            return
    cells = list(zip(_cells(view, layout), values, strict=True))

    def store(all_fit: bool) -> None:
        for (cell, inside), value in cells:
            b.branch(b.op("or", inside, all_fit), functools.partial(cell.assign, number(ctx, value)))

    fits = [b.op("le", n, extent) for n, (extent, _) in zip(layout.shape, view.axes, strict=True) if clips]
    b.branch(b.all(fits), lambda: store(True), lambda: store(False))


def _row_argument(ctx: Context, thing: Any, name: str, transposed: Any) -> tuple[View, bool]:
    row = numbers_in(ctx, thing, name, "shared", ndim=1)
    transposes = bool(known_int(ctx, transposed, "`transposed` must be known while compiling"))
    if ctx.program.lanes != 32 or ctx.program.cube_size % 32:
        raise ctx.error(f"`{name}` needs whole planes of 32", "use a layout's `load` and a fragment's `store`")
    if step_bytes(row, 0) != row.dtype.size or row.dtype.size not in ((2,) if transposes else (1, 2, 4)):
        fix = "give it elements of up to 32 bits, or of 16 to transpose"
        raise ctx.error(f"`{name}` needs a contiguous row, whose elements fit its matrices", fix)
    require_aligned(row, _ROW_BYTES, "a matrix's row")
    is_long = ctx.b.op("le", _ROW_BYTES // row.dtype.size, row.axes[0][0])
    ctx.check(is_long, IndexError, f"a matrix's row has {_ROW_BYTES} bytes, which run off the end of {row.buffer.name}")
    return row, transposes


def _matrix_count(ctx: Context, count: float) -> int:
    if count not in (1, 2, 4):
        raise ctx.error(f"a plane moves 1, 2 or 4 matrices at once, not {count:g}", "each is a word in every lane")
    return int(count)


@collective(fragments.load_matrices)
def _load_matrices(ctx: Context, row: Any, count: Any, transposed: Any = False) -> Vector:
    view, transposes = _row_argument(ctx, row, "load_matrices", transposed)
    matrices = _matrix_count(ctx, known_int(ctx, count, "`count` must be known while compiling"))
    return Vector([number(ctx, value) for value in _load_rows(view, matrices, transposes)])


@collective(fragments.store_matrices)
def _store_matrices(ctx: Context, row: Any, values: Any, transposed: Any = False) -> None:
    view, transposes = _row_argument(ctx, row, "store_matrices", transposed)
    if not isinstance(values, tuple | list):
        raise ctx.error(f"`values` must be a vector, not {describe(values)}", "give a fragment's `values`")
    type: DType = stored_as(view.dtype)
    _matrix_count(ctx, len(values) * type.size / 4)
    _store_rows(view, [operand(ctx, x, type) for x in values], transposes)
