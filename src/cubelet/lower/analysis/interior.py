"""Finds the tests that come out the same way all through the interior of a range.

Bounds checks, tests for a border and clamps are mostly linear in an index. Such a test holds for a whole range of the
index if it holds at both ends, so one test up front lets a copy of the code do without it. The same goes for the
counters of loops in that code.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...ir.builder import Builder, is_speculatable
from ...ir.nodes import FALSE, TRUE, Block, Constant, Op, Param, Value
from ...ir.ops import COMPARISONS, ROWS
from ...ir.program import Program
from ...ir.rewrite import Rewriter
from .facts import Facts, conjuncts
from .intervals import Interval, unwrapped, whole, within

BENDS = "min", "max", "mod"  # what clamps and wrap-arounds are made of
_ENLARGED = 1 << 10  # times, so that a small example has an interior too
Known = dict[Value, Value]


class _Form(NamedTuple):
    """Of a value that is linear in what moves, and can be computed ahead of the region."""

    movers: frozenset[Value]  # the indices and counters that it depends on
    bounds: Interval


class Interior:
    def __init__(
        self,
        program: Program,
        facts: Facts,
        region: Sequence[Block],
        moving: Sequence[Value],
        only_checks: bool = False,
        keeps_bends: bool = False,
        enters_loops: bool = False,
    ) -> None:
        """The tests are in the region's last block. `moving` are the indices. `facts` cover the whole kernel."""
        self.program, self.facts, self.moving = program, facts, moving
        self.inside = {value for block in region for value in block.definitions()}
        self.outcomes: dict[Value, Value] = {}  # what each test, clamp or wrap-around is in the interior
        self.conditions: list[tuple[str, Value, Value]] = []
        self._forms: dict[Value, _Form | None] = {}
        self._sample = functools.cache(self._find_sample)
        ops = list(region[-1].walk())
        heads = [op.blocks[0] for op in ops if op.code == "while" and enters_loops]
        self._counters = {
            param: found
            for head in heads
            for param in head.params
            if len(head.ops) == 1 and (found := facts.inductions.get(param)) and found.stop
        }
        ends = {op for head in heads for op in head.ops}  # which see a counter that has gone too far
        checked = {part for op in ops if op.code == "check" for part in conjuncts(op.args[0])}
        for op in ops:
            if op.code in (*COMPARISONS, *BENDS * (not keeps_bends)) and op.args[0].type.is_int:
                if op not in ends and (op.result in checked or not only_checks):
                    self._consider(op, op.result in checked)

    def _form(self, value: Value) -> _Form | None:
        if value in self.outcomes:
            return self._form(self.outcomes[value])
        if value in self.moving or value not in self.inside:
            return _Form(frozenset([value] if value in self.moving else ()), self.facts.interval(value))
        if value not in self._forms:
            self._forms[value] = self._derive_form(value)
        return self._forms[value]

    def _derive_form(self, value: Value) -> _Form | None:
        op, counter = value.op, self._counters.get(value)
        args = [counter.start, counter.stop] if counter else op.args if op and is_speculatable(op) else [None]
        forms = [form for arg in args if arg and (form := self._form(arg))]
        if len(forms) < len(args) or (op and isinstance(op.attr, tuple)):
            return None
        moves = [form.movers for form in forms]
        movers = frozenset[Value]().union(*moves)
        if op is None:
            return _Form(movers | {value}, self.facts.interval(value))
        bounds = unwrapped(op, [form.bounds for form in forms])
        if bounds is None or not within(bounds, whole(value.type)):
            return None if movers else _Form(movers, whole(value.type))
        linear = op.code in ("add", "sub", "neg") or (op.code == "mul" and not all(moves))
        linear = linear or (op.code in ("shl", "cast") and not any(moves[1:]) and value.type.is_int)
        return _Form(movers, bounds) if linear or not movers else None

    def _consider(self, op: Op, is_check: bool) -> None:
        a, b = op.args
        forms = self._form(a), self._form(b)
        if not (forms[0] and forms[1]):
            return
        moves = forms[0].movers | forms[1].movers
        if is_check and (op.code != "ne" or not moves):
            self._decide(op, TRUE, op.code, a, b)
            return
        samples = [(self._sample(a, quarter), self._sample(b, quarter)) for quarter in (1, 3) if moves]
        if not moves or any(None in pair for pair in samples):
            return
        if op.code in ("below", "mod"):
            if all(0 <= x < y for x, y in samples) and (op.code == "below" or forms[1].bounds[0] >= 0):
                self._decide(op, TRUE if op.code == "below" else a, "below", a, b)
        elif len({x < y for x, y in samples}) == 1 and all(x != y for x, y in samples):
            less = samples[0][0] < samples[0][1]
            low, high = (a, b) if less else (b, a)
            if op.code in ("min", "max"):
                self._decide(op, low if op.code == "min" else high, "le", low, high)
            else:
                outcome = op.code == "ne" or (less and op.code != "eq")
                self._decide(
                    op, TRUE if outcome else FALSE, "le" if op.code == ("le" if less else "lt") else "lt", low, high
                )

    def _decide(self, op: Op, outcome: Value, *condition: Any) -> None:
        self.outcomes[op.result] = outcome
        self.conditions.append(condition)

    def _find_sample(self, value: Value, quarter: int) -> Any:
        """A typical value in a large launch like the example, or None. A poor guess costs only speed."""
        if isinstance(value, Constant):
            return value.value
        if isinstance(value, Param):
            example, evaluate = self.program.assumptions.evaluate(value.formula), self.program.assumptions.evaluate
            size = min((evaluate(n.formula) for n in self.program.extents if isinstance(n, Param)), default=64)
            is_size = not value.formula.endswith("_value") or 2 * example >= size
            return example * (_ENLARGED if is_size else 1) if value.type.is_int else None
        if value in self.outcomes:
            return self._sample(self.outcomes[value], quarter)
        share = quarter if value in self.moving else 2
        if induction := self.facts.inductions.get(value):
            start, stop = (self._sample(end, quarter) if end else None for end in (induction.start, induction.stop))
            if start is None or stop is None:
                return None
            if value in self._counters:  # which goes all the way for each index
                return start if quarter == 1 else stop - induction.direction * (not induction.inclusive)
            return start + (stop - start) * share // 4
        op = value.op
        if op is None or not op.is_pure or value.type.is_float:
            return None
        args = [self._sample(arg, quarter) for arg in op.args]
        if None in args or op.code == "bitcast":
            return None
        if op.code == "position":
            return args[0] * {"task.first": 0, "task.last": 4}.get(op.attr, share) // 4
        if op.code in ("select", "cast"):
            return args[0] if op.code == "cast" else args[1] if args[0] else args[2]
        return value.type.convert(ROWS[op.code].fold(op.args[0].type, *args))

    def test(self, outer: Rewriter, ends: Sequence[Sequence[Value]]) -> Value:
        """Emit the test that all of a box is in the interior. `ends` has the two ends of each moving index."""
        b, flags = outer.b, []
        for corner in itertools.product(*ends):
            known = dict(zip(self.moving, corner, strict=True))
            for code, *operands in self.conditions:
                for point in self._with_counters(known, operands, outer):
                    flags.append(b.op(code, *(self._at(x, point, outer) for x in operands)))
        return b.all(list(dict.fromkeys(flags)))

    def _with_counters(self, known: Known, values: list[Value], outer: Rewriter) -> list[Known]:
        """One point for each combination of ends of the counters that these values depend on."""
        points, forms = [known], [form for value in values if (form := self._form(value))]
        for counter, (start, direction, _, stop, inclusive) in self._counters.items():
            if stop and any(counter in form.movers for form in forms):
                short = direction * (not inclusive)
                points = [
                    point | {counter: end}
                    for point in points
                    for end in (self._at(start, point, outer), outer.b.op("sub", self._at(stop, point, outer), short))
                ]
        return points

    def _at(self, value: Value, known: Known, outer: Rewriter) -> Value:
        if value in self.outcomes:
            return self._at(self.outcomes[value], known, outer)
        if value not in known:
            if value not in self.inside:
                return outer[value]
            assert value.op
            args = [self._at(arg, known, outer) for arg in value.op.args]
            known[value] = outer.b.op(value.op.code, *args, type=value.type, attr=value.op.attr)
        return known[value]

    def copier(self, builder: Builder, mapping: dict[Value, Value]) -> Rewriter:
        """A rewriter that copies the region as it is in the interior."""
        return _Copier(builder, mapping, self.outcomes)


class _Copier(Rewriter):
    def __init__(self, builder: Builder, mapping: dict[Value, Value], outcomes: dict[Value, Value]) -> None:
        super().__init__(builder, mapping)
        self.outcomes = outcomes

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op.is_pure and op.result in self.outcomes:
            return [self[self.outcomes[op.result]]]
        return super().rewrite(op, args)
