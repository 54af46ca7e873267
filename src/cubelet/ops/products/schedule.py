"""Chooses how a product is computed, and launches it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import cubelet as cb
from cubelet import Array, DType

from ...frontend.hardware.tensor_maps import can_map
from ..elementwise import fill
from ..host import functions, layouts
from ..host.layouts import ceil_div
from ..host.plan import Plan
from ..reductions.reducers import Reducer
from ..reductions.schedule import reduce_into
from . import kernels, preparing, results, tilings
from .kernels import Tiling, Work
from .operands import Operand, Patches
from .results import Epilogue, Reduced, Stored

_TINY_TILE, _SHORT = 64, 64  # cells, and their depth, below which a unit does each by itself
_REUSE = 192  # times that an operand is read, from which a copy pays for itself
_BYTES_OF_A_LAUNCH = 1 << 20  # that could be moved in the time that one takes


@dataclass
class Product:
    """`out` is (*batch, rows, columns), or with a `reducer`, lacks the columns."""

    plan: Plan
    a: Operand
    bs: tuple[Operand, ...]
    shape: tuple[int, ...]  # of the product: (*batch, rows, columns)
    depth: int
    epilogue: Epilogue
    out: Array
    in_float: DType
    reducer: Reducer | None = None

    def run(self) -> None:
        *_, rows, columns = self.shape
        is_tiny = not self.depth or (rows * columns <= _TINY_TILE and self.depth <= _SHORT)
        from .cpu import FEW_ROWS, on_cpu

        if self.reducer and (is_tiny or (self.plan.on_cpu and rows <= FEW_ROWS) or not columns):
            whole = self.plan.scratch(self.shape, self.reducer.types[0])
            replace(self, out=whole, reducer=None).run()
            reduce_into(self.plan, self.reducer, [whole], [whole.ndim - 1], [self.out])
        elif not self.out.size:
            return
        elif is_tiny:
            self.launch(kernels.cell_by_cell, cb.over(self.shape), self.a, self.bs, self.stored, self.depth)
        elif self.plan.on_cpu:
            on_cpu(self)
        else:
            self._on_gpu()

    def launch(self, function: Any, shape: Any, *args: Any) -> None:
        self.plan.launch(functions.kernel_in(self.in_float, function), shape, *args)

    @property
    def stored(self) -> Stored:
        return Stored((layouts.broadcast(self.out, (1, *self.out.shape)),), self.epilogue)

    def _sizes(self, a: Operand, b: Operand, least_depth: int = 0) -> tilings.Sizes:
        *batch, rows, columns = self.shape
        turned = a.is_turned, b.is_turned
        return tilings.Sizes(math.prod(batch), rows, columns, self.depth, a.type.size, len(self.bs), turned, bool(self.reducer), least_depth)

    def _is_worth_preparing(self, operand: Operand) -> bool:
        """It is if it is used many times, or is small beside all that the product moves."""
        own = preparing.distinct(operand.data).size
        moved = sum(preparing.distinct(each.data).size for each in (self.a, *self.bs)) + math.prod(self.shape)
        is_large = math.prod(self.shape) * self.depth >= _REUSE * _BYTES_OF_A_LAUNCH
        return is_large and (math.prod(self.shape) * self.depth >= _REUSE * own or 8 * own <= moved)

    def _on_gpu(self) -> None:
        plan, a, operands = self.plan, self.a, (self.a, *self.bs)
        is_patches, has_instruction = isinstance(a, Patches), any(a.type is each.a.dtype for each in plan.target.matrices)
        least_depth = a.channels if isinstance(a, Patches) and self.shape[0] > 1 else 0
        is_hopper = "group_mma" in plan.target.features and len(self.shape) <= 4 and max(self.shape[-2:]) >= 64
        is_hopper &= not isinstance(a, Patches) or (can_map(a.window) and a.channels >= 16 and least_depth % 16 == 0)
        is_hopper &= len({each.is_turned for each in self.bs}) == 1 and not (is_patches and a.type.size == 1)
        pays = all(map(self._is_worth_preparing, operands))
        if is_hopper and a.type is cb.f32 and pays and not self.epilogue.may_fault and all(x.is_plain for x in operands):
            self._in_pieces(least_depth)
            return
        if has_instruction and a.type.size <= 2:
            a, *bs = (
                x if preparing.is_ready(x) or isinstance(x, Patches) or not self._is_worth_preparing(x) else preparing.prepared(plan, x, self.in_float)
                for x in operands
            )
            operands = a, *bs
            if is_hopper and all(map(preparing.is_ready, operands)):
                self._on_hopper(operands, 1, least_depth)
                return
        options = tilings.for_fragments(self._sizes(a, operands[1]), plan.target, plan.device.multiprocessors, has_instruction)
        self._in_fragments(operands, plan.choose("tiling", options))

    def _in_pieces(self, least_depth: int) -> None:
        """Where some number is too large for that, a second kernel does it all again in the plain way."""
        operands, is_unusual = (self.a, *self.bs), self.plan.scratch([1], cb.i32)
        fill(self.plan, is_unusual, 0)
        pieces = [preparing.in_pieces(self.plan, x, self.depth, is_unusual) for x in operands]
        lowered = replace(self, epilogue=replace(self.epilogue, factor=preparing.LIFT**-2))
        lowered._on_hopper(pieces, kernels.PIECES, least_depth)
        self._in_fragments(operands, Tiling(64, 32, 16, 2, (4, 1)), is_unusual)

    def _on_hopper(self, operands: Any, pieces: int, least_depth: int) -> None:
        (a, *bs), plan = operands, self.plan
        sizes, count = self._sizes(a, bs[0], least_depth), plan.device.multiprocessors
        tiling = plan.choose("tiling", tilings.for_hopper(sizes, plan.target, count, pieces, pieces > 1 or a.type.is_small))

        def launch(tiling: Tiling, result: Any, work: Work) -> None:
            cubes = min(work.count, count // tiling.cubes) * tiling.cubes
            shape = cb.grid(cubes, 32 * tiling.planes[0] + (128 if tiling.planes[0] > 4 else 32), tiling.cubes)
            self.launch(kernels.on_hopper, shape, a, tuple(bs), result, work, tiling, pieces)

        self._in_tiles(tiling, a.count_steps(self.depth, tiling.depth), launch)

    def _in_fragments(self, operands: Any, tiling: Tiling, is_needed: Array | None = None) -> None:
        a, *bs = map(preparing.with_widest_runs, operands)

        def launch(tiling: Tiling, result: Any, work: Work) -> None:
            shape = cb.grid(work.count, math.prod(tiling.planes) * self.plan.target.plane_size)
            self.launch(kernels.in_fragments, shape, a, tuple(bs), result, work, tiling, is_needed)

        self._in_tiles(tiling, ceil_div(self.depth, tiling.depth), launch, may_split=is_needed is None)

    def _in_tiles(self, tiling: Tiling, steps: int, launch: Any, may_split: bool = True) -> None:
        (*batch, rows, columns), plan, reducer = self.shape, self.plan, self.reducer
        down, across = ceil_div(rows, tiling.rows * tiling.cubes), ceil_div(columns, tiling.columns)
        steps_each, busy = ceil_div(steps, tiling.parts), math.prod(batch) * down * tiling.cubes
        tiles_each = ceil_div(across, max(may_split * plan.device.multiprocessors // busy, 1)) if reducer else None
        parts, spans = ceil_div(steps, steps_each), ceil_div(across, tiles_each or 1)
        work = Work(parts * math.prod(batch) * down * spans, tuple(batch), down, spans, across, steps, steps_each, tiles_each)
        is_whole = not (rows % (tiling.rows * tiling.cubes) or columns % tiling.columns)
        tiling, stored = tiling._replace(parts=min(parts, 2)), self.stored
        if reducer:
            states = tuple(plan.scratch((spans, *self.out.shape), type) for type in reducer.types if spans > 1)
            launch(tiling, Reduced(states or stored.outs, self.epilogue, reducer, columns, not states, is_whole), work)
            if states:
                self.launch(results.join_spans, cb.over(self.out.shape), states, reducer, columns, self.out)
        elif parts > 1:
            sums = tuple(plan.scratch((parts, *self.shape), kernels.total_type(self.a.type)) for _ in self.bs)
            launch(tiling, Stored(sums, None), work)
            self.launch(results.add_parts, cb.over(self.shape), sums, parts, stored)
        else:
            launch(tiling, replace(stored, is_whole=is_whole and bool(self.epilogue.arrays or self.epilogue.may_fault)), work)
