"""How a launcher reads each library's arrays. Their own getters are several times quicker than any protocol."""

from __future__ import annotations

import ctypes
import sys
from typing import Any, NamedTuple

import numpy as np

from ..runtime.array import Array
from ..runtime.foreign import from_framework, from_numpy, is_a, wrap
from .signature import Signature

# NumPy's ABI puts an array's data pointer just after the object header. Reading it there saves over a microsecond.
NUMPY_WORDS = (ctypes.c_size_t * (sys.maxsize // 8)).from_address(object.__basicsize__)


class Reader(NamedTuple):
    """An example array, and the launcher's Python for its parts, in which `{0}` is the array."""

    array: Array  # which does not own its memory, so that compiling keeps nothing alive
    pointer: str
    strides: str = "{0}.strides"
    stride_unit: int = 1  # bytes
    writeable: str = ""
    stream: str = ""  # its framework's current one, which has no `{0}`
    kind: type | None = None  # of cubelet's array, if the variable holds one
    is_tensor: bool = False  # torch's


def may_be_negated(thing: Any) -> bool:
    """Whether a tensor with this layout could be a negated view. torch makes those only of imaginary parts."""
    return is_a("torch", "Tensor", thing) and not (thing.stride()[-1:] == (1,) and thing.shape[-1] > 1)


def _unowned(array: Array) -> Array:
    view = Array(array.device, array.dtype, array.shape, array.strides, array.pointer, None)
    view.writeable = array.writeable
    return view


def read(thing: Any, variable: str, signature: Signature) -> Reader | None:
    """Emit the test that an argument is the same kind of array as `thing`, or return None if that is no array."""
    name = signature.name

    def expect(*conditions: str) -> None:
        signature.require(
            " and ".join([f"type({variable}) is {name(type(thing))}", *conditions]).replace("{0}", variable)
        )

    if (theirs := from_framework(thing)) is not None:
        array, number = _unowned(theirs), int(theirs.device.partition(":")[2] or 0)
        if is_a("cupy", "ndarray", thing):
            expect(f"{{0}}.dtype == {name(thing.dtype)}", f"{{0}}.data.device_id == {number}")
            stream = f"{name(sys.modules['cupy'].cuda.get_current_stream)}({number}).ptr"
            return Reader(array, "{0}.data.ptr", stream=stream)
        on_cpu = array.device == "cpu"
        expect(f"{{0}}.dtype is {name(thing.dtype)}", "{0}.is_cpu" if on_cpu else f"{{0}}.get_device() == {number}")
        stream = "" if on_cpu else f"{name(sys.modules['torch']._C._cuda_getCurrentRawStream)}({number})"
        size = array.dtype.size
        return Reader(array, "{0}.data_ptr()", "{0}.stride()", size, stream=stream, is_tensor=True)
    if isinstance(thing, np.ndarray):
        expect(f"{{0}}.dtype == {name(thing.dtype)}")
        return Reader(
            _unowned(from_numpy(thing)), f"{name(NUMPY_WORDS)}[id({{0}}) >> 3]", writeable="{0}.flags.writeable"
        )
    wrapped = wrap(thing)
    if wrapped is None:
        return None
    expect()
    if wrapped is not thing:
        signature.let(variable, f"{name(wrap)}({variable})")
    signature.require(f"{variable}.dtype is {name(wrapped.dtype)} and {variable}.device == {name(wrapped.device)}")
    return Reader(_unowned(wrapped), "{0}.pointer", writeable="{0}.writeable", kind=type(wrapped))
