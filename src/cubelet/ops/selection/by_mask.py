"""`compact` and `nonzero`.

The result's length has to be known before it is allocated. So one pass packs the mask into bits and counts them in
each tile, a running sum of the counts places the tiles, and the second pass reads the bits in place of the mask.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import cubelet as cb
from cubelet import Array, Const, Tensor, cube, unit

from ...lang.indexing import unflatten
from ..elementwise import copy, copy_into, map_into, one_for_each
from ..host import layouts
from ..host.layouts import as_bits
from ..host.operation import operation
from ..host.plan import Plan
from ..parts.reduce import cube_reduce
from ..parts.scan import cube_scan
from ..parts.values import store_each
from ..scans import running_sum_into

_UNITS = 256  # each with a word of the mask's bits
_WORD = 32
_TILE = _UNITS * _WORD
_GROUP = 8  # tiles whose counts are one vector
PLACING_UNITS = 1024
_RUN, MANY_TILES = 4, 256  # elements in a vector, and the tiles that are worth a kernel for those
_BATCH = 16  # elements that a unit loads before it stores any


def _at(x: Any, number: Any) -> Any:
    return x[unflatten(number, x.shape)]


def _byte(mask: Any, number: Any) -> Any:
    """Of eight flags, all of which are there."""
    return cb.u32(sum(cb.u32(_at(mask, 8 * number + k) != 0) << k for k in range(8)))


def _last_byte(mask: Any, number: Any) -> Any:
    byte = cb.u32(0)
    for k in cb.unroll(range(min(8, mask.size - 8 * number)), by=1):
        byte |= cb.u32(_at(mask, 8 * number + k) != 0) << k
    return byte


@cb.kernel
def _pack(mask: Any, bits: Any, counts: Any) -> None:
    numbers = [(cube.pos * 4 + k) * _UNITS + unit.pos for k in range(4)]
    if mask.ndim == 1 and (cube.pos + 1) * _TILE <= mask.size:
        found = [_byte(mask, number) for number in numbers]
    else:
        found = [_last_byte(mask, number) for number in numbers]
    for number, byte in zip(numbers, found, strict=True):
        bits.view(cb.u8)[number] = byte
    count = cube_reduce(cb.u32(sum(map(cb.count_ones, found))), operator.add)
    if unit.pos == 0:
        counts[cube.pos] = count
    elif cube.pos == cube.count - 1 and cube.pos + unit.pos < len(counts):  # the last group is read whole
        counts[cube.pos + unit.pos] = 0


@cb.kernel
def _pack_on_cpu(mask: Any, bits: Any, counts: Any) -> None:
    tile, count = cube.pos, 0
    whole = min((tile + 1) * _TILE, mask.size) // 8
    for number in range(tile * _TILE // 8, whole):
        bits.view(cb.u8)[number] = _byte(mask, number)
    for number in range(whole, (tile + 1) * _TILE // 8):
        bits.view(cb.u8)[number] = _last_byte(mask, number)
    for word in bits[tile * _UNITS : (tile + 1) * _UNITS]:
        count += cb.count_ones(word)
    counts[tile] = count
    if tile == cube.count - 1:
        counts[tile + 1 :] = 0


@cb.kernel
def _place_groups(counts: Any, tiles: int, starts: Any, total: Any) -> None:
    """There are so few groups that one cube is quicker than a scan with a board."""
    earlier = 0
    for first in range(0, len(starts), cube.size):
        group = first + unit.pos
        count = _within_group(counts, min(group, len(starts) - 1), tiles - group * _GROUP)
        _, before, more = cube_scan(count, operator.add, cb.u32(0))
        if group < len(starts):
            starts[group] = earlier + int(before)
        earlier += int(more)
    if unit.pos == 0:
        total[0] = earlier


def _within_group(counts: Any, group: Any, tiles: Any) -> Any:
    """The count over its first so many tiles."""
    members = counts.view(cb.vector(counts.dtype, _GROUP))[group]
    return sum(cb.u32(count if k < tiles else 0) for k, count in enumerate(members))


def _start_of(tile: Any, counts: Any, starts: Any) -> Any:
    return starts[tile // _GROUP] + int(_within_group(counts, tile // _GROUP, tile % _GROUP))


def _wanted(source: Any, number: Any) -> Any:
    """An array's element, or the index in a shape."""
    return unflatten(number, source) if isinstance(source, tuple) else (_at(source, number),)


