"""Tests an access against those that shadow memory remembers, and then records it."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ....ir.types import u64
from ....lang.control import unroll
from ....lang.maths import count_ones, trailing_zeros
from ....lang.positions import plane, unit
from . import history

from .state import (  # isort: skip
    BASE, BY_ENGINE, CROWDED, CUBE_SHIFT, FAULT, FIRST_UNWRITTEN, FLOOR, IS_ATOMIC, IS_FOR_ITS_CUBE, IS_REPEATED,
    IS_SHARED, LANDED, MAY_CROWD, MOST_RANKS, MOST_SITES, MOST_UNITS, NOW, OVERFLOW, PLANE_FLOOR, RACE, RANK_SHIFT,
    READERS, READS, ROW, SEES_RESULT, SITES, SITE_SHIFT, SITE_WORDS, START, TICKET, TIME_SHIFT, TRAITS, UNIT_SHIFT,
    UNWRITTEN, UNWRITTEN_READS, UPDATERS, WRITER, first_of, head_of, is_in, latest_of, report, word_for,
)  # fmt: skip

_PATIENCE = 1 << 20  # reads of unwritten memory, after which no race is going to explain the first


class Cells(NamedTuple):
    """Each lane's place in shadow memory. Most planes have a row of them, or one, and need no gathers."""

    s: Any
    places: Any
    first: Any  # lane 0's, if they are a row, and otherwise that of the first active lane
    is_row: Any
    is_one: Any

    def get(self, skip: Any) -> Any:
        s, first = self.s, self.first + skip
        return s[first + plane.lane] if self.is_row else s[first] if self.is_one else s[self.places + skip]

    def put(self, skip: Any, word: Any) -> None:
        if self.is_row:
            self.s[self.first + skip + plane.lane] = word
        elif self.is_one:
            self.s[self.first + skip] = word
        else:
            self.s[self.places + skip] = word


class _View(NamedTuple):
    """What a unit knows of other accesses with no look at the history. All but `cube_bits` are words of accesses."""

    own: Any
    blank: Any  # of no access. Any below it is of none either, in memory that has never been written.
    landed: Any
    floor: Any
    cube_bits: Any

    def doubt(self, word: Any) -> Any:
        """0 if it is the unit's own, or came before its cube's sync."""
        bits = self.cube_bits if word < self.landed else self.cube_bits | BY_ENGINE
        bits = bits if word < self.floor else bits | MOST_UNITS - 1 << UNIT_SHIFT
        return (word ^ self.own) & bits if word > self.blank else 0

    def distance(self, word: Any, plane_floor: Any) -> Any:
        """0 if it is sure to happen before, and else 1 within the plane, 2 within the cube, and 3 beyond."""
        apart = word ^ self.own
        in_plane = apart & (self.cube_bits | MOST_UNITS - plane.size << UNIT_SHIFT | BY_ENGINE) == 0
        is_past = (self.doubt(word) == 0) | (in_plane & (word < plane_floor))
        return 0 if is_past else 1 if in_plane else 2 if apart & self.cube_bits == 0 else 3


def unwritten(s: Any, offset: Any, site: Any, unit: Any) -> None:
    """It is held back for a while, since a write that is yet to come would make it a race."""
    report(s, FIRST_UNWRITTEN, UNWRITTEN, 0, word_for(s, site, unit, s[START]), offset)
    s[UNWRITTEN_READS] += 1
    if s[UNWRITTEN_READS] == _PATIENCE:
        report(s, FAULT, UNWRITTEN, 0, s[FIRST_UNWRITTEN + 2], s[FIRST_UNWRITTEN + 3])


def _is_race(s: Any, view: _View, word: Any, traits: Any, heads: Any) -> Any:
    theirs = s[SITES + (word >> SITE_SHIFT & MOST_SITES - 1) * SITE_WORDS + TRAITS] if traits & IS_ATOMIC else 0
    in_scope = (word ^ view.own) & view.cube_bits == 0 or not (traits | theirs) & IS_FOR_ITS_CUBE
    return not (traits & theirs & IS_ATOMIC and in_scope) and not history.happens_before(s, word, heads)


def _share(cells: Cells, distance: Any, skip: Any, apart: Any, mine: Any, traits: Any) -> None:
    """Keeps two accesses of a kind that need no order among themselves: one that is not the next writer's, if any."""
    latest = cells.get(skip)
    cells.put(skip, mine)
    if traits & SEES_RESULT:  # so it comes after all the others
        cells.put(skip + apart, 0)
        return
    far = distance(latest)
    if far and far >= distance(cells.get(skip + apart)):
        cells.put(skip + apart, latest)
        if traits & MAY_CROWD and far == 2 and not latest & BY_ENGINE:
            cells.put(skip + (CROWDED - READERS) * apart, cells.s[FLOOR])
    if not cells.is_row and cells.get(skip) != mine and distance(cells.get(skip + apart)) <= 1:
        cells.put(skip + apart, mine)


def _is_plain(s: Any, at: Any, view: _View, record: Any, partner: Any = None) -> Any:
    """Does all for the usual case, in which nothing is in doubt. A `partner` reads the same cells."""
    _, apart, _, _, tests, layer, traits, _ = record
    word = s[at]
    doubts = view.doubt(word) | (traits & READS if word < view.blank else 0)
    if layer == READERS or tests >> READERS:
        doubts |= view.doubt(s[at + apart])
    if partner is not None or tests >> READERS:
        doubts |= view.doubt(s[at + 2 * apart])
    if (is_plain := not plane.any(doubts != 0)) and layer >= WRITER:
        s[at + layer * apart] = view.own
        if partner is not None:
            s[at + 2 * apart] = partner
    return is_plain


