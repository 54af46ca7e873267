"""Run-time numbers: their types, promotion and conversion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..ir.builder import holds
from ..ir.nodes import Constant, Param, Value
from ..ir.source import CompileError
from ..ir.types import DTYPES, DType, as_dtype, boolean, f32, f64, i64, u32, u64
from ..lang.fragments import Fragment
from ..lang.vectors import Vector, VectorType
from .context import Context


class Kind(NamedTuple):
    """A type as the language sees it. Python's `int` and `float` are weak: they give way to sized types."""

    type: DType
    weak: bool = False

    def __str__(self) -> str:
        return ("float" if self.type.is_float else "int") if self.weak else self.type.name


_KINDS = {type: (Kind(type), Kind(type, True)) for type in DTYPES}  # made once, since every value has one
INT, BOOL = _KINDS[i64][True], _KINDS[boolean][False]


class Runtime:
    """A value that is not known while compiling. Python code that needs to know it gets a clear error."""

    __array_ufunc__ = None

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.born = ctx.journal.now()

    def read(self) -> Any:
        """What it stands for where a number is needed."""
        return self

    def unknown(self, need: str = "Python code that runs while compiling needs this value") -> CompileError:
        return self.ctx.error(
            f"{need}, but it is known only at run time", "compute it from constants and `Const` arguments"
        )

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise self.unknown()

    __bool__ = __index__ = __int__ = __float__ = __complex__ = __format__ = __array__ = __str__ = _refuse


class Number(Runtime):
    """A run-time number, or a constant of a sized type. `arithmetic` gives it Python's operators."""

    quotient: tuple[Any, Any] | None = None  # the integers whose `/` gave it
    is_converted = False  # whether the user named its type

    def __init__(self, ctx: Context, value: Value, weak: bool = False) -> None:
        self.ctx = ctx  # it needs no `born`, since it never expires
        self.value = value
        self.kind = _KINDS[value.type][weak]

    def unknown(self, need: str = "Python code that runs while compiling needs this value") -> CompileError:
        error = super().unknown(need)
        params = _parameters(self.value)
        if name := self.value.name if self.value not in params or params[0].formula.endswith("_value") else "":
            error.cause = f"{need}, but `{name}` is known only at run time"
        if params and all(param.formula.endswith("_value") for param in params):
            kind = self.kind if self.value is params[0] else Kind(params[0].type, weak=True)
            error.fix = f"declare the parameter as `{params[0].name}: Const[{kind}]`"
        elif params:
            error.fix = "a tensor's shape is a run-time value: pass the size as a `Const[int]` argument"
        return error

    def __hash__(self) -> int:
        raise self.unknown("a dict key or set member must be known while compiling")

    def __repr__(self) -> str:
        return f"<run-time {self.kind}>"


def _parameters(value: Value) -> list[Param]:
    """The launch's parameters from which a value is computed, if it depends on nothing else."""
    found = [value]
    for each in found:
        if each.op and each.op.is_pure and each.op.code != "position":
            found += [arg for arg in each.op.args if arg not in found]
        elif not isinstance(each, Param | Constant):
            return []
    return [each for each in found if isinstance(each, Param)]


class Range(Runtime):
    def __init__(self, ctx: Context, start: Value, stop: Value, step: Value) -> None:
        super().__init__(ctx)
        self.start, self.stop, self.step = start, stop, step

    def __repr__(self) -> str:
        return "a run-time range"


class Quotient(float):
    """A compile-time quotient of integers, which like a run-time one rounds exactly."""

    quotient: tuple[int, int]


_NUMBERS = Number, int, float


def number(ctx: Context, value: Value, weak: bool = False) -> Any:
    """The evaluator's form of an IR value: a plain Python number where that says it all."""
    if isinstance(value, Constant) and (weak or value.type is boolean):
        return value.value
    return Number(ctx, value, weak)


def integer(ctx: Context, value: Value) -> Any:
    return number(ctx, ctx.b.cast(value, i64), weak=True)


def is_number(thing: Any) -> bool:
    return isinstance(thing, _NUMBERS) or (isinstance(thing, np.generic) and as_dtype(thing.dtype) is not None)


def lift(ctx: Context, thing: Any) -> Any:
    """`thing` as a `Number` or a plain Python number."""
    if thing.__class__ in _NUMBERS:
        return thing
    if isinstance(thing, Runtime):
        thing = thing.read()
    if isinstance(thing, np.generic) and (type := as_dtype(thing.dtype)):
        value = thing.item()
        return number(ctx, ctx.b.from_bits(type.to_bits(value), type) if type.is_small else ctx.b.constant(value, type))
    if isinstance(thing, _NUMBERS):
        return thing
    if isinstance(thing, Fragment):
        fix = "use its `map` for a function, its `store` for a tensor, and `cb.mma` for a product"
    elif isinstance(thing, Runtime | tuple | list | np.ndarray):
        fix = "index it down to one element, or loop over it"
    else:
        fix = "call it, with `(...)`" if callable(thing) else "use an int, a float or a bool"
    raise ctx.error(f"a number is needed here, not {describe(thing)}", fix, thing)


