"""Copies of arrays on their own devices, with the same strides, alignment and overlaps."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..ir.types import u8, unsigned
from ..jit.kernel import kernel
from ..jit.shapes import over
from ..lang.positions import indices
from ..runtime.array import Array, empty
from ..runtime.devices import get_device
from ..runtime.foreign import wrap
from ..runtime.overlaps import bounds, overlapping
from .arguments import leaves, replaced

_ALIGNMENT = 256
_LONG_SPAN, _SPARSE = 64 << 20, 64  # bytes, and bytes for each one of an element


@kernel(checked=False)
def _copy(source: Any, copy: Any) -> None:
    copy[indices()] = source[indices()]


@kernel(checked=False)
def _put_back(saved: Any, x: Any) -> None:
    i = indices()
    if x[i] != saved[i]:  # or pages that are read-only, or that another thread is reading, would be written
        x[i] = saved[i]


def as_array(thing: Any) -> Array | None:
    """None unless it has elements that a kernel could take."""
    try:
        array = None if isinstance(thing, np.generic | bytes) else wrap(thing)
    except (TypeError, ValueError, BufferError, RuntimeError):
        return None
    return array if array is not None and array.size else None


def place(x: Array) -> tuple[Any, ...]:
    return x.device, x.dtype, x.pointer, x.shape, x.strides


def squeezed(x: Array, as_words: bool = False) -> Array:
    """Without its axes of extent 1, but with at least one axis."""
    shape, strides = zip(
        *[axis for axis in zip(x.shape, x.strides, strict=True) if axis[0] > 1] or [(1, 0)], strict=True
    )
    return Array(x.device, unsigned(8 * x.dtype.size) if as_words else x.dtype, shape, strides, x.pointer, x.owner)


class Copy:
    """Of the bytes that some arrays span, or if most are gaps, of their elements. It is on the default stream."""

    def __init__(self, *arrays: Array) -> None:
        device, start, end = arrays[0].device, min(bounds(x)[0] for x in arrays), max(bounds(x)[1] for x in arrays)
        is_sparse = end - start > max(_LONG_SPAN, _SPARSE * sum(x.nbytes for x in arrays))
        self._source = Array(device, u8, [end - start], None, start, None)
        self._parts = [squeezed(x, as_words=True) for x in arrays] if is_sparse else [self._source]
        self._block = empty(end - start + _ALIGNMENT, u8, device)
        self._shift = self._block.pointer + (start - self._block.pointer) % _ALIGNMENT - start
        self.refresh()

    def refresh(self) -> None:
        for part in self._parts:
            _copy[over(part.shape)](part, self.view(part))

    def view(self, x: Array) -> Array:
        """What stands here for `x`."""
        view = Array(x.device, x.dtype, x.shape, x.strides, x.pointer + self._shift, self._block)
        view.writeable = x.writeable
        return view

    def is_of(self, x: Array) -> bool:
        return _is_within(x, self._source)

    def holds(self, x: Array) -> bool:
        return _is_within(x, self._block)


def _is_within(x: Array, whole: Array) -> bool:
    (start, end), (low, high) = bounds(x), bounds(whole)
    return get_device(x.device) is get_device(whole.device) and low <= start and end <= high


def copied(x: Array) -> Array:
    return Copy(x).view(x)


class Snapshot(Copy):
    """Of an array that is about to be written. All that could fail in restoring it is done beforehand."""

    def __init__(self, x: Array) -> None:
        super().__init__(x)
        self.array, words = x, squeezed(x, as_words=True)
        self._restore = _put_back.prepare(over(words.shape), self.view(words), words)

    def restore(self) -> None:
        self._restore.start(0, *(x.pointer for x in self._restore.arrays))
        get_device(self.array.device).wait()


def _library(thing: Any) -> Any:
    """What turns an `Array` into one of this thing's library, if cubelet knows how."""
    if isinstance(thing, Array | np.ndarray):
        return Array.numpy if isinstance(thing, np.ndarray) else lambda x: x
    for name, kind in (("torch", "Tensor"), ("cupy", "ndarray")):
        if name in sys.modules and isinstance(thing, getattr(sys.modules[name], kind)):
            return sys.modules[name].from_dlpack
    return None


class Sandbox:
    """A call's arguments with copies of its arrays, which the host function can change as freely as its kernels can."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._arguments = arguments
        things = {path: thing for name in arguments for path, thing in leaves(arguments[name], name).items()}
        found = {path: x for path, thing in things.items() if _library(thing) and (x := as_array(thing)) is not None}
        self.arrays: dict[str, tuple[Array, Array]] = {}  # by path, the caller's and the copy
        self._copies: list[Copy] = []
        for _, _, paths in overlapping(found):
            group = [found[path] for path in paths]
            if any(x.writeable for x in group):
                copy = Copy(*group)
                self._copies.append(copy)
                self.arrays |= {path: (found[path], copy.view(found[path])) for path in paths}

    def holds(self, x: Array) -> bool:
        return any(copy.holds(x) for copy in self._copies)

    def fresh(self) -> dict[str, Any]:
        """The arguments, with the caller's data in them again."""
        for copy in self._copies:
            copy.refresh()
        made: dict[int, Any] = {}  # an array that was passed twice is still one object

        def stand_in(path: str, thing: Any) -> Any:
            if path in self.arrays and id(thing) not in made:
                made[id(thing)] = _library(thing)(self.arrays[path][1])
            return made.get(id(thing), thing)

        return {name: replaced(thing, name, stand_in) for name, thing in self._arguments.items()}
