"""The kernels of every reduction. Each reduces the last axis of its sources, a chunk at a time.

Their outputs have the sources' other axes, and then one for the chunks. Unless the items have to stay in order, those
who share a row take batches of it in turn: memory is quickest when the whole chip reads one small stretch at a time.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import cubelet as cb
from cubelet import Const, cube, unit

from ...lang.indexing import unflatten
from ..parts.reduce import column_reduce, fold, team_reduce
from ..parts.values import as_tuple, store_each
from .reducers import Reducer


@dataclasses.dataclass(frozen=True)
class Stage:
    """One launch of a reduction."""

    reducer: Reducer
    resumes: bool  # whether its sources are the states that an earlier one left
    finishes: bool

    def add(self, state: Any, columns: Any, first: Any, offsets: Any = (0,), step: Any = 1) -> Any:
        """Take in a few items. `columns` has their numbers from each source in turn."""
        items = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
        more = fold(items, self.reducer.combine) if self.resumes else self.reducer.fold(items, first, offsets, step)
        return self.reducer.combine(state, more)

    def store(self, outs: Any, index: Any, state: Any, count: Any) -> None:
        store_each(outs, index, as_tuple(self.reducer.finish(state, count) if self.finishes else state))


def _walk(state: Any, add: Any, depth: int, k: Any, end: Any, gap: int, leap: Any) -> Any:
    """From `k` to `end`, in batches that are a `leap` apart, of `depth` places that are a `gap` apart."""
    for j in cb.unroll(range(k, end - (depth - 1) * gap, leap), by=1):
        state, k = add(state, j, tuple(range(0, depth * gap, gap))), j + leap
    for j in cb.unroll(range(k, end, gap), by=1) if depth > 1 else ():
        state = add(state, j, [0])
    return state


@cb.kernel
def along_rows(
    stage: Const[Stage],
    sources: Any,
    outs: Any,
    jobs: int,
    span: int,
    count: int,
    team: Const[int],
    width: Const[int],
    depth: Const[int],
) -> None:
    """For rows that run along memory. A team has about `span` items, and each unit loads `depth` vectors at once."""
    job, member = cube.pos * (cube.size // team) + unit.pos // team, unit.pos % team
    *row, chunk = at = unflatten(min(job, max(jobs - 1, 0)), outs[0].shape)
    reducer = stage.reducer
    start, stop = (chunk * span, (chunk + 1) * span) if reducer.is_ordered else (0, None)
    heads, bodies, tails = zip(*[cb.aligned(x[tuple(row)][start:stop], width) for x in sources], strict=True)
    before, vectors = start + len(heads[0]), len(bodies[0])

    def add_vectors(state: Any, k: Any, leaps: Any) -> Any:
        columns = [[lane for leap in leaps for lane in body[k + leap]] for body in bodies]
        return stage.add(state, columns, before + k * width, [leap * width + w for leap in leaps for w in range(width)])

    def add_singly(state: Any, parts: Any, first: Any, owner: int) -> Any:
        if reducer.is_ordered:
            mine = range(len(parts[0]) * (member == owner))
        else:
            mine = range(member, len(parts[0]) * (chunk == 0), team)
        for k in cb.unroll(mine, by=1) if width > 1 else ():
            state = stage.add(state, [[part[k]] for part in parts], first + k)
        return state

    course = chunk * team * depth + member, vectors, team, max(outs[0].shape[-1], 1) * team * depth
    if reducer.is_ordered:  # each unit has a stretch of its own
        share = (vectors + team - 1) // team
        course = member * share, min((member + 1) * share, vectors), 1, depth
    state = _walk(add_singly(reducer.identity(), heads, start, 0), add_vectors, depth, *course)
    state = team_reduce(add_singly(state, tails, before + vectors * width, team - 1), reducer.combine, team)
    if member == 0 and job < jobs:
        stage.store(outs, at, state, count)


@cb.kernel
def down_columns(
    stage: Const[Stage],
    sources: Any,
    rests: Any,
    outs: Any,
    groups: int,
    span: int,
    count: int,
    is_joined: Const[bool],
    width: Const[int],
    depth: Const[int],
) -> None:
    """For rows that lie side by side. A unit has about `span` items of `width` rows, and chunks go along y.

    Several lines of a narrow band may have been joined, for which the outputs have one more axis. Then `rests` has the
    items that were left over.
    """
    *outer, across, length = sources[0].shape
    reducer, (units, splits, _), (lines, run, _) = stage.reducer, cube.dim, outs[0].shape[-3:]
    group = cube.x * units + unit.x
    *row, place = unflatten(min(group, max(groups - 1, 0)), (*outer, across // width))
    vectors = [x[tuple(row)].T.view(cb.vector(x.dtype, width))[:, place] for x in sources]
    columns, step = [place * width + w for w in range(width)], lines if is_joined else 1
    places = [divmod(column, run) if is_joined else (0, column) for column in columns]

    def add(states: Any, j: Any, rows: Any) -> Any:
        loaded = [[each[j + k] for k in rows] for each in vectors]
        items = [[[v[w] for v in each] for each in loaded] for w in range(width)]
        return tuple(stage.add(states[w], items[w], places[w][0] + j * step, rows, step) for w in range(width))

    course = cube.y * splits * depth + unit.y, length, splits, max(cube.counts[1], 1) * splits * depth
    if reducer.is_ordered:
        first = (cube.y * splits + unit.y) * span
        course = first, min(first + span, length), 1, depth
    states = _walk((reducer.identity(),) * width, add, depth, *course)
    if rests and cube.y + unit.y == 0:
        states = tuple(
            stage.add(state, [[x[(*row, column)]] for x in rests], line + length * step)
            if column < rests[0].shape[-1]
            else state
            for state, column, (line, _) in zip(states, columns, places, strict=True)
        )
    states = column_reduce(states, lambda xs, ys: tuple(map(reducer.combine, xs, ys)))
    if unit.y == 0 and group < groups:
        for state, at in zip(states, places, strict=True):
            stage.store(outs, (*row, *at, cube.y), state, count)
