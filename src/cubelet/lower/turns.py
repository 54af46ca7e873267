"""Lets planes wait for each other on a target that has no barriers of its own, by having them take turns.

The kernel is cut at each wait into stretches, and a unit keeps the number of its next one. In each round, every plane
runs the stretches that it can, in order, and then the cube syncs. A round in which nothing moves is a deadlock.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence

from ..ir.builder import CHEAP, Builder
from ..ir.nodes import FALSE, TRUE, Access, Block, Buffer, Constant, Op, Param, Value
from ..ir.program import Program
from ..ir.rewrite import Rewriter, prune
from ..ir.source import Field, Message
from ..ir.types import DType, boolean, i32, i64, u32

_WAITS = "wait", "sync", "sync_any"
_DEEPEST_RECOMPUTED = 12


class _Stretch:
    def __init__(self, number: int, rivals: list[range]) -> None:
        self.number = number
        self.rivals = rivals  # the first sides of the branches whose second sides it is in
        self.gate: Op | None = None  # the wait with which it starts
        self.ops: list[Op] = []
        self.copies: list[tuple[Value, Value]] = []  # with which it ends: each value, and the one that it becomes
        self.condition: Value = TRUE
        self.following = number + 1, number + 1  # if that is true, and if not


class _Cutter:
    def __init__(self, body: Block) -> None:
        self.stretches: list[_Stretch] = []
        self.rivals: list[range] = []
        self._start()
        self._cut(body)

    def _start(self) -> _Stretch:
        self.stretches.append(_Stretch(len(self.stretches), list(self.rivals)))
        return self.stretches[-1]

    def _cut(self, block: Block, targets: Sequence[Value] = ()) -> _Stretch:
        """Returns the last stretch, in which what the block yields becomes the `targets`."""
        for op in block.ops:
            here = self.stretches[-1]
            if op.code == "if" and op.contains(*_WAITS):
                self._start()
                end = self._cut(op.blocks[0], op.results)
                self.rivals.append(range(here.number + 1, end.number + 1))
                self._start()
                self._cut(op.blocks[1], op.results)
                self.rivals.pop()
                here.condition, here.following = op.args[0], (here.number + 1, end.number + 1)
                end.following = (self._start().number,) * 2
            elif op.code == "while" and op.contains(*_WAITS):
                head, body = op.blocks
                here.copies = list(zip(op.args, head.params, strict=True))
                self._start()
                test = self._cut(head)
                test.condition, test.copies = head.yields[0], list(zip(head.params, op.results, strict=True))
                self._start()
                self._cut(body, head.params).following = (here.number + 1,) * 2
                test.following = test.number + 1, self._start().number
            elif op.code in _WAITS:
                here.ops += [op] * (op.code != "wait")  # where it arrives
                self._start().gate = op
            else:
                here.ops.append(op)
        self.stretches[-1].copies += zip(block.yields, targets, strict=False)
        return self.stretches[-1]


def _is_recomputed(value: Value, depth: int = _DEEPEST_RECOMPUTED) -> bool:
    if isinstance(value, Constant | Param):
        return True
    op = value.source(*CHEAP, "mod", "floordiv")
    return bool(depth and op and not value.type.is_float and all(_is_recomputed(arg, depth - 1) for arg in op.args))


class _Turns:
    def __init__(self, program: Program, cubes: int, units: int) -> None:
        self.program, self.cubes, self.units, self.b = program, cubes, units, Builder()
        self.stretches = _Cutter(program.body).stretches
        self.is_recomputed = functools.cache(_is_recomputed)
        self.homes: dict[Value, tuple[Access, int]] = {}
        self.registers: dict[DType, Access] = {}
        self.next, self.passed = Value(i32), {scope: Value(u32) for scope in (None, "cluster")}
        # For each cube: its units' arrivals at its syncs and at the cluster's, and the last two syncs with a flag set.
        self.counts = Buffer("arrivals", "shared", u32, 4 * cubes)

    def home(self, value: Value) -> tuple[Access, int]:
        if value not in self.homes:
            access = self.registers.setdefault(value.type, Access(Buffer("kept", "local", value.type)))
            self.homes[value] = access, access.buffer.size
            access.buffer.size += 1
        return self.homes[value]

    def get(self, value: Value) -> Value:
        return self.b.load(*self.home(value))

    def put(self, value: Value, new: Value | int) -> None:
        self.b.store(*self.home(value), self.b.value(new, value.type))

    def unit(self) -> Value:
        return self.b.position("unit.pos", self.program.cube_size)

    def count(self, update: str, which: Value | int, *operands: Value, cube: int | None = None) -> Value:
        b = self.b
        rank = b.op("floordiv", self.unit(), self.program.cube_size // self.cubes) if cube is None else cube
        access = Access(self.counts, update=update, order="acquire" if update == "load" else "acq_rel", scope="cube")
        return b.emit("atomic", [b.op("add", b.op("mul", rank, 4), which), *operands], [u32], access).result

    def _flag_place(self) -> Value:
        return self.b.op("add", self.b.cast(self.b.op("and", self.get(self.passed[None]), 1), i64), 2)

    def arrive(self, op: Op, flags: Sequence[Value]) -> None:
        b, passed = self.b, self.passed[op.attr]
        self.put(passed, number := b.op("add", self.get(passed), 1))
        for flag in flags:
            b.branch(flag, lambda: self.count("max", self._flag_place(), number) and None)
        self.count("add", int(op.attr == "cluster"), b.constant(1, u32))

    def is_open(self, gate: Op, copier: _Copier) -> Value:
        b = self.b
        if gate.code == "wait":
            offset, parity = map(copier.fetch, gate.args)
            word = b.emit("atomic", [offset], [u32], Access(gate.attr.buffer, 0, "load", "acquire", "cube")).result
            return b.op("ne", b.op("shr", word, 31), parity)
        needed = b.op("mul", self.get(self.passed[gate.attr]), self.units)
        counts = [self.count("load", 1, cube=k) for k in range(self.cubes)] if gate.attr else [self.count("load", 0)]
        return b.all([b.op("le", needed, each) for each in counts])

    def _is_due(self, stretch: _Stretch) -> Value:
        """Lanes rejoin, so one waits for those that are behind it, unless they took the other side of a branch."""
        b, mine = self.b, self.get(self.next)
        rivals = (b.op("not", b.op("below", b.op("sub", mine, each.start), len(each))) for each in stretch.rivals)
        is_behind = b.all([b.op("lt", mine, stretch.number), *rivals])
        return b.all([b.op("eq", mine, stretch.number), b.op("not", b.in_any_lane(is_behind))])

    def _run(self, stretch: _Stretch, copier: _Copier, uses: Counter[Value]) -> list[Value]:
        b, block = self.b, Block()
        block.ops, block.yields = stretch.ops, [stretch.condition, *(value for value, _ in stretch.copies)]
        own, inner = Counter(block.operands()), set(block.definitions())
        flags = stretch.gate.results if stretch.gate else []
        for flag in flags:
            copier.mapping[flag] = b.op("eq", self.count("load", self._flag_place()), self.get(self.passed[None]))
        for value in own:
            if value not in inner:
                copier.fetch(value)
        condition, *values = copier.inline(block)
        made = [*flags, *(value for op in stretch.ops if op.code not in _WAITS for value in op.results)]
        for value in (value for value in made if uses[value] > own[value] and not self.is_recomputed(value)):
            self.put(value, copier[value])
        for (_, target), value in zip(stretch.copies, values, strict=True):
            self.put(target, value)
        if stretch is self.stretches[-1] and self.cubes > 1:  # a cube that has ended holds up no other
            self.count("max", 1, b.constant(1 << 31, u32))
        self.put(self.next, b.op("select", condition, *stretch.following, type=i32))
        return [TRUE]

    def _round(self) -> Value:
        b, uses = self.b, Counter[Value]()
        for each in self.stretches:
            block = Block()
            block.ops = each.ops + [gate for gate in [each.gate] if gate and gate.code == "wait"]
            uses.update([*block.operands(), each.condition, *(value for value, _ in each.copies)])

        def attempt(stretch: _Stretch) -> list[Value]:
            copier = _Copier(self)
            # Lanes leave a wait together, though a phase may end between the look of one and that of the next.
            is_shut = b.in_any_lane(b.op("not", self.is_open(stretch.gate, copier))) if stretch.gate else FALSE
            return b.branch(b.op("not", is_shut), lambda: self._run(stretch, copier, uses), lambda: [FALSE])

        moved: Value = FALSE
        for each in self.stretches:
            moved = b.op("or", moved, *b.branch(self._is_due(each), functools.partial(attempt, each), lambda: [FALSE]))
        return b.emit("sync_any", [moved], [boolean]).result

    def _report(self, stretch: _Stretch, gate: Op) -> None:
        b, program = self.b, self.program
        cause = "deadlock: this wait can never end, since all the other units have ended or are waiting too"
        parts = (
            f"{cause}\n  in kernel {program.name}, in unit ",
            Field(i64),
            "\n" + gate.span.traceback() if gate.span else "",
        )
        words = [b.op("mod", self.unit(), program.cube_size // self.cubes)]
        b.check(b.op("ne", self.get(self.next), stretch.number), lambda: (Message(parts, RuntimeError), words))

    def build(self) -> Block:
        b, size = self.b, self.program.cube_size
        is_there = b.op("lt", b.op("mod", self.unit(), size // self.cubes), self.units)
        self.put(self.next, b.op("select", is_there, 0, len(self.stretches), type=i32))
        for each in self.passed.values():
            self.put(each, 0)
        b.count(self.unit(), self.counts.size, size, lambda k: b.store(Access(self.counts), k, b.constant(0, u32)))
        b.emit("sync", [])
        b.loop([], self._round, list)
        gated = [(each, each.gate) for each in self.stretches if each.gate]
        for stretch, gate in sorted(gated, key=lambda each: each[1].code != "wait"):
            self._report(stretch, gate)
            b.emit("sync", [])  # so that a wait is blamed before the syncs that it holds up
        return prune(b.block)


class _Copier(Rewriter):
    def __init__(self, turns: _Turns) -> None:
        super().__init__(turns.b)
        self.turns = turns

    def fetch(self, old: Value) -> Value:
        """A value from an earlier stretch."""
        if old not in self.mapping and not isinstance(old, Constant | Param):
            if old.op and self.turns.is_recomputed(old):
                for arg in old.op.args:
                    self.fetch(arg)
                self.visit(old.op)
            else:
                self.bind([old], [self.turns.get(old)])
        return self[old]

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op.code in _WAITS:
            self.turns.arrive(op, args)
            return []
        return super().rewrite(op, args)


def take_turns(program: Program, cubes: int = 1, units: int = 0) -> None:
    """The units are those of so many `cubes`, each with so many `units`, and then some to fill its last plane."""
    program.body = _Turns(program, cubes, units or program.cube_size).build()
