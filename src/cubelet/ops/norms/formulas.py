"""What each operation gathers from a row, and how it then maps the row's elements.

A value here is a number, or a vector with a lane for each of several rows. A `stretch` is all or part of a row. It has
a `count` of elements, a `zero` value, and `total(term, combine, identity)`, which reduces a function of its elements.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from operator import add
from typing import Any, ClassVar

import numpy as np

import cubelet as cb
from cubelet import DType

from ..parts.reduce import fold
from ..parts.values import as_tuple, bare
from ..reductions.reducers import Reducer


class Formula:
    parts: ClassVar[int]  # of a state
    results: ClassVar[int]  # of `finish`

    def empty(self, zero: Any) -> Any:
        return (zero,) * self.parts

    def summarise(self, stretch: Any) -> Any:
        """Its state."""
        raise NotImplementedError

    def combine(self, a: Any, b: Any) -> Any:
        raise NotImplementedError

    def finish(self, state: Any, length: Any) -> Any:
        """The statistics of a whole row."""
        raise NotImplementedError

    def apply(self, x: Any, *statistics: Any) -> Any:
        raise NotImplementedError


def _itself(x: Any) -> Any:
    return x


def _add_pairs(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1]


def _nan_if_infinite(total: Any) -> Any:
    return total + (total - total)


@dataclass(frozen=True)
class Exponentials(Formula):
    """The state is a shift, and the sum of `exp(x - shift)`. The shift is finite, so infinities never cancel."""

    is_rough: cb.Const[bool]  # whether the result has too few digits to show the rounding of a product
    parts, results = 2, 2

    def exp(self, x: Any) -> Any:
        return np.exp2(x * math.log2(math.e)) if self.is_rough else math.exp(x)

    def empty(self, zero: Any) -> Any:
        return zero + zero.dtype.min, zero

    def summarise(self, stretch: Any) -> Any:
        lowest, _ = self.empty(stretch.zero)
        shift = np.fmin(np.fmax(stretch.total(_itself, np.fmax, lowest), lowest), -lowest)
        return shift, stretch.total(lambda x: self.exp(x - shift), add, stretch.zero)

    def combine(self, a: Any, b: Any) -> Any:
        is_first, factor = a[0] > b[0], self.exp(-abs(a[0] - b[0]))
        greater, lesser = cb.select(is_first, a[1], b[1]), cb.select(is_first, b[1], a[1])
        return cb.select(is_first, a[0], b[0]), cb.fma(lesser, factor, greater)


@dataclass(frozen=True)
class LogSumExp(Exponentials):
    results = 1

    def finish(self, state: Any, length: Any) -> Any:
        return (state[0] + math.log(state[1]),)


@dataclass(frozen=True)
class Softmax(Exponentials):
    def finish(self, state: Any, length: Any) -> Any:
        return state[0], 1 / _nan_if_infinite(state[1])

    def apply(self, x: Any, *statistics: Any) -> Any:
        shift, factor = statistics
        return self.exp(x - shift) * factor


@dataclass(frozen=True)
class LogSoftmax(Exponentials):
    def finish(self, state: Any, length: Any) -> Any:
        return state[0], math.log(_nan_if_infinite(state[1]))

    def apply(self, x: Any, *statistics: Any) -> Any:
        shift, logarithm = statistics
        return x - shift - logarithm


@dataclass(frozen=True)
class RootMeanSquare(Formula):
    """The state is the sum of the squares."""

    eps: float
    parts, results = 1, 1

    def summarise(self, stretch: Any) -> Any:
        return (stretch.total(lambda x: x * x, add, stretch.zero),)

    def combine(self, a: Any, b: Any) -> Any:
        return (a[0] + b[0],)

    def finish(self, state: Any, length: Any) -> Any:
        return (cb.rsqrt(state[0] / length + self.eps),)

    def apply(self, x: Any, *statistics: Any) -> Any:
        return x * statistics[0]


@dataclass(frozen=True)
class Standardise(Formula):
    """The state is a count, the mean, what rounding left out of the mean, and the sum of squares about the two."""

    eps: float
    parts, results = 4, 3

    def summarise(self, stretch: Any) -> Any:
        zero, divisor = stretch.zero, max(stretch.count, 1)
        mean = stretch.total(_itself, add, zero) * (1 / divisor)
        excess, squares = stretch.total(lambda x: (x - mean, (x - mean) * (x - mean)), _add_pairs, (zero, zero))
        rest = excess / divisor
        return zero + stretch.count, mean, rest, max(squares - excess * rest, 0)

    def combine(self, a: Any, b: Any) -> Any:
        count, mean = a[0] + b[0], cb.select(a[0] > 0, a[1], b[1])
        gap = (b[1] - mean) + (b[2] - a[2])
        step = gap * (b[0] / max(count, 1))
        moved = mean + (a[2] + step)
        return count, moved, (mean - moved) + (a[2] + step), a[3] + b[3] + step * a[0] * gap

    def finish(self, state: Any, length: Any) -> Any:
        _, mean, rest, squares = state
        return mean, rest, cb.rsqrt(squares / length + self.eps)

    def apply(self, x: Any, *statistics: Any) -> Any:
        mean, rest, factor = statistics
        return (x - mean - rest) * factor


def weighted(x: Any, weight: Any = None, bias: Any = None) -> Any:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


class _Numbers:
    """A few numbers, as a stretch."""

    def __init__(self, values: Any, type: DType) -> None:
        self.values, self.zero, self.count = [type(x) for x in values], type(0), type(len(values))

    def total(self, term: Any, combine: Any, identity: Any) -> Any:
        return fold([term(x) for x in self.values], combine)


@dataclass(frozen=True)
class Statistics(Reducer):
    """A formula as a reduction over any axes. A reducer's state of one number is no tuple."""

    formula: Formula
    type: DType

    @property
    def types(self) -> tuple[DType, ...]:
        return (self.type,) * self.formula.parts

    def identity(self) -> Any:
        return bare(self.formula.empty(self.type(0)))

    def fold(self, items: Any, first: Any, offsets: Any, step: Any) -> Any:
        return bare(self.formula.summarise(_Numbers(items, self.type)))

    def combine(self, a: Any, b: Any) -> Any:
        return bare(self.formula.combine(as_tuple(a), as_tuple(b)))

    def finish(self, state: Any, count: Any) -> Any:
        return bare(self.formula.finish(as_tuple(state), count))
