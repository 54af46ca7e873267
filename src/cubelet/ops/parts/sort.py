"""The order of numbers as unsigned keys, and a stable sort of what a cube holds."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import cubelet as cb
from cubelet import DType, cube, plane, unit

from ...ir.types import signed, unsigned
from ..host.layouts import power_of_two
from .reduce import cube_reduce, wider
from .values import Slots

_TRIES = 4  # at swapping neighbours, beyond one for each bit of a place


class Order(NamedTuple):
    """NumPy's order, or its reverse. The zeros are equal, and so are all NaNs, which are greatest."""

    dtype: DType
    descending: Any

    @property
    def width(self) -> int:
        """Of a key, in bits."""
        return 8 * self.dtype.size

    @property
    def word(self) -> Any:
        """The type that holds a key."""
        return unsigned(max(self.width, 32))

    def key(self, bits: Any) -> Any:
        """For the number with these bits. Keys ascend."""
        type, word = self.dtype, self.word
        bits, middle, flip = word(bits), 1 << self.width - 1, word((1 << self.width) - 1 if self.descending else 0)
        if not type.is_float or type.min > 0:
            return bits ^ flip ^ word(middle if type.kind == "i" else 0)
        size = bits & (1 << type.width - 1) - 1
        sign = word(signed(word.bits)(bits << word.bits - type.width) >> word.bits - 1)
        sign ^= word(-1 if self.descending else 0)
        return flip ^ word(2 * middle - 1) if size > _greatest_size(type) else size * (sign | 1) + word(middle)

    def bits(self, key: Any) -> Any:
        """Of the number with this key, unless that is -0.0 or NaN."""
        type, middle = self.dtype, self.word(1 << self.width - 1)
        if not type.is_float or type.min > 0:
            return self.key(key)
        size, is_negative = max(key, middle) - min(key, middle), key > middle if self.descending else key < middle
        return size | self.word(1 << type.width - 1 if is_negative else 0)


def _greatest_size(type: DType) -> int:
    """The bits of infinity, if the type has it, and otherwise of its greatest number."""
    greatest = type.to_bits(float(type.max))
    return type.to_bits(math.inf) if type.to_bits(math.inf) > greatest else greatest


def _comparisons(count: int) -> list[tuple[int, int]]:
    """The pairs to put in order, one after another, to sort so many items: Batcher's merges of odds and evens."""

    def merge(items: range) -> list[tuple[int, int]]:
        if len(items) == 2:
            return [(items[0], items[1])]
        return [*merge(items[::2]), *merge(items[1::2]), *zip(items[1:-1:2], items[2::2], strict=True)]

    def sort(items: range) -> list[tuple[int, int]]:
        half = len(items) // 2
        return [*sort(items[:half]), *sort(items[half:]), *merge(items)] if half else []

    return [(low, high) for low, high in sort(range(power_of_two(count))) if high < count]


def _halvings(count: int) -> list[tuple[int, int]]:
    """The pairs that sort items which rise and then fall."""
    steps = [count >> k for k in range(1, count.bit_length())]
    return [(low, low + step) for step in steps for low in range(count) if not low & step]


def _in_order(words: Any, pairs: Any) -> Any:
    words = list(words)
    for low, high in cb.unroll(pairs):
        words[low], words[high] = min(words[low], words[high]), max(words[low], words[high])
    return cb.Vector(words)


def _sort_words(words: Any, team: int) -> Any:
    """A bitonic sort over each run of `team` units: a power of two that divides the cube, or else the whole cube.

    Each unit has a vector, whose width is a power of two, and gets neighbours in the result.
    """
    mailbox = cb.shared((len(words), cube.size), words.dtype) if team > plane.size else None

    def exchange(words: Any, sent: Any, apart: Any) -> Any:
        partner = cb.u32(unit.pos) ^ apart
        if mailbox is None or apart < plane.size:
            got = plane.shuffle_xor(sent, apart)
        else:
            for k in cb.unroll(range(len(words))):
                mailbox[k, unit.pos] = sent[k]
            cube.sync()
            got = cb.Vector([mailbox[k, min(partner, cube.size - 1)] for k in range(len(words))])
            cube.sync()
        if team & team - 1:
            got = got if partner < team else words
        return cb.select(unit.pos < partner, min(words, got), max(words, got))

    words, run = _in_order(words, _comparisons(len(words))), cb.u32(1)  # of units whose words are in order
    for _ in cb.unroll(range((team - 1).bit_length()), by=1):
        words = exchange(words, cb.Vector(list(words)[::-1]), 2 * run - 1)
        apart, run = run >> 1, 2 * run
        while apart:
            words, apart = exchange(words, words, apart), apart >> 1
        words = _in_order(words, _halvings(len(words)))
    return words


