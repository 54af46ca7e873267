"""Any number of the least keys of long rows, on a GPU.

Counting a digit at a time, from the highest, finds the last key that is wanted. Then all up to it are copied out.
"""

from __future__ import annotations

import operator
from typing import Any

import cubelet as cb
from cubelet import Array, Const, cube, plane, unit

from ..elementwise import fill
from ..host import layouts
from ..host.plan import Plan
from ..parts.reduce import cube_reduce
from ..parts.sort import Order
from .rows import DIGIT_BITS, RADIX, Rows, digit_of, index_type, visit_row

LEAST_SPAN = 4096  # of a row, for one cube
_MOST_SPAN = 1 << 30
_CUBES = 8  # for each multiprocessor
_BATCH = 8


def find_digit(counts: Any, need: Any) -> Any:
    """The digit at which the counts reach `need`, how many of its own that takes, and its count. A plane calls it."""
    each = RADIX // plane.size
    mine = [need.dtype(counts[plane.lane * each + k]) for k in range(each)]
    earlier, found = plane.exclusive_sum(sum(mine)), (cb.u32(0), need, need)
    lane = cb.count_ones(plane.ballot(earlier < need)) - 1
    for k, count in enumerate(mine):
        found = (cb.u32(plane.lane * each + k), need - earlier, count) if earlier < need else found
        earlier += count
    return plane.broadcast(found, lane)


def _known(totals: Any, rounds: Any, k: Any, order: Order) -> Any:
    """The digits of the last key that so many rounds have found, and how many are wanted of the keys that start so."""
    digits, need = order.word(0), int(k)
    for number in cb.unroll(range(rounds), by=1):
        digit, need, _ = find_digit(totals[number], need)
        digits = digits << DIGIT_BITS | order.word(digit)
    return digits, need


@cb.kernel
def _count_digits(bits: Any, totals: Any, order: Const[Order], k: int, number: int, span: int) -> None:
    """Round `number`, over the keys that start with the digits that are known."""
    row, start = divmod(cube.pos, -(-bits.shape[1] // span))
    counts, shift = cb.shared(RADIX, cb.u32), order.width - DIGIT_BITS * (number + 1)
    counts[unit.pos], (known, _) = 0, _known(totals[row], number, k, order)
    cube.sync()

    def tally(bits: Any) -> None:
        if (key := order.key(bits) >> shift) >> DIGIT_BITS == known:
            cb.atomic.add(counts, digit_of(key, 0), 1)

    visit_row(bits[row, start * span : (start + 1) * span], tally)
    cube.sync()
    if counts[unit.pos]:
        cb.atomic.add(totals, (row, number, unit.pos), counts[unit.pos])


def _walk(row: Any, part: Any, span: Any, order: Order, function: Any, state: Any) -> Any:
    """Takes the plane through its part of the row, in order."""
    length = span // plane.count
    stop = min((part + 1) * length, len(row))
    for first in range(part * length, stop, _BATCH * plane.size):
        places = [first + k * plane.size + plane.lane for k in range(_BATCH)]
        for place, bits in zip(places, [row[min(place, stop - 1)] for place in places], strict=True):
            state = function(state, place, bits, order.key(bits), place < stop)
    return state


@cb.kernel
def _count_parts(bits: Any, totals: Any, parts: Any, order: Const[Order], k: int, span: int) -> None:
    """How many keys in each plane's part come before the last that is wanted, and how many equal it."""
    row, part = divmod(cube.pos * plane.count + plane.pos, parts.shape[1])
    last, _ = _known(totals[row], totals.shape[1], k, order)

    def count(state: Any, place: Any, bits: Any, key: Any, is_there: Any) -> Any:
        return state[0] + cb.u32(is_there & (key < last)), state[1] + cb.u32(is_there & (key == last))

    less, equal = _walk(bits[row], part, span, order, count, (cb.u32(0), cb.u32(0)))
    less, equal = plane.sum(less), plane.sum(equal)
    if plane.lane == 0:
        parts[row, part] = less, equal


@cb.kernel
def _collect(bits: Any, totals: Any, parts: Any, chosen: Any, order: Const[Order], span: int) -> None:
    """The keys before the last come first, and then those that equal it. Both keep their order."""
    (row, part), k = divmod(cube.pos * plane.count + plane.pos, parts.shape[1]), chosen.shape[1]
    last, ties = _known(totals[row], totals.shape[1], k, order)
    earlier = cb.Vector(0, 0)
    for other in range(unit.pos, part - plane.pos, cube.size):
        earlier += parts[row, other]
    earlier = cube_reduce(earlier, operator.add)
    for other in range(part - plane.pos, part):
        earlier += parts[row, other]

    def keep(state: Any, place: Any, bits: Any, key: Any, is_there: Any) -> Any:
        less, equal = plane.ballot(is_there & (key < last)), plane.ballot(is_there & (key == last))
        slot, votes = (state[0], less) if key < last else (state[1], equal)
        slot += cb.count_ones(votes & (cb.u64(1) << plane.lane) - 1)
        if is_there and key <= last and slot < k:
            chosen.store((row,), slot, bits, place)
        return state[0] + cb.count_ones(less), state[1] + cb.count_ones(equal)

    _walk(bits[row], part, span, order, keep, (earlier[0], k - ties + earlier[1]))


def select(plan: Plan, x: Array, k: int, order: Order) -> Rows:
    """The numbers with the least keys in each row of a matrix, those with equal keys in their order."""
    (rows, length), rounds, index = x.shape, order.width // DIGIT_BITS, index_type(x.shape[1])
    spans = layouts.ceil_div(_CUBES * plan.device.multiprocessors, rows)
    span = min(layouts.ceil_div(length, spans * LEAST_SPAN) * LEAST_SPAN, _MOST_SPAN)
    spans = layouts.ceil_div(length, span)
    totals, shape = plan.scratch((rows, rounds, RADIX), index), cb.grid(rows * spans, RADIX)
    parts = plan.scratch((rows, spans * RADIX // plan.target.plane_size, 2), cb.i32)
    chosen = Rows(plan.scratch((rows, k), x.dtype), plan.scratch((rows, k), index))
    fill(plan, totals, 0)
    for number in range(rounds):
        plan.launch(_count_digits, shape, x, totals, order, k, number, span)
    plan.launch(_count_parts, shape, x, totals, parts, order, k, span)
    plan.launch(_collect, shape, x, totals, parts, chosen, order, span)
    return chosen
