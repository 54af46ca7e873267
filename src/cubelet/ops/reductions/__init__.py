"""Reductions over any axes."""

from __future__ import annotations

import builtins
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import cubelet as cb
from cubelet import Array, DType

from ..elementwise import common_shape, one_for_each
from ..host import dtypes, functions, layouts
from ..host.layouts import Axis
from ..host.operation import operation
from ..host.plan import Plan
from ..parts.values import as_tuple
from .reducers import ArgExtreme, Custom, Extreme, Mean, Reducer, Sum, Variance
from .schedule import reduce_into


def results_for(
    plan: Plan, x: Array, axes: Sequence[int], keepdims: bool, type: DType, out: Any
) -> tuple[Array, Array]:
    """A result to return, and the same without the reduced axes."""
    kept = [k for k in range(x.ndim) if k not in axes]
    shown = range(x.ndim) if keepdims else kept
    order = [list(shown).index(k) for k in layouts.by_stride(x, shown)]
    result = plan.result([x.shape[k] if k in kept else 1 for k in shown], type, out, order=order, flexible=True)
    return result, layouts.permuted(result, kept) if keepdims else result


def _reduced(
    plan: Plan, reducer: Reducer, x: Array, axis: Axis, keepdims: bool, type: DType, out: Any, name: str = ""
) -> Array:
    """The `name` is given for a reduction that has no identity."""
    axes = _axes(x, axis, name)
    result, squeezed = results_for(plan, x, axes, keepdims, type, out)
    reduce_into(plan, reducer, [x], axes, [squeezed])
    return result


def _axes(x: Array, axis: Axis, name: str) -> tuple[int, ...]:
    axes = layouts.reduced_axes(x, axis)
    if name and not math.prod(x.shape[k] for k in axes):
        raise ValueError(f"`x` has the shape {x.shape}, and {name} of no items has no value")
    return axes


def _summed(plan: Plan, combine: Any, x: Any, axis: Axis, dtype: Any, keepdims: bool, out: Any) -> Array:
    given = plan.array("x", x).dtype
    type = dtypes.named("dtype", dtype) if dtype is not None else given if given.is_float else dtypes.accumulator(given)
    is_wider = dtype is None and given.is_float and getattr(out, "dtype", None) is cb.f64
    return _reduced(plan, Sum(cb.f64 if is_wider else type, combine), x, axis, keepdims, type, out)


