"""Adds each way of synchronising to the history."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ....lang.control import unroll
from ....lang.positions import plane
from . import history
from .accesses import Cells

from .state import (  # isort: skip
    APART, BASE, CLUSTER_SYNCS, COMMITS, COPY, CUBE_HEAD, CUBE_SHIFT, CUBE_SYNCS, DIVERGENCE, FAULT, FENCED,
    FIRST_MEETING, FLOOR, GROUPS, HEAD, IS_SHARED, LANDED, LEARNED, LOAD, MEETINGS, MEETINGS_KEPT, MEETING_FLOOR,
    MEETING_LOG, MET, MOST_UNITS, NOW, OLDEST_COPY, ORIGIN, ORIGINS, PASSED, PASSED_IN_CLUSTER, PLANE_FLOOR, PRODUCT,
    QUEUE, RANKS, RELEASED, ROW, SEEN, SHIFT, SITES, SITE_WORDS, START, STIRRED, TICKET, TRAITS, UNITS, WRITER, ZERO,
    first_of, head_of, is_in, report, word_for,
)  # fmt: skip


def _planes(s: Any, first_rank: Any, ranks: Any) -> Iterator[Any]:
    """The first unit of each."""
    for rank in range(first_rank, first_rank + ranks):
        yield from range(rank * MOST_UNITS, rank * MOST_UNITS + s[UNITS], plane.size)


def begin(s: Any, cube: Any) -> None:
    """A cluster, in a kernel whose only syncs are those of whole cubes in step."""
    start = s[NOW] + 1
    s[START], s[BASE], s[FLOOR], s[NOW] = start, cube + 1 << s[CUBE_SHIFT], start + 1, start + 2


def _set_floors(s: Any, lowest: Any, ranks: Any, head: Any, links: bool) -> None:
    """Gives each plane of these cubes a new time, and all of them one event, which is their units' head."""
    planes = (s[UNITS] + plane.size - 1) // plane.size
    floor = history.new_floor(s, ranks * planes, head)
    event = floor + ranks * planes - 1
    for k in range(ranks):
        if links:
            history.add_sync(s, lowest + k, planes, event)
        s[FLOOR + lowest + k], s[CUBE_HEAD + lowest + k] = floor + k * planes, event


