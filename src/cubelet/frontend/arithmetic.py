"""Python's operators on numbers, with one meaning at compile time and at run time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from ..ir.builder import holds
from ..ir.nodes import Value
from ..ir.ops import ROWS
from ..ir.types import boolean, f32, f64, i64, u64
from .context import Context
from .numbers import (
    BOOL,
    Kind,
    Number,
    Quotient,
    cast,
    is_number,
    is_wide,
    kind_of,
    known,
    lift,
    meet,
    number,
    promote,
    widened,
)

# Python's name for each binary operator, and the IR's.
BINARY = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "floordiv": "floordiv", "mod": "mod"}
BINARY |= {"pow": "pow", "and": "and", "or": "or", "xor": "xor", "lshift": "shl", "rshift": "shr"}
_BITWISE = frozenset({"and", "or", "xor"})
_ON_BITS = _BITWISE | {"shl", "shr"}
_KEEPING = _BITWISE | {"min", "max", "fmin", "fmax"}  # whose result has a small type that their operands share
_WRAPPING = _BITWISE | {"add", "sub", "mul"}  # whose low bits follow from those of their operands
_MAX_CONSTANT_BITS = 1 << 16


def binary(ctx: Context, code: str, a: Any, b: Any, exact: bool = False) -> Any:
    """`exact` is for an expression of literals, which stands for its value however large: `2**64 - 1`."""
    if type(a) is type(b) is int and code in _WRAPPING and a.bit_length() + b.bit_length() < 63:  # which cannot wrap
        return ROWS[code].fold(i64, a, b)
    a, b = lift(ctx, a), lift(ctx, b)
    floats = kind_of(ctx, a).type.is_float or kind_of(ctx, b).type.is_float
    if floats and code in _ON_BITS:
        raise ctx.error("bit operators need integers, not floats", "convert with `int(...)`, or use `cb.bitcast`")
    if not isinstance(a, Number) and not isinstance(b, Number):
        return _constant(ctx, code, a, b, exact)
    if code in ("shl", "shr"):
        return _shift(ctx, code, a, b)
    if code == "pow":
        return _power(ctx, a, b)
    if code == "div" and not floats:
        result = Number(ctx, ctx.b.op("div", cast(ctx, a, ctx.float), cast(ctx, b, ctx.float)), weak=True)
        result.quotient = a, b
        return result
    kind = promote(ctx, a, b, keep=code in _KEEPING)
    if code not in _WRAPPING and kind.type is i64:
        if any(isinstance(x, int) and not i64.min <= x <= i64.max for x in (a, b)):
            raise ctx.error("this constant does not fit in the 64 bits of an int", "compute with `cb.u64` or floats")
    if code in _BITWISE:
        left, right = cast(ctx, a, kind.type), cast(ctx, b, kind.type)
    else:
        left, right = meet(ctx, a, kind), meet(ctx, b, kind)
    if code in ("floordiv", "mod") and not floats:
        ctx.check(ctx.b.op("ne", right, 0), ZeroDivisionError, "integer division or modulo by zero")
    if code in ("fmin", "fmax") and not floats:
        code = code[1:]
    if code in ("min", "max") and kind == BOOL:
        code = "and" if code == "min" else "or"
    return number(ctx, ctx.b.pure(code, [left, right], kind.type, None), kind.weak)


def _constant(ctx: Context, code: str, a: Any, b: Any, exact: bool) -> Any:
    if isinstance(a, float) or isinstance(b, float) or (code == "pow" and b < 0):
        return float(ROWS[code].fold(f64, f64.convert(a), f64.convert(b)))
    if code == "div":
        result = Quotient(a / b if b and abs(a) >> 1023 < abs(b) else ROWS[code].fold(f64, *map(f64.convert, (a, b))))
        result.quotient = a, b
        return result
    if code in ("floordiv", "mod") and b == 0:
        raise ctx.fault(ZeroDivisionError, "integer division or modulo by zero")
    exact = exact or not (i64.min <= min(a, b) and max(a, b) <= u64.max)  # no run-time value is as large
    bits = {"shl": b, "pow": b * (a.bit_length() - 1), "mul": a.bit_length() + b.bit_length()}.get(code, 0)
    if exact and bits > _MAX_CONSTANT_BITS:
        raise ctx.error(f"this constant has more than {_MAX_CONSTANT_BITS} bits", "compute it with floats")
    if code in ("shl", "shr"):
        count = b if b >= 0 and (exact or b < 64) else max(64, a.bit_length())
        value = a >> count if code == "shr" else a << count if b >= 0 else 0
    elif code == "pow":
        value = a**b if exact else pow(a, b, 1 << 64)
    else:
        value = ROWS[code[1:] if code in ("fmin", "fmax") else code].fold(i64, a, b)
    if exact or isinstance(value, bool):
        return value
    stays_wide = is_wide(max(a, b)) and (is_wide(value) or code == "shl")
    return (u64 if stays_wide else i64).convert(value)


def _shift(ctx: Context, code: str, a: Any, count: Any) -> Any:
    kind, b = kind_of(ctx, a), ctx.b
    if is_wide(a):
        kind = Kind(u64)
    elif code == "shl" or kind == BOOL:
        kind = widened(kind)
    type = kind.type
    x = cast(ctx, a, type)
    n = cast(ctx, count, i64) if isinstance(count, Number) else b.constant(min(max(count, -1), 64))
    inside = b.op("below", n, type.bits)
    if code == "shr" and type.kind == "i":
        return number(ctx, b.op(code, x, b.cast(b.op("select", inside, n, type.bits - 1), type)), kind.weak)
    shifted = b.op(code, x, b.cast(b.op("and", n, type.bits - 1), type))
    return number(ctx, b.op("select", inside, shifted, 0), kind.weak)


def _power(ctx: Context, base: Any, exponent: Any) -> Any:
    b, kind, n = ctx.b, promote(ctx, base, exponent), known(exponent)
    # As in Python, a negative power is a float. At run time, that goes for one that is written so: `2 ** -k`.
    if not kind.type.is_float and (exponent.value.source("neg") if n is None else n < 0):
        kind = Kind(ctx.float, True)
    x = meet(ctx, base, kind)
    if kind.type.is_float:
        if n == 0.5:
            root = b.op("abs", b.op("sqrt", x))  # which is Python's for all but -inf
            return number(ctx, b.op("select", b.op("eq", x, -math.inf), b.constant(math.inf, x.type), root), kind.weak)
        if n == -1:
            return number(ctx, b.op("div", 1, x), kind.weak)
        if n not in (0, 1, 2) and (n not in (3, 4) or kind.type.bits < 32):
            return number(ctx, b.op("pow", x, meet(ctx, exponent, kind)), kind.weak)
    elif n is None:
        count = exponent.value if exponent.kind.type is u64 else cast(ctx, exponent, i64)
        fix = ": make the base a float"
        ctx.check(b.op("le", 0, count), ValueError, "an integer cannot be raised to the negative power ", count, fix)

        def square(result: Value, x: Value, n: Value) -> list[Value]:
            odd = b.op("ne", b.op("and", n, 1), 0)
            return [b.op("select", odd, b.op("mul", result, x), result), b.op("mul", x, x), b.op("shr", n, 1)]

        results = b.loop([b.constant(1, kind.type), x, count], lambda _, x, n: b.op("lt", 0, n), square)
        return number(ctx, results[0], kind.weak)
    result: Value = b.constant(1, kind.type)
    for bit in f"{int(n):b}":
        result = b.op("mul", result, result)
        result = b.op("mul", result, x) if bit == "1" else result
    return number(ctx, result, kind.weak)


def unary(ctx: Context, code: str, x: Any) -> Any:
    """`neg`, `pos`, `abs` or `invert`."""
    x = lift(ctx, x)
    kind = kind_of(ctx, x)
    if code == "invert":
        return negate(ctx, x) if kind == BOOL else binary(ctx, "xor", x, -1 if kind.weak else kind.type.convert(-1))
    if not isinstance(x, Number):
        value = getattr(operator, code)(x)
        return value if isinstance(x, float) or x != i64.min else x
    unchanged, kind = code == "pos" or (code == "abs" and kind.type.kind in "ub"), widened(kind)
    value = cast(ctx, x, kind.type)
    return number(ctx, value if unchanged else ctx.b.op(code, value), kind.weak)


def nonzero(ctx: Context, x: Any) -> Any:
    return number(ctx, cast(ctx, lift(ctx, x), boolean))


def negate(ctx: Context, flag: Any) -> Any:
    return number(ctx, ctx.b.op("not", flag.value)) if isinstance(flag, Number) else not flag


def compare(ctx: Context, code: str, a: Any, b: Any) -> Any:
    """`lt`, `le`, `gt`, `ge`, `eq` or `ne`, exact whatever the types."""
    a, b = lift(ctx, a), lift(ctx, b)
    if not isinstance(a, Number) and not isinstance(b, Number):
        return getattr(operator, code)(a, b)
    if code in ("gt", "ge"):
        code, a, b = "l" + code[1], b, a
    left, right = kind_of(ctx, a).type, kind_of(ctx, b).type
    if left.is_float and right.is_float:
        type = promote(ctx, a, b).type
        return number(ctx, ctx.b.op(code, cast(ctx, a, type), cast(ctx, b, type)))
    if left.is_float or right.is_float:
        return _compare_mixed(ctx, code, a, b, left.is_float)
    for constant, other in ((a, right), (b, left)):
        if isinstance(constant, int) and not other.min <= constant <= other.max:
            return getattr(operator, code)(*(x if isinstance(x, int) else 0 for x in (a, b)))
    type = u64 if left is u64 or right is u64 else i64
    result = ctx.b.op(code, cast(ctx, a, type), cast(ctx, b, type))
    for x, if_negative in ((a, code != "eq"), (b, code == "ne")):
        if type is u64 and isinstance(x, Number) and x.kind.type.kind == "i":
            result = ctx.b.op("select", ctx.b.op("lt", x.value, 0), if_negative, result)
    return number(ctx, result)


def _compare_mixed(ctx: Context, code: str, a: Any, b: Any, float_first: bool) -> Any:
    real, whole = (a, b) if float_first else (b, a)

    def ordered(code: str, real: Any, whole: Any) -> Any:
        return compare(ctx, code, real, whole) if float_first else compare(ctx, code, whole, real)

    if isinstance(real, float):  # the nearest integer on the proper side compares alike
        if not math.isfinite(real) or (code in ("eq", "ne") and not real.is_integer()):
            return ordered(code, real, 0)
        return ordered(code, math.floor(real) if (code == "lt") == float_first else math.ceil(real), whole)
    type = f64 if real.kind.type is f64 else f32
    real, rounded = Number(ctx, cast(ctx, real, type)), Number(ctx, cast(ctx, whole, type))
    plain = ordered(code, real, rounded)
    if known(rounded) == known(whole) if known(whole) is not None else holds(type, whole.kind.type):
        return plain
    # Rounding keeps order, so only a tie is in doubt, and then the float is a whole number.
    if isinstance(whole, int):
        tied = ordered(code, known(rounded), whole)
    else:
        wide = u64 if whole.kind.type is u64 else i64
        past = ctx.b.op("le", wide.max + 1, rounded.value)
        exact = ordered(code, Number(ctx, ctx.b.cast(rounded.value, wide)), whole)
        tied = number(ctx, ctx.b.op("select", past, ordered(code, 1, 0), cast(ctx, exact, boolean)))
    tie = ctx.b.op("eq", real.value, rounded.value)
    return number(ctx, ctx.b.op("select", tie, cast(ctx, tied, boolean), cast(ctx, plain, boolean)))


def to_int(ctx: Context, rounding: str, x: Any) -> Any:
    """An `int`, by `trunc`, `floor`, `ceil` or `rint`."""
    x = lift(ctx, x)
    if not kind_of(ctx, x).type.is_float:
        return int(x) if isinstance(x, int) else number(ctx, cast(ctx, x, i64), weak=True)
    b, quotient = ctx.b, getattr(x, "quotient", None) if rounding != "rint" else None
    if isinstance(x, float):
        if quotient and quotient[1]:
            whole, rest = divmod(quotient[0], quotient[1])
            return i64.convert(whole + (rest != 0 and (rounding == "ceil" or (rounding == "trunc" and whole < 0))))
        return i64.convert(float(ROWS[rounding].fold(f64, x)))
    rounded = b.cast(x.value if rounding == "trunc" else b.op(rounding, x.value), i64)
    return number(ctx, _round_quotient(ctx, rounding, quotient, rounded) if quotient else rounded, weak=True)


def _round_quotient(ctx: Context, rounding: str, quotient: tuple[Any, Any], inexact: Value) -> Value:
    """Divide as integers. The float's result, `inexact`, stands for division by zero and where no type holds both."""
    b = ctx.b
    type = u64 if any(kind_of(ctx, x).type is u64 or is_wide(x) for x in quotient) else i64
    if not all(known(x) is None or type.min <= known(x) <= type.max for x in quotient):
        return inexact
    top, bottom = (cast(ctx, x, type) for x in quotient)
    zero = b.op("eq", bottom, 0)
    bottom = b.op("select", zero, 1, bottom)
    exact = b.op("floordiv", top, bottom)
    if rounding != "floor":
        up = b.op("ne", b.op("mod", top, bottom), 0)
        exact = b.op("add", exact, b.cast(up if rounding == "ceil" else b.op("and", up, b.op("lt", exact, 0)), type))
    signed = [x.value for x in quotient if type is u64 and isinstance(x, Number) and x.kind.type.kind == "i"]
    for exception in (zero, *(b.op("lt", x, 0) for x in signed)):
        exact = b.op("select", exception, inexact, b.cast(exact, i64))
    return exact


def _operator(apply: Callable[..., Any], code: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Number, *other: Any) -> Any:
        if not all(map(is_number, other)):
            return NotImplemented
        return apply(self.ctx, code, *other, self) if reflected else apply(self.ctx, code, self, *other)

    return method


# With these, Python code that has no source to inline (a dataclass's `__eq__`, `operator.add`) still works.
for _name, _code in BINARY.items():
    setattr(Number, f"__{_name}__", _operator(binary, _code))
    setattr(Number, f"__r{_name}__", _operator(binary, _code, reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Number, f"__{_name}__", _operator(compare, _name))
for _name in ("neg", "pos", "abs", "invert"):
    setattr(Number, f"__{_name}__", _operator(unary, _name))
