"""Keeps a fault from hanging a launch, and turns `print` into records for the host."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.nodes import Access, Buffer, Op, Value
from ..ir.ops import PLANE
from ..ir.program import Program
from ..ir.rewrite import Rewriter
from ..ir.source import Message
from ..ir.types import i64, u32
from .analysis.variance import Variance

_POLL_PERIOD = 256  # iterations
LOG_WORDS = 1 << 23  # a log's first word counts the words asked for. Each record is a message's number and its words.


class _Poll(Rewriter):
    """A unit stops at its fault. Others may be waiting on it, or looping on data that it never wrote."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        written = {buffer for buffer in program.body.written() if buffer.space != "local"}

        def source(op: Op) -> int | None:
            from_others = op.code in (*PLANE, "atomic", "sync_any", "inline", "instruction") or (
                op.code == "load" and op.attr.buffer in written
            )
            return None if from_others else 0

        self.exposed = Variance(program.body, source)

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op.code != "while" or not self.exposed.varies(op.blocks[0].yields[0]):
            return super().rewrite(op, args)
        b = self.b

        def step(*carried: Value) -> list[Value]:
            rounds = b.op("add", carried[-1], 1)
            b.branch(b.op("eq", b.op("and", rounds, _POLL_PERIOD - 1), 0), lambda: b.emit("poll", []) and None)
            return [*self.body(op), rounds]

        return b.loop([*args, b.constant(0, u32)], lambda *carried: self.head(op, carried), step, op.attr)


def add_polls(program: Program) -> None:
    if program.body.contains("check") and program.body.contains("while"):
        program.body = _Poll(program).run(program.body)


class _Log(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.messages: dict[Message, int] = {}
        self.log = Buffer("log", "global", i64, LOG_WORDS)
        self.log.argument = "log"

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op.code != "print":
            return super().rewrite(op, args)
        b = self.b
        record = [b.constant(1 + self.messages.setdefault(op.attr, len(self.messages))), *args]

        def count(update: str, *operands: Value) -> Value:
            """The counter has 32 bits, since some chips have no wider atomics."""
            op = b.emit("atomic", [b.constant(0), *operands], [u32], Access(self.log, update=update))
            return b.cast(op.result, i64)

        def write(start: Value) -> None:
            for k, word in enumerate(record, 1):
                b.store(Access(self.log), b.op("add", start, k), word)

        def claim() -> None:
            start = count("add", b.constant(len(record), u32))
            b.branch(b.op("below", start, LOG_WORDS - len(record)), lambda: write(start))

        b.branch(b.op("below", count("load"), LOG_WORDS), claim)  # or the count could wrap
        return []


def log_prints(program: Program) -> list[Message]:
    """Returns the messages, which records number from 1."""
    if not program.body.contains("print"):
        return []
    rewriter = _Log()
    program.body = rewriter.run(program.body)
    return list(rewriter.messages)
