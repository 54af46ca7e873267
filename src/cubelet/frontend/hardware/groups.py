"""What four planes do together on Hopper: `wgmma`, and trading registers."""

from __future__ import annotations

from typing import Any

from ...ir.nodes import Constant, Value
from ...ir.types import DType, bf16, f16, i8, tf32, u8
from ...lang import fragments
from ...lang.fragments import Fragment
from ...lang.layouts import Mma
from ...targets import matrices
from .. import calls
from ..context import Context
from ..intrinsics import collective
from ..numbers import known_int
from ..tensors import View
from . import portable
from .fragments import built, convert, fragment_argument, require_whole_planes, values_of
from .operands import emit, has, numbers_in, pending_count, plane_scratch, require_panel_corner, step_bytes
from .products import total_type

GROUP_UNITS, ROWS, MOST_COLUMNS = 128, 64, 256
_STEP_BYTES = 32  # along k, in one instruction
_FAMILIES = (f16,), (bf16,), (tf32,), matrices.BYTE_FLOATS, (i8, u8)
_REGISTERS = 1 << 16  # of a multiprocessor


def _require_groups(ctx: Context, name: str) -> None:
    if (size := ctx.program.cube_size) < GROUP_UNITS:
        raise ctx.error(f"`{name}` is for groups of {GROUP_UNITS} units, and a cube has {size}", "launch more units")


def _instruction(ctx: Context, a: DType, b: DType, c: DType) -> Mma:
    """The `mma` that has the same layouts."""
    if any(a in family and b in family for family in _FAMILIES):
        for each in matrices.nvidia():
            if (each.a.dtype, each.b.dtype, each.c.dtype) == (a, b, c):
                return each
    raise ctx.error(f"`group_mma` has no {a} @ {b} -> {c}", "use f16, bf16, tf32, 8-bit floats or 8-bit integers")


def _tile(ctx: Context, thing: Any) -> View:
    view = numbers_in(ctx, thing, "group_mma", "shared", ndim=2)
    if not view.buffer.swizzle:
        raise ctx.error("`group_mma` reads only swizzled memory", "declare it with `cb.shared(..., swizzle=True)`")
    require_panel_corner(view, "an operand of `group_mma`")
    return view


def _extent(ctx: Context, view: View, axis: int) -> int:
    if not isinstance(extent := view.axes[axis][0], Constant):
        raise ctx.error("`group_mma` needs extents that are known while compiling", "slice with compile-time bounds")
    return int(extent.value)


def _descriptor(view: View, depth: int) -> tuple[Any, ...]:
    """For a view whose second axis is k: whether it is transposed, its swizzle, and the bytes to each step's start."""
    ctx, swizzle, size = view.ctx, view.buffer.swizzle, view.dtype.size
    assert swizzle
    strides, panel = (step_bytes(view, 0), step_bytes(view, 1)), swizzle.panel
    starts = range(0, depth * size, _STEP_BYTES)
    if strides == (swizzle.row_bytes, size):
        return False, swizzle, tuple(k // panel * panel * swizzle.rows + k % panel for k in starts)
    if strides == (2, swizzle.row_bytes) and size == 2:
        return True, swizzle, tuple(k // size * panel for k in starts)
    fix = "use a block of the tile or its `.T`. Unless its elements have 16 bits, its rows must run along k"
    raise ctx.error(f"`group_mma` cannot read `{view.buffer.name}` with these strides", fix)


@collective(fragments.group_mma)
def _multiply(ctx: Context, a: Any, b: Any, c: Any = None) -> Fragment:
    _require_groups(ctx, "group_mma")
    if ctx.program.lanes != 32:
        raise ctx.error(f"`group_mma` needs planes of 32, and {ctx.target} has {ctx.program.lanes}", "use `cb.mma`")
    left, right = a if isinstance(a, Fragment) else _tile(ctx, a), _tile(ctx, b)
    depth, total = _extent(ctx, right, 0), None if c is None else fragment_argument(ctx, c, "c")
    columns = total.shape[1] if total else _extent(ctx, right, 1)
    types: Any = left.dtype, right.dtype
    mma = _instruction(ctx, types[0], types[1], total.dtype if total else total_type(*types))
    require_whole_planes(ctx, mma.c)
    shape = left.shape if isinstance(left, Fragment) else (ROWS // 4, _extent(ctx, left, 1))
    step = 16 if mma.c.dtype.is_int and columns > 32 else 8
    if shape != (ROWS // 4, depth) or depth % mma.shape[2] or columns % step or not 0 < columns <= MOST_COLUMNS:
        fix = f"make k a multiple of {mma.shape[2]} in both, and n a multiple of {step} up to {MOST_COLUMNS}"
        raise ctx.error(f"`group_mma` cannot multiply a plane's {shape} by {(depth, columns)}", fix)
    sides = [(right.attribute("T"), columns)] + [(left, ROWS)] * isinstance(left, View)
    descriptors = [_descriptor(view, depth) for view, _ in sides]
    for view, count in sides:
        cause = f"`group_mma` needs {count} rows or columns of {view.buffer.name}, and this has "
        ctx.check(ctx.b.op("le", count, view.axes[0][0]), IndexError, cause, view.axes[0][0])
    layout = mma.c.tiled(ROWS // 4, columns)
    total = total and convert(ctx, total, layout)
    if isinstance(left, Fragment):
        left = convert(ctx, left, mma.a.tiled(*shape))
    if not has(ctx, "group_mma"):
        zero = built(ctx, layout, [ctx.b.constant(0, layout.dtype)] * len(layout.items))
        scratch = plane_scratch(ctx, "factor0", shape, left.dtype) if isinstance(left, Fragment) else None
        result: Fragment = calls.call(ctx, portable.multiply_in_group, [left, right, total or zero, scratch], {})
        return result
    sums = values_of(ctx, total) if total else []
    args: list[Value] = [view.pointer("load") for view, _ in sides]
    args += values_of(ctx, left) if isinstance(left, Fragment) else []
    results = [layout.dtype] * len(layout.items)
    return built(ctx, layout, emit(ctx, "group mma", sums + args, results, mma, columns, *descriptors, tied=len(sums)))


@collective(fragments.group_wait)
def _wait(ctx: Context, *given: Any, pending: Any = 0) -> Any:
    count, ready = pending_count(ctx, pending), [fragment_argument(ctx, each, "fragments") for each in given]
    if has(ctx, "group_mma"):
        values = [value for each in ready for value in values_of(ctx, each)]
        rest = iter(emit(ctx, "group wait", values, [value.type for value in values], count, tied=len(values)))
        ready = [built(ctx, each.layout, [next(rest) for _ in each.values]) for each in ready]
    return ready[0] if len(ready) == 1 else tuple(ready) or None


@collective(fragments.set_registers)
def _set_registers(ctx: Context, count: Any) -> None:
    _require_groups(ctx, "set_registers")
    wanted = known_int(ctx, count, "a count of registers must be known while compiling")
    if wanted % 8 or not 24 <= wanted <= 256:
        raise ctx.error(f"a unit cannot have {wanted} registers", "give a multiple of 8 from 24 to 256")
    units = -(-ctx.program.cube_size // GROUP_UNITS) * GROUP_UNITS
    at_first = _REGISTERS // units // 8 * 8
    if at_first < 256:
        ctx.program.enough_cubes |= has(ctx, "set_registers")  # so that it starts with all that it can have
        emit(ctx, "set registers", [], [], wanted, wanted > at_first)
