"""A GPU's memory pool, and what keeps memory alive for as long as the device may still be using it."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import struct
from typing import TYPE_CHECKING

from ..ordering import Tracked
from . import driver
from .driver import Word
from .events import GpuMark

if TYPE_CHECKING:
    from .device import Gpu

_KEPT_SHARE, _LENT_SHARE = 8, 32  # of the device's memory: what the pool keeps, and what may wait to be freed
_MOST_LENT = 4096  # blocks that may wait to be freed
_MOST_SPARES, _LARGEST_SPARE = 16, 8 << 20  # blocks, and bytes


class Block(Tracked):
    """It is freed after the work of every stream that has used it."""

    def __init__(self, pool: Pool, pointer: int, size: int, stream: int) -> None:
        super().__init__(pool.device, size, stream)
        self.pool, self.pointer = pool, pointer

    def release(self) -> None:
        self.pool.free(self)


class Pool:
    """The driver's own stream-ordered allocator. That takes longer than a launch, so a few blocks are kept spare."""

    def __init__(self, device: Gpu) -> None:
        self.device, api = device, device.api
        where = driver.CU_MEM_ALLOCATION_TYPE_PINNED, 0, driver.CU_MEM_LOCATION_TYPE_DEVICE, device.ordinal
        with device.current():
            self._handle = Word(api.get("cuMemPoolCreate", struct.pack(driver.POOL_PROPERTIES, *where)))
            self._total = api.get("cuDeviceTotalMem_v2", device.handle)
            kept = ctypes.byref(Word(self._total // _KEPT_SHARE))
            api.call("cuMemPoolSetAttribute", self._handle, driver.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, kept)
        self._held: collections.deque[tuple[GpuMark, object]] = collections.deque()
        self.waiting_bytes = 0  # that are freed once the device is idle
        self._spares: list[tuple[int, int]] = []  # the size and address of each, newest first. All are of stream 0.

    def reuse(self, size: int) -> Block | None:
        """For the default stream. It makes no call to the driver."""
        self.let_go()
        for spare in tuple(self._spares):
            if spare[0] == size:
                try:
                    self._spares.remove(spare)
                except ValueError:  # another thread has taken it
                    continue
                return Block(self, spare[1], size, 0)
        return None

    def allocate(self, size: int, stream: int) -> Block:
        """The device must be current."""
        self.let_go()
        if not stream and (block := self.reuse(size)):
            return block
        amount = Word(min(max(size, 1), 1 << 60))
        pointer = self.device.api.get("cuMemAllocFromPoolAsync", amount, self._handle, Word(stream))
        return Block(self, pointer, size, stream)

    def free(self, block: Block) -> None:
        """Another library's streams cannot be asked, so what was lent to one waits until the whole device is idle."""
        if not (block.is_lent or block.writer or block.readers) and block.size <= _LARGEST_SPARE:
            self._spares.insert(0, (block.size, block.pointer))
            return self.free_spares(_MOST_SPARES)
        with self.device.current():
            if not (block.is_lent or self.device.is_capturing(block.writer)):
                block.use(block.writer, writes=True)
                return self.device.api.call("cuMemFreeAsync", Word(block.pointer), Word(block.writer))
        self._free_when_idle(block.size, block.pointer)

    def free_spares(self, down_to: int) -> None:
        while len(self._spares) > down_to:
            with contextlib.suppress(IndexError), self.device.current():  # another thread may be doing the same
                size, pointer = self._spares.pop()
                if self.device.is_capturing(0):
                    self._free_when_idle(size, pointer)
                else:
                    self.device.api.call("cuMemFreeAsync", Word(pointer), None)

    def _free_when_idle(self, size: int, pointer: int) -> None:
        device = self.device
        device.deferred.append(("cuMemFreeAsync", Word(pointer), None))
        self.waiting_bytes += size
        is_much = self.waiting_bytes > self._total // _LENT_SHARE or len(device.deferred) > _MOST_LENT
        if is_much and device.may_wait():
            device.wait()

    def hold(self, thing: object, stream: int) -> None:
        """Keep it alive until the stream's work so far has ended."""
        with self.device.current():
            if not self.device.keep_if_captured(thing, stream):
                self.let_go()
                self._held.append((GpuMark(self.device, stream, is_timed=False), thing))

    def let_go(self) -> None:
        while self._held:
            try:
                first = self._held.popleft()
            except IndexError:  # another thread has taken it
                return
            if not first[0].is_done():
                return self._held.appendleft(first)

    def trim(self) -> None:
        with self.device.current():
            self.device.api.call("cuMemPoolTrimTo", self._handle, Word(0))

    def figures(self) -> tuple[int, int, int]:
        """The bytes that it has taken from the device, those that nobody has, and all of them."""
        reserved, free, total = (Word() for _ in range(3))
        call, attribute = self.device.api.call, driver.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
        with self.device.current():
            call("cuMemPoolGetAttribute", self._handle, attribute, ctypes.byref(reserved))
            call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return reserved.value, free.value, total.value
