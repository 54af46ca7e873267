"""What becomes of a product's sums: an epilogue, and then a store or a reduction of each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cubelet as cb
from cubelet import Const, plane, tile

from ..parts.values import as_tuple, bare, store_each
from ..reductions.reducers import Reducer

_GROUP = 4  # items


@dataclass(frozen=True)
class Epilogue:
    """`arrays` are broadcast to (*batch, rows, columns): the scales or a bias, and then those for `function`."""

    function: Any = None
    arrays: Any = ()
    scaled: Const[tuple[tuple[int, ...], ...]] = ()  # for each scale, the products that it multiplies
    has_bias: Const[bool] = False
    factor: Const[float] = 1.0
    may_fault: Const[bool] = False
    flat: Const[tuple[tuple[int, ...], ...]] = ()  # for each array, the axes of the matrix along which it is constant

    def of(self, *items: Any) -> Any:
        """Of a cell's sums, and its item from each array."""
        count = len(items) - len(self.arrays)
        sums = [item if self.factor == 1 else item * self.factor for item in items[:count]]
        for scale, products in zip(items[count:], self.scaled, strict=False):
            for k in products:
                sums[k] *= float(scale)
        if self.has_bias:
            sums[0] += items[count]
        rest = items[count + len(self.scaled) + self.has_bias :]
        return sums[0] if self.function is None else self.function(*sums, *rest)

    def at(self, index: Any, sums: Any) -> Any:
        return self.of(*sums, *[x[index] for x in self.arrays])

    def fetch(self, layout: Any, corner: Any, is_whole: bool) -> Any:
        """The arrays' fragments for a block."""
        (*batch, top, left), found = corner, []
        for x, axes in zip(self.arrays, self.flat, strict=True):
            part = layout.astype(x.dtype)
            for axis in axes:
                part = part.collapsed(axis)
            found.append(part.load(x[*batch, top:, left:], fill=None if is_whole else 0))
        return found

    def of_fragments(self, sums: Any, corner: Any, shape: Any, is_whole: bool, fetched: Any = None) -> Any:
        """For a block of a matrix of this shape."""
        (top, left), layout = corner[-2:], sums[0].layout
        items = [*sums[1:], *(self.fetch(layout, corner, is_whole) if fetched is None else fetched)]
        if is_whole or not self.may_fault:
            return sums[0].map(self.of, *items)

        def if_inside(first: Any, row: Any, column: Any, *rest: Any) -> Any:
            return self.of(first, *rest) if (top + row < shape[0]) & (left + column < shape[1]) else False

        return sums[0].map(if_inside, *tile.indices(layout), *items)


@dataclass(frozen=True)
class Stored:
    """`outs` is the result, or with no epilogue, has the sums of each product. Its first axis is for parts of k."""

    outs: Any
    epilogue: Epilogue | None
    is_whole: Const[bool] = False  # whether every tile is

    def at(self, index: Any, sums: Any, part: Any = 0) -> None:
        store_each(self.outs, (part, *index), [self.epilogue.at(index, sums)] if self.epilogue else sums)

    def open(self, planes: int, columns: int, blocks: int, maps: bool) -> Any:
        return [tile.Writer(out, planes, columns, blocks, maps) for out in self.outs]

    def start(self, layout: Any) -> Any:
        return ()

    def fetch(self, layout: Any, corner: Any) -> Any:
        return None

    def add(self, writers: Any, state: Any, sums: Any, part: Any, corner: Any, fetched: Any = None) -> Any:
        (*batch, top, left), width = corner, writers[0].columns
        if top < self.outs[0].shape[-2]:
            for column in cb.unroll(range(0, sums[0].shape[1], width)):
                blocks, at = [each[:, column : column + width] for each in sums], (*batch, top, left + column)
                if self.epilogue:
                    blocks = [self.epilogue.of_fragments(blocks, at, self.outs[0].shape[-2:], self.is_whole)]
                for writer, block in zip(writers, blocks, strict=True):
                    writer.store(block, (part, *at))
        return state

    def finish(self, state: Any, layout: Any, span: Any, corner: Any) -> None:
        pass


@dataclass(frozen=True)
class Reduced:
    """`outs` is the result, or has the numbers of the reducer's state. Its first axis is for spans of columns."""

    outs: Any
    epilogue: Epilogue
    reducer: Const[Any]
    columns: int
    is_final: Const[bool]
    is_whole: Const[bool] = False

    def open(self, planes: int, columns: int, blocks: int, maps: bool) -> Any:
        return None

    def start(self, layout: Any) -> Any:
        return tuple(self.reducer.identity() for _ in layout.by_row())

    def fetch(self, layout: Any, corner: Any) -> Any:
        """Ahead of the product, if it is only one row or column."""
        is_little = len(self.epilogue.flat) == 1 and self.epilogue.flat[0]
        return self.epilogue.fetch(layout, corner, self.is_whole) if is_little else None

    def add(self, writers: Any, state: Any, sums: Any, part: Any, corner: Any, fetched: Any = None) -> Any:
        reducer, left, shape = self.reducer, corner[-1], (self.outs[0].shape[-1], self.columns)
        values = self.epilogue.of_fragments(sums, corner, shape, self.is_whole, fetched)
        if not self.is_whole:
            nothing, columns = as_tuple(reducer.identity())[0], tile.indices(values.layout)[1]
            values = values.map(lambda x, column: x if left + column < self.columns else nothing, columns)
        first = left + values.layout.origin(plane.lane)[1]
        rows = [([values.values[k] for k in places], offsets) for places, offsets in values.layout.by_row()]
        parts = [self._fold(items, first, offsets) for items, offsets in rows]
        return tuple(reducer.combine(old, new) for old, new in zip(state, parts, strict=True))

    def _fold(self, items: Any, first: Any, offsets: Any) -> Any:
        """To find an index, it is less work to find the group first, and then look only in that."""
        if self.reducer.needs_indices and len(items) > 2 * _GROUP and not len(items) % _GROUP:
            groups = [cb.Vector(items[k : k + _GROUP]) for k in range(0, len(items), _GROUP)]
            group = self.reducer.fold([self.reducer.choose(each) for each in groups], 0, range(len(groups)), 1)[1]
            items, first, offsets = groups[0], first + group * offsets[_GROUP], offsets[:_GROUP]
            for k in cb.unroll(range(1, len(groups))):
                items = cb.select(group == k, groups[k], items)
        return self.reducer.fold(items, first, offsets, 1)

    def finish(self, state: Any, layout: Any, span: Any, corner: Any) -> None:
        (*batch, top), rows = corner, tile.indices(layout)[0].values
        for row, total in zip(rows, tile.join_rows(layout, state, self.reducer.combine), strict=True):
            numbers = as_tuple(self.reducer.finish(total, self.columns) if self.is_final else total)
            if layout.origin(plane.lane)[1] == 0 and top + row < self.outs[0].shape[-1]:
                store_each(self.outs, (span, *batch, top + row), numbers)


def add_parts(parts: Any, count: Const[int], result: Stored) -> None:
    """The second step of a product that was split along k."""
    index = cb.indices()
    result.at(index, [sum([each[k, *index] for k in cb.unroll(range(count))]) for each in parts])


def join_spans(states: Any, reducer: Const[Reducer], columns: int, out: Any) -> None:
    """The second step of a reduction that was split among cubes."""
    index, total = cb.indices(), reducer.identity()
    for span in range(len(states[0])):
        total = reducer.combine(total, bare(tuple([each[span, *index] for each in states])))
    out[index] = reducer.finish(total, columns)
