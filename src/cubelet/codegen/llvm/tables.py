"""Looks up a small table by shuffling bytes, which is several times quicker than a gather."""

from __future__ import annotations

from ...ir.nodes import Op
from ...lower.cpu.lookups import ENTRIES
from ...targets.cpu import BLOCK, shuffles_bytes
from .function import Function, Typed, scalar_type
from .transposes import joined, shuffle

_MOST_BYTES = 128
_MOST_ENTRIES = 64
_REGISTER = 64  # bytes, with AVX-512


def is_small_table(f: Function, load: Op) -> bool:
    table, size = load.attr.buffer, load.moved.size
    fits = 0 < len(table.data) <= min(_MOST_BYTES, _MOST_ENTRIES * size)
    return fits and load.attr.scale == size and load.moved.bits >= 8 and shuffles_bytes(f.features, f.lanes)


def _from_block(f: Function, entries: bytes, indices: Typed) -> Typed:
    """`entries[index % BLOCK]`, for indices below 128."""
    if "neon" in f.features:
        name, width, indices = "llvm.aarch64.neon.tbl1.v16i8", BLOCK, f.binary("and", indices, BLOCK - 1)
    elif "avx2" in f.features and f.lanes > BLOCK:
        name, width = "llvm.x86.avx2.pshuf.b", 2 * BLOCK
    else:
        name, width = "llvm.x86.ssse3.pshuf.b.128", BLOCK
    table = f.sequence("i8", entries.ljust(BLOCK, b"\0") * (width // BLOCK))
    parts = [shuffle(f, indices, indices, range(start, start + width)) for start in range(0, f.lanes, width)]
    return joined(f, [f.call(table.type, name, table, part) for part in parts])


def _bytes(f: Function, entries: bytes, indices: Typed) -> Typed:
    if len(entries) <= BLOCK:
        return _from_block(f, entries, indices)
    half = 1 << (len(entries) - 1).bit_length() - 1
    is_low = f.binary("icmp eq", f.binary("and", indices, half), 0)
    return f.select(is_low, _bytes(f, entries[:half], indices), _bytes(f, entries[half:], indices))


def look_up(f: Function, load: Op) -> Typed:
    """Each byte of the entries has a table of its own."""
    data, size, indices = load.attr.buffer.data, load.moved.size, f.resize(f.vector(load.args[0]), "i8")
    whole = joined(f, [_bytes(f, data[k::size], indices) for k in range(size)])
    mixed = shuffle(f, whole, whole, [k * f.lanes + lane for lane in range(f.lanes) for k in range(size)])
    return f.convert("bitcast", mixed, scalar_type(load.moved))


def look_up_bytes(f: Function, table: Typed, load: Op) -> Typed:
    """One instruction picks from two registers, by the low 7 bits of each index."""
    type, own = f"<{_REGISTER} x i8>", f.resize(f.vector(load.args[0]), "i8")
    indices = shuffle(f, own, own, [k % f.lanes for k in range(_REGISTER)])
    parts = [f.read(type, f.after(table, "i8", start)) for start in range(0, ENTRIES, _REGISTER)]
    low, high = (f.call(type, "llvm.x86.avx512.vpermi2var.qi.512", parts[k], indices, parts[k + 1]) for k in (0, 2))
    return f.select(f.binary("icmp slt", own, 0), *(f.permute(x, range(f.lanes)) for x in (high, low)))
