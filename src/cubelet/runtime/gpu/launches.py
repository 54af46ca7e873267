"""A launch on a GPU: the packet of its configuration and parameters, and the Python that hands that to the driver."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...codegen import Code
from ...ir.program import Program, formula
from ..device import Call, Start, address, argument_fields, layout, values_of
from . import driver
from .driver import Word

if TYPE_CHECKING:
    from .device import Gpu

_STREAM_FIELD = 7  # of a packet
# A CUlaunchAttribute.
_EARLY_START = (ctypes.c_int * 18)(driver.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 0, 1)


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


def call(device: Gpu, binary: bytes, code: Code, program: Program, arguments: Sequence[str]) -> Call:
    run = device.launcher()
    function, module = device.load(binary, code.entry, code.dynamic_shared)
    loaded = function, module, entry = function, module, device.messages.add(code.faults)
    config = [*map(formula, program.cubes), program.cube_size, 1, 1, code.launch_shared, "stream"]
    config += [ctypes.addressof(_EARLY_START), 1] if program.body.contains("await") else [0, 0]
    fields = list(zip(driver.LAUNCH_CONFIG, map(str, config), strict=True))
    fields += [*device.descriptor_fields(code, function), *argument_fields(code, arguments)]
    objects = {"run": run, "loaded": loaded, "keep_if_captured": device.keep_if_captured} | device.encoders(code)
    if code.faults:
        objects["launches"] = device.fault_record.launch_numbers(entry)
        fields += [("Q", str(device.fault_record.words)), ("Q", "next(launches)")]
    packing = layout(fields)

    def again(config: Any, extra: Any) -> None:
        """A launch can fail because the thread has another device's context, or none. Any other error shows again."""
        run = device.launcher()
        with device.current():
            device.api.check("cuLaunchKernelEx", run(config, function, None, extra))

    def freeze(values: Sequence[Any]) -> Start:
        def start(stream: int) -> None:
            data, config, extra = objects["packet"].parts  # `objects` keeps the module loaded too
            packing.pack_into(data, 0, *values[:_STREAM_FIELD], stream, *values[_STREAM_FIELD + 1 :])
            if run(config, function, None, extra):
                again(config, extra)

        return start

    def bind(packet: Any) -> tuple[list[int], Any]:
        extra = _extra(packet, packing.size, device.end_of_extra)
        last = ctypes.addressof(extra) if extra else 0
        return [address(run), ctypes.addressof(packet), function.value, 0, last], extra

    objects |= {"pack": packing.pack_into, "packet": _Packet(packing.size, device.end_of_extra), "again": again}
    objects["function"] = ctypes.c_void_p.from_param(function.value)
    lines = [
        "data, config, extra = packet.parts",
        "pack(data, 0, *values)",
        "if run(config, function, None, extra): again(config, extra)",
    ]
    return Call(
        lines,
        objects,
        fields,
        bind,
        moving=("stream", "next(launches)"),
        before=["if stream: keep_if_captured(loaded, stream)"],  # another library's graph may launch it at any time
        capture_test=ctypes.addressof(device.capture_test),
        values=values_of(fields),
        freeze=freeze,
    )
