"""Functions of iterables."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from ...ir.types import i64
from .declare import stands_for


@stands_for(any)
def any_(items: Any) -> Any:
    for item in items:
        if item:
            return True
    return False


@stands_for(all)
def all_(items: Any) -> Any:
    return not any_(not item for item in items)


@stands_for(functools.reduce)
def reduce(combine: Any, items: Any, /, *initial: Any) -> Any:
    result = initial[0] if initial else None
    for item in items:
        result = item if not initial and result is None else combine(result, item)
    return result


def extreme(items: Any, choose: Any, *default: Any) -> Any:
    result = reduce(choose, items)
    if result is not None:
        return result
    if not default:
        raise ValueError("min() or max() of an empty sequence")
    return default[0]


@stands_for(map)
def map_(function: Any, *iterables: Any) -> Any:
    if len(iterables) == 1:
        return (function(item) for item in iterables[0])
    return (function(*row) for row in zip(*iterables))  # noqa: B905


@stands_for(filter)
def filter_(keep: Any, items: Any) -> Any:
    return (item for item in items if (item if keep is None else keep(item)))


@stands_for(iter)
def iter_(items: Any) -> Any:
    yield from items


def next_(items: Any, *default: Any) -> Any:
    for item in items:
        return item
    if not default:
        raise StopIteration
    return default[0]


def counted(items: Any, n: Any) -> Any:
    for item in items:
        yield n, item
        n += 1


@stands_for(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Any:
    while True:
        yield start
        start += step


@stands_for(itertools.product)
def product(*iterables: Any, repeat: int = 1) -> Any:
    factors = iterables * repeat
    if not factors:
        yield ()
        return
    for first in factors[0]:
        for rest in product(*factors[1:]):
            yield first, *rest


@stands_for(itertools.chain)
def chain(*iterables: Any) -> Any:
    for items in iterables:
        yield from items


def in_order(first: Any, second: Any, reverse: Any) -> Any:
    """Two rows, by their first items."""
    return (second, first) if (first[0] < second[0] if reverse else second[0] < first[0]) else (first, second)


@stands_for(list.sort)
def sort(items: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    for k, item in enumerate(sorted(items, key=key, reverse=reverse)):
        items[k] = item


@stands_for(list.index, tuple.index)
def index(items: Any, value: Any, start: Any = 0, stop: Any = i64.max, /) -> Any:
    for k, item in tuple(enumerate(items))[start:stop]:
        if item == value:
            return k
    raise ValueError("the value is not in the sequence")


@stands_for(list.count, tuple.count)
def count_of(items: Any, value: Any, /) -> Any:
    return sum(item == value for item in items)


def in_range(x: Any, start: Any, stop: Any, step: Any) -> Any:
    return (start <= x < stop if step > 0 else stop < x <= start) and (x - start) % step == 0
