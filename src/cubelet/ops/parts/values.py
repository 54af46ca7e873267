"""A value that units share may be a number, a vector, or a tuple of such values."""

from __future__ import annotations

from typing import Any

import cubelet as cb


def each(function: Any, value: Any, *others: Any) -> Any:
    """`function` of each number in `value`, and of what stands in its place in the others."""
    if not isinstance(value, tuple):
        return function(value, *others)
    parts = [each(function, *alike) for alike in zip(value, *others, strict=True)]
    return tuple(parts) if type(value) is tuple else type(value)(*parts)


def as_tuple(value: Any) -> Any:
    return value if isinstance(value, tuple) else (value,)


def bare(values: Any) -> Any:
    """Undoes `as_tuple`."""
    return values if len(values) > 1 else values[0]


def store_each(arrays: Any, index: Any, numbers: Any) -> None:
    for array, number in zip(arrays, numbers, strict=True):
        array[index] = number


class Slots:
    """Shared memory for so many values like `model`."""

    def __init__(self, shape: Any, model: Any) -> None:
        self.model = model
        self.arrays = [cb.shared(shape, type(number)) for number in _numbers(model)]

    def __setitem__(self, index: Any, value: Any) -> None:
        store_each(self.arrays, index, _numbers(value))

    def __getitem__(self, index: Any) -> Any:
        numbers = [array[index] for array in self.arrays]
        return each(lambda like: type(like)(numbers.pop(0)), self.model)


def _numbers(value: Any) -> Any:
    return [number for part in value for number in _numbers(part)] if isinstance(value, tuple) else [value]
