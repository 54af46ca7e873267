"""Finds the arrays of bytes that bytes index, such as a gamma table. Some chips look those up in registers."""

from __future__ import annotations

from ...ir.nodes import Op
from ...ir.program import Program
from ...ir.types import u8
from ...targets import Target
from ..optional import optional

ENTRIES = 256


def _maps_bytes(op: Op) -> bool:
    if op.code != "load" or op.attr.buffer.space != "global" or op.attr.scale != 1 or op.moved.bits != 8:
        return False
    index = op.args[0].source("cast")
    return bool(index and index.args[0].type is u8)


def is_look_up(op: Op, program: Program) -> bool:
    return _maps_bytes(op) and op.attr.buffer in program.byte_tables


@optional
def find_byte_tables(program: Program, target: Target) -> None:
    """All the entries are loaded, so they have to be there."""
    for op in filter(_maps_bytes, program.body.walk()) if "avx512vbmi" in target.features else ():
        name = op.attr.buffer.argument
        if program.assumptions.decide(f"{name}_end - {name}_pointer >= {ENTRIES}"):
            program.byte_tables.add(op.attr.buffer)
