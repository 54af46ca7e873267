"""Packing and multiplying on the CPU, for cubes that are one vector. A lane has a column of the result."""

from __future__ import annotations

import operator
from typing import Any

import cubelet as cb
from cubelet import DType, cube, unit

from ...targets import Target
from ..host.layouts import ceil_div, power_of_two, round_up
from ..parts.reduce import fold
from .operands import Operand

LINES = 8  # that are read side by side
# By feature: a register's bytes, how many registers have sums, and how many of those make a row.
_REGISTERS = {"avx512f": (64, 24, 2), "avx2": (32, 12, 2), "neon": (16, 24, 4)}


def largest_tile(target: Target, type: DType, columns: int) -> tuple[int, int]:
    """The lanes and rows whose sums stay in registers. A narrower tile loads more, and may have less padding."""
    size, count, across = next((x for name, x in _REGISTERS.items() if name in target.features), (16, 12, 2))
    lanes = across * size // type.size
    while across > 1 and 1.2 * ceil_div(columns, lanes // 2) < 2 * ceil_div(columns, lanes):
        lanes, across = lanes // 2, across // 2
    return lanes, min(count // across, 12)


def lanes_and_lines(target: Target, type: DType, x: Operand, rows: int, columns: int) -> tuple[int, int]:
    """For `add_in_place`."""
    if x.is_turned:
        return largest_tile(target, type, columns)[0], LINES
    lanes = max(largest_tile(target, type, 1)[0], 32 // type.size)
    lines = min(LINES // power_of_two(rows), power_of_two(columns), lanes)
    return lanes * (2 if lines * rows < 4 else 1), lines


def evenly(total: int, most: int, grain: int = 1) -> int:
    """The size of the fewest like pieces."""
    return round_up(ceil_div(total, ceil_div(total, most)), grain)


def block(rows: int, columns: int, type: DType) -> Any:
    """With room for whole vectors past its edges, which also spreads its rows over the sets of the cache."""
    return cb.shared((rows + 3, (ceil_div(columns, cube.size) + 3) * cube.size), type)


def panels(columns: int, depth: int, type: DType) -> Any:
    return cb.shared((columns // cube.size, depth + 3, cube.size), type)


def vectors(length: Any) -> Any:
    """Where each starts, and whether this lane is in it. Only the last needs a mask."""
    for start in range(0, length - cube.size + 1, cube.size):
        yield start, True
    if rest := length % cube.size:
        yield length // cube.size * cube.size, unit.pos < rest


def clear(rows: Any, first: Any, last: Any, length: Any) -> None:
    """Padding is multiplied too, and what happens to be there may be subnormal, which is slow."""
    for row in range(first, last):
        for start in range(0, length, cube.size):
            rows[row, start + unit.pos] = 0


class _Inside(Operand):
    """For loops that know where it ends."""

    def locate(self, batch: Any, line: Any, start: Any) -> tuple[Any, Any]:
        return (*batch, line, start), True


def inside(x: Operand) -> Operand:
    return _Inside(x.data, x.type, x.is_turned, x.width, x.function, x.format, x.scales, x.block)


def _read(x: Operand, batch: Any, line: Any, run: Any, is_there: Any) -> Any:
    return x.decode(*inside(x).read(batch, line, run + unit.pos, is_there))


def _copy(put: Any, x: Operand, batch: Any, top: Any, left: Any, lines: Any, length: Any) -> None:
    for line in range(lines):
        for run, is_there in vectors(ceil_div(length, x.width)):
            for k, item in enumerate(_read(x, batch, top + line, left // x.width + run, is_there)):
                put(line, run * x.width, unit.pos * x.width + k, item)


def pack(into: Any, x: Operand, corner: Any, rows: Any, depth: Any, tile: int = 1) -> None:
    """Into `panels`, or whole tiles of a `block` or its transpose. Lines that run the other way go through a band."""
    (*batch, first, k), is_turned = corner, into.ndim == 3 or into.strides[-1] != 1
    stored = into.T if is_turned and into.ndim == 2 else into
    top, left, lines, length = (k, first, depth, rows) if x.is_turned else (first, k, rows, depth)

    def put(line: Any, start: Any, offset: Any, item: Any) -> None:
        stored[(start // cube.size, line, offset) if into.ndim == 3 else (line, start + offset)] = item

    def stage(line: Any, start: Any, offset: Any, item: Any) -> None:
        band[line, start + offset] = item

    cube.sync()
    if x.is_turned == is_turned:
        _copy(put, x, batch, top, left, lines, length)
    else:
        band = block(cube.size, stored.shape[-2], into.dtype)
        for line in range(0, lines, cube.size):
            _copy(stage, x, batch, top + line, left, min(lines - line, cube.size), length)
            clear(band, lines - line, cube.size, length)
            cube.sync()
            for at in range(0, length, 4):
                for j, item in enumerate([band[unit.pos, at + j] for j in range(4)]):
                    put(at + j, line, unit.pos, item)
            cube.sync()
    if rest := -rows % tile:
        clear(stored[:, rows:], 0, depth, rest) if is_turned else clear(stored, rows, rows + rest, depth)
    cube.sync()


def multiply(left: Any, top: Any, rows: int, panel: Any, depth: Any) -> Any:
    """The sums of one tile."""
    sums = [left.dtype(0)] * rows
    for k in cb.unroll(range(depth), by=4):
        item = panel[k, unit.pos]
        sums = [left.dtype(total + left[top + row, k] * item) for row, total in enumerate(sums)]
    return sums


def add_to(sums: Any, top: Any, left: Any, items: Any, is_first: Any) -> None:
    items = [sums.dtype(item) for item in items]
    if not is_first:
        items = [sums.dtype(item + sums[top + row, left + unit.pos]) for row, item in enumerate(items)]
    for row, item in enumerate(items):
        sums[top + row, left + unit.pos] = item


def add_in_place(
    sums: Any, left: Any, rows: int, x: Operand, corner: Any, columns: Any, depth: Any, lines: int, is_first: Any
) -> None:
    """Adds the products of a few rows with `x`, which it reads once, along so many lines at a time."""
    (*batch, first, k), type, lanes = corner, sums.dtype, cube.size
    if x.is_turned:
        part, whole = cb.shared(sums.shape, type), depth - depth % lines
        for start, stop, count in cb.unroll([(0, whole, lines), (whole, depth, 1)]):
            for line in range(start, stop, count):
                factors = [[left[row, line + j] for j in range(count)] for row in range(rows)]
                for at, is_there in vectors(columns):
                    items = [type(_read(x, batch, k + line + j, first + at, is_there)[0]) for j in range(count)]
                    terms = [list(map(operator.mul, each, items)) for each in factors]
                    add_to(part, 0, at, [sum(each[1:], each[0]) for each in terms], line == 0)
        for at in range(0, columns, lanes):
            add_to(sums, 0, at, [part[row, at + unit.pos] for row in range(rows)], is_first)
        return
    parts = cb.shared((rows, lanes, lanes), type)  # here the lanes go along k, so their sums join at the end
    for at in range(0, columns, lanes):
        for line in range(0, min(columns - at, lanes), lines):
            totals = {(n, row): type(0) for n in range(lines) for row in range(rows)}
            for run, is_there in vectors(ceil_div(depth, x.width)):
                for n in cb.unroll(range(lines)):
                    items = _read(x, batch, first + min(at + line + n, columns - 1), k // x.width + run, is_there)
                    for j, item in enumerate(items):
                        place = (run + unit.pos) * x.width + j
                        if x.width == 1 or place < depth:  # a last byte may have one code
                            for row in cb.unroll(range(rows)):
                                totals[n, row] = type(totals[n, row] + left[row, place] * type(item))
            for (n, row), total in totals.items():
                parts[row, line + n, unit.pos] = total
        cube.sync()
        for row in cb.unroll(range(rows), by=1):
            add_to(sums, row, at, [fold([parts[row, unit.pos, j] for j in range(lanes)], operator.add)], is_first)
        cube.sync()
