"""Which stream a launch goes on, and what it must wait for.

cubelet's own memory remembers the streams that it was last used on. Another library's memory belongs to that library's
stream, so work on any other stream waits for that one, which then waits for the work.
"""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .device import Allocation, Device

if TYPE_CHECKING:
    from .array import Array

_MOST_READERS = 16

# The `with` blocks that are open, from the innermost: each one's device and stream.
blocks: contextvars.ContextVar[tuple[tuple[Device, int], ...]] = contextvars.ContextVar("streams", default=())
in_use: set[Device] = set()  # those that have ever had such a block. On the others, all is on the default stream.


class Handle(int):
    """A stream's number, which keeps the stream alive. The default stream is 0."""

    owner: object
    is_wrapped = False  # whether it is another library's, which may capture it


def current(device: Device) -> int:
    for home, stream in blocks.get():
        if home is device:
            return stream
    return 0


class Tracked(Allocation):
    """Memory that knows the stream of its latest write, and those that have read it since."""

    is_lent = False  # to another library, which may use it on any stream

    def __init__(self, device: Device, size: int, stream: int) -> None:
        super().__init__(device, size)
        self.writer = stream
        self.readers: set[int] = set()
        self.root_attributes()

    def use(self, stream: int, writes: bool) -> None:
        readers = self.readers
        if stream != self.writer and stream not in readers:
            self.device.order(self.writer, stream)
            readers.add(stream)
        if readers and (writes or len(readers) > _MOST_READERS):
            for reader in readers - {stream}:
                self.device.order(reader, stream)
            self.writer, self.readers = stream, set()


def claim(device: Device, read: Sequence[Array], written: Sequence[Array]) -> int:
    """The current stream, made to wait for whatever other streams have still to do with these arrays of cubelet's."""
    stream = current(device)
    for arrays, writes in (read, False), (written, True):
        for array in arrays:
            if isinstance(array.owner, Tracked):
                array.owner.use(stream, writes)
    if getattr(stream, "is_wrapped", False):
        _keep_if_captured(device, stream, [*read, *written])
    return stream


def _keep_if_captured(device: Device, stream: int, arrays: Sequence[Array]) -> None:
    if device.is_capturing(stream):
        for array in arrays:
            if isinstance(array.owner, Tracked):
                device.keep_for_good(array.owner)


def concerned(
    device: Device, streams: Sequence[int], read: Sequence[Array], written: Sequence[Array], allocates: bool = False
) -> list[int]:
    """The stream for a launch, and then the others that it must `join` and `leave`.

    `streams` are those of its frameworks' arrays, which come first so that it is part of what a framework is doing.
    """
    arrays, own = [*read, *written], claim(device, read, written)
    lenders = [array.lenders_stream() for array in arrays if array.lenders_stream]
    is_concerned = bool(arrays and own) or allocates or len(lenders) < len(arrays)
    stream, *others = dict.fromkeys([*streams, *[own] * bool(own and arrays), *lenders, *[own] * is_concerned])
    if stream and stream != own:
        _keep_if_captured(device, stream, arrays)
    return [stream, *others]


def join(device: Device, streams: list[int]) -> list[int]:
    for other in streams[1:]:
        device.order(other, streams[0])
    return streams


def leave(device: Device, streams: Sequence[int]) -> None:
    for other in streams[1:]:
        device.order(streams[0], other)


def a_framework_is_capturing() -> bool:
    """Whether torch or CuPy is recording its current stream into a graph."""
    torch: Any = sys.modules.get("torch")
    cupy: Any = sys.modules.get("cupy")
    try:
        if torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return True
        return bool(cupy and (stream := cupy.cuda.get_current_stream()).ptr and stream.is_capturing())
    except (AttributeError, RuntimeError):  # it is half imported, or has no device
        return False
