"""Lets units leave at a fault where the hardware needs them to stay, since its own error would ruin the context.

A group's product is an illegal instruction if one of its planes has ended. So before each, the four count their turns
in shared memory, and go on only if all have come. A unit that leaves sets the low bit of its plane's count.
A cube's shared memory has to outlive the cluster's use of it, so the last unit to leave waits for the other cubes.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.builder import Builder
from ...ir.nodes import Access, Block, Buffer, Instruction, Op, Value
from ...ir.program import Program
from ...ir.rewrite import Rewriter
from ...ir.types import i32
from ..analysis.variance import across_plane
from .engines import is_instruction

_PLANES = 4  # in a group


class _Groups(Rewriter):
    """Where a plane is whole, it also waits for its products before it leaves, or ptxas might do them one by one."""

    def __init__(self, program: Program, words: Buffer) -> None:
        super().__init__()
        self.words, self.due = words, _exposed_products(program.body)
        self.variance, self.is_whole = across_plane(program, lockstep=False), True

    def _read(self, plane: Value) -> Value:
        return self.b.emit("atomic", [plane], [i32], Access(self.words, update="load")).result

    def _call_roll(self) -> None:
        b, plane = self.b, self.b.position("plane.pos", self.words.size - 1)
        b.emit("plane_sync", [])
        own = self._read(plane)
        turn, is_short = b.op("add", b.op("or", own, 1), 1), b.in_any_lane(b.op("ne", b.op("and", own, 1), 0))
        b.emit("atomic", [plane, b.op("select", is_short, own, turn)], [], Access(self.words, update="store"))
        other = b.op("add", b.op("and", plane, -_PLANES), b.op("and", b.position("plane.lane", 32), _PLANES - 1))

        def is_waiting() -> Value:
            seen = self._read(other)
            is_behind = b.op("lt", b.op("sub", seen, turn), 0)
            is_lost = b.op("or", is_short, b.op("and", is_behind, b.op("ne", b.op("and", seen, 1), 0)))
            b.branch(b.in_any_lane(is_lost), lambda: b.emit("poll", [], attr="whole") and None)
            return b.in_any_lane(b.op("or", is_short, is_behind))

        b.loop([], is_waiting, list)

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        b, was_whole = self.b, self.is_whole

        def fault() -> None:
            b.emit("instruction", [], attr=Instruction("group wait", (0,)))
            Rewriter.rewrite(self, op, args)

        if op in self.due:
            self._call_roll()
        if op.code == "poll" and was_whole:
            return b.emit("poll", [], attr="whole").results
        if op.code == "check" and was_whole:
            return b.branch(b.in_any_lane(b.op("not", args[0])), fault)
        if op.blocks and self.variance.varies(op.condition):  # but lanes that wait for one barrier see it together
            tries = [each for each in op.blocks[0].ops if op.code == "while" and is_instruction(each, "try wait")]
            self.is_whole &= bool(tries) and not any(map(self.variance.varies, _barrier_and_state(tries[0])))
        results, self.is_whole = super().rewrite(op, args), was_whole
        return results


def _barrier_and_state(wait: Op) -> list[Value]:
    return [*(address.args if (address := wait.args[0].source("address")) else wait.args[:1]), *wait.args[1:]]


def _exposed_products(block: Block) -> set[Op]:
    """Those before which a unit may have left since the last."""
    found, may_have_left = set[Op](), True
    for op in block.ops:
        found = found.union(*map(_exposed_products, op.blocks))
        if is_instruction(op, "group mma"):
            found |= {op} if may_have_left else set()
            may_have_left = False
        may_have_left |= op.contains("check", "poll")
    return found


def leave_in_order(program: Program) -> None:
    if not program.body.contains("check"):
        return
    has_groups = any(is_instruction(op, "group mma") for op in program.body.walk())
    if not has_groups and program.cluster_size == 1:
        return
    b, size = Builder(), program.cube_size
    program.leavers = words = Buffer("leavers", "shared", i32, -(-size // program.lanes) + 1)  # the last counts units
    b.count(b.position("unit.pos", size), words.size, size, lambda k: b.store(Access(words), k, b.constant(0, i32)))
    b.emit("sync", [])
    if has_groups:
        program.body = _Groups(program, words).run(program.body)
    program.body.ops[:0] = b.block.ops
