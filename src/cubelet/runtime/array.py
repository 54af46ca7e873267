"""cubelet's own arrays."""

from __future__ import annotations

import ctypes
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..ir.types import DTYPES, DType, as_dtype, f32, unsigned
from ..lang.vectors import VectorType
from . import dlpack, faults, ordering, views, watching
from .device import Device, HostVisible
from .devices import get_device

_NOWHERE = 64  # an address for an empty array, since NumPy gives a null one another meaning

empty_observers: list[Callable[[Array], None]] = []  # the sanitizer's, once it has been imported


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple([itemsize * math.prod(shape[k + 1 :]) for k in range(len(shape))])


class Array:
    """Memory on a device, to pass to kernels. Make one with `cb.asarray`, `cb.empty` or `cb.zeros`."""

    __module__ = "cubelet"
    lenders_stream: Callable[[], int] | None = None  # the one that its memory belongs to, if that is another library's

    def __init__(
        self,
        device: str,
        dtype: DType,
        shape: Sequence[int],
        strides: Sequence[int] | None,
        pointer: int,
        owner: object,
    ) -> None:
        self.device = device
        self.dtype = dtype
        self.shape = tuple(shape)
        self.strides = dense_strides(shape, dtype.size) if strides is None else tuple(strides)  # in bytes
        self.pointer = pointer
        self.owner = owner
        self.writeable = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.size

    @property
    def extent(self) -> tuple[int, int]:
        """The bytes that it spans, from its first element."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + self.dtype.size

    def refuse_broadcast(self, name: str) -> None:
        """For one that is to be written."""
        if self.size and any(n > 1 and not stride for n, stride in zip(self.shape, self.strides, strict=True)):
            raise ValueError(f"`{name}` is broadcast, so several of its elements share an address")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        return views.select(self, index)

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def reshape(self, *shape: Any) -> Array:
        """A view. If its strides allow none, that is a `ValueError`: reshape a `cb.ops.copy` of it."""
        return views.view(self, lambda x: x.reshape(*shape, copy=False))

    def transpose(self, *axes: Any) -> Array:
        return views.view(self, lambda x: x.transpose(*axes))

    T = property(transpose)

    def __repr__(self) -> str:
        return f"cubelet.Array(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        from .foreign import asarray

        return asarray, (self.numpy().copy(), self.dtype, self.device)

    @functools.cached_property
    def fingerprint(self) -> int:
        """For repeating launches: the address of a `DLTensor` in which any other layout or home would differ."""
        shape, strides = ((ctypes.c_int64 * self.ndim)(*numbers) for numbers in (self.shape, self.strides))
        type = DTYPES.index(self.dtype), self.dtype.bits, self.writeable
        tensor = dlpack.DLTensor(self.pointer, *self.__dlpack_device__(), self.ndim, *type, shape, strides)
        return ctypes.addressof(vars(self).setdefault("_tensor", tensor))  # another thread may be here too

    def _as_words(self) -> np.ndarray[Any, Any]:
        """NumPy's view of the memory, as unsigned integers. It keeps the memory alive. A GPU's cannot be read so."""
        words = unsigned(8 * self.dtype.size).dtype
        interface = self._interface(words) | {"data": (self.pointer or _NOWHERE, not self.writeable)}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner))

    def in_place(self) -> np.ndarray[Any, Any]:
        """NumPy's view of memory that the host can see, with no waiting."""
        return self._as_words().view(self.dtype.dtype)

    def _interface(self, dtype: np.dtype[Any]) -> dict[str, Any]:
        return {"version": 3, "shape": self.shape, "strides": self.strides, "typestr": dtype.str}

    @functools.cached_property
    def _is_in_host_memory(self) -> bool:
        return isinstance(get_device(self.device), HostVisible) or self.device == "cpu"

    def shared_with(self, device: Device) -> Array | None:
        """This array of the CPU's as one on `device`, if that can use it in place. Read-only pages cannot be lent."""
        start, end = self.extent
        owner = self.writeable and end and device.share(self.pointer + start, self.pointer + end, self.owner)
        return type(self)(device.name, self.dtype, self.shape, self.strides, self.pointer, owner) if owner else None

    def numpy(self) -> np.ndarray[Any, Any]:
        """The contents, once all launches have ended: a view on the CPU and on Metal, and a copy from another GPU."""
        watching.refuse_to_record("reading an array on the host")
        if self._is_in_host_memory:
            get_device(self.device).wait()
            result = self.in_place()
        else:
            start, end = self.extent
            data = get_device(self.device).read(self.pointer + start, end - start)
            result = np.ndarray(self.shape, self.dtype.dtype, data, -start, self.strides if end else None)
        faults.raise_pending()
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False and not self._is_in_host_memory:
            raise ValueError(f"an array on {self.device} cannot be given to NumPy without a copy")
        return np.array(self.numpy(), dtype, copy=copy)

    def _lend(self) -> int:
        """To another library. Returns a stream that outlives the array, and that waits for all its work so far."""
        if isinstance(self.owner, ordering.Tracked):
            self.owner.is_lent = True
            self.owner.use(0, writes=True)
        return self.lenders_stream() if self.lenders_stream else 0

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self.device.startswith("cuda"):
            raise AttributeError("only an array on a CUDA device has this interface")
        data = self.pointer if self.size else 0, not self.writeable
        return self._interface(self.dtype.dtype) | {"data": data, "stream": self._lend() or dlpack.LEGACY_STREAM}

    def __dlpack_device__(self) -> tuple[int, int]:
        family, _, number = self.device.partition(":")
        return (dlpack.CPU, 0) if self._is_in_host_memory else (dlpack.DEVICES[family], int(number or 0))

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """NumPy makes the capsule, whose type and device are then put right."""
        watching.refuse_to_record("giving an array to another library")
        moves = dl_device not in (None, self.__dlpack_device__())
        if moves and (copy is False or dl_device != (dlpack.CPU, 0)):
            raise BufferError(f"an array on {self.device} is exported as it is, or as a copy on the CPU")
        if copy or moves:
            from .foreign import copied

            new = copied(self, self.dtype, get_device("cpu" if moves else self.device))
            return dlpack.mark_as_copied(new.__dlpack__(stream=stream, max_version=max_version))
        if self._is_in_host_memory:
            get_device(self.device).wait()
        elif (ours := self._lend()) != (theirs := dlpack.raw_stream(stream)) and stream != dlpack.NO_STREAM:
            get_device(self.device).order(ours, theirs)
        faults.raise_pending()
        can_version = max_version and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
        capsule = self._as_words().__dlpack__(**{"max_version": max_version} if can_version else {})
        dlpack.relabel(capsule, self.dtype, self.__dlpack_device__())
        return capsule


