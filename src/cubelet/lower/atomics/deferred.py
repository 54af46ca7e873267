"""Gathers the updates that nothing in the kernel can observe, and sends them to memory when the cube ends.

On a CPU that cube is a task, which has a range of the launch. One with a table that lasts goes on to claim more.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ...ir.builder import Builder, is_speculatable
from ...ir.nodes import TRUE, Access, Block, Buffer, Constant, Op, Param, Value
from ...ir.ops import identity
from ...ir.program import Program
from ...ir.rewrite import Rewriter, prune
from ...ir.types import i32, i64, u32, u64, unsigned
from ...targets import Target
from ..analysis.variance import Variance
from .halves import update_in_halves
from .kinds import combines, thinned

_SMALL_TABLE, _LARGE_TABLE = 4 << 10, 32 << 10  # bytes. Only resident cubes earn back the large one.
_CACHE_ENTRIES = 2048
_MOST_REGISTERS = 32
_CPU_TABLES, _FORWARDED_TABLES = 8, 2
_THREAD_TABLE = 4 << 20  # bytes, of a copy that each of a CPU's threads may keep
_UPDATES_TO_REPAY = 4  # for each entry of such a copy
_SHARED_BYTES = 48 << 10  # that a GPU's cube can have with no loss of occupancy to speak of


def _deferrable(program: Program, body: Block) -> dict[Buffer, list[Op]]:
    """The buffers whose every access is one kind of update, in a kernel where no unit can be waiting to hear of it."""
    ops, used = list(body.walk()), set(body.operands())
    atomics = [op for op in ops if op.code == "atomic"]
    if body.contains("fence") or any(op.attr.order != "relaxed" or used.intersection(op.results) for op in atomics):
        return {}
    found, rare = {}, thinned(body)
    for buffer in body.buffers("global"):
        mine = [op for op in ops if isinstance(op.attr, Access) and op.attr.buffer is buffer]
        if all(map(combines, mine)) and not rare.issuperset(mine):
            kinds = {(op.attr.update, op.attr.scale, op.result.type) for op in mine}
            is_plain = kinds == {(mine[0].attr.update, buffer.type.size, buffer.type)}
            if is_plain and program.assumptions.disjoint(buffer, body.buffers("global")):
                found[buffer] = mine
    return found


def _recipe(value: Value) -> list[Op] | None:
    """The operations that make a value from the launch's parameters and positions, in order, if there are such."""
    ops: set[Op] = set()
    pending = [value]
    while pending:
        if not isinstance(value := pending.pop(), Constant | Param) and value.op not in ops:
            if value.op is None or not is_speculatable(value.op):
                return None
            ops.add(value.op)
            pending += value.op.args
    return sorted(ops, key=lambda op: op.result.serial)


def _is_fixed(value: Value, moving: Sequence[str] = ()) -> bool:
    """Whether a value is the same throughout a cube, and can be computed anywhere."""
    ops = _recipe(value)
    return ops is not None and all(
        op.attr.startswith("cube") and op.attr not in moving for op in ops if op.code == "position"
    )


def _fits(program: Program, buffer: Buffer, size: int | str) -> bool:
    name = buffer.argument
    return program.assumptions.decide(f"{name}_start == {name}_pointer and {name}_end - {name}_start <= {size}")


def _worth_copying(buffer: Buffer, updates: str) -> str:
    """The most bytes that it pays each of a CPU's threads to have a copy of."""
    return f"min({updates} // {_UPDATES_TO_REPAY} * {buffer.type.size}, {_THREAD_TABLE})"


def _follows_data(program: Program, body: Block, ops: list[Op]) -> bool:
    """Whether the addresses come from memory, so that some may be far more popular than others."""
    if program.trusts_library:  # whose indices are usually spread, and then a cache only costs
        return False
    variance = Variance(body, lambda op: None if op.code == "load" else 0)
    return all(variance.varies(op.args[0]) for op in ops)


def wants_resident_cubes(program: Program, body: Block) -> bool:
    """Whether a launch gains from a few cubes that each do much of it."""
    return body.contains("atomic") and any(
        all(_is_fixed(op.args[0], ["cube.x"]) for op in ops)
        or _fits(program, buffer, _LARGE_TABLE)
        or _follows_data(program, body, ops)
        for buffer, ops in _deferrable(program, body).items()
    )


