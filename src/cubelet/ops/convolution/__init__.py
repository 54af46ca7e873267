"""Convolutions, as products whose left matrix is read straight from the pictures."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cubelet as cb
from cubelet import Array, Const

from ...lang.copies import Window
from ...lang.memory import WIDEST_ACCESS
from ..elementwise import broadcast, copy_into, dense
from ..host import dtypes, layouts
from ..host.operation import operation
from ..host.plan import Plan
from ..products import epilogues
from ..products.operands import Operand, Patches, matrix
from ..products.schedule import Product
from . import depthwise, depthwise_cpu

_TO_LAST = 0, 2, 3, 1
MOST_TAPS = 1 << 12


def _pair(name: str, given: Any, least: int) -> tuple[int, ...]:
    pair = tuple(layouts.integer(name, n) for n in (given if isinstance(given, tuple) else (given, given)))
    if len(pair) != 2 or min(pair) < least:
        raise ValueError(f"`{name}` must be one number or a pair, each {least} or more, not {given!r}")
    return pair


def _window(size: tuple[int, ...], stride: Any, padding: Any, dilation: Any) -> Window:
    stride, dilation = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    if isinstance(padding, str):
        reach = [gap * (n - 1) for n, gap in zip(size, dilation, strict=True)]
        if padding != "valid" and (padding != "same" or stride != (1, 1) or any(n % 2 for n in reach)):
            raise ValueError(
                f"`padding` is {padding!r}: give numbers, 'valid', or for a centred window and no stride, 'same'"
            )
        padding = tuple(n // 2 * (padding == "same") for n in reach)
    return Window(size, stride, _pair("padding", padding, 0), dilation)


@cb.kernel
def _pad(x: Any, out: Any, count: Const[int]) -> None:
    run, *pixel = cb.indices()
    channels = [run * count + k for k in range(count)]
    out[*pixel].view(cb.vector(out.dtype, count))[run] = [
        x[*pixel, k] if k < x.shape[-1] else x.dtype(0) for k in channels
    ]


def _with_channels(plan: Plan, x: Array, count: int, type: Any) -> Array:
    """Dense, with zeros in the channels that it lacks."""
    if count == x.shape[3]:
        return dense(plan, x, type)
    padded, grain = plan.scratch((*x.shape[:3], count), type), math.gcd(count, WIDEST_ACCESS // type.size)
    source, target = layouts.merged_first([x, padded], 3)
    plan.launch(_pad, cb.over(count // grain, *source.shape[:-1]), source, target, grain)
    return padded


def _in_groups(plan: Plan, x: Array, groups: int) -> Array:
    """From channels last to (groups, pixels, channels)."""
    (flat,), (count, _) = layouts.merged([x], range(3), [3])
    if count > 1:
        return _in_groups(plan, dense(plan, x), groups)
    each, step = x.shape[3] // groups, x.strides[3]
    return layouts.view(flat, (groups, flat.shape[0], each), (each * step, flat.strides[0], step))


@operation
def conv2d(
    plan: Plan,
    x: Any,
    w: Any,
    bias: Any = None,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] | str = 0,
    dilation: int | tuple[int, int] = 1,
    groups: int = 1,
    *,
    channels_last: bool = False,
    epilogue: Callable[..., Any] | None = None,
    extras: Any = (),
    dtype: Any = None,
    out: Any = None,
) -> Array:
    """The cross-correlation of pictures (n, c, h, w) with filters (k, c // groups, r, s), as torch's.

    With `channels_last`, those are (n, h, w, c) and (k, r, s, c // groups). In memory, the result has its channels
    where `x` does. `epilogue` takes a sum with its bias, and then its item of each of the `extras`.
    """
    both = epilogues.shown(x=[plan.array("x", x)], w=[plan.array("w", w)])
    if {x.ndim, w.ndim} != {4} or not 0 < math.prod(w.shape[1:3] if channels_last else w.shape[2:]) <= MOST_TAPS:
        raise ValueError(f"{both}: each needs four axes, and a filter from 1 to {MOST_TAPS} taps")
    axes = (0, 1, 2, 3) if channels_last else _TO_LAST
    x, w, groups = layouts.permuted(x, axes), layouts.permuted(w, axes), layouts.integer("groups", groups)
    if groups < 1 or len(w) % groups or x.shape[3] != w.shape[3] * groups:
        raise ValueError(f"{both}: the channels and the filters do not make {groups} groups")
    if (types := epilogues.multiplied_as(plan, x.dtype, w.dtype)) is None:
        raise ValueError(f"{both}: their types cannot be multiplied, so convert one with `ops.astype`")
    window = _window(w.shape[1:3], stride, padding, dilation)
    if min(places := window.counts(x.shape[1:3])) < 1:
        raise ValueError(f"{both}: with this padding and dilation, the filters are larger than the pictures")
    shape = len(x), *places, len(w)
    shown = [shape[axes.index(k)] for k in range(4)]
    others = [layouts.permuted(each, axes) for each in epilogues.extras_for(extras, epilogue, shown)]
    is_scaled = bias is not None and plan.array("bias", bias).dtype.is_float and not types[0].is_float
    finish, in_float, _, type = epilogues.describe(plan, epilogue, others, types[0], 1, types[2], is_scaled)
    if bias is not None:
        others.insert(0, layouts.broadcast(broadcast("bias", bias, shape[3:]), shape))
    finish = replace(finish, has_bias=bias is not None)
    is_planar = not channels_last if x.shape[3] == 1 else abs(x.strides[3]) > min(map(abs, x.strides[1:3]))
    order = [axes[k] for k in ((0, 3, 1, 2) if is_planar else range(4))]
    result = plan.result(shown, type if dtype is None else dtypes.named("dtype", dtype), out, order=order)
    target = layouts.permuted(result, axes)
    if not target.size:
        return result
    if w.shape[3] == 1 and (groups > 1 or len(w) < 8) and x.dtype is w.dtype:
        convolve = depthwise_cpu.on_cpu if plan.on_cpu else depthwise.on_gpu
        convolve(plan, x, w, epilogues.with_arrays(finish, others), target, window, in_float)
        return result
    is_pointwise = window[:3] == ((1, 1), (1, 1), (0, 0)) and groups == 1
    if is_pointwise and is_planar:  # the filters times each picture
        views, counts = layouts.merged([target, *others], [0], [3], [1, 2])
        if counts[2] == 1:
            pictures = dense(plan, layouts.permuted(x, (0, 3, 1, 2)))
            pictures = layouts.transposed(layouts.view(pictures, (len(x), x.shape[3], math.prod(places)), None))
            filters = layouts.broadcast(layouts.permuted(w, (0, 3)), (len(x), len(w), x.shape[3]))
            a, b = matrix(filters, types[1]), matrix(pictures, types[0])
            finish = epilogues.with_arrays(finish, views[1:])
            Product(plan, a, (b,), views[0].shape, x.shape[3], finish, views[0], in_float).run()
            return result
    grain = 1 if groups > 1 or plan.on_cpu or is_pointwise else WIDEST_ACCESS // max(types[0].size, 2)
    channels = layouts.round_up(w.shape[3], grain)
    x, w = _with_channels(plan, x, channels * groups, types[0]), _with_channels(plan, w, channels, types[1])
    depth, sums = math.prod(w.shape[1:]), plan.scratch(shape, result.dtype) if is_planar else target
    if is_pointwise:
        a = Operand(_in_groups(plan, x, 1), x.dtype)
    else:
        a = Patches(x, x.dtype, window=window, places=tuple(places), channels=channels)
    b = Operand(layouts.view(w, (groups, len(w) // groups, depth), None), w.dtype)
    product = _in_groups(plan, sums, groups)
    finish = epilogues.with_arrays(finish, [_in_groups(plan, each, groups) for each in others])
    Product(plan, a, (b,), product.shape, depth, finish, product, in_float).run()
    if is_planar:
        copy_into(plan, sums, target)
    return result
