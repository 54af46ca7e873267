"""Boxes for an `over` launch whose indices run loops.

Indices that agree on when each loop ends can go through it in step, and then they share loads. That gives a plain
matrix product its tile of registers, and a filter its sliding window.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...ir.builder import CHEAP, Builder
from ...ir.nodes import Block, Op, Value
from ...ir.program import Program, formula
from ...ir.rewrite import Rewriter
from ...lang.memory import WIDEST_ACCESS
from ..analysis.variance import Variance
from ..jam import across_copies
from ..over import IndexSpace, is_near

_FEWEST_UNITS = 1 << 15  # that keep a large chip busy
_WIDTH = 4
_MOST_CARRIED = 16  # words in all the copies of a loop
_MOST_OPERATIONS = 768  # in the copies of a body, before its loops are unrolled


def is_sparse(program: Program, units: str) -> bool:
    return program.assumptions.decide(f"{units} < {_FEWEST_UNITS}")


def _apart(block: Block, variance: Variance) -> Iterator[Op]:
    """The branches and loops that copies go through one after another."""
    for op in block.ops:
        if op.blocks and variance.varies(op.condition):
            yield op
        else:
            for inner in op.blocks:
                yield from _apart(inner, variance)


def _parted(space: IndexSpace, body: Block, axes: Sequence[int]) -> list[Op]:
    """A unit also has a copy for each index along the short axes."""
    different = [index for axis, index in enumerate(space.indices) if axis in axes or axis not in space.axes]
    return list(_apart(body, across_copies(body.ops, different)))


def _loops_in_step(space: IndexSpace, body: Block, axes: Sequence[int]) -> bool:
    return not any(op.contains("while") for op in _parted(space, body, axes))


def _can_understudy(space: IndexSpace, axes: Sequence[int]) -> bool:
    """An understudy does as its original does, unless it comes after it to something that it has since written."""
    for op in _parted(space, space.body, axes):
        read = [inner.attr.buffer for inner in op.walk() if inner.code == "load"]
        read = [buffer for buffer in dict.fromkeys(read) if buffer.space == "global"]
        for buffer in (buffer for block in op.blocks for buffer in block.written()):
            if buffer in read or not space.program.assumptions.disjoint(buffer, read):
                return False
    return True


def choose_block(space: IndexSpace) -> dict[int, int]:
    """How many indices a unit takes along the fastest axis, and along another whose indices load the same things."""
    body, fast, decide, looped = space.body, space.fast, space.program.assumptions.decide, space.body.looped()
    accesses = [op for op in space.accesses if op in looped]
    if not accesses or space.crossed is not None or body.contains("atomic", "inline", "poll"):
        return {}
    carried = max(sum(-(-value.type.size // 4) for value in op.results) for op in looped if op.code == "while")
    own = max(1, carried - 2)  # the copies share a counter
    room = min(_MOST_CARRIED // own, _MOST_OPERATIONS // body.count_ops()) // len(space.shorts())
    width = min(_WIDTH, WIDEST_ACCESS // max(op.moved.size for op in accesses))
    box = {}
    is_light = all(op.code in CHEAP for op in looped if op.is_pure)  # or the loads would hardly matter
    is_along = all(space.stride(op, fast) == 0 or is_near(space.stride(op, fast)) for op in accesses)
    if room >= width and is_light and is_along:
        inside = space.interior([fast], enters_loops=True).copier(Builder(), {}).run(body)
        is_long = f"{formula(space.extents[fast])} >= {8 * width} and {space.size} >= {width * _FEWEST_UNITS}"
        if _loops_in_step(space, inside, [fast]) and decide(is_long):
            box[fast], room = width, room // width
    loads = [op for op in accesses if op.code == "load" and space.stride(op, fast) != 0]
    for axis in reversed(space.axes):
        if any(space.stride(op, axis) == 0 for op in loads) and _loops_in_step(space, body, [*box, axis]):
            rows, extent = 1 << room.bit_length() >> 1, formula(space.extents[axis])
            each = box.get(fast, 1) * _FEWEST_UNITS
            while rows > 1 and not decide(f"{extent} >= {rows} and {space.size} >= {rows * each}"):
                rows //= 2
            box[axis] = max(rows, 1)
            break
    return box if _can_understudy(space, list(box)) else {}


class Understudy(Rewriter):
    """Copies the body for an index that, if it is out of range, does as another of its box but stores nothing."""

    def __init__(self, b: Builder, space: IndexSpace, corner: dict[int, Value], point: dict[int, Value]) -> None:
        tests = {axis: b.op("lt", i, space.extents[axis]) for axis, i in point.items() if i is not corner.get(axis, i)}
        nearest = {axis: b.op("select", test, point[axis], corner[axis]) for axis, test in tests.items()}
        super().__init__(b, space.mapping(point | nearest))
        self.is_real = b.all(list(tests.values()))

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op.code == "store":
            return self.b.branch(self.is_real, lambda: Rewriter.rewrite(self, op, args))
        return super().rewrite(op, args)
