"""Which tiles suit a product, by a rough model of its time in cycles. Each function gives its best few, best first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ...targets import Target
from ...tile.writer import ROW_BYTES, ROWS
from ..host.layouts import ceil_div
from .kernels import GROUP_ROWS, TERMS, Tiling

_KEPT = 12
_MOST_STAGES, _MOST_PARTS = 8, 128
_FOR_BARRIERS = 1024  # bytes of shared memory
_SECOND_LAUNCH = 3500  # cycles
_FROM_CACHE, _INTO_ONE, _FROM_MEMORY = 4200, 56, 1700  # bytes in a cycle: to all multiprocessors, to one, and to all


class Sizes(NamedTuple):
    """Of a product."""

    batch: int
    rows: int
    columns: int
    depth: int
    item: int  # bytes, of an operand's element
    products: int
    is_turned: tuple[bool, bool]
    is_reduced: bool
    least_depth: int = 0  # that every step along k has to divide, if one has


def _parts(sizes: Sizes, tiles: int, room: int, steps: int) -> list[int]:
    """Into how many k may be split, where there are too few tiles to fill the chip."""
    most = 1 if sizes.is_reduced else min(room // tiles, steps // 2, _MOST_PARTS)
    return sorted({1, *(ceil_div(steps, ceil_div(steps, n)) for n in (most, most // 2) if n > 1)})


def _second_step(sizes: Sizes, parts: int) -> float:
    moved = 8 * parts * sizes.batch * sizes.rows * sizes.columns * sizes.products
    return (_SECOND_LAUNCH + moved / _FROM_CACHE) * (parts > 1)


def _best(options: Iterator[tuple[float, Tiling]]) -> list[Tiling]:
    return [tiling for _, tiling in sorted(options)[:_KEPT]]


def for_hopper(sizes: Sizes, target: Target, multiprocessors: int, pieces: int, keeps_sums: bool) -> list[Tiling]:
    """A kernel that `keeps_sums` outside the tensor cores needs registers for a second set."""

    def options() -> Iterator[tuple[float, Tiling]]:
        depth = math.gcd(sizes.least_depth, (128 if pieces == 1 else 64) // sizes.item)
        steps, staging = ceil_div(sizes.depth, depth), ROWS * ROW_BYTES * (not sizes.is_reduced)
        widths = (16, 32, 64, 96, 128, 160, 192, 224, 256)
        for (planes, blocks), width, cubes in itertools.product([(4, 1), (8, 1), (8, 2)], widths, (1, 2)):
            rows, columns = planes // 4 * blocks * GROUP_ROWS, width // sizes.products
            down, across = ceil_div(sizes.rows, rows * cubes), ceil_div(sizes.columns, columns)
            if (blocks + keeps_sums) * width > (384 if keeps_sums else 256) or columns % 16:
                continue
            if (cubes > 1 and sizes.rows <= rows) or (sizes.products > 1 and columns % 64):
                continue
            stage = pieces * (rows + width) * depth * sizes.item
            tiles = sizes.batch * down * across * cubes
            for parts in _parts(sizes, tiles, multiprocessors, steps):
                writers = sizes.products if parts > 1 else 1
                free = target.max_shared - _FOR_BARRIERS - 2 * writers * planes * staging
                if (stages := min(free // stage, _MOST_STAGES)) < 3:
                    continue
                busy, loaded = min(tiles * parts, multiprocessors), stage - pieces * width * depth * sizes.item * (1 - 1 / cubes)
                terms = (len(TERMS) if pieces > 1 else 1) * rows // GROUP_ROWS * depth * sizes.item / 32
                computing = terms * max(width / 2, (GROUP_ROWS + width) / 4 + 8) * (1 + (planes == 4) * (0.1 + keeps_sums / 2))
                step = math.hypot(computing, 0.6 * max(loaded * busy / _FROM_CACHE, stage / _INTO_ONE))
                each = ceil_div(steps, parts) * step + 500 + rows * width / 16
                cycles = ceil_div(tiles * parts, multiprocessors) * each + _second_step(sizes, parts) + 600 * (cubes > 1)
                yield cycles, Tiling(rows, columns, depth, stages, (planes, 1), cubes, parts, 2)

    return _best(options())


def for_fragments(sizes: Sizes, target: Target, multiprocessors: int, has_instruction: bool) -> list[Tiling]:
    def options() -> Iterator[tuple[float, Tiling]]:
        is_async, extents = "copy_async" in target.features, (16, 32, 64, 128)
        most = target.plane_size * (128 if has_instruction and sizes.item < 8 else 64 if sizes.item < 8 else 32)
        for rows, columns, line in itertools.product(extents, extents, (64, 128)):
            down, along = min(max(rows // 32, 1), 2), min(max(columns // 32, 1), 2 if rows > 32 else 4)
            down, along = (min(rows // 16, 4), 1) if sizes.is_reduced else (down, along)
            while rows * columns * sizes.products > most * down * along and down * along < 8 and rows > 16 * down:
                down *= 2
            depth, planes, width = line // sizes.item, down * along, columns * sizes.products
            is_narrow = any(n * sizes.item < 32 for n, turned in zip((rows, columns), sizes.is_turned, strict=True) if turned)
            if rows * width > most * planes or is_narrow:
                continue
            steps, stage = ceil_div(sizes.depth, depth), (rows + width) * line
            fixed = planes * sizes.products * ROWS * ROW_BYTES
            stages = min(steps, (4 if stage <= 16 << 10 else 3) if is_async else 2)
            if (shared := stages * stage + fixed) > target.max_shared:
                continue
            resident = max(1, min(target.max_shared // shared, (8 if rows * width > 2048 * planes else 16) // planes))
            tiles = sizes.batch * ceil_div(sizes.rows, rows) * ceil_div(sizes.columns, columns)
            for parts in _parts(sizes, tiles, multiprocessors * resident, steps):
                each = ceil_div(tiles * parts, multiprocessors)
                rate = (2400 / sizes.item if sizes.item <= 2 else 110) if has_instruction else 100
                reading = (rows * along + width * down) * line / 128 + stage / 64
                step = math.hypot(rows * width * depth / rate * max(1, 4 / (planes * min(each, resident))), reading)
                waiting = 1100 / max(stages - 1, 1) * ceil_div(each, resident)
                cycles = ceil_div(steps, parts) * math.hypot(each * step, waiting) + each * (100 + rows * width / 16)
                yield cycles + _second_step(sizes, parts), Tiling(rows, columns, depth, stages, (down, along), 1, parts)

    return _best(options())
