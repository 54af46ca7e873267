"""Proves inequalities between integers.

A goal `p >= 0` is reduced by eliminating its latest value, using an inequality about that value, until only the
launch's parameters are left. What remains is then either evident, or left for the launcher to test as a guard.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...ir.nodes import Constant, Param, Value
from ...ir.program import Assumptions
from . import polynomials as poly
from .facts import Facts
from .intervals import Interval
from .polynomials import Expander, Polynomial

_EFFORT = 120  # eliminations for one goal
_ONE = poly.constant(1)


class Prover:
    def __init__(self, facts: Facts, assumptions: Assumptions) -> None:
        self.facts = facts
        self.assumptions = assumptions
        self.expand = Expander(facts.exact.__contains__)
        self._needed: dict[str, int] = {}  # the least that each formula must be
        self._effort = 0

    def ordered(self, a: Value, b: Value, gap: int, guarded: bool) -> bool:
        """Whether `a + gap <= b` here. If `guarded`, it need only hold for launches like the example."""
        if self.facts.interval(a)[1] + gap <= self.facts.interval(b)[0]:
            return True
        guarded = guarded and self.assumptions.guards_proofs
        goal = poly.add(poly.add(self.expand(b), self.expand(a), -1), _ONE, -gap)
        for allowed in (False, True)[: 1 + guarded]:
            self._effort = _EFFORT if allowed else _EFFORT // (5 if guarded else 10)
            guards = self._prove(goal, allowed)
            if guards is not None:
                for formula, least in guards:
                    self._needed[formula] = max(least, self._needed.get(formula, least))
                return True
        return False

    def commit(self) -> None:
        for formula, least in self._needed.items():
            self.assumptions.holds(f"{formula} >= {least}")

    def _interval(self, p: Polynomial) -> Interval:
        return poly.bounds(p, self.facts.interval)

    def _prove(self, goal: Polynomial, guarded: bool) -> list[tuple[str, int]] | None:
        """The guards that a proof needs, or None if there is no proof."""
        low, high = self._interval(goal)
        if low >= 0 or high < 0:
            return [] if low >= 0 else None
        atom = _latest(goal)
        if atom is None:
            return self._guard(goal) if guarded else None
        self._effort -= 1
        linear = poly.factor_out(goal, atom)
        if self._effort < 0 or linear is None or not (sign := self._sign(linear[0])):
            return None
        slope, rest = linear
        for fact in self._about(atom):
            split = poly.factor_out(fact, atom)
            if split and self._sign(split[0]) == sign and min(sign * n for n in self._interval(split[0])) > 0:
                # With k the fact's slope made positive, goal >= 0 follows from k * goal > -k, as these are integers.
                k = poly.add({}, split[0], sign)
                reduced = poly.add(poly.multiply(k, poly.add(rest, _ONE)), poly.multiply(slope, split[1]), -sign)
                if (guards := self._prove(poly.add(reduced, _ONE, -1), guarded)) is not None:
                    return guards
        return self._by_cases(atom, slope, rest, guarded)

    def _sign(self, p: Polynomial) -> int:
        low, high = self._interval(p)
        return 1 if low >= 0 else -1 if high <= 0 else 0

    def _guard(self, goal: Polynomial) -> list[tuple[str, int]] | None:
        terms = [
            ("+ " if n > 0 else "- ") + " * ".join([str(abs(n))] * (abs(n) != 1) + [_formula(v) for v in term])
            for term, n in sorted(goal.items(), key=lambda item: (-item[1], [v.serial for v in item[0]]))
            if term
        ]
        formula, least = " ".join(terms).removeprefix("+ "), -goal.get((), 0)
        return [(formula, least)] if self.assumptions.evaluate(formula) >= least else None

    def _by_cases(
        self, atom: Value, slope: Polynomial, rest: Polynomial, guarded: bool
    ) -> list[tuple[str, int]] | None:
        op = atom.source("min", "max", "select")
        if op is None:
            return None
        guards = []
        for case, taken in zip(op.args[-2:], (True, False), strict=True):
            with self.facts.scope():
                if op.code == "select":
                    if self.facts.interval(op.args[0]) == (not taken,) * 2:
                        continue
                    self.facts.assume(op.args[0], taken)
                found = self._prove(poly.add(poly.multiply(slope, self.expand(case)), rest), guarded)
            if found is None:
                return None
            guards += found
        return guards

    def _about(self, atom: Value) -> Iterator[Polynomial]:
        """Polynomials that are not negative, and in which `atom` is the latest value."""
        expand, interval = self.expand, self.facts.interval
        me: Polynomial = {(atom,): 1}

        def at_most(p: Polynomial, gap: int = 0) -> Polynomial:
            return poly.add(poly.add(p, me, -1), _ONE, -gap)

        def at_least(p: Polynomial) -> Polynomial:
            return poly.add(me, p, -1)

        for a, b, gap in self.facts.orders[:-65:-1]:
            if max(a.serial, b.serial) >= atom.serial:
                fact = poly.add(poly.add(expand(b), expand(a), -1), _ONE, -gap)
                if _latest(fact) is atom:
                    yield fact
        if induction := self.facts.inductions.get(atom):
            yield (at_least if induction.direction > 0 else at_most)(expand(induction.start))
        op = atom.op
        if op and op.is_pure and op.args[0].type.is_int:
            first, last = op.args[0], op.args[-1]
            positive = interval(last)[0] >= 0  # a divisor, which is checked for 0
            if op.code == "position" or (op.code == "mod" and positive):
                yield at_most(expand(last), 1)
            elif op.code in ("min", "max"):
                yield from map(at_most if op.code == "min" else at_least, map(expand, op.args))
            elif op.code == "and":
                yield from (at_most(expand(arg)) for arg in op.args if interval(arg)[0] >= 0)
            elif (op.code == "floordiv" and positive) or (op.code == "shr" and isinstance(last, Constant)):
                divisor = (
                    poly.constant(1 << last.value) if op.code == "shr" and isinstance(last, Constant) else expand(last)
                )
                remainder = poly.add(expand(first), poly.multiply(divisor, me), -1)
                yield remainder
                yield poly.add(poly.add(divisor, remainder, -1), _ONE, -1)
        low, high = interval(atom)
        yield at_least(poly.constant(low))
        yield at_most(poly.constant(high))


def _latest(p: Polynomial) -> Value | None:
    return max((v for term in p for v in term if not isinstance(v, Param)), key=lambda v: v.serial, default=None)


def _formula(value: Value) -> str:
    assert isinstance(value, Param)
    return value.formula
