"""Maps of a user's function, copies, conversions and transposes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import cubelet as cb
from cubelet import Array, DType, Tensor

from ..frontend.numbers import Kind
from ..ir.types import as_dtype
from . import channels
from .host import dtypes, functions, layouts
from .host.operation import operation
from .host.plan import Plan
from .parts.values import as_tuple, store_each


def _apply(function: Any, inputs: Any, outs: Any) -> None:
    i = cb.indices()
    results = function(*[x[i] if isinstance(x, Tensor) else x for x in inputs])
    store_each(outs, i, as_tuple(results))


def map_into(
    plan: Plan, function: Any, inputs: Sequence[Any], outs: Sequence[Array], in_float: DType | None = None
) -> None:
    """The inputs are numbers, and arrays that broadcast to the shape of the outputs."""
    arrays = [layouts.broadcast(x, outs[0].shape) for x in (*inputs, *outs) if isinstance(x, Array)]
    views = iter(layouts.merged(arrays, layouts.by_stride(outs[0]))[0])
    inputs, outs = (tuple(next(views) if isinstance(x, Array) else x for x in each) for each in (inputs, outs))
    plan.launch(functions.kernel_in(in_float, _apply), cb.over(outs[0].shape), function, inputs, outs)


def _same(x: Any) -> Any:
    return x


def fill(plan: Plan, out: Array, value: Any) -> None:
    map_into(plan, _same, [out.dtype.type(value)], [out])


def copy_into(plan: Plan, x: Array, out: Array) -> None:
    """It converts as a store does, and `x` broadcasts."""
    x = layouts.broadcast(x, out.shape)
    if x.dtype is out.dtype:
        (x, out), _ = layouts.merged([x, out], layouts.by_stride(out))
        (x, out), _ = layouts.as_words([x, out], has_rows=x.ndim > 1)
        if channels.separated(plan, x, out):
            return
    map_into(plan, _same, [x], [out])


def dense(plan: Plan, x: Array, dtype: DType | None = None) -> Array:
    """`x` if it is contiguous in C's order and of that type, and otherwise such a copy."""
    if layouts.is_dense(x) and dtype in (None, x.dtype):
        return layouts.view(x, x.shape, None)
    copy_into(plan, x, result := plan.scratch(x.shape, dtype or x.dtype))
    return result


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """As NumPy's, but it keeps extents that are symbols, as they are under `torch.compile`."""
    result = []
    for extents in itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        first, *others = [n for n in extents if n != 1] or [1]
        if any(n != first for n in others):
            raise ValueError(f"the shapes {shapes} do not broadcast together")
        result.append(first)
    return tuple(result[::-1])


def common_shape(name: str, arrays: Sequence[Array]) -> tuple[int, ...]:
    try:
        return broadcast_shapes(*(x.shape for x in arrays))
    except ValueError:
        shapes = ", ".join(str(x.shape) for x in arrays)
        raise ValueError(f"the shapes of `{name}` do not broadcast together: {shapes}") from None


def broadcast(name: str, x: Any, shape: Sequence[int]) -> Array:
    """A user's argument, as a view of that shape."""
    extents = zip(Plan.array(name, x).shape[::-1], shape[::-1], strict=False)
    if x.ndim > len(shape) or any(n not in (1, wanted) for n, wanted in extents):
        raise ValueError(f"`{name}` has the shape {x.shape}, which does not broadcast to {tuple(shape)}")
    return layouts.broadcast(x, shape)


def one_for_each(name: str, given: Any, count: int, is_tuple: bool) -> Sequence[Any]:
    """The parts of an argument such as `out`, which is a tuple if the results are."""
    if given is None or not is_tuple or (name == "dtype" and not isinstance(given, tuple)):
        return [given] * count
    if not isinstance(given, tuple) or len(given) != count:
        raise ValueError(f"`{name}` must be a tuple with one item for each of the {count} results")
    return given


def _argument_type(name: str, x: Any, in_float: DType) -> Any:
    if isinstance(x, Array | np.generic):
        return dtypes.named(name, x.dtype)
    if not isinstance(x, int | float):
        raise TypeError(f"`{name}` must be an array or a number, not {x!r}")
    return cb.bool if isinstance(x, bool) else Kind(cb.i64 if isinstance(x, int) else in_float, weak=True)


@operation
def map(plan: Plan, function: Callable[..., Any], *inputs: Any, dtype: Any = None, out: Any = None) -> Any:
    """`function` of each element of the inputs, which broadcast, in one kernel. If it gives a tuple, so does this."""
    if not callable(function):
        raise TypeError(f"`function` must come first, and be a function, not {function!r}")
    arrays = [x for x in inputs if isinstance(x, Array)]
    shape, types = common_shape("inputs", arrays or [*plan.given]), [x.dtype for x in arrays]
    wishes = [x.dtype if isinstance(x, Array) else as_dtype(x) for x in (*as_tuple(dtype), *as_tuple(out))]
    in_float = functions.float_for(plan, types + [cb.f64] * (cb.f64 in wishes))
    args = [_argument_type(f"inputs[{k}]", x, in_float) for k, x in enumerate(inputs)]
    outcomes, is_tuple = functions.evaluate(plan, function, args, in_float)
    leader = next((x for x in arrays if x.shape == shape), None)
    order = None if leader is None else layouts.by_stride(leader)
    outs = []
    parts = (one_for_each(name, each, len(outcomes), is_tuple) for name, each in (("dtype", dtype), ("out", out)))
    for outcome, wanted, where in zip(outcomes, *parts, strict=True):
        type = functions.result_type(plan, outcome, types) if wanted is None else dtypes.named("dtype", wanted)
        outs.append(plan.result(shape, type, where, order=order, flexible=wanted is None, in_place=arrays))
    map_into(plan, function, inputs, outs, in_float)
    return tuple(outs) if is_tuple else outs[0]


def _copied(plan: Plan, x: Array, dtype: DType, out: Any, order: Sequence[int] | None = None) -> Array:
    flexible = dtype is x.dtype or getattr(out, "dtype", None) is dtype
    copy_into(plan, x, result := plan.result(x.shape, dtype, out, order=order, flexible=flexible, in_place=[x]))
    return result


@operation
def copy(plan: Plan, x: Any, *, out: Any = None) -> Array:
    """A copy that is contiguous in C's order."""
    return _copied(plan, plan.array("x", x), x.dtype, out)


@operation
def astype(plan: Plan, x: Any, dtype: Any, *, out: Any = None) -> Array:
    """A copy of another type, converted as a kernel's store does."""
    return _copied(plan, plan.array("x", x), dtypes.named("dtype", dtype), out, layouts.by_stride(x))


@operation
def transpose(plan: Plan, x: Any, axes: tuple[int, ...] | None = None, *, out: Any = None) -> Array:
    """A contiguous copy with the axes in that order, or reversed."""
    order = layouts.axes_of(plan.array("x", x), axes, "axes")[:: -1 if axes is None else 1]
    if len(order) != x.ndim:
        raise ValueError(f"`axes` must name all {x.ndim} axes of `x`, not {axes}")
    return _copied(plan, layouts.permuted(x, order), x.dtype, out)
