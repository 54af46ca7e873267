"""The array libraries whose kinds of array an operation gives back, and a runner's Python for making them."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir.types import DType
from ...runtime.array import Array, dense_strides
from ...runtime.device import Device
from ...runtime.devices import get_device
from ...runtime.foreign import Borrowed, is_a

KINDS: set[type] = {np.ndarray, Array, Borrowed}  # of array, that have been seen


def is_known(thing: Any) -> bool:
    if is_a("torch", "Tensor", thing) or is_a("cupy", "ndarray", thing):
        KINDS.add(type(thing))
    return type(thing) in KINDS


def new_like(
    model: Any, variable: str, shape: str, type: DType, order: Sequence[int], name: Callable[[Any], str]
) -> str:
    """Python for a new array beside `model`, which is in `variable`. `order` lists its axes from the slowest."""
    back = tuple(map(list(order).index, range(len(order))))
    is_plain = back == tuple(sorted(back))

    @functools.lru_cache(1)
    def strides(shape: tuple[int, ...], unit: int = 1) -> tuple[int, ...]:
        return tuple(dense_strides([shape[axis] for axis in order], unit)[k] for k in back)

    if is_a("torch", "Tensor", model):
        dtype = getattr(sys.modules["torch"], type.numpy_name, None)
        if dtype is None:
            raise TypeError(f"torch has no type for {type}")
        typed = "" if dtype is model.dtype else f", dtype={name(dtype)}"
        return f"{variable}.new_empty_strided({shape}, {name(strides)}({shape}){typed})"  # quicker than `new_empty`
    if isinstance(model, Array):
        new = functools.partial(_new_own, get_device(model.device), type)
        return f"{name(new)}({shape}, {name(strides)}({shape}, {type.size}), stream)"
    stored = shape if is_plain else f"({''.join(f'{shape}[{axis}], ' for axis in order)})"
    empty = np.empty if isinstance(model, np.ndarray) else functools.partial(_new_cupy, model.device.id)
    return f"{name(empty)}({stored}, {name(type.dtype)})" + f".transpose({back})" * (not is_plain)


def _new_cupy(device: int, shape: tuple[int, ...], dtype: Any) -> Any:
    cupy = sys.modules["cupy"]
    if cupy.cuda.get_device_id() == device:  # which is far quicker than choosing it
        return cupy.ndarray(shape, dtype)
    with cupy.cuda.Device(device):
        return cupy.ndarray(shape, dtype)


def _new_own(device: Device, type: DType, shape: Sequence[int], strides: Sequence[int], stream: int) -> Array:
    return Array(device.name, type, shape, strides, *device.allocate(math.prod(shape) * type.size, False, stream))
