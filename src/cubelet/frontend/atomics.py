"""`cb.atomic`, on numbers and on vectors."""

from __future__ import annotations

import functools
from typing import Any, get_args

from ..ir.types import boolean, f8e8m0
from ..lang import memory
from ..lang.vectors import Vector, VectorType
from . import vectors
from .context import Context
from .flow import each_option
from .numbers import cast, describe, lift, number
from .registry import TAKE_AN_INDEX, implements
from .tensors import View, stored_as


def _atomic(update: str, ctx: Context, tensor: Any, index: Any, values: list[Any], order: Any, scope: Any) -> Any:
    for given, allowed in ((order, get_args(memory.Order)), (scope, get_args(memory.Scope))):
        if not isinstance(given, str) or given not in allowed:
            raise ctx.error(f"{given!r} is not an order or scope that atomics have", f"use one of {', '.join(allowed)}")
    if order in {"load": ("release", "acq_rel"), "store": ("acquire", "acq_rel")}.get(update, ()):
        raise ctx.error(
            f"an atomic {update} cannot have the order {order}", "load with acquire, and store with release"
        )
    if not isinstance(tensor, View):
        raise ctx.error(f"an atomic needs a tensor, not {describe(tensor)}", "write `cb.atomic.add(t, index, value)`")
    if tensor.buffer.space not in ("global", "shared"):
        raise ctx.error("atomics work on arguments and shared memory only", "use a plain assignment")
    cell = tensor.select(index)
    if isinstance(cell.dtype, VectorType):
        if cell.dtype.is_packed:
            raise ctx.error("packed lanes share their bytes, so they have no atomics", "view the tensor as integers")
        cell, width = cell.lanes(), cell.dtype.width
    else:
        width = next((len(value) for value in values if isinstance(value, Vector)), 0)
    if len(cell.axes) != bool(width):
        given = "a row for this vector" if width else "one element"
        raise ctx.error(f"an atomic needs {given}, but this index leaves {cell!r}", "give a tuple with every index")
    if not width:
        return _on_an_element(ctx, cell, update, values, order, scope)
    extent = cell.axes[0][0]
    ctx.check(
        ctx.b.op("eq", extent, width), IndexError, f"a vector of {width} lanes does not fit a row of length ", extent
    )
    cells = [cell.select(k) for k in range(width)]
    operands = [vectors.convert(ctx, VectorType(stored_as(cell.dtype), width), value) for value in values]
    olds = [
        _on_an_element(ctx, each, update, lanes, order, scope) for each, *lanes in zip(cells, *operands, strict=True)
    ]
    return None if update == "store" else Vector(olds)


def _on_an_element(ctx: Context, cell: View, update: str, values: list[Any], order: str, scope: str) -> Any:
    b, type = ctx.b, stored_as(cell.dtype)
    if update in {boolean: ("add", "sub"), f8e8m0: ("sub",)}.get(type, ()) or (
        type.is_float and update in ("and", "or", "xor")
    ):
        raise ctx.error(f"there is no atomic {update} on {type}", "view the tensor as integers, with `t.view(...)`")
    aligned = b.op("eq", b.op("and", b.op("mul", cell.offset, cell.scale), type.size - 1), 0)
    if cell.buffer.align < type.size:
        raise ctx.error(
            f"`{cell.buffer.name}` is not aligned to its {type} elements, as atomics need", "pass an aligned copy"
        )
    if cell.scale < type.size:
        ctx.check(aligned, ValueError, f"an atomic on {cell.buffer.name} is not aligned to its {type}")
    args = [cast(ctx, lift(ctx, value), type) for value in values]
    if update == "sub":
        update, args = "add", [b.op("neg", args[0])]
    if type is boolean:
        update = {"min": "and", "max": "or"}.get(update, update)
    op = b.emit("atomic", [cell.offset, *args], [type] * (update != "store"), cell.writable(update, order, scope))
    return number(ctx, op.result) if op.results else None


def _update(
    update: str, ctx: Context, tensor: Any, index: Any, value: Any, *, order: Any = "relaxed", scope: Any = "device"
) -> Any:
    return each_option(ctx, lambda value: _atomic(update, ctx, tensor, index, [value], order, scope), value)


for _name in ("add", "sub", "min", "max", "and_", "or_", "xor", "swap", "store"):
    implements(getattr(memory.atomic, _name))(functools.partial(_update, _name.rstrip("_")))


TAKE_AN_INDEX.update(id(getattr(memory.atomic, name)) for name in dir(memory.atomic) if name[0] != "_")


@implements(memory.atomic.load)
def _load(ctx: Context, tensor: Any, index: Any, *, order: Any = "relaxed", scope: Any = "device") -> Any:
    return _atomic("load", ctx, tensor, index, [], order, scope)


@implements(memory.atomic.compare_exchange)
def _compare_exchange(
    ctx: Context, tensor: Any, index: Any, expected: Any, value: Any, *, order: Any = "relaxed", scope: Any = "device"
) -> Any:
    return _atomic("compare_exchange", ctx, tensor, index, [expected, value], order, scope)
