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
from ..analysis.facts import Facts
from ..analysis.intervals import within
from ..analysis.variance import Variance, across_plane
from ..jam import jam
from ..optional import optional
from ..over import is_near

_LONGEST_BODY = 96  # operations for one index
_SAFE = (-(1 << 56), 1 << 56)  # a few steps within these cannot wrap
_USUAL = 4  # iterations at once
_LINE = 128  # bytes
_MOST_LOADED, _MOST_OPERATIONS = 64, 512  # in a loop that is unrolled further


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
    def __init__(self, program: Program, copies: int) -> None:
        super().__init__()
        self.program, self.copies = program, copies
        self.facts = Facts().follow(program.body)

    @functools.cached_property
    def _lanes(self) -> Variance:
        return across_plane(self.program, lockstep=False)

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

    def _depths(self, body: Block, start: Value, along: Variance) -> list[int]:
        """How many iterations each of the loops that replace this one does at once."""
        if body.contains("div", "sqrt") and len(body.ops) <= _LONGEST_BODY // 2 and self.copies == 1:
            self.program.wants_registers = True
            usual = 2 * _USUAL
        else:
            usual = _USUAL
        loads = [op for op in body.walk() if op.code == "load"]
        walks = [op for op in loads if op.attr.buffer.space == "global" and along[op.args[0]] == 1]
        if self.program.trusts_library or not walks or not isinstance(start, Constant) or body.contains("if"):
            return [usual]
        # A unit that goes along a row of its own takes a whole line, before the others push that out of the cache.
        is_apart = any((stride := self._lanes[op.args[0]]) != 0 and not is_near(stride) for op in walks)
        deep = _LINE // min(op.moved.size for op in walks) if is_apart and self.copies == 1 else 2 * _USUAL
        while deep * len(loads) > _MOST_LOADED or deep * body.count_ops() > _MOST_OPERATIONS:
            deep //= 2
        self.program.wants_registers |= deep > 2 * _USUAL
        return [deep, usual] if deep > usual else [usual]

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        counter = self._counter(op) if op.code == "while" else None
        if counter is None:
            return super().rewrite(op, args)
        (head, body), induction = op.blocks, self.facts.inductions[counter]
        assert induction.step
        low, high = self.facts.interval(induction.step)
        along = Variance(body, lambda _: 0, dict.fromkeys(head.params) | {counter: low if low == high else None})
        if not self._loads_can_lead(op, along):
            return super().rewrite(op, args)
        for times in self._depths(body, induction.start, along):
            args = self._unrolled(op, args, counter, times)
        return self.b.loop(args, lambda *carried: self.head(op, carried), lambda *_: self.body(op), "rolled")

    def _unrolled(self, loop: Op, args: list[Value], counter: Value, times: int) -> list[Value]:
        b, (head, body), induction = self.b, loop.blocks, self.facts.inductions[counter]
        assert induction.step
        assert induction.stop
        stride, which = self[induction.step], head.params.index(counter)
        free, chained = _split(body, set(head.params) - {counter})
        leaps = [b.op("mul", stride, k) for k in range(times + 1)]
        is_safe = within(self.facts.interval(induction.stop), _SAFE)
        stop = b.op("sub" if is_safe else "saturating_sub", self[induction.stop], leaps[-2])
        advance = "saturating_add" if body.yields[which].source("saturating_add") else "add"

        def test(*carried: Value) -> Value:
            carried[which].name = counter.name
            return b.op("le" if induction.inclusive else "lt", *(carried[which], stop)[:: induction.direction])

        def step(*carried: Value) -> list[Value]:
            counters = [b.op(advance if leap is leaps[-1] else "add", carried[which], leap) for leap in leaps]
            copiers = [Rewriter(b, self.mapping | {counter: each, head.yields[0]: TRUE}) for each in counters[:-1]]
            jam(copiers, free)
            values = list(carried)
            for copier, following in zip(copiers, counters[1:], strict=True):
                copier.bind(head.params, values)
                for inner in chained:
                    copier.visit(inner)
                values = [following if k == which else copier[value] for k, value in enumerate(body.yields)]
            return values

        return b.loop(args, test, step, "rolled")


@optional
def unroll_loops(program: Program, copies: int) -> None:
    """A unit runs `copies` indices in step."""
    if program.body.contains("while"):
        program.body = prune(_Unroll(program, copies).run(program.body))
