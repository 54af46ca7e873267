"""The rounds of a radix sort on a GPU. A cube groups a tile by digit in shared memory, and writes out each group.

To know where, it needs the counts of the row's earlier tiles. Where a cube may wait for another, tiles hand them on
through a table, and a round is one launch. Elsewhere two more launches fill that table beforehand.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cubelet as cb
from cubelet import Array, Const, DType, cube, plane, unit

from ..elementwise import fill
from ..host import layouts
from ..host.plan import Plan
from ..parts.sort import Order
from .grouping import BITS, Cursors
from .rows import DIGIT_BITS, RADIX, Rows, digit_of, index_type, visit_row

MOST_ITEMS = 48  # of a unit
_TILE_BYTES, _LEAST_TILE_BYTES = 64 << 10, 16 << 10
_BATCH = 8  # items that a unit works on at once
_WINDOW = 4  # earlier tiles that it reads at once
_COUNT_UNITS, _COUNT_STEP = 512, 8192  # of a cube that counts, and the numbers that it takes at once
_COUNT_CUBES, _FEW_ROWS = 2, 8  # of those cubes for each multiprocessor, if there are so few rows
_COUNTERS = 16384  # that such a cube has at most

# The low two bits of an entry of the table. They count on from round to round, so the table is cleared only once.
_TAG_BITS = 2
_STALE, _OWN, _RUNNING = range(3)  # from the last round, the tile's own count, and where the next tile's group starts


class Counts(NamedTuple):
    """In a kernel that has a cube for each tile and a unit for each digit."""

    totals: Any  # for each row, of each digit: in this round, or with tickets in each round
    table: Any  # for each tile and digit
    tickets: Any  # for each round, the tiles that have started. With none, the table is filled already.

    def total(self, row: Any, start: Any, number: Any) -> Any:
        """Only a row's first tile needs it, if tiles hand their counts on."""
        if self.tickets is None:
            return self.totals[row, unit.pos]
        return self.table.dtype(0) if start else self.totals[row, number * RADIX + unit.pos]

    def publish(self, tile: Any, number: Any, state: Any, count: Any) -> None:
        if self.tickets is not None:
            cb.atomic.store(self.table, (tile, unit.pos), self.table.dtype(count) << _TAG_BITS | 2 * number + state & 3)

    def before(self, tile: Any, number: Any) -> Any:
        """What the row's earlier tiles add to the start of this unit's group. The first has only a running count."""
        if self.tickets is None:
            return self.table[tile, unit.pos]
        total, state = self.table.dtype(0), cb.u32(_OWN)
        while state != _RUNNING:
            state = cb.u32(_OWN)
            for entry in [cb.atomic.load(self.table, (max(tile - 1 - k, 0), unit.pos)) for k in range(_WINDOW)]:
                if state == _OWN:
                    state = cb.u32(entry) - cb.u32(2 * number) & 3
                    if state != _STALE:
                        total, tile = total + (entry >> _TAG_BITS), tile - 1
        return total


@cb.kernel
def _count(bits: Any, totals: Any, order: Const[Order], number: Any, span: int, copies: Const[int]) -> None:
    """Stores the counts of a span for round `number`, or with none adds those of every round to the row's.

    Copies of the counters keep lanes to different banks of shared memory.
    """
    rounds = order.width // DIGIT_BITS if number is None else 1
    row, part = divmod(cube.pos, layouts.ceil_div(bits.shape[1], span))
    counts = cb.shared(rounds * RADIX * copies, cb.u32)
    for k in cb.unroll(range(unit.pos, len(counts), cube.size), by=1):
        counts[k] = 0
    cube.sync()

    def tally(bits: Any) -> None:
        key = order.key(bits)
        for k in cb.unroll(range(rounds)):
            digit = digit_of(key, (k if number is None else number) * DIGIT_BITS)
            cb.atomic.add(counts, (k * RADIX + cb.i32(digit)) * copies + unit.pos % copies, 1)

    visit_row(bits[row, part * span : (part + 1) * span], tally)
    cube.sync()
    for k in cb.unroll(range(unit.pos, rounds * RADIX, cube.size), by=1):
        count = sum(counts[k * copies + (copy + unit.pos) % copies] for copy in range(copies))
        if number is None:
            cb.atomic.add(totals, (row, k), count)
        else:
            totals[cube.pos, k] = count


