"""Shares a reduction out among units.

No unit adds more than a few dozen partial sums one after another, so that long sums keep their digits. What is added to
what follows from the layout alone, so that the same call gives the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import cubelet as cb
from cubelet import Array

from ...lang.memory import WIDEST_ACCESS
from ..elementwise import dense
from ..host import layouts
from ..host.layouts import ceil_div, power_of_two, round_up
from ..host.plan import Plan
from .cpu_kernels import in_sweeps, in_vectors
from .kernels import Stage, along_rows, down_columns
from .reducers import Reducer

UNITS, MOST_UNITS = 256, 1024
DEPTH, CPU_DEPTH = 4, 8  # loads that a unit has in flight
LONGEST_CHAIN = 64
ONE_LAUNCH = 1 << 15  # items for a cube, below which a second launch would cost more than idle multiprocessors do
CUBES_EACH = 64  # for a multiprocessor: so many that the last to end keeps nobody waiting
CPU_STREAMS, CPU_CACHE = 16, 1 << 16  # lines that a core reads at once, unless more fit in so many bytes
CPU_FEW_LANES, CPU_SHORT_ROW = 8, 256  # lanes are quicker to combine if they are few, up to so many items
SHORT_ROW = 64  # bytes, up to which a row is one unit's
WIDE_ENOUGH = 2048  # bytes of rows side by side, below which they are a narrow band
_MOST_NUMBERS, _MOST_CHUNKS = 24, 65535


def reduce_into(
    plan: Plan, reducer: Reducer, sources: Sequence[Array], axes: Sequence[int], outs: Sequence[Array]
) -> None:
    """The sources have one shape, and the outputs have that without `axes`."""
    if not outs[0].size:
        return
    x, count = sources[0], math.prod(sources[0].shape[k] for k in axes)
    kept, keeps_order = [k for k in range(x.ndim) if k not in axes], reducer.is_ordered or reducer.needs_indices
    steps = [[out.strides[kept.index(k)] if k in kept else 0 for k in range(x.ndim)] for out in outs]
    arrays = [*sources, *(layouts.view(out, x.shape, each) for out, each in zip(outs, steps, strict=True))]
    reduced = sorted(axes) if keeps_order else layouts.by_stride(x, sorted(axes))
    views, (rank, parts) = layouts.merged(arrays, layouts.by_stride(x, kept), reduced)
    sources, outs = views[: len(sources)], [layouts.permuted(out, range(rank)) for out in views[len(sources) :]]
    if parts > 1:  # the longest part goes first, since the states that it leaves are dense
        longest = max(range(rank, rank + parts), key=sources[0].shape.__getitem__)
        saves = x.dtype.size * sources[0].shape[longest] >= 2 * sum(type.size for type in reducer.types)
        if saves and count and not keeps_order:
            sources = [layouts.moved_last(each, longest) for each in sources]
        else:
            sources = [layouts.view(dense(plan, each), (*outs[0].shape, count), None) for each in sources]
    _Reduction(plan, reducer, outs, count).run(sources)


class _Reduction:
    def __init__(self, plan: Plan, reducer: Reducer, outs: Sequence[Array], count: int) -> None:
        self.plan, self.reducer, self.outs, self.count = plan, reducer, outs, count
        self.multiprocessors = 8 if plan.on_cpu else plan.device.multiprocessors
        self.depth = plan.choose("depth", (CPU_DEPTH, DEPTH) if plan.on_cpu else (DEPTH, CPU_DEPTH, 2))
        self.most_units = UNITS if plan.target.family == "metal" else MOST_UNITS  # where registers limit a cube's size
        self.state_bytes, self.resumes = sum(max(type.size, 4) for type in reducer.types), False

    def run(self, sources: Sequence[Array]) -> None:
        """The sources have the outputs' axes, then any that are still to be reduced, then the one to reduce now."""
        side_by_side, rank = self._in_sweeps if self.plan.on_cpu else self._down_columns, self.outs[0].ndim
        while True:
            x = sources[0]
            is_long = x.shape[-1] * x.dtype.size > SHORT_ROW or layouts.count_rows(x) < UNITS
            states = (self._along_rows if is_long and layouts.runs_along_rows(x) else side_by_side)(sources)
            if states[0].size == self.outs[0].size:
                return
            left = layouts.by_stride(states[0], range(rank, states[0].ndim))
            states, _ = layouts.merged(states, *([k] for k in range(rank)), left)
            longest = max(range(rank, states[0].ndim), key=states[0].shape.__getitem__)
            sources, self.resumes = [layouts.moved_last(each, longest) for each in states], True

    def _outputs(self, shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[Stage, list[Array]]:
        """Dense states, with their axes in `order` from the slowest, or the results if there is one state for each."""
        stage = Stage(self.reducer, self.resumes, finishes=math.prod(shape) == self.outs[0].size)
        if stage.finishes:
            return stage, [layouts.view(x, shape, [*x.strides, *[0] * (len(shape) - x.ndim)]) for x in self.outs]
        axes = list(order or range(len(shape)))
        states = [self.plan.scratch([shape[k] for k in axes], type) for type in self.reducer.types]
        return stage, [layouts.permuted(x, [axes.index(k) for k in range(len(shape))]) for x in states]

    def _chunks(self, x: Array, cubes: int, least: int, most: int, wanted: int) -> int:
        """How many pieces of `least` to `most` items to cut rows into, if they fill so many of `wanted` cubes."""
        work = x.size * len(self.reducer.types) // cubes
        is_quick = work <= ONE_LAUNCH * (16 if self.plan.on_cpu else 1) or cubes >= 8 * self.multiprocessors
        return max(1, ceil_div(x.shape[-1], most), 1 if is_quick else min(wanted // cubes, x.shape[-1] // least))

    def _team(self, loads: int, rows: int) -> tuple[int, int]:
        """The units for a row and for a cube. A team is larger if there are too few rows to fill the chip."""
        target = self.plan.target
        if self.plan.on_cpu:
            is_short = loads < (target.plane_size if self.reducer.needs_indices else CPU_SHORT_ROW)
            lanes = CPU_FEW_LANES if is_short and not self.reducer.is_ordered else target.plane_size
            return lanes, lanes
        if rows < self.multiprocessors and UNITS * DEPTH < loads <= 4 * MOST_UNITS * DEPTH:
            return self.most_units, self.most_units
        team = power_of_two(max(loads // (2 * DEPTH), min(loads, 8 * self.multiprocessors * UNITS // rows)))
        return UNITS if team > target.plane_size else team, UNITS

    def _along_rows(self, sources: Sequence[Array]) -> list[Array]:
        x, length, rows = sources[0], sources[0].shape[-1], layouts.count_rows(sources[0])
        steps = {tuple(stride / each.dtype.size for stride in each.strides) for each in sources}
        has_vectors = not self.plan.on_cpu and len(steps) == 1 and steps.pop()[-1] == 1
        width = WIDEST_ACCESS // max(each.dtype.size for each in sources) if has_vectors else 1
        depth, (team, units) = self.depth if width > 1 else CPU_DEPTH, self._team(ceil_div(length, width), rows)
        batch = team * width * depth
        most = batch * (2 if self.reducer.is_ordered else LONGEST_CHAIN)
        least = most if units > UNITS else most // 2 if self.plan.on_cpu else 2 * batch
        wanted = self.plan.choose("cubes", (CUBES_EACH, CUBES_EACH // 8)) * self.multiprocessors
        chunks = self._chunks(x, ceil_div(rows * team, units), least, most, wanted)
        span = round_up(ceil_div(length, chunks), batch)
        stage, outs = self._outputs([*x.shape[:-1], ceil_div(length, span)])
        grid = cb.grid(ceil_div(outs[0].size * team, units), units)
        arrays = tuple(sources), tuple(outs)
        if self.plan.on_cpu and not self.reducer.is_ordered and length >= team:
            self.plan.launch(in_vectors, grid, stage, *arrays, span, self.count, depth if length > batch else 1)
        else:
            self.plan.launch(along_rows, grid, stage, *arrays, outs[0].size, span, self.count, team, width, depth)
        return outs

    def _down_columns(self, given: Sequence[Array]) -> list[Array]:
        rank = given[0].ndim - 1
        order = layouts.by_stride(given[0], range(rank))
        sources, rests, lines = self._joined([layouts.permuted(each, [*order, rank]) for each in given])
        length, width = sources[0].shape[-1], self._width(sources)
        groups, is_light = layouts.count_rows(sources[0]) // width, width * self.state_bytes <= 16
        depth = 1 if length < self.depth else CPU_DEPTH if is_light and length >= 4 * CPU_DEPTH else self.depth
        units, splits = self._column_cube(groups, length // depth, is_light)
        cubes, batch, chip = ceil_div(groups, units), splits * depth, self.multiprocessors
        # One large cube for each multiprocessor is best, if that leaves few idle.
        wanted = chip if units * splits == MOST_UNITS and chip % cubes <= chip // 8 and splits > 1 else 8 * chip
        chunks = min(self._chunks(sources[0], cubes, 2 * batch, LONGEST_CHAIN * batch, wanted), _MOST_CHUNKS)
        span = round_up(ceil_div(length, chunks * splits), depth)
        chunks = max(1, ceil_div(length, max(1, span * splits)))
        stage, states = self._outputs([*given[0].shape[:-1], lines, chunks])
        outs = tuple(layouts.permuted(each, [*order[:-1], rank, order[-1], rank + 1]) for each in states)
        grid, forms = cb.grid((cubes, chunks), (units, splits)), (lines > 1, width, depth)
        self.plan.launch(down_columns, grid, stage, sources, rests, outs, groups, span, self.count, *forms)
        return states

    def _in_sweeps(self, given: Sequence[Array]) -> list[Array]:
        """The states of a chunk lie as the rows do, so they are left with their axes in another order."""
        rank = given[0].ndim - 1
        order = layouts.by_stride(given[0], range(rank))
        sources, rests, lines = self._joined([layouts.permuted(each, [*order, rank]) for each in given])
        *outer, across, length = sources[0].shape
        in_cache = power_of_two(CPU_CACHE // max(1, abs(sources[0].strides[-1])))
        least = max(CPU_STREAMS, 4 * self.state_bytes // sources[0].dtype.size)  # so that the states stay small
        span = max(least, min(in_cache, LONGEST_CHAIN * CPU_DEPTH))
        span = max(length, 1) if length <= 2 * span else span  # which saves a launch
        chunks = max(1, ceil_div(length, span))
        stage, states = self._outputs([*given[0].shape[:-1], chunks * lines], [*order[:-1], rank, order[-1]])
        steps = [[*(x.strides[k] for k in order[:-1]), lines * x.strides[-1], x.strides[order[-1]]] for x in states]
        outs = tuple(layouts.view(x, [*outer, chunks, across], each) for x, each in zip(states, steps, strict=True))
        depth = CPU_DEPTH if length >= CPU_DEPTH else 1
        lanes = min(power_of_two(across + 1) // 2, self.plan.target.plane_size)
        is_grid = lanes > 1 and all(x.strides[-2] == x.dtype.size for x in sources)
        shape = cb.grid(outs[0].size // across * ceil_div(across, lanes), lanes) if is_grid else cb.over(outs[0].shape)
        self.plan.launch(in_sweeps, shape, stage, sources, rests, outs, span, self.count, lines, depth, is_grid)
        return states

    def _column_cube(self, groups: int, steps: int, is_light: bool) -> tuple[int, int]:
        """The units side by side, and how many share each one's rows."""
        useful = min(steps, 8 * self.multiprocessors * UNITS // groups)
        if useful >= 32:
            return 16, (self.most_units if is_light else UNITS) // 16
        return (UNITS // 8, 8) if useful >= 4 else (UNITS, 1)

    def _joined(self, sources: Sequence[Array]) -> tuple[tuple[Array, ...], tuple[Array, ...], int]:
        """A long and narrow band, with several of its lines read as one. Also what that leaves, and how many join."""
        (*outer, run, length), size = sources[0].shape, sources[0].dtype.size
        lines = power_of_two(ceil_div(WIDE_ENOUGH // 2, run * size))
        lines = max(lines, 1 if self.plan.on_cpu else WIDEST_ACCESS // math.gcd(WIDEST_ACCESS, run * size))
        is_band = all(x.strides[-2:] == (x.dtype.size, run * x.dtype.size) for x in sources)
        if lines == 1 or not is_band or self.reducer.is_ordered or length < 2 * LONGEST_CHAIN * lines:
            return tuple(sources), (), 1
        whole, left = divmod(length, lines)
        joined = [
            layouts.view(x, [*outer, lines * run, whole], [*x.strides[:-1], lines * x.strides[-1]]) for x in sources
        ]
        rests = [
            layouts.view(x, [*outer, left * run], x.strides[:-1], (length - left) * x.strides[-1]) for x in sources
        ]
        return tuple(joined), tuple(rests if left else ()), lines

    def _width(self, sources: Sequence[Array]) -> int:
        most = power_of_two(_MOST_NUMBERS // len(self.reducer.types) + 1) // 2
        return max(1, min(most, cb.widest(*(layouts.moved_last(x, x.ndim - 2) for x in sources))))
