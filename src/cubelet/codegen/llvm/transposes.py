"""Shuffles between memory's order, in which each lane has a run of elements, and a vector for each member of the run.

LLVM makes poor code from one wide shuffle, so these go by way of layouts that are about one instruction apart for each
register. A layout lists, for each vector, which elements are in it, numbered as they are in memory.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from ...ir.types import DType
from ...targets.cpu import BLOCK
from .function import Function, Typed, scalar_type

Layout = Sequence[Sequence[int]]


def _block_bytes(f: Function, size: int) -> int:
    """The part of a register within which a shuffle of two registers is cheap."""
    return 64 if ("avx512vbmi" if size == 1 else "avx512bw") in f.features else BLOCK


def _layouts(f: Function, width: int, size: int) -> list[Layout]:
    """From the first step away from memory's order, to a vector for each member."""
    lanes, block = f.lanes, min(f.lanes, _block_bytes(f, size) // size)
    side = math.gcd(width, block)

    def layout(chunk: int) -> Layout:
        """Each block holds `chunk` neighbours from each of some lanes."""
        per_block = block // chunk
        return [
            [
                (first + turn * per_block + k // chunk) * width + member + k % chunk
                for first in range(0, lanes, block)
                for k in range(block)
            ]
            for member in range(0, width, chunk)
            for turn in range(chunk)
        ]

    blocks = [
        [first * width + row * block + k for first in range(0, lanes, block) for k in range(block)]
        for row in range(width)
    ]
    return [blocks, *(layout(side >> step) for step in range(side.bit_length()))]


def _arrange(f: Function, vectors: Sequence[Typed], old: Layout, new: Layout, wanted: set[int]) -> list[Typed]:
    homes = {element: (x, k) for x, elements in zip(vectors, old, strict=True) for k, element in enumerate(elements)}
    type = vectors[0].type

    def build(elements: Sequence[int]) -> Typed:
        picks = [homes[element] if element in wanted else None for element in elements]
        sources = list(dict.fromkeys(pick[0] for pick in picks if pick))
        if not sources:
            return Typed(type, "poison")
        result, held = sources[0], [pick[1] if pick and pick[0] == sources[0] else None for pick in picks]
        for x in sources[1:]:
            mask = [f.lanes + pick[1] if pick and pick[0] == x else k for pick, k in zip(picks, held, strict=True)]
            result, held = shuffle(f, result, x, mask), [None if k is None else n for n, k in enumerate(mask)]
        is_in_place = all(k in (None, n) for n, k in enumerate(held))
        return result if is_in_place else shuffle(f, result, Typed(type, "poison"), held)

    return [build(elements) for elements in new]


def shuffle(f: Function, a: Typed, b: Typed, mask: Sequence[int | None]) -> Typed:
    picks = ", ".join(f"i32 {'poison' if k is None else k}" for k in mask)
    return f.emit(f"<{len(mask)} x {f.element(a.type)}>", f"shufflevector {a}, {b}, <{len(mask)} x i32> <{picks}>")


def joined(f: Function, parts: Sequence[Typed]) -> Typed:
    """One vector of all the parts, whose count is a power of 2."""
    if len(parts) == 1:
        return parts[0]
    a, b = joined(f, parts[: len(parts) // 2]), joined(f, parts[len(parts) // 2 :])
    return shuffle(f, a, b, range(2 * int(a.type[1:].split()[0])))


def _through(f: Function, vectors: Sequence[Typed], layouts: Sequence[Layout], wanted: set[int]) -> list[Typed]:
    for old, new in itertools.pairwise(layouts):
        vectors = _arrange(f, vectors, old, new, wanted)
    return list(vectors)


def _pieces(f: Function, starts: Iterable[int]) -> Layout:
    return [range(start, start + f.lanes) for start in starts]


def is_one_instruction(f: Function, width: int) -> bool:
    """Whether the chip loads and stores such runs itself. LLVM knows them by one wide access and its shuffles."""
    return "neon" in f.features and width in (3, 4) and f.lanes >= 8


def read_members(f: Function, address: Typed, type: DType, width: int, count: int) -> list[Typed]:
    """The first `count` members of runs that are `width` apart. It reads nothing past the last."""
    element, length = scalar_type(type), width * (f.lanes - 1) + count
    if count == width and is_one_instruction(f, width):
        whole = f.read(f"<{length} x {element}>", address)
        return [f.permute(whole, range(k, length, width)) for k in range(count)]
    starts = [min(start, length - f.lanes) for start in range(0, length, f.lanes)]
    pieces = [f.read(f.vector_type(element), f.after(address, element, start)) for start in starts]
    wanted = {lane * width + k for lane in range(f.lanes) for k in range(count)}
    return _through(f, pieces, [_pieces(f, starts), *_layouts(f, width, type.size)], wanted)[:count]


def fills_blocks(f: Function, count: int, size: int) -> bool:
    return count * size % BLOCK == 0 and f.lanes * size >= BLOCK


def read_far_members(f: Function, address: Typed, type: DType, step: int, count: int) -> list[Typed]:
    """The members of runs that fill whole blocks, however far apart. It transposes squares of one block a side."""
    element, side = scalar_type(type), BLOCK // type.size

    def read(starts: range) -> Typed:
        return joined(f, [f.read(f"<{side} x {element}>", f.after(address, element, start)) for start in starts])

    def interleave(a: Typed, b: Typed, half: int) -> Typed:
        return shuffle(f, a, b, [k % 2 * f.lanes + k - k % side + half + k % side // 2 for k in range(f.lanes)])

    members, middle = [], side // 2
    for first in range(0, count, side):
        starts = range(first, first + f.lanes * step, step)
        rows = [read(starts[k::side]) for k in range(side)]
        for _ in range(middle.bit_length()):
            rows = [interleave(rows[k], rows[k + middle], half) for k in range(middle) for half in (0, middle)]
        members += rows
    return members


def to_pieces(f: Function, members: Sequence[Typed], size: int) -> list[Typed]:
    """The vectors that hold these members in memory's order."""
    width, elements = len(members), range(len(members) * f.lanes)
    if is_one_instruction(f, width):
        members = [f.opaque(x, size) for x in members]
        halves = [shuffle(f, a, b, range(2 * f.lanes)) for a, b in (members[:2], (members[2], members[-1]))]
        return [shuffle(f, halves[0], halves[1], [k % width * f.lanes + k // width for k in elements])]
    layouts = [_pieces(f, elements[:: f.lanes]), *_layouts(f, width, size)][::-1]
    return _through(f, members, layouts if len(set(members)) > 1 else [layouts[0], layouts[-1]], set(elements))
