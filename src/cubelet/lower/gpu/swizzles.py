"""Turns offsets in swizzled memory into the places where their bytes really are.

An offset is taken apart as a polynomial, so that what is constant in it stays an addition to the address.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...ir.nodes import REMOTE_BITS, Access, Op, Value
from ...ir.program import Program
from ...ir.rewrite import Rewriter, prune
from ...lang.memory import WIDEST_ACCESS
from ..analysis.alignment import Alignment
from ..analysis.facts import Facts
from ..analysis.polynomials import Polynomial, add, bounds, constant
from ..divisions import truncate_divisions

_LINE = 128  # bytes, over which the banks repeat


class _Swizzle(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.facts = Facts().follow(program.body)
        self.expand = Alignment(program.body, program.assumptions).expand

    def _value(self, p: Polynomial) -> Value:
        b = self.b
        total: Value = b.constant(0)
        for term in sorted(p, key=lambda term: term[-1].serial if term else math.inf):
            product: Value = b.constant(p[term])
            for atom in term:
                product = b.op("mul", self[atom], product)
            total = b.op("add", total, product)
        return total

    def _atom(self, value: Value, low: int, high: int) -> Polynomial:
        self.facts.bounds[stand_in := Value(value.type)] = low, high
        stand_in.serial, self.mapping[stand_in] = value.serial, value
        return {(stand_in,): 1}

    def _divide(self, p: Polynomial, n: int) -> tuple[Polynomial, Polynomial]:
        whole, rest = divmod(p.get((), 0), n)
        quotient = add({term: factor // n for term, factor in p.items() if term and factor % n == 0}, constant(whole))
        remainder = add({term: factor for term, factor in p.items() if term and factor % n}, constant(rest))
        low, high = bounds(remainder, self.facts.interval)
        if low < 0 or high >= n:
            value = self._value(remainder)
            quotient = add(quotient, self._atom(self.b.op("floordiv", value, n), low // n, high // n))
            remainder = self._atom(self.b.op("mod", value, n), 0, n - 1)
        return quotient, remainder

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if isinstance(op.attr, Access) and (swizzle := op.attr.buffer.swizzle):
            rows, scale = swizzle.rows, op.attr.scale
            width, panel, part = (n // scale for n in (swizzle.row_bytes, swizzle.panel, WIDEST_ACCESS))
            offset, reach = self.expand(op.args[0]), (1 << REMOTE_BITS) // scale
            rank, offset = self._divide(offset, reach) if op.attr.is_remote else ({}, offset)
            line, column = self._divide(offset, width)
            parts, within = self._divide(column, part)
            panels, parts = self._divide(parts, panel // part)
            # Row `r` of matrix `m` is at `line`, or `m * rows + r`, and the matrix has as many more rows before it.
            skipped = add(panels, self._divide(line, rows)[0], width // panel - 1) if width > panel else {}
            key = self._divide(self._divide(line, 8)[1], _LINE // swizzle.panel)[0]
            parts = self._atom(self.b.op("xor", self._value(parts), self._value(key)), 0, 7) if key else parts
            for addend, factor in ((rank, reach), (line, panel), (skipped, rows * panel), (parts, part)):
                within = add(within, addend, factor)
            args[0] = self._value(within)
        return super().rewrite(op, args)


def swizzle_accesses(program: Program) -> None:
    if any(buffer.swizzle for buffer in program.body.buffers("shared")):
        program.body = prune(_Swizzle(program).run(program.body))
        truncate_divisions(program)