@operation
def sum(plan: Plan, x: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """The sum. Integers are summed in 64 bits, and the narrow floats in `f32`."""
    return _summed(plan, operator.add, x, axis, dtype, keepdims, out)


@operation
def prod(plan: Plan, x: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """The product."""
    return _summed(plan, operator.mul, x, axis, dtype, keepdims, out)


def _float_result(plan: Plan, x: Any, dtype: Any) -> DType:
    default = dtypes.as_float(plan.array("x", x).dtype, plan.target)
    type = default if dtype is None else dtypes.named("dtype", dtype)
    if not type.is_float:
        raise TypeError(f"`dtype` must be a float, not {type}")
    return type


@operation
def mean(plan: Plan, x: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """The mean, which is NaN for no items."""
    type = _float_result(plan, x, dtype)
    summed = x.dtype if not x.dtype.is_float and x.dtype.bits < 64 else dtypes.accumulator(type)
    return _reduced(plan, Mean(summed, result=type), x, axis, keepdims, type, out)


def _spread(plan: Plan, x: Any, axis: Axis, dtype: Any, ddof: float, keepdims: bool, out: Any, root: bool) -> Array:
    type = _float_result(plan, x, dtype)
    if not isinstance(ddof, numbers.Real):
        raise TypeError(f"`ddof` must be a number, not {ddof!r}")
    return _reduced(plan, Variance(dtypes.accumulator(type), float(ddof), root), x, axis, keepdims, type, out)


@operation
def var(
    plan: Plan,
    x: Any,
    axis: Axis = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    out: Any = None,
) -> Array:
    """The variance, in one pass that keeps its digits however far the mean is from 0."""
    return _spread(plan, x, axis, dtype, ddof, keepdims, out, root=False)


@operation
def std(
    plan: Plan,
    x: Any,
    axis: Axis = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    out: Any = None,
) -> Array:
    """The standard deviation."""
    return _spread(plan, x, axis, dtype, ddof, keepdims, out, root=True)


def _extreme(plan: Plan, choose: Any, x: Any, axis: Axis, keepdims: bool, out: Any) -> Array:
    type = plan.array("x", x).dtype
    compared = cb.f32 if plan.on_cpu and type in (cb.f16, cb.bf16) else type  # or each step would convert back
    return _reduced(plan, Extreme(compared, choose), x, axis, keepdims, type, out, f"the {choose.__name__}imum")


@operation
def min(plan: Plan, x: Any, axis: Axis = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """The least item. NaN wins."""
    return _extreme(plan, builtins.min, x, axis, keepdims, out)


@operation
def max(plan: Plan, x: Any, axis: Axis = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """The greatest item. NaN wins."""
    return _extreme(plan, builtins.max, x, axis, keepdims, out)


def _place(plan: Plan, choose: Any, x: Any, axis: int | None, keepdims: bool, out: Any) -> Array:
    reducer = ArgExtreme(plan.array("x", x).dtype, choose)
    axis = None if axis is None else layouts.integer("axis", axis)
    return _reduced(plan, reducer, x, axis, keepdims, cb.i64, out, f"arg{choose.__name__}")


@operation
def argmin(plan: Plan, x: Any, axis: int | None = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """The first index of the least item, or of a NaN."""
    return _place(plan, builtins.min, x, axis, keepdims, out)


@operation
def argmax(plan: Plan, x: Any, axis: int | None = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """The first index of the greatest item, or of a NaN."""
    return _place(plan, builtins.max, x, axis, keepdims, out)


@operation
def any(plan: Plan, x: Any, axis: Axis = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """Whether some item is not zero."""
    return _reduced(plan, Extreme(cb.bool, builtins.max), plan.array("x", x), axis, keepdims, cb.bool, out)


@operation
def all(plan: Plan, x: Any, axis: Axis = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """Whether no item is zero."""
    return _reduced(plan, Extreme(cb.bool, builtins.min), plan.array("x", x), axis, keepdims, cb.bool, out)


@operation
def reduce(
    plan: Plan,
    combine: Callable[[Any, Any], Any],
    x: Any,
    axis: Axis = None,
    *,
    map: Callable[..., Any] | None = None,
    identity: Any = None,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """The items, in order, under an associative `combine`.

    `x` is an array, or a tuple of them that broadcast. `map` takes a number from each, and gives what is combined: a
    number or a tuple. Without an `identity`, there has to be an item.
    """
    sources = [plan.array("x", each) for each in as_tuple(x)]
    shape, types = common_shape("x", sources), [each.dtype for each in sources]
    sources = [layouts.broadcast(each, shape) for each in sources]
    state = functions.state_of(plan, combine, map, types, isinstance(x, tuple))
    nothing = None if identity is None else tuple(one_for_each("identity", identity, len(state.types), state.is_tuple))
    if nothing and not builtins.all(isinstance(each, int | float | np.generic) for each in nothing):
        raise TypeError(f"`identity` must be a number, or a tuple of them, not {identity!r}")
    reducer = Custom(combine, map, state.types, state.is_tuple, nothing, not state.commutes)
    axes = _axes(sources[0], axis, "with no `identity`, a reduction" * (identity is None))
    outs = one_for_each("out", out, len(state.types), state.is_tuple)
    results, squeezed = zip(
        *(results_for(plan, sources[0], axes, keepdims, *each) for each in zip(state.results, outs, strict=True)),
        strict=True,
    )
    reduce_into(plan, reducer, sources, axes, squeezed)
    return results if state.is_tuple else results[0]
