"""Depthwise convolutions on the CPU. Where the lanes go across a picture, a frame of zeros saves all the masks."""

from __future__ import annotations

from typing import Any

import cubelet as cb
from cubelet import Array, Const, DType, cube, unit

from ...lang.copies import Window
from ...lang.indexing import unflatten
from ..elementwise import dense
from ..host import functions, layouts
from ..host.layouts import ceil_div, power_of_two
from ..host.plan import Plan
from ..products import panels
from ..products.cpu import FEW_ROWS, padded
from ..products.kernels import total_type
from ..products.results import Epilogue


def _convolve(x: Any, w: Any, epilogue: Epilogue, out: Any, window: Const[Window], form: Const[Any]) -> None:
    """A cube has a few rows. Its lanes go along the channels or else across, and the last vector overlaps another."""
    (_, height, width, channels), (tile, copies, is_along), (size, stride, padding, gap) = out.shape, form, window
    blocks, length = ceil_div(height, tile), channels if is_along else width
    picture, *place = unflatten(cube.pos, (0, blocks, width) if is_along else (0, channels, blocks))
    rows = [min(place[not is_along] * tile + i, height - 1) for i in range(tile)]

    def pixel(i: Any, j: Any, dy: Any, dx: Any) -> Any:
        return i * stride[0] + dy * gap[0] - padding[0], j * stride[1] + dx * gap[1] - padding[1]

    def is_there(at: Any) -> Any:
        return (cb.u64(at[0]) < x.shape[1]) & (cb.u64(at[1]) < x.shape[2])

    def totals(j: Any, channel: Any, is_inside: bool) -> Any:
        sums = [x.dtype(0)] * tile
        for dy in cb.unroll(range(size[0]), by=1):
            for dx in cb.unroll(range(size[1]), by=1):
                weight, pixels = w[dy, dx, channel], [pixel(i, j, dy, dx) for i in rows]
                items = [x[picture, *at, channel // copies] if is_inside or is_there(at) else 0 for at in pixels]
                sums = [x.dtype(total + item * weight) for total, item in zip(sums, items, strict=True)]
        return sums

    for start in range(0, length, cube.size):
        mine = min(start, length - cube.size) + unit.pos
        j, channel = (place[1], mine) if is_along else (mine, place[0])
        corners = pixel(rows[0], j, 0, 0), pixel(rows[-1], j, size[0] - 1, size[1] - 1)
        if not any(padding) or all(map(is_there, corners)):
            sums = totals(j, channel, True)
        else:
            sums = totals(j, channel, False)
        cube.sync()
        for i, total in zip(rows, sums, strict=True):
            out[picture, i, j, channel] = epilogue.at((picture, i, j, channel), [total])


def on_cpu(plan: Plan, x: Array, w: Array, epilogue: Epilogue, out: Array, window: Window, in_float: DType) -> None:
    """All have their channels last, in whatever order they are in memory."""
    (count, height, width, channels), type = out.shape, total_type(x.dtype)
    if is_along := out.strides[3] == out.dtype.size and x.shape[3] >= 8:
        x = dense(plan, x, type)
    else:
        planes = padded(plan, layouts.permuted(x, (0, 3, 1, 2)), (0, 0, *window.padding), type)
        x, window = layouts.permuted(planes, (0, 2, 3, 1)), window._replace(padding=(0, 0))
    length, others = (channels, width) if is_along else (width, channels)
    lanes = min(panels.largest_tile(plan.target, type, length)[0], power_of_two(length + 1) // 2)
    tile, weights = panels.evenly(height, FEW_ROWS), dense(plan, layouts.permuted(w, [1, 2, 0]), type)
    shape, form = cb.grid(count * ceil_div(height, tile) * others, lanes), (tile, channels // x.shape[3], is_along)
    plan.launch(functions.kernel_in(in_float, _convolve), shape, x, weights, epilogue, out, window, form)
