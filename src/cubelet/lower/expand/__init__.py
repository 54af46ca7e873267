"""Replaces the operations that a target lacks."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ...ir.nodes import Constant, Op, Value
from ...ir.ops import COMPARISONS, ROWS
from ...ir.program import Program
from ...ir.rewrite import Rewriter, prune
from ...ir.types import DType
from ..atomics.halves import IN_HALVES, update_in_halves
from ..chip import Chip
from ..limits import check_expansion, maths_calls
from . import conversions, floats, integers, memory, planes
from .expander import Expander, Replacement

_FEW_CALLS = 256  # of maths functions, which are far from any limit
_UNIVERSAL = {"add", "sub", "mul", "and", "shl", "shr", "position", "load", "store", "if", *COMPARISONS}


def _replace(b: Expander, op: Op, types: Sequence[DType]) -> Replacement:
    if op.code == "cast":
        return conversions.convert(b, op.args[0], types[0])
    if op.code in ROWS:
        return floats.compute(b, op, types[0]) if op.args[0].type.is_float else integers.compute(b, op.code, op.args)
    if op.code in ("load", "store", "atomic"):
        return memory.access(b, op, types)
    return None


class _Expand(Rewriter):
    b: Expander

    def __init__(self, program: Program, chip: Chip) -> None:
        super().__init__(Expander(program, chip, _replace))
        self.in_full_planes = planes.in_full_planes(program, lockstep=self.b.on_cpu)
        self.without_results = memory.without_results(program.body, chip)

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op.code in planes.COMBINING:
            return [planes.combine(self.b, op, args[0], full=op in self.in_full_planes)]
        if op.code == "sync_any" and not self.b.has("sync_any"):
            return [memory.sync_any(self.b, args[0])]
        if op in self.without_results:
            if op.attr.update in IN_HALVES:
                update_in_halves(self.b, op.attr, *args)
            else:
                self.b.emit("atomic", args, attr=op.attr)
            return []
        return super().rewrite(op, args)


def _is_universal(op: Op) -> bool:
    """Whether every target has it. A kernel of only these is spared the pass."""
    moved = op.results + op.args[1:] if op.code in ("load", "store") else op.args
    return op.code in _UNIVERSAL and all(value.type.bits >= 32 or op.code in ("if", "and") for value in moved)


def check_expanded_size(program: Program, chip: Chip) -> None:
    """Refuses at once a kernel that would be refused only after most of the passes."""
    if len(calls := maths_calls(program)) < _FEW_CALLS:
        return

    @functools.cache
    def size(code: str, type: DType) -> int:
        b = Expander(program, chip, _replace)
        b.op(code, *(Value(type) for _ in range(ROWS[code].arity)))
        return b.emitted

    total = 0
    for op in calls:
        if not any(isinstance(arg, Constant) for arg in op.args):  # which might save most of the work
            check_expansion(total := total + size(op.code, op.result.type), op.span)


def expand_missing(program: Program, chip: Chip) -> None:
    if not all(map(_is_universal, program.body.walk())):
        program.body = prune(_Expand(program, chip).run(program.body))
