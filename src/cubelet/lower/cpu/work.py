"""Guesses at how much a launch does, by which the CPU shares it out and gathers its updates."""

from __future__ import annotations

from ...ir.nodes import Block, Param
from ...ir.program import GUESSED_TRIPS, Program, product_formula

_FEW_TRIPS = 16


def count_work(block: Block) -> int:
    """A guess at the operations that one unit runs. A loop may be long, and threads cost little."""
    return sum(1 + sum(map(count_work, op.blocks)) * (GUESSED_TRIPS if op.code == "while" else 1) for op in block.ops)


def loop_bounds(block: Block) -> list[str]:
    """The launcher's Python for the limits of loops, where it has them."""
    tests = [op.blocks[0].yields[0].source("lt") for op in block.walk() if op.code == "while"]
    return sorted({bound.formula for test in tests if test and isinstance(bound := test.args[1], Param)})


def count_updates(program: Program) -> str:
    """The launcher's Python for a guess at how often the atomics run, which errs on the low side."""
    trips = _FEW_TRIPS if any(op.code == "atomic" for op in program.body.looped()) else 1
    units = product_formula(program.extents) or program.all_units
    return f"{units} * {trips}"
