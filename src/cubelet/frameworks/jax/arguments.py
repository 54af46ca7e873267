"""Takes a call apart: into the operands that XLA passes as buffers, and a pattern that holds all the rest."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ...frontend.reads import fields, is_record
from ...ir.types import DType, i64
from ...jit.arguments import MAX_NESTING, is_const
from ...lang.vectors import VectorType
from ...ops.host.calls import stand_in
from ...runtime.array import dtype_of
from .launches import Stored

SHAPES = jax.ShapeDtypeStruct, jax.core.ShapedArray


@dataclasses.dataclass(frozen=True)
class Slot:
    """Where an array was."""

    index: int  # among the operands, or among the new arrays
    shape: tuple[int, ...]
    dtype: DType
    is_new: bool = False
    is_number: bool = False  # to the kernel
    is_python: bool = False  # an `int` or a `float`, which JAX calls weakly typed


@functools.lru_cache(256)
def _constant_fields(kind: type) -> set[str]:
    scope = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    hints = {name: hint for base in kind.__mro__[::-1] for name, hint in inspect.get_annotations(base).items()}
    return {name for name, hint in hints.items() if is_const(getattr(hint, "__forward_arg__", hint), scope)}


def replaced(thing: Any, path: str, replace: Callable[[str, Any], Any], depth: int = 0) -> Any:
    """With `replace` applied to all that is in its tuples, dicts and dataclasses, but for `Const` fields."""
    kind: type = type(thing)
    if isinstance(thing, Slot | VectorType) or not (isinstance(thing, tuple | dict) or is_record(thing)):
        return replace(path, thing)
    if depth > MAX_NESTING:
        raise ValueError(f"argument `{path[:40]}` is nested past the limit of {MAX_NESTING} deep")

    def part(name: Any, value: Any) -> Any:
        label = f"{path}.{name}" if isinstance(name, str) else f"{path}[{name}]"
        return constant(label, value) if name in _constant_fields(kind) else replaced(value, label, replace, depth + 1)

    if isinstance(thing, dict):
        return {name: part(name, value) for name, value in thing.items()}
    if isinstance(thing, tuple):
        return tuple.__new__(type(thing), list(map(part, getattr(thing, "_fields", range(len(thing))), thing)))
    result = copy.copy(thing)
    for name in fields(thing):
        object.__setattr__(result, name, part(name, getattr(thing, name)))
    return result


def leaves(thing: Any) -> list[Any]:
    found: list[Any] = []
    replaced(thing, "", lambda _, leaf: found.append(leaf))
    return found


def constant(path: str, thing: Any) -> Any:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(thing)):
        raise TypeError(
            f"argument `{path}` is `Const`, but JAX is tracing it: name it in `jax.jit`'s `static_argnames`"
        )
    return thing


def number_operand(number: Any) -> Any:
    return np.array([number]).view(np.uint8)  # or JAX would round it to 32 bits


class Operands:
    """Collects a call's arrays, and leaves a `Slot` for each."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.paths: dict[Slot, str] = {}

    def take(self, path: str, thing: Any, *, scalars: bool = False, numbers: bool = False) -> Any:
        """With `scalars`, an array with no axes is a number. With `numbers`, the host's go into buffers too."""
        kind, index = type(thing), len(self.arrays)
        if isinstance(thing, SHAPES):
            dtype = jax.dtypes.canonicalize_dtype(thing.dtype, allow_extended_dtype=True)
            slot = _slot(path, len(self.paths) - index, thing.shape, dtype, True)
        elif isinstance(thing, jax.Array | np.ndarray):
            seen = jax.typeof(thing)
            is_number = scalars and not seen.shape
            slot = _slot(path, index, seen.shape, seen.dtype, False, is_number, is_number and seen.weak_type)
            self.arrays.append(thing)
        elif numbers and (
            kind is float or (kind is int and i64.min <= thing <= i64.max) or isinstance(thing, np.number)
        ):
            slot = _slot(path, index, (), np.result_type(thing), False, True, kind in (int, float))
            self.arrays.append(number_operand(thing))
        elif hasattr(kind, "__dlpack__") and not isinstance(thing, np.generic):
            raise TypeError(f"argument `{path}` is not JAX's or NumPy's: convert it with `jax.numpy.from_dlpack`")
        else:
            return thing
        self.paths[slot] = path
        return slot


@functools.lru_cache(1024)
def _slot(path: str, index: int, shape: tuple[Any, ...], dtype: Any, *flags: bool) -> Slot:
    if not all(isinstance(n, int | np.integer) for n in shape):
        raise TypeError(f"argument `{path}` has the shape {shape}, and a kernel is compiled for known shapes")
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        raise TypeError(f"argument `{path}` is a random key: pass `jax.random.key_data(key)`")
    try:
        own = dtype_of(dtype)
    except TypeError as error:
        raise TypeError(f"argument `{path}`: {error}") from None
    if jax.dtypes.itemsize_bits(dtype) < 8:
        raise TypeError(f"argument `{path}`: XLA packs {own}. Pass its bytes, for the kernel to view as `cb.packed`")
    return Slot(index, tuple(map(int, shape)), own, *flags)


def buffer_of(slot: Slot, operands: int) -> int:
    return slot.index + operands * slot.is_new


def on_device(device: str, operands: int, path: str, thing: Any) -> Any:
    """What the compiler sees for one of a pattern's leaves."""
    if not isinstance(thing, Slot):
        return thing
    if thing.is_number:
        return Stored(thing.index, device, thing.dtype, thing.is_python)
    return stand_in(buffer_of(thing, operands), device, thing.dtype, thing.shape)
