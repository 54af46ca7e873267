"""The memory that a kernel declares, and what it can say or ask about its tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..ir.nodes import Buffer, Constant, Param, Swizzle, Value
from ..ir.program import formula
from ..ir.types import DType
from ..lang import memory
from ..lang.vectors import VectorType, vector
from .context import Context
from .iteration import Generator, Indexed, items
from .numbers import as_index, describe, known, known_int, lift
from .registry import implements
from .tensors import View, element_argument, stored_as

_PANELS = 128, 64, 32  # bytes
_LITTLE = 16 << 10  # bytes. On a GPU, shared memory that a launch sizes has one kernel up to this, and one beyond.


def declare(ctx: Context, space: str, shape: Any, dtype: Any, at_launch: bool = False, swizzle: Any = False) -> View:
    element = element_argument(ctx, dtype)
    type, given = stored_as(element), ctx.observe(shape) if isinstance(shape, tuple | list) else [shape]
    need = f"{space} memory needs a compile-time size"
    extents = [_at_launch(ctx, n) if at_launch else ctx.b.constant(known_int(ctx, n, need)) for n in given]
    example = tuple(ctx.program.assumptions.evaluate(formula(n)) for n in extents)
    if min(example, default=0) < 0:
        raise ctx.error(f"{space} memory cannot have the shape {example}", "make every extent 0 or more")
    buffer = Buffer("", space, type, math.prod(example) * element.size // type.size, ctx.b.span)
    if any(isinstance(n, Param) for n in extents):
        size = " * ".join([*map(formula, extents), str(element.size)])
        # A CPU's task allocates as many bytes as the bound, so there the bound stays near the size.
        bound, most = _LITTLE, ctx.target.max_shared
        while bound < most and not ctx.program.assumptions.decide(f"{size} <= {bound}"):
            bound = min(4 * bound, most) if ctx.target.family == "cpu" else most
        buffer.launch_bytes, buffer.size = f"({size} + 15 & -16)", bound // type.size
    if swizzle := known_int(ctx, swizzle, "`swizzle` must be known while compiling"):
        rows, length = example[-2:] if len(example) > 1 and not buffer.launch_bytes else (0, 0)
        buffer.swizzle = _swizzle(ctx, rows, length * element.size, swizzle)
    return View.dense(ctx, ctx.journal.adopt(buffer), extents, element)


def _swizzle(ctx: Context, rows: int, row_bytes: int, wanted: int) -> Swizzle:
    """True, which is 1, stands for the widest panels that fit."""
    if wanted not in (1, *_PANELS):
        raise ctx.error(f"`swizzle` cannot be {wanted}", "give True, or a panel's bytes: 32, 64 or 128")
    panel = next((n for n in _PANELS if wanted in (1, n) and row_bytes % n == 0), 0)
    if not (panel and rows and row_bytes) or rows % 8:
        fix = f"give it a fixed shape that ends in a multiple of 8 rows, each a multiple of {max(wanted, 32)} bytes"
        raise ctx.error("this shared memory cannot be swizzled", fix)
    return Swizzle(rows, row_bytes, panel)


def _at_launch(ctx: Context, thing: Any) -> Value:
    """An extent that the launcher can work out."""
    assumptions, value = ctx.program.assumptions, as_index(ctx, thing, "an extent")
    if isinstance(value, Constant):
        return value
    if (python := assumptions.on_the_host(value)) is None:
        fix = "compute it from integer arguments and shapes alone"
        raise ctx.error("shared memory needs a size that is fixed at launch", fix)
    if not ctx.native(assumptions.holds, f"0 <= {python} < {1 << 62}"):
        raise ctx.error(f"shared memory cannot have an extent of {assumptions.evaluate(python)}", "make it 0 or more")
    return value if isinstance(value, Param) else assumptions.derive("extent", python, (0, 1 << 62))


implements(memory.local)(lambda ctx, shape, dtype: declare(ctx, "local", shape, dtype))


@implements(memory.table)
def _table(ctx: Context, values: Any, dtype: Any) -> View:
    element = element_argument(ctx, dtype)
    if not isinstance(element, DType):
        raise ctx.error("a table holds numbers", "make one of numbers, and view it as vectors")

    def numbers(thing: Any) -> Any:
        if isinstance(thing, np.ndarray):
            return numbers(ctx.observe(thing).tolist())
        if isinstance(thing, tuple | list | range | Generator | Indexed):
            return [numbers(item) for item in items(ctx, thing)]
        if (value := known(x := lift(ctx, thing))) is None:
            raise x.unknown("a table's values must be known while compiling")
        return element.convert(value)

    return View.table(ctx, ctx.journal.adopt(ctx.native(np.array, numbers(values), element.dtype))).view(element)


def tensor_argument(ctx: Context, thing: Any, name: str) -> View:
    if not isinstance(thing, View):
        raise ctx.error(f"`{name}` takes tensors, not {describe(thing)}", "pass an array to the kernel", thing)
    return thing


@implements(memory.read_only)
def _read_only(ctx: Context, tensor: Any) -> View:
    view = tensor_argument(ctx, tensor, "read_only")
    if view.buffer.space in ("shared", "local"):
        raise ctx.error(f"{view.buffer.space} memory starts undefined, so it cannot be read-only", "use `cb.table`")
    view.buffer.read_only = True
    return view


def widest(ctx: Context, *tensors: Any) -> int:
    ctx.program.sees_layouts = True
    views = [tensor_argument(ctx, tensor, "widest") for tensor in tensors]
    return memory.widest_of([view.dtype.size for view in views], lambda width: all(_allows(v, width) for v in views))


def divides(ctx: Context, n: int, value: Value) -> bool:
    """Whether `n` is known to divide a value. This may add guards."""
    assumptions = ctx.program.assumptions
    if n == 1 or isinstance(value, Constant):
        return n == 1 or not int(formula(value)) % n
    if (python := assumptions.on_the_host(value)) is not None:
        return assumptions.decide(f"not {python} % {n}" if n & n - 1 else f"not {python} & {n - 1}")
    op = value.source("add", "sub", "mul", "mod", "min", "max", "select")
    if op and op.code == "mul" and isinstance(op.args[1], Constant):
        return divides(ctx, n // math.gcd(n, op.args[1].value), op.args[0])
    return op is not None and (any if op.code == "mul" else all)(divides(ctx, n, arg) for arg in op.args[-2:])


def _allows(view: View, width: int) -> bool:
    """Whether the last axis is made of whole vectors, each at a multiple of its size."""
    ctx, buffer, size = view.ctx, view.buffer, width * view.dtype.size
    if not view.axes or isinstance(view.dtype, VectorType):
        return False
    *rows, (extent, stride) = view.axes
    if stride is not ctx.b.constant(view.dtype.size // view.scale) or not divides(ctx, width, extent):
        return False
    if not all(divides(ctx, size // view.scale, start) for start in (view.offset, *(step for _, step in rows))):
        return False
    if buffer.align < size and ctx.program.assumptions.decide(f"not {buffer.argument}_pointer & {size - 1}"):
        buffer.align = size
    return buffer.align >= size


@implements(memory.aligned)
def _aligned(ctx: Context, row: Any, width: Any) -> tuple[View, View, View]:
    """The split follows from the row's place in its array and not from an address, so sums keep their order."""
    b, view = ctx.b, tensor_argument(ctx, row, "aligned")
    count = known_int(ctx, width, "a vector needs a compile-time width")
    if len(view.axes) != 1 or not isinstance(view.dtype, DType) or count < 1 or count & count - 1:
        raise ctx.error("`aligned` takes a row of numbers, and a power of two", "index the tensor down to one axis")
    ((length, stride),), start, lanes = view.axes, view.offset, ctx.native(vector, view.dtype, count)
    step, shift, before = view.dtype.size // view.scale, count.bit_length() - 1, b.value(0)
    if count > 1:
        view.require_contiguous("to be split into vectors")
        stride = b.constant(step)
        if step == 1 and not divides(ctx, count, start):
            start = b.op("mul", b.op("shr", b.op("add", start, count - 1), shift), count)
            before = b.op("min", b.op("and", b.op("neg", view.offset), count - 1), length)
    rest = b.op("sub", length, before)
    whole, left = b.op("shr", rest, shift), b.value(0) if divides(ctx, count, rest) else b.op("and", rest, count - 1)
    body = View(ctx, view.buffer, lanes, view.scale, start, [(whole, b.op("mul", stride, count))], view.is_remote)
    end = b.op("add", start, b.op("mul", whole, b.op("mul", stride, count)))
    return view.with_layout(view.offset, [(before, stride)]), body, view.with_layout(end, [(left, stride)])
