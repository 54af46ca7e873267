"""Other views of an array's memory, and the axes that users name."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ...ir.types import DType, unsigned
from ...lang.memory import WIDEST_ACCESS
from ...runtime.array import Array

Axis = int | tuple[int, ...] | None

_WORD_BYTES = 8


def axis_of(x: Array, axis: Any) -> int:
    return normalize_axis_index(integer("axis", axis), x.ndim)


def axes_of(x: Array, axis: Any, name: str = "axis") -> tuple[int, ...]:
    """None stands for all."""
    given = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
    return normalize_axis_tuple([integer(name, each) for each in given], x.ndim, name)


def reduced_axes(x: Array, axis: Axis) -> tuple[int, ...]:
    """As in NumPy, an array with no axes can be reduced along 0 or -1."""
    return axes_of(x, None if not x.ndim and axis in (0, -1) else axis)


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"`{name}` must be an integer, not {value!r}") from None


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(n: int, grain: int) -> int:
    return ceil_div(n, grain) * grain


def power_of_two(n: int) -> int:
    """The least that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def view(
    x: Array, shape: Sequence[int], strides: Sequence[int] | None, skip: int = 0, dtype: DType | None = None
) -> Array:
    """Strides and `skip` are in bytes, and no strides means dense ones."""
    return Array(x.device, dtype or x.dtype, shape, strides, x.pointer + skip, x.owner)


def retyped(x: Array, dtype: DType) -> Array:
    """As another type of the same size."""
    return view(x, x.shape, x.strides, dtype=dtype)


def as_bits(x: Array) -> Array:
    """So that types of one size share a kernel, and a target needs no arithmetic for them."""
    return retyped(x, unsigned(8 * x.dtype.size))


def as_words(arrays: Sequence[Array], has_rows: bool) -> tuple[list[Array], int]:
    """Where whole contiguous rows move, as the widest integers that they divide into, and how many make one access."""
    size = arrays[0].dtype.size
    if not has_rows or any(x.strides[-1] != size for x in arrays):
        return [as_bits(x) for x in arrays], 1
    row = arrays[0].shape[-1] * size
    run = max(size, math.gcd(WIDEST_ACCESS, row, *(n for x in arrays for n in (x.pointer, *x.strides[:-1]))))
    type = unsigned(8 * (word := min(run, _WORD_BYTES)))
    return [view(x, [*x.shape[:-1], row // word], [*x.strides[:-1], word], dtype=type) for x in arrays], run // word


def permuted(x: Array, axes: Sequence[int]) -> Array:
    """Axes that are left out must have an extent of 1, or else their first item is meant."""
    return view(x, [x.shape[k] for k in axes], [x.strides[k] for k in axes])


def transposed(x: Array) -> Array:
    """With its last two axes swapped."""
    return permuted(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def moved_last(x: Array, axis: int) -> Array:
    return permuted(x, [*(k for k in range(x.ndim) if k != axis), axis])


def sliced(x: Array, axis: int, start: int, stop: int) -> Array:
    shape = list(x.shape)
    shape[axis] = stop - start
    return view(x, shape, x.strides, start * x.strides[axis])


def block(x: Array, rows: slice, columns: slice) -> Array:
    """Of its last two axes."""
    down, across = range(x.shape[-2])[rows], range(x.shape[-1])[columns]
    strides = *x.strides[:-2], x.strides[-2] * down.step, x.strides[-1] * across.step
    return view(
        x, (*x.shape[:-2], len(down), len(across)), strides, down.start * x.strides[-2] + across.start * x.strides[-1]
    )


def broadcast(x: Array, shape: Sequence[int]) -> Array:
    steps = [stride * (n > 1) for n, stride in zip(x.shape, x.strides, strict=True)]
    return view(x, shape, [0] * (len(shape) - x.ndim) + steps)


def by_stride(x: Array, axes: Sequence[int] | None = None) -> list[int]:
    """Its axes from the slowest in memory. One that is broadcast, or of extent 1, keeps its place."""
    given = list(range(x.ndim) if axes is None else axes)
    moving = [k for k in given if x.shape[k] > 1 and x.strides[k]]
    ranked = iter(sorted(moving, key=lambda k: -abs(x.strides[k])))
    return [next(ranked) if k in moving else k for k in given]


def merged(arrays: Sequence[Array], *groups: Sequence[int]) -> tuple[list[Array], list[int]]:
    """Views with the axes of each group in turn, and how many each group has: at least one, and as few as can be.

    Within a group, the arrays have the same extents. Neighbours there merge if they do so in all the arrays.
    """
    shapes, steps, counts = [list[int]() for _ in arrays], [list[int]() for _ in arrays], []
    for group in groups:
        count = 0
        for k in (k for k in group if any(x.shape[k] != 1 for x in arrays)):
            joins = count and all(s[-1] == x.strides[k] * x.shape[k] for x, s in zip(arrays, steps, strict=True))
            for x, shape, strides in zip(arrays, shapes, steps, strict=True):
                if joins:
                    shape[-1], strides[-1] = shape[-1] * x.shape[k], x.strides[k]
                else:
                    shape.append(x.shape[k])
                    strides.append(x.strides[k])
            count += not joins
        for shape, strides in zip(shapes, steps, strict=True) if not count else ():
            shape.append(1)
            strides.append(0)
        counts.append(count or 1)
    return [view(*each) for each in zip(arrays, shapes, steps, strict=True)], counts


def along(axis: int, *arrays: Array) -> list[Array]:
    """Views with `axis` last, after as few others as can be: at least one. They follow the first array's memory."""
    return merged(arrays, by_stride(arrays[0], [k for k in range(arrays[0].ndim) if k != axis]), [axis])[0]


def merged_first(arrays: Sequence[Array], count: int) -> list[Array]:
    """With their first so many axes `merged`, and the others as they are."""
    heads, _ = merged([permuted(x, range(count)) for x in arrays], range(count))
    return [
        view(x, (*head.shape, *x.shape[count:]), (*head.strides, *x.strides[count:]))
        for x, head in zip(arrays, heads, strict=True)
    ]


def count_rows(x: Array) -> int:
    return math.prod(x.shape[:-1])


def is_dense(x: Array) -> bool:
    """Whether it is contiguous in C's order."""
    (flat,), (count,) = merged([x], range(x.ndim))
    return x.size <= 1 or (count == 1 and flat.strides == (x.dtype.size,))


def runs_along_rows(x: Array) -> bool:
    """Whether its last axis is the fastest in memory."""
    return x.shape[-1] > 1 and all(
        abs(x.strides[-1]) <= abs(s) for n, s in zip(x.shape, x.strides, strict=True) if n > 1 and s
    )
