"""Vectors. Each is a tuple of numbers, and what is done to it is done to each lane, so the IR has none."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir.nodes import Constant
from ..ir.types import DType, as_dtype, boolean
from ..lang import geometry
from ..lang.vectors import LANE_NAMES, MAX_WIDTH, Vector, VectorType, packed, vector
from . import calls, subscripts
from .bits import regroup
from .context import Context
from .flow import each_option
from .iteration import Generator, Indexed, items, unpack
from .joins import Union
from .numbers import Kind, Number, cast, common_kind, describe, known_int, lift, meet, number
from .registry import ELEMENTWISE, implements
from .tensors import View, dtype_argument, element_argument

_OF_WHOLE_VECTORS = set(map(id, (geometry.dot, geometry.cross, geometry.length, geometry.normalise)))
ELEMENTWISE.add(id(geometry.select))


def _is_sequence(thing: Any) -> bool:
    if isinstance(thing, View | np.ndarray):
        return bool(thing.axes if isinstance(thing, View) else thing.ndim)
    return isinstance(thing, tuple | list | range | Generator | Indexed)


def _lanes(ctx: Context, thing: Any, width: int) -> Sequence[Any]:
    """An operand's part in each lane. A number is the same in all."""
    if isinstance(thing, View) and not thing.axes:
        thing = thing.read()
    if not _is_sequence(thing):
        return [thing] * width
    lanes = unpack(ctx, thing, width) if isinstance(thing, View) else items(ctx, thing)
    if len(lanes) != width:
        raise ctx.error(f"this has {len(lanes)} lanes where {width} are needed", "use one width, or a plain number")
    return lanes


def _promoted(ctx: Context, *given: Any) -> Vector:
    lanes = [lift(ctx, x) for x in given]
    kind = common_kind(ctx, lanes)
    return Vector([_as_kind(ctx, x, kind) for x in lanes])


def _as_kind(ctx: Context, x: Any, kind: Kind) -> Any:
    if kind.weak and not isinstance(x, Number):  # a constant keeps all its digits until it meets a type
        return float(x) if kind.type.is_float else int(x)
    if isinstance(x, Number) and x.quotient and x.kind == kind:  # which `int` still rounds exactly
        return x
    return number(ctx, meet(ctx, x, kind), kind.weak)


@implements(Vector)
def _from_numbers(ctx: Context, *given: Any) -> Any:
    if len(given) == 1 and isinstance(given[0], View) and given[0].axes:
        if not isinstance(given[0].axes[0][0], Constant):
            raise ctx.error(
                "a row's length is known only at run time", "give the width, as in `cb.vector(cb.f32, 3)(row)`"
            )
    lanes = items(ctx, given[0]) if len(given) == 1 and _is_sequence(given[0]) else given
    if not 1 <= len(lanes) <= MAX_WIDTH:
        raise ctx.error(f"a vector has from 1 to {MAX_WIDTH} lanes, not {len(lanes)}", "use `cb.local` for more")
    return each_option(ctx, functools.partial(_promoted, ctx), *lanes)


def _type(make: Callable[..., VectorType], ctx: Context, dtype: Any, width: Any) -> Any:
    return ctx.native(make, dtype_argument(ctx, dtype), known_int(ctx, width, "a vector needs a compile-time width"))


implements(vector)(functools.partial(_type, vector))
implements(packed)(functools.partial(_type, packed))


def convert(ctx: Context, type: VectorType, *given: Any) -> Vector:
    """What calling a vector type gives."""

    def lane(x: Any) -> Any:
        return number(ctx, cast(ctx, lift(ctx, x), type.dtype))

    source = given if len(given) > 1 else given[0] if given else 0
    return Vector([each_option(ctx, lane, x) for x in _lanes(ctx, source, type.width)])


def lanewise(ctx: Context, apply: Callable[..., Any], *operands: Any) -> Any:
    """`apply` in each lane of operands that include a vector. Results that are tuples give a tuple of vectors."""
    width = next(len(x) for x in operands if isinstance(x, Vector))
    results = [apply(*lanes) for lanes in zip(*(_lanes(ctx, x, width) for x in operands), strict=True)]
    if isinstance(results[0], tuple):
        return tuple(_from_numbers(ctx, column) for column in zip(*results, strict=True))
    return None if results[0] is None else _from_numbers(ctx, tuple(results))


