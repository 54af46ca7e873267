"""The table of operations.

Unless its row says otherwise, an operation's operands and result have one type, and integers wrap. An integer
operation's attribute, if set, is a promise: the pair of bounds within which its unwrapped result lies.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .types import DType, f64


class Row(NamedTuple):
    arity: int
    fold: Callable[..., Any]  # computes it from the operands' type and Python numbers, before rounding or wrapping
    python: tuple[Any, ...] = ()  # for a float function: what users call for it. C's name for it is the row's.


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *args: function(*args)


def _ieee(function: Callable[..., Any], fallback: Callable[..., Any]) -> Callable[..., Any]:
    """Python's own result where it has one, and where Python raises, the infinity or NaN that `fallback` gives."""

    def fold(_: DType, *args: Any) -> Any:
        try:
            return function(*args)
        except (ArithmeticError, ValueError):
            with np.errstate(all="ignore"):
                return fallback(*args)

    return fold


def _function(python: Callable[..., Any], *ufuncs: Any, fallback: Callable[..., Any] | None = None) -> Row:
    arity = ufuncs[0].nin if ufuncs else 1
    return Row(arity, _ieee(python, fallback or (ufuncs[0] if ufuncs else python)), (python, *ufuncs))


def _rounding(ufunc: Any) -> Row:
    return Row(1, _plain(ufunc))


def _div(type: DType, a: Any, b: Any) -> Any:
    if type.is_float:
        return _ieee(operator.truediv, np.divide)(type, a, b)
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def _floored(python: Callable[..., Any], ufunc: Any) -> Row:
    def fold(type: DType, a: Any, b: Any) -> Any:
        if not type.is_float:
            return python(a, b) if b else 0
        with np.errstate(all="ignore"):  # a large quotient depends on the precision of the steps to it
            return float(ufunc(a, b, dtype=np.float64 if type is f64 else np.float32))

    return Row(2, fold)


def _extreme(choose: Callable[..., Any], nan_wins: bool) -> Row:
    def fold(_: DType, a: Any, b: Any) -> Any:
        if a != a or b != b:
            return a if (a != a) == nan_wins else b
        return choose(a, b, key=lambda x: (x, math.copysign(1, x)))

    return Row(2, fold)


def _fma(type: DType, a: float, b: float, c: float) -> float:
    if not all(map(math.isfinite, (a, b, c))):
        return c if math.isfinite(a) and math.isfinite(b) else a * b + c
    (p, q), (r, s), (t, u) = a.as_integer_ratio(), b.as_integer_ratio(), c.as_integer_ratio()
    top, bottom = p * r * u + t * q * s, q * s * u
    if not top:
        return a * b + c
    try:
        near = top / bottom
    except OverflowError:
        return math.inf if top > 0 else -math.inf
    n, d = near.as_integer_ratio()
    lost = top * d - n * bottom
    if type is f64 or not lost or f64.to_bits(near) & 1:
        return near
    return math.nextafter(near, math.inf if lost > 0 else -math.inf)  # to odd, so that it can be rounded again


def _saturating(function: Callable[[int, int], int]) -> Row:
    return Row(2, lambda type, a, b: min(max(function(a, b), type.min), type.max))


def _trailing_zeros(type: DType, a: int) -> int:
    return (a & -a).bit_length() - 1 if a else type.bits


def _gamma_limit(x: float) -> float:
    return math.copysign(math.inf, x) if x >= 0 or x > -1 else math.nan


