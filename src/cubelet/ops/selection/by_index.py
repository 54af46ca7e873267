"""`take` and `scatter_add`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import cubelet as cb
from cubelet import Array, Const, cube

from ...lang.indexing import unflatten
from ...lang.memory import WIDEST_ACCESS
from ..elementwise import broadcast, copy_into, fill
from ..host import dtypes, layouts
from ..host.operation import operation
from ..host.plan import Plan
from ..parts.walk import in_batches

Mode = Literal["raise", "wrap", "clip"]
_LEAST_STRIP = 128  # elements of a row that are worth a core
_MANY_LINES, _PAST_THE_CACHE = 1 << 16, 16 << 20  # along the indexed axis, which fill a chip if all indices are equal
_SHORT_ROW, _BLOCK = 128, 4096  # bytes: rows up to the first share the work on an index, in blocks of the second


def _place(index: Any, length: Any, mode: str) -> Any:
    if mode == "clip":
        return int(max(index, 0)) if index < length else length - 1
    if mode == "wrap":
        return int(index % cb.u64(length)) if index.dtype is cb.u64 else int(index) % length
    if (index < -length) | (index >= length):
        raise IndexError(f"`indices` has {index}, which is out of bounds for an axis of size {length}")
    return int(index) + length if index < 0 else int(index)


def _indexed(x: Any, indices: Any, at: Any, outer: int, mode: str) -> Any:
    """The index in `x` for one in what is picked. In both, the axes for `indices` follow the `outer` ones."""
    inner = at[outer + indices.ndim :]
    shape = x.shape[outer : x.ndim - len(inner)]
    place = _place(indices[at[outer : outer + indices.ndim]], math.prod(shape), mode)
    return *at[:outer], *unflatten(place, shape), *inner


def _in_vectors(x: Any, width: int) -> Any:
    return x.view(cb.vector(x.dtype, width)) if width > 1 else x


@cb.kernel
def _take(x: Any, indices: Any, out: Any, outer: Const[int], mode: str, width: Const[int]) -> None:
    x, out = _in_vectors(x, width), _in_vectors(out, width)
    out[cb.indices()] = x[_indexed(x, indices, cb.indices(), outer, mode)]


@cb.kernel
def _add(values: Any, indices: Any, out: Any, outer: Const[int], update: Any, width: Const[int]) -> None:
    """The launch is flat, so that neighbouring lanes update neighbours however short the rows are."""
    values, out = _in_vectors(values, width), _in_vectors(out, width)
    at = unflatten(cb.index(), values.shape)
    update(out, _indexed(out, indices, at, outer, "raise"), values[at])


@cb.kernel
def _add_in_pairs(values: Any, indices: Any, out: Any, outer: Const[int], flat: Any) -> None:
    """For halves, which chips add two at a time. The other one gets -0, which changes no number."""
    at = unflatten(cb.index(), values.shape)
    offset = sum(map(operator.mul, _indexed(out, indices, at, outer, "raise"), out.strides))
    value, nothing = out.dtype(values[at]), out.dtype(-0.0)
    if offset | 1 < len(flat):
        pair = cb.Vector(nothing, value) if offset & 1 else cb.Vector(value, nothing)
        cb.atomic.add(cb.aligned(flat, 2)[1], offset >> 1, pair)
    else:
        cb.atomic.add(flat, offset, value)


@cb.kernel
def _link(indices: Any, latest: Any, earlier: Any) -> None:
    """For each place, a chain through the indices that name it."""
    place = _place(indices[unflatten(cb.index(), indices.shape)], len(latest), "raise")
    earlier[cb.index()] = cb.atomic.swap(latest, place, cb.index())


@cb.kernel
def _gather(x: Any, values: Any, latest: Any, earlier: Any, out: Any, outer: Const[int], width: Const[int]) -> None:
    """Each item of the result follows the chain for its place, so no array is crossed twice."""
    x, values, out = (_in_vectors(each, width) for each in (x, values, out))
    at = unflatten(cb.index(), out.shape)
    inner, total, k = at[outer + 1 :], x[at], latest[at[outer]]
    while k >= 0:
        total = out.dtype(total + out.dtype(values[*at[:outer], k, *inner]))
        k = earlier[k]
    out[at] = total


@cb.kernel
def _add_on_cpu(values: Any, indices: Any, out: Any, outer: Const[int], strips: int, strip: int | None) -> None:
    """With no atomics: a cube has one of the outer rows, and a strip of the last axis if that is not indexed."""
    others = (*values.shape[:outer], *values.shape[outer + indices.ndim : -1], strips)
    *fixed, number = unflatten(cube.pos, others)

    def source(k: Any) -> Any:
        return *fixed[:outer], *unflatten(k, indices.shape), *fixed[outer:]

    def add(places: Any) -> None:
        for at, value in [(_indexed(out, indices, source(k), outer, "raise"), values[source(k)]) for k in places]:
            out[at] += out.dtype(value)

    if strip is None:
        return in_batches(0, indices.size, add)
    for k in range(indices.size):
        row = out[_indexed(out, indices, (*source(k), 0), outer, "raise")[:-1]]
        for j in range(number * strip, min((number + 1) * strip, len(row))):
            row[j] += out.dtype(values[*source(k), j])


class _Indexing:
    """How `indices` picks from `x`. The axes of what it picks are those before `axis`, its own, and those after."""

    def __init__(self, plan: Plan, x: Array, indices: Any, axis: Any) -> None:
        if not isinstance(indices, Array):
            index, indices = layouts.integer("indices", indices), plan.scratch([], cb.i64)
            fill(plan, indices, index)
        if indices.size and indices.dtype.kind not in "iu":
            raise TypeError(f"`indices` must hold integers, not {indices.dtype}")
        if axis is None or (not x.ndim and axis in (0, -1)):
            self.start, self.stop = 0, x.ndim
        else:
            self.start = layouts.axis_of(x, axis)
            self.stop = self.start + 1
        self.indices, self.shape = indices, (*x.shape[: self.start], *indices.shape, *x.shape[self.stop :])
        if math.prod(self.shape) and not x.size:
            raise IndexError(f"`indices` cannot pick from an empty axis: `x` has the shape {x.shape}")

    def merged(self, x: Array, picked: Array, order: Sequence[int]) -> tuple[Array, Array, Array, int]:
        """`x`, the indices and what they pick, with few axes, and how many come before those that are indexed.

        The other axes of `x` go in that order.
        """
        start, end = self.start, self.start + self.indices.ndim
        split = order.index(start) if self.stop == start + 1 else 0

        def together(*parts: tuple[Array, Sequence[int]]) -> list[Array]:
            arrays = [layouts.permuted(*part) for part in parts]
            return layouts.merged(arrays, range(arrays[0].ndim))[0]

        outer, inner = (
            together((x, axes), (picked, [k if k < start else k - self.stop + end for k in axes]))
            for axes in (order[:split], order[split + self.stop - start :])
        )
        indices, chosen = together((self.indices, range(end - start)), (picked, range(start, end)))
        middle = *together((x, range(start, self.stop))), chosen
        has_outer, has_inner = outer[0].size > 1, inner[0].size > 1
        x, picked = (
            layouts.view(parts[0], [n for p in parts for n in p.shape], [n for p in parts for n in p.strides])
            for parts in zip(*[outer] * has_outer, middle, *[inner] * has_inner, strict=True)
        )
        return x, indices, picked, outer[0].ndim * has_outer


@operation
def take(plan: Plan, x: Any, indices: Any, axis: int | None = None, out: Any = None, mode: Mode = "raise") -> Array:
    """The items at these indices along an axis, or of the flattened array. Negative indices count from the end."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"`mode` must be 'raise', 'wrap' or 'clip', not {mode!r}")
    indexing = _Indexing(plan, plan.array("x", x), indices, axis)
    result = plan.result(indexing.shape, x.dtype, out)
    if result.size:
        x, indices, picked, outer = indexing.merged(x, result, range(x.ndim))
        (x, picked), width = layouts.as_words([x, picked], picked.ndim > outer + indices.ndim)
        shape = cb.over(*picked.shape[:-1], picked.shape[-1] // width)
        plan.launch(_take, shape, x, indices, picked, outer, mode, width)
    return result


def _add_in_strips(plan: Plan, out: Array, indices: Array, values: Array, outer: int) -> None:
    from ...runtime.cpu.pool import thread_count  # which a GPU's user need not import

    inner = values.shape[outer + indices.ndim :]
    rows, length = math.prod(values.shape[:outer] + inner[:-1]), math.prod(inner[-1:])
    strip = max(layouts.ceil_div(length, layouts.ceil_div(thread_count(), rows)), _LEAST_STRIP)
    if outer and not inner and 0 < abs(out.strides[outer - 1]) <= _SHORT_ROW:
        out, values, outer = layouts.moved_last(out, outer - 1), layouts.moved_last(values, outer - 1), outer - 1
        inner, rows, length = values.shape[-1:], rows // values.shape[-1], values.shape[-1]
        strip = _BLOCK // abs(out.strides[-1])
    strips = layouts.ceil_div(length, strip)
    plan.launch(_add_on_cpu, cb.grid(rows * strips, 1), values, indices, out, outer, strips, strip if inner else None)


def _row_width(out: Array, *others: Array) -> int:
    has_rows = all(x.strides[-1] == x.dtype.size for x in (out, *others))
    return math.gcd(WIDEST_ACCESS // out.dtype.size, out.shape[-1]) if has_rows else 1


def _add_by_chains(plan: Plan, x: Array, out: Array, indices: Array, values: Array, outer: int) -> None:
    latest, earlier = (plan.scratch([n], cb.i32) for n in (out.shape[outer], indices.size))
    fill(plan, latest, -1)
    plan.launch(_link, cb.over(indices.size), indices, latest, earlier)
    width = _row_width(out, x, values) if out.ndim > outer + 1 else 1
    plan.launch(_gather, cb.over(out.size // width), x, values, latest, earlier, out, outer, width)


def _add_into(plan: Plan, out: Array, indices: Array, values: Array, outer: int) -> None:
    if plan.on_cpu:
        return _add_in_strips(plan, out, indices, values, outer)
    inner = values.shape[outer + indices.ndim :]
    in_vectors = inner and out.dtype in (cb.f32, cb.f16, cb.bf16)  # which some chips add in one atomic
    width = _row_width(out, values) if in_vectors else 1
    has_no_gaps = layouts.is_dense(layouts.permuted(out, layouts.by_stride(out)))
    if width == 1 and out.dtype in (cb.f16, cb.bf16) and has_no_gaps:
        flat = layouts.view(out, [out.size], None)
        plan.launch(_add_in_pairs, cb.over(values.size), values, indices, out, outer, flat)
        return
    out, update = (layouts.retyped(out, cb.u8), cb.atomic.or_) if out.dtype is cb.bool else (out, cb.atomic.add)
    plan.launch(_add, cb.over(values.size // width), values, indices, out, outer, update, width)


@operation
def scatter_add(plan: Plan, x: Any, indices: Any, values: Any, axis: int | None = 0, *, out: Any = None) -> Array:
    """A copy of `x` with the values added at these indices, each time that one occurs. `out=x` adds in place.

    `values` broadcasts to the shape of `take(x, indices, axis)`.
    """
    indexing = _Indexing(plan, plan.array("x", x), indices, axis)
    if not isinstance(values, Array | np.generic | int | float):
        raise TypeError(f"`values` must be an array or a number, not {values!r}")
    given = dtypes.named("values", getattr(values, "dtype", type(values)))
    if not dtypes.can_cast(given, x.dtype) and (given.kind, x.dtype.kind) != ("i", "u"):
        raise TypeError(f"`values` has the type {given}, which cannot be added to an array of {x.dtype}")
    if not isinstance(values, Array):
        number, values = values, plan.scratch([], x.dtype)
        fill(plan, values, number)
    values = broadcast("values", values, indexing.shape)
    flexible = getattr(out, "dtype", None) is x.dtype
    result = plan.result(x.shape, x.dtype, out, order=layouts.by_stride(x), flexible=flexible, in_place=[x])
    order = layouts.by_stride(result)
    if values.size and not plan.on_cpu:
        (source, *_), (target, places, picked, outer) = (indexing.merged(each, values, order) for each in (x, result))
        is_simple = source.shape == target.shape and places.ndim == indexing.stop - indexing.start == 1
        if is_simple and x.strides == result.strides and places.size < 1 << 31:
            lines = x.size // target.shape[outer]
            pays = lines >= _MANY_LINES and x.nbytes >= _PAST_THE_CACHE and result.pointer != x.pointer
            if plan.choose("by_chains", [pays, not pays]):
                _add_by_chains(plan, source, target, places, picked, outer)
                return result
    if result.pointer != x.pointer:
        copy_into(plan, x, result)
    if values.size:
        _add_into(plan, *indexing.merged(result, values, order))
    return result
