"""An NVIDIA or AMD GPU as a device. It shares its context with torch and CuPy, and works on the default stream."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import struct
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...codegen import Code
from ...ir.program import Program, formula
from ...ir.source import Message
from .. import faults
from ..device import MAILBOX_BYTES, Bytes, Call, Device, Memory, address, argument_fields, layout, values_line
from . import driver
from .driver import Driver, Word

_FAULT_WORDS = 2 + 64  # on the device, laid out as the `cb_fault` helper says
_RECORD_WORDS = 1 << 13
_LAUNCH_BITS = 40  # a launch's number has its kernel's above these
_EARLY_START = (ctypes.c_int * 18)(
    driver.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 0, 1
)  # a CUlaunchAttribute


class _Resource:
    """Something of the driver's, which is released when this is freed."""

    def __init__(self, device: Gpu, handle: int, release: str, *args: Any) -> None:
        self.handle = handle
        weakref.finalize(self, device.release, release, Word(handle), *args).atexit = False


def _extra(packet: Any, size: int, end: int) -> Any:
    """A launch's last argument, for the parameters that follow the configuration in a packet, if any."""
    start = struct.calcsize(driver.LAUNCH_CONFIG)
    if size == start:
        return None
    extra = (Word * 6)(driver.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, ctypes.addressof(packet) + start)
    extra[2:] = [driver.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, ctypes.addressof(extra) + 40, end, size - start]
    return extra


class _Packet(threading.local):
    """A launch's configuration and parameters. Each thread has its own."""

    def __init__(self, size: int, end: int) -> None:
        data = ctypes.create_string_buffer(size + 8)
        extra = _extra(data, size, end)
        self.parts = data, ctypes.byref(data), extra and ctypes.byref(extra)


