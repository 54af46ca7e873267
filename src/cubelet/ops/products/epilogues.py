"""Checks what a user asks to have done to a product, and works out the types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import cubelet as cb
from cubelet import Array, DType

from ..elementwise import broadcast
from ..host import dtypes, functions
from ..host.plan import Plan
from ..parts.values import as_tuple
from .kernels import total_type
from .results import Epilogue


def extras_for(extras: Any, function: Any, shape: Sequence[int], name: str = "epilogue") -> list[Array]:
    if function is not None and not callable(function):
        raise TypeError(f"`{name}` must be a function, not {function!r}")
    if function is None and as_tuple(extras):
        raise ValueError(f"`extras` are arguments for `{name}`, and there is none")
    return [broadcast(f"extras[{k}]", x, shape) for k, x in enumerate(as_tuple(extras))]


def shown(**named: Sequence[Array]) -> str:
    """The operands' types and shapes, for an error."""
    texts = {name: " and ".join(f"{x.dtype} of shape {x.shape}" for x in each) for name, each in named.items()}
    return ", and ".join(f"`{name}` is {text}" for name, text in texts.items())


def multiplied_as(plan: Plan, a: DType, b: DType, is_decoded: bool = False) -> tuple[DType, DType, DType] | None:
    """The types in which two operands are multiplied and that of the result, or None if they do not go together.

    Two floats of 16 bits or more must be alike. A narrower operand, or one with scales in blocks, takes the other's.
    """
    wide = {type for type in (a, b) if type.is_float and type.bits > 8}
    narrow = [type for type in (a, b) if type not in wide]
    if len(wide) > 1 or (wide and any(type.bits > 8 for type in narrow)):
        return None
    if wide or is_decoded:
        type = wide.pop() if wide else cb.bf16
        return type, type, type if len(narrow) < 2 else cb.f32
    if a.is_float or b.is_float:
        is_native = any((a, b) == (each.a.dtype, each.b.dtype) and each.shape[2] <= 32 for each in plan.target.matrices)
        type = cb.bf16 if cb.f8e8m0 in (a, b) else cb.f16
        if max(a.bits, b.bits) > 8:
            return None
        return (a, b, cb.f32) if is_native and not plan.on_cpu else (type, type, cb.f32)
    if max(a.bits, b.bits) <= 8:
        return cb.u8 if a is cb.bool else a, cb.u8 if b is cb.bool else b, cb.bool if a is b is cb.bool else cb.i32
    if (result := dtypes.named("b", np.result_type(a, b))).is_float:
        return None
    return (cb.i64, cb.i64, result) if result.bits == 64 else (cb.i32, cb.i32, result)


def describe(
    plan: Plan, function: Any, extras: Sequence[Array], type: DType, count: int, result: DType, is_scaled: bool = False
) -> tuple[Epilogue, DType, DType, DType]:
    """For `count` products of operands of `type`. Also gives what `float` is, and the types of its value and result."""
    in_float = cb.f64 if type is cb.f64 else cb.f32
    total = in_float if is_scaled else total_type(type)
    result = cb.f32 if is_scaled and not result.is_float else result
    if function is None:
        return Epilogue(), in_float, total, result
    args = [total] * count + [x.dtype for x in extras]
    (outcome, *_), is_tuple = functions.evaluate(plan, function, args, in_float)
    if is_tuple:
        raise TypeError("`epilogue` must give one number")
    made = Epilogue(function, may_fault=functions.may_fault(plan, function, args, in_float))
    return made, in_float, outcome.kind.type, functions.result_type(plan, outcome, [result])


def with_arrays(epilogue: Epilogue, arrays: Sequence[Array], scaled: Sequence[tuple[int, ...]] = ()) -> Epilogue:
    flat = tuple(tuple(axis for axis in (0, 1) if not x.strides[axis - 2]) for x in arrays)
    return replace(epilogue, arrays=tuple(arrays), scaled=tuple(scaled), flat=flat)
