"""Packs the narrow operands and results of matrix instructions into the words that they take and give."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.nodes import Op, Value
from ...ir.program import Program
from ...ir.types import u8, u32, unsigned
from .engines import is_instruction
from .words import Repacker, pack, parts


class _Words(Repacker):
    def _packed(self, values: Sequence[Value]) -> list[Value]:
        words, run = list[Value](), list[Value]()
        for value in (*values, None):
            if run and (value is None or value.type is not run[0].type or len(run) * value.type.bits == 32):
                words.append(self.b.cast(pack(self.b, run), u32) if len(run) > 1 else run[0])
                run = []
            if value is not None:
                (run if _is_packed(value) else words).append(value)
        return words

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if not is_instruction(op, "mma", "group mma", "group wait", "load matrices", "store matrices"):
            return super().rewrite(op, args)
        b, types, k = self.b, [], 0
        while k < len(op.results):
            types.append(op.results[k].type)
            k += max(1, 4 // types[-1].size)
        tied = self._packed(args[: op.attr.tied])
        rest = args[op.attr.tied :]
        if op.attr.name == "mma":  # whose operands each start a word
            items = iter(rest)
            groups = [
                self._operand([next(items) for _ in range(n)], op.attr.options[0].shape[2]) for n in op.attr.options[1]
            ]
            attr = op.attr._replace(options=(op.attr.options[0], tuple(map(len, groups))), tied=len(tied))
            rest = [word for group in groups for word in group]
        else:
            attr, rest = op.attr._replace(tied=len(tied)), self._packed(rest)
        words = b.emit(op.code, [*tied, *rest], [type if type.bits >= 32 else u32 for type in types], attr).results
        return [part for word, type in zip(words, types, strict=True) for part in parts(b, word, type)]

    def _operand(self, values: list[Value], depth: int) -> list[Value]:
        """NVIDIA has 4-bit floats in the middle of a byte, unless there are 64 along k, which go two to a byte."""
        b = self.b
        if values[0].type.width == 4:
            codes = [b.op("and", b.bitcast(value, u8), 15) for value in values]
            pairs = zip(codes[::2], codes[1::2], strict=True)
            values = (
                [b.op("or", x, b.op("shl", y, 4)) for x, y in pairs]
                if depth == 64
                else [b.op("shl", x, 2) for x in codes]
            )
        words = self._packed(values)
        return [
            word if word.type.bits >= 32 else b.cast(b.bitcast(word, unsigned(word.type.bits)), u32) for word in words
        ]


def _is_packed(value: Value) -> bool:
    return value.type.bits < 32 and not value.source("address")


def pack_operands(program: Program) -> None:
    if program.body.contains("instruction"):
        program.body = _Words().run(program.body)