def may_be_given_vectors(function: Any, args: Sequence[Any]) -> bool:
    """Whether a function of vectors is given one on only some paths, as after `v = None`."""
    if id(function) not in ELEMENTWISE and id(function) not in _OF_WHOLE_VECTORS:
        return False
    return any(isinstance(option, Vector) for arg in args if isinstance(arg, Union) for option in arg.options)


def applies_to_lanes(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a call is one of a function of numbers, on vectors."""
    if not any(isinstance(arg, Vector) for arg in (*args, *kwargs.values())):
        return False
    chooses_an_item = (function is min or function is max) and (len(args) == 1 or "key" in kwargs)
    return (id(function) in ELEMENTWISE and not chooses_an_item) or as_dtype(function) is not None


def _positions(ctx: Context, v: Vector, name: str) -> list[int]:
    if not name or not set(name) <= set(LANE_NAMES[: len(v)]):
        named = ", ".join([*LANE_NAMES[: len(v)], "dtype", "astype"])
        raise ctx.error(f"a vector of {len(v)} lanes has no `{name}`", f"index it, or use one of {named}")
    return [LANE_NAMES.index(letter) for letter in name]


def attribute(ctx: Context, v: Vector, name: str) -> Any:
    if name == "dtype":
        return common_kind(ctx, [lift(ctx, x) for x in v]).type
    if name == "astype":
        return calls.Handler(lambda _, dtype: convert(ctx, VectorType(dtype_argument(ctx, dtype), len(v)), v), name)
    if name in ("index", "count"):
        return getattr(v, name)
    lanes = [v[k] for k in _positions(ctx, v, name)]
    return Vector(lanes) if lanes[1:] else lanes[0]


def replaced(ctx: Context, v: Vector, index: Any, value: Any) -> Any:
    """`v` with other lanes at an index, a slice or a name such as "x". A sized type stays, as in a store."""
    kind, lanes = common_kind(ctx, [lift(ctx, x) for x in v]), ctx.journal.adopt(list(v))
    index = subscripts.plain_index(ctx, index)
    places = _positions(ctx, v, index) if isinstance(index, str) else [index]
    places = ctx.native(lambda: list(range(len(v))[index])) if isinstance(index, slice) else places
    for place, x in zip(places, _lanes(ctx, value, len(places)), strict=True):
        subscripts.set_item(ctx, lanes, place, (x if kind.weak else calls.call(ctx, kind.type, [x], {}),))
    return _from_numbers(ctx, lanes)


def assign_in_memory(ctx: Context, cell: View, index: Any, value: Any) -> None:
    """Store some lanes of a tensor's element. The others may be another unit's, so they are left untouched."""
    assert isinstance(cell.dtype, VectorType)
    if cell.dtype.is_packed:
        raise ctx.error("packed lanes share their bytes, so one cannot be stored alone", "store the whole vector")
    if isinstance(index, str):
        places = _positions(ctx, cell.read(), index)
        for place, x in zip(places, _lanes(ctx, value, len(places)), strict=True):
            subscripts.set_item(ctx, cell.lanes(), place, (x,))
    else:
        subscripts.set_item(ctx, cell.lanes(), index, (value,))


def bitcast(ctx: Context, value: Any, dtype: Any) -> Any:
    """To or from a vector. A number type that is as wide as a lane gives a vector of that type."""
    lanes = [lift(ctx, x) for x in (value if isinstance(value, Vector) else [value])]
    source, element = common_kind(ctx, lanes).type, element_argument(ctx, dtype)
    if isinstance(element, DType) and element.size == source.size:
        element = VectorType(element, len(lanes))
    wanted = element if isinstance(element, VectorType) else VectorType(element, 1)
    # A 4- or 6-bit float fills a byte, unless only its own bits would make the sizes agree.
    widths = [bits for bits in (8 * source.size, source.width) if bits * len(lanes) == 8 * wanted.size]
    if not widths or boolean in (source, wanted.dtype):
        sizes = f"{describe(value)} has {8 * source.size * len(lanes)} bits and {element} has {8 * wanted.size}"
        raise ctx.error(f"`bitcast` needs numbers of one width, but {sizes}", "convert first, or use another width")
    values = regroup(ctx.b, [cast(ctx, x, source) for x in lanes], widths[0], wanted.dtype, wanted.lane_bits)
    results = [number(ctx, each) for each in values]
    return Vector(results) if isinstance(element, VectorType) else results[0]
