"""Which tiles suit a product, by a model of its time in cycles, whose constants were fitted on an H100."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ...targets import Target
from ...tile.pieces import TERMS
from ...tile.writer import ROW_BYTES, ROWS
from ..host.layouts import ceil_div, power_of_two
from .kernels import GROUP_ROWS, Tiling
from .operands import PADDING

KEPT = 12  # of the best, for tuning to choose among
FOR_BARRIERS = 1024  # bytes of shared memory
CACHE_LINE = 128
_SMALL_BLOCK = 32 * 32  # cells of a plane
_MOST_STAGES, _MOST_PARTS, _MOST_CHECKED_COLUMNS = 8, 128, 128


class Rates:
    """In cycles, or in bytes or products for each."""

    from_cache, into_one, from_memory = 6200.0, 68.0, 1400.0  # to all multiprocessors, to one, and to all
    in_short_lines = 0.05  # how much longer memory takes for each halving of its lines below 256 bytes
    second_launch, each_part, of_parts = 3600.0, 20.0, 8000.0
    of_clusters, in_clusters, in_step, one_group = 400.0, 1.12, 15.0, 0.95
    ragged_from_cache, of_a_ragged_line = 0.8, 1.7
    latency, of_a_tile, leaving = 1700.0, 450.0, 9.0
    # Without Hopper's instructions.
    of_tensor_cores, of_lanes, of_repeats, enough_planes, enough_lanes = 3900.0, 100.0, 6.0, 6.9, 8.0
    of_pieces, of_splitting = 220.0, 12.0
    of_a_step, of_a_held_step, of_a_held_load = 1900.0, 320.0, 50.0
    of_a_start, of_a_load, of_a_cube, alone = 330.0, 6.3, 27.0, 1.6


class Sizes(NamedTuple):
    """Of a product, and of the chip."""

    batch: int
    rows: int
    columns: int
    depth: int
    item: int  # bytes, of an operand's element
    products: int
    is_turned: tuple[bool, bool]
    widths: tuple[int, int]  # of the operands' runs
    is_reduced: bool
    channels: int  # for a convolution: no step of a tensor map runs past the end of them
    multiprocessors: int
    is_ragged: tuple[bool, bool]  # whether an operand's lines start anywhere in the cache's

    def count_tiles(self, tiling: Tiling) -> int:
        down = ceil_div(self.rows, tiling.rows * tiling.cubes) * tiling.cubes
        return self.batch * down * ceil_div(self.columns, tiling.columns) * tiling.parts

    def count_steps(self, depth: int) -> int:
        """Through tensor maps."""
        run = self.channels or self.depth
        return self.depth // run * ceil_div(run, depth)

    def reading(self, line: int) -> float:
        elements = self.batch * (self.rows * (self.channels or self.depth) + self.products * self.columns * self.depth)
        is_short = line < 256 and not self.is_turned[self.rows < self.columns] and self.depth * self.item > line
        return elements * self.item / Rates.from_memory * (1 + Rates.in_short_lines * (256 / line - 1) * is_short)

    def arriving(self, side: int, extent: int, depth: int, cubes: int = 1) -> float:
        """What a step's tile of the left or right operand costs the copy engine, in bytes, shared by so many cubes."""
        lines, length = (depth, extent) if self.is_turned[side] else (extent, depth)
        return lines * max(length * self.item, CACHE_LINE / cubes)

    def second_step(self, parts: int) -> float:
        moved = 8 * parts * self.batch * self.rows * self.columns * self.products
        return (Rates.second_launch + parts * Rates.each_part + moved / Rates.of_parts) * (parts > 1)

    def split(self, tiling: Tiling, room: int, steps: int) -> list[Tiling]:
        """Along k too, where there are too few tiles to fill the chip."""
        most = 1 if self.is_reduced else min(room // self.count_tiles(tiling), steps // 2, _MOST_PARTS)
        counts = {1, *(ceil_div(steps, ceil_div(steps, n)) for n in (most, most // 2) if n > 1)}
        return [tiling._replace(parts=parts) for parts in sorted(counts)]


def _overlapped(*times: float) -> float:
    """A little more than the longest."""
    return float(sum(time**4 for time in times) ** 0.25)


def time_on_hopper(sizes: Sizes, tiling: Tiling, pieces: int) -> float:
    (rows, columns, depth), line, tiles = tiling[:3], tiling.depth * sizes.item, sizes.count_tiles(tiling)
    waves, busy = ceil_div(tiles, sizes.multiprocessors), min(tiles, sizes.multiprocessors)
    width = columns * sizes.products
    own = min(rows, sizes.rows), min(columns, sizes.columns) * sizes.products / tiling.cubes
    ragged = pieces * line * sum(itertools.compress(own, sizes.is_ragged))
    loaded = pieces * line * sum(own) + ragged * Rates.ragged_from_cache
    filled = sizes.arriving(0, tiling.live_rows or rows, depth)
    filled += sizes.products * sizes.arriving(1, columns, depth, tiling.cubes)
    instructions = (len(TERMS) if pieces > 1 else 1) * rows // GROUP_ROWS * tiling.step * sizes.item / 32
    computing = instructions * max(width / 2, (GROUP_ROWS + width) / 4 + 8)
    computing *= (Rates.one_group + (pieces > 1 or sizes.item == 1) / 2) if tiling.planes[0] == 4 else 1
    step = _overlapped(
        computing,
        loaded * busy / Rates.from_cache,
        pieces * filled / Rates.into_one,
        ragged / CACHE_LINE * Rates.of_a_ragged_line,
        Rates.latency / (tiling.stages - 1),
    )
    step += Rates.in_step * (tiling.cubes > 1) * rows / GROUP_ROWS
    leaving = rows * width / Rates.leaving * (1 + (tiling.parts > 1)) / 2
    working = waves * (ceil_div(sizes.count_steps(tiling.step), tiling.parts) * step + Rates.of_a_tile + leaving)
    reading = pieces * sizes.reading(line) * (Rates.in_clusters if tiling.cubes > 1 else 1)
    ends = step + leaving + Rates.of_clusters * (tiling.cubes > 1)
    return _overlapped(working, reading) + ends + sizes.second_step(tiling.parts)


def for_hopper(sizes: Sizes, target: Target, pieces: int, keeps_sums: bool, may_fault: bool) -> list[Tiling]:
    """Best first. A kernel that `keeps_sums` outside the tensor cores needs registers for a second set.

    An epilogue that `may_fault` is slow to compile for each of a unit's cells, so it gets few.
    """

    def options() -> Iterator[Tiling]:
        staging, grain = ROWS * ROW_BYTES * (not sizes.is_reduced), 16 if sizes.products == 1 else 64
        lines = (64,) if pieces > 1 else (128,) if keeps_sums else (128, 256, *[64] * (sizes.channels % 64 > 0))
        shapes = itertools.product([(4, 1), (8, 1), (8, 2)], (16, 32, 64, 96, 128, 160, 192, 224, 256), (1, 2), lines)
        for (planes, blocks), width, cubes, line in shapes:
            rows, columns, depth = planes // 4 * blocks * GROUP_ROWS, width // sizes.products, line // sizes.item
            if (blocks + keeps_sums) * width > (384 if keeps_sums else 256) or columns % grain:
                continue
            if may_fault and blocks * columns > _MOST_CHECKED_COLUMNS:
                continue
            step = depth = min(depth, max(power_of_two(sizes.channels or sizes.depth), 32 // sizes.item))
            if sizes.channels and sizes.batch > 1:  # the next group's channels follow
                depth = power_of_two(step := next(n for n in range(depth, 0, -16) if not sizes.channels % n))
            if (cubes > 1 and sizes.rows <= rows) or (sizes.is_turned[1] and depth < 8 * cubes):
                continue
            live = max(power_of_two(sizes.rows), 8) if 2 * sizes.rows <= rows and not sizes.is_turned[0] else 0
            whole = Tiling(
                rows, columns, depth, 0, (planes, 1), cubes, blocks=2, live_rows=live, spare_depth=depth - step
            )
            for tiling in sizes.split(whole, sizes.multiprocessors, sizes.count_steps(step)):
                writers = sizes.products if tiling.parts > 1 else 1
                free = target.max_shared - FOR_BARRIERS - 2 * writers * planes * staging
                stays = sizes.count_tiles(tiling) > sizes.multiprocessors
                takes_turns = planes > 4 and not keeps_sums and stays
                if (stages := min(free // (pieces * (rows + width) * depth * sizes.item), _MOST_STAGES)) >= 4:
                    yield tiling._replace(stages=stages, takes_turns=takes_turns, maps=stays or planes > 4)

    return sorted(set(options()), key=lambda tiling: (time_on_hopper(sizes, tiling, pieces), tiling))[:KEPT]


def _shared_bytes(sizes: Sizes, tiling: Tiling) -> int:
    extents = [tiling.rows, *[tiling.columns] * sizes.products]
    lines = sum(tiling.depth if sizes.is_turned[k > 0] else n for k, n in enumerate(extents))
    stage = sum(extents) * tiling.depth * sizes.item + lines * PADDING * (sizes.item >= 4)
    return tiling.stages * stage + math.prod(tiling.planes) * sizes.products * ROWS * ROW_BYTES


def _resident(sizes: Sizes, tiling: Tiling, target: Target) -> int:
    """Cubes on a multiprocessor, by their shared memory and roughly by their registers."""
    planes, sums = math.prod(tiling.planes), tiling.rows * tiling.columns * sizes.products * (1 + (sizes.item > 2))
    return max(1, min(target.max_shared // _shared_bytes(sizes, tiling), (8 if sums > 2048 * planes else 16) // planes))


def time_in_fragments(sizes: Sizes, tiling: Tiling, target: Target, has_instruction: bool, pieces: int) -> float:
    (rows, _, depth, stages), (down, along), width = tiling[:4], tiling.planes, tiling.columns * sizes.products
    each, resident = ceil_div(sizes.count_tiles(tiling), sizes.multiprocessors), _resident(sizes, tiling, target)
    rate = Rates.of_tensor_cores / sizes.item if has_instruction and sizes.item <= 2 else Rates.of_lanes
    if pieces > 1:
        rate = 1 / (1 / Rates.of_pieces + (along / width + down / rows) / Rates.of_splitting)
    enough = Rates.enough_planes if has_instruction else Rates.enough_lanes
    computing = rows * width * depth / rate * max(1, enough / (down * along * min(each, resident))) ** 0.5
    loads = (rows / sizes.widths[0] + width / sizes.widths[1]) * depth / 32
    shared_out = (rows * along + width * down) * depth * sizes.item / 128 * (1 if has_instruction else Rates.of_repeats)
    moving = shared_out + loads * Rates.of_a_load
    steps, waves = ceil_div(sizes.depth, depth * tiling.parts), max(each / resident, 1)
    if min(sizes.widths) * sizes.item >= 4:
        each_wait = Rates.of_a_step / max(stages - 1, 1)
    else:  # the loads are held in registers, so only one step's are under way
        each_wait = Rates.of_a_held_step + loads / (down * along) * Rates.of_a_held_load
    waiting = waves * (Rates.of_a_start + each_wait * (steps - 1))
    working = math.hypot(each * steps * computing, each * steps * moving, waiting)
    working += each * (Rates.of_a_cube + rows * width / Rates.leaving * (1 + Rates.alone / resident))
    return _overlapped(working, sizes.reading(depth * sizes.item)) + sizes.second_step(tiling.parts)


def for_fragments(sizes: Sizes, target: Target, has_instruction: bool, pieces: int = 1) -> list[Tiling]:
    """Best first."""

    def options() -> Iterator[Tiling]:
        is_async, extents = "copy_async" in target.features, (16, 32, 64, 96, 128)
        most = target.plane_size * (128 if has_instruction and sizes.item <= 2 else 64)
        most //= 2 if sizes.item == 8 and not has_instruction else 1
        for rows, columns, line in itertools.product(extents, extents, (128, 256) if sizes.item == 8 else (64, 128)):
            down, along = min(max(rows // 32, 1), 2), min(max(columns // 32, 1), 2 if rows > 32 else 4)
            down, along = (min(rows // 16, 4), 1) if sizes.is_reduced else (down, along)
            depth = min(line // sizes.item, max(power_of_two(sizes.depth), 32 // sizes.item, 8))
            cells = rows * columns * sizes.products
            loads = (rows / sizes.widths[0] + columns * sizes.products / sizes.widths[1]) * depth / target.plane_size
            while (cells > most * down * along or loads > 32 * down * along) and down * along < 8:
                if not rows % (32 * down):
                    down *= 2
                elif not (columns % (32 * along) or sizes.is_reduced):
                    along *= 2
                else:
                    break
            if rows % (16 * down) or columns % (16 * along):
                continue
            is_narrow = any(n * sizes.item < 32 for n in itertools.compress((rows, columns), sizes.is_turned))
            steps = ceil_div(sizes.depth, depth)
            stages = min(steps, (4 if (rows + columns * sizes.products) * line <= 16 << 10 else 3) if is_async else 2)
            whole = Tiling(rows, columns, depth, stages, (down, along), maps=cells > _SMALL_BLOCK * down * along)
            if cells <= most * down * along and not is_narrow and _shared_bytes(sizes, whole) <= target.max_shared:
                yield from sizes.split(whole, sizes.multiprocessors * _resident(sizes, whole, target), steps)

    found = dict.fromkeys(options())
    return sorted(found, key=lambda tiling: time_in_fragments(sizes, tiling, target, has_instruction, pieces))[:KEPT]
