"""Sorts rows that fit in a GPU's shared memory, with one launch and no scratch."""

from __future__ import annotations

import math
from typing import Any

import cubelet as cb
from cubelet import Array, Const, cube, plane, unit

from ...lang.indexing import unflatten
from ..host import layouts
from ..host.plan import Plan
from ..parts.sort import Order, TeamSort
from .rows import Rows

LONGEST = 16384
LARGE = 1 << 22  # elements, from which a kernel that takes longer to compile is worth it
_LONGEST_OF_FEW = 4096  # since longer rows are better shared out among cubes
_ITEMS, _LEAST_UNITS = 16, 128
_WORTH_A_GUESS = 256  # units in a team, times bits in a key
_SECTOR = 32  # bytes, the least that a GPU fetches


@cb.kernel
def _sort_in_teams(
    source: Any,
    result: Any,
    order: Const[Order],
    room: Const[int],
    team: Const[int],
    across: Const[bool],
    guesses: Const[bool],
) -> None:
    """A team sorts a row that has `room` places. Neighbours load and store along a row, or else `across` the rows."""
    teams, length = cube.size // team, source.shape[-1]
    held = cb.shared((teams, room + (1 if across else team % plane.size)), source.bits.dtype)
    spread = team if across else min(room, cube.size)  # units to a row
    first, column = (unit.pos % teams, unit.pos // teams) if across else divmod(unit.pos, spread)
    mine = [first + k for k in range(0, teams, cube.size // spread)]
    columns = [column + k for k in range(0, room, spread)]
    last = math.prod(source.shape[:-1]) - 1
    rows = [unflatten(min(cube.pos * teams + k, last), source.shape[:-1]) for k in mine]
    loaded = [[source.bits[(*row, min(place, length - 1))] for place in columns] for row in rows]
    for k, numbers in zip(mine, loaded, strict=True):
        for place, bits in zip(columns, numbers, strict=True):
            held[k, place] = bits
    cube.sync()
    sort = TeamSort(lambda place: order.key(held[unit.pos // team, place]), length, room // team, team)
    if guesses and order.width > sort.digit_bits:
        sort.by_leading_digit(order)
    else:
        sort.by_every_digit(order)
    for k, row in zip(mine, rows, strict=True):
        for rank in columns:
            if rank < result.shape[-1] and cube.pos * teams + k <= last:
                place = sort.places[k, rank]
                result.store(row, rank, held[k, place], source.origin(row, place))


def _most_places(plan: Plan, x: Array) -> int:
    """That a cube has room for. Each takes a number, a word in the mailbox, a `u16`, and less than 2 bytes more."""
    return min(
        layouts.power_of_two(plan.target.max_shared // (x.dtype.size + 8) + 1) // 2, _ITEMS * plan.target.max_units
    )


def suits(plan: Plan, x: Array) -> bool:
    are_few = layouts.count_rows(x) < plan.device.multiprocessors // 2
    return x.shape[-1] <= min(LONGEST, _most_places(plan, x), _LONGEST_OF_FEW if are_few else LONGEST)


def launch(plan: Plan, source: Rows, result: Rows, order: Order) -> None:
    x = source.bits
    rows, room, is_large = layouts.count_rows(x), layouts.power_of_two(x.shape[-1]), x.size >= LARGE
    items = plan.choose("items", [_ITEMS, _ITEMS // 2][:: 1 if is_large else -1])
    team = min(max(room // items, 1), plan.target.max_units)
    teams, across = max(_LEAST_UNITS // team, 1), rows > 1 and not layouts.runs_along_rows(x)
    if across and is_large:
        teams = max(teams, min(_SECTOR // x.dtype.size, _most_places(plan, x) // 2 // room))
    shape = cb.grid(layouts.ceil_div(rows, teams), teams * team)
    guesses = is_large and team * order.width >= _WORTH_A_GUESS
    plan.launch(_sort_in_teams, shape, source, result, order, room, team, across, guesses)
