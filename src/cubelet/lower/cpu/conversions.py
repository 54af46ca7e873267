"""Shorter conversions to narrow floats, where a value's origin shows that some of the work cannot matter.

A CPU converts these with integer instructions, and it is those that limit a kernel, not memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...ir.builder import Builder
from ...ir.nodes import Access, Buffer, Constant, Op, Value
from ...ir.program import Program
from ...ir.rewrite import Rewriter, prune
from ...ir.types import DType, bf16, f8e4m3, f8e5m2, f8e8m0, f32, i8, i16, i64, u8, u16, u32
from ...targets import Target
from ...targets.cpu import shuffles_bytes
from ..optional import optional

_ARITHMETIC = ("add", "sub", "mul", "div")
_TABULATED = ("cast", "mul", "neg", "abs")  # which fold to just what they compute
_WIDEST_CODE = 6  # bits, of a table's index
_MODEST_POWER = 64


class _Precision(NamedTuple):
    """Of an `f32` that, if it is a NaN, has only zeros in its low half."""

    digits: int
    lowest: int  # it is a multiple of 2 to this power

    @classmethod
    def of(cls, type: DType) -> _Precision:
        return cls(type.digits, 2 - type.bias - type.digits - (type is f8e8m0))

    def times(self, other: _Precision) -> _Precision:
        return _Precision(self.digits + other.digits - (1 in (self.digits, other.digits)), self.lowest + other.lowest)

    @property
    def fits_bf16(self) -> bool:
        return self.digits <= bf16.digits and self.lowest >= _Precision.of(bf16).lowest


def _constant_precision(value: float) -> _Precision | None:
    if not value or not math.isfinite(value):
        return None
    top, bottom = abs(value).as_integer_ratio()
    zeros = (top & -top).bit_length() - 1
    return _Precision(top.bit_length() - zeros, zeros + 1 - bottom.bit_length())


def _bf16_from(b: Builder, x: Value, is_exact: bool) -> Value:
    """For an `f32` that has a `_Precision`, so that rounding leaves a NaN as it is."""
    bits = b.bitcast(x, u32)
    if not is_exact:
        bits = b.op("add", b.op("add", bits, 0x7FFF), b.op("and", b.op("shr", bits, 16), 1))
    return b.bitcast(b.cast(b.op("shr", bits, 16), u16), bf16)


def _unscaled(x: Value) -> tuple[Value, int]:
    """The narrowest value that gives `x` when multiplied by 2 to some power, and that power."""
    power = 0
    if (product := x.source("mul")) and x.type in (bf16, f32) and isinstance(scale := product.args[1], Constant):
        fraction, exponent = math.frexp(scale.value)
        if fraction == 0.5 and abs(exponent) < _MODEST_POWER:
            x, power = product.args[0], exponent - 1
    if x.type is f32 and (widened := x.source("cast")):
        x = widened.args[0]
    return x, power


def _bf16_from_e4m3(b: Builder, x: Value, power: int) -> Value:
    """In lanes of 16 bits."""
    moved = b.cast(b.op("shl", b.cast(b.cast(b.bitcast(x, u8), i8), i16), 4), u16)  # the sign extends to the top
    size, bias = b.op("and", moved, 0x7F0), bf16.bias - f8e4m3.bias + power << 7
    bits = b.op("add", size, bias)
    for k in range(f8e4m3.digits - 1):  # each halving below the normals makes the steps twice as long
        bits = b.op("sub", bits, b.op("saturating_sub", bias + (1 - k << 7), bits))
    bits = b.op("select", b.op("eq", size, 0), 0, b.op("select", b.op("eq", size, 0x7F0), 0x7FC0, bits))
    return b.bitcast(b.op("or", bits, b.op("and", moved, 0x8000)), bf16)


def _small_from_bf16(b: Builder, x: Value, power: int, type: DType) -> Value:
    """In lanes of 16 bits, which hold the result's code with 8 more bits below it."""
    bits, sign = b.bitcast(x, u16), 1 << type.width - 1
    size = b.op("and", bits, 0x7FFF)
    limit, quarter = (bf16.to_bits(n / 2.0**power) for n in (type.max, 2.0 ** (_Precision.of(type).lowest - 2)))
    # That is right up to the least subnormal. Each doubling from there to the normals makes the steps twice as long.
    code = b.op("saturating_sub", b.op("min", size, limit), quarter)
    for k in range(type.digits):
        code = b.op("add", code, b.op("saturating_sub", code, 256 << k))
    code = b.op("add", b.op("add", code, 0x7F), b.op("and", b.op("shr", code, 8), 1))
    code = b.op("shr", b.op("or", code, b.op("shr", b.op("and", bits, 0x8000), 8 - type.width)), 8)
    is_nan = b.op("lt", 0x7F80, b.cast(size, i16))
    return b.bitcast(b.cast(b.op("select", is_nan, 0x7F if type.width == 8 else sign, code), u8), type)


