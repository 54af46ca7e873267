"""Unrolls loops, with the loads of several iterations ahead of their use.

A GPU issues in order, and its compiler moves no load past a branch, such as a check or a division's slow path.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ...ir.builder import is_speculatable
from ...ir.nodes import TRUE, Block, Constant, Op, Value
from ...ir.ops import EFFECTS, PLANE
from ...ir.program import Program
from ...ir.rewrite import Rewriter, prune
from ...ir.types import i64
from ...lang.memory import WIDEST_ACCESS
from ..analysis.alignment import Alignment
from ..analysis.facts import Facts
from ..analysis.intervals import within
from ..analysis.polynomials import add
from ..analysis.variance import Variance, across_plane
from ..chip import Chip
from ..jam import jam
from ..optional import optional
from ..over import is_near
from .blocks import is_sparse

_LONGEST_BODY = 96  # operations for one index
_SAFE = (-(1 << 56), 1 << 56)  # a few steps within these cannot wrap
_MOST_LOOPS = 100  # in a kernel, past which the vendors' compilers would take too long over their copies
_USUAL = 4  # iterations at once
_LINE, _PREFETCHED, _AHEAD = 128, 64, 512  # bytes: in a line, that one prefetch brings, and how far ahead it looks
_MOST_LOADED, _MOST_OPERATIONS = 64, 512  # in a loop that is unrolled further


def _is_far(stride: int | None) -> bool:
    return stride != 0 and not is_near(stride)


def _needs(op: Op) -> set[Value]:
    return {*op.args, *(value for block in op.blocks for value in block.operands())}


def _split(body: Block, carried: set[Value]) -> tuple[list[Op], list[Op]]:
    """The operations that need not wait for the iteration before, and the rest."""
    free, chained, waiting, guarded = [], [], set(carried), False
    for op in body.ops:
        if waiting.isdisjoint(_needs(op)) and (is_speculatable(op) or not guarded) and not op.contains("store"):
            free.append(op)
        else:
            chained.append(op)
            waiting.update(op.results)
            guarded = guarded or op.contains("check")
    return free, chained


class _Unroll(Rewriter):
    def __init__(self, program: Program, chip: Chip, copies: int) -> None:
        super().__init__()
        self.program, self.copies, self.has_prefetch = program, copies, chip.has("prefetch")
        self.facts = Facts().follow(program.body)

    @functools.cached_property
    def _lanes(self) -> Variance:
        return across_plane(self.program, lockstep=False)

    @functools.cached_property
    def _alignment(self) -> Alignment:
        return Alignment(self.program.body, self.program.assumptions)

    def _counter(self, loop: Op) -> Value | None:
        """The one value that decides when a loop ends, if it takes even steps to a run-time end."""
        head, body = loop.blocks
        test = head.yields[0].source("lt", "le")
        if loop.attr or not test or head.ops != [test] or body.count_ops() > _LONGEST_BODY * self.copies:
            return None
        if (
            body.contains("while", *PLANE, *EFFECTS - {"check", "store"})
            or not body.buffers("global", "shared")
            or body.buffers("local")
        ):
            return None
        counter = next((param for param in head.params if param in test.args and param.type is i64), None)
        found = counter and self.facts.inductions.get(counter)
        if not (found and found.step and found.stop and within(self.facts.interval(found.step), _SAFE)):
            return None
        is_fixed = isinstance(found.start, Constant) and isinstance(found.stop, Constant)
        return None if is_fixed or (found.inclusive and not within(self.facts.interval(found.stop), _SAFE)) else counter

    def _loads_can_lead(self, loop: Op, along: Variance) -> bool:
        """Whether no load sees a store of the loop's: each is of other memory, or of the element to be updated."""
        body = loop.blocks[1]
        if not body.contains("store"):
            return True
        if self.program.trusts_library or body.contains("check") or body.buffers("shared"):
            return False  # the library unrolls what it should
        accesses = [op for op in body.walk() if op.code in ("load", "store")]
        read = list(dict.fromkeys(op.attr.buffer for op in accesses if op.code == "load"))
        for buffer in body.written():
            mine = [op for op in accesses if op.attr.buffer is buffer]
            places = {(op.args[0], op.attr.scale, op.moved.size) for op in mine}
            is_update = [op.code for op in mine] == ["load", "store"] and len(places) == 1
            if buffer in read and not (
                is_update and along[mine[0].args[0]] and mine[0].attr.scale >= mine[0].moved.size
            ):
                return False
        return bool(read) and all(
            self.program.assumptions.disjoint(buffer, [other for other in read if other.space == "global"])
            for buffer in dict.fromkeys(op.attr.buffer for op in accesses if op.code == "store")
        )

    def _depths(self, body: Block, walks: list[Op], is_apart: bool) -> list[int]:
        """How many iterations each of the loops that replace this one does at once."""
        is_branchy = body.contains("div", "sqrt") and len(body.ops) <= _LONGEST_BODY // 2 and self.copies == 1
        usual = deep = _USUAL * (1 + is_branchy)
        if walks and not body.contains("if"):
            # A unit with a row of its own takes a whole line, before the others push that out of the cache.
            deep = _LINE // min(op.moved.size for op in walks) if is_apart else 2 * _USUAL
            loads = sum(op.code == "load" for op in body.walk())
            while deep * loads > _MOST_LOADED or deep * body.count_ops() > _MOST_OPERATIONS:
                deep //= 2
        if is_branchy or deep > 2 * _USUAL:
            self.program.enough_cubes = self.program.enough_cubes or 1
        return [deep, usual] if deep > usual else [usual]

    def _peel(self, loop: Op, args: list[Value], counter: Value, walk: Op, times: int) -> tuple[list[Value], Value]:
        """Runs the iterations before a walk is aligned. From there on, its offset is carried in the counter's place.

        Returns what is carried, and how far that is ahead of the counter.
        """
        b, induction, offset = self.b, self.facts.inductions[counter], walk.args[0]
        which, width = loop.blocks[0].params.index(counter), min(WIDEST_ACCESS // walk.moved.size, times)
        parts = op.args if (op := offset.source("add")) else [offset, Constant(i64, 0)]
        row, start, stop = parts[parts[0] is counter], induction.start, induction.stop
        expand = self._alignment.expand
        assert stop
        if (
            counter not in parts
            or row in loop.blocks[1].definitions()
            or loop.results[which] in self.program.body.operands()
            or induction.inclusive
            or (self.facts.interval(induction.step or row), walk.attr.scale) != ((1, 1), walk.moved.size)
            or not all(within(self.facts.interval(value), _SAFE) for value in (row, stop))
            or not within(self.facts.interval(start), _SAFE)
            or self._alignment.divides(width, add(expand(row), expand(start)).items())
        ):
            return args, b.constant(0)
        first = b.op("mul", b.op("floordiv", b.op("add", b.op("add", self[row], args[which]), width - 1), width), width)
        end = b.op("min", self[stop], b.op("sub", first, self[row]))

        def test(*carried: Value) -> Value:
            self.head(loop, carried)
            self.mapping[loop.condition] = TRUE
            return b.op("lt", carried[which], end)

        args = b.loop(args, test, lambda *_: self.body(loop), "rolled")
        return [first if k == which else value for k, value in enumerate(args)], self[row]

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        counter = self._counter(op) if op.code == "while" else None
        if counter is None:
            return super().rewrite(op, args)
        b, (head, body), induction = self.b, op.blocks, self.facts.inductions[counter]
        assert induction.step
        low, high = self.facts.interval(induction.step)
        along = Variance(body, lambda _: 0, dict.fromkeys(head.params) | {counter: low if low == high else None})
        if not self._loads_can_lead(op, along):
            return super().rewrite(op, args)
        loads = [each for each in body.ops if each.code == "load" and not self.program.trusts_library]
        walks = [each for each in loads if each.attr.buffer.space == "global" and along[each.args[0]] == 1]
        apart = [each for each in walks if self.copies == 1 and _is_far(self._lanes[each.args[0]])]
        depths = self._depths(body, walks * isinstance(induction.start, Constant), bool(apart))
        args, shift = self._peel(op, args, counter, apart[0], depths[0]) if apart else (args, b.constant(0))
        for times in depths:
            can_prefetch = times > 2 * _USUAL and self.has_prefetch
            wanted = apart if can_prefetch and is_sparse(self.program, self.program.all_units) else []
            args = self._unrolled(op, args, counter, shift, times, wanted)
        args = [
            b.op("sub", arg, shift) if param is counter else arg for param, arg in zip(head.params, args, strict=True)
        ]
        return b.loop(args, lambda *carried: self.head(op, carried), lambda *_: self.body(op), "rolled")

    def _unrolled(
        self, loop: Op, args: list[Value], counter: Value, shift: Value, times: int, prefetched: list[Op]
    ) -> list[Value]:
        """A launch with few units has too few loads in flight, unless some are `prefetched`."""
        b, (head, body), induction = self.b, loop.blocks, self.facts.inductions[counter]
        assert induction.step
        assert induction.stop
        stride, which = self[induction.step], head.params.index(counter)
        free, chained = _split(body, set(head.params) - {counter})
        leaps = [b.op("mul", stride, k) for k in range(times + 1)]
        is_safe = within(self.facts.interval(induction.stop), _SAFE)
        stop = b.op("sub" if is_safe else "saturating_sub", b.op("add", self[induction.stop], shift), leaps[-2])
        advance = "saturating_add" if body.yields[which].source("saturating_add") else "add"

        def test(*carried: Value) -> Value:
            carried[which].name = counter.name
            return b.op("le" if induction.inclusive else "lt", *(carried[which], stop)[:: induction.direction])

        def step(*carried: Value) -> list[Value]:
            counters = [b.op("add", b.op("sub", carried[which], shift), leap) for leap in leaps[:-1]]
            copiers = [Rewriter(b, self.mapping | {counter: each, head.yields[0]: TRUE}) for each in counters]
            jam(copiers, free)
            for load in (load for load in prefetched if load in free):
                for copier in copiers[:: _PREFETCHED // load.moved.size]:
                    ahead = b.op("add", copier[load.args[0]], _AHEAD // load.moved.size)
                    where = b.emit("address", [ahead], [load.moved], load.attr.changed(update="load"))
                    b.emit("prefetch", where.results)
            values = list(carried)
            for copier, own in zip(copiers, counters, strict=True):
                copier.bind(head.params, [own if k == which else value for k, value in enumerate(values)])
                for inner in chained:
                    copier.visit(inner)
                values = [copier[value] for value in body.yields]
            values[which] = b.op(advance, carried[which], leaps[-1])
            return values

        return b.loop(args, test, step, "rolled")


@optional
def unroll_loops(program: Program, chip: Chip, copies: int) -> None:
    """A unit runs `copies` indices in step."""
    loops = [op for op in program.body.walk() if op.code == "while"]
    if len(loops) > _MOST_LOOPS:
        for loop in loops:
            loop.attr = loop.attr or "rolled"
    elif loops:
        program.body = prune(_Unroll(program, chip, copies).run(program.body))
