"""Runs a kernel's own loops across the lanes, where it is they and not its indices that go along memory.

The lanes then share one index, so everything outside those loops is scalar code. Float sums keep their order.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from ...ir.nodes import TRUE, Access, Block, Op, Value
from ...ir.ops import EFFECTS, PLANE, identity
from ...ir.program import Program
from ...ir.rewrite import Rewriter, prune
from ...ir.types import i64
from ..analysis.facts import Facts
from ..analysis.intervals import within
from ..analysis.polynomials import add
from ..analysis.variance import Variance
from ..optional import optional
from ..over import is_near
from .runs import Runs, linear_forms

_FEWEST_LANES = 8
_SAFE = (-(1 << 62), 1 << 62)
_REDUCTIONS = ("add", "min", "max", "and", "or", "xor")


class _Vectorise(Rewriter):
    def __init__(self, program: Program, lanes: int) -> None:
        super().__init__()
        self.program, self.facts = program, Facts().follow(program.body)
        self.plans = {op: plan for op in program.body.walk() if op.code == "while" and (plan := self._plan(op))}
        longest = max((self._most_trips(loop, counter) for loop, (counter, _) in self.plans.items()), default=0)
        self.lanes = next((n for n in (lanes, lanes // 2, lanes // 4) if _FEWEST_LANES <= n <= longest), lanes)

    def _plan(self, loop: Op) -> tuple[Value, dict[Value, Op]] | None:
        """Its counter and reductions, if it can run across the lanes."""
        counter = self._counter(loop)
        reductions = self._reductions(loop, counter) if counter else None
        if counter and reductions is not None and self._is_independent(loop.blocks[1], counter):
            return counter, reductions
        return None

    def _most_trips(self, loop: Op, counter: Value) -> float:
        """As far as its form shows, as in `range(start, min(start + 16, n))`."""
        expand, found = linear_forms(), self.facts.inductions[counter]
        assert found.stop
        stops = nearer.args if (nearer := found.stop.source("min")) else [found.stop]
        lengths = [add(expand(stop), expand(found.start), -1) for stop in stops]
        return min((length.get((), 0) for length in lengths if not any(length)), default=math.inf)

    def _counter(self, loop: Op) -> Value | None:
        head, body = loop.blocks
        test = head.yields[0].source("lt")
        if loop.attr or not test or head.ops != [test] or body.contains("while", *PLANE, *EFFECTS - {"store"}):
            return None
        found = self.facts.inductions.get(test.args[0])
        steps_by_one = found and found.step and found.stop and self.facts.interval(found.step) == (1, 1)
        is_safe = test.args[0].type is i64 and within(self.facts.interval(test.args[1]), _SAFE)
        return test.args[0] if steps_by_one and is_safe else None

    def _reductions(self, loop: Op, counter: Value) -> dict[Value, Op] | None:
        """The operation that updates each other carried value, if nothing else in the loop looks at them."""
        head, body = loop.blocks
        uses, found = Counter(body.operands()), {}
        for param, end in zip(head.params, body.yields, strict=True):
            if param is not counter:
                op = end.source(*_REDUCTIONS)
                if not op or op not in body.ops or param not in op.args or uses[param] != 1 or uses[end] != 1:
                    return None
                if param.type.is_float and param.type.bits < 32:
                    return None
                found[param] = op
        return found

    def _is_independent(self, body: Block, counter: Value) -> bool:
        """Whether it goes along memory, with each iteration writing only elements that no other touches."""
        along = Variance(body, lambda _: 0, {counter: 1})
        accesses = [op for op in body.walk() if isinstance(op.attr, Access)]
        runs = Runs(self.program.assumptions, along)
        whole = {op for run in runs.among(accesses) if run.is_whole for op in run.ops}
        strides = [1 if op in whole else along[op.args[0]] for op in accesses]
        if not any(strides) or not all(stride == 0 or is_near(stride) for stride in strides):
            return False
        for buffer in body.written():
            mine = [op for op in accesses if op.attr.buffer is buffer]
            places, stride = list(map(runs.place, mine)), along[mine[0].args[0]] or 0
            end = max(place.constant + op.moved.size for op, place in zip(mine, places, strict=True))
            reach = end - min(place.constant for place in places)
            if len({place.terms for place in places}) > 1 or reach > abs(stride) * mine[0].attr.scale:
                return False
        arguments, written = body.buffers("global"), body.written()
        return all(self.program.assumptions.disjoint(each, arguments) for each in arguments if each in written)

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op in self.plans:
            args = self._in_vectors(op, *self.plans[op], dict(zip(op.blocks[0].params, args, strict=True)))
        return super().rewrite(op, args)

    def _in_vectors(
        self, loop: Op, counter: Value, reductions: dict[Value, Op], starts: dict[Value, Value]
    ) -> list[Value]:
        """Run as many whole vectors as there are, and return what the original loop is to start from."""
        b, (head, body) = self.b, loop.blocks
        in_order = {
            p for p, op in reductions.items() if op.code == "add" and p.type.is_float and not self.program.fast_math
        }
        apart = {p: b.constant(identity(op.code, p.type), p.type) for p, op in reductions.items() if p not in in_order}
        assert head.yields[0].op
        stop = b.op("sub", self[head.yields[0].op.args[1]], self.lanes - 1)

        def step(*carried: Value) -> list[Value]:
            values = dict(zip(head.params, carried, strict=True))
            index = b.op("add", values[counter], b.position("plane.lane", self.lanes))
            copier = Rewriter(b, self.mapping | values | {counter: index, head.yields[0]: TRUE})
            ends = dict(zip(head.params, copier.inline(body), strict=True))
            for param in in_order:
                term = copier[next(arg for arg in reductions[param].args if arg is not param)]
                ends[param] = b.emit("accumulate", [term, values[param]], [param.type]).result
            return list((ends | {counter: b.op("add", values[counter], self.lanes)}).values())

        which = head.params.index(counter)
        ends = b.loop(
            list((starts | apart).values()), lambda *carried: b.op("lt", carried[which], stop), step, "rolled"
        )
        return [
            b.op(reductions[p].code, starts[p], b.emit("reduce", [end], [p.type], reductions[p].code).result)
            if p in apart
            else end
            for p, end in zip(head.params, ends, strict=True)
        ]


@optional
def vectorise_loops(program: Program, lanes: int) -> None:
    """For a program that so far runs one index at a time."""
    if program.body.contains("atomic"):
        return  # each lane would repeat it
    rewriter = _Vectorise(program, lanes)
    if rewriter.plans:
        program.body = prune(rewriter.run(program.body))
        program.lanes, program.units = rewriter.lanes, (rewriter.lanes, 1, 1)
