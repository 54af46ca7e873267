"""Loads, stores and atomics on types that the target does not access directly."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.nodes import TRUE, Access, Block, Buffer, Op, Value
from ...ir.types import DType, boolean, u8, u32, u64, unsigned
from ..atomics.halves import IN_HALVES
from ..chip import Chip, unsupported
from .expander import Expander, Replacement


def _has_atomic(b: Expander | Chip, update: str, type: DType, access: Access) -> bool:
    """An instruction that a dialect lists for only one space is not trusted beyond the device."""
    is_near = access.scope != "system" or access.buffer.space == "shared"
    return b.has("atomic", update, type) or (is_near and b.has("atomic", update, type, access.buffer.space))


def access(b: Expander, op: Op, results: Sequence[DType]) -> Replacement:
    offset, *values = op.args
    type, update, buffer = results[0] if results else values[0].type, op.attr.update, op.attr.buffer
    if op.code == "load" and type is boolean:
        return [b.cast(b.load(op.attr, offset, u8), boolean)]
    if type is boolean or (type.is_float and update in ("load", "store", "swap", "compare_exchange")):
        bits, convert = (u8, b.cast) if type is boolean else (unsigned(type.bits), b.bitcast)
        plain = b.emit(op.code, [offset, *(convert(x, bits) for x in values)], [bits] * len(results), op.attr)
        return [convert(result, type) for result in plain.results]
    if op.code != "atomic" or _has_atomic(b, update, type, op.attr):
        return None
    if not results and b.has("atomic", update, type, "x1", buffer.space):
        return None
    if type.kind == "i" and update not in ("min", "max"):
        bits = unsigned(type.bits)
        plain = b.emit("atomic", [offset, *(b.cast(x, bits) for x in values)], [bits] * len(results), op.attr)
        return [b.cast(result, type) for result in plain.results]
    whole = _has_atomic(b, "compare_exchange", unsigned(type.bits), op.attr)
    if not whole and type.bits == 64:
        fix = "use a 32-bit type, or update the array only by one of add, and_, or_ and xor, and ignore the result"
        raise unsupported(b.target, "atomics64", f"this atomic on 64-bit elements of `{buffer.name}`", fix, b.span)
    return [_by_exchange(b, op.attr, op.args, type, whole)][: len(results)]


def without_results(body: Block, chip: Chip) -> set[Op]:
    """The 64-bit atomics that the chip lacks, but has with no result, or that nobody could tell from two of 32 bits."""
    if "atomics64" in chip.target.features:
        return set()
    found: dict[Buffer, list[Op]] = {}
    for op in body.walk():
        if op.code == "atomic" and op.moved.bits == 64 and not _has_atomic(chip, op.attr.update, u64, op.attr):
            found.setdefault(op.attr.buffer, []).append(op)
    used = set(body.operands())
    return {
        op
        for ops in found.values()
        if all(op.attr.update == ops[0].attr.update and used.isdisjoint(op.results) for op in ops)
        for op in ops
        if op.attr.update in IN_HALVES or chip.has("atomic", op.attr.update, op.moved, "x1", op.attr.buffer.space)
    }


def sync_any(b: Expander, flag: Value) -> Value:
    """Through a word of shared memory, which every unit clears, since any one of them may have had a fault."""
    word = Buffer("anyone", "shared", u32, 1)

    def put(n: int) -> None:
        b.emit("atomic", [b.constant(0), b.constant(n, u32)], attr=Access(word, update="store", scope="cube"))

    b.emit("sync", [])
    put(0)
    b.emit("sync", [])
    b.branch(flag, lambda: put(1))
    b.emit("sync", [])
    return b.op("ne", b.load(Access(word), 0), 0)


def _by_exchange(b: Expander, access: Access, args: list[Value], type: DType, whole: bool) -> Value:
    """An atomic as a loop of compare-exchange, on the word around the element unless that is a `whole` one."""
    bits, offset = unsigned(type.bits), args[0]
    word, scale, shift = bits, access.scale, b.value(0, bits)
    if not whole:
        byte, name = b.op("mul", offset, scale), access.buffer.argument
        skew = b.program.assumptions.derive(f"{access.buffer.name}_skew", f"{name}_pointer & 3", (0, 3)) if name else 0
        inner = b.op("and", b.op("add", byte, skew), 3)
        word, scale, offset, shift = u32, 1, b.op("sub", byte, inner), b.cast(b.op("mul", inner, 8), u32)

    def element(seen: Value) -> Value:
        return b.bitcast(b.cast(b.op("shr", seen, shift), bits), type)

    def attempt(seen: Value, _: Value) -> list[Value]:
        old = element(seen)
        if access.update == "compare_exchange":
            new = b.op("select", b.op("eq", old, args[1]), args[2], old)
        else:
            new = args[1] if access.update in ("swap", "store") else b.op(access.update, old, args[1])
        change = b.cast(b.op("xor", b.bitcast(old, bits), b.bitcast(new, bits)), word)
        exchange = access.changed(scale=scale, update="compare_exchange")
        needed = b.op("ne", change, 0) if access.order == "relaxed" else TRUE
        wanted = b.op("xor", seen, b.op("shl", change, shift))
        (found,) = b.branch(
            needed, lambda: b.emit("atomic", [offset, seen, wanted], [word], exchange).results, lambda: [seen]
        )
        return [found, b.op("ne", found, seen)]

    only_loads = access.update == "load"
    load = access.changed(scale=scale, update="load", order=access.order if only_loads else "relaxed")
    first = b.emit("atomic", [offset], [word], load).result
    return element(first if only_loads else b.loop([first, TRUE], lambda _, again: again, attempt)[0])