ROWS: dict[str, Row] = {
    "add": Row(2, _plain(operator.add)),
    "sub": Row(2, _plain(operator.sub)),
    "mul": Row(2, _plain(operator.mul)),
    "neg": Row(1, _plain(operator.neg)),
    "div": Row(2, _div),  # integers truncate; by zero or past the range, the result is unspecified
    "rem": Row(2, lambda type, a, b: a - b * _div(type, a, b)),
    "floordiv": _floored(operator.floordiv, np.floor_divide),
    "mod": _floored(operator.mod, np.remainder),
    "abs": Row(1, _plain(abs)),
    "min": _extreme(min, nan_wins=True),
    "max": _extreme(max, nan_wins=True),
    "fmin": _extreme(min, nan_wins=False),
    "fmax": _extreme(max, nan_wins=False),
    "and": Row(2, _plain(operator.and_)),
    "or": Row(2, _plain(operator.or_)),
    "xor": Row(2, _plain(operator.xor)),
    "shl": Row(2, lambda type, a, n: a << n % type.bits),  # the count is below the width
    "shr": Row(2, lambda type, a, n: a >> n % type.bits),
    "mul_hi": Row(2, lambda type, a, b: a * b >> type.bits),
    "saturating_add": _saturating(operator.add),
    "saturating_sub": _saturating(operator.sub),
    "count_ones": Row(1, lambda type, a: type.to_bits(a).bit_count()),
    "leading_zeros": Row(1, lambda type, a: type.bits - type.to_bits(a).bit_length()),
    "trailing_zeros": Row(1, _trailing_zeros),
    "reverse_bits": Row(1, lambda type, a: int(f"{type.to_bits(a):0{type.bits}b}"[::-1], 2)),
    # These give a bool.
    "lt": Row(2, _plain(operator.lt)),
    "le": Row(2, _plain(operator.le)),
    "eq": Row(2, _plain(operator.eq)),
    "ne": Row(2, _plain(operator.ne)),
    "below": Row(2, lambda _, i, n: 0 <= i < n),  # n is not negative
    "not": Row(1, _plain(operator.not_)),
    # Float functions.
    "fma": Row(3, _fma),
    "floor": _rounding(np.floor),
    "ceil": _rounding(np.ceil),
    "trunc": _rounding(np.trunc),
    "rint": _rounding(np.rint),
    "rsqrt": Row(1, _ieee(lambda x: 1 / math.sqrt(x), lambda x: 1 / np.sqrt(x))),
    "sqrt": _function(math.sqrt, np.sqrt),
    "cbrt": _function(math.cbrt, np.cbrt),
    "exp": _function(math.exp, np.exp),
    "exp2": _function(math.exp2, np.exp2),
    "expm1": _function(math.expm1, np.expm1),
    "log": _function(math.log, np.log),
    "log2": _function(math.log2, np.log2),
    "log10": _function(math.log10, np.log10),
    "log1p": _function(math.log1p, np.log1p),
    "sin": _function(math.sin, np.sin),
    "cos": _function(math.cos, np.cos),
    "tan": _function(math.tan, np.tan),
    "asin": _function(math.asin, np.arcsin),
    "acos": _function(math.acos, np.arccos),
    "atan": _function(math.atan, np.arctan),
    "sinh": _function(math.sinh, np.sinh),
    "cosh": _function(math.cosh, np.cosh),
    "tanh": _function(math.tanh, np.tanh),
    "asinh": _function(math.asinh, np.arcsinh),
    "acosh": _function(math.acosh, np.arccosh),
    "atanh": _function(math.atanh, np.arctanh),
    "erf": _function(math.erf),
    "erfc": _function(math.erfc),
    "tgamma": _function(math.gamma, fallback=_gamma_limit),
    "lgamma": _function(math.lgamma, fallback=lambda _: math.inf),
    "atan2": _function(math.atan2, np.arctan2),
    "hypot": _function(math.hypot, np.hypot),
    "pow": _function(math.pow, np.float_power),
    "fmod": _function(math.fmod, np.fmod),
    "remainder": Row(2, _ieee(math.remainder, lambda *_: math.nan), (math.remainder,)),
    "copysign": _function(math.copysign, np.copysign),
}

# The attribute of float arithmetic that may be neither fused nor reordered.
AS_WRITTEN = "as written"

COMPARISONS = frozenset({"lt", "le", "eq", "ne", "below"})
COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq", "ne", "min", "max"})

# Operations with no effect, whose result follows from their operands. Beside the rows:
#   select(condition, a, b); cast(x), which converts as `DType.convert` does; bitcast(x);
#   position(limit): where the unit is, from 0 up to the limit. Its attribute says which position.
#   pack(low, high), a word of two values; part(word), whose attribute counts values of its type from the low end;
#   pair(*words), one instruction for two operations, which its attribute names.
PURE = frozenset(ROWS) | {"select", "cast", "bitcast", "position", "pack", "part", "pair"}

# Operations among the active lanes of a plane:
#   reduce(x) and scan(x), whose attribute is a row's name; ballot(flag); plane_sync(); elect();
#   shuffle(x, lane), which gives the caller's own x if that lane is absent.
PLANE = frozenset({"reduce", "scan", "ballot", "shuffle", "plane_sync", "elect"})

# Operations that count even when their result is unused:
#   store(offset, *values) and atomic(offset, *values), which like load(offset) have an `Access`;
#   check(ok, *words) and print(*words), which have a `Message`; fence(); sync();
#   sync_any(flag), a sync that also says whether any unit's flag is set;
#   poll(), which ends the unit if another one in the launch has had a fault, and may know that its plane is "whole";
#   assume(ok), a promise; prefetch(pointer), a hint;
#   await(), in a kernel that may start before the one ahead of it has ended, waits for that, and with the attribute
#   "and pass on" then lets the one behind it start;
#   inline(*values), the user's own code for the target, to which address(offset), with an `Access`, gives a pointer;
#   instruction(*values), with an `Instruction`, which takes pointers in the same way;
#   call(function, *values), out of a CPU's kernel, whose attribute says of which values it takes all the lanes;
#   claim(), the first cube of another range for a CPU's task to run, which is past the last if none is left;
#   wait(offset, parity), with an `Access` to a barrier in its portable form, whose top bit must come to differ.
# A sync whose attribute is "cluster" is for all the cubes of one.
EFFECTS = frozenset({"store", "atomic", "check", "print", "fence", "sync", "sync_any", "plane_sync", "poll"})
EFFECTS |= {"assume", "prefetch", "inline", "instruction", "wait", "call", "claim", "await"}

# Operations that several units may have to reach together, so that no pass may put them behind a branch of its own.
TOGETHER = PLANE | {"sync", "sync_any", "inline", "instruction", "wait"}

# After these, a load may see a new value.
CLOBBERS = EFFECTS - {"check", "print", "poll", "assume", "prefetch"}


def identity(code: str, type: DType) -> Any:
    """The value that leaves the other operand of `code` as it is."""
    low, high = (-math.inf, math.inf) if type.is_float else (type.min, type.max)
    return type.convert({"add": -0.0, "mul": 1, "min": high, "max": low, "and": -1, "or": 0, "xor": 0}[code])
