"""Scans by any associative function, over a plane and over a cube."""

from __future__ import annotations

from typing import Any, NamedTuple

import cubelet as cb
from cubelet import cube, plane, unit

from .reduce import FEW_PLANES, lanes_present
from .values import Slots


class Scan(NamedTuple):
    inclusive: Any  # over the earlier units and this one
    exclusive: Any  # over the earlier units. With no `initial`, the first unit gets its own value.
    total: Any  # over all the units


def look_up(value: Any, combine: Any, reach: Any, count: int, apart: int = 1) -> Any:
    """Over this lane and `reach` earlier ones that are so far `apart`: `count` at most. All lanes take part."""
    for step in cb.unroll([1 << k for k in range((count - 1).bit_length())]):
        earlier = plane.shuffle_up(value, step * apart)
        if reach >= step:
            value = combine(earlier, value)
    return value


def _last_lane() -> Any:
    return (lanes_present() if cube.size % plane.size else plane.size) - 1


def _after(earlier: Any, scan: Scan, combine: Any, is_first: Any) -> Scan:
    """The scan as it is if something comes before its first unit."""
    if earlier is None:
        return scan
    exclusive = earlier if is_first else combine(earlier, scan.exclusive)
    return Scan(combine(earlier, scan.inclusive), exclusive, combine(earlier, scan.total))


def plane_scan(value: Any, combine: Any, initial: Any = None) -> Scan:
    """As `cube_scan`, over the lanes of a plane. Every lane has to call it."""
    value = look_up(value, combine, plane.lane, min(plane.size, cube.size))
    scan = Scan(value, plane.shuffle_up(value, 1), plane.broadcast(value, _last_lane()))
    return _after(initial, scan, combine, plane.lane == 0)


def cube_scan(value: Any, combine: Any, initial: Any = None) -> Scan:
    """`combine` over the values of the cube's units, in order: `(inclusive, exclusive, total)`. Every unit calls it.

    A value is a number, a vector or a tuple of such, and `combine` is associative. `initial` is the same in all units
    and comes before the first, so it can be an identity, or the total from the last round of a loop.
    """
    if plane.count == 1:
        return plane_scan(value, combine, initial)
    scan = plane_scan(value, combine)
    totals = Slots(plane.count, scan.inclusive)
    if plane.lane == _last_lane():
        totals[plane.pos] = scan.inclusive
    cube.sync()
    if plane.count <= FEW_PLANES or cube.size % plane.size:
        earlier = total = totals[0]
        for k in cb.unroll(range(1, plane.count)):
            earlier, total = total if k == plane.pos else earlier, combine(total, totals[k])
    else:
        running = look_up(totals[min(plane.lane, plane.count - 1)], combine, plane.lane, plane.count)
        earlier, total = plane.broadcast(running, max(plane.pos - 1, 0)), plane.broadcast(running, plane.count - 1)
    cube.sync()  # so that it can be called in a loop
    if plane.pos > 0:
        scan = _after(earlier, scan, combine, plane.lane == 0)
    return _after(initial, Scan(scan.inclusive, scan.exclusive, total), combine, unit.pos == 0)
