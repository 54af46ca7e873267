"""Tells each plane operation which lanes take part.

The hardware does not keep lanes together, so the mask is worked out by a vote at each branch that may part them.
This leaves `vote(mask, flag)`, `exchange(mask, word, lane)` with its mode, `reduce(x, mask)`, `scan(x, mask)` and
`plane_sync(mask)`. A mask is a `u32`, or a `u64` for planes of 64.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.nodes import TRUE, Constant, Op, Value
from ...ir.ops import PLANE
from ...ir.program import Program
from ...ir.rewrite import Rewriter, prune
from ...ir.types import boolean, i32, u32, u64, unsigned
from ..analysis.variance import across_plane
from ..chip import Chip


class _Masks(Rewriter):
    def __init__(self, program: Program, chip: Chip) -> None:
        super().__init__()
        self.chip = chip
        b, self.lanes, size = self.b, program.lanes, program.cube_size
        self.variance = across_plane(program, lockstep=False)
        self.full = b.constant((1 << self.lanes) - 1, unsigned(self.lanes))
        self.mask: Value = self.full
        if size % self.lanes:
            is_last = b.op("le", size // self.lanes, b.position("plane.pos", -(-size // self.lanes)))
            self.mask = b.op("select", is_last, (1 << size % self.lanes) - 1, self.full)

    def _vote(self, flag: Value) -> Value:
        if isinstance(flag, Constant):
            return self.mask if flag is TRUE else self.b.constant(0, self.full.type)
        return self.b.emit("vote", [self.mask, flag], [self.full.type]).result

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        b, outer = self.b, self.mask
        if op.blocks and op.contains(*PLANE) and self.variance.varies(op.condition):
            results = self._branch(op, args[0]) if op.code == "if" else self._loop(op, args)
            self.mask = outer
            return results
        match op.code:
            case "ballot":
                return [b.cast(self._vote(args[0]), u64)]
            case "plane_sync" | "elect":
                return b.emit(op.code, [outer], [boolean] * len(op.results)).results
            case "reduce" | "scan":
                return b.emit(op.code, [args[0], outer], [op.result.type], op.attr).results
            case "shuffle":
                return [self._shuffle(*args)]
        return super().rewrite(op, args)

    def _branch(self, op: Op, condition: Value) -> list[Value]:
        taking = self._vote(condition)
        masks = {True: taking, False: self.b.op("xor", self.mask, taking)}

        def side(taken: bool) -> list[Value]:
            self.mask = masks[taken]
            return self.side(op, taken)

        return self.b.branch(condition, lambda: side(True), lambda: side(False))

    def _loop(self, op: Op, args: list[Value]) -> list[Value]:
        def test(*carried: Value) -> Value:
            self.mask = carried[-1]
            going = self.head(op, carried)
            self.mask = self._vote(going)
            return going

        return self.b.loop([*args, self.mask], test, lambda *_: [*self.body(op), self.mask])

    def _shuffle(self, value: Value, lane: Value) -> Value:
        b, type = self.b, value.type
        mode, operand = self._mode(lane)
        word = b.cast(value, u32) if type is boolean else b.bitcast(value, unsigned(type.bits))
        halves = [b.cast(b.op("shr", word, shift), u32) for shift in range(0, word.type.bits, 32)]
        moved = [b.emit("exchange", [self.mask, half, b.cast(operand, i32)], [u32], mode).result for half in halves]
        word = b.op("or", b.cast(moved[0], u64), b.op("shl", b.cast(moved[1], u64), 32)) if moved[1:] else moved[0]
        return b.cast(word, type) if type is boolean else b.bitcast(b.cast(word, unsigned(type.bits)), type)

    def _mode(self, lane: Value) -> tuple[str, Value]:
        b, op = self.b, lane.source("xor", "add")
        own = b.position("plane.lane", self.lanes)
        if self.mask is self.full and op and (origin := op.args[0].source("position")) and origin.attr == "plane.lane":
            by = op.args[1].value if isinstance(op.args[1], Constant) else 0
            mode = "xor" if op.code == "xor" else "down" if by > 0 else "up"
            if 0 < abs(by) < self.lanes and (op.code == "add" or by > 0) and self.chip.has("exchange", mode):
                return mode, b.constant(abs(by))
        present = b.op("shr", self.mask, b.op("and", b.cast(lane, self.full.type), self.lanes - 1))
        there = TRUE if self.mask is self.full else b.op("ne", b.op("and", present, 1), 0)
        return "index", b.op("select", b.op("and", b.op("below", lane, self.lanes), there), lane, own)


def mask_planes(program: Program, chip: Chip) -> None:
    if program.body.contains(*PLANE):
        program.body = prune(_Masks(program, chip).run(program.body))