@cb.kernel
def _add_up(table: Any, totals: Any) -> None:
    """Turns each tile's counts into those of the tiles before it. A plane takes a digit of a row."""
    row, digit = divmod(cube.pos * plane.count + plane.pos, RADIX)
    tiles, total = len(table) // len(totals), table.dtype(0)
    for first in range(0, tiles, plane.size):
        tile = first + plane.lane
        count = table[row * tiles + tile, digit] if tile < tiles else table.dtype(0)
        earlier = total + plane.exclusive_sum(count)
        if tile < tiles:
            table[row * tiles + tile, digit] = earlier
        total = plane.broadcast(earlier + count, plane.size - 1)
    if plane.lane == 0:
        totals[row, digit] = total


def _exclusive_sums(*counts: Any) -> Any:
    values = cb.Vector(counts)
    sums, earlier = cb.shared(plane.count, cb.vector(values.dtype, len(values))), plane.exclusive_sum(values)
    if plane.lane == plane.size - 1:
        sums[plane.pos] = earlier + values
    cube.sync()
    for k in cb.unroll(range(plane.count - 1)):
        earlier += sums[k] if k < plane.pos else 0
    return earlier


@cb.kernel
def _scatter(
    source: Any,
    target: Any,
    final: Any,
    counts: Any,
    order: Const[Order],
    number: int,
    items: Const[int],
    index: DType,
    reads_indices: bool,
    digit_bits: Any,
) -> None:
    """Round `number`. The tile is read twice, the second time from a cache, which spares registers.

    The last round writes to `final` instead, if there is one, so that its other types need no kernel of their own.
    """
    size, word = items * cube.size, counts.table.dtype
    batch = math.gcd(items, _BATCH if items > 2 * _BATCH else _BATCH // 2)
    grouped, carried = cb.shared(size, source.bits.dtype), None if target.indices is None else cb.shared(size, index)
    cursors, offsets, ticket = Cursors(digit_bits), cb.shared(RADIX, word), cb.shared(1, cb.i32)
    if unit.pos == 0:
        ticket[0] = cube.pos if counts.tickets is None else cb.atomic.add(counts.tickets, number, 1)
    cube.sync()
    row, start = divmod(tile := int(ticket[0]), layouts.ceil_div(source.shape[1], size))
    start, first = start * size, plane.pos * plane.size * items + plane.lane
    count = cb.i32(min(source.shape[1] - start, size))

    def load(matrix: Any, places: Any) -> Any:
        if count == size:
            return [matrix[row, start + place] for place in places]
        return [matrix[row, start + min(place, count - 1)] for place in places]

    def digits_of(numbers: Any, places: Any) -> Any:
        digits = cb.Vector([digit_of(order.key(bits), number * DIGIT_BITS) for bits in numbers])
        if count < size:  # what is not there goes last
            digits = cb.select(cb.Vector(places) < count, digits, cb.u32(RADIX - 1))
        return digits

    stride = math.gcd(items, 2 * batch)
    for begin in cb.unroll(range(0, items, stride), by=1):
        counted = [first + (begin + k) * plane.size for k in range(stride)]
        for digit in digits_of(load(source.bits, counted), counted):
            cursors.count(digit)
    cube.sync()
    own = cursors.total()
    if start:
        counts.publish(tile, number, _OWN, own)
    base, lowest = _exclusive_sums(counts.total(row, start, number), own)
    if not start:
        counts.publish(tile, number, _RUNNING, base + own)
    cursors.start_at(cb.u32(lowest))
    cube.sync()

    for begin in cb.unroll(range(0, items, batch), by=1):
        places = [first + (begin + k) * plane.size for k in range(batch)]
        numbers, origins = load(source.bits, places), [index(start + place) for place in places]
        if source.indices is not None and reads_indices:
            origins = load(source.indices, places)
        for k, digit in enumerate(digits_of(numbers, places)):
            grouped[slot := cursors.take(digit, k)] = numbers[k]
            if carried is not None:
                carried[slot] = origins[k]
    if start:
        base += counts.before(tile, number)
        counts.publish(tile, number, _RUNNING, base + own)
    offsets[unit.pos] = base - lowest
    cube.sync()

    def write_to(target: Any) -> None:
        def write(slot: Any) -> None:
            place = offsets[digit_of(order.key(grouped[slot]), number * DIGIT_BITS)] + word(slot)
            target.store((row,), place, grouped[slot], None if carried is None else carried[slot])

        whole = count // (batch * cube.size) * batch
        for begin in cb.unroll(range(0, whole, batch), by=1):
            for k in cb.unroll(range(batch)):
                write((begin + k) * cube.size + unit.pos)
        for slot in cb.unroll(range(whole * cube.size + unit.pos, count, cube.size), by=1):
            write(slot)

    if final is not None and number == order.width // DIGIT_BITS - 1:
        write_to(final)
    else:
        write_to(target)


def _items(plan: Plan, x: Array, size: int) -> int:
    """Of so many bytes each. Large tiles are quicker, if they fill the device and the rows' last ones are not empty."""
    most = min(min(_TILE_BYTES, plan.target.max_shared // 2) // (size * RADIX), MOST_ITEMS)
    most = plan.choose("items", [most, max(most * 2 // 3, 1)])
    if x.size < 4 * plan.device.multiprocessors * most * RADIX:
        most = min(most, max(_LEAST_TILE_BYTES // (size * RADIX), _BATCH), 2 * _BATCH)
    if most < _BATCH:
        return most
    tiles = layouts.ceil_div(x.shape[1], most // _BATCH * _BATCH * RADIX)
    return layouts.ceil_div(x.shape[1], tiles * _BATCH * RADIX) * _BATCH


def _count_every_round(plan: Plan, x: Array, tiles: int, word: DType, order: Order) -> Counts:
    (rows, length), rounds = x.shape, order.width // DIGIT_BITS
    fill(plan, zeros := plan.scratch([(tiles + rows * rounds + 1) * RADIX], word), 0)
    table = layouts.view(zeros, (tiles, RADIX), None)
    totals = layouts.view(zeros, (rows, rounds * RADIX), None, table.nbytes)
    spans = max(_COUNT_CUBES * plan.device.multiprocessors // rows, 1)
    spans *= 1 if rows < _FEW_ROWS else _FEW_ROWS  # or else some multiprocessors would have twice the work of others
    span = min(layouts.ceil_div(length, spans * _COUNT_STEP) * _COUNT_STEP, 1 << 30)
    counters = min(_COUNTERS, layouts.power_of_two(plan.target.max_shared // 8))
    copies = min(counters // totals.shape[1], plan.target.plane_size) if span >= 4 * counters else 1
    plan.launch(
        _count, cb.grid(rows * layouts.ceil_div(length, span), _COUNT_UNITS), x, totals, order, None, span, copies
    )
    return Counts(totals, table, layouts.view(zeros, [rounds], None, table.nbytes + totals.nbytes))


def launch_rounds(plan: Plan, stages: Sequence[Rows], order: Order) -> None:
    (x, given), (rows, length) = stages[0], stages[0].shape
    index = index_type(length) if given is None else given.dtype
    items = _items(plan, x, x.dtype.size + (0 if stages[1].indices is None else index.size))
    tiles = rows * layouts.ceil_div(length, size := items * RADIX)
    word, shape = cb.u32 if length + size < 1 << 32 - _TAG_BITS else cb.u64, cb.grid(tiles, RADIX)
    if "forward_progress" in plan.target.features:
        counts = _count_every_round(plan, x, tiles, word, order)
    else:
        counts = Counts(plan.scratch((rows, RADIX), word), plan.scratch((tiles, RADIX), word), None)
    # Where a round has no use for an array, it gets another round's, and so shares that round's kernel.
    final = stages[-1] if len(stages) > 3 and stages[-1].indices is not None else None
    for number, (source, target) in enumerate(itertools.pairwise(stages)):
        if counts.tickets is None:
            plan.launch(_count, shape, source.bits, counts.table, order, number, size, 1)
            plan.launch(_add_up, cb.grid(rows * plan.target.plane_size, RADIX), counts.table, counts.totals)
        reads_indices = source.indices is not None
        if not reads_indices and len(stages) > 3:
            source = Rows(source.bits, stages[2].indices)
        target = stages[-3] if target is final else target
        plan.launch(_scatter, shape, source, target, final, counts, order, number, items, index, reads_indices, BITS)
