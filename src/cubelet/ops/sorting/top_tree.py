"""The least keys of long rows on a GPU, with about one read of the data, whatever it holds.

The least k keys lie in the k blocks whose own least keys come first, ties going by place. So a launch finds the least
of each block, maybe others do the same to those, and then a cube goes down this tree and keeps k places at each level.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import cubelet as cb
from cubelet import Array, Const, cube, plane, unit

from ...lang.indexing import unflatten
from ...lang.memory import WIDEST_ACCESS
from ..host import layouts
from ..host.plan import Plan
from ..parts.reduce import cube_reduce, wider
from ..parts.sort import Order
from .rows import DIGIT_BITS, RADIX, Rows
from .top_many import find_digit

FANS = (32, 64, 128)  # the lengths of a block
MOST_BYTES = 64 << 10  # of the keys that a cube holds in its registers
_LEVEL_COST = 4096  # what one more level costs, in keys held
_ITEMS, _LEAST_UNITS = 16, 128
_LOADS, _BLOCK_UNITS = 8, 256  # of a unit that looks through blocks, and how many such units a cube has


class Tree(NamedTuple):
    levels: int  # above the data
    fan: int
    room: int  # for the keys of one level, in a cube


def _teams(fan: int, width: int) -> tuple[int, int]:
    """The lanes that share a block, and how many blocks they take. Vectors need fewer loads under way."""
    return FANS[0] // width, max(_LOADS * FANS[0] // fan // min(width, 2), 1)


@cb.kernel
def _least_of_blocks(bits: Any, least: Any, order: Const[Order], fan: Const[int], width: Const[int]) -> None:
    """A team of lanes reads a block, as vectors of that `width`."""
    team, depth = _teams(fan, width)
    teams, count = cube.size // team, least.shape[1]
    row, first = divmod(cube.pos, -(-count // (teams * depth)))
    vectors = bits[row].view(cb.vector(bits.dtype, width))
    blocks = [(first * depth + k) * teams + unit.pos // team for k in range(depth)]
    steps = [unit.pos % team + k for k in range(0, fan // width, team)]
    loaded = [[vectors[min(block * (fan // width) + step, len(vectors) - 1)] for step in steps] for block in blocks]
    for block, parts in zip(blocks, loaded, strict=True):
        key = min([order.key(number) for part in parts for number in part])
        if team == plane.size:
            key = plane.min(key)
        for step in cb.unroll([1 << k for k in range(team.bit_length() - 1) if team < plane.size]):
            key = min(key, plane.shuffle_xor(key, step))
        if unit.pos % team == 0 and block < count:
            least[row, block] = key


def _limit(values: Any, low: Any, high: Any, need: Any, counts: Any) -> Any:
    """A limit with `need` of the cube's values from `low` up to it, and 0.

    If there is none, it is the value at which they tie, and how many of those are needed. `counts` are left at 0.
    """
    word, is_open = low.dtype, True
    state = cb.shared(4, word)
    while is_open:
        shift = max(word.bits - DIGIT_BITS - cb.leading_zeros(high - low), 0) & word.bits - 1
        for value in values:
            if value - low <= high - low:
                cb.atomic.add(counts, cb.u32(value - low >> shift), 1)
        cube.sync()
        if plane.pos == 0:
            digit, need, count = find_digit(counts, need)
            low += word(digit) << shift
            high = low + min(high - low, (word(1) << shift) - 1)
            if plane.lane == 0:
                state[:] = low, high, need if need < count else 0, need < count and shift > 0
            plane.sync()
            for digit in range(plane.lane, RADIX, plane.size):
                counts[digit] = 0
        cube.sync()
        low, high, need, is_open = state[0], state[1], cb.u32(state[2]), state[3] != 0
    return high, need


@cb.kernel
def _descend(
    x: Any, tree: Any, result: Any, order: Const[Order], levels: int, fan: Const[int], items: Const[int], index: Any
) -> None:
    """The cube has at least k units, so the greatest of their least keys is a first bound on what is wanted."""
    row, length, k = unflatten(cube.pos, x.shape[:-1]), x.shape[-1], result.shape[-1]
    best, chosen = cb.shared(cube.size, order.word), cb.shared(cube.size, index)
    counts, filled = cb.shared(RADIX, cb.u32), cb.shared(1, cb.u32)
    for digit in range(unit.pos, RADIX, cube.size):
        counts[digit] = 0
    worst, nowhere, start = order.word(order.word.max), index(index.max), 0
    low, high, slots = worst, worst, [unit.pos + j * cube.size for j in range(items)]
    places = tuple(map(index, slots))
    for level in cb.unroll(range(0 if tree is None else levels, -1, -1), by=1):
        last = index(length - 1 >> level * (fan.bit_length() - 1))
        if tree is not None and level:
            keys = [tree[cube.pos, start + int(min(place, last))] for place in places]
        else:
            keys = [order.key(bits) for bits in [x[(*row, min(place, last))] for place in places]]
        keys = [key if place <= last else worst for key, place in zip(keys, places, strict=True)]
        if unit.pos == 0:
            filled[0] = 0
        if level == levels:
            low, high = cube_reduce((min(keys), min(keys)), wider)
        high, ties = _limit(keys, low, high, cb.u32(k), counts)
        latest = last
        if ties:
            tied = [place if key == high else nowhere for key, place in zip(keys, places, strict=True)]
            latest, _ = _limit(tied, index(0), last, ties, counts)
        kept = [(key < high) | (key == high) & (place <= latest) for key, place in zip(keys, places, strict=True)]
        if count := sum(map(cb.u32, kept)):
            slot = cb.atomic.add(filled, 0, count)
            for key, place, is_kept in zip(keys, places, kept, strict=True):
                if is_kept:
                    best[slot], chosen[slot], slot = key, place, slot + 1
        cube.sync()
        if tree is not None and level:
            start += int(last) + 1
            places = tuple(chosen[j // fan] * fan + index(j % fan) if j // fan < k else nowhere for j in slots)
    if unit.pos < k:
        key, place = best[unit.pos], chosen[unit.pos]
        rank = sum(cb.u32((best[j] < key) | (best[j] == key) & (chosen[j] < place)) for j in range(k))
        result.store(row, rank, x[(*row, place)], place)


def _units(plan: Plan, room: int, rows: int, k: int) -> int:
    """With few rows, more units each hold less."""
    items = _ITEMS if rows > plan.device.multiprocessors else _ITEMS // 4
    return min(max(room // items, _LEAST_UNITS, layouts.power_of_two(k)), plan.target.max_units)


def choose(plan: Plan, x: Array, k: int) -> Tree | None:
    """The cheapest tree, unless k is so great that another way is better."""
    length, most = x.shape[-1], MOST_BYTES // max(x.dtype.size, 4)
    if k * k > 16 * length or length < 8 * max(k, _LEAST_UNITS) or k > plan.target.max_units:
        return None
    trees = [
        Tree(levels, fan, layouts.power_of_two(max(top, k * fan * (levels > 0))))
        for fan, levels in itertools.product(FANS, range(length.bit_length() // 5 + 1))
        if (top := layouts.ceil_div(length, fan**levels)) >= k
    ]
    return min(
        (tree for tree in trees if tree.room <= most),
        key=lambda tree: (tree.levels + 1) * (tree.room + _LEVEL_COST),
        default=None,
    )


def _build(plan: Plan, x: Array, order: Order, tree: Tree) -> Array:
    """The levels one after another, from the top."""
    counts = [layouts.ceil_div(x.shape[1], tree.fan**level) for level in range(tree.levels, 0, -1)]
    nodes, size = plan.scratch((len(x), sum(counts)), order.word), x.dtype.size
    width = math.gcd(WIDEST_ACCESS, x.pointer, x.strides[0], x.shape[1] * size) // size
    for start, stop in reversed(list(itertools.pairwise(itertools.accumulate(counts, initial=0)))):
        least, (team, depth) = layouts.sliced(nodes, 1, start, stop), _teams(tree.fan, width)
        shape = cb.grid(len(x) * layouts.ceil_div(stop - start, _BLOCK_UNITS // team * depth), _BLOCK_UNITS)
        plan.launch(_least_of_blocks, shape, x, least, order, tree.fan, width)
        x, order, width = least, Order(order.word, False), 1
    return nodes


def launch(plan: Plan, x: Array, result: Rows, order: Order, tree: Tree) -> None:
    """If the tree has levels, `x` is a matrix with contiguous rows."""
    rows, nodes = layouts.count_rows(x), _build(plan, x, order, tree) if tree.levels else None
    units, index = _units(plan, tree.room, rows, result.shape[-1]), cb.u32 if x.shape[-1] < 1 << 31 else cb.u64
    items = max(tree.room // units, 1)
    plan.launch(_descend, cb.grid(rows, units), x, nodes, result, order, tree.levels, tree.fan, items, index)
