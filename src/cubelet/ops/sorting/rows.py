"""What the sorts and selections pass around: rows of raw bits, along the last axis."""

from __future__ import annotations

from typing import Any, NamedTuple

import cubelet as cb
from cubelet import Array

from ...lang.memory import WIDEST_ACCESS
from ..host import layouts
from ..parts.walk import visit

DIGIT_BITS = 8
RADIX = 1 << DIGIT_BITS
_BATCH = 16  # numbers that a unit has under way at once


class Rows(NamedTuple):
    """Numbers, as unsigned integers, and where each came from. A result leaves out either if it is not wanted.

    An input with no indices has 0, 1, 2 and so on. A result with shorter rows than its input gets their beginnings.
    """

    bits: Any
    indices: Any = None

    @property
    def shape(self) -> Any:
        return (self.indices if self.bits is None else self.bits).shape

    def origin(self, row: Any, place: Any) -> Any:
        return place if self.indices is None else self.indices[(*row, place)]

    def store(self, row: Any, place: Any, bits: Any, index: Any) -> None:
        if self.bits is not None:
            self.bits[(*row, place)] = bits
        if self.indices is not None:
            self.indices[(*row, place)] = index


def as_matrix(x: Array) -> Array:
    """The memory of an array that has no gaps, as contiguous rows of its length."""
    return layouts.view(x, (layouts.count_rows(x), x.shape[-1]), None)


def index_type(length: int) -> cb.DType:
    return cb.u32 if length < 1 << 32 else cb.i64


def digit_of(key: Any, shift: Any) -> Any:
    return cb.u32(key >> (shift & key.dtype.bits - 1)) & RADIX - 1


def visit_row(row: Any, function: Any) -> None:
    """The cube's units share out the calls of `function` on the numbers of a contiguous row."""
    width = WIDEST_ACCESS // row.itemsize
    visit(row, function, width, max(_BATCH // width, 1))
