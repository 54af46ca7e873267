"""Reductions, scans, votes and shuffles among the lanes of a plane."""

from __future__ import annotations

import functools
from typing import Any

from ..ir.nodes import TRUE
from ..ir.ops import identity
from ..ir.types import boolean, u64
from ..lang.positions import plane
from . import operators
from .context import Context
from .intrinsics import collective, position
from .numbers import Kind, as_index, cast, integer, kind_of, lift, number, widened
from .registry import ELEMENTWISE


def _across(op: str, code: str, ctx: Context, value: Any) -> Any:
    x = lift(ctx, value)
    kind = kind_of(ctx, x)
    if code in ("add", "mul") or kind.type.is_float:
        kind = widened(kind)
    elif kind.type is boolean:
        return (_all if code == "min" else _any)(ctx, x)
    return number(ctx, ctx.b.emit(op, [cast(ctx, x, kind.type)], [kind.type], code).result, kind.weak)


def _exclusive(code: str, ctx: Context, value: Any) -> Any:
    """The inclusive result of the next lower lane that is present."""
    b, inclusive = ctx.b, _across("scan", code, ctx, value)
    lane = b.cast(position(ctx, "plane.lane"), u64)
    lower = b.op("and", _ballot(ctx, True).value, b.op("sub", b.op("shl", 1, lane), 1))
    source = b.op("sub", 63, b.cast(b.op("leading_zeros", lower), lane.type))
    moved = _shuffle(ctx, inclusive, integer(ctx, source)).value
    nothing = abs(identity(code, moved.type))
    return number(ctx, b.op("select", b.op("ne", lower, 0), moved, nothing), inclusive.kind.weak)


for _name, _code in {"sum": "add", "prod": "mul", "min": "min", "max": "max"}.items():
    collective(getattr(plane, _name))(functools.partial(_across, "reduce", _code))
    if hasattr(plane, f"inclusive_{_name}"):
        collective(getattr(plane, f"inclusive_{_name}"))(functools.partial(_across, "scan", _code))
        collective(getattr(plane, f"exclusive_{_name}"))(functools.partial(_exclusive, _code))


@collective(plane.ballot)
def _ballot(ctx: Context, flag: Any) -> Any:
    return number(ctx, ctx.b.emit("ballot", [cast(ctx, operators.truth(ctx, flag), boolean)], [u64]).result)


@collective(plane.any)
def _any(ctx: Context, flag: Any) -> Any:
    return number(ctx, ctx.b.op("ne", _ballot(ctx, flag).value, 0))


@collective(plane.all)
def _all(ctx: Context, flag: Any) -> Any:
    failing = number(ctx, ctx.b.op("not", cast(ctx, operators.truth(ctx, flag), boolean)))
    return number(ctx, ctx.b.op("eq", _ballot(ctx, failing).value, 0))


@collective(plane.elect)
def _elect(ctx: Context) -> Any:
    if "elect" in ctx.target.features:  # so that the chip's compiler knows that one lane goes on
        return number(ctx, ctx.b.emit("elect", [], [boolean]).result)
    lowest = ctx.b.op("trailing_zeros", ctx.b.emit("ballot", [TRUE], [u64]).result)
    return number(ctx, ctx.b.op("eq", as_index(ctx, integer(ctx, lowest)), position(ctx, "plane.lane")))


@collective(plane.broadcast)
@collective(plane.shuffle)
def _shuffle(ctx: Context, value: Any, lane: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_shuffle(ctx, part, lane) for part in value])
    x = lift(ctx, value)
    kind: Kind = kind_of(ctx, x)
    moved = ctx.b.emit("shuffle", [cast(ctx, x, kind.type), as_index(ctx, lane, "a lane")], [kind.type]).result
    return number(ctx, moved, kind.weak)


def _relative(code: str, ctx: Context, value: Any, by: Any) -> Any:
    return _shuffle(ctx, value, integer(ctx, ctx.b.op(code, position(ctx, "plane.lane"), as_index(ctx, by, "a lane"))))


collective(plane.shuffle_xor)(lambda ctx, value, mask: _relative("xor", ctx, value, mask))
collective(plane.shuffle_up)(functools.partial(_relative, "sub"))
collective(plane.shuffle_down)(functools.partial(_relative, "add"))
ELEMENTWISE.update(id(getattr(plane, name)) for name, member in vars(type(plane)).items() if callable(member))
