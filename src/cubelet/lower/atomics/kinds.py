"""Which atomics can be combined, and which are worth it."""

from __future__ import annotations

from ...ir.nodes import Block, Op, Value

COMBINING = ("add", "min", "max", "and", "or", "xor")


def combines(op: Op) -> bool:
    if op.code != "atomic" or op.attr.update not in COMBINING or op.attr.order != "relaxed" or op.attr.is_remote:
        return False
    return op.result.type.bits >= 32 and not op.result.type.is_narrow


def _is_one_unit(condition: Value) -> bool:
    op = condition.source("eq", "and")
    return bool(op and any(arg.source("position") if op.code == "eq" else _is_one_unit(arg) for arg in op.args))


def thinned(body: Block) -> set[Op]:
    """The operations under a test like `unit.pos == 0`, where the user has done the combining."""
    return {
        inner for op in body.walk() if op.code == "if" and _is_one_unit(op.args[0]) for inner in op.blocks[0].walk()
    }
