"""Float arithmetic and functions."""

from __future__ import annotations

import math

from ...ir.nodes import Constant, Op, Value
from ...ir.ops import AS_WRITTEN
from ...ir.types import DType, f16, f32, u16, u32
from ..polyfills import numbers
from .expander import Expander, Polyfill, Replacement

_EXTREMES: dict[str, Polyfill] = {"min": numbers.minimum, "max": numbers.maximum}


def compute(b: Expander, op: Op, result: DType) -> Replacement:
    code, args, type = op.code, op.args, op.args[0].type
    if b.has(code, type):
        return None
    if type.bits == 16 and code == "copysign":  # a conversion need not keep a NaN's sign
        size, sign = (b.bitcast(arg, u16) for arg in args)
        return [b.bitcast(b.op("or", b.op("and", size, 0x7FFF), b.op("and", sign, 0x8000)), type)]
    if type.is_small and code in ("min", "max", "fmin", "fmax"):  # converting back would saturate an infinity
        chosen, first = _widened(b, code, args), b.cast(args[0], f32)
        both_nan = b.op("and", b.op("ne", chosen, chosen), b.op("ne", first, first))
        return [b.op("select", b.op("or", b.op("eq", b.bitcast(chosen, u32), b.bitcast(first, u32)), both_nan), *args)]
    if type.is_narrow:
        return [b.cast(_widened(b, code, args), result)]
    if code in ("floordiv", "mod"):
        return [b.use(numbers.float_divmod, args)[code == "mod"]]
    if code == "div" and isinstance(args[1], Constant):
        return _divide(b, args[0], args[1], roughly=b.program.fast_math and op.attr != AS_WRITTEN)
    if code == "rsqrt":
        return [b.op("div", 1, b.op("sqrt", args[0]))]
    from ..polyfills import elementary  # which few kernels on a GPU need

    polyfill = _EXTREMES.get(code) or elementary.FUNCTIONS.get(code)
    return None if polyfill is None or polyfill in b.within else b.use(polyfill, args)


def _widened(b: Expander, code: str, args: list[Value]) -> Value:
    """Rounding an `f32` result again is exact for + - * / and sqrt, since it has over twice a half's digits."""
    wide = [b.cast(arg, f32) for arg in args]
    return b.use(numbers.odd_fma, wide)[0] if code == "fma" else b.op(code, *wide)


def _divide(b: Expander, x: Value, divisor: Constant, roughly: bool) -> Replacement:
    if not 2.0**-40 < abs(divisor.value) < 2.0**40:
        return None
    inverse = b.constant(1 / divisor.value, x.type)
    if roughly or abs(math.frexp(divisor.value)[0]) == 0.5:
        return [b.op("mul", x, inverse)]
    origin = x.source("cast")  # what was an `f16` or an integer is far from overflow and underflow
    if not b.on_cpu and origin and (origin.args[0].type is f16 or not origin.args[0].type.is_float):
        return b.use(numbers.divide_by_constant, [x, divisor, inverse])
    return None
