"""Attention's kernels for GPUs: with Hopper's instructions, and with any chip's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import cubelet as cb
from cubelet import Const, cube, plane, tile

from ...lang.indexing import unflatten
from ..products.operands import Operand
from .softmax import Scores, Softmax

PLANE_ROWS = 16


class Tiling(NamedTuple):
    planes: int  # that compute
    keys: int  # in a block
    stages: int
    depth: int  # of a key, padded
    width: int  # of a value, padded
    in_pieces: bool = False
    query_stages: int = 1  # with two, the next rows arrive while these are still in use
    resident: int = 1  # cubes on a multiprocessor

    @property
    def rows(self) -> int:
        return self.planes * PLANE_ROWS

    @property
    def registers(self) -> int:
        """That a unit needs for its scores, weights and sums."""
        return (3 * self.keys + 2 * self.width) // 4


@dataclass(frozen=True)
class Work:
    """A piece is a part of the keys, a batch, a head and a block of rows.

    Blocks that see few keys and many can be evened out: by `is_paired`, which makes a piece of one of each, or by
    `is_dealt`, which hands out all the longest first, to the cubes forth and back.
    """

    count: int
    shape: Any
    blocks: int  # of rows
    sharing: int  # heads that have the same keys
    steps_each: int
    is_paired: Const[bool]
    is_dealt: Const[bool]

    def pieces(self, number: Any, scores: Scores, tiling: Tiling) -> Any:
        if self.is_dealt:
            number += (cube.count - 1 - 2 * cube.pos) * (number // cube.count % 2)
            block, part, batch, head = unflatten(max(number, 0), (0, *self.shape[:3]))
            sides = int(block < self.blocks)
        else:
            part, batch, head, block = unflatten(number, self.shape)
            sides = 1 + (self.is_paired and 2 * block + 1 < self.blocks)
        for side in cb.unroll(range(sides), by=1) if self.is_paired or self.is_dealt else [0]:
            top, first = (block if side else self.blocks - 1 - block) * tiling.rows, part * self.steps_each
            steps = (scores.seen_by_rows(top, tiling.rows)[1] + tiling.keys - 1) // tiling.keys
            last = max(min(first + self.steps_each, steps), first + 1)
            yield (part, batch, head), (batch, head // self.sharing), top, first, last


def on_hopper(
    q: Operand, k: Operand, v: Operand, scores: Scores, out: Any, states: Any, work: Work, tiling: Const[Tiling]
) -> None:
    """One unit loads. The groups of four planes take turns at the tensor cores, and find weights in between."""
    planes, count, stages = tiling[:3]
    queries, keys = q.tiles((tiling.query_stages,), tiling.rows, tiling.depth), k.tiles((stages,), count, tiling.depth)
    values, writer = v.tiles((stages,), tiling.width, count), tile.Writer(out, planes, tiling.width, 1)
    of_queries, of_keys, of_values = [tile.Pipeline(n, planes) for n in (len(queries), stages, stages)]
    spare, own = (24, 240) if tiling.registers > 176 else (40, 232)
    if plane.pos >= planes:
        if planes > 4:
            cb.set_registers(spare)
        if plane.pos == planes and plane.elect():
            for number in tile.shared_out(work.count):
                for where, shared, top, first, last in work.pieces(number, scores, tiling):
                    stage, landed = of_queries.acquire(queries[0].size * q.type.size)
                    q.load_at(queries[stage], landed, where[1:], top, 0)
                    for step in cb.unroll(range(first, last), by=1):
                        stage, landed = of_keys.acquire(keys[0].size * k.type.size)
                        k.load_at(keys[stage], landed, shared, step * count, 0)
                        stage, landed = of_values.acquire(values[0].size * v.type.size)
                        v.load_at(values[stage], landed, shared, 0, step * count)
    else:
        if planes > 4:
            cb.set_registers(own)
        mma, group, turns = cb.mma(q.type), plane.pos // 4, tile.Turns(planes // 4)
        for number in tile.shared_out(work.count):
            for where, _, top, first, last in work.pieces(number, scores, tiling):
                row, softmax = top + plane.pos * PLANE_ROWS, Softmax(mma.c.tiled(PLANE_ROWS, count), scores.factor)
                total = mma.c.tiled(PLANE_ROWS, tiling.width)(0)
                mine = queries[of_queries.wait(), 64 * group :]
                turns.wait()
                for step in cb.unroll(range(first, last), by=1):
                    dots = cb.group_mma(mine, keys[of_keys.wait()].T)
                    turns.pass_on()
                    dots, total = cb.group_wait(dots, total)
                    of_keys.release()
                    if step > first:
                        of_values.release()
                    if step + 1 == last:
                        of_queries.release()
                    weights, total = softmax.weigh(scores.of_block(dots, where[1:], row, step * count), total, mma.a)
                    stage = of_values.wait()
                    if step + 1 < last:
                        turns.wait()
                    total = cb.group_mma(weights, values[stage], total)
                total = cb.group_wait(total)
                of_values.release()
                softmax.finish(total, writer, (*where, row), states)


def in_fragments(
    q: Operand, k: Operand, v: Operand, scores: Scores, out: Any, states: Any, work: Work, tiling: Const[Tiling]
) -> None:
    """With a matrix instruction for their type, the queries and the weights stay in registers."""
    planes, count, stages, depth, width = tiling[:5]
    mma, multiply = (cb.mma(cb.bf16), tile.multiply_in_pieces) if tiling.in_pieces else (cb.mma(q.type), tile.multiply)
    is_held, writer = mma.name and not tiling.in_pieces, tile.Writer(out, planes, width, 1)
    keys = k.tiles((stages,), count, depth, tiling.in_pieces)
    values = v.tiles((stages,), width, count, tiling.in_pieces)
    for where, shared, top, first, last in work.pieces(cube.pos, scores, tiling):

        def start(step: Any, stage: Any) -> Any:
            left, is_wanted = (first + step) * count, first + step < last  # noqa: B023
            return k.start(keys[stage], shared, left, 0, is_wanted), v.start(values[stage], shared, 0, left, is_wanted)  # noqa: B023

        def finish(held: Any, stage: Any) -> None:
            k.finish(keys[stage], held[0])
            v.finish(values[stage], held[1])

        row, layout = top + plane.pos * PLANE_ROWS, mma.c.tiled(PLANE_ROWS, count)
        if is_held:
            queries = mma.a.tiled(PLANE_ROWS, depth).load(q.data[*where[1:], row:], fill=0)
        else:
            block = q.tiles((), tiling.rows, depth, tiling.in_pieces)
            spare = cb.shared((planes, PLANE_ROWS, count), q.type, swizzle=True)
            q.finish(block, q.start(block, where[1:], top, 0, True))
            queries = block[plane.pos * PLANE_ROWS :]
        softmax, total = Softmax(layout, scores.factor), mma.c.tiled(PLANE_ROWS, width)(0)
        for step, stage in tile.ring(last - first, stages, start, finish):
            dots = multiply(mma, queries, keys[stage].T, layout(0), depth)
            dots = scores.of_block(dots, where[1:], row, (first + step) * count)
            weights, total = softmax.weigh(dots, total, mma.a if is_held else mma.c)
            if not is_held:
                weights.store(spare[plane.pos])
                plane.sync()
            total = multiply(mma, weights if is_held else spare[plane.pos], values[stage], total, count)
        softmax.finish(total, writer, (*where, row), states)
