"""Making fragments, and what is done to one item by item."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir.nodes import Value
from ...ir.rewrite import Rewriter
from ...lang.fragments import Fragment
from ...lang.layouts import Layout
from ...lang.vectors import Vector, VectorType
from .. import calls, vectors
from ..context import Context
from ..flow import Path, settle
from ..intrinsics import collective
from ..joins import Union
from ..numbers import common_kind, describe, kind_of, lift, number
from ..registry import implements
from ..subscripts import plain_index
from . import portable
from .operands import operand, plane_scratch


def built(ctx: Context, layout: Layout, values: Sequence[Value]) -> Fragment:
    return Fragment(layout, Vector([number(ctx, value) for value in values]))


def values_of(ctx: Context, fragment: Fragment) -> list[Value]:
    return [operand(ctx, x, fragment.dtype) for x in fragment.values]


def fragment_argument(ctx: Context, thing: Any, name: str) -> Fragment:
    if isinstance(thing, Union) and all(isinstance(option, Fragment) for option in thing.options):
        fix = "give it one on every path, as by starting a sum with `.to(mma.c)`"
        raise ctx.error(f"the type or layout of `{name}` depends on a run-time branch or loop", fix)
    if not isinstance(thing, Fragment):
        raise ctx.error(f"`{name}` must be a fragment, not {describe(thing)}", "make one, as in `mma.a.load(t)`", thing)
    return thing


def require_whole_planes(ctx: Context, layout: Layout) -> None:
    lanes, size = ctx.program.lanes, ctx.program.cube_size
    if 1 << len(layout.lanes) != lanes:
        cause = f"this layout is for planes of {1 << len(layout.lanes)}, and {ctx.target} has planes of {lanes}"
        raise ctx.error(cause, "take it from `cb.mma(...)`")
    if size % lanes:
        raise ctx.error(f"fragments need whole planes, and a cube has {size} units", f"launch a multiple of {lanes}")


@collective(Layout.__call__)
def _make(ctx: Context, layout: Layout, values: Any) -> Fragment:
    require_whole_planes(ctx, layout)
    return Fragment(layout, vectors.convert(ctx, VectorType(layout.dtype, len(layout.items)), values))


def picked(fragment: Fragment, layout: Layout, corner: tuple[int, int] = (0, 0)) -> list[Any] | None:
    """Its items in the order of a block's, if they are in the same lanes."""
    places = fragment.layout.find(layout, corner)
    return None if places is None else [fragment.values[k] for k in places]


@implements(Fragment.to)
def convert(ctx: Context, fragment: Fragment, layout: Any) -> Fragment:
    if not isinstance(layout, Layout):
        raise ctx.error(f"a layout is needed here, not {describe(layout)}", "give one such as `mma.a`")
    if layout is fragment.layout:
        return fragment
    if any(mine not in (1, wanted) for mine, wanted in zip(fragment.shape, layout.shape, strict=True)):
        raise ctx.error(f"a fragment of {fragment.shape} does not broadcast to {layout.shape}", "slice the larger one")
    if (items := picked(fragment, layout)) is not None:
        return built(ctx, layout, [operand(ctx, x, layout.dtype) for x in items])
    scratch = plane_scratch(ctx, "exchange", fragment.shape, layout.dtype)
    axes = [
        (ctx.b.value(n), step if mine > 1 else ctx.b.value(0))
        for n, mine, (_, step) in zip(layout.shape, fragment.shape, scratch.axes, strict=True)
    ]
    spread = scratch.with_layout(scratch.offset, axes)
    result: Fragment = calls.call(ctx, portable.exchange, [fragment, scratch, spread, layout], {})
    return result


@implements(Fragment.map)
def _map(ctx: Context, fragment: Fragment, function: Any, *others: Any) -> Fragment:
    operands = fragment, *others
    layouts = [each.layout for each in operands if isinstance(each, Fragment)]
    layout = max(layouts, key=lambda each: each.shape[0] * each.shape[1])
    columns = [
        convert(ctx, each, layout.astype(each.dtype)).values
        if isinstance(each, Fragment)
        else [each] * len(layout.items)
        for each in operands
    ]
    params = {k: Value(each.dtype) for k, each in enumerate(operands) if isinstance(each, Fragment)}

    def apply(items: Sequence[Any]) -> Any:
        return lift(ctx, settle(ctx, calls.call(ctx, function, items, {})))

    def model() -> Value:
        result = apply([number(ctx, params[k]) if k in params else each for k, each in enumerate(operands)])
        return operand(ctx, result, kind_of(ctx, result).type)

    # It is evaluated once, and copied for each item, unless it changes something that the compiler keeps.
    since, path = ctx.journal.now(), Path(ctx, model)
    if not path.reached or any(ctx.journal.predates(slot.owner, since) for slot in path.region.after):
        results = [apply(items) for items in zip(*columns, strict=True)]
        type = common_kind(ctx, results).type
        return built(ctx, layout.astype(type), [operand(ctx, x, type) for x in results])
    path.block.yields, span = [path.result], ctx.b.span
    values = [
        Rewriter(ctx.b, {param: operand(ctx, items[k], param.type) for k, param in params.items()}).inline(path.block)[
            0
        ]
        for items in zip(*columns, strict=True)
    ]
    ctx.b.span = span
    return built(ctx, layout.astype(path.result.type), values)


@implements(Fragment.block)
def _block(ctx: Context, fragment: Fragment, rows: Any, columns: Any) -> Fragment:
    index = plain_index(ctx, (rows, columns))
    if not all(isinstance(each, slice) and each.step is None for each in index):
        fix = "slice it, as in `f[:, :16]`, or read this lane's items in `f.values`"
        raise ctx.error("a fragment's cells are in different lanes, so it cannot be indexed in this way", fix)
    down, across = (ctx.native(range(n).__getitem__, each) for n, each in zip(fragment.shape, index, strict=True))
    corner = down.start, across.start
    layout = ctx.native(fragment.layout.part, corner, (len(down), len(across)))
    return Fragment(layout, Vector(picked(fragment, layout, corner) or ()))
