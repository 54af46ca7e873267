"""Softmax and the norms, which reduce each row to a few statistics and then map it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from cubelet import Array, DType

from ..elementwise import broadcast, copy_into, dense
from ..host import dtypes, layouts
from ..host.layouts import Axis
from ..host.operation import operation
from ..host.plan import Plan
from ..reductions import results_for
from ..reductions.schedule import reduce_into
from . import formulas
from .schedule import Schedule


def _axes(x: Array, axis: Axis) -> list[int]:
    return sorted(layouts.reduced_axes(x, axis))


def _normalise(plan: Plan, formula_for: Callable[[DType], Any], x: Any, axis: Axis, out: Any, **affine: Any) -> Array:
    axes, type = _axes(plan.array("x", x), axis), dtypes.as_float(x.dtype, plan.target)
    along, others = layouts.by_stride(x, axes), layouts.by_stride(x, [k for k in range(x.ndim) if k not in axes])
    terms = [None if term is None else _as_row(plan, name, term, x, axes, along) for name, term in affine.items()]
    are_neighbours = layouts.merged([x], along)[1] == [1] and _is_run(along, layouts.by_stride(x))
    order = layouts.by_stride(x) if are_neighbours else others + along
    flexible = len(axes) < 2 and getattr(out, "dtype", None) is type
    result = plan.result(x.shape, type, out, order=order, flexible=flexible, in_place=[x] * are_neighbours)
    if not are_neighbours:
        copy_into(plan, x, result)
    if x.size:
        source, target = layouts.merged([x if are_neighbours else result, result], others, along)[0]
        Schedule(plan, formula_for(type), source, target, tuple(terms)).launch()
    return result


def _is_run(axes: list[int], order: list[int]) -> bool:
    return not axes or order[order.index(axes[0]) :][: len(axes)] == axes


def _as_row(plan: Plan, name: str, term: Any, x: Array, axes: list[int], along: list[int]) -> Array:
    """A weight or a bias, with its elements in the order of a row's."""
    shape = tuple(x.shape[k] for k in axes)
    (row,), _ = layouts.merged([broadcast(name, term, shape)], [axes.index(k) for k in along])
    return row if row.ndim == 1 else layouts.view(dense(plan, row), [math.prod(shape)], None)


def _checked_eps(eps: Any) -> float:
    if not isinstance(eps, numbers.Real):
        raise TypeError(f"`eps` must be a number, not {eps!r}")
    if not float(eps) >= 0:
        raise ValueError(f"`eps` must be 0 or more, not {eps}")
    return float(eps)


@operation
def softmax(plan: Plan, x: Any, axis: Axis = -1, *, out: Any = None) -> Array:
    """`exp(x)` over its sum along `axis`, with no overflow."""
    return _normalise(plan, lambda type: formulas.Softmax(type.is_narrow), x, axis, out)


@operation
def log_softmax(plan: Plan, x: Any, axis: Axis = -1, *, out: Any = None) -> Array:
    """The logarithm of `softmax`, also where that would underflow."""
    return _normalise(plan, lambda type: formulas.LogSoftmax(type.is_narrow), x, axis, out)


@operation
def logsumexp(plan: Plan, x: Any, axis: Axis = None, *, keepdims: bool = False, out: Any = None) -> Array:
    """`log(sum(exp(x)))`, with no overflow. It is `-inf` for no items."""
    axes, type = _axes(plan.array("x", x), axis), dtypes.as_float(x.dtype, plan.target)
    result, squeezed = results_for(plan, x, axes, keepdims, type, out)
    reducer = formulas.Statistics(formulas.LogSumExp(type.is_narrow), dtypes.accumulator(type))
    reduce_into(plan, reducer, [x], axes, [squeezed])
    return result


@operation
def layer_norm(
    plan: Plan, x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *, axis: Axis = -1, out: Any = None
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, along `axis`."""
    return _normalise(plan, lambda _: formulas.Standardise(_checked_eps(eps)), x, axis, out, weight=weight, bias=bias)


@operation
def rms_norm(
    plan: Plan, x: Any, weight: Any = None, eps: float | None = None, *, axis: Axis = -1, out: Any = None
) -> Array:
    """`x / sqrt(mean(x * x) + eps) * weight`, along `axis`. By default, `eps` is that of the type it computes in."""

    def formula_for(type: DType) -> Any:
        return formulas.RootMeanSquare(
            _checked_eps(np.finfo(dtypes.accumulator(type).dtype).eps if eps is None else eps)
        )

    return _normalise(plan, formula_for, x, axis, out, weight=weight)
