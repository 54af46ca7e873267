"""Launches a kernel on the CPU's threads, with an argument that is each thread's own."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import Any

from ..runtime.device import Call, address

HEADER = 4  # fields before the kernel's arguments, which `runtime.cpu.pool` describes
Task = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


def alone(values: list[Any]) -> list[Any]:
    """Those of a launch that only the calling thread runs."""
    return [values[0], values[1], values[1], *values[3:]]


def launch(call: Call, values: list[Any], place: int, make: Callable[[], int], is_alone: bool) -> None:
    """`make` gives a thread its value at a `place`. Each thread gets its cubes in ascending order."""
    entry, count, least, _ = values[:HEADER]

    def own_values() -> list[Any]:
        return [*values[:place], make(), *values[place + 1 :]]

    if is_alone or count < 2 * least:
        return call.freeze(alone(own_values()))(0)
    native, packets, errors = Task(entry), dict[int, Any](), list[BaseException]()

    def task(_: int, first: int, last: int, failed: int) -> Any:
        try:
            if (thread := threading.get_ident()) not in packets:
                packets[thread] = ctypes.create_string_buffer(call.layout.pack(*own_values()))
            return None if errors else native(ctypes.addressof(packets[thread]) + 8 * HEADER, first, last, failed)
        except BaseException as error:  # which ctypes would only print
            return errors.append(error)

    callback = Task(task)
    call.freeze([address(callback), *values[1:]])(0)
    if errors:
        raise errors[0]
    return None
