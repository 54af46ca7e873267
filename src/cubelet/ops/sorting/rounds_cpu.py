"""The rounds of a radix sort on the CPU, where a task takes a whole row, or a thread's share of one.

The upper halves of 64-bit keys mostly settle their order. So those are sorted first and near neighbours are swapped,
and only a row that is still out of order takes every round.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import cubelet as cb
from cubelet import Const, cube

from ...targets.cpu import LINE
from ..host import layouts
from ..host.plan import Plan
from ..parts.sort import Order
from ..parts.walk import in_batches
from .rows import DIGIT_BITS, RADIX, Rows, digit_of

LEAST_SHARE = 1 << 15
_TASKS = 64
_HALF, _FURTHEST = 32, 32  # the bits of half a wide key, and the places that a number may move past its neighbours


def _share(length: Any, shares: Any) -> Any:
    """This task's row, its number in that row, and where its share starts and stops."""
    row, number = divmod(cube.pos, shares)
    return row, number, (length * number // shares, length * (number + 1) // shares)


def _tally(row: Any, share: Any, order: Order, shift: Any, counts: Any) -> None:
    for digit in range(RADIX):
        counts[digit] = 0

    def count(places: Any) -> None:
        for digit in [digit_of(order.key(row[place]), shift) for place in places]:
            counts[digit] += 1

    in_batches(share[0], share[1], count)


def _is_due(unsorted: Any, row: Any) -> Any:
    return unsorted is None or any(flag for flag in unsorted[row])


@cb.kernel
def _count(bits: Any, table: Any, unsorted: Any, order: Const[Order], shift: int) -> None:
    row, number, share = _share(bits.shape[1], table.shape[1])
    if _is_due(unsorted, row):
        _tally(bits[row], share, order, shift, table[row, number])


@cb.kernel
def _scatter(source: Any, target: Any, table: Any, unsorted: Any, order: Const[Order], shift: int) -> None:
    """With no table of counts, the task has a whole row and counts for itself."""
    row, number, share = _share(source.shape[1], 1 if table is None else table.shape[1])
    if not _is_due(unsorted, row):
        return
    totals, starts = cb.local(RADIX, cb.i64), cb.local(RADIX, cb.i64)
    _tally(source.bits[row], share if table is None else (0, 0), order, shift, totals)
    for digit in range(RADIX):
        starts[digit] = 0
    if table is not None:
        for other in range(table.shape[1]):
            for digit in range(RADIX):
                starts[digit] += table[row, other, digit] * (other < number)
                totals[digit] += table[row, other, digit]
    earlier = 0
    for digit in range(RADIX):
        starts[digit] += earlier
        earlier += totals[digit]
    if totals[digit_of(order.key(source.bits[row, 0]), shift)] == source.shape[1]:  # as in small integers' high digits
        for place in range(*share):
            target.store((row,), place, source.bits[row, place], source.origin((row,), place))
        return

    def move(places: Any) -> None:
        numbers, origins = [source.bits[row, k] for k in places], [source.origin((row,), k) for k in places]
        slots = []
        for digit in [digit_of(order.key(bits), shift) for bits in numbers]:
            starts[digit] = (to := starts[digit]) + 1
            slots.append(to)
        for slot, number, origin in zip(slots, numbers, origins, strict=True):
            target.store((row,), slot, number, origin)
            for each in target:  # the chip cannot follow so many streams by itself
                if each is not None:
                    cb.prefetch(each[row, slot + LINE // each.itemsize :])

    in_batches(share[0], share[1], move)


@cb.kernel
def _insert(rows: Any, unsorted: Any, order: Const[Order]) -> None:
    """An insertion sort of each run of equal upper halves that starts in the task's share."""
    row, number, (start, stop) = _share(rows.shape[1], unsorted.shape[1])
    bits, is_sorted = rows.bits[row], True

    def follows_on(place: Any) -> Any:
        return 0 < place < len(bits) and order.key(bits[place]) >> _HALF == order.key(bits[place - 1]) >> _HALF

    while start < stop and follows_on(start):
        start += 1
    place = start + 1
    while is_sorted and start < stop and (place < stop or follows_on(place)):
        moving, origin, to = bits[place], rows.origin((row,), place), place
        while to > start and place - to < _FURTHEST and order.key(bits[to - 1]) > order.key(moving):
            rows.store((row,), to, bits[to - 1], rows.origin((row,), to - 1))
            to -= 1
        rows.store((row,), to, moving, origin)
        place, is_sorted = place + 1, place - to < _FURTHEST
    unsorted[row, number] = not is_sorted


def launch_rounds(plan: Plan, stages: Sequence[Rows], order: Order) -> None:
    rows, length = stages[0].shape
    shares = max(min(layouts.ceil_div(_TASKS, rows), length // LEAST_SHARE), 1)
    table, shape = plan.scratch((rows, shares, RADIX), cb.i64) if shares > 1 else None, cb.grid(rows * shares, 1)

    def launch(stages: Sequence[Rows], lowest: int, unsorted: Any) -> None:
        for number, (source, target) in enumerate(itertools.pairwise(stages)):
            if table is not None:
                plan.launch(_count, shape, source.bits, table, unsorted, order, lowest + number * DIGIT_BITS)
            plan.launch(_scatter, shape, source, target, table, unsorted, order, lowest + number * DIGIT_BITS)

    if order.width <= _HALF:
        launch(stages, 0, None)
        return
    last = stages[-1] if stages[-1].bits is not None else Rows(stages[-3].bits, stages[-1].indices)
    launch([stages[0], *stages[-_HALF // DIGIT_BITS : -1], last], _HALF, None)
    plan.launch(_insert, shape, last, unsorted := plan.scratch((rows, shares), cb.bool), order)
    launch([last, *stages[1:]], 0, unsorted)
