"""Sets up a kernel's barriers as it starts."""

from __future__ import annotations

import functools

from ..frontend.hardware.portable import ARRIVAL
from ..ir.builder import Builder
from ..ir.nodes import Access, Buffer, Instruction, Value
from ..ir.program import Program
from ..ir.types import u32
from ..targets import Target


def set_up_barriers(program: Program, target: Target) -> None:
    b, is_native = Builder(), "barriers" in target.features

    def set_up(buffer: Buffer, k: Value) -> None:
        if is_native:
            cell = b.emit("address", [k], [buffer.type], Access(buffer)).results
            b.emit("instruction", cell, attr=Instruction("set up barrier", (buffer.arrivals,)))
        else:
            b.store(Access(buffer), k, b.constant(buffer.arrivals * ARRIVAL, u32))

    def set_up_all() -> None:
        for buffer in (buffer for buffer in program.body.buffers("shared") if buffer.arrivals):
            b.count(0, buffer.size, 1, functools.partial(set_up, buffer))
        if is_native:
            b.emit("instruction", [], attr=Instruction("publish barriers"))
            for each in program.body.descriptors():
                b.emit("instruction", [each], attr=Instruction("prefetch map"))

    b.branch(b.op("eq", b.position("unit.pos", program.cube_size), 0), set_up_all)
    b.emit("sync", [], attr=None if program.cluster_size == 1 else "arrival" if is_native else "cluster")
    program.body.ops[:0] = b.block.ops
