"""Refuses a kernel that needs more than its target has."""

from __future__ import annotations

from ..ir.nodes import Op
from ..ir.ops import ROWS
from ..ir.program import Program
from ..ir.source import CompileError, Span
from ..targets import Target

MAX_PARAMETERS = 3000  # CUDA takes 32 KB of them, and lowering adds a few
MAX_EXPANDED = 300_000  # operations
_MATHS = {code for code, row in ROWS.items() if row.python} - {"sqrt", "copysign"}
_IN_A_FUNCTION = 40  # operations, for one that the vendor's compiler will write out


def maths_calls(program: Program) -> list[Op]:
    return [op for op in program.body.walk() if op.code in _MATHS]


def check_expansion(operations: int, span: Span | None) -> None:
    if operations > MAX_EXPANDED:
        raise CompileError(
            f"with its maths functions written out, the kernel passes the limit of {MAX_EXPANDED} operations",
            "loop over a run-time range where it unrolls or recurses",
            span,
        )


def check_limits(program: Program, target: Target) -> None:
    count = len(program.body.buffers("global")) + len(program.body.launch_params())
    if count > MAX_PARAMETERS:
        raise CompileError(
            f"the kernel uses {count} numbers and addresses from its arguments, and the limit is {MAX_PARAMETERS}",
            "pass a long tuple of numbers as an array",
        )
    if target.family != "cpu":
        calls = maths_calls(program)
        check_expansion(_IN_A_FUNCTION * len(calls), calls[-1].span if calls else None)
    check_memory(program, target)


def check_memory(program: Program, target: Target) -> None:
    for space, owner, limit in (("shared", "cube", target.max_shared), ("local", "unit", target.max_local)):
        buffers = program.body.buffers(space)
        total = sum(buffer.padded_bytes for buffer in buffers if not buffer.launch_bytes)
        if sized := [buffer.launch_bytes for buffer in buffers if buffer.launch_bytes]:
            python = " + ".join([str(total), *sized])
            program.assumptions.holds(f"{python} <= {limit}")
            total = program.assumptions.evaluate(python)
        if total > limit:
            raise CompileError(
                f"the kernel needs {total} bytes of {space} memory, and the limit for a {owner} on {target} is {limit}",
                "use a smaller shape or a narrower type, or pass a scratch array as an argument",
                max(buffers, key=lambda buffer: buffer.nbytes).span,
            )
