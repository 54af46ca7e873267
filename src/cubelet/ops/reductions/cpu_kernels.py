"""A CPU's kernels for reductions. Masks are slow there, so the last vector goes back to end where the items do."""

from __future__ import annotations

from typing import Any

import cubelet as cb
from cubelet import Const, cube, plane, unit

from ...lang.indexing import unflatten
from ...targets.cpu import LINE
from ..parts.reduce import cube_reduce
from ..parts.values import each
from .kernels import Stage
from .reducers import ArgExtreme, Extreme, Sum

_AHEAD = 4096  # bytes


def _total(stage: Stage, rows: Any, start: Any, stop: Any, depth: int) -> Any:
    nothing, last = stage.reducer.identity(), stop - cube.size

    def add(state: Any, first: Any, leaps: Any) -> Any:
        return stage.add(state, [[x[first + unit.pos + leap] for leap in leaps] for x in rows], first + unit.pos, leaps)

    is_new, k = cb.i32(unit.pos) >= cb.i32((start - stop) % cube.size), start
    state = each(lambda new, old: new if is_new else old, add(nothing, last, [0]), nothing)
    for j in cb.unroll(range(start, stop - depth * cube.size, depth * cube.size), by=1) if depth > 1 else ():
        for x in () if isinstance(stage.reducer, Sum) else rows:  # a sum is quick enough for the chip to fetch ahead
            for leap in cb.unroll(range(_AHEAD, _AHEAD + depth * cube.size * x.itemsize, LINE)):
                cb.prefetch(x[j + leap // x.itemsize :])
        state, k = add(state, j, range(0, depth * cube.size, cube.size)), j + depth * cube.size
    for j in cb.unroll(range(k, last, cube.size), by=1):
        state = add(state, j, [0])
    return cube_reduce(state, stage.reducer.combine)


def _first_place(row: Any, start: Any, stop: Any, wanted: Any) -> Any:
    """Of a number that is in the stretch, or of any NaN."""

    def search(is_wanted: Any) -> Any:
        first = start
        while first < stop - cube.size and not plane.any(is_wanted(type(wanted)(row[first + unit.pos]))):
            first += cube.size
        last = min(first, stop - cube.size)
        return first + cb.trailing_zeros(plane.ballot(is_wanted(type(wanted)(row[last + unit.pos]))) >> first - last)

    return search(lambda x: x != x) if wanted != wanted else search(lambda x: x == wanted)


@cb.kernel
def in_vectors(stage: Const[Stage], sources: Any, outs: Any, span: int, count: int, depth: Const[int]) -> None:
    """As `along_rows`, in any order. A cube has a chunk, and is no longer than the row."""
    *row, chunk = at = unflatten(cube.pos, outs[0].shape)
    rows, start, reducer = [x[tuple(row)] for x in sources], chunk * span, stage.reducer
    stop = min(start + span, len(rows[0]))
    if isinstance(reducer, ArgExtreme) and not stage.resumes and cube.size == plane.size:
        # A second look, while the chunk is in the cache, costs less than an index for each lane does.
        best = _total(Stage(Extreme(reducer.types[0], reducer.choose), False, False), rows, start, stop, depth)
        state = best, _first_place(rows[0], start, stop, best)
    else:
        state = _total(stage, rows, start, stop, depth)
    if unit.pos == 0:
        stage.store(outs, at, state, count)


@cb.kernel
def in_sweeps(
    stage: Const[Stage],
    sources: Any,
    rests: Any,
    outs: Any,
    span: int,
    count: int,
    lines: int,
    depth: Const[int],
    is_grid: Const[bool],
) -> None:
    """As `down_columns`, but across all the rows for one chunk before the next. A grid's cubes may overlap."""
    *outer, across = outs[0].shape
    *row, chunk, column = unflatten(cube.pos, (*outer, -(-across // cube.size))) if is_grid else cb.indices()
    first = column * cube.size if is_grid else column
    column = min(first, across - cube.size) + unit.pos if is_grid else column
    items, run = [x[(*row, column)] for x in sources], sources[0].shape[-2] // lines
    k, length, line = chunk * span, len(items[0]), column // run if stage.reducer.needs_indices else 0
    stop, state = min(k + span, length), stage.reducer.identity()
    for j in cb.unroll(range(k, stop - depth + 1, depth), by=1):
        state, k = (
            stage.add(state, [[x[j + d] for d in range(depth)] for x in items], line + j * lines, range(depth), lines),
            j + depth,
        )
    for j in cb.unroll(range(k, stop), by=1) if depth > 1 else ():
        state = stage.add(state, [[x[j]] for x in items], line + j * lines)
    if rests and chunk == 0 and column < rests[0].shape[-1]:
        state = stage.add(state, [[x[(*row, column)]] for x in rests], line + length * lines)
    if column >= first:
        stage.store(outs, (*row, chunk, column), state, count)
