"""Adding to a plane's fragment of a product, and working along its rows."""

from __future__ import annotations

from typing import Any

from ..ir.types import i64
from ..lang.control import unroll
from ..lang.fragments import Fragment
from ..lang.layouts import Layout, Mma
from ..lang.positions import plane
from ..lang.vectors import Vector


def multiply(mma: Mma, a: Any, b: Any, c: Fragment, depth: int) -> Any:
    """`a @ b + c` over so many along k. `b` is a tile in memory, and `a` is one too or else a fragment."""
    (rows, columns), step = c.shape, mma.shape[2]
    is_held = isinstance(a, Fragment)
    for k in unroll(range(0, depth, step), by=None if mma.name or is_held else 1):
        left = a[:, k : k + step] if is_held else mma.a.tiled(rows, step).load(a[:, k:])
        c = mma(left, mma.b.tiled(step, columns).load(b[k:]), c)
    return c


def indices(layout: Layout) -> tuple[Any, Any]:
    """Each cell's row and column, as two fragments that broadcast."""
    down, across = layout.astype(i64).collapsed(1), layout.astype(i64).collapsed(0)
    return down([row for row, _ in down.cells(plane.lane)]), across([column for _, column in across.cells(plane.lane)])


def fold_rows(fragment: Fragment, combine: Any) -> Any:
    """A column, in which each lane has its own items of each row combined. `combine` must work on vectors too."""
    parts = []
    for places, _ in fragment.layout.by_row():
        items = Vector([fragment.values[k] for k in places])
        for count in unroll(_halvings(len(places))):
            half = count // 2
            items = Vector(*combine(items[:half], items[half : 2 * half]), *list(items)[2 * half :])
        parts.append(items[0])
    return fragment.layout.collapsed(1).astype(items.dtype)(parts)


def _halvings(count: int) -> list[int]:
    return [count, *_halvings(count - count // 2)] if count > 1 else []


def reduce_rows(fragment: Fragment, combine: Any) -> Any:
    """A column of each row's items, combined in any order. It broadcasts back to the fragment."""
    parts = fold_rows(fragment, combine)
    return parts.layout(join_rows(fragment.layout, parts.values, combine))


def join_rows(layout: Layout, parts: Any, combine: Any) -> Any:
    """From what each lane has for each of its rows to what all the lanes that share the row have, in every one."""
    for bit, (_, across) in enumerate(layout.lanes):
        if across:
            parts = [combine(part, plane.shuffle_xor(part, 1 << bit)) for part in parts]
    return parts