class _Shorten(Rewriter):
    def __init__(self, features: frozenset[str], lanes: int) -> None:
        super().__init__()
        self.has_tables = shuffles_bytes(features, lanes)
        self.keeps_signalling = "f16c" not in features  # NaNs of `f8e5m2`, which only the general conversion quiets
        self.precisions: dict[Value, _Precision] = {}
        self.outcomes: dict[Value, tuple[Value, list[Value]]] = {}  # a code that decides a value, and each constant
        self.tables: dict[tuple[DType, bytes], Access] = {}

    def _precision(self, x: Value) -> _Precision | None:
        if x.type is bf16 or x.type.is_small:
            return None if x.type is f8e5m2 and self.keeps_signalling else _Precision.of(x.type)
        return _constant_precision(x.value) if isinstance(x, Constant) and x.type is f32 else self.precisions.get(x)

    def _follow_precision(self, op: Op) -> None:
        """Arithmetic passes on one of its NaNs, or makes one with no payload."""
        known = [found for arg in op.args if (found := self._precision(arg))]
        if len(known) == len(op.args) and op.result.type is f32:
            if op.code == "cast":
                self.precisions[op.result] = known[0]
            elif op.code in (*_ARITHMETIC, "fma"):
                self.precisions[op.result] = known[0].times(known[1]) if op.code == "mul" else _Precision.of(f32)

    def _follow_outcomes(self, op: Op) -> None:
        x, *others = op.args
        if op.code not in _TABULATED or not op.result.type.is_float or not all(isinstance(y, Constant) for y in others):
            return
        if x not in self.outcomes and x.type.is_small and x.type.width <= _WIDEST_CODE:
            self.outcomes[x] = x, [Constant(x.type, x.type.from_bits(k)) for k in range(1 << x.type.width)]
        if x in self.outcomes:
            code, inputs = self.outcomes[x]
            self.outcomes[op.result] = code, [self.b.op(op.code, y, *others, type=op.result.type) for y in inputs]

    def _looked_up(self, x: Value) -> Value | None:
        """What a 4- or 6-bit float alone decides comes from a table, unless that has NaNs, whose bits are unknown."""
        b, type, (code, outcomes) = self.b, x.type, self.outcomes[x]
        values = [y.value for y in outcomes if isinstance(y, Constant) and y.value == y.value]
        if type.size > 2 or len(values) < len(outcomes):
            return None
        data = b"".join(type.to_bits(y).to_bytes(type.size, "little") for y in values)
        if (type, data) not in self.tables:
            self.tables[type, data] = Access(table := Buffer("table", "constant", type, len(values)))
            table.data = data
        return b.load(self.tables[type, data], b.cast(b.op("and", b.bitcast(self[code], u8), len(values) - 1), i64))

    def _shortened(self, op: Op, args: list[Value]) -> Value | None:
        b, type = self.b, op.result.type
        if op.result in self.outcomes and (found := self._looked_up(op.result)):
            return found
        if type is bf16 and op.code in _ARITHMETIC:
            return _bf16_from(b, b.op(op.code, *(b.cast(arg, f32) for arg in args)), is_exact=False)
        if op.code != "cast":
            return None
        origin, power = _unscaled(op.args[0])
        if origin.type is bf16 and type.is_small and type is not f8e8m0:
            return _small_from_bf16(b, self[origin], power, type)
        if origin.type is f8e4m3 and type is bf16:
            return _bf16_from_e4m3(b, self[origin], power)
        if type is bf16 and (precision := self._precision(op.args[0])):
            return _bf16_from(b, b.cast(args[0], f32), precision.fits_bf16)
        return None

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op.is_pure:
            self._follow_precision(op)
            if self.has_tables:
                self._follow_outcomes(op)
            if result := self._shortened(op, args):
                return [result]
        return super().rewrite(op, args)


@optional
def shorten_conversions(program: Program, target: Target) -> None:
    if any(x.type is bf16 or x.type.is_small for x in program.body.operands()):
        program.body = prune(_Shorten(target.features, program.lanes).run(program.body))
