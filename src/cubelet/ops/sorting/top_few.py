"""The least few keys of short rows, on a GPU. A plane takes them out of its row one by one."""

from __future__ import annotations

import math
from typing import Any

import cubelet as cb
from cubelet import Array, Const, cube, plane

from ...ir.types import unsigned
from ...lang.indexing import unflatten
from ..host import layouts
from ..host.plan import Plan
from ..parts.sort import Order
from .rows import Rows

_UNITS, _LONGEST_BLOCK = 128, 32
_PLACES_TO_A_TURN = 8  # that a sort gets through in the time of one turn


@cb.kernel
def _take_in_turn(source: Any, result: Any, order: Const[Order], block: Const[int]) -> None:
    """Each lane knows the least key of its block. When that is taken, all the lanes look through the block again."""
    lane, stride = plane.lane, block | 1
    keys = cb.shared((plane.count, plane.size * stride), order.word)[plane.pos]
    number, worst = cube.pos * plane.count + plane.pos, order.word(order.word.max)
    if number >= math.prod(source.shape[:-1]):
        return
    row, width = unflatten(number, source.shape[:-1]), min(cb.widest(source.bits), block)
    line = source.bits[row].view(cb.vector(source.bits.dtype, width)) if width > 1 else source.bits[row]
    # The row is stored backwards, as a ballot's highest bit is quicker to find than its lowest.
    last = block * plane.size - 1
    spots = [last // width - k * plane.size - lane for k in range(block // width)]
    mine = lane * width // block * stride + lane * width % block
    for k, loaded in enumerate([line[min(spot, len(line) - 1)] for spot in spots]):
        for j, key in enumerate([order.key(bits) for bits in (loaded if width > 1 else [loaded])][::-1]):
            keys[mine + k * plane.size * width // block * stride + j] = key if spots[k] < len(line) else worst
    plane.sync()

    def highest(flag: Any) -> Any:
        return plane.size - 1 - cb.leading_zeros(unsigned(plane.size)(plane.ballot(flag)))

    best, found, passed = min([keys[lane * stride + k] for k in range(block)]), cb.i32(0), cb.i32(0)
    for turn in cb.unroll(range(result.shape[-1]), by=1):
        least = plane.min(best)
        owner = highest(best == least)
        key = keys[owner * stride + lane % block]
        at = highest(key == least) % block
        key = worst if lane % block == at else key
        plane.sync()
        if lane < block:
            keys[owner * stride + lane % block] = key
        plane.sync()
        rest, place = plane.min(key), cb.i32(last - owner * block - at)
        best = rest if lane == owner else best
        if least == worst:  # as those that were taken now are, so only the row itself tells which are left
            while order.key(source.bits[(*row, passed)]) != worst:
                passed = cb.i32(passed + 1)
            place, passed = passed, cb.i32(passed + 1)
        found = place if lane == turn else found
    if lane < result.shape[-1]:
        result.store(row, lane, source.bits[(*row, found)], found)


def suits(plan: Plan, x: Array, k: int) -> bool:
    lanes, length = plan.target.plane_size, x.shape[-1]
    fits = _UNITS * (_LONGEST_BLOCK + 1) * max(x.dtype.size, 4) <= plan.target.max_shared
    return k <= min(lanes, length // _PLACES_TO_A_TURN) and lanes <= length <= lanes * _LONGEST_BLOCK // (2 - fits)


def launch(plan: Plan, source: Rows, result: Rows, order: Order) -> None:
    lanes = plan.target.plane_size
    shape = cb.grid(layouts.ceil_div(layouts.count_rows(source.bits), _UNITS // lanes), _UNITS)
    block = layouts.power_of_two(layouts.ceil_div(source.shape[-1], lanes))
    plan.launch(_take_in_turn, shape, source, result, order, block)
