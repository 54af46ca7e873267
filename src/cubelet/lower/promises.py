"""Holds a kernel to what it has promised, and makes use of it."""

from __future__ import annotations

from ..ir.nodes import Access, Block, Op
from ..ir.program import Program
from ..ir.rewrite import prune
from ..ir.source import CompileError
from .chip import Chip
from .optional import optional


def check_read_only(program: Program) -> None:
    written = program.body.written()
    for buffer in (buffer for buffer in written if buffer.read_only):
        writes = (op for op in program.body.walk() if isinstance(op.attr, Access) and op.code != "load")
        span = next(op.span for op in writes if op.attr.buffer is buffer and op.attr.update != "load")
        raise CompileError(f"`{buffer.name}` is written here, but it is read-only", "leave out `cb.read_only`", span)


def check_registers(program: Program, chip: Chip) -> None:
    """A unit sets its registers once, and some must give up those that others wait for."""

    def calls(block: Block, is_looped: bool = False) -> list[Op]:
        found: list[Op] = []
        for op in block.ops:
            inner = [call for each in op.blocks for call in calls(each, is_looped or op.code == "while")]
            inner += [op] * (op.code == "instruction" and op.attr.name == "set registers")
            if inner and (is_looped or (found and op.code != "if")):
                raise CompileError(
                    "a unit may call `set_registers` only once", "call it as its role begins", inner[0].span
                )
            found += inner
        if "set_registers" not in chip.target.features:
            block.ops = [op for op in block.ops if op not in found]
        return found

    if (
        program.body.contains("instruction")
        and (found := calls(program.body))
        and all(op.attr.options[1] for op in found)
    ):
        raise CompileError(
            "this waits for registers that no group gives up", "have another group set fewer", found[0].span
        )


@optional
def find_unaliased(program: Program) -> None:
    """A read-only argument may still be written through another argument, or by a launch that this one overlaps."""
    buffers = program.body.buffers("global")
    if (read_only := [buffer for buffer in buffers if buffer.read_only]) and not program.body.contains("await"):
        written = [buffer for buffer in buffers if buffer in program.body.written()]
        program.unaliased = {buffer for buffer in read_only if program.assumptions.disjoint(buffer, written)}


def drop_hints(program: Program, chip: Chip) -> None:
    """Those that the chip has no use for."""
    body, useless = program.body, [code for code in ("assume", "prefetch", "await") if not chip.has(code)]
    useless += ["prefetch"] * (chip.target.family == "cpu" and bool(program.extents))  # whose schedule has its own
    if useless and body.contains(*useless):
        for block in body.blocks():
            block.ops = [op for op in block.ops if op.code not in useless]
        prune(body)
