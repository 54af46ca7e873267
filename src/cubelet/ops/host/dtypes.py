"""NumPy's result types, for the floats that NumPy lacks too."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...ir.builder import holds
from ...ir.types import DType, f32, f64, i64, u64
from ...jit.arguments import named_error
from ...runtime.array import dtype_of
from ...targets import Target


def named(name: str, dtype: Any) -> DType:
    try:
        return dtype_of(dtype)
    except TypeError as error:
        raise named_error(name, error) from None


def widest_float(target: Target) -> DType:
    """What NumPy turns integers into, where the target has it."""
    return f64 if "f64" in target.features else f32


def as_float(type: DType, target: Target) -> DType:
    return type if type.is_float else widest_float(target)


def accumulator(type: DType) -> DType:
    """What sums and products are kept in. For an integer, it is also their result's type."""
    return f32 if type.is_narrow else type if type.is_float else u64 if type.kind == "u" else i64


def promoted(target: Target, *types: DType) -> DType:
    def both(a: DType, b: DType) -> DType:
        if holds(a, b) or holds(b, a):
            return a if holds(a, b) else b
        found = dtype_of(np.result_type(*(f32 if type.is_narrow else type for type in (a, b))))
        return widest_float(target) if found is f64 and f64 not in (a, b) else found

    return functools.reduce(both, types)


def can_cast(source: DType, type: DType) -> bool:
    """As NumPy's "same_kind"."""
    return "buif".index(source.kind) <= "buif".index(type.kind)
