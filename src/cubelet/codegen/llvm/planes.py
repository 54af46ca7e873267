"""Operations across the lanes of a vector."""

from __future__ import annotations

from ...ir.nodes import Constant, Op, Value
from ...ir.ops import ROWS, identity
from .function import Function, Typed, literal, scalar_type


def ballot(f: Function, op: Op) -> Typed:
    return f.resize(f.where(op.args[0]).bits, "i64")


def reduce(f: Function, op: Op) -> Typed:
    type, code, values = op.result.type, op.attr, f.vector(op.args[0])
    nothing = literal(identity(code, type), type)
    if f.mask:
        values = f.select(f.mask.vector, values, f.splat(nothing))
    if code in ("min", "max"):
        code = f"f{code}imum" if type.is_float else ("s" if type.kind == "i" else "u") + code
    elif type.is_float:
        return f.call(
            nothing.type, f"llvm.vector.reduce.f{code}", nothing, values, overloads=[values.type], flags="reassoc "
        )
    return f.call(nothing.type, f"llvm.vector.reduce.{code}", values, overloads=[values.type])


def _in_lane(value: Value, lane: int, depth: int = 8) -> int | None:
    """A value in one lane, if it follows from the lane's number alone."""
    if isinstance(value, Constant):
        return value.value if value.type.is_int else None
    op = value.op
    if op is None or not depth or not value.type.is_int:
        return None
    if op.code == "position":
        return lane if op.attr == "plane.lane" else None
    if op.code not in (*ROWS, "cast"):
        return None
    args = [known for arg in op.args if (known := _in_lane(arg, lane, depth - 1)) is not None]
    if len(args) < len(op.args):
        return None
    return int(value.type.convert(args[0] if op.code == "cast" else ROWS[op.code].fold(value.type, *args)))


def shuffle(f: Function, op: Op) -> Typed:
    value, source = op.args
    if not f.variance.varies(op.result):
        return f.scalar(value)
    own, pattern = f.vector(value), [_in_lane(source, lane) for lane in range(f.lanes)]
    if None not in pattern:
        sources = [k if k is not None and 0 <= k < f.lanes else lane for lane, k in enumerate(pattern)]
        return (
            f.select(f.permute(f.mask.vector, sources), f.permute(own, sources), own)
            if f.mask
            else f.permute(own, sources)
        )
    wanted, word = f.shaped(source, f.variance.varies(source)), f"i{max(f.lanes, 32)}"
    present, lanes = f.binary("icmp ult", wanted, f.lanes), f.resize(f.binary("and", wanted, f.lanes - 1), word)
    if f.mask:
        bits = f.resize(f.mask.bits, word)
        present = f.binary(
            "and", present, f.resize(f.binary("lshr", f.splat(bits) if lanes.type[0] == "<" else bits, lanes), "i1")
        )
    element = "i8" if value.type.kind == "b" else scalar_type(value.type)
    stored = f.resize(own, element) if value.type.kind == "b" else own
    f.do(f"store {stored}, {(slot := f.slot(stored.type))}")
    addresses = f.emit(f.reshaped(lanes.type, "ptr"), f"getelementptr {element}, {slot}, {lanes}")
    if lanes.type[0] == "<":
        moved = f.gather(stored.type, addresses)
    else:
        moved = f.splat(f.emit(element, f"load {element}, {addresses}"))
    return f.select(present, f.resize(moved, "i1") if value.type.kind == "b" else moved, own)
