"""Truth, operators and comparisons on any value. `arithmetic` has those on numbers."""

from __future__ import annotations

import dataclasses
import enum
import functools
import operator
from typing import Any

import numpy as np

from ..ir.types import DType, as_dtype, boolean
from ..lang import geometry
from ..lang.vectors import Vector
from . import arithmetic, calls, host, objects, prelude, subscripts, text, vectors
from .context import Context
from .flow import branch, per_option
from .iteration import Generator, as_range, indexed, items, iterate, limit_length
from .numbers import Number, Range, Runtime, cast, describe, integer, is_number, number
from .reads import is_record
from .tensors import View

_REFLECTED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


@per_option
def truth(ctx: Context, thing: Any) -> Any:
    if is_number(thing := _element(thing)):
        return arithmetic.nonzero(ctx, thing)
    if isinstance(thing, Range) and (sequence := indexed(ctx, thing)) is not None:
        return arithmetic.nonzero(ctx, integer(ctx, sequence.length))
    if isinstance(thing, Vector):
        raise ctx.error("a vector is neither true nor false", "use `any(v)` or `all(v)`, or `cb.select` for each lane")
    if isinstance(thing, View):
        raise ctx.error(
            "a whole tensor is neither true nor false", "index it, or write `t is not None` or `len(t) > 0`"
        )
    if method := objects.special(ctx, thing, "__bool__") or objects.special(ctx, thing, "__len__"):
        return truth(ctx, calls.call(ctx, method, [], {}))
    return isinstance(thing, Runtime) or ctx.native(bool, ctx.observe(thing))


def _overloaded(ctx: Context, attempts: list[tuple[Any, str, Any]]) -> Any:
    for owner, name, other in attempts:
        if method := objects.special(ctx, owner, f"__{name}__"):
            result = calls.call(ctx, method, [other], {})
            if result is not NotImplemented:
                return result
    return NotImplemented


def _element(thing: Any) -> Any:
    """A tensor with no axes stands for its one element."""
    return thing.read() if isinstance(thing, View) else thing


def _on_vectors(*operands: Any) -> bool:
    """Whether an operator goes lane by lane. With an object of the user's, that object's own method decides."""
    if not any(isinstance(x, Vector) for x in operands):
        return False
    return all(is_number(x) or isinstance(x, Vector | View | np.ndarray) or type(x) is tuple for x in operands)


def _are_flags(name: str, a: Any, b: Any) -> bool:
    return name in ("and", "or", "xor") and type(a) is type(b) and isinstance(a, enum.Flag)


def _natively(ctx: Context, name: str, *operands: Any) -> Any:
    """An operator on values that are not all numbers."""
    if any(isinstance(x, View) for x in operands):
        raise ctx.error("operators work on single elements, not on whole tensors", "index it, as in `x[i]`")

    def apply(*given: Any) -> Any:
        try:
            return getattr(operator, f"__{name}__")(*given)
        except TypeError:
            kinds = " and ".join(map(describe, operands))
            fix = "call the function, with `(...)`" if any(map(callable, operands)) else "use numbers"
            raise ctx.error(f"this operator does not work on {kinds}", fix, *operands) from None

    given = [subscripts.plain_index(ctx, x) if isinstance(x, Number) else ctx.observe_all(x) for x in operands]
    return host.take_in(ctx, ctx.native(apply, *given))


@per_option
def binary(ctx: Context, name: str, a: Any, b: Any, in_place: bool = False) -> Any:
    a, b = _element(a), _element(b)
    if is_number(a) and is_number(b) and name in arithmetic.BINARY and not _are_flags(name, a, b):
        return arithmetic.binary(ctx, arithmetic.BINARY[name], a, b)
    if _on_vectors(a, b) and name == "matmul":
        return calls.call(ctx, geometry.dot, [a, b], {})
    if _on_vectors(a, b):
        return vectors.lanewise(ctx, functools.partial(binary, ctx, name), a, b)
    result = _overloaded(ctx, [(a, f"i{name}", b)] * in_place + [(a, name, b), (b, f"r{name}", a)])
    if result is not NotImplemented:
        return result
    for sequence, times in ((a, b), (b, a)) if name == "mul" else ():
        if isinstance(sequence, list | tuple | str | bytes) and isinstance(times, int | np.integer):
            limit_length(ctx, len(sequence) * int(times))
    if name == "add" and isinstance(a, list | tuple | str | bytes) and isinstance(b, type(a)):
        limit_length(ctx, len(a) + len(b))
        if type(a) is type(b) is tuple:  # its items are not looked at, or to grow one would take quadratic time
            return a + b
    if name == "mod" and isinstance(a, str) and not host.is_static(ctx, b):
        return text.percent(ctx, a, b)
    if in_place and isinstance(a, list | dict | set):
        host.require_own(ctx, a)
        ctx.journal.reshape(a)
        name, b = f"i{name}", items(ctx, b) if isinstance(a, list) and name == "add" else b
    return _natively(ctx, name, a, b)


