"""From a block of dot products to weights, one block of keys after another (Dao and others, 2022)."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

import cubelet as cb
from cubelet import Const, plane, tile

from ..parts.reduce import fold

LOG2_E = math.log2(math.e)
_LARGE = 2.0**20  # an exponent whose rounding would begin to show


@dataclass(frozen=True)
class Scores:
    """A head's rows are its queries, or if there is a `group`, those of so many heads that share their keys."""

    scale: float
    queries: int
    keys: int
    ahead: Any  # None, or how far past its own index a query can see
    group: Any
    mask: Any
    function: Any
    extras: Any
    is_plain: Const[bool]  # whether the scale is positive, and is all that there is to apply
    is_whole: Const[bool] = False  # whether every block of keys is

    @property
    def factor(self) -> Any:
        """From what `of_block` gives to a power of two."""
        return self.scale * LOG2_E if self.is_plain else LOG2_E

    def query(self, head: Any, row: Any) -> tuple[Any, Any]:
        """Its head and its index. A row past the end stands for the last."""
        if self.group is None:
            return head, min(row, self.queries - 1)
        member, query = divmod(min(row, self.group * self.queries - 1), self.queries)
        return head * self.group + member, query

    def seen_by(self, query: Any) -> Any:
        """How many keys."""
        return self.keys if self.ahead is None else max(min(self.keys, query + self.ahead + 1), 0)

    def seen_by_rows(self, top: Any, count: int) -> tuple[Any, Any]:
        """How many keys all of so many rows see, and how many any does."""
        first, last = (top, min(top + count, self.queries)) if self.group is None else (0, self.queries)
        return self.seen_by(first), self.seen_by(last - 1)

    def of(self, dot: Any, *index: Any) -> Any:
        score = dot * self.scale
        if self.function is not None:
            score = type(dot)(self.function(score, *map(int, index), *[x[index] for x in self.extras]))
        if self.mask is None:
            return score
        return (score if self.mask[index] else -math.inf) if self.mask.dtype is cb.bool else score + self.mask[index]

    def of_block(self, dots: Any, batch: Any, head: Any, top: Any, left: Any) -> Any:
        (rows, columns), (height, width) = tile.indices(dots.layout), dots.shape
        heads, queries = (rows.layout(each) for each in zip(*[self.query(head, top + row) for row in rows.values], strict=True))
        if not self.is_plain:
            keys = columns.map(lambda column: left + column if self.is_whole else min(left + column, self.keys - 1))
            dots = dots.map(lambda dot, *index: type(dot)(self.of(dot, batch, *index)), heads, queries, keys)
        if (self.ahead is not None or not self.is_whole) and left + width > self.seen_by_rows(top, height)[0]:
            first = dots.layout.origin(plane.lane)[1]
            ends = queries.map(lambda query: cb.i32(min(self.seen_by(query) - left, width) - first))
            offsets = columns.layout([column for _, column in columns.layout.items])
            dots = dots.map(lambda score, offset, end: score if offset < end else -math.inf, offsets, ends)
        return dots


class Softmax:
    """For each of a plane's rows: the greatest score so far, and this lane's part of the sum of the weights."""

    def __init__(self, layout: cb.Layout, factor: Any) -> None:
        self.layout, self.rows, self.factor = layout, layout.collapsed(1), factor
        self.greatest, self.total = self.rows(-math.inf), self.rows(0)

    def weigh(self, scores: Any) -> tuple[Any, Any]:
        """The block's weights, and what those of the earlier blocks have to be multiplied by."""
        factor, own = self.factor, tile.fold_rows(scores, lambda items, _: fold(items, np.fmax))
        greatest = self.rows(tile.join_rows(self.layout, own, np.fmax)).map(np.fmax, self.greatest)
        base = greatest.map(lambda score: score if score > -math.inf else 0)
        shrink, offset = ((self.greatest - base) * factor).map(math.exp2), base * factor
        if plane.any(max(abs(offset.values)) > _LARGE):
            scores, offset = scores - base, self.rows(0)
        weights = scores.map(lambda score, offset: math.exp2(cb.fma(score, factor, -offset)), offset)
        sums = self.rows(tile.fold_rows(weights, lambda items, _: fold(items, operator.add)))
        self.greatest, self.total = greatest, self.total * shrink + sums
        return weights, shrink

    def finish(self, values: Any, writer: tile.Writer, corner: Any, states: Any) -> None:
        """A part of the keys also leaves the `states` of its rows, for `join_parts`."""
        total = self.rows(tile.join_rows(self.layout, list(self.total.values), operator.add))
        writer.store(values * total.map(lambda total: 0 if total == 0 else 1 / total), (*corner, 0))
        for state, column in zip(states, (self.greatest, total), strict=False):
            column.store(state[*corner[:-1], corner[-1] :, None], clip=True)


def join_parts(parts: Any, greatest: Any, totals: Any, factor: float, out: Any) -> None:
    *row, column = cb.indices()
    top, total, value = greatest[0, *row], 0.0, 0.0
    for k in range(1, len(parts)):
        top = max(top, greatest[k, *row])
    for k in range(len(parts)):
        weight = totals[k, *row] * math.exp2((greatest[k, *row] - top) * factor) if top > -math.inf else totals[k, *row]
        total, value = total + weight, value + weight * parts[k, *row, column]
    out[*row, column] = 0 if total == 0 else value / total
