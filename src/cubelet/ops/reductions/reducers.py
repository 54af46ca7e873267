"""What each reduction computes, in the kernel language. A state is a number, or a flat tuple of them."""

from __future__ import annotations

import dataclasses
import math
import operator
from typing import Any, ClassVar

import cubelet as cb
from cubelet import DType

from ..parts.reduce import fold
from ..parts.values import as_tuple, bare


class Reducer:
    """An item is a number, or a tuple with one from each input. `combine` is associative."""

    is_ordered = False  # whether `combine` has to get its operands in order
    needs_indices: ClassVar[bool] = False

    @property
    def types(self) -> tuple[DType, ...]:
        """Of the state's numbers."""
        raise NotImplementedError

    def identity(self) -> Any:
        raise NotImplementedError

    def lift(self, item: Any) -> Any:
        return item

    def combine(self, a: Any, b: Any) -> Any:
        raise NotImplementedError

    def fold(self, items: Any, first: Any, offsets: Any, step: Any) -> Any:
        """The state of a few items. Each one's index is `first`, plus its compile-time offset times `step`."""
        return fold([self.lift(item) for item in items], self.combine)

    def finish(self, state: Any, count: Any) -> Any:
        return state


def _summed_as(type: DType) -> Any:
    return cb.f32 if type.is_narrow else type if type.is_float else int


@dataclasses.dataclass(frozen=True)
class Sum(Reducer):
    """Of the items as `type`. With `operation` it is a product."""

    type: DType
    operation: Any = operator.add

    @property
    def types(self) -> tuple[DType, ...]:
        return (_summed_as(self.type) if self.type.is_float else cb.i64,)

    def identity(self) -> Any:
        return _summed_as(self.type)(self.operation is operator.mul)

    def lift(self, item: Any) -> Any:
        return _summed_as(self.type)(self.type(item))

    def combine(self, a: Any, b: Any) -> Any:
        return self.operation(a, b)


@dataclasses.dataclass(frozen=True)
class Mean(Sum):
    result: DType = cb.f32

    def finish(self, state: Any, count: Any) -> Any:
        return _summed_as(self.result)(state) / count


@dataclasses.dataclass(frozen=True)
class Variance(Reducer):
    """The count, the mean and the sum of squares about it, which merge stably (Chan, Golub and LeVeque, 1979)."""

    type: DType
    ddof: float
    takes_root: bool

    @property
    def types(self) -> tuple[DType, ...]:
        return (self.type,) * 3

    def identity(self) -> Any:
        return (self.type(0),) * 3

    def fold(self, items: Any, first: Any, offsets: Any, step: Any) -> Any:
        values = [self.type(item) for item in items]
        mean = fold(values, operator.add) * (1 / len(values))
        return self.type(len(values)), mean, fold([(value - mean) ** 2 for value in values], operator.add)

    def combine(self, a: Any, b: Any) -> Any:
        count, apart = a[0] + b[0], b[1] - a[1]
        shift = apart * (b[0] / max(count, 1))
        return count, a[1] + shift, a[2] + b[2] + apart * a[0] * shift

    def finish(self, state: Any, count: Any) -> Any:
        variance = state[2] / max(self.type(count) - self.ddof, 0)
        return math.sqrt(variance) if self.takes_root else variance


@dataclasses.dataclass(frozen=True)
class Extreme(Reducer):
    """`choose` is `min` or `max`. On the items as `bool`, those are `all` and `any`."""

    type: DType
    choose: Any

    @property
    def types(self) -> tuple[DType, ...]:
        return (self.type.computed_as,)

    def identity(self) -> Any:
        low, high = (-math.inf, math.inf) if self.type.is_float else (self.type.min, self.type.max)
        return self.type.computed_as(low if self.choose is max else high)

    def lift(self, item: Any) -> Any:
        return self.type.computed_as(item)

    def combine(self, a: Any, b: Any) -> Any:
        return self.choose(a, b)

    def finish(self, state: Any, count: Any) -> Any:
        if self.type is cb.f8e5m2:  # a conversion would saturate an infinity, and this is the top of an `f16`
            return cb.bitcast(cb.u8(cb.bitcast(cb.f16(state), cb.u16) >> 8), cb.f8e5m2)
        return state


@dataclasses.dataclass(frozen=True)
class ArgExtreme(Extreme):
    """The first index of the extreme, or of a NaN."""

    needs_indices = True

    @property
    def types(self) -> tuple[DType, ...]:
        return cb.f32 if self.type.is_narrow else self.type, cb.i64

    def identity(self) -> Any:
        return self.types[0](Extreme.identity(self)), cb.i64.max

    def fold(self, items: Any, first: Any, offsets: Any, step: Any) -> Any:
        values = [self.types[0](item) for item in items]
        best, offset = fold(values, self.choose), 0
        for value, place in zip(values[::-1], offsets[::-1], strict=True):
            offset = place if (value == best) | (value != value) else offset
        return best, first + offset * step

    def combine(self, a: Any, b: Any) -> Any:
        best = self.choose(a[0], b[0])
        a_has_it, b_has_it = (a[0] == best) | (a[0] != a[0]), (b[0] == best) | (b[0] != b[0])
        return best, a[1] if a_has_it & (~b_has_it | (a[1] < b[1])) else b[1]

    def finish(self, state: Any, count: Any) -> Any:
        return state[1]


@dataclasses.dataclass(frozen=True)
class Custom(Reducer):
    """A user's. With no identity, the state starts with a flag that says whether it holds anything yet."""

    operation: Any
    map: Any
    value_types: tuple[DType, ...]
    is_tuple: bool
    nothing: tuple[Any, ...] | None
    is_ordered: bool

    @property
    def types(self) -> tuple[DType, ...]:
        return (cb.bool,) * (self.nothing is None) + self.value_types

    def _state(self, value: Any, is_there: Any = True) -> Any:
        numbers = [type(number) for type, number in zip(self.value_types, as_tuple(value), strict=True)]
        return bare((is_there, *numbers) if self.nothing is None else tuple(numbers))

    def finish(self, state: Any, count: Any = 0) -> Any:
        numbers = as_tuple(state)[self.nothing is None :]
        return numbers if self.is_tuple else numbers[0]

    def identity(self) -> Any:
        return self._state(self.nothing or (0,) * len(self.value_types), False)

    def lift(self, item: Any) -> Any:
        return self._state(item if self.map is None else self.map(*as_tuple(item)))

    def combine(self, a: Any, b: Any) -> Any:
        if self.nothing is None and not a[0] & b[0]:
            return a if a[0] else b
        return self._state(self.operation(self.finish(a), self.finish(b)))
