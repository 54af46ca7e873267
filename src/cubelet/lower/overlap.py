"""Lets a kernel start while the launch before it is still running, on chips that can."""

from __future__ import annotations

from ..ir.builder import Builder
from ..ir.nodes import Block, Op
from ..ir.program import Program
from ..ir.source import CompileError
from .chip import Chip

_NAME = "`cb.wait_for_previous()`"


def _ahead(body: Block) -> list[Op]:
    return body.ops[: next((k for k, op in enumerate(body.ops) if op.code == "await"), 0)]


def check_overlap(program: Program) -> None:
    """Every unit has to get to the wait, with nothing done that the launch before could see."""
    for op in program.body.walk():
        if op.code == "await" and op not in program.body.ops:
            raise CompileError(f"some units might not reach {_NAME}", "call it before any branch or `return`", op.span)
    for op in _ahead(program.body):
        (alone := Block()).ops.append(op)
        for buffer in alone.written():
            if buffer.space == "global":
                raise CompileError(f"`{buffer.name}` is written before {_NAME}", "write it after that call", op.span)


def _waiting_at_faults(ops: list[Op]) -> list[Op]:
    def wait() -> None:
        b.emit("await", [])

    b = Builder()
    for op in ops:
        for block in op.blocks:
            block.ops = _waiting_at_faults(block.ops)
        if op.code == "check":
            b.branch(b.op("not", op.args[0]), wait)
        b.block.ops.append(op)
    return b.block.ops


def wait_at_faults(program: Program) -> None:
    """A launch that ended without waiting would let the next one start too soon."""
    if ahead := _ahead(program.body):
        program.body.ops[: len(ahead)] = _waiting_at_faults(ahead)
        program.enough_cubes = 1  # for what it loads ahead, and so that its other loads are all in flight at once


def wait_first(program: Program, chip: Chip) -> None:
    """Starting early saves time on both the host and the chip, even for a kernel that then waits at once.

    A load by the read-only path could be moved ahead of the wait.
    """
    body = program.body
    if chip.has("await") and not body.contains("await") and not program.unaliased:
        sets_up = program.trusts_library and any(buffer.arrivals for buffer in body.buffers("shared"))
        place = next(k + 1 for k, op in enumerate(body.ops) if op.code == "sync") if sets_up else 0
        body.ops.insert(place, Op("await", []))