def no_such_type(name: object) -> TypeError:
    floats = ", ".join(type.name for type in DTYPES if type.is_float)
    packed = "Packed floats go in as bytes, which the kernel views with `cb.packed`"
    return TypeError(f"cubelet has no type for {name}: it has bool, the integers, {floats}. {packed}")


def dtype_of(thing: Any) -> DType:
    if isinstance(thing, VectorType):
        raise TypeError(f"an array holds numbers: make one of {thing.stored_as}, and let the kernel view it as {thing}")
    found = as_dtype(thing)
    if found is None and type(thing).__module__ != "torch":
        found = as_dtype(thing := np.dtype(thing))
    if found is None:
        raise no_such_type(thing)
    return found


def extents_of(shape: int | Sequence[int]) -> tuple[int, ...]:
    extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    if min(extents, default=0) < 0:
        raise ValueError(f"an array cannot have the shape {extents}")
    return extents


def _new(shape: int | Sequence[int], dtype: Any, device: str, zeroed: bool) -> Array:
    faults.raise_pending()
    extents, type, home = extents_of(shape), dtype_of(dtype), get_device(device)
    new = Array(home.name, type, extents, None, *home.allocate(math.prod(extents) * type.size, zeroed))
    if zeroed and watching.is_recording():  # each replay must find zeros too
        watching.hold([], [new])
        watching.Work("zeros", home, 0, functools.partial(home.clear, new.pointer, new.nbytes), new.nbytes).submit()
    return new


def empty(shape: int | Sequence[int], dtype: Any = f32, device: str = "cpu") -> Array:
    """A new array, whose contents are undefined."""
    new = _new(shape, dtype, device, zeroed=False)
    for observe in empty_observers:
        observe(new)
    return new


def zeros(shape: int | Sequence[int], dtype: Any = f32, device: str = "cpu") -> Array:
    """A new array of zeros."""
    return _new(shape, dtype, device, zeroed=True)
