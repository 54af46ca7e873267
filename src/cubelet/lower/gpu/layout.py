"""Chooses the box of indices that each unit of an `over` launch takes, and the shape of a cube."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...ir.nodes import Op, Value
from ...ir.ops import ROWS
from ...ir.program import Program, formula
from ...lang.memory import WIDEST_ACCESS
from ..analysis.alignment import Alignment
from ..analysis.interior import BENDS
from ..atomics import wants_resident_cubes
from ..optional import is_optimising
from ..over import IndexSpace, is_near
from .blocks import choose_block, is_sparse

_UNITS = 256
GROUP = 32  # units that are laid out together: a plane, or half of a wide one
_LONGEST_STORE = 32  # bytes that a unit writes side by side. With more, a plane leaves too many lines half written.
_PATCH_ROWS, PLANE_ROWS = 16, 8  # of units, where arrays run in different directions
_FEW_ROWS, _LONG_ROW = 24, 1 << 13  # of indices, for which a cube with a row for each plane would be partly idle
_SHORT_ROW = 512  # units
_QUICK_FUNCTIONS = {"exp", "exp2", "log", "log2", "log10", "sqrt", "copysign"}
_MOST_OPERATIONS = 2048  # in the copies of a body


class Layout:
    def __init__(self, program: Program) -> None:
        self.program, self.space = program, IndexSpace(program)
        space = self.space
        self.alignment = Alignment(space.body, program.assumptions)
        if space.crossed is not None:
            self._orient(space.fast, space.crossed)
        program.is_resident = is_optimising() and wants_resident_cubes(program, space.body)
        self.box = dict.fromkeys(space.axes, 1)  # the indices that a unit takes along each axis
        self.early = 0  # how far before index 0 the boxes start, so that their accesses are aligned
        self.spread = False  # whether a unit's indices are a plane apart, for accesses that cannot be merged
        if is_optimising() and not (space.body.contains("print") or space.body.buffers("local")):
            self._choose_block() if space.has_loops else self._choose_box()
        is_few = (
            is_optimising()
            and space.has_loops
            and space.crossed is None
            and not program.is_resident
            and is_sparse(program, space.size)
        )
        self.units = max(GROUP, program.lanes) if is_few else _UNITS  # so that every multiprocessor gets some
        # The shape of a cube, if it covers a patch of the two fastest axes and not a stretch of the flattened space.
        self.slow = [axis for axis in reversed(space.axes) if axis != space.fast]
        self.slow.sort(key=lambda axis: axis != space.crossed)
        self.patch: tuple[int, int] | None = None
        wide = f"{formula(space.extents[space.fast])} >= {128 * self.box[space.fast]}"
        if space.crossed is not None and not self.spread:
            self.patch = self._crossed_patch(space.crossed)
        elif self.slow and program.assumptions.decide(wide):
            height = " * ".join(formula(space.extents[axis]) for axis in self.slow)
            is_flat = f"{height} < {_FEW_ROWS} and {formula(space.extents[space.fast])} >= {_LONG_ROW}"
            self.patch = (self.units, 1) if program.assumptions.decide(is_flat) else (GROUP, self.units // GROUP)
        elif self.slow and self.spread and not (space.has_loops or self._updates_along()):
            rows, self.box[space.fast], self.spread = self.box[space.fast], 1, False  # short rows: take several
            if program.assumptions.decide(f"{formula(space.extents[self.slow[0]])} >= {8 * rows}"):
                self.box[self.slow[0]] = rows
        self.moving = [axis for axis in space.axes if self.box[axis] > 1]
        self.interior = space.interior(self.moving, enters_loops=True) if self.moving else None
        self.keeps_bends = self._bends_often()
        if self.keeps_bends:
            self.interior = space.interior(self.moving, keeps_bends=True, enters_loops=True)
        # Where the only edge is the end of a row, each index that is left over gets a unit to itself.
        is_plain = self.interior and not (self.interior.conditions or self.early or self.spread or space.has_loops)
        self.leftovers = bool(is_plain and self.moving == [space.fast])

    def _bends_often(self) -> bool:
        """Where short rows wrap around or are clamped, too many planes would wait for a unit at an edge."""
        has_bends = self.interior and any(value.source(*BENDS) for value in self.interior.outcomes)
        length, longest = formula(self.space.extents[self.space.fast]), _SHORT_ROW * self.box[self.space.fast]
        return bool(has_bends and self.slow) and self.program.assumptions.decide(f"{length} <= {longest}")

    def _updates_along(self) -> bool:
        """Whether it has atomics that cannot merge, and that are quickest if neighbouring lanes have neighbours."""
        space, can_merge = self.space, not self.program.is_resident
        updates = [op for op in space.accesses if op.code == "atomic" and space.stride(op, space.fast) == 1]
        return any(not (can_merge and op.moved.is_float and op.attr.update == "add") for op in updates)

    def _orient(self, fast: int, crossed: int) -> None:
        """A transpose is tiled if one side fills a row of the cube, and the other fills a unit's box."""
        space, decide = self.space, self.program.assumptions.decide
        can_swap = 2 * space.votes(crossed, space.accesses) >= space.votes(fast, space.accesses)
        for first, second in [(fast, crossed), (crossed, fast)][: 1 + can_swap]:
            if decide(f"{formula(space.extents[first])} >= 32 and {formula(space.extents[second])} >= 8"):
                space.fast, space.crossed = first, second
                return
        space.crossed = None

    def _crossed_patch(self, crossed: int) -> tuple[int, int]:
        """Where one side is short, a cube is flatter and a box narrower, so that a plane's lines stay close."""
        space, rows = self.space, _PATCH_ROWS
        while rows > 1 and self.program.assumptions.decide(
            f"{formula(space.extents[crossed])} <= {rows // 2 * self.box[crossed]}"
        ):
            rows //= 2
        if rows < PLANE_ROWS and not self.early:
            stores_across = any(op.code == "store" and is_near(space.stride(op, crossed)) for op in space.accesses)
            size = max(op.moved.size for op in space.accesses)
            self.box[space.fast] = min(self.box[space.fast], max(1, (2 if stores_across else 4) // size))
        return _UNITS // rows, rows

    def _choose_box(self) -> None:
        space = self.space
        room = _MOST_OPERATIONS // (len(space.shorts()) * max(1, space.body.count_ops()))
        for axis in (space.fast, space.crossed):
            near = [
                op
                for op in space.accesses
                if axis is not None and is_near(space.stride(op, axis)) and op.code != "atomic"
            ]
            if axis is None or not near or room < 2:
                continue
            reach = max(self._reach(op, axis) for op in near)
            size = max(math.gcd(reach, WIDEST_ACCESS), *(op.moved.size for op in near))
            width = min(WIDEST_ACCESS // size, 1 << room.bit_length() - 1, 16 if space.crossed is None else 8)
            while width > 1 and any(
                op.code == "store" and self._reach(op, axis) * width > _LONGEST_STORE for op in near
            ):
                width //= 2
            leader = next((op for op in near if op.code == "store"), near[0])
            early = None if self._updates_along() else self._misalignment(leader, axis, width)
            if early is None and axis == space.fast:
                self.box[axis], self.spread = min(max(width, 4), 8, 1 << room.bit_length() - 1), True
                if space.crossed is not None and room >= 8:
                    self.box |= {axis: 2, space.crossed: 4}  # so that a cube uses whole lines in both directions
                return
            if early is not None and (axis == space.fast or not early):
                if size == 2 and space.crossed is None and self._is_heavy() and room >= 2 * width:
                    width *= 2  # a second load in flight keeps the memory busy while units compute
                self.box[axis], self.early, room = width, self.early or early, room // width

    def _choose_block(self) -> None:
        """Its indices are side by side if accesses merge, as they do too where a window slides in an unrolled loop."""
        space, looped = self.space, self.space.body.looped()
        self.box |= choose_block(space)
        width, loops = self.box[space.fast], [op for op in looped if op.code == "while"]
        nested = any(loop.blocks[1].contains("while") for loop in loops)
        counters = [param for loop in loops if not nested for param in loop.blocks[0].params]
        near = [op for op in space.accesses if op in looped and is_near(space.stride(op, space.fast))]
        self.spread = width > 1 and any(
            (space.indices[space.fast],) not in self.alignment.expand(op.args[0])
            or self._misalignment(op, space.fast, width, counters) != 0
            for op in near
        )
        if math.prod(self.box.values()) > width:
            self.program.enough_cubes = 2  # or a compiler may spend so many registers that only one fits

    def _is_heavy(self) -> bool:
        return self.space.body.contains(
            *(code for code, row in ROWS.items() if row.python and code not in _QUICK_FUNCTIONS)
        )

    def _reach(self, access: Op, axis: int) -> int:
        """The bytes from one index to the next."""
        return access.moved.size * abs(self.space.stride(access, axis) or 1)

    def _misalignment(self, access: Op, axis: int, width: int, ignored: Sequence[Value] = ()) -> int | None:
        """How many indices past an aligned address index 0 is, if that is the same in all rows."""
        size, index = access.moved.size, self.space.indices[axis]
        if access.attr.buffer.align < size * width or access.attr.scale != size:
            return None
        terms = dict(self.alignment.expand(access.args[0]))
        stride, start = terms.pop((index,), 0), terms.pop((), 0)
        shorts = {self.space.indices[k] for k in range(len(self.space.extents)) if k not in self.space.axes}
        shorts.update(value for value in ignored if (value,) in terms)
        others = [(term, n) for term, n in terms.items() if shorts.isdisjoint(term)]
        if stride and not self.alignment.divides(width, others):
            return None
        return start % width if stride == 1 else 0
