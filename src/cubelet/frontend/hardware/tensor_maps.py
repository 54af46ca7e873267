"""Tensor maps. The tile of each copy decides the box and the swizzle, and the launcher encodes a map for each kind."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ...ir.nodes import Descriptor, Value
from ...ir.types import f32, i32, tf32, u16, u64
from ...lang import copies
from ...lang.copies import TensorMap, Window
from .. import calls
from ..context import Context, listed
from ..intrinsics import collective, in_cube
from ..memory import divides
from ..numbers import as_index, integer, known_int
from ..registry import implements
from ..tensors import View
from . import portable
from .barriers import cell_of, settle
from .operands import (
    emit,
    fixed_shape,
    has,
    numbers_in,
    pending_count,
    require_aligned,
    require_panel_corner,
    shifted,
    step_bytes,
)

_MOST_AXES, _LONGEST_BOX, _GRAIN, _TILE_ALIGNMENT = 5, 256, 16, 128  # the last two in bytes
_CORNER_BITS = {1: 16, 2: 8, 3: 5}  # by the number of a picture's axes
MOST_STRIDE = 8


def _layout(view: View) -> tuple[str, list[str], list[str]]:
    """The launcher's Python for the address, the extents, and all strides but the last in bytes."""
    ctx = view.ctx
    offset, *axes = parts = [ctx.program.assumptions.on_the_host(value) for value in view.layout]
    if None in parts:
        fix = "map the whole argument, and choose the part by `at`"
        raise ctx.error("a tensor map is made before the launch, so it cannot depend on the unit", fix)
    extents = list(map(str, axes[::2]))
    strides = [
        f"({step} * {view.scale} if {n} > 1 else {_GRAIN})" for n, step in zip(extents[:-1], axes[1::2], strict=False)
    ]
    return f"{view.buffer.argument}_pointer + {offset} * {view.scale}", extents, strides


def _mapped(ctx: Context, tensor: Any, name: str) -> View:
    view = numbers_in(ctx, tensor, name, "global")
    if not 1 <= len(view.axes) <= _MOST_AXES:
        raise ctx.error(f"`{name}` takes from 1 to {_MOST_AXES} axes, not {len(view.axes)}", "reshape the array")
    pointer, extents, strides = _layout(view)
    last = ctx.program.assumptions.on_the_host(view.axes[-1][1])
    needs = {
        "its last axis must be contiguous": f"{last} * {view.scale} == {view.dtype.size} or {extents[-1]} == 1",
        f"its address must be a multiple of {_GRAIN}": f"not ({pointer}) % {_GRAIN}",
        f"its strides must be multiples of {_GRAIN} bytes, and not negative": " and ".join(
            ["True", *(f"not {step} % {_GRAIN} and 0 <= {step} < {1 << 40}" for step in strides)]
        ),
        "it must not be empty, nor have an extent of 2**31": " and ".join(f"0 < {n} <= {i32.max}" for n in extents),
    }
    for need, condition in needs.items():
        if not ctx.program.assumptions.holds(condition):
            raise ValueError(f"argument `{view.buffer.name}` cannot have a tensor map: {need}. Pass a padded copy")
    return view


@collective(copies.tensor_map)
def _tiled(ctx: Context, tensor: Any) -> TensorMap:
    return TensorMap(_mapped(ctx, tensor, "tensor_map"), None)


def corners(window: Window) -> tuple[list[int], list[int]]:
    """How far the window's first and last places are from the first and last pixels."""
    return [-p for p in window.padding], [p - d * (n - 1) for n, _, p, d in zip(*window, strict=True)]


def can_map(window: Window) -> bool:
    limit, (lower, upper) = 1 << _CORNER_BITS[len(window.size)] - 1, corners(window)
    return all(-limit <= n < limit for n in (*lower, *upper)) and max(window.stride) <= MOST_STRIDE


@collective(copies.im2col_map)
def _im2col(
    ctx: Context, pictures: Any, window: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1
) -> TensorMap:
    view = _mapped(ctx, pictures, "im2col_map")
    if (count := len(view.axes) - 2) < 1:
        raise ctx.error(f"`im2col_map` needs a batch of pictures with channels, not {view!r}", "give it 3 to 5 axes")
    need = "a window must be known while compiling"
    parts = [each if isinstance(each, tuple) else (each,) * count for each in (window, stride, padding, dilation)]
    made = Window(*(tuple(known_int(ctx, n, need) for n in each) for each in parts))
    is_positive = min(*made.size, *made.stride, *made.dilation) > 0 and min(made.padding) >= 0
    if set(map(len, made)) != {count} or not is_positive or not can_map(made):
        fix = (
            f"give {count} numbers each, strides up to {MOST_STRIDE}, and a reach below {1 << _CORNER_BITS[count] - 1}"
        )
        raise ctx.error(f"a tensor map cannot have {made}", fix)
    for n, size, _, p, d in zip(_layout(view)[1][1:-1], *made, strict=True):
        if not ctx.program.assumptions.holds(f"{n} + {2 * p} > {d * (size - 1)}"):
            raise ValueError(f"the pictures in argument `{view.buffer.name}` are smaller than the window: pad them")
    return TensorMap(view, made)


