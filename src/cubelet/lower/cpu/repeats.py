"""Loads that several lanes in a row share, such as `scales[i // 32]`, become a few scalar loads instead of a gather."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.nodes import TRUE, Constant, Op, Value
from ...ir.program import Program
from ...ir.rewrite import prune
from ...ir.types import i64, u64
from ...targets import Target
from ..analysis.facts import InformedRewriter
from ..analysis.intervals import within
from ..analysis.variance import Variance, across_plane
from ..optional import optional
from .bends import MODEST, loads_under_masks
from .runs import linear_forms

_FEWEST_SHARING = 4  # lanes


def _divisor(op: Op) -> int:
    last = op.args[-1].value if isinstance(op.args[-1], Constant) else 0
    return int(1 << last if op.code == "shr" else last)


def quotient_under(offset: Value, variance: Variance, fewest: int = _FEWEST_SHARING) -> Op | None:
    """The slowly rising quotient of which an offset is a linear function, if any."""
    op = offset.op
    varying = [arg for arg in op.args if variance.varies(arg)] if op and offset.type is i64 else []
    if not op or len(varying) != 1:
        return None
    if op.code in ("floordiv", "shr"):
        return op if 0 < (variance[op.args[0]] or 0) * fewest <= _divisor(op) else None
    return quotient_under(varying[0], variance, fewest) if op.code in ("add", "sub", "mul", "neg") else None


def step_of_pairs(load: Op, variance: Variance, target: Target) -> int:
    """For a load such as `x[i // 2]`, the elements from one pair of lanes to the next, if one vector spans them all."""
    quotient = quotient_under(load.args[0], variance, 2)
    if not quotient or _divisor(quotient) != 2 or not loads_under_masks(load, target):
        return 0
    terms = [(term, n) for term, n in linear_forms()(load.args[0]).items() if quotient.result in term]
    return next((n for n in (1, 2) if terms == [((quotient.result,), n)]), 0)


class _Share(InformedRewriter):
    def __init__(self, lanes: int, variance: Variance, quotients: dict[Op, Op], pairs: dict[Op, int]) -> None:
        super().__init__()
        self.lanes, self.variance, self.quotients, self.pairs = lanes, variance, quotients, pairs

    def _given(self, value: Value, old: Value, new: Value) -> Value:
        """A value as it is where the quotient `old` is `new`."""
        if value is old or not value.op or not self.variance.varies(value):
            return new if value is old else self[value]
        return self.b.op(value.op.code, *(self._given(arg, old, new) for arg in value.op.args))

    def _in_pairs(self, op: Op, quotient: Op, origin: Value, active: Value) -> list[Value]:
        """A full vector that starts with a pair loads all that lies between its ends."""
        b, step, lane = self.b, self.pairs[op], self.b.position("plane.lane", self.lanes)

        def whole() -> list[Value]:
            at = b.op("add", self._given(op.args[0], quotient.result, b.op("shr", origin, 1)), lane)
            is_between = b.op("le", lane, (self.lanes // 2 - 1) * step)
            (span,) = b.branch(is_between, lambda: [b.load(op.attr, at, op.moved)], lambda: [b.constant(0, op.moved)])
            return b.emit("shuffle", [span, b.op("mul", b.op("shr", lane, 1), step)], [op.moved]).results

        is_whole = b.op("and", b.op("eq", active, (1 << self.lanes) - 1), b.op("eq", b.op("and", origin, 1), 0))
        return b.branch(is_whole, whole, lambda: [b.load(op.attr, self[op.args[0]], op.moved)])

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        b, quotient = self.b, self.quotients.get(op)
        if not quotient or not within(self.facts.interval(quotient.args[0]), MODEST):
            return super().rewrite(op, args)
        count, stride, divisor = self[quotient.args[0]], self.variance[quotient.args[0]] or 0, _divisor(quotient)
        ahead = b.op("mul", b.position("plane.lane", self.lanes), stride)
        origin = b.op("sub", count, ahead)
        active = b.emit("ballot", [TRUE], [u64]).result  # only these lanes' offsets are sure to be in range
        if op in self.pairs:
            return self._in_pairs(op, quotient, origin, active)
        ends = b.op("trailing_zeros", active), b.op("xor", b.op("leading_zeros", active), 63)
        first, last = (
            b.op("floordiv", b.op("add", origin, b.op("mul", b.cast(k, i64), stride)), divisor) for k in ends
        )

        def load(k: int) -> Value:
            at = b.op("min", b.op("max", b.op("add", b.op("floordiv", origin, divisor), k), first), last)
            return b.load(op.attr, self._given(op.args[0], quotient.result, at), op.moved)

        # LLVM often knows the remainder, and the choices are then constants.
        result, place = load(0), b.op("add", b.op("mod", origin, divisor), ahead)
        for k in range(1, (stride * (self.lanes - 1) - 1) // divisor + 2):
            result = b.op("select", b.op("lt", place, k * divisor), result, load(k))
        return [result]


@optional
def share_repeated_loads(program: Program, target: Target) -> None:
    if program.body.contains("floordiv", "shr"):
        variance = across_plane(program, lockstep=True)
        loads = [op for op in program.body.walk() if op.code == "load"]
        pairs = {op: step for op in loads if not program.lanes % 2 and (step := step_of_pairs(op, variance, target))}
        found = {op: quotient_under(op.args[0], variance, 2 if op in pairs else _FEWEST_SHARING) for op in loads}
        if quotients := {op: quotient for op, quotient in found.items() if quotient}:
            program.body = prune(_Share(program.lanes, variance, quotients, pairs).run(program.body))
