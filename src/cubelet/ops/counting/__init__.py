"""`bincount` and `histogram`. Each first finds its bins, which can depend on the data, and then fills them."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

import cubelet as cb
from cubelet import Array, DType, cube, unit

from ...jit.hooks import Suspended
from ..elementwise import copy, copy_into, one_for_each
from ..host import dtypes, layouts
from ..host.calls import with_known_arrays
from ..host.libraries import KINDS
from ..host.operation import operation
from ..host.plan import Plan
from ..parts.reduce import cube_reduce, wider
from ..reductions.reducers import Custom
from ..reductions.schedule import reduce_into
from .bins import Edges, Indices
from .tallies import count_into
from .weights import weigh_few, weigh_into

_BYTE_VALUES = 256
_UNITS = 256
_NUMBERS = int, float, np.generic
_NAMED: dict[tuple[Any, str], tuple[DType, str]] = {}  # cubelet's type and device, by another library's


def _twice(x: Any) -> Any:
    return x, x


@operation
def _extremes(plan: Plan, x: Any) -> Array:
    """The least and the greatest, on the host."""
    both, kept = plan.mailbox(2, _as_numpys(x.dtype)), cb.f32 if x.dtype.is_narrow else x.dtype
    outs = [layouts.view(both, [], [], k * both.dtype.size) for k in (0, 1)]
    reduce_into(plan, Custom(wider, _twice, (kept, kept), True, None, False), [x], range(x.ndim), outs)
    return both


def _as_numpys(type: DType) -> DType:
    """A type that NumPy can bin."""
    return cb.u8 if type is cb.bool else cb.f32 if type.is_narrow and type is not cb.f16 else type


def _described(x: Any) -> tuple[tuple[int, ...], DType, str]:
    """Its shape, type and device, in far less time than `cb.asarray` takes."""
    x = with_known_arrays(x)
    if type(x) not in KINDS:
        raise TypeError(f"`x` must be an array, not {x!r}")
    if (key := (x.dtype, str(x.device))) not in _NAMED:
        _NAMED[key] = (array := cb.asarray(x)).dtype, array.device
    return x.shape, *_NAMED[key]


def _check_weights(plan: Plan, x: Array, weights: Any) -> None:
    if weights is not None and plan.array("weights", weights).shape != x.shape:
        raise ValueError(f"`weights` has the shape {weights.shape}, and `x` has {x.shape}")


@operation
def _bincount(plan: Plan, x: Any, weights: Any, length: int, out: Any) -> Array:
    _check_weights(plan, x, weights)
    if weights is None:
        count_into(plan, Indices(), x, result := plan.result([length], cb.i64, out))
    else:
        weigh_into(plan, Indices(), x, weights, result := plan.result([length], dtypes.widest_float(plan.target), out))
    return result


def _length(counts: Any, least: int) -> Any:
    return cube_reduce(max(unit.pos + 1 if counts[unit.pos] else 0, least), max)


@cb.kernel
def _find_length(counts: Any, least: int, out: Any) -> None:
    length = _length(counts, least)
    if unit.pos == 0:
        out[0] = length


@cb.kernel
def _copy_first(counts: Any, least: int, totals: Any, out: Any) -> None:
    if unit.pos < _length(counts, least):
        out[unit.pos] = totals[unit.pos]


@operation
def _count_bytes(plan: Plan, x: Any, weights: Any, least: int) -> Array:
    """Their counts, or the marks of their sums, show the greatest, which saves a pass."""
    _check_weights(plan, x, weights)
    if weights is None:
        count_into(plan, Indices(), x, counts := plan.scratch([_BYTE_VALUES], cb.i64))
    else:
        counts = (sums := weigh_few(plan, Indices(), x, weights, _BYTE_VALUES)).marks
    totals, type = (counts, cb.i64) if weights is None else (sums, sums.type)
    plan.launch(_find_length, cb.grid(1, _BYTE_VALUES), counts, least, length := plan.mailbox(1, cb.i64))
    out = plan.counted(length, counts.shape, type)
    plan.launch(_copy_first, cb.grid(1, _BYTE_VALUES), counts, least, totals, out)
    return out


def bincount(x: Any, weights: Any = None, minlength: int = 0, *, out: Any = None) -> Any:
    """How often each integer from 0 up occurs in `x`, or the sum of its weights. It waits for the greatest one."""
    (shape, type, device), length = _described(x), layouts.integer("minlength", minlength)
    if len(shape) != 1:
        raise ValueError(f"`x` must have one axis, not the shape {tuple(shape)}")
    if type.is_float and shape[0]:
        raise TypeError(f"`x` must hold integers, not {type}")
    if length < 0:
        raise ValueError(f"`minlength` must not be negative, but it is {length}")
    is_bytes = type in (cb.u8, cb.bool)
    if not shape[0] or (is_bytes and length >= _BYTE_VALUES):
        return _bincount(x, weights, length, out)
    if is_bytes and (weights is None or device != "cpu"):
        return _count_bytes(x, weights, length) if out is None else copy(_count_bytes(x, weights, length), out=out)
    least, greatest = map(int, _extremes(x))
    if least < 0:
        raise ValueError(f"`x` must have no negative elements, but it has {least}")
    return _bincount(x, weights, max(length, greatest + 1), out)


@cb.kernel
def _to_density(counts: Any, edges: Any, out: Any) -> None:
    total = cube_reduce(sum(out.dtype(counts[k]) for k in range(unit.pos, len(counts), cube.size)), operator.add)
    for k in range(unit.pos, len(counts), cube.size):
        out[k] = out.dtype(counts[k]) / out.dtype(edges[k + 1] - edges[k]) / total


@operation
def _histogram(
    plan: Plan, x: Any, edges: Any, is_even: bool, weights: Any, density: bool, out: Any
) -> tuple[Array, Array]:
    _check_weights(plan, x, weights)
    outs, shape = one_for_each("out", out, 2, True), [max(edges.size - 1, 0)]
    type = cb.i64 if weights is None else weights.dtype
    result = plan.result(shape, dtypes.widest_float(plan.target) if density else type, outs[0])
    counts = plan.scratch(shape, type) if density else result
    bins = Edges(edges, dtypes.promoted(plan.target, cb.f32, x.dtype, edges.dtype) if is_even else None)
    if weights is None:
        count_into(plan, bins, x, counts)
    else:
        weigh_into(plan, bins, x, weights, counts)
    if density:
        plan.launch(_to_density, cb.grid(1, _UNITS), counts, edges, result)
    copy_into(plan, edges, given := plan.result(edges.shape, edges.dtype, outs[1]))
    return result, given


def _on_device(edges: np.ndarray[Any, Any], device: str) -> Array:
    type = dtypes.named("bins", edges.dtype)
    with Suspended():  # they are constants, which a graph need not copy again
        return cb.asarray(edges, dtypes.widest_float(cb.get_target(device)) if type is cb.f64 else type, device)


@functools.lru_cache(64, typed=True)
def _even_edges(bins: int, low: Any, high: Any, type: DType, device: str) -> Array:
    """NumPy's own, for data of this type. The types of the limits count too."""
    if bins < 1:
        raise ValueError(f"`bins` must be positive, not {bins}")
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"`range`, which by default is that of `x`, must be finite and rising, not ({low}, {high})")
    return _on_device(np.histogram_bin_edges(np.empty(0, _as_numpys(type).dtype), bins, (low, high)), device)


def _number(limit: Any) -> Any:
    return limit if isinstance(limit, _NUMBERS) else float(limit)


def histogram(
    x: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None, *, out: Any = None
) -> tuple[Any, Any]:
    """The counts of all the elements of `x` in each bin, and the bins' edges. Only the last bin holds its upper edge.

    `bins` is the edges, or a number of even bins over `range`. With no range, it waits for the extremes of `x`.
    """
    shape, type, device = _described(x)
    if is_even := isinstance(bins, _NUMBERS) or not np.ndim(bins):
        if range is not None and len(range) != 2:
            raise ValueError(f"`range` must be two numbers, not {range!r}")
        low, high = range if range is not None else (0, 1) if 0 in shape else _extremes(x)
        edges = _even_edges(layouts.integer("bins", bins), _number(low), _number(high), type, device)
    else:
        given = np.array(bins if isinstance(bins, list | tuple | np.ndarray) else cb.asarray(bins).numpy())
        if given.ndim != 1 or (given[:-1] > given[1:]).any():
            raise ValueError("`bins` must be a number, or edges along one axis that increase monotonically")
        edges = _on_device(given, device)
    counts, edges = _histogram(x, edges, is_even, weights, bool(density), out)
    return counts, edges