def describe(thing: Any) -> str:
    if isinstance(thing, Number):
        return f"a value of type {thing.kind}"
    if isinstance(thing, Runtime | Fragment):
        return repr(thing)
    if isinstance(thing, Vector):
        return f"a vector of {len(thing)} lanes"
    if isinstance(thing, type | DType | VectorType):
        return f"the type `{getattr(thing, '__name__', thing)}`"
    name = "NumPy array" if isinstance(thing, np.ndarray) else "function" if callable(thing) else type(thing).__name__
    return "None" if thing is None else f"{'an' if name[0].lower() in 'aeio' else 'a'} {name}"


def kind_of(ctx: Context, x: Any) -> Kind:
    if isinstance(x, Number):
        return x.kind
    return BOOL if isinstance(x, bool) else INT if isinstance(x, int) else _KINDS[ctx.float][True]


def known(x: Any) -> Any:
    """A lifted number's value while compiling, or None."""
    if isinstance(x, Number):
        return x.value.value if isinstance(x.value, Constant) else None
    return x


def known_int(ctx: Context, thing: Any, need: str) -> int:
    x = lift(ctx, thing)
    if isinstance(x, Number) and known(x) is None:
        raise x.unknown(need)
    if not isinstance(known(x), int):
        raise ctx.error(f"{need}, as an integer, but this is a float", "convert it with `int(...)`")
    return int(known(x))


def is_wide(x: Any) -> bool:
    """Whether `x` is a constant that only a `u64` holds, as masks and the multipliers of hashes are."""
    return isinstance(x, int) and i64.max < x <= u64.max


def widened(kind: Kind) -> Kind:
    """What a type becomes in an operator."""
    if kind.type.is_float:
        return _KINDS[kind.type.computed_as][kind.weak]
    return kind if kind.type is i64 or kind.type is u32 or kind.type is u64 else INT


def promote(ctx: Context, a: Any, b: Any, keep: bool = False) -> Kind:
    """The type in which two lifted numbers meet. With `keep`, a small type that they share stays as it is."""
    left, right = kind_of(ctx, a), kind_of(ctx, b)
    if left is right and not keep:
        return widened(left)
    if left.type.is_float or right.type.is_float:
        sized = [kind.type for kind in (left, right) if kind.type.is_float and not kind.weak]
        if left == right or not sized:
            return left if keep and left == right else widened(left if left.type.is_float else right)
        return Kind(f64 if any(type is f64 for type in sized) else f32)
    if keep:
        if any(is_wide(x) and other != Kind(i64) and other.type is not u32 for x, other in ((a, right), (b, left))):
            return Kind(u64)
        if left == right:
            return left
        for kind, other in ((left, b), (right, a)):
            if kind.type.is_int and isinstance(other, int) and kind.type.min <= other <= kind.type.max:
                return kind
    left, right = widened(left), widened(right)
    if left == right or INT in (left, right):
        return right if left == INT else left
    if {left.type, right.type} == {u64, i64}:
        raise ctx.error("no type holds both a u64 and an i64", "convert one, with `cb.i64(...)` or `cb.u64(...)`")
    return right if left.type is u32 else left


def common_kind(ctx: Context, numbers: Sequence[Any]) -> Kind:
    """The type in which several lifted numbers meet. One that they all have stays as it is."""
    widest = numbers[0]
    for x in numbers[1:]:
        kind = promote(ctx, widest, x, keep=True)
        if isinstance(widest, Number) or isinstance(x, Number) or kind != kind_of(ctx, widest):
            widest = Number(ctx, Value(kind.type), kind.weak)
    return kind_of(ctx, widest)


def cast(ctx: Context, x: Any, type: DType) -> Value:
    """Convert as a store does."""
    return ctx.b.cast(x.value, type) if isinstance(x, Number) else ctx.b.constant(x, type)


def convert(ctx: Context, thing: Any, type: DType) -> Any:
    """What calling a type gives."""
    result = number(ctx, cast(ctx, lift(ctx, thing), type))
    if isinstance(result, Number):
        result.is_converted = True
    return result


def always_fits(ctx: Context, x: Any, kind: Kind) -> bool:
    if kind.type.kind != "u":
        return True
    return 0 <= x <= kind.type.max if isinstance(x, int) else holds(kind.type, kind_of(ctx, x).type)


def meet(ctx: Context, x: Any, kind: Kind) -> Value:
    """Convert to the promoted type, in which an `int` must fit."""
    type = kind.type
    if not always_fits(ctx, x, kind):
        if isinstance(x, int):
            if ctx.program.checked:
                raise ctx.fault(OverflowError, f"integer {x} is out of range for {type}")
        else:
            wide = cast(ctx, x, i64)
            fits = ctx.b.op("le", 0, wide) if type is u64 else ctx.b.op("below", wide, type.max + 1)
            ctx.check(fits, OverflowError, "integer ", wide, f" is out of range for {type}")
    return cast(ctx, x, type)


def as_index(ctx: Context, thing: Any, what: str = "an index") -> Value:
    """An integer as `i64`. One that is too large for that stays out of any range."""
    x = lift(ctx, thing)
    kind = kind_of(ctx, x)
    if kind.type.is_float:
        raise ctx.error(f"{what} must be an integer, but this is of type {kind}", "use `//` to divide, or `int(...)`")
    if isinstance(x, int):
        return ctx.b.constant(min(max(x, i64.min), i64.max))
    return ctx.b.cast(ctx.b.op("min", x.value, i64.max) if kind.type is u64 else x.value, i64)