class Gpu(Device):
    family: str
    api: Driver
    multiprocessor_count: int  # the number of that attribute
    end_of_extra: int

    def __init__(self, ordinal: int) -> None:
        super().__init__()
        family = self.family
        if ordinal >= (count := self.api.get("cuDeviceGetCount")):
            have = f"{count} {family.upper()} device{'s' * (count != 1)}"
            raise ValueError(f"there is no device {family}:{ordinal}: this machine has {have}")
        self.name, self.ordinal, self.process = f"{family}:{ordinal}" if ordinal else family, ordinal, os.getpid()
        self.handle = self.api.get("cuDeviceGet", ordinal)
        self.multiprocessors = self._attribute(self.multiprocessor_count)
        self.messages: list[Sequence[Message]] = [()]  # of each kernel's faults

    @abstractmethod
    def _enter(self) -> Callable[[], object]:
        """Make this the thread's device. Returns what undoes that."""

    @abstractmethod
    def _launcher(self) -> Any:
        """A C function that takes what `cuLaunchKernelEx` does, with the thread made ready to call it."""

    @abstractmethod
    def _launchable(self, function: int, dynamic_shared: int) -> ctypes.c_void_p:
        """A module's function, as the launcher takes it."""

    def _descriptor_fields(self, code: Code, function: ctypes.c_void_p) -> list[tuple[str, str]]:
        """Of the packet, for the kernel's tensor maps."""
        return []

    def _encoders(self, code: Code) -> dict[str, Any]:
        """What those fields call."""
        return {}

    def _attribute(self, which: int) -> int:
        return self.api.get("cuDeviceGetAttribute", which, self.handle)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        if os.getpid() != self.process:
            raise RuntimeError(
                f"{self.family.upper()} cannot be used in a forked process: "
                "start processes with multiprocessing's 'spawn'"
            )
        leave = self._enter()
        try:
            yield
        finally:
            leave()

    def release(self, function: str, *args: Any) -> None:
        with contextlib.suppress(RuntimeError), self.current():
            self.api.call(function, *args)

    def _load(self, binary: bytes, entry: str, dynamic_shared: int) -> tuple[ctypes.c_void_p, _Resource]:
        with self.current():
            module = _Resource(self, self.api.get("cuModuleLoadData", binary), "cuModuleUnload")
            function = self.api.get("cuModuleGetFunction", Word(module.handle), entry.encode())
            return self._launchable(function, dynamic_shared), module

    def call(
        self, binary: bytes, code: Code, program: Program, arguments: Sequence[str], streams: Sequence[str]
    ) -> Call:
        run, is_own = self._launcher(), streams[0].endswith(".stream")
        function, _ = loaded = self.load(binary, code.entry, code.dynamic_shared)
        config = [*map(formula, program.cubes), program.cube_size, 1, 1, code.launch_shared, "stream"]
        config += [ctypes.addressof(_EARLY_START), 1] if program.body.contains("await") else [0, 0]
        fields = list(zip(driver.LAUNCH_CONFIG, map(str, config), strict=True))
        fields += [*self._descriptor_fields(code, function), *argument_fields(code, arguments)]
        moving = {"stream": "0" if is_own else streams[0], "next(launches)": "next(launches)"}
        objects = {"run": run, "loaded": loaded, "again": self._launch_again, "order": self.order}
        objects |= self._encoders(code)
        if code.faults:
            self.messages.append(code.faults)
            objects["launches"] = itertools.count(len(self.messages) - 1 << _LAUNCH_BITS)
            fields += [("Q", str(self._fault_memory[0])), ("Q", "next(launches)")]
        packing = layout(fields)
        objects |= {"pack": packing.pack_into, "packet": _Packet(packing.size, self.end_of_extra)}
        objects["function"] = ctypes.c_void_p.from_param(function.value)
        lines = [
            f"stream = {streams[0]}",
            *(f"if (other := {stream}) != stream: order(other, stream)" for stream in streams[1:]),
            "data, config, extra = packet.parts",
            values_line(fields),
            "pack(data, 0, *values)",
            "if run(config, function, None, extra): again(config, function, extra)",
            *(f"if (other := {stream}) != stream: order(stream, other)" for stream in streams[1:]),
        ]

        def bind(packet: Any) -> tuple[list[int], Any]:
            extra = _extra(packet, packing.size, self.end_of_extra)
            last = ctypes.addressof(extra) if extra else 0
            return [address(run), ctypes.addressof(packet), function.value, 0, last], extra

        return Call(lines, objects, fields, bind, moving=moving, is_repeatable=is_own or len(streams) == 1)

    def _launch_again(self, config: Any, function: Any, extra: Any) -> None:
        """A launch can fail because the thread has another device's context, or none. Any other error shows again."""
        run = self._launcher()
        with self.current():
            self.api.check("cuLaunchKernelEx", run(config, function, None, extra))

    def order(self, first: int, then: int) -> None:
        """Make the later work of one stream wait for the work so far of another."""
        call = self.api.call
        with self.current():
            event = Word(self.api.get("cuEventCreate", driver.CU_EVENT_DISABLE_TIMING))
            call("cuEventRecord", event, Word(first))
            call("cuStreamWaitEvent", Word(then), event, 0)
            call("cuEventDestroy_v2", event)

    @functools.cached_property
    def _fault_memory(self) -> tuple[int, Any]:
        """The device's words, and the record, which is in host memory so that a launch can look at it for free."""
        with self.current():
            flags = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
            host = self.api.get("cuMemHostAlloc", Word(8 * _RECORD_WORDS), flags)
            words = self.api.get("cuMemAlloc_v2", Word(8 * _FAULT_WORDS))
        flag = Word.from_address(host)
        flag.value = 0
        self.write(words, np.array([0, host, *[0] * (_FAULT_WORDS - 2)], np.uint64).view(np.uint8))
        faults.watch(self, flag, self._fetch_fault)
        return words, (Word * _RECORD_WORDS).from_address(host)

    def _fetch_fault(self) -> BaseException | None:
        words, record = self._fault_memory
        self.wait()
        launch, record[0] = record[0], 0
        if not launch:
            return None  # another thread has raised it
        error = faults.exception(self.messages[launch >> _LAUNCH_BITS], record[1:])
        self.write(words, np.zeros(8, np.uint8))
        return error

    @functools.cached_property
    def _pool(self) -> Word:
        """The driver's own allocator, told to keep up to an eighth of the device's memory for reuse."""
        where = driver.CU_MEM_ALLOCATION_TYPE_PINNED, 0, driver.CU_MEM_LOCATION_TYPE_DEVICE, self.ordinal
        pool = Word(self.api.get("cuMemPoolCreate", struct.pack(driver.POOL_PROPERTIES, *where)))
        kept = Word(self.api.get("cuDeviceTotalMem_v2", self.handle) // 8)
        self.api.call("cuMemPoolSetAttribute", pool, driver.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, ctypes.byref(kept))
        return pool

    def allocate(self, size: int, zeroed: bool = False) -> Memory:
        with self.current():
            try:
                pointer = self.api.get("cuMemAllocFromPoolAsync", Word(min(max(size, 1), 1 << 60)), self._pool, None)
            except MemoryError:
                raise MemoryError(f"{self.name} has no room for an array of {size} bytes") from None
            if zeroed:
                self.api.call("cuMemsetD8Async", Word(pointer), 0, Word(size), None)
        return Memory(pointer, _Resource(self, pointer, "cuMemFreeAsync", None))

    def write(self, pointer: int, data: Bytes) -> None:
        with self.current():
            self.api.call("cuMemcpyHtoD_v2", Word(pointer), Word(data.ctypes.data), Word(data.nbytes))
            # The copy returns once it is staged, and other streams do not wait for it.
            self.api.call("cuStreamSynchronize", None)

    def read(self, pointer: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        self.wait()
        with self.current():
            self.api.call("cuMemcpyDtoH_v2", Word(data.ctypes.data), Word(pointer), Word(size))
        return data

    def _new_mailbox(self) -> Memory:
        """In host memory, since a copy from the device takes longer than a launch."""
        with self.current():
            flags = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
            return Memory(self.api.get("cuMemHostAlloc", Word(MAILBOX_BYTES), flags), None)

    def _wait_for(self, stream: int) -> None:
        with self.current():
            self.api.call("cuStreamSynchronize", Word(stream))

    def wait(self) -> None:
        if os.getpid() == self.process:
            with self.current():
                self.api.call("cuCtxSynchronize")
