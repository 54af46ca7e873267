"""How each value changes from one unit to the next.

A value's stride is 0 if it is uniform, `k` if it grows by `k` at each step, and None if it varies in any other way.
What a step is, a lane or an index or a unit, is up to the `source` that says how positions and memory behave.
"""

from __future__ import annotations

from collections.abc import Callable

from ...ir.nodes import Block, Constant, Op, Value
from ...ir.program import Program
from ...ir.types import i64

Stride = int | None
FAR = 1 << 24  # stands for a stride that is known only at run time, when guessing


class Variance:
    def __init__(
        self, body: Block, source: Callable[[Op], Stride], seeds: dict[Value, Stride] | None = None, guess: bool = False
    ) -> None:
        """With `guess`, it gives the usual stride and not a certain one: clamps and wrap-arounds are seen through."""
        self._source = source
        self._guess = guess
        self.strides: dict[Value, Stride] = dict(seeds or {})
        self._seeds = set(self.strides)
        self._follow(body)

    def __getitem__(self, value: Value) -> Stride:
        return self.strides.get(value, 0)

    def varies(self, value: Value) -> bool:
        return self.strides.get(value, 0) != 0

    def _follow(self, block: Block) -> None:
        for op in block.ops:
            if op.code == "if":
                then, otherwise = op.blocks
                self._follow(then)
                self._follow(otherwise)
                for result, a, b in zip(op.results, then.yields, otherwise.yields, strict=True):
                    self.strides[result] = self._either(op.args[0], a, b)
            elif op.code == "while":
                self._follow_loop(op)
            elif op.results:
                stride = self._stride(op)
                for result in op.results:
                    self.strides[result] = stride

    def _follow_loop(self, loop: Op) -> None:
        head, body = loop.blocks
        for param, start in zip(head.params, loop.args, strict=True):
            if param not in self._seeds:
                self.strides[param] = self[start] if self.strides.get(param, self[start]) == self[start] else None
        while True:
            self._follow(head)
            self._follow(body)
            changed = [p for p, end in zip(head.params, body.yields, strict=True) if self[p] not in (None, self[end])]
            if not changed:
                break
            self.strides.update(dict.fromkeys(changed))
        for result, param in zip(loop.results, head.params, strict=True):
            self.strides[result] = None if self.varies(head.yields[0]) else self[param]

    def _either(self, condition: Value, a: Value, b: Value) -> Stride:
        if self._guess and a.type is i64 and None not in (self[a], self[b]) and (self[a] or self[b]):
            return self[a] or self[b]
        return self[a] if self[a] == self[b] and not self.varies(condition) else None

    def _stride(self, op: Op) -> Stride:
        if op.code == "position" or not op.is_pure:
            if op.code in ("load", "shuffle") and self.varies(op.args[0]):
                return None
            return self._source(op)
        strides = [self[arg] for arg in op.args]
        if not any(stride != 0 for stride in strides):
            return 0
        if op.code == "select":
            return self._either(*op.args)
        a, b, last = strides[0], strides[-1], op.args[-1]
        if a is None or b is None or op.result.type is not i64:
            return None
        match op.code:
            case "add":
                return a + b
            case "sub":
                return a - b
            case "neg":
                return -a
            case "mul" | "shl" if isinstance(last, Constant):
                stride = a * last.value if op.code == "mul" else a << last.value
                return int(stride) if abs(stride) < 1 << 40 else None
            case "mul" if self._guess and not (a and b):
                return FAR
            case "min" | "max" | "mod" | "rem" | "abs" | "saturating_add" if self._guess:
                return a or b
        return None


def across_cube(program: Program) -> Variance:
    """Uniform means the same in all the units of a cube, whenever each gets there."""
    written = program.body.written() - program.steady

    def source(op: Op) -> Stride:
        if op.code == "position":
            return 0 if op.attr.startswith(("cube", "task")) else None
        return 0 if op.code == "sync_any" or (op.code == "load" and op.attr.buffer not in written) else None

    return Variance(program.body, source)


def across_plane(program: Program, lockstep: bool) -> Variance:
    """Steps are lanes. In `lockstep`, lanes that load one address do so at one instant."""
    written = program.body.written() - program.steady
    in_rows = program.units[0] % program.lanes == 0 or program.units[0] == program.cube_size

    def source(op: Op) -> Stride:
        if program.lanes == 1:
            return 0
        if op.code == "position":
            if op.attr in ("unit.x", "unit.y", "unit.z"):
                return int(op.attr == "unit.x") if in_rows else None
            return int(op.attr in ("unit.pos", "plane.lane"))
        if op.code == "load":
            return 0 if op.attr.buffer.space != "local" and (lockstep or op.attr.buffer not in written) else None
        return None if op.code in ("atomic", "scan", "elect", "inline", "instruction", "address") else 0

    return Variance(program.body, source)