def begin_history(s: Any, cube: Any, clears: Any) -> None:
    begin(s, cube)
    if s[ORIGINS]:
        s[s[ORIGINS] + cube + 1] = s[START]
    else:
        s[ZERO] = s[START]
    _set_floors(s, 0, s[RANKS], 0, links=False)
    if clears:
        for first in _planes(s, 0, s[RANKS]):
            s[CLUSTER_SYNCS], s[CUBE_SYNCS + first // MOST_UNITS] = 0, 0
            for row in unroll(range(FENCED, MET, ROW), by=1):
                s[row + first + plane.lane] = 0


def sync_cubes(s: Any, lowest: Any, ranks: Any, has_fences: Any) -> None:
    head, fenced, seen = 0, 0, 0
    for rank in range(lowest, lowest + ranks):
        head = history.new(s, head, s[CUBE_HEAD + rank]) if head else s[CUBE_HEAD + rank]
        if s[STIRRED + rank] > s[FLOOR + rank]:
            for first in _planes(s, rank, 1):
                if s[LEARNED + first] > s[FLOOR + rank]:
                    head = history.joined(s, head_of(s, first, plane.lane), head)
    _set_floors(s, lowest, ranks, head, links=True)
    if has_fences:  # any unit may do the atomic that goes with another's fence
        for first in _planes(s, lowest, ranks):
            me = first + plane.lane
            fenced, seen = history.joined(s, s[FENCED + me], fenced), history.joined(s, s[SEEN + me], seen)
        for first in _planes(s, lowest, ranks):
            s[FENCED + first + plane.lane], s[SEEN + first + plane.lane] = fenced, seen


def pass_sync(s: Any, unit: Any, is_cluster: Any, has_fences: Any) -> None:
    """Planes that take turns all call this, and the first to get past a sync acts for the rest."""
    rank, own = unit // MOST_UNITS, (PASSED_IN_CLUSTER if is_cluster else PASSED) + first_of(unit)
    count, common = s[own] + 1, CLUSTER_SYNCS if is_cluster else CUBE_SYNCS + rank
    s[own] = count
    if count > s[common]:
        s[common] = count
        sync_cubes(s, 0 if is_cluster else rank, s[RANKS] if is_cluster else 1, has_fences)


def sync_plane(s: Any, unit: Any, mask: Any) -> None:
    first = first_of(unit)
    is_whole = plane.all(is_in(mask) or first % MOST_UNITS + plane.lane >= s[UNITS])
    if is_in(mask):
        s[HEAD + first + plane.lane] = s[LEARNED + first] = node = history.event(s, first, mask)
        if is_whole:
            s[PLANE_FLOOR + first] = node


def meet(s: Any, site: Any, unit: Any, mask: Any) -> None:
    """Comes before a sync. A unit that has sat out one of its cube's may come to no other."""
    rank, me = unit // MOST_UNITS, first_of(unit) + plane.lane
    log = MEETING_LOG + rank * MEETINGS_KEPT
    if s[MEETING_FLOOR + rank] != s[FLOOR + rank]:
        if s[MEETING_FLOOR + rank] < s[START]:
            s[FIRST_MEETING + rank] = s[MEETINGS + rank]
        s[MEETING_FLOOR + rank] = s[FLOOR + rank]
        s[MEETINGS + rank] += 1
        s[log + s[MEETINGS + rank] % MEETINGS_KEPT] = word_for(s, site, unit, s[START])
    if is_in(mask):
        s[MET + me] = met = max(s[MET + me], s[FIRST_MEETING + rank]) + 1
        if met != s[MEETINGS + rank]:
            report(s, FAULT, DIVERGENCE, s[log + met % MEETINGS_KEPT], word_for(s, site, me, s[START]), 0)


def _cells(s: Any, offsets: Any, site: Any, unit: Any) -> Cells:
    record = SITES + site * SITE_WORDS
    own, first = (
        s[record + ORIGIN] + (offsets[k] << (s[record + SHIFT] & 63)) for k in (plane.lane, unit % plane.size)
    )
    return Cells(s, own, first, False, plane.all(own == first))


def _skip(s: Any, site: Any, layer: Any) -> Any:
    return layer * s[SITES + site * SITE_WORDS + APART]


def _nodes(s: Any, cells: Cells, site: Any, layer: Any) -> Any:
    """Shared memory may still have those of an earlier cluster."""
    node = cells.get(_skip(s, site, layer))
    return 0 if s[SITES + site * SITE_WORDS + TRAITS] & IS_SHARED and node < s[START] else node


def _learn(s: Any, unit: Any, nodes: Any, replaces: Any = False) -> None:
    first = first_of(unit)
    s[HEAD + first + plane.lane] = history.join_each(s, 0 if replaces else head_of(s, first, plane.lane), nodes)
    s[LEARNED + first] = s[STIRRED + first // MOST_UNITS] = s[NOW]


def acquire(s: Any, offsets: Any, site: Any, unit: Any, mask: Any, layer: Any, row: Any) -> None:
    """Into a `row`: the unit's head, or what its next fence is to acquire."""
    if is_in(mask):
        nodes, place = _nodes(s, _cells(s, offsets, site, unit), site, layer), row + first_of(unit) + plane.lane
        if row == HEAD:
            _learn(s, unit, nodes)
        else:
            s[place] = history.join_each(s, s[place], nodes)


def release(s: Any, offsets: Any, site: Any, unit: Any, mask: Any, row: Any) -> None:
    """All that the unit has done, if the `row` is its head, or else only its fence or its ticket."""
    if is_in(mask):
        nodes = s[row + first_of(unit) + plane.lane]
        node = history.event(s, first_of(unit), mask) if row == HEAD else history.joined(s, nodes)
        cells = _cells(s, offsets, site, unit)
        cells.put(_skip(s, site, RELEASED), history.join_each(s, _nodes(s, cells, site, RELEASED), node))


def end_phase(s: Any, offsets: Any, site: Any, unit: Any, mask: Any) -> None:
    """Those that wait at a barrier acquire from its first layer."""
    if is_in(mask):
        cells = _cells(s, offsets, site, unit)
        cells.put(_skip(s, site, WRITER), _nodes(s, cells, site, RELEASED))


def fence(s: Any, unit: Any, mask: Any) -> None:
    if is_in(mask):
        me = first_of(unit) + plane.lane
        _learn(s, unit, s[SEEN + me])
        s[SEEN + me], s[FENCED + me] = 0, history.event(s, first_of(unit), mask)


def issue(s: Any, unit: Any, mask: Any, engine: Any) -> None:
    """Loads land in any order, and the others in turn. A product has one ticket for its plane."""
    if is_in(mask):
        me, head = first_of(unit) + plane.lane, head_of(s, first_of(unit), plane.lane)
        place = TICKET + engine * ROW + me
        if engine == PRODUCT:
            s[place] = history.new(s, s[TICKET + engine * ROW + unit], 0)
        else:
            s[place] = history.new_for_each(s, 0 if engine == LOAD else s[place], head)
        if engine == COPY:
            s[OLDEST_COPY + me] = s[OLDEST_COPY + me] or s[place]


def _group(engine: Any, number: Any, me: Any) -> Any:
    return GROUPS + (engine * QUEUE + number % QUEUE) * ROW + me


def commit(s: Any, unit: Any, mask: Any, engine: Any) -> None:
    if is_in(mask):
        me = first_of(unit) + plane.lane
        count, common = s[COMMITS + engine * ROW + me], s[COMMITS + engine * ROW + unit]
        if plane.all(count == common):  # which needs no scatter
            s[_group(engine, common, me)] = s[TICKET + engine * ROW + me]
        else:
            s[_group(engine, count, me)] = s[TICKET + engine * ROW + me]
        s[COMMITS + engine * ROW + me] = count + 1


def wait(s: Any, unit: Any, mask: Any, engine: Any, pending: Any) -> None:
    if is_in(mask):
        me, common = first_of(unit) + plane.lane, s[CUBE_HEAD + unit // MOST_UNITS]
        ticket = last = s[TICKET + engine * ROW + me]
        if pending:
            number = s[COMMITS + engine * ROW + me] - pending - 1
            ticket = s[_group(engine, number, me)] if number >= 0 else 0
        if plane.any(ticket != 0):
            # A ticket reaches the head that its unit had as it was issued.
            is_newer = engine != PRODUCT and ticket > common and head_of(s, first_of(unit), plane.lane) == common
            _learn(s, unit, ticket, is_newer)
            if engine == COPY:
                s[OLDEST_COPY + me] = history.first_after(s, ticket, last)


def note_landed(s: Any) -> None:
    """At a sync, in a kernel whose only engine is that of copies."""
    oldest = s[FLOOR]
    for first in _planes(s, 0, 1):
        oldest = min(oldest, s[OLDEST_COPY + first + plane.lane] or oldest)
    s[LANDED] = plane.min(oldest)
