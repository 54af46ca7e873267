"""Reductions by any associative function: in a unit, over a plane, and over a cube."""

from __future__ import annotations

from typing import Any

import cubelet as cb
from cubelet import cube, plane, unit

from .values import Slots

FEW_PLANES = 4  # whose results are quicker to read one by one than to shuffle


def fold(values: Any, combine: Any) -> Any:
    """A compile-time number of values, as a tree: it has less rounding and less waiting than a chain."""
    if len(values) == 1:
        return values[0]
    return combine(fold(values[: len(values) // 2], combine), fold(values[len(values) // 2 :], combine))


def wider(a: Any, b: Any) -> Any:
    """Of two pairs of a least and a greatest number."""
    return min(a[0], b[0]), max(a[1], b[1])


def to_first(value: Any, combine: Any, lanes: int, present: Any = None) -> Any:
    """Over each run of so many lanes, in order. Only its first gets the result. All take part, or `present`."""
    for step in cb.unroll([1 << k for k in range((lanes - 1).bit_length())]):
        other = plane.shuffle_down(value, step)
        value = combine(value, other) if present is None or plane.lane + step < present else value
    return value


def lanes_present() -> Any:
    """In this plane, or None if the cube has only whole ones."""
    return min(plane.size, cube.size - plane.pos * plane.size) if cube.size % plane.size else None


def plane_reduce(value: Any, combine: Any) -> Any:
    """`combine` over the values of the plane's lanes, in order. Every lane has to call it, and gets the result."""
    return plane.broadcast(to_first(value, combine, min(plane.size, cube.size), lanes_present()), 0)


def _through_memory(value: Any, combine: Any) -> Any:
    """With no plane operation, a CPU's vectors are only as wide as the cube, and need no mask."""
    slots = Slots(cube.size, value)
    slots[unit.pos] = value
    cube.sync()
    value = fold([slots[k] for k in range(cube.size)], combine)
    cube.sync()
    return value


def team_reduce(value: Any, combine: Any, team: int) -> Any:
    """As `cube_reduce`, for each run of `team` units: a power of two that divides the cube, or else the whole cube."""
    if team == 1:
        return value
    if team == cube.size < plane.size and cb.target.family == "cpu":
        return _through_memory(value, combine)
    if team <= plane.size and team != cube.size:
        return plane.shuffle(to_first(value, combine, team), plane.lane & -team)
    if team <= plane.size:
        return plane_reduce(value, combine)
    value, planes = to_first(value, combine, plane.size, lanes_present()), -(-team // plane.size)
    slots, first = Slots(plane.count, value), 0 if team == cube.size else unit.pos // team * planes
    if plane.lane == 0:
        slots[plane.pos] = value
    cube.sync()
    if planes <= FEW_PLANES or cube.size % plane.size or planes & planes - 1:
        value = fold([slots[first + k] for k in range(planes)], combine)
    else:
        value = plane.broadcast(to_first(slots[first + plane.lane % planes], combine, planes), 0)
    cube.sync()  # so that it can be called in a loop
    return value


def column_reduce(value: Any, combine: Any) -> Any:
    """Over the units that have the same `x`, in order, as a tree. Those whose `y` is 0 get the result."""
    slots = Slots((cube.dim[1] // 2, cube.dim[0]), value)
    for level in cb.unroll(range(cube.dim[1].bit_length() - 1)):
        step = 1 << level
        if level:
            cube.sync()
        if unit.y % (2 * step) == step:
            slots[unit.y // 2 >> level, unit.x] = value
        cube.sync()
        if unit.y % (2 * step) == 0:
            value = combine(value, slots[unit.y // 2 >> level, unit.x])
    return value


def cube_reduce(value: Any, combine: Any) -> Any:
    """`combine` over the values of the cube's units, in order. Every unit has to call it, and gets the result.

    A value is a number, a vector or a tuple of such, and `combine` is associative.
    """
    return team_reduce(value, combine, cube.size)
