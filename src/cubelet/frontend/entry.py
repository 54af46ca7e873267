"""The ways into the front end: a user's kernel, and a polyfill for the compiler's own use."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from ..ir.builder import Builder
from ..ir.nodes import Block, Buffer, Constant, Param, Value
from ..ir.program import Program
from ..ir.rewrite import prune
from ..ir.source import CompileError, Span
from ..ir.types import DType, f32, f64, i64
from ..targets import Target
from . import atomics, calls, maths, planes, source  # noqa: F401 (importing a module registers its handlers)
from .context import Context, Refusal, Unreachable
from .numbers import cast, kind_of, lift, number
from .reads import Reads
from .tensors import View


def trace(
    function: FunctionType,
    program: Program,
    target: Target,
    float: DType,
    arguments: Callable[[Context], dict[str, Any]],
) -> Reads:
    """Fill in the program's body, and return what it depends on in the Python program."""
    ctx = Context(program, target, Builder(), float)
    error = _attempt(ctx, function, arguments)
    if error and ctx.hasty and not isinstance(error, Refusal):
        ctx = Context(program, target, Builder(), float, careful=True)
        second = _attempt(ctx, function, arguments)
        error = error if isinstance(second, Refusal) else second
    if error:
        raise CompileError(error.cause, error.fix, error.span)
    return ctx.reads


def _attempt(
    ctx: Context, function: FunctionType, arguments: Callable[[Context], dict[str, Any]]
) -> CompileError | None:
    try:
        frame, node = calls.frame_for(ctx, function)
        ctx.program.span = ctx.b.span = frame.span(node)
        if source.scope(node).is_generator:
            raise ctx.error("a kernel cannot be a generator", "store its results in a tensor")
        frame.variables.update(arguments(ctx))
        with contextlib.suppress(Unreachable):
            calls.evaluate_body(ctx, frame, node)
        ctx.program.body = prune(ctx.b.block)
        _check_scopes(ctx.program.body, set(), ctx.program.span)
    except CompileError as error:
        error.span = error.span or ctx.b.span
        return error
    except RecursionError:
        return ctx.error("this is nested too deeply to compile, or contains itself", "split it up, or write a loop")
    return None


def _check_scopes(block: Block, visible: set[Value], span: Span | None, then: Block | None = None) -> None:
    """A closure or a generator can smuggle a value out of the branch that made it. A loop's head has a `then`."""

    def require(values: Sequence[Value], span: Span | None) -> None:
        if not all(value in visible or isinstance(value, Constant | Param) for value in values):
            raise CompileError(
                "this uses a value from a run-time branch or loop that has ended",
                "return the value itself from there, not a function, text or generator that holds it",
                span,
            )

    visible.update(block.params)
    for op in block.ops:
        require(op.args, op.span)
        if op.code == "while":
            _check_scopes(op.blocks[0], visible, op.span, then=op.blocks[1])
        elif op.code == "if":
            for side in op.blocks:
                _check_scopes(side, visible, op.span)
        visible.update(op.results)
    require(block.yields, span)
    if then:
        _check_scopes(then, visible, span)
    visible.difference_update(block.params, *(op.results for op in block.ops))


def expand(
    polyfill: Callable[..., Any], program: Program, target: Target, builder: Builder, *args: Any
) -> Sequence[Value]:
    """Inline a function in the kernel language, without checks. An `i64` goes in as an `int`, a buffer as a row."""
    wide = any(isinstance(arg, Value) and arg.type is f64 for arg in args)
    ctx = Context(program, target, builder, f64 if wide else f32)
    checked, program.checked = program.checked, False
    try:
        given = [number(ctx, arg, weak=arg.type is i64) if isinstance(arg, Value) else arg for arg in args]
        given = [View.dense(ctx, x, [i64.max], x.type) if isinstance(x, Buffer) else x for x in given]
        assert isinstance(polyfill, FunctionType)
        result = calls.inline(ctx, polyfill, given, {})
    finally:
        program.checked = checked
    results = [] if result is None else [lift(ctx, x) for x in (result if isinstance(result, tuple) else [result])]
    return [cast(ctx, x, kind_of(ctx, x).type) for x in results]
