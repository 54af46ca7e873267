"""What every driver provides."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..codegen import Code
from ..ir.program import Program
from ..ir.types import DType
from ..targets import Target
from . import forks, watching

Bytes = np.ndarray[Any, np.dtype[np.uint8]]
Start = Callable[[int], None]  # queues some work on a stream
MAILBOX_BYTES = 16


class Call(NamedTuple):
    """The end of a launcher: it computes `values`, and its lines hand them to the device, on `stream`."""

    lines: list[str]
    objects: dict[str, Any]  # that the lines name
    fields: list[tuple[str, str]]  # each one's code for `struct`, and its Python
    # For repeating a launch natively. `bind` gives the C function and arguments that run a packet, and what they need.
    bind: Callable[[Any], tuple[list[int], Any]] = lambda _: ([], None)
    fault: Callable[[int], None] | None = None  # raises the record that the function gives, if it gives no status
    moving: Container[str] = ()  # fields that can change from launch to launch with the same arguments
    is_repeatable: bool = True
    before: Sequence[str] = ()  # lines that come before a launch, even one that a watcher takes
    capture_test: int = 0  # where the address of `cuStreamIsCapturing` is. A captured launch needs `before`.
    values: str = "()"
    freeze: Callable[[Any], Start] = lambda _: lambda _: None  # makes a launch of `values`, for any time and stream

    @property
    def layout(self) -> struct.Struct:
        return layout(self.fields)


def layout(fields: Sequence[tuple[str, str]]) -> struct.Struct:
    return struct.Struct("".join(code for code, _ in fields))


def values_of(fields: Sequence[tuple[str, str]]) -> str:
    return ", ".join(python for _, python in fields)


def argument_fields(code: Code, arguments: Sequence[str]) -> list[tuple[str, str]]:
    return list(
        zip(["Q"] * len(code.buffers) + [_struct_code(param.type) for param in code.params], arguments, strict=True)
    )


def address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Memory(NamedTuple):
    pointer: int
    owner: object  # frees it, when the last reference goes


_rooted: dict[int, dict[str, Any]] = {}  # allocations' attributes


class Allocation:
    """Counts an array's bytes as in use, for as long as it lives."""

    def __init__(self, device: Device, size: int, memory: object = None) -> None:
        self.device, self.size, self.memory = device, size, memory
        device.used += size
        if device.used > device.peak:
            device.peak = device.used

    def root_attributes(self) -> None:
        """The collector finalises a cycle in any order. This keeps out of it what `release` needs, such as a stream."""
        _rooted[id(self)] = vars(self)

    def release(self) -> None:
        """For memory that does not free itself."""

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            self.device.used -= self.size
            try:
                self.release()
            except RuntimeError:  # the process has forked, or the device has failed
                return
            finally:
                _rooted.pop(id(self), None)


class Mark:
    """A point in a stream's work. This one is for a device that has already reached it."""

    def __init__(self) -> None:
        self._time = time.perf_counter()

    def is_done(self) -> bool:
        return True

    def wait(self) -> None:
        pass

    def hold_back(self, device: Any, stream: int) -> None:
        """Make the later work of a stream wait for this."""

    def seconds_since(self, earlier: Mark) -> float:
        return self._time - earlier._time