def _tile(ctx: Context, source: TensorMap, thing: Any, name: str) -> tuple[View, list[int]]:
    """With the shape of the box that one instruction copies."""
    tile, size = numbers_in(ctx, thing, name, "shared"), source.tensor.dtype.size
    shape, swizzle, most = (
        fixed_shape(ctx, tile, name),
        tile.buffer.swizzle,
        2 if source.window else len(source.tensor.axes),
    )
    is_alike = tile.dtype is source.tensor.dtype or {tile.dtype, source.tensor.dtype} == {f32, tf32}
    if not is_alike or not (2 if source.window else 1) <= len(shape) <= most or not all(shape):
        fix = f"give it up to {most} axes of {source.tensor.dtype}"
        raise ctx.error(f"a tile of {tuple(shape)} {tile.dtype} does not suit this tensor map", fix)
    strides, width = [step_bytes(tile, axis) for axis in range(len(shape))], shape[-1] * size
    if swizzle:
        if strides[-2:] != [swizzle.row_bytes, size] or width % swizzle.panel or shape[-2] % 8:
            fix = f"give it a multiple of 8 rows, each a multiple of {swizzle.panel} bytes"
            raise ctx.error("a tensor map copies whole panels of swizzled memory", fix)
        require_panel_corner(tile, "a tile")
        return tile, [1] * (len(shape) - 2) + [_piece(shape[-2], 8), swizzle.panel // size]
    if strides != [math.prod(shape[axis + 1 :]) * size for axis in range(len(shape))] or width % _GRAIN:
        raise ctx.error(f"a tile must be contiguous, with rows of a multiple of {_GRAIN} bytes", "pad or swizzle it")
    tile.buffer.align = max(tile.buffer.align, _TILE_ALIGNMENT * has(ctx, "tensor_maps"))
    require_aligned(tile, _TILE_ALIGNMENT, "a tile")
    box = list(shape)
    for axis in (axis for axis, n in enumerate(shape) if n > _LONGEST_BOX):
        box[: axis + 1] = (
            *[1] * axis,
            _piece(shape[axis], _TILE_ALIGNMENT // math.gcd(strides[axis] or 0, _TILE_ALIGNMENT)),
        )
    if not all(box):
        fix = f"make them multiples of {_TILE_ALIGNMENT} bytes"
        raise ctx.error(f"a tile's axes that are longer than {_LONGEST_BOX} are copied in equal parts", fix)
    return tile, box


def _piece(length: int, multiple: int) -> int:
    """The longest that one instruction copies, of the equal parts of an axis."""
    return max((n for n in range(multiple, _LONGEST_BOX + 1, multiple) if length % n == 0), default=0)


def _indices(ctx: Context, given: Any, count: int, name: str) -> list[Value]:
    items = given if isinstance(given, tuple) else (given,)
    if len(items) != count:
        raise ctx.error(f"`{name}` needs {count} indices, not {len(items)}", "give a tuple with one for each axis")
    return [as_index(ctx, x) for x in items]


def _corner(ctx: Context, source: TensorMap, at: Any, is_store: bool) -> list[Value]:
    b, view = ctx.b, source.tensor
    corner, least = _indices(ctx, at, 2 if source.window else len(view.axes), "at"), 0 if is_store else i32.min
    lows = [0 if source.window else least, *[least] * (len(corner) - 1)]
    fits = b.all([b.all([b.op("le", low, x), b.op("le", x, i32.max)]) for low, x in zip(lows, corner, strict=True)])
    ctx.check(fits, IndexError, f"a box of {view.buffer.name} cannot start at ", *listed(corner))
    if not divides(ctx, grain := _GRAIN // view.dtype.size, corner[-1]):
        cause = f"along the last axis of {view.buffer.name}, a box must start at a multiple of {grain}, not at "
        ctx.check(b.op("eq", b.op("mod", corner[-1], grain), 0), ValueError, cause, corner[-1])
    return corner


def _descriptor(ctx: Context, source: TensorMap, tile: View, box: list[int]) -> Descriptor:
    view, window = source.tensor, source.window
    pointer, extents, strides = _layout(view)
    box = box if window else [1] * (len(extents) - len(box)) + box
    panel = tile.buffer.swizzle.panel if tile.buffer.swizzle else 0
    traversal = window and (*map(tuple, corners(window)), window.stride)
    lists = (f"({''.join(f'{n}, ' for n in each)})" for each in (extents, strides))
    python = f"{(view.dtype.size, tuple(box), panel, traversal)}, {pointer}, {', '.join(lists)}"
    found: Descriptor = ctx.made.setdefault(python, Descriptor(u64, f"{view.buffer.name}_map", python))
    return found


def _boxes(
    ctx: Context, source: TensorMap, tile: View, box: list[int], corner: list[Value]
) -> Iterator[tuple[View, list[Value]]]:
    """Where each instruction's part of the tile starts, and its coordinates from the last axis to the first."""
    b, shape = ctx.b, fixed_shape(ctx, tile, "")
    for skips in itertools.product(*(range(0, n, step) for n, step in zip(shape, box, strict=True))):
        at = [b.op("add", x, skip) for x, skip in zip(corner[::-1], (*skips[::-1], *[0] * _MOST_AXES), strict=False)]
        if source.window:
            place = calls.call(ctx, portable.window_place, [source, integer(ctx, at[1])], {})
            at[1:] = [as_index(ctx, x) for x in place[::-1]]
        yield shifted(tile, *skips), [b.cast(x, i32) for x in at]


def _integers(ctx: Context, values: Sequence[Value]) -> tuple[Any, ...]:
    return tuple(integer(ctx, value) for value in values)


def _offsets(ctx: Context, window: Window | None, tap: Any) -> list[Value]:
    """Of a tap from the window's corner, in pixels."""
    if not window:
        if tap is not None:
            raise ctx.error("only a map from `cb.im2col_map` has taps", "leave out `tap`")
        return []
    taps = _indices(ctx, (0,) * len(window.size) if tap is None else tap, len(window.size), "tap")
    inside = ctx.b.all([ctx.b.op("below", x, n) for x, n in zip(taps, window.size, strict=True)])
    ctx.check(inside, IndexError, "tap ", *listed(taps), f" is out of range for a window of {window.size}")
    return [ctx.b.op("mul", x, step) for x, step in zip(taps, window.dilation, strict=True)]


@implements(TensorMap.load)
def _load(
    ctx: Context,
    source: TensorMap,
    tile: Any,
    at: Any,
    barrier: Any,
    *,
    ranks: Any = None,
    tap: Any = None,
    once: Any = False,
) -> None:
    b, size, cell = ctx.b, ctx.program.cluster_size, cell_of(ctx, barrier)
    (view, box), corner = _tile(ctx, source, tile, "load"), _corner(ctx, source, at, is_store=False)
    offsets, masks = _offsets(ctx, source.window, tap), [] if ranks is None else [as_index(ctx, ranks, "`ranks`")]
    for mask in masks:
        cause = f"`ranks` needs some of the {size} bits for the cluster's cubes, and is "
        ctx.check(b.op("below", b.op("sub", mask, 1), (1 << size) - 1), ValueError, cause, mask)
    masks, is_once = masks * (size > 1), known_int(ctx, once, "`once` must be known while compiling")
    if has(ctx, "tensor_maps"):
        extras = [b.cast(x, u16) for x in (*offsets[::-1], *masks)]
        for part, coordinates in _boxes(ctx, source, view, box, corner):
            pointers = part.pointer(), source.tensor.pointer("load"), cell.pointer()
            args = [_descriptor(ctx, source, view, box), *pointers, *coordinates, *extras]
            emit(ctx, "load box", args, [], len(coordinates), len(offsets), is_once)
        return

    def fill(tile: View, cell: View) -> None:
        calls.call(ctx, portable.load_box, [source, tile, _integers(ctx, corner), _integers(ctx, offsets)], {})
        settle(ctx, cell, 0, -math.prod(fixed_shape(ctx, tile, "")) * tile.dtype.size)

    def fill_in(rank: Value) -> None:
        places = (in_cube(ctx, each, integer(ctx, rank)) for each in (view, cell))
        b.branch(b.op("ne", b.op("and", b.op("shr", masks[0], rank), 1), 0), lambda: fill(*places))

    b.count(0, size, 1, fill_in, "rank") if masks else fill(view, cell)


@implements(TensorMap.store)
def _store(ctx: Context, target: TensorMap, tile: Any, at: Any) -> None:
    (view, box), corner = _tile(ctx, target, tile, "store"), _corner(ctx, target, at, is_store=True)
    if target.window and any(target.window.padding):
        raise ctx.error("a map with padding cannot be stored to", "make one without")
    if not ctx.program.assumptions.holds(f"not {_layout(target.tensor)[1][-1]} * {view.dtype.size} % {_GRAIN}"):
        raise ValueError(
            f"argument `{target.tensor.buffer.name}` cannot be stored to through a tensor map, which writes {_GRAIN} "
            "bytes at a time: make its rows a multiple of that, or use `cb.tile.Writer`"
        )
    if not has(ctx, "tensor_maps"):
        calls.call(ctx, portable.store_box, [target, view, _integers(ctx, corner)], {})
        return
    for part, coordinates in _boxes(ctx, target, view, box, corner):
        args = [_descriptor(ctx, target, view, box), part.pointer("load"), target.tensor.pointer(), *coordinates]
        emit(ctx, "store box", args, [], bool(target.window))
    emit(ctx, "commit stores")


@collective(copies.wait_stores)
def _wait_stores(ctx: Context, pending: Any = 0, *, landed: Any = False) -> None:
    count, is_whole = pending_count(ctx, pending), known_int(ctx, landed, "`landed` must be known while compiling")
    if has(ctx, "tensor_maps"):
        emit(ctx, "wait stores", [], [], count, is_whole)
