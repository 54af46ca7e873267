"""Turns an example call's arguments into the kernel's inputs, and into the launcher's steps that read them."""

from __future__ import annotations

import dataclasses
import enum
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..frontend.context import Context
from ..frontend.numbers import number
from ..frontend.tensors import View
from ..ir.nodes import Buffer, Constant, Param, Value
from ..ir.program import SMALL, Assumptions, formula
from ..ir.types import DType, as_dtype, boolean, f32, f64, i64, u8
from ..lang.memory import COMPILE_TIME, Const
from ..lang.vectors import Vector, VectorType
from ..runtime.array import dtype_of
from ..targets import Target
from . import arrays
from .arrays import Reader
from .signature import Signature

Input = Callable[[Context], Any]  # makes the front end's value, once the kernel's float type is known

_FIXED_STRIDES = range(-1, 5)  # in elements: those that are compiled in, since they decide how memory is best accessed
MAX_NESTING = 32


def is_const(annotation: Any, scope: dict[str, Any]) -> bool:
    if isinstance(annotation, str):  # only its head is looked up: the rest may name things that exist only for mypy
        head = annotation.strip("'\" ").partition("[")[0].rpartition(".")[2]
        annotation = Const if head == "Const" else scope.get(head)
    return annotation is Const or COMPILE_TIME in getattr(annotation, "__metadata__", ())