class Device(ABC):
    name: str
    multiprocessors: int
    has_streams = False  # or else all its work is in one queue, whose number is 0

    def __init__(self) -> None:
        self.printing = forks.lock_per_process()
        self._mailboxes: list[Memory] = []  # that are not in use
        self.load = functools.lru_cache(256)(self._load)
        self.used = self.peak = 0  # bytes in cubelet's arrays
        self._captured: dict[int, object] = {}

    @property
    @abstractmethod
    def target(self) -> Target: ...

    @abstractmethod
    def _load(self, binary: bytes, entry: str, dynamic_shared: int) -> Any: ...

    @abstractmethod
    def call(self, binary: bytes, code: Code, program: Program, arguments: Sequence[str]) -> Call:
        """`arguments` is the launcher's Python for the code's arguments."""

    @abstractmethod
    def allocate(self, size: int, zeroed: bool = False, stream: int | None = None) -> Memory:
        """For use on `stream`, which by default is the current one."""

    @abstractmethod
    def clear(self, pointer: int, size: int, stream: int) -> None: ...

    def memory_figures(self) -> tuple[int, int | None, int | None]:
        """The bytes that cubelet has taken from the device, and if it tells, those that are free and all of them."""
        return self.used, None, None

    def release_memory(self) -> None:
        self.wait()

    def no_room(self, size: int) -> MemoryError:
        _, free, total = self.memory_figures()
        figures = f"cubelet's arrays take {in_units(self.used)}"
        fix = "Delete the arrays and graphs that are no longer needed"
        if free is not None and total is not None:
            figures += f", and {in_units(free)} of {in_units(total)} is free"
            fix += ", or have other libraries release what they cache, as `torch.cuda.empty_cache()` does"
        return MemoryError(f"{self.name} has no room for an array of {size} bytes ({in_units(size)}): {figures}. {fix}")

    def share(self, start: int, end: int, owner: object) -> object | None:
        """Let kernels use these bytes of the host's where they are, if they can. Returns what keeps that so."""
        return None

    @abstractmethod
    def write(self, pointer: int, data: Bytes) -> None: ...

    @abstractmethod
    def read(self, pointer: int, size: int) -> Bytes:
        """A copy, made after all the device's work so far."""

    def mailbox(self, stream: int) -> Memory:
        """A few bytes in which a kernel can leave something for the host to `collect`."""
        if watching.is_recording() or (stream and self.is_capturing(stream)):
            raise watching.cannot_capture("an operation whose result's size or range the host must read")
        try:
            return self._mailboxes.pop()
        except IndexError:
            return self._new_mailbox()

    def _new_mailbox(self) -> Memory:
        return self.allocate(MAILBOX_BYTES)

    def collect(self, mailbox: Memory, stream: int) -> bytes:
        """Its contents after the stream's work so far. The mailbox is then given back."""
        self.wait_for(stream)
        contents = ctypes.string_at(mailbox.pointer, MAILBOX_BYTES)
        self._mailboxes.append(mailbox)
        return contents

    def collect_count(self, mailbox: Memory, stream: int) -> int:
        """As `collect`, for one `i64` that is written once and is not negative. The stream may still be busy."""
        return int.from_bytes(self.collect(mailbox, stream)[:8], "little")

    def new_stream(self) -> int:
        return 0

    def is_capturing(self, stream: int) -> bool:
        """Whether another library is recording this stream into a graph."""
        return False

    def keep_for_good(self, thing: object) -> None:
        """For what another library's graph may need, since nobody tells when that is destroyed."""
        self._captured[id(thing)] = thing

    def keep_if_captured(self, thing: object, stream: int) -> bool:
        if is_captured := self.is_capturing(stream):
            self.keep_for_good(thing)
        return is_captured

    def mark(self, stream: int) -> Mark:
        self.wait()
        return Mark()

    def order(self, first: int, then: int) -> None:  # noqa: B027
        """Make the later work of one stream wait for the work so far of another."""

    def replayer(self, starts: Sequence[Start]) -> Start:
        """What starts all these in turn, as quickly as the device can."""
        return functools.partial(start_all, starts)

    def wait_for(self, stream: int) -> None:
        self.wait()

    @abstractmethod
    def wait(self) -> None:
        """Wait for all the device's work."""


class HostVisible(Device):
    """A device whose pointers are the host's."""

    def write(self, pointer: int, data: Bytes) -> None:
        self.wait()
        ctypes.memmove(pointer, data.ctypes.data, data.nbytes)

    def clear(self, pointer: int, size: int, stream: int) -> None:
        self.wait()
        ctypes.memset(pointer, 0, size)

    def read(self, pointer: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        self.wait()
        ctypes.memmove(data.ctypes.data, pointer, size)
        return data


def start_all(starts: Sequence[Start], stream: int) -> None:
    for start in starts:
        start(stream)


def in_units(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / (1 << 10 * power):.1f} {' KMGT'[power]}iB" if power else f"{size} B"


def _struct_code(type: DType) -> str:
    """How `struct` packs a parameter. A float of under 32 bits travels as its bits."""
    if type.is_float:
        return {8: "B", 16: "H", 32: "f", 64: "d"}[type.bits]
    code = {1: "?", 8: "b", 16: "h", 32: "i", 64: "q"}[type.bits]
    return code.upper() if type.kind == "u" else code
