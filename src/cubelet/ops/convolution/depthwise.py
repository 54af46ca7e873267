"""Convolutions in which each output channel reads one input channel, and so there is no matrix to multiply."""

from __future__ import annotations

import itertools
import math
from typing import Any

import cubelet as cb
from cubelet import Array, Const, DType

from ...lang.copies import Window
from ..elementwise import dense
from ..host import functions, layouts
from ..host.layouts import ceil_div
from ..host.plan import Plan
from ..products.kernels import total_type
from ..products.results import Epilogue

_UNROLLED_TAPS = 9
AHEAD_BYTES = 20 << 10  # for each multiprocessor. A unit has too many registers for enough loads to be under way.
_MANY_PRODUCTS = 1 << 24  # for which a launch that puts the weights in order pays


def _prefetch(x: Any, picture: Any, top: Any, left: Any, run: Any, block: Any, ahead: Any) -> None:
    """The same block so many pictures and rows `ahead`. Neighbouring runs share lines, so each asks for one pixel."""
    (height, width, count), (pictures, rows) = block, ahead
    i, j = top + rows + run // width % height, left + run % width
    picture, i = (picture + pictures, i) if i < x.shape[1] else (picture + pictures + 1, i - x.shape[1])
    if (picture < len(x)) & (i < x.shape[1]) & (j < x.shape[2]):
        cb.prefetch(x[picture, i, j, run * count :])


def _convolve(
    x: Any,
    w: Any,
    epilogue: Epilogue,
    out: Any,
    window: Const[Window],
    block: Const[tuple[int, int, int]],
    copies: Any,
    ahead: Any,
) -> None:
    """An index has a block of pixels and channels. It loads what they share once."""
    (picture, down, across, run), (height, width, count) = cb.indices(), block
    (rows, columns), stride, padding, dilation = window
    lanes, (top, left, first) = cb.vector(total_type(x.dtype), count), (down * height, across * width, run * count)
    sums = {cell: lanes(0) for cell in itertools.product(range(height), range(width))}
    if ahead is not None:
        _prefetch(x, picture, top, left, run, block, ahead)

    def pixel(dy: Any, dx: int) -> Any:
        i, j = top * stride[0] - padding[0] + dy, left * stride[1] - padding[1] + dx
        is_down, is_across = (0 <= i) & (i < x.shape[1]), (0 <= j) & (j < x.shape[2])
        channels = x[picture, i if is_down else 0, j if is_across else 0]
        places = [first + k if copies is None else first // copies for k in range(count)]
        return cb.Vector([channels[k] for k in places]) if is_down & is_across else cb.vector(x.dtype, count)(0)

    def add(base: Any, taps: Any) -> None:
        pairs = itertools.product(sums, taps)
        spots = {(cell, tap): tuple(cell[k] * stride[k] + tap[k] * dilation[k] for k in (0, 1)) for cell, tap in pairs}
        pixels = {spot: pixel(base * dilation[0] + spot[0], spot[1]) for spot in cb.unroll(sorted(set(spots.values())))}
        weights = {tap: lanes([w[base + tap[0], tap[1], first + k] for k in range(count)]) for tap in taps}
        for spot, items in pixels.items():
            items = lanes(items)
            for cell, tap in [key for key in spots if spots[key] == spot]:
                sums[cell] = lanes(sums[cell] + items * weights[tap])

    if rows * columns <= _UNROLLED_TAPS:
        add(0, list(itertools.product(range(rows), range(columns))))
    else:
        for row in cb.unroll(range(rows), by=1):
            add(row, [(0, column) for column in range(columns)])
    for (i, j), totals in sums.items():
        if (top + i < out.shape[1]) & (left + j < out.shape[2]):
            values = [epilogue.at((picture, top + i, left + j, first + k), [totals[k]]) for k in range(count)]
            for k, value in enumerate(values):
                out[picture, top + i, left + j, first + k] = value


def on_gpu(plan: Plan, x: Array, w: Array, epilogue: Epilogue, out: Array, window: Window, in_float: DType) -> None:
    """All have their channels last, in whatever order they are in memory."""
    channels, copies = out.shape[3], out.shape[3] // x.shape[3]
    is_along = out.strides[3] == out.dtype.size and channels > 1
    count = math.gcd(channels, max(8 // x.dtype.size, 1)) if is_along and copies == 1 else 1
    options = [(4, 2, count), (2, 4, count), (4, 4, count), (2, 2, count)] if is_along else [(8, 1, 1), (4, 1, 1)]
    if math.prod(window.size) > _UNROLLED_TAPS:
        options = [(1, 4, count), (1, 8, count)] if is_along else [(4, 1, 1)]
    block = plan.choose("block", options)
    weights = layouts.permuted(w, [1, 2, 0])
    if count > 1 and plan.choose("copies_weights", [out.size * math.prod(window.size) > _MANY_PRODUCTS, True, False]):
        weights = dense(plan, weights)
    rows = AHEAD_BYTES * plan.device.multiprocessors * len(x) * x.shape[1] // max(x.nbytes, 1)
    prefetches = count > 1 and window.stride == (1, 1) and math.prod(window.size) <= _UNROLLED_TAPS
    ahead = divmod(rows, x.shape[1]) if prefetches and rows < len(x) * x.shape[1] else None
    args = x, weights, epilogue, out, window, block, copies if copies > 1 else None, ahead
    shape = cb.over(len(out), *map(ceil_div, out.shape[1:], block))
    plan.launch(functions.kernel_in(in_float, _convolve), shape, *args)
