"""The layout of a thread's state, which is an array of 64-bit words, and of the word that records an access."""

from __future__ import annotations

from typing import Any

from ....lang.positions import cluster, plane, unit

# An access, from the low bits: whether an engine makes it, its site, its unit, its cube's rank, its time within its
# cluster's run, and one more than the position of that cluster's first cube. The launch decides where the last starts.
BY_ENGINE, SITE_SHIFT, UNIT_SHIFT, RANK_SHIFT, TIME_SHIFT = 1, 1, 14, 24, 27
MOST_SITES, MOST_UNITS, MOST_RANKS = 1 << 13, 1 << 10, 1 << 3
NEVER_WRITTEN = -1  # in place of one

# Shadow memory has these layers, each with a word for every cell. Readers and updaters have two: the latest, and the
# most distant of the others. The last layer holds what an atomic or a barrier has released.
WRITER, READERS, UPDATERS, RELEASED = 0, 1, 3, 5
# Where only syncs order units, that has instead the floor since which two planes have read the cell. Any write before
# the next sync races with one of those, so further reads need not be recorded.
CROWDED = RELEASED

# What goes on beside a unit. Each operation has a ticket, which the unit that waits for it acquires.
COPY, LOAD, STORE, LANDING, PRODUCT = ENGINES = range(1, 6)
QUEUE = 8  # groups that are remembered

# A site's record: where its shadow is, how an offset becomes so many cells, and which layers it tests and writes.
ORIGIN, APART, SHIFT, CELLS, TESTS, LAYER, TRAITS, ENGINE = range(SITE_WORDS := 8)
IS_SHARED, IS_ATOMIC, IS_FOR_ITS_CUBE, READS, WRITES, SEES_RESULT, IS_REPEATED, MAY_CROWD = (1 << k for k in range(8))

RACE, UNWRITTEN, DIVERGENCE, OVERFLOW = range(1, 5)

RING = 1 << 22  # nodes of history that are remembered
MEETINGS_KEPT = 1 << 10
ROW = MOST_RANKS * MOST_UNITS + 72  # has a word for each unit of a cluster, and is padded for the cache's sake

size = 0


def _take(words: int = 1) -> int:
    global size
    size += words
    return size - words


# Each report has its kind, the earlier access, the later one, and that one's offset.
FAULT, FIRST_UNWRITTEN = _take(8), _take(8)
# Of the launch. `ORIGINS` is where the `START` of each cluster is kept, if they can synchronise with each other.
UNITS, RANKS, CUBE_SHIFT, HAS_HISTORY, ORIGINS = (_take() for _ in range(5))
# The next time, the cluster's first, the first in the ring, and the cluster's part of an access.
NOW, START, ZERO, BASE = (_take() for _ in range(4))
# The latest search of the history: from where, how far back, and its number.
ROOT, DEPTH, SEARCH = (_take() for _ in range(3))
# Two counts, and the time before which the whole cube knows all copies to have landed.
UNWRITTEN_READS, CLUSTER_SYNCS, LANDED = (_take() for _ in range(3))
_take(-size % 8)
# For each cube: the time of its latest sync, the head that this gave its units, how many syncs it has had, and when
# one of its planes last had an event or a new head.
FLOOR, CUBE_HEAD, CUBE_SYNCS, STIRRED = (_take(MOST_RANKS) for _ in range(4))
# And for the calls of a sync that its units have to agree on: the floor at the latest, their count, and the first.
MEETING_FLOOR, MEETINGS, FIRST_MEETING = (_take(MOST_RANKS) for _ in range(3))
# For each plane, at its first unit: its latest event, its latest sync, and when one of its heads last changed.
LATEST, PLANE_FLOOR, LEARNED = (_take(ROW) for _ in range(3))
# For each unit. Those from `FENCED` to `MET` start at 0 in each cluster.
HEAD, FENCED, SEEN, PASSED, PASSED_IN_CLUSTER, OLDEST_COPY = (_take(ROW) for _ in range(6))
TICKET, COMMITS = (_take(len(ENGINES) * ROW) - ROW for _ in range(2))  # by engine
MET, WAITING = _take(ROW), _take(ROW)
GROUPS = _take(len(ENGINES) * QUEUE * ROW) - QUEUE * ROW
MEETING_LOG = _take(MOST_RANKS * MEETINGS_KEPT)
SITES = _take(MOST_SITES * SITE_WORDS)
# For each node of the history.
LEFT, RIGHT, LANES, NEXT, MARK, STACK = (_take(RING + 72) for _ in range(6))


def own_number() -> Any:
    """Of the unit, within its cluster."""
    return cluster.rank * MOST_UNITS + unit.pos


def is_in(mask: Any) -> Any:
    return mask >> plane.lane & 1 != 0


def first_of(unit: Any) -> Any:
    """The first unit of its plane."""
    return unit & -plane.size


def latest_of(s: Any, first: Any) -> Any:
    """The time of the plane with this first unit: its latest event, or its own place in its cube's floor."""
    return max(s[LATEST + first], s[FLOOR + first // MOST_UNITS] + first % MOST_UNITS // plane.size * s[HAS_HISTORY])


def head_of(s: Any, first: Any, lane: Any) -> Any:
    common = s[CUBE_HEAD + first // MOST_UNITS]
    return max(s[HEAD + first + lane], common) if s[LEARNED + first] > s[FLOOR + first // MOST_UNITS] else common


def word_for(s: Any, site: Any, unit: Any, time: Any) -> Any:
    return s[BASE] | time - s[START] << TIME_SHIFT | unit << UNIT_SHIFT | site << SITE_SHIFT


def report(s: Any, at: int, kind: int, earlier: Any, later: Any, offset: Any) -> None:
    """The first active lane's, unless there has been one already."""
    if not s[at]:
        s[at + 1], s[at + 2], s[at + 3] = earlier, later, offset
        s[at] = kind
