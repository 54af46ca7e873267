"""Views of tensors: indexing, slicing, loads and stores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ..ir.builder import Operand
from ..ir.nodes import FALSE, TRUE, Access, Buffer, Constant, Param, Value
from ..ir.types import DType, as_dtype, boolean, i64, u8
from ..lang.vectors import Vector, VectorType
from . import overlaps
from .bits import regroup
from .context import Context, listed
from .numbers import Runtime, as_index, cast, describe, integer, lift, number

ATTRIBUTES = ("shape", "strides", "ndim", "size", "dtype", "itemsize", "T", "view")

Element = DType | VectorType


def stored_as(element: Element) -> DType:
    """The type of each access to an element."""
    return element.stored_as if isinstance(element, VectorType) else element


class FromEnd(int):
    """A negative literal, the only index that counts from the end."""


class View(Runtime):
    """Elements of type `dtype` in a buffer. The offset and the strides count steps of `scale` bytes."""

    def __init__(
        self,
        ctx: Context,
        buffer: Buffer,
        dtype: Element,
        scale: int,
        offset: Value,
        axes: Sequence[tuple[Value, Value]],
        is_remote: bool = False,
    ) -> None:
        super().__init__(ctx)
        self.buffer = buffer
        self.dtype = dtype
        self.scale = scale
        self.offset = offset
        self.axes = tuple(axes)  # each one's extent and stride
        self.is_remote = is_remote  # as in `Access`

    @classmethod
    def dense(cls, ctx: Context, buffer: Buffer, shape: Sequence[Operand], element: Element) -> View:
        b, axes = ctx.b, list[tuple[Value, Value]]()
        stride: Value = b.constant(element.size // buffer.type.size)
        for extent in reversed(shape):
            axes.insert(0, (b.value(extent), stride))
            stride = b.op("mul", stride, extent)
        return cls(ctx, buffer, element, buffer.type.size, b.constant(0), axes)

    @classmethod
    def table(cls, ctx: Context, array: np.ndarray[Any, Any]) -> View:
        """A captured array, as constant memory."""
        type = as_dtype(ctx.observe(array).dtype)
        if type is None:
            raise ctx.error(f"kernels have no type for this array's {array.dtype}", "convert it with `astype`")
        data = array.tobytes()
        if (type.name, data) not in ctx.tables:
            buffer = ctx.tables[type.name, data] = Buffer("table", "constant", type, array.size)
            buffer.data = data
        return cls.dense(ctx, ctx.tables[type.name, data], array.shape, type)

    def __repr__(self) -> str:
        return f"a tensor with {len(self.axes)} {'axis' if len(self.axes) == 1 else 'axes'}"

    def __iter__(self) -> NoReturn:
        raise self.unknown()

    @property
    def layout(self) -> list[Value]:
        return [self.offset, *(value for axis in self.axes for value in axis)]

    def with_layout(self, offset: Value, axes: Sequence[tuple[Value, Value]]) -> View:
        return View(self.ctx, self.buffer, self.dtype, self.scale, offset, axes, self.is_remote)

    def _address(self, code: str, a: Operand, b: Operand) -> Value:
        """Arithmetic on offsets, which cannot leave the buffer by much."""
        reach = 0 if self.is_remote else 2 * self.buffer.nbytes // self.scale
        return self.ctx.b.op(code, a, b, attr=(1 - reach, reach - 1) if 0 < reach <= 1 << 31 else None)

    def moved(self, offset: Value, steps: Operand, stride: Value) -> Value:
        return self._address("add", offset, self._address("mul", steps, stride))

    def length(self) -> Any:
        if not self.axes:
            raise self.ctx.error("a tensor with no axes has no length", "read its one element with `t[()]`")
        return integer(self.ctx, self.axes[0][0])

    def attribute(self, name: str) -> Any:
        ctx = self.ctx
        match name:
            case "shape":
                return tuple(integer(ctx, extent) for extent, _ in self.axes)
            case "strides":
                steps = self.dtype.size // self.scale
                return tuple(integer(ctx, ctx.b.op("floordiv", stride, steps)) for _, stride in self.axes)
            case "size":
                return math.prod(self.attribute("shape"))
            case "ndim":
                return len(self.axes)
            case "dtype":
                return self.dtype
            case "itemsize":
                return self.dtype.size
            case "T":
                return self.with_layout(self.offset, self.axes[::-1])
            case "view":
                return self.view
        raise ctx.error(
            f"a tensor in a kernel has no `{name}`",
            "work on its elements, as in `sum(t)` or a `for` loop: it has only " + ", ".join(ATTRIBUTES),
        )

    def require_contiguous(self, purpose: str) -> None:
        """Along its last axis."""
        b, (extent, stride) = self.ctx.b, self.axes[-1]
        dense = b.op("or", b.op("eq", stride, self.dtype.size // self.scale), b.op("le", extent, 1))
        self.ctx.check(dense, ValueError, f"{purpose}, the last axis of {self.buffer.name} must be contiguous")

    def view(self, dtype: Any) -> View:
        """The same bytes as another type. As in NumPy, the last axis grows or shrinks to suit."""
        ctx, b, type = self.ctx, self.ctx.b, element_argument(self.ctx, dtype)
        scale = min(self.scale, stored_as(type).size)
        axes = [(n, b.op("mul", step, self.scale // scale)) for n, step in self.axes]
        if type.size != self.dtype.size:
            if not self.axes:
                cause = f"a tensor with no axes cannot be viewed as the wider or narrower {type}"
                raise ctx.error(cause, "use `cb.bitcast`")
            self.require_contiguous(f"to be viewed as {type}")
            extent = self.axes[-1][0]
            size = b.op("mul", extent, self.dtype.size)
            count, rest = _divide(ctx, extent, self.dtype.size, type.size)
            ragged = f" bytes, which is not a whole number of {type}"
            ctx.check(b.op("eq", rest, 0), ValueError, "the last axis has ", size, ragged)
            axes[-1] = count, b.constant(type.size // scale)
        return View(ctx, self.buffer, type, scale, b.op("mul", self.offset, self.scale // scale), axes, self.is_remote)

    def lanes(self) -> View:
        """The numbers that a vector element is stored as, along a new last axis."""
        b, type = self.ctx.b, stored_as(self.dtype)
        axis = b.constant(self.dtype.size // type.size), b.constant(type.size // self.scale)
        return View(self.ctx, self.buffer, type, self.scale, self.offset, [*self.axes, axis], self.is_remote)

    def select(self, index: Any) -> View:
        """The view that an index picks: one with no axes, if it picks an element."""
        ctx = self.ctx
        items = list(index) if isinstance(index, tuple) else [index]
        gaps = [k for k, item in enumerate(items) if item is ...]
        spare = len(self.axes) + len(gaps) - len([item for item in items if item is not None])
        if spare < 0:
            raise ctx.error(
                f"`{self.buffer.name}` is {self!r} here, but there are {len(self.axes) - spare} indices",
                "give one index for each axis, or pass an array of another rank",
            )
        if len(gaps) > 1:
            raise ctx.error("an index can have only one `...`", "write `:` for the other axes")
        gap = gaps[0] if gaps else len(items)
        items[gap : gap + 1] = [slice(None)] * spare
        offset, axes, axis = self.offset, [], 0
        for item in items:
            if item is None:
                axes.append((ctx.b.value(1), ctx.b.value(0)))
                continue
            extent, stride = self.axes[axis]
            if isinstance(item, slice):
                start, length, step = self._slice(item, axis)
                axes.append((length, ctx.b.op("mul", stride, step)))
            else:
                start = written = as_index(ctx, item)
                if isinstance(item, FromEnd):
                    start = ctx.b.op("add", extent, start)
                self._check(ctx.b.op("below", start, extent), "index ", written, axis)
            offset = self.moved(offset, start, stride)
            axis += 1
        return self.with_layout(offset, axes)

    def _check(self, ok: Value, what: str, index: Value, axis: int) -> None:
        if ok is not TRUE and self.ctx.checks:
            where = f" is out of range for axis {axis} of {self.buffer.name}, with shape "
            self.ctx.check(ok, IndexError, what, index, where, *listed([extent for extent, _ in self.axes]))

    def _slice(self, item: slice, axis: int) -> tuple[Value, Value, Value]:
        ctx, b, extent = self.ctx, self.ctx.b, self.axes[axis][0]
        step = as_index(ctx, 1 if item.step is None else item.step, "a step")
        if item.start is None and item.stop is None and step is b.constant(1):
            return b.constant(0), extent, step
        ctx.check(b.op("ne", step, 0), ValueError, "slice step cannot be zero")
        forward = b.op("lt", 0, step)
        low, high = b.op("select", forward, 0, -1), b.op("select", forward, extent, b.op("sub", extent, 1))

        def bound(given: Any, default: Value) -> Value:
            if given is None:
                return default
            value = as_index(ctx, given, "a slice's bound")
            if isinstance(given, FromEnd):
                return b.op("max", b.op("add", extent, value), low)
            self._check(b.op("le", 0, value), "slice bound ", value, axis)
            return b.op("min", value, high)

        start = bound(item.start, b.op("select", forward, low, high))
        stop = bound(item.stop, b.op("select", forward, high, low))
        return start, range_length(ctx, start, stop, step), step

    def _row(self, i: Operand) -> View:
        return self.with_layout(self.moved(self.offset, i, self.axes[0][1]), self.axes[1:])

    def item(self, i: Value) -> Any:
        """`self[i]`, for an `i` that is known to be in range."""
        return self._row(i).read()

    def read(self) -> Any:
        """The element, if the view has no axes."""
        if self.axes:
            return self
        buffer, b = self.buffer, self.ctx.b
        if isinstance(element := self.dtype, VectorType):
            lanes = [self.lanes().item(b.constant(k)) for k in range(element.size // element.stored_as.size)]
            if element.is_packed:
                values = regroup(b, [byte.value for byte in lanes], 8, element.dtype, element.lane_bits)
                lanes = [number(self.ctx, value) for value in values]
            return Vector(lanes)
        if buffer.space == "constant" and isinstance(self.offset, Constant):
            start = self.offset.value * self.scale
            data = buffer.data[start : start + self.dtype.size]
            return number(self.ctx, b.from_bits(int.from_bytes(data, "little"), element))
        return number(self.ctx, b.load(Access(buffer, self.scale, is_remote=self.is_remote), self.offset, element))

    def writable(self, update: str = "", order: str = "relaxed", scope: str = "device") -> Access:
        if self.buffer.space == "constant":
            raise self.ctx.error(
                "a NumPy array that a kernel captures or makes is read-only",
                "pass it as an argument, or use `cb.local(shape, dtype)` or a list for scratch space",
            )
        return Access(self.buffer, self.scale, update, order, scope, self.is_remote)

    def assign(self, value: Any) -> None:
        """Store a number, a row or another view, broadcasting as NumPy does."""
        ctx, b = self.ctx, self.ctx.b
        if isinstance(value, np.ndarray):
            value = View.table(ctx, value).read()
        if not self.axes:
            self._store(value)
            return
        rank = _rank(value, of_vectors=isinstance(self.dtype, VectorType))
        extent = self.axes[0][0]
        if rank > len(self.axes):
            raise ctx.error(f"{describe(value)} has too many axes to be stored in {self!r}", "index it further")
        if rank < len(self.axes):
            self._spread(value)
        elif isinstance(value, View):
            self._copy(value)
        else:
            mismatch = f"cannot store {len(value)} values in a row of {self.buffer.name} with length "
            ctx.check(b.op("eq", extent, len(value)), IndexError, mismatch, extent)
            for k, part in enumerate(value):
                self._row(k).assign(part)

    def pointer(self, update: str = "") -> Value:
        """To its first element, for an instruction or inline code. The `update` is "load" if that only reads."""
        access = Access(self.buffer, self.scale, update, is_remote=self.is_remote)
        return self.ctx.b.emit("address", [self.offset], [stored_as(self.dtype)], access).result

    def _store(self, value: Any) -> None:
        ctx, element = self.ctx, self.dtype
        if isinstance(element, DType):
            ctx.b.store(self.writable(), self.offset, cast(ctx, lift(ctx, value), element))
            return
        from .vectors import convert  # which builds on this module

        lanes = [cast(ctx, x, element.dtype) for x in convert(ctx, element, value)]
        parts = regroup(ctx.b, lanes, element.lane_bits, u8, 8) if element.is_packed else lanes
        self.lanes().assign([number(ctx, part) for part in parts])

    def _spread(self, value: Any) -> None:
        """Store a value of a lower rank in each row. If that might change it, the first row stands in for it."""
        b, extent = self.ctx.b, self.axes[0][0]

        def by_the_first() -> None:
            (first := self._row(0)).assign(value)
            b.count(1, extent, 1, lambda i: self._row(i)._copy_rows(first, None))

        if isinstance(value, View) and value.axes and overlaps.may_share(self, value):
            b.branch(b.op("lt", 0, extent), by_the_first)
        else:
            b.count(0, extent, 1, lambda i: self._row(i).assign(value))

    def _copy(self, source: View) -> None:
        """Copy a view of the same rank."""
        if not overlaps.may_share(self, source):
            return self._copy_rows(source, None)
        for (extent, _), (other, _) in zip(self.axes, source.axes, strict=True):
            self._require_length(extent, other)
        target, source, is_lower = overlaps.arranged(self, source)
        return target._copy_rows(source, is_lower)

    def _require_length(self, extent: Value, other: Value) -> None:
        parts = "cannot store ", other, " values in a row of length ", extent
        self.ctx.check(self.ctx.b.op("eq", extent, other), IndexError, *parts)

    def _copy_rows(self, source: View, is_lower: Value | None) -> None:
        """Like `memmove`, it starts from the highest address if the source `is_lower`."""
        b, (extent, stride) = self.ctx.b, self.axes[0]
        self._require_length(extent, source.axes[0][0])
        backwards = b.op("eq", b.cast(is_lower, i64), b.cast(b.op("lt", 0, stride), i64)) if is_lower else FALSE

        def copy(k: Value) -> None:
            i = b.op("select", backwards, b.op("sub", b.op("sub", extent, 1), k), k)
            row, item = self._row(i), source.item(i)
            row._copy_rows(item, is_lower) if row.axes else row.assign(item)

        b.count(0, extent, 1, copy)


def _rank(value: Any, of_vectors: bool) -> int:
    if isinstance(value, View):
        return len(value.axes)
    if not isinstance(value, tuple | list) or (of_vectors and isinstance(value, Vector)):
        return 0
    return 1 + max((_rank(part, of_vectors) for part in value), default=0)


def _divide(ctx: Context, extent: Value, old: int, new: int) -> tuple[Value, Value]:
    """How many elements of size `new` there are in so many of size `old`, and what is left.

    Where the host can work these out, so can it the checks on them, and the kernel is spared those.
    """
    b, assumptions = ctx.b, ctx.program.assumptions
    if isinstance(extent, Constant) or (python := assumptions.on_the_host(extent)) is None:
        size = b.op("mul", extent, old)
        return b.op("floordiv", size, new), b.op("mod", size, new)
    most = extent.bounds[1] if isinstance(extent, Param) else i64.max
    count = assumptions.derive("count", f"{python} * {old} // {new}", (0, min(most * old // new, i64.max)))
    is_whole = not old % new or assumptions.holds(f"not {python} * {old} % {new}")
    return count, b.constant(0) if is_whole else b.op("mod", b.op("mul", extent, old), new)


def range_length(ctx: Context, start: Value, stop: Value, step: Value) -> Value:
    b = ctx.b
    span = b.op("select", b.op("lt", 0, step), b.op("sub", stop, start), b.op("sub", start, stop))
    return b.op("max", b.op("add", b.op("floordiv", b.op("sub", span, 1), b.op("abs", step)), 1), 0)


def dtype_argument(ctx: Context, thing: Any) -> DType:
    for python, type in ((int, i64), (float, ctx.float), (bool, boolean)):
        if thing is python:
            return type
    found = as_dtype(thing)
    if found is None:
        raise ctx.error(f"a type is needed here, not {describe(thing)}", "write one such as `cb.f32` or `x.dtype`")
    return found


def element_argument(ctx: Context, thing: Any) -> Element:
    return thing if isinstance(thing, VectorType) else dtype_argument(ctx, thing)
