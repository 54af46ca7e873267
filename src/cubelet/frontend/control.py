"""Unrolling on request, hints, and inline target code."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from ..ir.nodes import FALSE, Block, Constant, Inline, Value
from ..ir.ops import PLANE
from ..ir.types import boolean
from ..lang import control
from . import calls, objects, operators
from .context import Context, Unreachable
from .flow import Action, Path, branch, each_option
from .iteration import Consumer, Generator, as_range, both, count_at_run_time, indexed, iterate, limit_length
from .numbers import Range, as_index, cast, describe, integer, is_number, kind_of, known_int, lift, number
from .registry import implements
from .tensors import View, range_length


@implements(control.unroll)
def _unroll(ctx: Context, items: Any, by: Any = None) -> Any:
    iterable = objects.iterable(ctx, items)
    if (sequence := indexed(ctx, iterable)) is None:  # a tuple or a list is unrolled anyway
        if isinstance(iterable, Generator):
            raise ctx.error("a generator runs its own loops", "put `cb.unroll` around what it loops over")
        return iterable
    b, item = ctx.b, sequence.item
    if by is None:
        if not isinstance(sequence.length, Constant):
            cause = "to be unrolled whole, a loop needs a length that is known while compiling"
            raise ctx.error(cause, "make the bounds `Const`, or unroll in part, as in `cb.unroll(items, by=4)`")
        limit_length(ctx, length := sequence.length.value)
        places = tuple(map(b.constant, range(length)))
        return Generator(ctx, lambda consume, going: iterate(ctx, places, lambda k: consume(item(k)), going))
    if (copies := known_int(ctx, by, "`by` must be known while compiling")) < 1:
        raise ctx.error(f"a loop cannot be unrolled by {copies}", "give 1 or more")
    limit_length(ctx, copies)
    if isinstance(iterable, range | Range):  # a loop over the numbers themselves keeps their bounds in sight
        numbers, item = as_range(ctx, iterable), functools.partial(integer, ctx)
    else:
        numbers = Range(ctx, b.constant(0), sequence.length, b.constant(1))

    def run(consume: Consumer, going: Action) -> None:
        def each(i: Any) -> None:
            consume(item(as_index(ctx, i)))

        if copies == 1 or isinstance(sequence.length, Constant) or ctx.program.extents:
            return _count_by(ctx, numbers, copies, each, going)
        block = Block()
        try:  # the quick form, which is thrown away if it turns out that the units work together
            with ctx.journal.region(runtime=False) as region, b.inside(block):
                region.keep = True
                _count_by(ctx, numbers, copies, each, going)
                if block.contains("sync", *PLANE):
                    region.keep, block.ops = False, []
        finally:
            b.splice(block)
        if not region.keep:
            _count_in_step(ctx, numbers, copies, each, going)

    return Generator(ctx, run)


def _count_by(ctx: Context, numbers: Range, copies: int, consume: Consumer, going: Action) -> None:
    b, start, stop, step = ctx.b, numbers.start, numbers.stop, numbers.step
    hint = None if ctx.target.family == "cpu" else "rolled"

    def several(first: Any) -> None:
        for k in range(copies):
            i = integer(ctx, b.op("add", as_index(ctx, first), b.op("mul", step, k)))
            branch(ctx, k == 0 or going(), functools.partial(consume, i))

    leap = b.op("mul", step, copies)
    count_at_run_time(
        ctx, Range(ctx, start, b.op("saturating_sub", stop, b.op("sub", leap, step)), leap), several, going, hint
    )
    if copies > 1:
        done = b.op("mul", b.op("floordiv", range_length(ctx, start, stop, step), copies), leap)
        count_at_run_time(ctx, Range(ctx, b.op("add", start, done), stop, step), consume, going, hint)


def _count_in_step(ctx: Context, numbers: Range, copies: int, consume: Consumer, going: Action) -> None:
    """With a test before each copy, and no second loop: there, units in one iteration would not all meet."""
    b, length = ctx.b, range_length(ctx, numbers.start, numbers.stop, numbers.step)

    def several(first: Any) -> None:
        for k in range(copies):
            place = b.op("add", as_index(ctx, first), k)
            i = integer(ctx, b.op("add", numbers.start, b.op("mul", numbers.step, place)))
            exists = k == 0 or both(ctx, going(), number(ctx, b.op("lt", place, length)))
            branch(ctx, exists, functools.partial(consume, i))

    hint = None if ctx.target.family == "cpu" else "rolled"
    count_at_run_time(ctx, Range(ctx, b.constant(0), length, b.constant(copies)), several, going, hint)


def _promise(ctx: Context, ok: Value, failure: str) -> None:
    if ctx.program.checked:
        ctx.check(ok, AssertionError, failure)
    else:
        ctx.b.emit("assume", [ok])


@implements(control.assume)
def _assume(ctx: Context, condition: Any) -> None:
    _promise(ctx, cast(ctx, operators.truth(ctx, condition), boolean), "what `cb.assume` was given is false")


@implements(control.unreachable)
def _unreachable(ctx: Context) -> None:
    _promise(ctx, FALSE, "`cb.unreachable()` was reached")
    raise Unreachable


@implements(control.prefetch)
def _prefetch(ctx: Context, tensor: Any) -> None:
    if not isinstance(tensor, View):
        raise ctx.error(f"`prefetch` takes a tensor, not {describe(tensor)}", "give it a slice, as in `x[i:]`")
    if tensor.buffer.space == "global":
        ctx.b.emit("prefetch", [tensor.pointer("load")])


def call_inline(ctx: Context, code: control.InlineCode, args: Any, kwargs: dict[str, Any]) -> Any:
    """The fallback is evaluated in any case: the type of its result is that of the target's own form."""
    fallback = functools.partial(calls.call, ctx, code.fallback, args, kwargs)
    if not (body := code.bodies.get(ctx.target.family)):
        return fallback()
    model = Path(ctx, fallback)
    result = model.result if model.reached else None
    if result is not None and not is_number(result):
        raise ctx.error(f"inline code returns a number or None, not {describe(result)}", "return one number")
    bound = inspect.signature(code.fallback).bind(*args, **kwargs)
    bound.apply_defaults()
    kinds = [] if result is None else [kind_of(ctx, lift(ctx, result))]
    function = Inline(code.fallback.__name__, tuple(bound.arguments), body)

    def emit(*given: Any) -> Any:
        op = ctx.b.emit("inline", [_operand(ctx, x) for x in given], [kind.type for kind in kinds], function)
        return number(ctx, op.result, kinds[0].weak) if kinds else None

    return each_option(ctx, emit, *bound.arguments.values())


def _operand(ctx: Context, thing: Any) -> Value:
    if isinstance(thing, View):
        if thing.axes:
            thing.require_contiguous("for inline code")
        if thing.buffer.swizzle:
            raise ctx.error("inline code cannot index swizzled memory", "declare it without `swizzle`")
        return thing.pointer()
    x = lift(ctx, thing)
    return cast(ctx, x, kind_of(ctx, x).type)
