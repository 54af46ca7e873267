"""Scans in which a unit has columns of its own, and goes down a segment from its first row to its last."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import cubelet as cb
from cubelet import Array, Const, DType, cube

from ...lang.memory import WIDEST_ACCESS
from ..host import layouts
from ..host.functions import kernel_in
from ..host.plan import Plan
from ..parts.values import store_each
from .combining import Combine

_DEPTH = 4  # rows that a GPU's unit loads before it stores any
_SHORT, _LONGEST = 16, 256  # rows: too few for a tile, and as many as keep their digits in a plain running sum
_WIDE, MANY_COLUMNS = 32, 1 << 19  # columns: enough for a plane, and for the chip
CPU_STRIP = 1024  # columns
_CPU_NARROW = 8
_CPU_BLOCK, _CPU_SHARE = 512, 1 << 14  # rows that are converted together, and elements that are worth a task
_CPU_LONGEST = 4096  # rows, past which a user's sums in `f32` are worth the slower tiles
_ANY_ORDER = operator.mul, min, max, np.minimum, np.maximum  # which lose no more digits in a chain than in a tree


def _down_columns(combine: Combine, xs: Any, outs: Any, width: Const[int]) -> None:
    segment, column = cb.indices()
    xs, outs = ([x.view(cb.vector(x.dtype, width))[segment][:, column] for x in each] for each in (xs, outs))
    length = len(xs[0])

    def load(row: Any) -> Any:
        return tuple(combine.value(numbers) for numbers in zip(*[x[min(row, length - 1)] for x in xs], strict=True))

    total = load(0)
    for start in range(0, length, _DEPTH):
        for row, values in [(start + k, load(start + k)) for k in range(_DEPTH)]:
            if row < length:
                total = combine.columns(total, values) if row else total
                for k, out in enumerate(outs):
                    out[row] = [value[k] for value in total]


def _shortened(number: Any, out: Any) -> Any:
    """A narrow float is much quicker to make from an `f32` than from an `f64`."""
    return cb.f32(number) if out.dtype.is_narrow else number


def _one_by_one(combine: Combine, xs: Any, outs: Any, length: int, share: int, columns: Const[int]) -> None:
    """For a CPU. Narrow floats are converted a block at a time, since that can go in vectors and the chain cannot."""
    is_staged = any(x.dtype.is_narrow for x in (*xs, *outs))
    block = [cb.local((_CPU_BLOCK, columns), type) for type in combine.types] if is_staged else None
    restart, last = cube.pos * share, min((cube.pos + 1) * share, len(xs[0]))

    def given(row: Any) -> Any:
        return tuple(combine.value([x[row, j] for x in xs]) for j in range(columns))

    def staged(k: Any) -> Any:
        return tuple(tuple(x[k, j] for x in block or ()) for j in range(columns))

    def put(arrays: Any, row: Any, values: Any) -> None:
        for j, value in enumerate(values):
            store_each(arrays, (row, j), value)

    totals = given(restart)
    for start in range(restart, last, _CPU_BLOCK):
        row, stop = start, min(start + _CPU_BLOCK, last)
        load, target, skip = (staged, block, start) if is_staged else (given, outs, 0)
        for k in range(stop - start) if is_staged else ():
            put(block, k, given(start + k))
        while row < stop:
            if row == restart:
                put(target, row - skip, totals := load(row - skip))
                row, restart = row + 1, restart + length
            for k in range(row - skip, min(restart, stop) - skip):
                put(target, k, totals := combine.columns(totals, load(k)))
            row = min(restart, stop)
        for k in range(stop - start) if is_staged else ():
            put(outs, start + k, [tuple(map(_shortened, value, outs)) for value in staged(k)])


def _row_by_row(combine: Combine, xs: Any, outs: Any, strip: int) -> None:
    """For a CPU, which reads ahead along a row of the strip."""
    segment, number = cb.indices()
    xs, outs = ([x[segment][:, number * strip : (number + 1) * strip] for x in each] for each in (xs, outs))
    totals = [cb.local(CPU_STRIP, type) for type in combine.types]
    for j in range(xs[0].shape[1]):
        store_each(totals, j, total := combine.value([x[0, j] for x in xs]))
        store_each(outs, (0, j), total)
    for i in range(1, len(xs[0])):
        for j in range(xs[0].shape[1]):
            total = combine.one(tuple(each[j] for each in totals), combine.value([x[i, j] for x in xs]))
            store_each(totals, j, total)
            store_each(outs, (i, j), total)


def suits_serial(plan: Plan, combine: Combine, x: Array, length: int) -> bool:
    if plan.on_cpu:
        return length <= _CPU_LONGEST or cb.f32 not in combine.types or combine.function in _ANY_ORDER
    is_enough = length <= _SHORT or (length <= _LONGEST and x.size // length >= MANY_COLUMNS)
    return x.ndim == 2 and x.shape[1] >= _WIDE and is_enough


def _in_segments(x: Array, length: int) -> Array:
    columns, step = (x.shape[1], x.strides[1]) if x.ndim == 2 else (1, x.dtype.size)
    return layouts.view(x, [x.shape[0] // length, length, columns], [x.strides[0] * length, x.strides[0], step])


def scan_serially(
    plan: Plan, combine: Combine, xs: Sequence[Array], outs: Sequence[Array], length: int, in_float: DType
) -> None:
    """The arguments are as for tiles."""
    xs, outs = (tuple(_in_segments(x, length) for x in each) for each in (xs, outs))
    segments, _, columns = xs[0].shape
    if not plan.on_cpu:
        width = WIDEST_ACCESS // max(x.dtype.size for x in (*xs, *outs))
        is_packed = all(x.strides[2] == x.dtype.size for x in xs) and segments * columns >= MANY_COLUMNS
        width = math.gcd(width, columns) if is_packed else 1
        plan.launch(kernel_in(in_float, _down_columns), cb.over(segments, columns // width), combine, xs, outs, width)
    elif columns < _CPU_NARROW:
        matrix, share = (segments * length, columns), layouts.ceil_div(_CPU_SHARE, length * columns)
        xs, outs = (tuple(layouts.view(x, matrix, x.strides[1:]) for x in each) for each in (xs, outs))
        shape = cb.grid(layouts.ceil_div(segments, share), 1)
        plan.launch(kernel_in(in_float, _one_by_one), shape, combine, xs, outs, length, share * length, columns)
    else:
        strips = layouts.ceil_div(columns, CPU_STRIP)
        plan.launch(kernel_in(in_float, _row_by_row), cb.over(segments, strips), combine, xs, outs, CPU_STRIP)