class _Gatherer:
    """Stands in for the memory that `op` updates."""

    def __init__(self, b: Builder, program: Program, op: Op) -> None:
        self.b, self.program, self.access, self.type = b, program, op.attr, op.result.type
        self.nothing = b.constant(identity(op.attr.update, self.type), self.type)
        self.name = f"{op.attr.buffer.name}_partial"

    def begin(self) -> None:
        raise NotImplementedError

    def update(self, offset: Value, value: Value) -> None:
        raise NotImplementedError

    def end(self) -> None:
        raise NotImplementedError

    def send(self, offset: Value, value: Value, chosen: Value = TRUE) -> None:
        """An address that no unit updated may be out of range, so it is left alone."""
        b, bits = self.b, unsigned(self.type.bits)
        touched = b.op("ne", b.bitcast(value, bits), b.bitcast(self.nothing, bits))
        b.branch(b.op("and", chosen, touched), lambda: self.atomic(self.access, offset, value))

    def atomic(self, access: Access, offset: Value, value: Value) -> None:
        self.b.emit("atomic", [offset, value], [value.type], access)

    def unit(self) -> Value:
        return self.b.position("unit.pos", self.program.cube_size)


class _Register(_Gatherer):
    """For one address: each unit keeps a total."""

    def __init__(self, b: Builder, program: Program, op: Op) -> None:
        super().__init__(b, program, op)
        self.offset, self.total = op.args[0], Access(Buffer(self.name, "local", self.type, 1))

    def begin(self) -> None:
        self.b.store(self.total, 0, self.nothing)

    def update(self, offset: Value, value: Value) -> None:
        self.b.store(self.total, 0, self.b.op(self.access.update, self.b.load(self.total, 0), value))

    def end(self) -> None:
        b, lanes = self.b, self.program.lanes
        planes = -(-self.program.cube_size // lanes)
        total = b.emit("reduce", [b.load(self.total, 0)], [self.type], self.access.update).result
        if planes > 1:
            totals, lane = Access(Buffer("plane_totals", "shared", self.type, planes)), b.position("plane.lane", lanes)
            b.branch(b.op("eq", lane, 0), lambda: b.store(totals, b.position("plane.pos", planes), total))
            b.emit("sync", [])
            mine = b.branch(b.op("lt", lane, planes), lambda: [b.load(totals, lane)], lambda: [self.nothing])
            total = b.emit("reduce", mine, [self.type], self.access.update).result
        again = Rewriter(b)
        for op in _recipe(self.offset) or ():
            again.visit(op)
        self.send(again[self.offset], total, b.op("eq", self.unit(), 0))


class _Table(_Gatherer):
    """For a small array: the cube keeps a copy in shared memory."""

    def __init__(self, b: Builder, program: Program, op: Op, entries: int, in_halves: bool) -> None:
        super().__init__(b, program, op)
        self.table = Access(Buffer(self.name, "shared", self.type, entries), update=op.attr.update, scope="cube")
        self.buffer = op.attr.buffer
        self.in_halves = in_halves and op.attr.update == "add" and self.type in (i64, u64)

    def length(self) -> Value:
        buffer, name = self.buffer, self.buffer.argument
        python = f"({name}_end - {name}_start) // {self.type.size}"
        return self.program.assumptions.derive(f"{buffer.name}_length", python, (0, self.table.buffer.size))

    def each_entry(self, action: Callable[[Value], Any]) -> None:
        self.b.count(self.unit(), self.length(), self.program.cube_size, action, "entry", "rolled")

    def begin(self) -> None:
        self.each_entry(lambda i: self.b.store(self.table, i, self.nothing))

    def update(self, offset: Value, value: Value) -> None:
        if self.in_halves:  # a GPU adds 64 bits in shared memory by a loop, but 32 directly, and the carry is rare
            update_in_halves(self.b, self.table, offset, value)
        else:
            self.atomic(self.table, offset, value)

    def end(self) -> None:
        self.each_entry(lambda i: self.send(i, self.b.load(self.table, i)))


class _Cache(_Table):
    """For a large array: each entry of a table goes to the first address that asks for it, likely a popular one."""

    def __init__(self, b: Builder, program: Program, op: Op, in_halves: bool) -> None:
        super().__init__(b, program, op, _CACHE_ENTRIES, in_halves)
        self.owners = Buffer(f"{op.attr.buffer.name}_owners", "shared", i32, _CACHE_ENTRIES)

    def length(self) -> Value:
        return self.b.constant(_CACHE_ENTRIES)

    def begin(self) -> None:
        super().begin()
        self.each_entry(lambda i: self.b.store(Access(self.owners), i, self.b.constant(i32.min, i32)))

    def update(self, offset: Value, value: Value) -> None:
        b, key, free = self.b, self.b.cast(offset, i32), self.b.constant(i32.min, i32)
        mixed = b.op("mul", b.cast(offset, u32), 0x9E3779B1)  # the golden ratio spreads strided addresses
        entry = b.cast(b.op("shr", mixed, 33 - _CACHE_ENTRIES.bit_length()), i64)

        def claim() -> list[Value]:
            exchange = Access(self.owners, update="compare_exchange", scope="cube")
            found = b.emit("atomic", [entry, free, key], [i32], exchange).result
            return [b.op("select", b.op("eq", found, free), key, found)]

        seen = b.load(Access(self.owners), entry)  # an owner never changes, so a stale look only costs a claim
        (owner,) = b.branch(b.op("eq", seen, free), claim, lambda: [seen])
        b.branch(
            b.op("eq", owner, key),
            lambda: _Table.update(self, entry, value),
            lambda: self.atomic(self.access, offset, value),
        )

    def end(self) -> None:
        b = self.b
        self.each_entry(lambda i: self.send(b.cast(b.load(Access(self.owners), i), i64), b.load(self.table, i)))


class _Defer(Rewriter):
    def __init__(self, program: Program, target: Target, updates: str) -> None:
        super().__init__()
        b, body, on_gpu = self.b, program.body, target.family != "cpu"
        self.gatherers: dict[Op, _Gatherer] = {}
        self.lasting: list[_Gatherer] = []  # which a CPU's thread keeps for the whole launch
        self.cube_count, self.range = program.cube_count, dict[str, Value]()
        taken = on_gpu * sum(buffer.nbytes + 16 for buffer in body.buffers("shared"))
        room = min(_SHARED_BYTES, target.max_shared - _MOST_REGISTERS * 256) - taken
        registers_left = min(_MOST_REGISTERS, (target.max_shared - taken) // 256)
        for buffer, ops in _deferrable(program, body).items():
            sizes = [size for size in (_SMALL_TABLE, _LARGE_TABLE)[: 1 + program.is_resident] if size <= room]
            cache_size = _CACHE_ENTRIES * (buffer.type.size + 4)
            if all(_is_fixed(op.args[0]) for op in ops) and len({op.args[0] for op in ops}) <= registers_left:
                registers = {op.args[0]: _Register(b, program, op) for op in ops}
                registers_left -= len(registers)  # each needs a word of shared memory for each plane
                self.gatherers |= {op: registers[op.args[0]] for op in ops}
            elif not body.looped().issuperset(ops):
                continue
            elif size := next((size for size in sizes if _fits(program, buffer, size)), 0):
                # On a CPU, updates of one entry wait for each other, so neighbouring ones go to separate tables.
                most = _FORWARDED_TABLES if target.forwards_integers and not buffer.type.is_float else _CPU_TABLES
                count = min(len(ops), most, room // size) if program.cube_size == 1 and not on_gpu else 1
                tables = [_Table(b, program, ops[0], size // buffer.type.size, on_gpu) for _ in range(count)]
                for table in tables[1:]:
                    table.access = tables[0].table
                is_inexact = buffer.type.is_float and ops[0].attr.update == "add"  # and so more accurate in parts
                self.lasting += tables * (not on_gpu and not is_inexact)
                self.gatherers |= zip(ops, itertools.cycle(tables))
                room -= count * size
            elif updates and _fits(program, buffer, _worth_copying(buffer, updates)):
                table = _Table(b, program, ops[0], _THREAD_TABLE // buffer.type.size, in_halves=False)
                self.gatherers |= dict.fromkeys(ops, table)
                self.lasting.append(table)
            elif program.is_resident and buffer.size and cache_size <= room and _follows_data(program, body, ops):
                self.gatherers |= dict.fromkeys(ops, _Cache(b, program, ops[0], on_gpu))
                room -= cache_size

    def run(self, body: Block) -> Block:
        def work() -> None:
            brief = [each for each in dict.fromkeys(self.gatherers.values()) if each not in self.lasting]
            self._gather(brief, lambda: self.inline(body))

        self._gather(self.lasting, lambda: self._each_range(work)) if self.lasting else work()
        return self.b.block

    def _each_range(self, work: Callable[[], Any]) -> None:
        b = self.b
        first, last = (b.position(f"task.{end}", i64.max) for end in ("first", "last"))

        def step(start: Value) -> list[Value]:
            stop = b.op("saturating_add", start, b.op("sub", last, first))
            self.range = {
                name: b.op("max", b.op("min", end, self.cube_count), 0)
                for name, end in (("task.first", start), ("task.last", stop))
            }
            work()
            return b.emit("claim", [], [i64]).results

        b.loop([first], lambda start: b.op("lt", start, self.cube_count), step)

    def _gather(self, gatherers: list[_Gatherer], work: Callable[[], Any]) -> None:
        syncs = any(isinstance(gatherer, _Table) for gatherer in gatherers)
        for gatherer in gatherers:
            gatherer.begin()
        if syncs:
            self.b.emit("sync", [])
        work()
        if syncs:
            self.b.emit("sync", [])
        for gatherer in reversed(gatherers):
            gatherer.end()

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op.code == "position" and op.attr in self.range:
            return [self.range[op.attr]]
        if op not in self.gatherers:
            return super().rewrite(op, args)
        self.gatherers[op].update(*args)
        return []


def defer_updates(program: Program, target: Target, updates: str) -> None:
    rewriter = _Defer(program, target, updates)
    if rewriter.gatherers:
        program.body = prune(rewriter.run(program.body))
