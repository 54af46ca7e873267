"""What a kernel owes the copy engine, the tensor cores and its cluster, so that users need not remember it."""

from __future__ import annotations

from ...ir.nodes import Block, Buffer, Instruction, Op
from ...ir.program import Program

_ENGINES = "load box", "store box", "group mma"  # which see a unit's stores only after a fence
_STORES = "store matrices", "copy"


def is_instruction(op: Op, *names: str) -> bool:
    return op.code == "instruction" and op.attr.name in names


def _touched(op: Op) -> set[Buffer]:
    return {address.attr.buffer for arg in op.args if (address := arg.source("address"))}


def _fence(block: Block, watched: set[Buffer]) -> set[str]:
    """Fence stores before whatever may hand them on. Returns the spaces of those that are left unfenced."""
    ops, dirty = list[Op](), set[str]()

    def flush() -> None:
        if dirty:
            ops.append(Op("instruction", [], Instruction("fence engines", ("global" in dirty,))))
            dirty.clear()

    for op in block.ops:
        if any(map(_hands_on, op.walk())):
            flush()
        ops.append(op)
        if op.code in ("store", "atomic", "inline") or is_instruction(op, *_STORES):
            buffers = {op.attr.buffer} if op.code in ("store", "atomic") else _touched(op)
            dirty |= {buffer.space for buffer in buffers & watched}
        elif is_instruction(op, "wait copies"):
            dirty.add("shared")
        for inner in op.blocks:
            dirty |= _fence(inner, watched)
    if any(map(_hands_on, block.walk())):
        flush()
    block.ops = ops
    return dirty


def _hands_on(op: Op) -> bool:
    return op.code in ("sync", "sync_any", "plane_sync") or is_instruction(op, "arrive", "arrive in cube", *_ENGINES)


def serve_engines(program: Program) -> None:
    body = program.body
    if watched := {buffer for op in body.walk() if is_instruction(op, *_ENGINES) for buffer in _touched(op)}:
        _fence(body, {buffer for buffer in watched if not buffer.arrivals})
    if any(is_instruction(op, "store box") for op in body.walk()):
        body.ops.append(Op("instruction", [], Instruction("wait stores", (0, False))))
    if program.cluster_size > 1:  # a cube's shared memory has to outlive the others' use of it
        if body.contains("check"):  # a unit that has had a fault came to the sync only to leave
            for block in body.blocks():
                block.ops = [each for op in block.ops for each in (op, *[Op("poll", [])] * (op.attr == "cluster"))]
        body.ops.append(Op("sync", [], "cluster" if program.is_distributed else "arrival"))