def retupled(model: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """Of the model's type, unless that is written in C, as torch's `Size` is."""
    parts = tuple(items)
    try:
        return tuple.__new__(type(model), parts)
    except TypeError:
        return parts


def _is_record(thing: Any) -> bool:
    return bool(getattr(getattr(type(thing), "__dataclass_params__", None), "frozen", False))


def _is_compile_time(thing: Any) -> bool:
    named = isinstance(thing, str | enum.Enum | np.dtype | VectorType) or as_dtype(thing) is not None
    return thing is None or named or (callable(thing) and not _is_record(thing))


def _times(count: str, factor: str) -> str:
    return count if factor == "1" else f"{count} * {factor}"


def float_type(types: Sequence[DType], target: Target) -> DType:
    """What `float` is in a kernel on arrays of these types."""
    if floats := [type for type in types if type.is_float]:
        return f64 if f64 in floats else f32
    return f64 if "f64" in target.features and any(type.bits >= 32 for type in types) else f32


def named_error(name: str, error: Exception) -> Exception:
    """Why an argument was refused, with its name."""
    return (TypeError if isinstance(error, TypeError) else ValueError)(f"argument `{name}`: {error}")


def _refusal(thing: Any) -> TypeError:
    fixes: dict[type, str] = {list: "use `np.array(...)` or a tuple", dict: "use a named tuple"}
    return TypeError(
        f"a kernel takes arrays, numbers, and tuples or frozen dataclasses of them, not a {type(thing).__name__}: "
        f"{fixes.get(type(thing), 'use a frozen dataclass')}, or annotate the parameter with `Const`"
    )


class Late:
    """Marks a number that a prepared launch takes anew at each start, as it does an address."""

    place: int  # for whoever starts the launch


class ArrayArgument:
    is_written = False

    def __init__(self, path: str, variable: str, reader: Reader, buffer: Buffer) -> None:
        """`path` is the user's name for it."""
        self.path, self.variable, self.reader, self.buffer = path, variable, reader, buffer


class Arguments:
    def __init__(self, signature: Signature, assumptions: Assumptions, for_gpu: bool) -> None:
        self.signature, self.assumptions = signature, assumptions
        self.for_gpu = for_gpu  # whether arrays on the host stand for ones on a GPU
        self.arrays: list[ArrayArgument] = []
        self.leaves: dict[str, str] = {}  # by the launcher's name for all that is no container, how it gets at that
        self.unpacking: list[str] = []  # those of its lines that test the containers and name them
        self.constants: dict[str, str] = {}  # for each leaf that is compile-time, its name for what is expected
        self.late: dict[str, str] = {}  # by the variable for each `Late`'s value, how the launcher gets at it
        # Each argument, and then its members: its path, its depth, and its type, or itself if it is compile-time.
        self.parts: list[tuple[str, int, Any]] = []

    def uses(self) -> list[tuple[Reader, str, bool]]:
        return [(each.reader, each.variable, each.is_written) for each in self.arrays]

    def add(self, thing: Any, python: str, path: str, const: bool = False, depth: int = 0) -> Input:
        """`python` is how the launcher gets at the argument, and `path` is how the user would."""
        signature, variable, const = self.signature, f"a{len(self.parts)}", const or _is_compile_time(thing)
        self.parts.append((path.lstrip("*"), depth, thing if const else type(thing)))
        if depth > MAX_NESTING:
            raise ValueError(f"argument `{path[:40]}` is nested past the limit of {MAX_NESTING} deep")
        if not const and (isinstance(thing, tuple) or _is_record(thing) or path.startswith("**")):
            self._unpack(thing, variable, python)
            return self._container(thing, variable, path.lstrip("*"), depth + 1)
        self.leaves[variable] = python
        if const:
            expected = self.constants[variable] = signature.name(thing)
            signature.require(f"{python} is {expected} or same({python}, {expected})")
            return lambda _: thing
        try:
            if isinstance(thing, int | float | np.generic):
                return self._number(thing, python, variable, path)
            signature.let(variable, python)
            if (reader := arrays.read(thing, variable, signature)) is None:
                raise _refusal(thing)
        except (TypeError, ValueError, BufferError) as error:
            raise named_error(path, error) from None
        return self._array(reader, variable, path)

    def _number(self, thing: Any, python: str, variable: str, path: str) -> Input:
        signature, value = self.signature, f"{variable}_value"
        signature.require(f"type({python}) is {signature.name(type(thing))}")
        self.late |= {value: python} if isinstance(thing, Late) else {}
        if isinstance(thing, np.generic):
            sized = dtype_of(thing.dtype)
            as_bits = sized.is_narrow
            signature.let(
                value, f"{signature.name(sized.to_bits)}({python})" if as_bits else f"{python}.item()", thing.item()
            )
            param = Param(sized, path, value)
            return lambda ctx: number(ctx, param)
        signature.let(value, python, thing)
        if isinstance(thing, float):
            return lambda ctx: number(ctx, Param(ctx.float, path, value), weak=True)
        if isinstance(thing, bool):
            return lambda ctx: number(ctx, Param(boolean, path, value))
        for low, high in ((0, SMALL), (-SMALL, SMALL), (i64.min, i64.max)):
            if self.assumptions.holds(f"{low} <= {value} <= {high}"):
                return lambda ctx: number(ctx, Param(i64, path, value, (low, high)), weak=True)
        raise OverflowError(
            f"argument `{path}` is {thing}, which does not fit in the 64 bits of an int: try `cb.u64(...)`"
        )

    def _unpack(self, thing: Any, variable: str, python: str) -> None:
        signature, start = self.signature, len(self.signature.lines)
        signature.let(variable, python)
        signature.require(f"type({variable}) is {signature.name(type(thing))}")
        if isinstance(thing, tuple):
            signature.require(f"len({variable}) == {len(thing)}")
        elif isinstance(thing, dict):
            signature.require(f"list({variable}) == {signature.name(list(thing))}")
        self.unpacking += signature.lines[start:]

    def _container(self, thing: Any, variable: str, path: str, depth: int) -> Input:
        signature, kind = self.signature, type(thing)
        scope = vars(sys.modules[kind.__module__]) if kind.__module__ in sys.modules else {}
        hints = {
            name: hint for base in kind.__mro__[::-1] for name, hint in getattr(base, "__annotations__", {}).items()
        }

        def part(value: Any, python: str, name: str) -> Input:
            hint = hints.get(name)
            label = f"{path}[{name}]" if name.isdigit() else f"{path}.{name}"
            return self.add(value, python, label, is_const(getattr(hint, "__forward_arg__", hint), scope), depth)

        if isinstance(thing, tuple):
            names = getattr(thing, "_fields", None) or map(str, range(len(thing)))
            items = [part(thing[k], f"{variable}[{k}]", name) for k, name in enumerate(names)]
            return lambda ctx: tuple.__new__(
                kind if hasattr(kind, "_fields") or kind is Vector else tuple, [item(ctx) for item in items]
            )
        if isinstance(thing, dict):
            named = {key: part(value, f"{variable}[{signature.name(key)}]", key) for key, value in thing.items()}
            return lambda ctx: ctx.journal.adopt({key: item(ctx) for key, item in named.items()})
        fields = [field.name for field in dataclasses.fields(thing)]
        fields += [name for name in getattr(thing, "__dict__", ()) if name not in fields and not hasattr(kind, name)]
        named = {
            name: part(getattr(thing, name), f"getattr({variable}, {signature.name(name)})", name) for name in fields
        }

        def instance(ctx: Context) -> Any:
            made = object.__new__(kind)
            for name, item in named.items():
                object.__setattr__(made, name, item(ctx))
            return ctx.journal.adopt(made)

        return instance

    def _array(self, reader: Reader, a: str, path: str) -> Input:
        signature, assumptions, array = self.signature, self.assumptions, reader.array
        size, unit = array.dtype.size, reader.stride_unit
        extents, strides = ([f"{a}_{what}{axis}" for axis in range(array.ndim)] for what in ("shape", "stride"))
        signature.unpack(extents, f"{a}.shape", array.shape)
        signature.unpack(strides, reader.strides.format(a), [n // unit for n in array.strides])
        signature.let(f"{a}_pointer", reader.pointer.format(a), array.pointer)
        if reader.is_tensor:
            is_plain = f"{extents[-1]} > 1 or " if array.strides[-1:] == (size,) else ""  # see `may_be_negated`
            signature.require(f"{is_plain}not {a}.is_neg()")
        # Offsets count elements, or bytes if the array's steps are not whole elements, as in a field of a record.
        scale = size if all(n % size == 0 for n in array.strides) else 1
        axes: list[tuple[Value, Value]] = []
        for axis, (extent, stride) in enumerate(zip(extents, strides, strict=True)):
            step = self._stride(f"{path}_stride{axis}", stride, scale // unit)
            axes.append((assumptions.size(f"{path}_shape{axis}", extent), step))
        # The guards fix each stride's sign.
        steps = [(n, formula(step), stride) for n, (_, step), stride in zip(extents, axes, array.strides, strict=True)]
        reach = " + ".join(_times(n, f"-({step})" if sign < 0 else step) for n, step, sign in steps if sign)
        small = assumptions.holds(f"{reach or 0} <= {SMALL}")
        buffer = Buffer(path, "global", array.dtype if scale == size else u8, SMALL * small)
        buffer.argument = a
        wide = (self.for_gpu or array.device != "cpu") and assumptions.decide(f"not {a}_pointer & 15")
        buffer.align = 16 if wide else size if size == 1 or assumptions.decide(f"not {a}_pointer & {size - 1}") else 1
        for end, sign, first in (("start", -1, f"{a}_pointer"), ("end", 1, f"{a}_pointer + {size}")):
            terms = [f"max({n} - 1, 0) * {step} * {scale}" for n, step, stride in steps if stride * sign > 0]
            signature.offer(f"{a}_{end}", " + ".join([first, *terms]))
        self.arrays.append(ArrayArgument(path, a, reader, buffer))

        def view(ctx: Context) -> View:
            def own(value: Value) -> Value:
                return ctx.b.constant(value.value) if isinstance(value, Constant) else value

            return View(ctx, buffer, array.dtype, scale, ctx.b.constant(0), [(own(n), own(step)) for n, step in axes])

        return view

    def _stride(self, name: str, variable: str, per_step: int) -> Value:
        assumptions = self.assumptions
        given = assumptions.example[variable]
        if given // per_step in _FIXED_STRIDES:
            assumptions.holds(f"{variable} == {given}")
            return Constant(i64, given // per_step)
        python = f"({variable} >> {per_step.bit_length() - 1})" if per_step > 1 else variable
        if per_step > 1:
            assumptions.holds(f"not {variable} & {per_step - 1}")
        first, last = _FIXED_STRIDES[0], _FIXED_STRIDES[-1]
        ranges = (last + 1, SMALL), (-SMALL, first - 1), (SMALL, i64.max), (i64.min, -SMALL)
        bounds = next(r for r in ranges if assumptions.holds(f"{r[0] * per_step} <= {variable} <= {r[1] * per_step}"))
        return Param(i64, name, python, bounds)
