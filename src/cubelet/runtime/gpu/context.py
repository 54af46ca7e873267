"""Makes a thread ready to call the driver for one device."""

from __future__ import annotations

import ctypes
import threading
from typing import TYPE_CHECKING

from . import driver

if TYPE_CHECKING:
    from .device import Gpu


class _Thread(threading.local):
    device: Gpu | None = None  # whose `current` block it is in


class Current:
    """A block for calls to the driver. A capture that is going on would refuse some of them, unless told not to."""

    __slots__ = ("_device", "_leave", "_mode", "_outer")
    thread = _Thread()

    def __init__(self, device: Gpu) -> None:
        self._device = device

    def __enter__(self) -> None:
        device, thread = self._device, self.thread
        self._outer = thread.device
        if self._outer is device:
            return
        if device.is_inherited:
            raise RuntimeError(
                f"{device.family.upper()} cannot be used in a forked process: "
                "start processes with multiprocessing's 'spawn'"
            )
        thread.device = None  # the collector may free an array of any device at any point
        self._leave, self._mode = device.enter(), ctypes.byref(ctypes.c_int(driver.CU_STREAM_CAPTURE_MODE_RELAXED))
        device.api.function("cuThreadExchangeStreamCaptureMode")(self._mode)
        thread.device = device

    def __exit__(self, *_: object) -> None:
        if self._outer is not self._device:
            self.thread.device = None
            self._device.api.function("cuThreadExchangeStreamCaptureMode")(self._mode)
            self._leave()
            self.thread.device = self._outer
