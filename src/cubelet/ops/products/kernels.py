"""The product's kernels for GPUs: with Hopper's instructions, with any chip's, and with none."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import cubelet as cb
from cubelet import Const, cluster, cube, plane, tile

from ...lang.indexing import unflatten
from ...tile.pieces import TERMS
from .operands import Operand
from .results import Stored

GROUP_ROWS = 64


class Tiling(NamedTuple):
    """A cube's tile, and the steps along k in which it is summed."""

    rows: int
    columns: int  # of each product
    depth: int
    stages: int
    planes: tuple[int, int]  # down and across, of those that compute
    cubes: int = 1  # in a cluster, one below another
    parts: int = 1  # along k
    blocks: int = 1  # of the result, that each plane can stage
    takes_turns: bool = False  # at the epilogue, which sets the groups apart, so that one's overlaps another's products
    live_rows: int = 0  # that are loaded, if not all: the copy engine is slow to make zeros
    spare_depth: int = 0  # that is loaded and not used: the copy engine is slow with short lines too
    maps: bool = True  # whether the copy engine stores the result. A cube with one small tile would only wait for it.

    @property
    def step(self) -> int:
        return self.depth - self.spare_depth


@dataclass(frozen=True)
class Work:
    """A piece is a part of k, a member of the batch, a cluster's rows, and a span of tiles across."""

    count: int
    batch: Any
    rows: int  # of pieces
    spans: int
    across: int  # tiles in all
    steps: int
    steps_each: int
    tiles_each: Any  # or None for one

    def piece(self, number: Any, tiling: Tiling) -> Any:
        rest, place = divmod(number, self.rows * self.spans)
        part, *batch = unflatten(rest, (0, *self.batch)) if tiling.parts > 1 else (0, *unflatten(rest, self.batch))
        row, span = tile.in_bands(place, self.rows, self.spans, 16 // tiling.cubes)
        first = part * self.steps_each
        tiles = (
            range(span * self.tiles_each, min((span + 1) * self.tiles_each, self.across))
            if self.tiles_each is not None
            else [span]
        )
        top = (row * tiling.cubes + cluster.rank) * tiling.rows
        return part, batch, top, span, tiles, first, min(first + self.steps_each, self.steps)


def units_with_loader(planes: int) -> int:
    """Planes that give up registers must be a whole group of four."""
    return 32 * (planes + (4 if planes > 4 else 1))


def _side_by_side(total: Any, count: int) -> Any:
    width = total.shape[1] // count
    return [total[:, k * width : (k + 1) * width] for k in range(count)]


def on_hopper(a: Operand, bs: Any, result: Any, work: Work, tiling: Const[Tiling], pieces: Const[int]) -> None:
    """One unit loads, and each group of four planes has one or two blocks of 64 rows."""
    (rows, columns, depth, stages), planes, b = tiling[:4], tiling.planes[0], bs[0]
    live = tiling.live_rows or rows
    lefts, rights = a.tiles((stages, pieces), rows, depth), b.tiles((stages, pieces), columns * len(bs), depth)
    pipeline = tile.Pipeline(stages, planes, shared=True)
    writers = result.open(planes, columns, tiling.blocks, tiling.maps)
    turns = tile.Turns(planes // 4 if tiling.takes_turns else 1)
    layout, count = cb.mma(a.type, b.type, shape=(16, 8, 32 // a.type.size)).c, rows // planes // 16
    tops = [(plane.pos // 4 * count + block) * GROUP_ROWS for block in range(count)]

    def load(batch: Any, top: Any, left: Any, step: Any) -> None:
        stage, landed = pipeline.acquire((pieces * live * depth + rights[0].size) * a.type.size)
        for piece in range(pieces):
            which = batch if pieces == 1 else [*batch, piece]
            k = a.load(a.upright(a.upright(lefts[stage, piece])[:live]), landed, which, top, step, tiling.step)
            for j, each in enumerate(bs):
                share = b.upright(b.upright(rights[stage, piece])[j * columns : (j + 1) * columns])
                each.load_at(share, landed, which, left, k, tiling.cubes)

    def product(stage: Any, top: Any, total: Any, i: int = 0, j: int = 0) -> Any:
        left, right = a.upright(lefts[stage, i]), b.upright(rights[stage, j])
        return cb.group_mma(left[top:, : tiling.step], right[:, : tiling.step].T, total)

    def summed_inside(first: Any, last: Any) -> Any:
        stage = pipeline.wait()
        totals = [product(stage, top, None) for top in tops]
        for _ in cb.unroll(range(first + 1, last), by=1):
            stage = pipeline.wait()
            totals = [product(stage, top, total) for top, total in zip(tops, totals, strict=True)]
            cb.group_wait(pending=count)
            pipeline.release(behind=1)
        totals = [cb.group_wait(total) for total in totals]
        pipeline.release()
        return totals

    def summed_outside(first: Any, last: Any) -> Any:
        """The tensor cores truncate their sums, and keep few digits of those of 8-bit floats."""
        totals = [layout.tiled(16, columns * len(bs))(0) for _ in tops]
        for _ in cb.unroll(range(first, last), by=1):
            stage, before, totals = pipeline.wait(), totals, []
            for top, total in zip(tops, before, strict=True):
                partial: Any = None
                for i, j in TERMS[-1 if pieces == 1 else 0 :]:
                    partial = product(stage, top, partial, i, j)
                partial = cb.group_wait(partial)
                if len(totals) == count - 1:
                    pipeline.release()
                totals.append(total + partial)
        return totals

    if plane.pos >= planes:
        if planes > 4:
            cb.set_registers(40)
        if plane.pos == planes and plane.elect():
            for number in tile.shared_out(work.count):
                _, batch, top, _, tiles, first, last = work.piece(number, tiling)
                for across in tiles:
                    for step in cb.unroll(range(first, last), by=1):
                        load(batch, top, across * columns, step)
    else:
        if planes > 4:
            cb.set_registers(232)
        summed, whole = summed_outside if pieces > 1 or a.type.is_small else summed_inside, layout.tiled(16, columns)
        for number in tile.shared_out(work.count):
            part, batch, top, span, tiles, first, last = work.piece(number, tiling)
            corners, states = [(*batch, top + at + plane.pos % 4 * 16) for at in tops], [result.start(whole)] * count
            for across in tiles:
                places = [(*corner, across * columns) for corner in corners]
                fetched = [result.fetch(whole, place) if count == 1 else None for place in places]
                totals = summed(first, last)
                turns.wait()
                states = [
                    result.add(writers, state, _side_by_side(total, len(bs)), part, place, early)
                    for state, total, place, early in zip(states, totals, places, fetched, strict=True)
                ]
                turns.pass_on()
            for state, corner in zip(states, corners, strict=True):
                result.finish(state, whole, span, corner)


def in_fragments(
    a: Operand, bs: Any, result: Any, work: Work, tiling: Const[Tiling], mma: cb.Mma, is_needed: Any
) -> None:
    """The whole cube loads, and each plane has a block of the tile."""
    if is_needed is not None and not is_needed[0]:
        return
    (rows, columns, depth, stages), (down, along), operands = tiling[:4], tiling.planes, (a, *bs)
    height, width = rows // down, columns // along
    padded = bool(mma.name) and a.type.size >= 4
    rings = [each.tiles((stages,), columns if k else rows, depth, padded) for k, each in enumerate(operands)]
    layout, writers = mma.c.tiled(height, width), result.open(plane.count, width, tiling.blocks, tiling.maps)
    part, batch, top, span, tiles, first, last = work.piece(cube.pos, tiling)
    row, column, state = plane.pos // along * height, plane.pos % along * width, result.start(layout)
    for across in tiles:

        def start(step: Any, stage: Any) -> Any:
            k, starts = (first + step) * depth, [top, *[across * columns] * len(bs)]  # noqa: B023
            places = zip(operands, rings, starts, strict=True)
            return [each.start(ring[stage], batch, at, k, first + step < last) for each, ring, at in places]

        def finish(held: Any, stage: Any) -> None:
            for each, ring, loaded in zip(operands, rings, held, strict=True):
                each.finish(ring[stage], loaded)

        totals = [layout(0) for _ in bs]
        for _, stage in tile.ring(last - first, stages, start, finish):
            left, *rights = [each.upright(ring[stage]) for each, ring in zip(operands, rings, strict=True)]
            pairs = [(right[column:].T, total) for right, total in zip(rights, totals, strict=True)]
            if a.type is not mma.a.dtype:
                totals = [tile.multiply_in_pieces(mma, left[row:], right, total, depth) for right, total in pairs]
            elif a.type is cb.f32:  # a sum in two levels keeps more digits
                totals = [total + tile.multiply(mma, left[row:], right, layout(0), depth) for right, total in pairs]
            else:
                totals = [tile.multiply(mma, left[row:], right, total, depth) for right, total in pairs]
        state = result.add(writers, state, totals, part, (*batch, top + row, across * columns + column))
    result.finish(state, layout, span, (*batch, top + row))


def total_type(type: cb.DType) -> cb.DType:
    """What products of an operand's type are summed in."""
    return type if type.bits == 64 else cb.f32 if type.is_float else cb.i32


def instruction_for_pieces(target: Any, type: cb.DType) -> cb.Mma | None:
    """Only where six products of `bf16` take less time than one of `f32`."""
    is_quick = type is cb.f32 and "group_mma" in target.features
    return next((each for each in target.matrices if is_quick and each.a.dtype is cb.bf16), None)


def cell_by_cell(a: Operand, bs: Any, result: Stored, depth: int, known_depth: Const[int]) -> None:
    """For matrices that are far smaller or shallower than a tile."""
    *batch, row, column = cb.indices()
    type = total_type(a.type)
    sums = [type(0) for _ in bs]
    for k in cb.unroll(range(known_depth)) if known_depth else range(depth):
        x = type(a.at(batch, row, k))
        sums = [type(total + x * type(b.at(batch, column, k))) for total, b in zip(sums, bs, strict=True)]
    result.at((*batch, row, column), sums)
