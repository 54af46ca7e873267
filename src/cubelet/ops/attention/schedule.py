"""Chooses how attention is computed, and launches it."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import cubelet as cb
from cubelet import Array

from ...tile.writer import ROW_BYTES, ROWS
from ..host import functions, layouts
from ..host.layouts import ceil_div, round_up
from ..host.plan import Plan
from ..products import preparing
from ..products.kernels import instruction_for_pieces, total_type, units_with_loader
from ..products.operands import PADDING, Operand
from ..products.tilings import FOR_BARRIERS
from . import kernels
from .kernels import PLANE_ROWS, Tiling, Work
from .softmax import Scores, join_parts

_CACHED = 24 << 20  # elements of keys and values, which can then be read in any order
_LEAST_STEPS, _MOST_PARTS = 2, 64  # where the keys are split among cubes
_STEP = 1 << 14  # elements of keys and values, which there count as one step


def _for_hopper(plan: Plan, heads: int, rows: int, keys: int, depth: int, width: int) -> list[Tiling]:
    depth, width, found = round_up(depth, 32), round_up(width, 32), []
    is_few = rows <= 64 or heads * ceil_div(rows, 128) < plan.device.multiprocessors // 2
    counts = [n for n in ((128, 176, 192, 64) if width <= 128 else (96, 80, 64)) if n == 64 or keys > n // 2]
    shapes = [(planes, count, 1) for planes in ([4, 8] if is_few else [8, 4]) for count in counts]
    in_pairs = rows <= 64 and heads > plan.device.multiprocessors  # so that fewer wait for a second wave
    for planes, count, resident in [(4, 64, 2)] * in_pairs + shapes:
        of_queries, stage = planes * 2 * PLANE_ROWS * depth, 2 * count * (depth + width)
        free = plan.target.max_shared // resident - resident * FOR_BARRIERS - of_queries - planes * ROWS * ROW_BYTES
        stages = min(free // stage, 3)
        query_stages = 1 + (free - stages * stage >= of_queries)
        tiling = Tiling(planes, count, stages, depth, width, query_stages=query_stages, resident=resident)
        if stages >= 2 and tiling.registers <= (200 if resident == 1 else 128):
            found.append(tiling)
    return found


def _for_fragments(plan: Plan, type: cb.DType, rows: int, depth: int, width: int) -> list[Tiling]:
    target, found = plan.target, []
    depth, width, is_async = round_up(depth, 16), round_up(width, 16), "copy_async" in target.features
    least = next((each.shape[2] for each in target.matrices if each.a.dtype is type), 0)
    in_pieces = bool(instruction_for_pieces(target, type)) and width <= 128 and plan.choose("splits", [True, False])
    line = max(depth, width) * type.size
    most = (64 if line <= 256 else 32) if rows > PLANE_ROWS else (32 if line < 512 or type.size < 4 else 16)
    sizes = [n for n in (*[8] * (in_pieces and line > 256), 4, 2, 1) if n == 1 or rows > n // 2 * PLANE_ROWS]
    for planes, stages, count in itertools.product(sizes, (3, 2, 1)[rows > PLANE_ROWS :], (64, 32, 16, 8)):
        own = ROWS * ROW_BYTES + PLANE_ROWS * (count + depth * (not least)) * type.size
        own += (PLANE_ROWS + 2 * stages * count // planes) * PADDING * in_pieces
        fits = stages * count * (depth + width) * type.size + planes * own <= target.max_shared
        is_whole = count >= max(least, 32 // type.size, 16 * (in_pieces or target.family == "hip"))
        if fits and is_whole and count <= most and (is_async or stages == 1):
            found.append(Tiling(planes, count, stages, depth, width, in_pieces))
    return found[:6] or [Tiling(1, 16, 1, depth, width)]


def on_gpu(plan: Plan, q: Array, k: Array, v: Array, scores: Scores, out: Array) -> None:
    (batch, heads, rows, depth), (keys, width), type = q.shape, v.shape[2:], q.dtype
    in_float, room = total_type(type), plan.device.multiprocessors
    operands = [Operand(q, type), Operand(k, type), Operand(v, type, is_turned=True)]
    is_hopper = "group_mma" in plan.target.features and type.bits == 16
    if rows >= 64:
        operands = [x if preparing.is_ready(x) else preparing.prepared(plan, x, in_float) for x in operands]
    if is_hopper := is_hopper and all(map(preparing.is_ready, operands)) and plan.choose("hopper", [True, False]):
        tiling = plan.choose("tiling", _for_hopper(plan, batch * heads, rows, keys, depth, width))
        room *= tiling.resident
    else:
        tiling = plan.choose("tiling", _for_fragments(plan, type, rows, depth, width))
        operands, room = list(map(preparing.with_widest_runs, operands)), room * (8 // tiling.planes)
    blocks, steps = ceil_div(rows, tiling.rows), ceil_div(keys, tiling.keys)
    tiles, weight = batch * heads * blocks, max(tiling.keys * (depth + width) // _STEP * (rows <= 64), 1)

    def cost(parts: int) -> float:
        waves = ceil_div(tiles * parts, room)
        return waves * (weight * ceil_div(steps, parts) + _LEAST_STEPS) + 2 * _LEAST_STEPS * (parts > 1)

    most = min(max(steps * weight // _LEAST_STEPS, 1), steps, _MOST_PARTS) if rows <= tiling.rows or tiles < room else 1
    steps_each = ceil_div(steps, min(range(1, most + 1), key=cost))
    parts, is_uneven = ceil_div(steps, steps_each), is_hopper and scores.ahead is not None and tiles > room
    pairs = parts * batch * heads * ceil_div(blocks, 2)
    is_dealt = is_uneven and k.size + v.size <= _CACHED and parts * tiles < 0.93 * 2 * round_up(pairs, room)
    is_paired = is_uneven and not is_dealt
    shape = parts, batch, heads, ceil_div(blocks, 1 + is_paired)
    count = round_up(math.prod(shape), room if is_dealt else 1)
    work = Work(count, shape, blocks, heads // k.shape[1], steps_each, is_paired, is_dealt)
    sums = plan.scratch((parts, *out.shape), in_float) if parts > 1 else layouts.broadcast(out, (1, *out.shape))
    states = tuple(plan.scratch(sums.shape[:-1], in_float) for _ in range(2 * (parts > 1)))
    if is_hopper:
        launch = cb.grid(min(work.count, room), units_with_loader(tiling.planes))
    else:
        launch = cb.grid(work.count, tiling.planes * plan.target.plane_size)
    is_quick = type.bits == 16 and scores.function is None and plan.target.family == "cuda"
    kernel = functions.kernel_in(in_float, kernels.on_hopper if is_hopper else kernels.in_fragments, fast_math=is_quick)
    scores = replace(scores, is_whole=not keys % tiling.keys)
    plan.launch(kernel, launch, *operands, scores, sums, states, work, tiling)
    if states:
        plan.launch(functions.kernel_in(in_float, join_parts), cb.over(out.shape), sums, *states, scores.factor, out)
