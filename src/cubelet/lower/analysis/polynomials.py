"""Integer values as polynomials over other values."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...ir.nodes import Constant, Op, Value
from .intervals import Interval, product

Monomial = tuple[Value, ...]  # in order of serial; the empty one is the constant term
Polynomial = dict[Monomial, int]


class Place(NamedTuple):
    """An offset, as the part that is known only at run time, which neighbouring accesses share, plus a constant."""

    terms: frozenset[tuple[Monomial, int]]
    constant: int


def place_of(p: Polynomial, scale: int = 1) -> Place:
    return Place(frozenset((term, n * scale) for term, n in p.items() if term), p.get((), 0) * scale)


def constant(n: int) -> Polynomial:
    return {(): n} if n else {}


def add(a: Polynomial, b: Polynomial, factor: int = 1) -> Polynomial:
    """`a + factor * b`."""
    total = dict(a)
    for term, n in b.items():
        if coefficient := total.get(term, 0) + factor * n:
            total[term] = coefficient
        else:
            total.pop(term, None)
    return total


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for left, n in a.items():
        shifted = {tuple(sorted(left + right, key=lambda v: v.serial)): m for right, m in b.items()} if left else b
        total = add(total, shifted, n)
    return total


def bounds(p: Polynomial, of_atom: Callable[[Value], Interval]) -> Interval:
    low = high = 0
    for term, n in p.items():
        part = n, n
        for atom in term:
            part = product(part, of_atom(atom))
        low, high = low + part[0], high + part[1]
    return low, high


def factor_out(p: Polynomial, atom: Value) -> tuple[Polynomial, Polynomial] | None:
    """The `q` and `r` for which `p` is `q * atom + r`, if `p` is linear in `atom`."""
    if any(term.count(atom) > 1 for term in p):
        return None
    q = {tuple(v for v in term if v is not atom): n for term, n in p.items() if atom in term}
    return q, {term: n for term, n in p.items() if atom not in term}


class Expander:
    """Expands values through the operations that `transparent` accepts. Those that wrap are right modulo 2**bits."""

    def __init__(self, transparent: Callable[[Op], bool]) -> None:
        self._transparent = transparent
        self._known: dict[Value, Polynomial] = {}

    def __call__(self, value: Value) -> Polynomial:
        if value not in self._known:
            p = self._expand(value)
            self._known[value] = (
                p if p is not None and len(p) <= 16 and max(map(len, p), default=0) <= 4 else {(value,): 1}
            )
        return self._known[value]

    def _expand(self, value: Value) -> Polynomial | None:
        if isinstance(value, Constant):
            return constant(int(value.value))
        op = value.source("add", "saturating_add", "sub", "mul", "neg", "shl", "cast")
        if not op or not op.args[0].type.is_int or not self._transparent(op):
            return None
        first, last = self(op.args[0]), op.args[-1]
        match op.code:
            case "cast":
                return first
            case "neg":
                return add({}, first, -1)
            case "mul":
                return multiply(first, self(last))
            case "shl":
                return add({}, first, 1 << last.value) if isinstance(last, Constant) else None
        return add(first, self(last), -1 if op.code == "sub" else 1)
