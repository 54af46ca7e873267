"""What happens before what, as a graph whose nodes are numbered in the order of time.

A unit's head is the node from which all that it knows of can be reached. An event is a node at which some lanes of a
plane release what they have done, and each plane's events are linked in order. An access has the time of its plane's
latest event, so it happens before a unit if that unit's head reaches a later event that its lane took part in. An
engine's access has the time of its ticket, which is a node too. Node 0 is nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ....ir.types import i64
from ....lang.control import unroll
from ....lang.maths import count_ones
from ....lang.positions import plane

from .state import (  # isort: skip
    BASE, BY_ENGINE, CUBE_SHIFT, DEPTH, FLOOR, HAS_HISTORY, LANES, LATEST, LEFT, MARK, MOST_UNITS, NEXT, NOW, ORIGINS,
    RIGHT, RING, ROOT, SEARCH, STACK, START, STIRRED, TIME_SHIFT, UNIT_SHIFT, ZERO, head_of, latest_of,
)  # fmt: skip


def _place(s: Any, node: Any) -> Any:
    return node - s[ZERO] & RING - 1


def _oldest(s: Any) -> Any:
    return max(s[ZERO] + 1, s[NOW] - RING)


def _fill(s: Any, place: Any, left: Any, right: Any, lanes: Any) -> None:
    s[LEFT + place], s[RIGHT + place], s[LANES + place], s[NEXT + place], s[MARK + place] = left, right, lanes, 0, 0


def new(s: Any, left: Any, right: Any, lanes: Any = -1) -> Any:
    """One node for the whole plane."""
    node = s[NOW]
    _fill(s, _place(s, node), left, right, lanes)
    s[NOW] = node + 1
    return node


def _claim(s: Any, count: Any) -> Any:
    """The first of so many nodes, which are side by side in the ring."""
    room = RING - _place(s, s[NOW])
    first = s[NOW] + (room if count > room else 0)
    s[NOW] = first + count
    return first


def new_for_each(s: Any, left: Any, right: Any) -> Any:
    first = _claim(s, plane.size)
    _fill(s, _place(s, first) + plane.lane, left, right, -1)
    return first + plane.lane


def new_floor(s: Any, count: Any, parent: Any) -> Any:
    """The first of so many times, one for each plane. Only the last is a whole node: the others just have a next."""
    first = _claim(s, count)
    place = _place(s, first)
    for k in unroll(range(count), by=1):
        s[NEXT + place + k] = 0
    _fill(s, place + count - 1, parent, 0, -1)
    return first


def first_after(s: Any, ticket: Any, last: Any) -> Any:
    """Of those that lead up to the `last`, or 0."""
    found = 0
    while last > ticket and last >= _oldest(s):
        found, last = last, s[LEFT + _place(s, last)]
    return found


def _distinct(nodes: Any) -> Iterator[Any]:
    """The lanes' nodes, each once."""
    node = plane.max(nodes)
    while node >= 0:
        yield node
        node = plane.max(nodes if nodes < node else -1) if plane.any(nodes < node) else -1


def joined(s: Any, nodes: Any, total: Any = 0) -> Any:
    """A node that reaches those of all the lanes, and `total`."""
    if count_ones(plane.ballot(True)) == plane.size and plane.any(nodes != plane.max(nodes)):
        first = _claim(s, plane.size)
        _fill(s, _place(s, first) + plane.lane, first + plane.lane - 1 if plane.lane else total, nodes, -1)
        return first + plane.size - 1
    for node in _distinct(nodes):
        if node and node != total:
            total = new(s, total, node) if total else node
    return total


def join_each(s: Any, own: Any, other: Any) -> Any:
    """For each lane, a node that reaches its two. Lanes that agree go on agreeing."""
    result = own or other
    if own and other and own != other:
        for node in _distinct(own):
            if own == node:
                top = plane.max(other)
                result = new(s, node, top) if plane.all(other == top) else new_for_each(s, node, other)
    return result


def _add_event(s: Any, first: Any, node: Any) -> None:
    if (latest := latest_of(s, first)) >= _oldest(s):
        s[NEXT + _place(s, latest)] = node


def add_sync(s: Any, rank: Any, count: Any, node: Any) -> None:
    """One event of all a cube's planes, which each of their later ones reaches."""
    if s[STIRRED + rank] > s[FLOOR + rank]:
        for k in range(count):
            _add_event(s, rank * MOST_UNITS + k * plane.size, node)
    elif s[FLOOR + rank] >= _oldest(s):
        place = _place(s, s[FLOOR + rank])
        for k in unroll(range(count), by=1):
            s[NEXT + place + k] = node


def event(s: Any, first: Any, mask: Any) -> Any:
    """Of the plane with this `first` unit."""
    node = new(s, joined(s, head_of(s, first, plane.lane)), 0, mask)
    _add_event(s, first, node)
    s[LATEST + first], s[STIRRED + first // MOST_UNITS] = node, node
    return node


def _mark(s: Any, root: Any, wanted: Any) -> None:
    """All that `root` reaches, as far back as `wanted`. Each further search from one root goes twice as far."""
    if root != s[ROOT] or wanted < s[DEPTH]:
        depth, search = max(2 * wanted - root if root == s[ROOT] else wanted, _oldest(s)), s[SEARCH] + 1
        s[ROOT], s[DEPTH], s[SEARCH], s[STACK], s[MARK + _place(s, root)] = root, depth, search, root, search
        height, zero = 1, s[ZERO]
        while height:
            height -= 1
            place = s[STACK + height] - zero & RING - 1
            for parent in s[LEFT + place], s[RIGHT + place]:
                if parent >= depth and s[mark := MARK + (parent - zero & RING - 1)] != search:
                    s[mark], s[STACK + height] = search, parent
                    height += 1


def _is_reached(s: Any, node: Any, lane: Any, head: Any) -> Any:
    """Whether a head that all the lanes share reaches this node or a later event. A ticket's lane is -1."""
    is_found = False
    while (least := plane.min(node if 0 < node <= head else i64.max)) <= head:
        _mark(s, head, least)
        if 0 < node <= head:
            place = _place(s, node)
            is_found = s[MARK + place] == s[SEARCH] and (lane < 0 or s[LANES + place] >> lane & 1 != 0)
            node = 0 if is_found else s[NEXT + place]
    return is_found


def happens_before(s: Any, word: Any, heads: Any) -> Any:
    """Of an access. One that is too old to be remembered is taken to."""
    shift, is_before = s[CUBE_SHIFT], False
    is_ours = word >> shift == s[BASE] >> shift
    if s[HAS_HISTORY] and (is_ours or s[ORIGINS]):
        start = s[START] if is_ours else s[s[ORIGINS] + (word >> shift)]
        node = start + ((word & (1 << shift) - 1) >> TIME_SHIFT)
        is_before = node < _oldest(s)
        if not is_before:
            node, lane = (
                (node, -1) if word & BY_ENGINE else (s[NEXT + _place(s, node)], word >> UNIT_SHIFT & plane.size - 1)
            )
            for head in _distinct(heads):
                if heads == head:
                    is_before = _is_reached(s, node, lane, head)
    return is_before
