"""Lets a kernel on the CPU work on the arrays of any device."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping

from ..ir.nodes import Buffer
from ..runtime.array import Array
from ..runtime.device import Device
from ..runtime.devices import get_device
from ..runtime.overlaps import overlapping

_ALIGNMENT = 64


@contextlib.contextmanager
def on_the_host(
    device: Device, arrays: Mapping[Buffer, Array], written: Collection[Buffer]
) -> Iterator[dict[Buffer, int]]:
    """The address of each that has had to be copied, with its alignment and overlaps. They are copied back after."""
    cpu, copies, moved = get_device("cpu"), [], dict[Buffer, int]()
    for start, end, buffers in overlapping(arrays) if device is not cpu else ():
        memory = cpu.allocate(end - start + _ALIGNMENT)
        cpu.write(here := memory.pointer + start % _ALIGNMENT, device.read(start, end - start))
        moved |= {buffer: arrays[buffer].pointer - start + here for buffer in buffers}
        copies.append((start, here, end - start, any(buffer in written for buffer in buffers), memory))
    try:
        yield moved
    finally:
        for start, here, size, is_written, _ in copies:
            if is_written:
                device.write(start, cpu.read(here, size))
                device.wait()
