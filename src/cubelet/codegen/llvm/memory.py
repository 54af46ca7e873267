"""Loads, stores and atomics, each in the fastest form that its stride and mask allow."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ...ir.nodes import Access, Buffer, Op, Value
from ...ir.program import Program
from ...ir.types import i64
from ...lower.cpu.lookups import is_look_up
from ...lower.cpu.runs import is_loaded_whole, step_of
from ...targets.cpu import LINE, has_masked_moves
from .function import Function, Typed, scalar_type
from .tables import is_small_table, look_up, look_up_bytes
from .transposes import fills_blocks, is_one_instruction, read_far_members, read_members, to_pieces

PADDING = 512  # bytes around a cube's own arrays, so that a vector with one lane inside can be read and written whole
_AHEAD = 2048  # bytes, for a prefetch
_ORDERS = {
    "relaxed": "monotonic",
    "acquire": "acquire",
    "release": "release",
    "acq_rel": "acq_rel",
    "seq_cst": "seq_cst",
}
_UNALIGNED = Typed("i32", "1")


class Memory:
    def __init__(self, f: Function, bases: dict[Buffer, Typed], program: Program) -> None:
        self.f = f
        self.bases = bases
        self.program = program

    def _address(self, access: Access, offset: Typed) -> Typed:
        type = self.f.reshaped(offset.type, "ptr")
        return self.f.emit(type, f"getelementptr i{8 * access.scale}, {self.bases[access.buffer]}, {offset}")

    def _read_ahead(self, op: Op, address: Typed, step: int = 1) -> None:
        """Ask for the lines that a later vector will need. One for a store is not wanted again."""
        f = self.f
        if op.attr in self.program.prefetched:
            for ahead in range(_AHEAD, _AHEAD + f.lanes * step * op.moved.size, LINE):
                self.prefetch(f.after(address, "i8", ahead), locality=2 * (op.code == "load"))

    def first_address(self, op: Op) -> Typed:
        """Lane 0's, which is all that a prefetch needs."""
        return self._address(op.attr, self.f.lane(op.args[0], Typed("i64", "0")))

    def prefetch(self, address: Typed, locality: int) -> None:
        how = [Typed("i32", str(n)) for n in (0, locality, 1)]
        self.f.call("void", "llvm.prefetch", address, *how, overloads=["ptr"])

    def _whole_or(self, whole: Callable[[], list[Typed]], partial: Callable[[], list[Typed]]) -> list[Typed]:
        f = self.f
        return f.either(f.binary("icmp eq", f.mask.bits, -1), whole, partial, likely=True) if f.mask else whole()

    def _lanes(self) -> Typed:
        """The mask, for an instruction that takes one."""
        f, type = self.f, self.f.vector_type("i1")
        if not f.mask:
            return f.every_lane
        return f.emit(type, f"bitcast {f.mask.bits} to {type}") if "avx512f" in f.features else f.mask.vector

    def _has_quick_masked_stores(self, size: int) -> bool:
        """AMD's chips, which alone have SSE4a, run those of AVX2 as microcode."""
        features = self.f.features
        return has_masked_moves(features, size) and ("avx512bw" in features or "sse4a" not in features)

    def load(self, op: Op) -> list[Typed]:
        f, (offset,), size = self.f, op.args, op.moved.size
        element, step = scalar_type(op.moved), step_of(op, f.variance)
        type = f.vector_type(element)
        if step == 0:
            return [f.read(element, self._address(op.attr, f.scalar(offset)))]
        if step != 1:
            is_run = len(op.results) > 1 or is_loaded_whole(step, 1, size)
            if is_run:
                return self._load_runs(op, step)
            if is_look_up(op, self.program):
                return [look_up_bytes(f, self.bases[op.attr.buffer], op)]
            return [look_up(f, op) if is_small_table(f, op) else self._gather(op, type)]
        first = self._address(op.attr, f.scalar(offset))
        self._read_ahead(op, first)

        def whole() -> list[Typed]:
            return [f.read(type, first)]

        def partial() -> list[Typed]:
            if has_masked_moves(f.features, size):
                nothing = Typed(type, "zeroinitializer")
                return [
                    f.call(type, "llvm.masked.load", first, _UNALIGNED, self._lanes(), nothing, overloads=[type, "ptr"])
                ]
            return [f.each_lane([offset], lambda at: f.read(element, self._address(op.attr, at)), element)]

        return whole() if op.attr.buffer.space == "shared" else self._whole_or(whole, partial)

    def _each_run(self, op: Op, array: Typed, step: int, copy: Callable[[Typed, Typed], None]) -> None:
        """Call `copy` with the address of each active lane's run, and that of its place in an array."""
        f, lane = self.f, Value(i64)
        f.values[lane], f.variance.strides[lane] = Typed("i64", "0"), step

        def one(offset: Typed, place: Typed) -> None:
            cell = f.emit("ptr", f"getelementptr {scalar_type(op.moved)}, {array}, {place}")
            copy(self._address(op.attr, offset), cell)

        f.each_lane([op.args[0], lane], one)

    def _load_runs(self, op: Op, step: int | None) -> list[Typed]:
        """Runs that cannot be read where they are, as whole vectors, are first copied into an array."""
        f, count, size, element = self.f, len(op.results), op.moved.size, scalar_type(op.moved)
        is_whole = is_loaded_whole(step, count, size)
        if step and not is_whole and not f.mask and fills_blocks(f, count, size):
            return read_far_members(f, self._address(op.attr, f.scalar(op.args[0])), op.moved, step, count)
        step = step if step and is_whole else count
        low, length = min(0, step * (f.lanes - 1)), abs(step) * (f.lanes - 1) + count

        def in_place() -> list[Typed]:
            first = self._address(op.attr, f.scalar(op.args[0]))
            self._read_ahead(op, first, step)
            return [f.after(first, element, low)]

        def copied() -> list[Typed]:
            array, run = f.slot(f"[{length} x {element}]"), f"<{count} x {element}>"
            if f.mask:
                f.clear(array, length * size)
            first = f.after(array, element, -low)
            self._each_run(op, first, step, lambda address, cell: f.write(f.read(run, address), cell))
            return [array]

        (source,) = self._whole_or(in_place, copied) if is_whole else copied()
        members = read_members(f, source, op.moved, abs(step), count)
        return members if step > 0 else [f.permute(x, range(f.lanes)[::-1]) for x in members]

    def _gather(self, op: Op, type: str) -> Typed:
        """An inactive lane reads what an active one does, which needs no branches."""
        f, offsets = self.f, self.f.vector(op.args[0])
        if f.mask:
            offsets = f.select(f.mask.vector, offsets, f.splat(f.lane(op.args[0], f.first_lane(f.mask.bits))))
        return f.gather(type, self._address(op.attr, offsets))

    def _write_whole(self, op: Op, pieces: list[Typed], first: Typed) -> list[Typed]:
        f = self.f

        def write(how: str) -> list[Typed]:
            for k, piece in enumerate(pieces):
                f.do(f"store {piece}, {f.after(first, scalar_type(op.moved), k * f.lanes)}, {how}")
            return []

        if op.attr.buffer not in self.program.streamed or is_one_instruction(f, len(op.args) - 1):
            return write("align 1")
        is_aligned = f.binary("icmp eq", f.binary("and", f.convert("ptrtoint", first, "i64"), 15), 0)
        return f.either(is_aligned, lambda: write("align 16, !nontemporal !1"), lambda: write("align 1"))

    def _store_runs(self, op: Op, step: int | None) -> None:
        """Nothing may be written between the runs, so unless they all touch, they are copied from an array."""
        f, members, element = self.f, [self.f.vector(value) for value in op.args[1:]], scalar_type(op.moved)
        count = len(members)
        is_whole = step in (count, -count)
        step = step if step and is_whole else count
        low, array = min(0, step * (f.lanes - 1)), f.slot(f"[{count * f.lanes} x {element}]")

        def in_place() -> list[Typed]:
            first = self._address(op.attr, f.scalar(op.args[0]))
            self._read_ahead(op, first, step)
            return [f.after(first, element, low)]

        def copy() -> list[Typed]:
            run, first = f"<{count} x {element}>", f.after(array, element, -low)
            self._each_run(op, first, step, lambda address, cell: f.write(f.read(run, cell), address))
            return []

        (start,) = self._whole_or(in_place, lambda: [array]) if is_whole else [array]
        members = members if step > 0 else [f.permute(x, range(f.lanes)[::-1]) for x in members]
        self._write_whole(op, to_pieces(f, members, op.moved.size), start)
        self._whole_or(list, copy) if is_whole else copy()

    def store(self, op: Op) -> None:
        f, (offset, value, *others) = self.f, op.args
        step = step_of(op, f.variance)

        def one_by_one() -> list[Typed]:
            f.each_lane(op.args, lambda at, x: f.write(x, self._address(op.attr, at)))
            return []

        if others or step == -1:
            self._store_runs(op, step)
            return
        if step == 0:
            lane = f.first_lane(f.mask.bits) if f.mask and f.variance.varies(value) else Typed("i64", "0")
            f.write(f.lane(value, lane), self._address(op.attr, f.scalar(offset)))
            return
        if step != 1:
            one_by_one()
            return
        first, values = self._address(op.attr, f.scalar(offset)), f.vector(value)
        self._read_ahead(op, first)

        def masked() -> list[Typed]:
            if not has_masked_moves(f.features, value.type.size):
                return one_by_one()
            args = values, first, _UNALIGNED, self._lanes()
            f.call("void", "llvm.masked.store", *args, overloads=[values.type, "ptr"])
            return []

        def partial() -> list[Typed]:
            assert f.mask
            if op.attr.buffer.space == "shared":
                f.write(f.select(self._lanes(), values, f.read(values.type, first)), first)
                return []
            if self._has_quick_masked_stores(value.type.size) or f.loops < 2:  # one edge is not worth more code
                return masked()
            gaps = f.binary("and", f.mask.bits, past := f.binary("add", f.mask.bits, 1))
            return f.either(f.binary("icmp eq", gaps, 0), lambda: self._write_start(values, first, past), masked)

        self._whole_or(lambda: self._write_whole(op, [values], first), partial)

    def _write_start(self, values: Typed, first: Typed, past: Typed) -> list[Typed]:
        """The lanes before the one whose bit is `past`, with a piece for each bit of their count."""
        f, count = self.f, self.f.first_lane(past)

        def write(low: Typed, high: Typed, address: Typed) -> list[Typed]:
            f.write(low, address)
            return [high, f.after(address, low.type, 1)]

        for size in (f.lanes >> k for k in range(1, f.lanes.bit_length())):
            types = f"<{size} x {f.element(values.type)}>", values.type
            starts = Typed("i64", "0"), Typed("i64", str(size))
            low, high = (f.call(types[0], "llvm.vector.extract", values, at, overloads=types) for at in starts)
            has_piece = f.binary("icmp ne", f.binary("and", count, size), 0)
            values, first = f.either(
                has_piece, functools.partial(write, low, high, first), functools.partial(list, (low, first))
            )
        return []

    def atomic(self, op: Op, wanted: bool) -> Typed | None:
        f = self.f
        update = self._private if op.attr.buffer.space == "shared" else self._public

        def one(offset: Typed, *values: Typed) -> Typed | None:
            return update(op, self._address(op.attr, offset), *values)

        if f.lanes == 1:
            return one(*map(f.scalar, op.args))
        return f.each_lane(op.args, one, scalar_type(op.result.type) if wanted else "")

    def _private(self, op: Op, address: Typed, *values: Typed) -> Typed | None:
        """One thread runs a whole cube, so its shared memory needs no atomic instructions."""
        f, update = self.f, op.attr.update
        old = f.read(scalar_type(op.result.type), address) if op.results else None
        if old and update == "compare_exchange":
            values = (f.select(f.binary("icmp eq", old, values[0]), values[1], old),)
        elif old and update in ("min", "max"):
            values = (f.intrinsic(("s" if op.result.type.kind == "i" else "u") + update, old, *values),)
        elif old and update not in ("load", "swap"):
            values = (f.binary("f" * op.result.type.is_float + update, old, *values),)
        if values:
            f.write(values[0], address)
        return old

    def _public(self, op: Op, address: Typed, *values: Typed) -> Typed | None:
        f, update, order, type = self.f, op.attr.update, _ORDERS[op.attr.order], op.moved
        element, align = scalar_type(type), f"align {type.size}"
        if update == "store":
            f.do(f"store atomic {values[0]}, {address} {order}, {align}")
            return None
        if update == "load":
            return f.emit(element, f"load atomic {element}, {address} {order}, {align}")
        if update == "compare_exchange":
            on_failure = {"release": "monotonic", "acq_rel": "acquire"}.get(order, order)
            pair = f.emit(
                f"{{{element}, i1}}", f"cmpxchg {address}, {values[0]}, {values[1]} {order} {on_failure}, {align}"
            )
            return f.emit(element, f"extractvalue {pair}, 0")
        prefix = "f" if type.is_float else "u" if type.kind == "u" and update in ("min", "max") else ""
        return f.emit(
            element,
            f"atomicrmw {'xchg' if update == 'swap' else prefix + update} {address}, {values[0]} {order}, {align}",
        )
