"""An NVIDIA or AMD GPU as a device. It shares its context with torch and CuPy."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...codegen import Code
from ...ir.program import Program
from .. import faults, forks, ordering
from ..device import (
    MAILBOX_BYTES,
    Bytes,
    Call,
    Device,
    Mark,
    Memory,
    Start,
    address,
)
from . import driver, launches
from .context import Current
from .driver import Driver, Word
from .faults import FaultRecord

if TYPE_CHECKING:
    from .memory import Block, Pool

_MAY_WAIT = "cuModuleUnload", "cuMemFreeHost"  # for the whole device, which would spoil a capture
_Status = ctypes.c_int * 1


class _Resource:
    """Something of the driver's, which is released when this is freed."""


class Building:
    """Keeps a wait for the whole device apart from the building of a graph, which it would spoil."""

    def __init__(self) -> None:
        self.lock, self.is_under_way = threading.RLock(), False


class Gpu(Device):
    has_streams = True
    family: str
    api: Driver
    multiprocessor_count: int  # the number of that attribute
    end_of_extra: int
    is_inherited = False  # by a forked process, which must not call the driver
    hasty_releases: Sequence[str] = ()  # calls that free something even if work in flight still needs it

    def __init__(self, ordinal: int) -> None:
        super().__init__()
        family = self.family
        if ordinal >= (count := self.api.get("cuDeviceGetCount")):
            have = f"{count} {family.upper()} device{'s' * (count != 1)}"
            raise ValueError(f"there is no device {family}:{ordinal}: this machine has {have}")
        self.name, self.ordinal, self.process = f"{family}:{ordinal}" if ordinal else family, ordinal, os.getpid()
        self.handle = self.api.get("cuDeviceGet", ordinal)
        self.multiprocessors = self.attribute(self.multiprocessor_count)
        self.messages = faults.Catalogue()
        self.deferred: list[tuple[Any, ...]] = []  # calls that release something, for when the device is next idle
        self.building = Building()
        self._is_capturing = self.api.function("cuStreamIsCapturing")
        self.capture_test = Word(address(self._is_capturing))  # for native code
        forks.in_each_child(self._disown)

    def _disown(self) -> None:
        self.is_inherited, self.capture_test.value = True, 0

    @abstractmethod
    def enter(self) -> Callable[[], object]:
        """Make this the thread's device. Returns what undoes that."""

    @property
    @abstractmethod
    def _peer_name(self) -> Any:
        """What a copy between two devices knows this one by."""

    @abstractmethod
    def launcher(self) -> Any:
        """A C function that takes what `cuLaunchKernelEx` does, with the thread made ready to call it."""

    @abstractmethod
    def _launchable(self, function: int, dynamic_shared: int) -> ctypes.c_void_p:
        """A module's function, as the launcher takes it."""

    def descriptor_fields(self, code: Code, function: ctypes.c_void_p) -> list[tuple[str, str]]:
        """Of the packet, for the kernel's tensor maps."""
        return []

    def encoders(self, code: Code) -> dict[str, Any]:
        """What those fields call."""
        return {}

    def attribute(self, which: int) -> int:
        return self.api.get("cuDeviceGetAttribute", which, self.handle)

    def current(self) -> Current:
        return Current(self)

    def may_wait(self) -> bool:
        """Whether a wait that nobody asked for would spoil no capture."""
        return not (self.building.is_under_way or ordering.a_framework_is_capturing())

    def may_query(self, stream: int) -> bool:
        """Whether an event that was recorded on this stream may be asked if it is done."""
        return True

    def own(self, handle: int, release: str) -> _Resource:
        weakref.finalize(resource := _Resource(), self._release, release, Word(handle)).atexit = False
        return resource

    def _release(self, function: str, *args: Any) -> None:
        with contextlib.suppress(RuntimeError), self.current():
            if function not in (*_MAY_WAIT, *self.hasty_releases):
                return self.api.call(function, *args)
            with self.building.lock:
                if not self.may_wait():
                    return self.deferred.append((function, *args))
                if function in self.hasty_releases:
                    self.api.call("cuCtxSynchronize")
                self.api.call(function, *args)

    def _load(self, binary: bytes, entry: str, dynamic_shared: int) -> tuple[ctypes.c_void_p, _Resource]:
        with self.current():
            module = self.own(handle := self.api.get("cuModuleLoadData", binary), "cuModuleUnload")
            function = self.api.get("cuModuleGetFunction", Word(handle), entry.encode())
            return self._launchable(function, dynamic_shared), module

    def call(self, binary: bytes, code: Code, program: Program, arguments: Sequence[str]) -> Call:
        return launches.call(self, binary, code, program, arguments)

    def new_stream(self) -> int:
        with self.current():
            stream = ordering.Handle(self.api.get("cuStreamCreate", driver.CU_STREAM_NON_BLOCKING))
        stream.owner = self.own(stream, "cuStreamDestroy_v2")
        return stream

    @functools.cached_property
    def _quiet_stream(self) -> int:
        """For setting things up in the middle of a capture. Whoever uses it waits for it."""
        return self.new_stream()

    def usable(self, stream: int) -> int:
        """For work that must be done now, and not as a part of another library's graph."""
        return self._quiet_stream if self.is_capturing(stream) else stream

    def _has_context(self) -> bool:
        """Whether the thread has a default stream to ask about. A failed call would be an error to a sanitizer."""
        return True

    def is_capturing(self, stream: int) -> bool:
        """It is also true of the default stream while one that is tied to it is being captured."""
        answer = _Status()
        can_ask = not self.is_inherited and (stream or self._has_context())
        if can_ask and not self._is_capturing(Word(stream), answer):
            return bool(answer[0])  # with no change of context, which is far slower
        tied = driver.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
        with self.current():
            return not self.api.succeeds("cuStreamIsCapturing", tied, Word(stream), answer) or bool(answer[0])

    def mark(self, stream: int, is_timed: bool = True) -> Mark:
        from .events import GpuMark

        return GpuMark(self, stream, is_timed)

    def order(self, first: int, then: int) -> None:
        """A capture can have no ties to work outside it, and runs nothing that could need them."""
        call = self.api.call
        with self.current():
            are_captured = self.is_capturing(first), self.is_capturing(then)
            if not any(are_captured) or (all(are_captured) and first and then):
                event = Word(self.api.get("cuEventCreate", driver.CU_EVENT_DISABLE_TIMING))
                call("cuEventRecord", event, Word(first))
                call("cuStreamWaitEvent", Word(then), event, 0)
                call("cuEventDestroy_v2", event)

    def replayer(self, starts: Sequence[Start]) -> Start:
        from .graphs import Executable

        return Executable(self, starts)

    @functools.cached_property
    def fault_record(self) -> FaultRecord:
        return FaultRecord(self)

    @functools.cached_property
    def pool(self) -> Pool:
        from .memory import Pool

        return Pool(self)

    def allocate(self, size: int, zeroed: bool = False, stream: int | None = None) -> Memory:
        home = ordering.current(self)
        wanted = home if stream is None else stream
        if not (zeroed or home or wanted or self.is_inherited) and (block := self.pool.reuse(size)):
            return Memory(block.pointer, block)
        with self.current():
            block = self._new_block(size, stream := self.usable(wanted))
            block.writer = home  # whoever asks for another stream makes this one wait for it
            self.clear(block.pointer, size * zeroed, stream)
            if stream != wanted:
                self.wait_for(stream)
                if wanted and self.keep_if_captured(block, wanted):
                    self.clear(block.pointer, size * zeroed, wanted)
        return Memory(block.pointer, block)

    def _new_block(self, size: int, stream: int) -> Block:
        try:
            return self.pool.allocate(size, stream)
        except MemoryError:
            if self.may_wait():
                self.release_memory()
        try:
            return self.pool.allocate(size, stream)
        except MemoryError:
            raise self.no_room(size) from None

    def memory_figures(self) -> tuple[int, int | None, int | None]:
        return self.pool.figures()

    def release_memory(self) -> None:
        self.pool.free_spares(0)
        self.wait()
        self.wait()  # the pool counts memory as free only once it has been waited for
        self.pool.trim()

    def host_memory(self, size: int) -> int:
        with self.current():
            flags = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
            return self.api.get("cuMemHostAlloc", Word(size), flags)

    def pin(self, size: int) -> Memory:
        pointer = self.host_memory(min(max(size, 1), 1 << 60))
        return Memory(pointer, self.own(pointer, "cuMemFreeHost"))

    def _new_mailbox(self) -> Memory:
        """In host memory, since a copy from the device takes longer than a launch."""
        return Memory(self.host_memory(MAILBOX_BYTES), None)

    def clear(self, pointer: int, size: int, stream: int) -> None:
        if size:
            with self.current():
                self.api.call("cuMemsetD8Async", Word(pointer), 0, Word(size), Word(stream))

    def copy(self, way: str, to: int, source: int, size: int, stream: int) -> None:
        """`way` is "HtoD", "DtoH" or "DtoD"."""
        if size:
            with self.current():
                self.api.call(f"cuMemcpy{way}Async_v2", Word(to), Word(source), Word(size), Word(stream))

    def copy_from(self, peer: Gpu, to: int, source: int, size: int, stream: int) -> None:
        with self.current():
            ends = Word(to), self._peer_name, Word(source), peer._peer_name
            self.api.call("cuMemcpyPeerAsync", *ends, Word(size), Word(stream))

    def write(self, pointer: int, data: Bytes) -> None:
        with self.current():  # once for all the steps
            stream = self.usable(ordering.current(self))
            self.copy("HtoD", pointer, data.ctypes.data, data.nbytes, stream)
            self.wait_for(stream)

    def read(self, pointer: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        with self.current():
            self.wait()
            self.copy("DtoH", data.ctypes.data, pointer, size, 0)
            self.wait_for(0)
        return data

    def wait_for(self, stream: int) -> None:
        with self.current():
            self.api.call("cuStreamSynchronize", Word(stream))

    def wait(self) -> None:
        if self.is_inherited:
            return
        due, self.deferred = self.deferred, []
        try:
            with self.current(), self.building.lock:
                self.api.call("cuCtxSynchronize")
        except BaseException:
            self.deferred += due
            raise
        for call in due:
            self._release(*call)
        if pool := vars(self).get("pool"):
            pool.waiting_bytes = 0
            pool.let_go()
