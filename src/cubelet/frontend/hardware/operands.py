"""What the instructions share: emitting one, and checking where its operands are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...ir.nodes import Buffer, Constant, Instruction, Value
from ...ir.types import DType
from ..context import Context
from ..memory import divides, tensor_argument
from ..numbers import cast, known_int, lift
from ..tensors import View

MOST_PENDING = 7  # groups that a wait may leave


def has(ctx: Context, feature: str) -> bool:
    return feature in ctx.target.features


def emit(
    ctx: Context, name: str, args: Sequence[Value] = (), types: Sequence[DType] = (), *options: Any, tied: int = 0
) -> list[Value]:
    return ctx.b.emit("instruction", args, types, Instruction(name, options, tied)).results


def operand(ctx: Context, thing: Any, type: DType) -> Value:
    return cast(ctx, lift(ctx, thing), type)


def pending_count(ctx: Context, pending: Any) -> int:
    if not 0 <= (count := known_int(ctx, pending, "`pending` must be known while compiling")) <= MOST_PENDING:
        raise ctx.error(f"`pending` cannot be {count}", f"give a number from 0 to {MOST_PENDING}")
    return count


def numbers_in(ctx: Context, thing: Any, name: str, space: str = "", ndim: int = 0) -> View:
    """A tensor of numbers, in some `space` and with `ndim` axes if those are given."""
    view = tensor_argument(ctx, thing, name)
    if not isinstance(view.dtype, DType):
        raise ctx.error(f"`{name}` takes tensors of numbers, not of vectors", "leave out the `view`")
    if space and (view.buffer.space != space or view.is_remote):
        home = "an argument" if space == "global" else "the cube's own shared memory"
        raise ctx.error(f"`{name}` needs {home} here", "check the order of its arguments")
    if ndim and len(view.axes) != ndim:
        raise ctx.error(f"`{name}` needs a tensor with {ndim} axes here, not {view!r}", "index it, or leave an axis")
    return view


def fixed_shape(ctx: Context, view: View, name: str) -> list[int]:
    if not all(isinstance(extent, Constant) for extent, _ in view.axes):
        fix = "index an axis that holds several, or slice with compile-time bounds"
        raise ctx.error(f"`{name}` needs a tile whose shape is known while compiling", fix)
    return [extent.value for extent, _ in view.axes if isinstance(extent, Constant)]


def step_bytes(view: View, axis: int) -> int | None:
    """If it is known while compiling."""
    stride = view.axes[axis][1]
    return stride.value * view.scale if isinstance(stride, Constant) else None


def is_aligned(view: View, size: int, *also: Value) -> bool:
    """Whether the view is known to start at a multiple of so many bytes in its buffer, and `also` to be multiples."""
    return all(divides(view.ctx, max(size // view.scale, 1), value) for value in (view.offset, *also))


def require_aligned(view: View, size: int, what: str) -> None:
    if not is_aligned(view, size):
        ctx, cause = view.ctx, f"{what} must start at a multiple of {size} bytes in {view.buffer.name}"
        ctx.check(ctx.b.op("eq", ctx.b.op("mod", view.offset, size // view.scale), 0), ValueError, cause)


def require_panel_corner(view: View, what: str) -> None:
    """A tile of swizzled memory has to start where the pattern does, and then its address gives all the rest."""
    ctx, b, swizzle = view.ctx, view.ctx.b, view.buffer.swizzle
    assert swizzle
    view.buffer.align = max(view.buffer.align, 8 * swizzle.panel * has(ctx, "tensor_maps"))
    if not is_aligned(view, 8 * swizzle.row_bytes):
        within = b.op("mod", b.op("mul", view.offset, view.scale), 8 * swizzle.row_bytes)
        ok = b.all([b.op("lt", within, swizzle.row_bytes), b.op("eq", b.op("mod", within, swizzle.panel), 0)])
        cause = f"{what} must start at a multiple of 8 rows and of {swizzle.panel} bytes in {view.buffer.name}"
        ctx.check(ok, ValueError, cause)


def shifted(view: View, *steps: Any) -> View:
    """The one element that is so many steps along each axis, unchecked."""
    offset = view.offset
    for step, (_, stride) in zip(steps, view.axes, strict=True):
        offset = view.moved(offset, step, stride)
    return view.with_layout(offset, [])


def plane_scratch(ctx: Context, purpose: str, shape: Sequence[int], dtype: DType) -> View:
    """Shared memory that is the plane's own until its next use for the same purpose."""
    b, planes = ctx.b, -(-ctx.program.cube_size // ctx.program.lanes)
    size = math.prod(shape)
    buffer = ctx.made.setdefault((purpose, size, dtype), Buffer(purpose, "shared", dtype, planes * size, b.span))
    whole = View.dense(ctx, buffer, shape, dtype)
    return whole.with_layout(b.op("mul", b.position("plane.pos", planes), size), whole.axes)
