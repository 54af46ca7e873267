"""Walks over long rows that load several places before they use any."""

from __future__ import annotations

from typing import Any

import cubelet as cb
from cubelet import cube, unit

_BATCH = 8


def in_batches(start: Any, stop: Any, function: Any) -> None:
    """`function` gets lists of places, in order. On a CPU, a load may wait for the address of each earlier store."""
    for first in cb.unroll(range(start, stop - _BATCH + 1, _BATCH), by=1):
        function([first + k for k in range(_BATCH)])
    for place in cb.unroll(range(stop - max(stop - start, 0) % _BATCH, stop), by=1):
        function([place])


def visit_places(count: Any, load: Any, function: Any, depth: int, part: Any = 0, parts: Any = 1) -> None:
    """The units of `parts` cubes share out `function(*load(place))`. Each loads `depth` places before it uses any."""
    batch = depth * cube.size
    for first in cb.unroll(range(part * batch + unit.pos, count, parts * batch), by=1):
        places = [first + k * cube.size for k in range(depth)]
        for place, loaded in [(place, load(min(place, count - 1))) for place in places]:
            if place < count:
                function(*loaded)


def visit(row: Any, function: Any, width: int, depth: int, part: Any = 0, parts: Any = 1) -> None:
    """As `visit_places`, for the numbers of a row, which has to be contiguous if `width` is more than 1."""
    head, vectors, tail = cb.aligned(row, width)

    def each(*numbers: Any) -> None:
        for number in numbers:
            function(number)

    visit_places(len(vectors), lambda place: vectors[place], each, depth, part, parts)
    if part == 0 and unit.pos < len(head) + len(tail):
        function(head[unit.pos] if unit.pos < len(head) else tail[unit.pos - len(head)])
