"""The CPU as a device."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...codegen import Code
from ...ir.program import GUESSED_TRIPS, Program, formula
from ...targets import Target
from .. import faults
from ..device import Allocation, Call, HostVisible, Memory, Start, address, argument_fields, layout, values_of
from . import llvm, pool

_WORK_FOR_A_TASK = 1 << 19  # operations, below which waking a thread costs more than it saves
_raise_fetched = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))


class Cpu(HostVisible):
    name = "cpu"
    multiprocessors = 1

    @property
    def target(self) -> Target:
        return llvm.target()

    def _load(self, binary: bytes, entry: str, dynamic_shared: int) -> Any:
        return llvm.link(binary, [entry])

    def call(self, binary: bytes, code: Code, program: Program, arguments: Sequence[str]) -> Call:
        library, (launch, discard) = self.load(binary, code.entry, 0), pool.start()
        least: Any = -(-_WORK_FOR_A_TASK // max(1, program.work))  # cubes that are worth a task
        if least != 1 and program.loop_bounds:
            least = f"-({-least * GUESSED_TRIPS} // max({GUESSED_TRIPS}, {', '.join(program.loop_bounds)}))"
        header = library[code.entry], formula(program.cube_count), least, int(program.runs_in_order)
        fields = [("Q", str(python)) for python in header]
        fields += [(f"{kind}0Q", python) for kind, python in argument_fields(code, arguments)]

        def fault(record: int) -> None:
            try:
                words = ctypes.cast(record, ctypes.POINTER(ctypes.c_int64))
                if words[0] == pool.INTERRUPTED:
                    _raise_fetched(*words[1:4])
                raise faults.exception(code.faults, words)
            finally:
                discard(record)

        def freeze(values: Sequence[Any]) -> Start:
            def start(stream: int, packet: bytes = pack(*values), library: Any = library) -> None:
                if record := launch(packet):
                    fault(record)

            return start

        def bind(packet: Any) -> tuple[list[int], Any]:
            return [address(launch), ctypes.addressof(packet)], None

        pack, lines = layout(fields).pack, ["if record := run(pack(*values)): fault(record)"]
        objects = {"run": launch, "pack": pack, "fault": fault, "library": library}
        return Call(lines, objects, fields, bind, fault, values=values_of(fields), freeze=freeze)

    def allocate(self, size: int, zeroed: bool = False, stream: int | None = None) -> Memory:
        try:
            block = (np.zeros if zeroed else np.empty)(size + 64, np.uint8)
        except (MemoryError, ValueError):  # the latter is for more than the address space
            raise self.no_room(size) from None
        start = ctypes.addressof(ctypes.c_char.from_buffer(block.data))
        return Memory(start + -start % 64, Allocation(self, size, block))

    def wait(self) -> None:
        """A launch has ended when it returns."""
