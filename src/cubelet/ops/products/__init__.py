"""Matrix products, with a user's functions on either side."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

import cubelet as cb
from cubelet import Array, DType

from ..elementwise import broadcast, broadcast_shapes
from ..host import dtypes, functions, layouts
from ..host.layouts import ceil_div
from ..host.operation import operation
from ..host.plan import Plan
from ..parts.values import as_tuple
from ..quantisation import format_named
from ..reductions.reducers import ArgExtreme, Extreme, Reducer, Sum
from . import epilogues
from .operands import matrix
from .schedule import Product

_REDUCTIONS = "sum", "min", "max", "argmin", "argmax"


def _reducer(name: Any, type: DType, shape: tuple[int, ...]) -> Reducer:
    if name not in _REDUCTIONS:
        raise ValueError(f"`reduce` must be one of {', '.join(map(repr, _REDUCTIONS))}, not {name!r}")
    if name != "sum" and not shape[-1]:
        raise ValueError(f"the product has the shape {shape}, and the {name} of no items has no value")
    if name == "sum":
        return Sum(dtypes.accumulator(type))
    return (ArgExtreme if name.startswith("arg") else Extreme)(type, getattr(builtins, name[-3:]))


def _mapped_type(plan: Plan, name: str, function: Any, type: DType) -> DType:
    if function is None:
        return type
    if not callable(function):
        raise TypeError(f"`{name}` must be a function, not {function!r}")
    (outcome, *_), is_tuple = functions.evaluate(plan, function, [type], functions.float_for(plan, [type]))
    if is_tuple:
        raise TypeError(f"`{name}` must give one number")
    return functions.result_type(plan, outcome, [type])


@operation
def matmul(
    plan: Plan,
    a: Any,
    b: Any,
    *,
    epilogue: Callable[..., Any] | None = None,
    extras: Any = (),
    reduce: str | None = None,
    map_a: Callable[[Any], Any] | None = None,
    map_b: Callable[[Any], Any] | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
    block: int | None = None,
    format: Any = None,
    dtype: Any = None,
    out: Any = None,
) -> Array:
    """`a @ b`, summed in at least 32 bits.

    `epilogue` takes a cell's sum, or one for each matrix if `b` is a tuple, and then its item of each of the `extras`.
    `reduce` then names what is kept of each row. `map_a` and `map_b` are applied to the inputs' elements. The scales
    multiply the rows of `a` and the columns of `b`, or each `block` of them along k. With a packed `format`, `b` has
    two codes in each byte along k.
    """
    a, bs = plan.array("a", a), [plan.array("b", each) for each in as_tuple(b)]
    if not 1 <= len(bs) <= 2 or (len(bs) > 1 and epilogue is None):
        raise ValueError("`b` must be an array, or a tuple of two whose products an `epilogue` combines")
    packing = format and format_named(format)
    if packing and bs[0].dtype is not packing.stored_as:
        raise ValueError(f"`b` must have the type {packing.stored_as} for {packing.name}, not {bs[0].dtype}")
    packing = packing if packing and packing.per_byte > 1 else None
    both = epilogues.shown(a=[a], b=bs)
    if not (a.ndim and bs[0].ndim) or any((x.shape, x.dtype) != (bs[0].shape, bs[0].dtype) for x in bs):
        raise ValueError(f"{both}: each needs an axis, and the matrices in `b` must be alike")
    has_rows, has_columns, depth = a.ndim > 1, bs[0].ndim > 1, a.shape[-1]

    def upright(x: Array, is_matrix: bool = has_columns) -> Array:
        return layouts.transposed(x) if is_matrix else layouts.broadcast(x, (1, *x.shape))

    a, bs = a if has_rows else upright(a, False), [upright(x) for x in bs]
    if bs[0].shape[-1] != ceil_div(depth, packing.per_byte if packing else 1):
        raise ValueError(f"{both}: their extents along k differ")
    try:
        batch = broadcast_shapes(a.shape[:-2], bs[0].shape[:-2])
    except ValueError:
        raise ValueError(f"{both}: their batches do not broadcast together") from None
    rows, columns = a.shape[-2], bs[0].shape[-2]
    shape = *batch, rows, columns
    kept = [*range(len(batch)), *[len(batch)] * has_rows, *[len(batch) + 1] * has_columns]

    def whole(x: Array, count: int = len(shape)) -> Array:
        """With the axes that a vector's product lacks."""
        return layouts.view(x, shape[:count], [x.strides[kept.index(k)] if k in kept else 0 for k in range(count)])

    if block is not None and (layouts.integer("block", block) < 1 or (packing and block % 2)):
        raise ValueError(f"`block` must be 1 or more, and even for packed codes, not {block}")
    blocks, scales = 1 if block is None else ceil_div(depth, block), list[Array | None]()
    given = [scale_a, *(scale_b if isinstance(scale_b, tuple) else [scale_b] * len(bs))]
    if len(given) != 1 + len(bs):
        raise ValueError("`scale_b` must be an array, or a tuple with one for each matrix in `b`")
    for k, x in enumerate(given):
        name, last = ("scale_b", (blocks, columns)) if k else ("scale_a", (rows, blocks))
        scales.append(None if x is None else broadcast(name, x, (*batch, *last)))
    in_blocks = [block is not None and x is not None for x in scales]
    stored = [a.dtype, packing.type if packing else bs[0].dtype]
    types = [
        _mapped_type(plan, name, function, cb.f32 if function and is_scaled else type)
        for name, function, type, is_scaled in zip(("map_a", "map_b"), (map_a, map_b), stored, in_blocks, strict=False)
    ]
    if (found := epilogues.multiplied_as(plan, types[0], types[1], any(in_blocks) or bool(packing))) is None:
        raise ValueError(f"{both}: {types[0]} and {types[1]} cannot be multiplied, so convert one with `ops.astype`")
    others = [whole(x) for x in epilogues.extras_for(extras, epilogue, [shape[k] for k in kept])]
    after = {k: layouts.broadcast(x, shape) for k, x in enumerate(scales) if x is not None and block is None}
    finish, in_float, value, type = epilogues.describe(plan, epilogue, others, found[0], len(bs), found[2], bool(after))
    if reduce is not None and not has_columns:
        raise ValueError(f"{both}: the product has no rows for `reduce`")
    reducer = None if reduce is None else _reducer(reduce, value, shape)
    if reducer and reducer.needs_indices:
        type = cb.i64
    elif reduce == "sum" and not type.is_float:
        type = dtypes.accumulator(type)
    type = type if dtype is None else dtypes.named("dtype", dtype)
    is_flexible = getattr(out, "dtype", None) is type or dtype is None
    result = plan.result([shape[k] for k in (kept[:-1] if reducer else kept)], type, out, flexible=is_flexible)

    # The batch is as few axes as can be, and joins the rows if it leaves `b` alone.
    target = whole(result, len(shape) - bool(reducer))
    target = layouts.view(target, (*shape[:-1], 1), (*target.strides, 0)) if reducer else target
    by_row = [target, *after.values(), *others]
    by_row += [layouts.broadcast(a, (*batch, rows, depth)), *(scales[:1] * in_blocks[0])]  # type: ignore[list-item]
    by_column = [layouts.broadcast(x, (*batch, *x.shape[-2:])) for x in bs]
    by_column += [layouts.transposed(x) for x in scales[1:] if x is not None and block is not None]
    by_row, by_column = _merged(by_row, by_column)
    count = 1 + len(after) + len(others)
    rest = iter([*by_row[count + 1 :], *by_column[len(bs) :]])
    blocked = [{"scales": next(rest), "block": block} if is_scaled else {} for is_scaled in in_blocks]
    left = matrix(by_row[count], found[0], function=map_a, **blocked[0])
    pairs = zip(by_column, blocked[1:], strict=False)
    rights = tuple(matrix(x, found[1], function=map_b, format=packing, **scaling) for x, scaling in pairs)
    finish = epilogues.with_arrays(finish, by_row[1:count], [(k - 1,) if k else tuple(range(len(bs))) for k in after])
    target = layouts.permuted(by_row[0], range(by_row[0].ndim - bool(reducer)))
    Product(plan, left, rights, (*by_row[0].shape[:-1], columns), depth, finish, target, in_float, reducer).run()
    return result


def _merged(by_row: list[Array], by_column: list[Array]) -> tuple[list[Array], list[Array]]:
    """Arrays of (*batch, rows, ...) and of (*batch, columns, ...)."""
    rank = by_row[0].ndim - 2
    is_shared = not any(any(x.strides[:rank]) for x in by_column)
    if is_shared and (flat := layouts.merged_first(by_row, rank + 1))[0].ndim == 2:
        plain = [layouts.permuted(x, [rank, rank + 1]) for x in by_column]
        return [layouts.broadcast(x, (1, *x.shape)) for x in flat], [layouts.broadcast(x, (1, *x.shape)) for x in plain]
    views = layouts.merged_first([*by_row, *by_column], rank)
    return views[: len(by_row)], views[len(by_row) :]
