"""The memory through which a GPU's kernels report a fault."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from .. import faults, ordering
from .driver import Word

if TYPE_CHECKING:
    from .device import Gpu

_DEVICE_WORDS = 2 + 64  # laid out as the `cb_fault` helper says
_RECORD_WORDS = 1 << 13
_LAUNCH_BITS = 40  # a launch's number has its kernel's above these


class FaultRecord:
    """Kernels take the `words` on the device. The record is in host memory, where a launch can look at it for free."""

    def __init__(self, device: Gpu) -> None:
        self._device = device
        self._record = (Word * _RECORD_WORDS).from_address(device.host_memory(8 * _RECORD_WORDS))
        with device.current():
            self.words = device.api.get("cuMemAlloc_v2", Word(8 * _DEVICE_WORDS))
        self._reset()
        faults.watch(device, Word.from_buffer(self._record), self._fetch)

    @staticmethod
    def launch_numbers(kernel: faults.Entry) -> Iterator[int]:
        return itertools.count(kernel.number << _LAUNCH_BITS)

    def _reset(self) -> None:
        """The marks of launches that failed go too, since a graph's launches keep their numbers."""
        words = np.array([0, ctypes.addressof(self._record), *[0] * (_DEVICE_WORDS - 2)], np.uint64)
        self._device.write(self.words, words.view(np.uint8))
        self._record[0] = 0

    def _fetch(self) -> BaseException | None:
        if ordering.a_framework_is_capturing():
            return None  # waiting would spoil that, and the fault keeps
        with self._device.building.lock:
            self._device.wait()
            if not (launch := self._record[0]):
                return None  # another thread has raised it
            error = self._device.messages.exception(launch >> _LAUNCH_BITS, self._record[1:])
            self._reset()
        return error
