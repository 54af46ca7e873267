"""Compiles in the sizes of an array's short rows, so that a unit's accesses to a row are seen to be a run."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.builder import Builder
from ...ir.nodes import Buffer, Op, Param, Value
from ...ir.ops import EFFECTS
from ...ir.program import Program
from ...ir.rewrite import Rewriter, prune
from ..analysis.facts import Facts
from ..analysis.polynomials import Monomial, place_of
from ..optional import optional
from .runs import LONGEST, accesses_in, linear_forms, params_in

_SHORT_ROW = 4  # elements. Such a stride is already compiled in, so its row's length costs few variants more.
_SMALL_BODY = 200  # operations


def fix_strides(program: Program) -> None:
    """For rows of which units access half or more."""
    expand, assumptions, b = linear_forms(), program.assumptions, Builder()
    rows: dict[tuple[Buffer, frozenset[tuple[Monomial, int]]], set[int]] = {}
    for op in program.body.walk():
        if op.code in ("load", "store"):
            terms, column = place_of(expand(op.args[0]))
            rows.setdefault((op.attr.buffer, terms), set()).add(column)
    fixed: dict[Value, Value] = {}
    for (_, row), columns in rows.items():
        moving = [(term, n) for term, n in row if not all(isinstance(atom, Param) for atom in term)]
        if len(columns) > 1 and moving and all(params_in([each]) for each in moving):
            stride = min(params_in(moving), key=lambda p: (abs(assumptions.evaluate(p.formula)), p.serial))
            if assumptions.decide(f"0 < {stride.formula} <= {min(2 * len(columns), LONGEST)}"):
                fixed[stride] = b.constant(example := assumptions.evaluate(stride.formula))
                assumptions.holds(f"{stride.formula} == {example}")
    if fixed:
        program.body = Rewriter(b, fixed).run(program.body)


def _row_length(program: Program, facts: Facts, loop: Op) -> int:
    """The iterations of a loop such as `for k in range(x.shape[1])`, if it goes along a short row. Otherwise 0."""
    (head, body), expand, assumptions = loop.blocks, linear_forms(), program.assumptions
    test = head.yields[0].source("lt")
    found = facts.inductions.get(test.args[0]) if test and head.ops == [test] else None
    if not test or not found or not found.step or not isinstance(stop := found.stop, Param):
        return 0
    if (facts.interval(found.start), facts.interval(found.step)) != ((0, 0), (1, 1)):
        return 0
    if body.contains("while", *EFFECTS - {"store", "check"}) or body.count_ops() > _SMALL_BODY:
        return 0
    for op in accesses_in(body):
        terms = dict(expand(op.args[0]))
        if terms.pop((test.args[0],), 0) == 1 and op.attr.buffer.space == "global":
            stride = min((n for term, n in terms.items() if term and not params_in([(term, n)])), default=0)
            if 1 < stride <= _SHORT_ROW and assumptions.decide(f"1 < {stop.formula} <= {stride}"):
                length: int = assumptions.evaluate(stop.formula)
                return length * assumptions.holds(f"{stop.formula} == {length}")
    return 0


class _Unroll(Rewriter):
    def __init__(self, lengths: dict[Op, int]) -> None:
        super().__init__()
        self.lengths = lengths

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op not in self.lengths:
            return super().rewrite(op, args)
        for _ in range(self.lengths[op]):
            self.head(op, args)
            args = self.body(op)
        return args


@optional
def fix_short_rows(program: Program) -> None:
    if loops := [op for op in program.body.walk() if op.code == "while"]:
        facts = Facts().follow(program.body)
        if lengths := {loop: length for loop in loops if (length := _row_length(program, facts, loop))}:
            program.body = prune(_Unroll(lengths).run(program.body))
    fix_strides(program)
