"""Copies between views that may share memory. As in NumPy, the result is as if the source had been read first."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from ..ir.nodes import Value
from ..ir.types import i64

if TYPE_CHECKING:
    from .tensors import View


def may_share(a: View, b: View) -> bool:
    """This may add a guard. The library's planners keep its arguments apart."""
    program = a.ctx.program
    if a.buffer is b.buffer or not a.buffer.space == b.buffer.space == "global" or program.trusts_library:
        return a.buffer is b.buffer
    return not program.assumptions.disjoint(a.buffer, [b.buffer])


def arranged(target: View, source: View) -> tuple[View, View, Value]:
    """Two views of one shape with their axes in the order of memory, and whether the source is the lower there."""
    b, is_lower = target.ctx.b, _compare(target, source)
    axes = [[n, mine, theirs] for (n, mine), (_, theirs) in zip(target.axes, source.axes, strict=True)]
    for j, k in itertools.combinations(range(len(axes)), 2):
        swaps = b.op("lt", b.op("abs", axes[j][1]), b.op("abs", axes[k][1]))
        pairs = list(zip(axes[j], axes[k], strict=True))
        axes[j] = [b.op("select", swaps, y, x) for x, y in pairs]
        axes[k] = [b.op("select", swaps, x, y) for x, y in pairs]
    target = target.with_layout(target.offset, [(n, mine) for n, mine, _ in axes])
    return target, source.with_layout(source.offset, [(n, theirs) for n, _, theirs in axes]), is_lower


def _compare(target: View, source: View) -> Value:
    """Whether the source is the lower. Some order is right if they have the same strides, or if they do not meet."""
    ctx, b = target.ctx, target.ctx.b
    here, there = (b.op("mul", view.offset, view.scale) for view in (target, source))
    if source.buffer is not target.buffer:
        python = f"{source.buffer.argument}_pointer - {target.buffer.argument}_pointer"
        there = b.op("add", there, ctx.program.assumptions.derive("apart", python, (i64.min, i64.max)))
    (low, high), (start, end) = _reach(target, here), _reach(source, there)
    alike = [b.op("eq", target.dtype.size, source.dtype.size)]
    for (n, mine), (_, theirs) in zip(target.axes, source.axes, strict=True):
        same = b.op("eq", b.op("mul", mine, target.scale), b.op("mul", theirs, source.scale))
        alike.append(b.op("or", same, b.op("le", n, 1)))
    is_empty = b.op("not", b.all([b.op("lt", 0, n) for n, _ in target.axes]))
    are_apart = b.op("or", is_empty, b.op("or", b.op("le", high, start), b.op("le", end, low)))
    cause = f"this part of {target.buffer.name} overlaps its source in {source.buffer.name}, and has other strides"
    fix = ": copy element by element, in the order that you need"
    ctx.check(b.op("or", b.all(alike), are_apart), ValueError, cause + fix)
    return b.op("lt", there, here)


def _reach(view: View, first: Value) -> tuple[Value, Value]:
    """The bytes that it spans, if its first element is at `first`."""
    b = view.ctx.b
    low, high = first, b.op("add", first, view.dtype.size)
    for n, stride in view.axes:
        last = b.op("mul", b.op("mul", b.op("sub", n, 1), stride), view.scale)
        low, high = b.op("add", low, b.op("min", last, 0)), b.op("add", high, b.op("max", last, 0))
    return low, high