def _has_usual_form(s: Any, offsets: Any, leader: Any, mask: Any, view: _View, record: Any) -> Any:
    """Deals with a row, a lone lane, or a run that a whole plane reads, if it can. The `view` is lane 0's."""
    (origin, _, shift, count, _, layer, _, _), lane = record, plane.lane
    first = origin + (offsets[leader] << (shift & 63))

    def seen_by(lane: Any) -> _View:
        return _View(view.own + (lane << UNIT_SHIFT), *view[1:])

    if count == 1 and mask & mask - 1 == 0:  # a masked vector is much slower
        return _is_plain(s, first, seen_by(leader), record)
    if count == 1 and not shift and plane.all(offsets[lane] - lane == offsets[leader] - leader):
        return _is_plain(s, first - leader + lane, seen_by(lane), record)
    if layer == READERS and count <= count_ones(u64(mask)) == plane.size and plane.all(offsets[lane] == offsets[0]):
        return plane.all(lane >= count or _is_plain(s, first + lane, view, record, seen_by(1 % plane.size).own))
    return False


def _word_at(s: Any, time: Any) -> Any:
    return s[BASE] + (max(time - s[START], 0) << TIME_SHIFT)


def _is_out_of_time(s: Any) -> Any:
    return s[NOW] - s[START] >> (s[CUBE_SHIFT] - TIME_SHIFT & 63) != 0


def is_left_over(s: Any, offset: Any, site: int, record: tuple[int, ...], is_row: bool) -> Any:
    """Does all for a row or a lone lane whose cells no other unit has touched since the last sync, or else nothing.

    It is compiled into the kernel, for shared memory that only the units of its cube access, and none by an engine.
    """
    origin, apart, _, _, tests, layer, traits, _ = record
    own, floor = word_for(s, site, unit.pos, latest_of(s, plane.pos * plane.size)), _word_at(s, s[FLOOR])
    words = [s[origin + k * apart + offset] for k in range(tests.bit_length())]
    in_doubt = words[WRITER] < s[BASE] if traits & READS else False
    for word in words:
        in_doubt |= (word >= floor) & ((word ^ own) & MOST_UNITS - 1 << UNIT_SHIFT != 0)
    is_left = _is_out_of_time(s) | (plane.any(in_doubt) if is_row else in_doubt)
    if not is_row:
        lanes = plane.ballot(True)
        is_left |= lanes & lanes - 1 != 0
    if layer >= WRITER and not is_left:
        s[origin + layer * apart + offset] = own
    return is_left


def access(s: Any, offsets: Any, site: Any, unit: Any, mask: Any) -> None:
    record = [s[SITES + site * SITE_WORDS + k] for k in range(SITE_WORDS)]
    origin, apart, shift, count, tests, layer, traits, engine = record
    first, base, start, lane = first_of(unit), s[BASE], s[START], plane.lane
    if _is_out_of_time(s):
        report(s, FAULT, OVERFLOW, 0, word_for(s, site, unit, start), 0)
    blank, cube_bits = base if traits & IS_SHARED else 0, -1 << (s[CUBE_SHIFT] & 63) | MOST_RANKS - 1 << RANK_SHIFT
    known = blank, _word_at(s, s[LANDED]), _word_at(s, s[FLOOR + unit // MOST_UNITS]), cube_bits
    word_of_first, is_simple = word_for(s, site, first, latest_of(s, first)), not engine | traits & IS_ATOMIC
    if not is_in(mask):
        return
    if is_simple and tests < 1 << UPDATERS:
        if _has_usual_form(s, offsets, unit - first, mask, _View(word_of_first, *known), record):
            return
    places, leader = (origin + (offsets[k] << (shift & 63)) for k in (lane, unit - first))
    row = leader - (unit - first) * count
    is_row = mask & mask - 1 != 0 and plane.all(places == row + lane * count)
    # Runs that are side by side are taken in the order of memory, so a lane then stands in for others.
    is_row = is_row and (count == 1 or (not count & count - 1 and count_ones(u64(mask)) == plane.size))
    cells = Cells(s, places, row if is_row else leader, is_row, not is_row and plane.all(places == leader))
    for k in unroll(range(count), by=1):
        skip = k * plane.size if is_row else k
        owner = skip + lane >> trailing_zeros(count) if is_row else lane
        own = mine = word_of_first + (owner << UNIT_SHIFT)
        if engine:
            mine = word_for(s, site, first + owner, s[TICKET + engine * ROW + first + owner]) | BY_ENGINE
        view, untested = _View(own, *known), tests
        distance = functools.partial(view.distance, plane_floor=_word_at(s, s[PLANE_FLOOR + first]))
        offset = (row + lane if is_row else places) + skip - origin >> (shift & 63)
        while untested:
            which = trailing_zeros(untested)
            untested &= untested - 1
            word = cells.get(which * apart + skip)
            if which == WRITER and word < blank:
                if traits & READS:
                    unwritten(s, offset, site, first + owner)
                elif traits & IS_ATOMIC:
                    cells.put(skip, blank)
            if view.doubt(word) and distance(word) and _is_race(s, view, word, traits, head_of(s, first, owner)):
                report(s, FAULT, RACE, word, mine, offset)
        if layer == WRITER:
            cells.put(skip, mine)
            if not is_row and not traits & IS_REPEATED and (winner := cells.get(skip)) != mine:
                report(s, FAULT, RACE, winner, mine, offset)
        elif layer > WRITER:
            _share(cells, distance, layer * apart + skip, apart, mine, traits)