@per_option
def unary(ctx: Context, name: str, x: Any) -> Any:
    if is_number(x := _element(x)):
        return arithmetic.unary(ctx, name, x)
    if isinstance(x, Vector):
        return vectors.lanewise(ctx, functools.partial(unary, ctx, name), x)
    method = objects.special(ctx, x, f"__{name}__")
    return calls.call(ctx, method, [], {}) if method else _natively(ctx, name, x)


@per_option
def compare(ctx: Context, name: str, a: Any, b: Any) -> Any:
    a, b = _element(a), _element(b)
    if is_number(a) and is_number(b):
        return arithmetic.compare(ctx, name, a, b)
    if _on_vectors(a, b):
        return vectors.lanewise(ctx, functools.partial(compare, ctx, name), a, b)
    result = _overloaded(ctx, [(a, name, b), (b, _REFLECTED[name], a)])
    if result is not NotImplemented:
        return result
    for x in (a, b):
        if isinstance(x, text.Text | Range):
            raise ctx.error(f"{describe(x)} cannot be compared", "compare the numbers that it is made from")
    if name == "ne" and not (isinstance(a, np.ndarray) or isinstance(b, np.ndarray)):
        return arithmetic.negate(ctx, truth(ctx, compare(ctx, "eq", a, b)))
    if type(a) is type(b) and is_record(a) and getattr(a.__dataclass_params__, "eq" if name == "eq" else "order"):
        compared = [field.name for field in dataclasses.fields(a) if field.compare]
        a, b = (tuple(objects.get_attribute(ctx, x, field) for field in compared) for x in (a, b))
    if any(isinstance(a, kind) and isinstance(b, kind) for kind in (tuple, list)):
        return _compare_sequences(ctx, name, ctx.observe(a), ctx.observe(b))
    if name == "eq" and (isinstance(a, Number) or isinstance(b, Number)):
        return False
    if (
        name == "eq"
        and type(a) is type(b)
        and objects.class_attribute(ctx, a, "__eq__") is vars(object)["__eq__"]
        and not isinstance(a, Runtime)
    ):
        return identical(ctx, a, b)
    return _natively(ctx, name, a, b)


def _compare_sequences(ctx: Context, name: str, a: Any, b: Any) -> Any:
    """The first items that differ decide."""
    k, equal = 0, True
    while k < min(len(a), len(b)) and (equal := truth(ctx, compare(ctx, "eq", a[k], b[k]))) is True:
        k += 1
    if equal is True:
        return getattr(operator, name)(len(a), len(b))
    return branch(
        ctx,
        equal,
        lambda: _compare_sequences(ctx, name, a[k + 1 :], b[k + 1 :]),
        lambda: name != "eq" and compare(ctx, name, a[k], b[k]),
    )


@per_option
def identical(ctx: Context, a: Any, b: Any) -> Any:
    for x, other in ((a, b), (b, a)):
        if isinstance(x, Number) and isinstance(other, int):  # a bool, or a member of an `IntEnum`
            alike = x.kind.type is boolean if isinstance(other, bool) else x.kind.type.is_int
            return alike and arithmetic.compare(ctx, "eq", x, other)
    if type(a) is type(b):
        for x in (a, b):
            ctx.journal.require_distinct(x)
    return a is b or ((isinstance(a, DType) or isinstance(b, DType)) and as_dtype(a) is as_dtype(b))


@per_option
def contains(ctx: Context, container: Any, item: Any) -> Any:
    if method := objects.special(ctx, container, "__contains__"):
        return truth(ctx, calls.call(ctx, method, [item], {}))
    if host.is_static(ctx, (container, item)) and not isinstance(container, tuple | list):
        return _natively(ctx, "contains", container, subscripts.plain_index(ctx, item))
    if isinstance(container, range | Range) and is_number(item):
        bounds = as_range(ctx, container)
        numbers = [integer(ctx, n) for n in (bounds.start, bounds.stop, bounds.step)]
        return calls.call(ctx, prelude.in_range, [item, *numbers], {})
    found = ctx.journal.adopt([False])

    def look(candidate: Any) -> None:
        equal = cast(ctx, truth(ctx, compare(ctx, "eq", item, candidate)), boolean)
        ctx.journal.write(found, 0, number(ctx, ctx.b.op("or", cast(ctx, found[0], boolean), equal)))

    lazy = isinstance(container, Generator)
    iterate(ctx, objects.iterable(ctx, container), look, lambda: not lazy or arithmetic.negate(ctx, found[0]))
    return found[0]