def _gather_in_vectors(tile: Any, words: Any, out: Any, first: Any) -> None:
    """What is kept closes up in shared memory, and leaves in aligned vectors."""
    lanes, skip = cb.vector(out.dtype, _RUN), first % _RUN
    kept, found = cb.shared(_TILE + _RUN, out.dtype), []
    for number in [k + unit.pos for k in range(0, _TILE // _RUN, _UNITS)]:
        (word, before), shift = words[number * _RUN // _WORD], unit.pos * _RUN % _WORD
        flags, earlier = word >> shift & (1 << _RUN) - 1, cb.count_ones(word & (cb.u32(1) << shift) - 1)
        found.append((flags, skip + int(before) + earlier, tile.view(lanes)[number if flags else 0]))
    for flags, place, items in found:
        for k, item in enumerate(items):
            if flags >> k & 1:
                kept[place], place = item, place + 1
    cube.sync()
    end, out = skip + int(words[-1][1]) + cb.count_ones(words[-1][0]), out[first // _RUN * _RUN :]
    for number in cb.unroll(range(1 + unit.pos, end // _RUN, _UNITS), by=1):
        for k, item in enumerate(kept.view(lanes)[number]):
            out[number * _RUN + k] = item
    place = unit.pos if unit.pos < _RUN else max(end // _RUN, 1) * _RUN + unit.pos - _RUN
    if unit.pos < 2 * _RUN and skip <= place < end:  # the first vector, and any part of one at the end
        out[place] = kept[place]


@cb.kernel
def _gather(source: Any, bits: Any, counts: Any, starts: Any, outs: Any, in_vectors: Const[bool]) -> None:
    words, word = cb.shared(_UNITS, cb.vector(cb.u32, 2)), bits[cube.pos * _UNITS + unit.pos]
    first, origin = _start_of(cube.pos, counts, starts), cube.pos * _TILE
    words[unit.pos] = word, cube_scan(cb.u32(cb.count_ones(word)), operator.add, cb.u32(0)).exclusive
    cube.sync()
    if in_vectors:
        return _gather_in_vectors(source[origin : origin + _TILE], words, outs[0], first)
    outs, bit = [out[first:] for out in outs], cb.u32(1) << unit.pos % _WORD

    def place_of(number: Any) -> Any:
        """Whether that element of the tile is kept, and where it goes."""
        word, before = words[number // _WORD]
        return word & bit != 0, before + cb.u32(cb.count_ones(word & bit - 1))

    if not isinstance(source, Tensor) or source.ndim > 1:  # divisions, which only the kept elements are worth
        for number in cb.unroll(range(unit.pos, _TILE, _UNITS), by=2):
            is_kept, place = place_of(number)
            if is_kept:
                store_each(outs, place, _wanted(source, origin + number))
        return
    for start in cb.unroll(range(unit.pos, _TILE, _UNITS * _BATCH), by=1):
        found = []
        for number in [start + k * _UNITS for k in range(_BATCH)]:
            is_kept, place = place_of(number)
            found.append((is_kept, place, source[origin + (number if is_kept else 0)]))
        for is_kept, place, value in found:
            if is_kept:
                outs[0][place] = value


@cb.kernel
def _gather_on_cpu(source: Any, bits: Any, counts: Any, starts: Any, outs: Any) -> None:
    tile, words = cube.pos, bits.view(cb.u64)
    place = _start_of(tile, counts, starts)
    for k in range(tile * _TILE // 64, (tile + 1) * _TILE // 64):
        word = words[k]
        if word == cb.u64.max:
            for j in range(64):
                store_each(outs, place + j, _wanted(source, 64 * k + j))
            word, place = cb.u64(0), place + 64
        while word:
            store_each(outs, place, _wanted(source, 64 * k + cb.trailing_zeros(word)))
            word, place = word & word - 1, place + 1


def _flat(x: Array) -> Array:
    """In C's order, with as few axes as can be."""
    return layouts.merged([x], range(x.ndim))[0][0]


def _has_runs(plan: Plan, x: Any) -> bool:
    """Whether it is a row of aligned vectors, of which shared memory holds several tiles."""
    is_row = isinstance(x, Array) and x.strides == (x.dtype.size,) and cb.widest(x) >= _RUN
    return is_row and 4 * _TILE * x.dtype.size <= plan.target.max_shared


def _select(plan: Plan, mask: Array, source: Array | tuple[int, ...], types: Sequence[cb.DType]) -> list[Array]:
    tiles = layouts.ceil_div(mask.size, _TILE)
    bits, starts = plan.scratch([tiles * _UNITS], cb.u32), plan.scratch([layouts.ceil_div(tiles, _GROUP)], cb.i64)
    counts, total = plan.scratch([starts.size * _GROUP], cb.u16), plan.mailbox(1, cb.i64)
    shape = cb.grid(tiles, 1 if plan.on_cpu else _UNITS)
    plan.launch(_pack_on_cpu if plan.on_cpu else _pack, shape, _flat(mask), bits, counts)
    plan.launch(_place_groups, cb.grid(1, PLACING_UNITS), counts, tiles, starts, total)
    results = [plan.counted(total, [mask.size], type) for type in types]
    args = source, bits, counts, starts, tuple(map(as_bits, results))
    if plan.on_cpu:
        plan.launch(_gather_on_cpu, shape, *args)
    else:
        plan.launch(_gather, shape, *args, tiles >= MANY_TILES and _has_runs(plan, source))
    return results


@cb.kernel
def _gather_rows(x: Any, ends: Any, out: Any) -> None:
    i, *rest = cb.indices()
    if (end := ends[i]) > (ends[i - 1] if i else 0):
        out[end - 1, *rest] = x[*unflatten(i, x.shape[: x.ndim - len(rest)]), *rest]


def _select_rows(plan: Plan, x: Array, mask: Array) -> Array:
    ends, count = plan.scratch([mask.size], cb.i32 if mask.size < 2**31 else cb.i64), plan.mailbox(1, cb.i64)
    map_into(plan, bool, [mask], [layouts.view(ends, mask.shape, None)])
    running_sum_into(plan, ends, ends)
    copy_into(plan, layouts.sliced(ends, 0, mask.size - 1, mask.size), count)
    result = plan.counted(count, [mask.size, *x.shape[mask.ndim :]], x.dtype)
    out = layouts.view(result, x.shape, None)
    (x, out), (outer, _) = layouts.merged([as_bits(x), as_bits(out)], range(mask.ndim), range(mask.ndim, x.ndim))
    out = layouts.view(out, [mask.size, *out.shape[outer:]], None)
    plan.launch(_gather_rows, cb.over(out.shape), x, ends, out)
    return result


@operation
def _compact(plan: Plan, x: Any, mask: Any) -> Array:
    if plan.array("mask", mask).shape != plan.array("x", x).shape[: mask.ndim]:
        raise IndexError(f"`mask` has the shape {mask.shape}, which is not how that of `x`, {x.shape}, begins")
    if not mask.size:
        return plan.result([0, *x.shape[mask.ndim :]], x.dtype, None)
    if x.ndim > mask.ndim:
        return _select_rows(plan, x, mask)
    return _select(plan, mask, _flat(as_bits(x)), [x.dtype])[0]


def compact(x: Any, mask: Any, *, out: Any = None) -> Any:
    """NumPy's `x[mask]`: the elements, or the rows, at which the mask is not zero. It waits for their number."""
    return _compact(x, mask) if out is None else copy(_compact(x, mask), out=out)


@operation
def _nonzero(plan: Plan, x: Any) -> tuple[Array, ...]:
    if not plan.array("x", x).ndim:
        raise ValueError("`x` has no axes, so its element has no index")
    if not x.size:
        return tuple(plan.result([0], cb.i64, None) for _ in x.shape)
    return tuple(_select(plan, x, x.shape, [cb.i64] * x.ndim))


def nonzero(x: Any, *, out: Any = None) -> Any:
    """The indices of the elements that are not zero, as an array for each axis. It waits for their number."""
    found = _nonzero(x)
    if out is None:
        return found
    return tuple(copy(each, out=to) for each, to in zip(found, one_for_each("out", out, len(found), True), strict=True))
