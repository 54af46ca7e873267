"""Encodes tensor maps, which a kernel takes by value."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from ..gpu.driver import Word
from .driver import CUDA

BYTES = 128
DATA_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # CUtensorMapDataType, of the unsigned integer of each size
SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}  # CUtensorMapSwizzle, by a panel's bytes
CU_TENSOR_MAP_L2_PROMOTION_L2_256B = 3
# Drivers up to 13.1 set a bit that makes the engine fault near small arrays. CUTLASS clears it in the same way.
_LAST_FAULTY_DRIVER, _SMALL_ARRAY, _FAULTY_BIT = 13010, 128 << 10, 1 << 21


def _array(type: Any, numbers: Sequence[int]) -> Any:
    """The driver has the last axis first."""
    return (type * 5)(*reversed(numbers))


def encode(kind: tuple[Any, ...], pointer: int, extents: tuple[int, ...], strides: tuple[int, ...]) -> bytes:
    """`kind` is an element's size, the box, a panel's bytes, and for im2col the corners and the window's stride."""
    size, box, panel, traversal = kind
    memory = ctypes.create_string_buffer(2 * BYTES)
    words = (Word * (BYTES // 8)).from_buffer(memory, -ctypes.addressof(memory) % BYTES)
    tensor = DATA_TYPES[size], len(extents), Word(pointer), _array(Word, extents), _array(Word, strides)
    manner = 0, SWIZZLES[panel], CU_TENSOR_MAP_L2_PROMOTION_L2_256B, 0
    if traversal:
        lower, upper, steps = (_array(ctypes.c_int, each) for each in (*traversal[:2], (1, *traversal[2], 1)))
        CUDA.call("cuTensorMapEncodeIm2col", words, *tensor, lower, upper, box[1], box[0], steps, *manner)
    else:
        CUDA.call(
            "cuTensorMapEncodeTiled", words, *tensor, _array(ctypes.c_int, box), _array(ctypes.c_int, [1] * 5), *manner
        )
    span = sum((n - 1) * step for n, step in zip(extents, (*strides, size), strict=True)) + size
    if span < _SMALL_ARRAY and CUDA.get("cuDriverGetVersion") <= _LAST_FAULTY_DRIVER:
        words[1] &= ~_FAULTY_BIT
    return bytes(words)
