"""Floats as 8- or 4-bit codes, with a scale for the whole array or for each block along its last axis."""

from __future__ import annotations

from typing import Any

import cubelet as cb
from cubelet import Array, DType

from ...ir.types import as_dtype
from ..elementwise import one_for_each
from ..host import dtypes, layouts
from ..host.layouts import ceil_div
from ..host.operation import operation
from ..host.plan import Plan
from ..reductions.schedule import reduce_into
from .formats import FORMATS, Format, Scale
from .schedule import Schedule


def format_named(name: Any) -> Format:
    for format in FORMATS:
        if name == format.name if isinstance(name, str) else as_dtype(name) is format.type:
            return format
    names = ", ".join(repr(format.name) for format in FORMATS)
    raise ValueError(f"`format` must be one of {names}, or the type of one, not {name!r}")


def _shapes(shape: tuple[int, ...], format: Format, block: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the codes and the scales."""
    if block is not None and layouts.integer("block", block) < 1:
        raise ValueError(f"`block` must be 1 or more, not {block}")
    if not shape and (block is not None or format.per_byte > 1):
        raise ValueError("an array with no axes has no last axis to pack or to cut into blocks")
    codes = (*shape[:-1], *(ceil_div(n, format.per_byte) for n in shape[-1:]))
    return codes, () if block is None else (*shape[:-1], ceil_div(shape[-1], int(block)))


def _scale_type(name: str, type: DType) -> DType:
    if type is not cb.f32 and type is not cb.f8e8m0:
        raise TypeError(f"`{name}` must be f32 or f8e8m0, not {type}")
    return type


def _result(plan: Plan, shape: tuple[int, ...], type: DType, out: Any, name: str) -> Array:
    if isinstance(out, Array) and out.dtype is not type:
        raise TypeError(f"`{name}` must have the type {type}, not {out.dtype}")
    return plan.result(shape, type, out, name=name, flexible=True)


@operation
def quantise(
    plan: Plan, x: Any, format: Any = "int8", block: int | None = None, *, scale_dtype: Any = cb.f32, out: Any = None
) -> tuple[Array, Array]:
    """Codes and scales, whose products are near `x`. There is a scale for each `block` of a row, or else one in all."""
    format, scale_type = format_named(format), _scale_type("scale_dtype", dtypes.named("scale_dtype", scale_dtype))
    shapes, outs = _shapes(plan.array("x", x).shape, format, block), one_for_each("out", out, 2, is_tuple=True)
    codes = _result(plan, shapes[0], format.stored_as, outs[0], "out[0]")
    scales = _result(plan, shapes[1], scale_type, outs[1], "out[1]")
    if block is None:
        reduce_into(plan, Scale(format, scale_type), [x], range(x.ndim), [scales])
    if x.size:
        Schedule(plan, format, x, codes, scales, block).quantise()
    return codes, scales


@operation
def dequantise(
    plan: Plan,
    codes: Any,
    scales: Any,
    format: Any = None,
    block: int | None = None,
    *,
    length: int | None = None,
    dtype: Any = None,
    out: Any = None,
) -> Array:
    """Each code times its scale, as `f32` by default. Packed codes need their `format`, and an odd row its `length`."""
    if format is None and plan.array("codes", codes).dtype is cb.u8:
        raise TypeError("`codes` are packed, so give their `format`: 'int4' or 'fp4'")
    format = format_named(plan.array("codes", codes).dtype if format is None else format)
    if codes.dtype is not format.stored_as:
        raise TypeError(f"`codes` must have the type {format.stored_as} for {format.name}, not {codes.dtype}")
    _scale_type("scales", plan.array("scales", scales).dtype)
    last = [n * format.per_byte if length is None else layouts.integer("length", length) for n in codes.shape[-1:]]
    shape = *codes.shape[:-1], *last
    shapes = _shapes(shape, format, block)
    if shapes[0] != codes.shape or min(last, default=0) < 0:
        raise ValueError(f"`length` is {length}, which is not what `codes` of shape {codes.shape} hold")
    if shapes[1] != scales.shape:
        raise ValueError(f"`scales` has the shape {scales.shape}, and a `block` of {block} needs {shapes[1]}")
    type = cb.f32 if dtype is None else dtypes.named("dtype", dtype)
    if not type.is_float:
        raise TypeError(f"`dtype` must be a float, not {type}")
    result = plan.result(shape, type, out, flexible=dtype is None or getattr(out, "dtype", None) is type)
    if result.size:
        Schedule(plan, format, result, codes, scales, block).dequantise()
    return result
