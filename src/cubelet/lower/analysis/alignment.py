"""Which powers of two divide an address."""

from __future__ import annotations

from collections.abc import Iterable

from ...ir.nodes import Block, Param, Value
from ...ir.program import Assumptions
from ...ir.types import i64
from .polynomials import Expander, Monomial


class Alignment:
    def __init__(self, body: Block, assumptions: Assumptions) -> None:
        self.expand = Expander(lambda op: op.code != "saturating_add" and op.args[0].type is op.result.type is i64)
        self._assumptions = assumptions
        self._carried: dict[Value, tuple[Value, Value]] = {}
        for loop in (op for op in body.walk() if op.code == "while"):
            ways = list(zip(loop.args, loop.blocks[1].yields, strict=True))
            self._carried |= zip([*loop.blocks[0].params, *loop.results], 2 * ways, strict=True)
        self._supposed: set[tuple[Value, int]] = set()

    def divides(self, n: int, terms: Iterable[tuple[Monomial, int]]) -> bool:
        """Whether the power of two `n` divides each of these terms. This may add guards."""
        for term, factor in terms:
            rest = n // min(n, factor & -factor)
            if rest > 1 and not any(self._divides_atom(rest, atom) for atom in sorted(term, key=_params_last)):
                return False
        return True

    def _divides_atom(self, n: int, atom: Value) -> bool:
        if isinstance(atom, Param):
            return self._assumptions.decide(f"not {atom.formula} & {n - 1}")
        if (atom, n) in self._supposed:
            return True
        if op := atom.source("add", "sub", "mul"):  # one with too many terms to expand
            return (any if op.code == "mul" else all)(self.divides(n, self.expand(arg).items()) for arg in op.args)
        op = atom.source("select", "min", "max")
        ways = self._carried.get(atom) or (op.args[-2:] if op else ())
        self._supposed.add((atom, n))  # by induction, for a carried value
        try:
            return (
                bool(ways)
                and len(self._supposed) < 8
                and all(self.divides(n, self.expand(way).items()) for way in ways)
            )
        finally:
            self._supposed.remove((atom, n))


def _params_last(atom: Value) -> bool:
    return isinstance(atom, Param)