class TeamSort:
    """A stable argsort for each team of units, of `key_at(place)` for the first `count` of `items * team` places.

    A comparison of 32-bit words is one instruction. So a word is a place under a digit: as many of the key's bits as
    fit. Each team's result is its row of `places`, in shared memory.
    """

    def __init__(self, key_at: Any, count: Any, items: int, team: int) -> None:
        self.key_at, self.count, self.team, teams = key_at, count, team, cube.size // team
        self.place_bits = (items * team - 1).bit_length()
        self.digit_bits = 32 - self.place_bits
        self.blocks = cb.shared((teams, team + (teams > 1)), cb.vector(cb.u16, items))
        self.places, self.mine, self.rank = self.blocks.view(cb.u16), unit.pos // team, unit.pos % team
        self.starts = cb.u32(cb.Vector([k * team + self.rank for k in range(items)]))

    def _by_digit(self, low: Any, shift: Any, is_first: Any) -> Any:
        """This unit's places, after a sort by a digit of how far each key is above `low`."""

        def where(ranks: Any) -> Any:
            return ranks if is_first else cb.Vector([cb.u32(self.places[self.mine, at]) for at in ranks])

        digits = cb.u32(cb.Vector([self.key_at(place) - low for place in where(self.starts)]) >> shift)
        digits = cb.select(self.starts < cb.u32(self.count), digits, cb.u32(cb.u32.max))
        return where(_sort_words(digits << self.place_bits | self.starts, self.team) & (1 << self.place_bits) - 1)

    def _keep(self, places: Any) -> None:
        cube.sync()
        self.blocks[self.mine, self.rank] = places
        cube.sync()

    def by_every_digit(self, order: Order) -> None:
        for shift in cb.unroll(range(0, order.width, self.digit_bits), by=1):
            self._keep(self._by_digit(order.word(0), shift, shift == 0))

    def by_leading_digit(self, order: Order) -> None:
        """That usually leaves only a few neighbours to swap. If it does not, every digit follows, from the lowest."""
        word, tries = order.word, self.place_bits + _TRIES
        keys = [self.key_at(min(place, cb.u32(self.count - 1))) for place in self.starts]
        low, high = cube_reduce((min(keys), max(keys)), wider)
        width, swapped = cb.shared(1, cb.u32), cb.shared(tries, cb.u32)
        if unit.pos < tries:
            swapped[unit.pos] = 0
        if unit.pos == 0:
            width[0] = word.bits - cb.leading_zeros(high - low)
        cube.sync()
        shift, is_first, is_sorted = max(int(width[0]) - self.digit_bits, 0), True, False
        while not is_sorted:
            places = self._by_digit(low, shift & word.bits - 1, is_first)
            if is_first and shift:
                places, is_sorted = self._swap_neighbours(places, swapped, word(word.max))
                shift = 0
            else:
                shift += self.digit_bits
                is_sorted = shift >= width[0]
            self._keep(places)
            is_first = False

    def _swap_neighbours(self, places: Any, swapped: Any, last: Any) -> Any:
        """Until none are out of order, or each of the flags has been used. A unit has an even number of places."""
        pairs = [(self.key_at(place) if place < cb.u32(self.count) else last, place) for place in places]
        ends, is_sorted, number = Slots((2, cube.size), pairs[0]), False, 0
        while not is_sorted and number < len(swapped):
            ends[0, unit.pos], ends[1, unit.pos] = pairs[0], pairs[-1]
            cube.sync()
            before = ends[1, unit.pos - 1] if self.rank > 0 else pairs[0]
            after = ends[0, unit.pos + 1] if self.rank < self.team - 1 else pairs[-1]
            line, any_swap = [before, *pairs, after], False
            for k in cb.unroll([*range(0, len(line), 2), *range(1, len(line) - 1, 2)]):
                swap = line[k][0] > line[k + 1][0]
                line[k], line[k + 1] = (line[k + 1], line[k]) if swap else (line[k], line[k + 1])
                any_swap |= swap
            if any_swap:
                cb.atomic.store(swapped, number, 1, scope="cube")
            cube.sync()
            pairs, is_sorted, number = line[1:-1], not swapped[number], number + 1
        return cb.Vector([place for _, place in pairs]), is_sorted


def cube_sort(keys: Any, values: Any = None, *, descending: Any = False) -> Any:
    """A stable sort of the keys of the cube's units, in NumPy's order. Every unit has to call it.

    Each gives a number, or a vector or tuple of them, and gets as many back: the first unit the first, and so on.
    With a value for each key, it gives `(keys, values)`. A value is a number, a vector or a tuple of such.
    """
    if not isinstance(keys, tuple | list | cb.Vector):
        found = cube_sort((keys,), None if values is None else (values,), descending=descending)
        return found[0] if values is None else (found[0][0], found[1][0])
    order, count = Order(cb.Vector(keys).dtype, descending), len(keys) * cube.size
    if values is not None and len(values) != len(keys):
        raise ValueError(f"`values` must have an item for each of the {len(keys)} keys, not {len(values)}")
    if power_of_two(len(keys)) * cube.size > cb.u16.max + 1:
        raise ValueError(f"`keys` has {len(keys)} items for each of {cube.size} units, which is too many")
    columns = [keys] if values is None else [keys, values]
    stores = [Slots(count, cb.Vector(keys)[0]), *(Slots(count, column[0]) for column in columns[1:])]
    mine = [unit.pos * len(keys) + k for k in range(len(keys))]
    for store, column in zip(stores, columns, strict=True):
        for place, item in zip(mine, column, strict=True):
            store[place] = item
    cube.sync()

    def key_at(place: Any) -> Any:
        key = stores[0][min(place, count - 1)]
        return order.key(key if order.dtype is cb.bool else cb.bitcast(key, unsigned(order.width)))

    sort = TeamSort(key_at, count, power_of_two(len(keys)), cube.size)
    sort.by_every_digit(order)
    results = [
        _like(column, [store[sort.places[0, k]] for k in mine]) for store, column in zip(stores, columns, strict=True)
    ]
    cube.sync()  # so that it can be called in a loop
    return results[0] if values is None else tuple(results)


def _like(model: Any, items: Any) -> Any:
    return cb.Vector(items) if isinstance(model, cb.Vector) else tuple(items)
