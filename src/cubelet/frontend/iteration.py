"""What `for` can run over, and indexing Python's sequences by run-time values.

Iteration is internal: an iterable calls its consumer for each item, for as long as `going()` is true.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir.nodes import Constant, Value
from ..ir.types import boolean, i64
from .context import Context
from .flow import Action, branch, each_option
from .joins import Union
from .journal import Slot
from .loops import MAX_UNROLL, loop, repeat
from .numbers import Number, Range, Runtime, as_index, cast, describe, integer, is_number, number
from .tensors import View, range_length

Consumer = Callable[[Any], Any]

_FEW_ITEMS = 16  # which are quicker to choose among than to load


class _Iterator(Runtime):
    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self.state = ctx.journal.adopt({"used": False})

    def use_up(self) -> None:
        if self.state["used"] is not False:
            raise self.ctx.error(f"{self!r} can be used only once", "make it a tuple, or write it out again")
        self.ctx.journal.write(self.state, "used", True)


class Generator(_Iterator):
    """A generator expression, or a call of a generator function. It is evaluated where it is consumed."""

    def __init__(self, ctx: Context, run: Callable[[Consumer, Action], None]) -> None:
        super().__init__(ctx)
        self.run = run

    def __repr__(self) -> str:
        return "a generator"


class Indexed(_Iterator):
    """A sequence whose items can be had by a run-time position."""

    def __init__(self, ctx: Context, length: Value, item: Callable[[Value], Any], at_most: int | None = None) -> None:
        super().__init__(ctx)
        self.at_most = at_most  # set if it draws on a Python sequence, and so is best unrolled
        self.length = length
        self.item = item

    def __repr__(self) -> str:
        return "an iterator"


def as_range(ctx: Context, numbers: range | Range) -> Range:
    if isinstance(numbers, Range):
        return numbers
    return Range(ctx, *(as_index(ctx, n) for n in (numbers.start, numbers.stop, numbers.step)))


def indexed(ctx: Context, thing: Any) -> Indexed | None:
    """An iterator is used up, and this takes its place."""
    b = ctx.b
    if isinstance(thing, np.ndarray):
        thing = View.table(ctx, thing)
    if isinstance(thing, range):
        thing = as_range(ctx, thing)
    if isinstance(thing, View):
        return Indexed(ctx, as_index(ctx, thing.length()), thing.item)
    if isinstance(thing, Range):
        length = range_length(ctx, thing.start, thing.stop, thing.step)
        return Indexed(ctx, length, lambda i: integer(ctx, b.op("add", thing.start, b.op("mul", i, thing.step))))
    if not isinstance(thing, Indexed):
        return None
    thing.use_up()
    return Indexed(ctx, thing.length, thing.item, thing.at_most)


def both(ctx: Context, a: Any, b: Any) -> Any:
    return number(ctx, ctx.b.op("and", cast(ctx, a, boolean), cast(ctx, b, boolean)))


def iterate(ctx: Context, iterable: Any, consume: Consumer, going: Action = lambda: True) -> None:
    if isinstance(iterable, Union):
        _iterate_whichever(ctx, iterable, consume, going)
    elif isinstance(iterable, Generator):
        iterable.use_up()
        iterable.run(consume, going)
    elif isinstance(iterable, range | Range):
        _count(ctx, as_range(ctx, iterable), consume, going)
    elif (sequence := indexed(ctx, iterable)) is not None:
        _visit(ctx, sequence, consume, going)
    elif isinstance(iterable, Runtime) or is_number(iterable):
        raise ctx.error(f"{describe(iterable)} cannot be iterated over", "loop over `range(...)`, a tensor or a tuple")
    else:
        for item in ctx.native(iter, ctx.observe(iterable)):
            ctx.step()
            if (go := going()) is False:
                break
            branch(ctx, go, functools.partial(consume, item))


def _iterate_whichever(ctx: Context, union: Union, consume: Consumer, going: Action) -> None:
    """Sequences of one length share one loop, whose length is then known."""
    lengths = {len(ctx.observe(option)) if isinstance(option, list | tuple) else None for option in union.options}
    if len(lengths) > 1 or (length := lengths.pop()) is None:
        each_option(ctx, lambda option: iterate(ctx, option, consume, going), union)
    else:
        iterate(ctx, tuple(range(length)), lambda k: consume(each_option(ctx, operator.itemgetter(k), union)), going)


def _visit(ctx: Context, sequence: Indexed, consume: Consumer, going: Action) -> None:
    b = ctx.b

    def visit(position: Any) -> None:
        consume(sequence.item(as_index(ctx, position)))

    if sequence.at_most is None:
        _count(ctx, Range(ctx, b.constant(0), sequence.length, b.constant(1)), visit, going)
    for k in range(sequence.at_most or 0):
        branch(ctx, both(ctx, going(), number(ctx, b.op("lt", k, sequence.length))), functools.partial(visit, k))


def count_at_run_time(ctx: Context, numbers: Range, consume: Consumer, going: Action, hint: str | None = None) -> None:
    b, stop, step = ctx.b, numbers.stop, numbers.step
    counter = ctx.journal.adopt([integer(ctx, numbers.start)])

    def test() -> Any:
        i = as_index(ctx, counter[0])
        if isinstance(step, Constant):
            inside = b.op("lt", i, stop) if step.value > 0 else b.op("lt", stop, i)
        else:
            inside = b.op("select", b.op("lt", 0, step), b.op("lt", i, stop), b.op("lt", stop, i))
        return both(ctx, going(), number(ctx, inside))

    def body() -> None:
        i = counter[0]
        consume(i)
        code = "add" if isinstance(step, Constant) and abs(step.value) == 1 else "saturating_add"
        ctx.journal.write(counter, 0, integer(ctx, b.op(code, as_index(ctx, i), step)))

    loop(ctx, test, body, Slot(counter, 0), hint)


def _count(ctx: Context, numbers: Range, consume: Consumer, going: Action) -> None:
    start, stop, step = numbers.start, numbers.stop, numbers.step
    at_run_time = functools.partial(count_at_run_time, ctx, numbers, consume, going)
    if isinstance(start, Constant) and isinstance(stop, Constant) and isinstance(step, Constant):
        trips = max(0, -((start.value - stop.value) // step.value))
        repeat(ctx, at_run_time, going, lambda n: consume(start.value + n * step.value), trips)
    else:
        at_run_time()


def limit_length(ctx: Context, length: int) -> None:
    if length > MAX_UNROLL:
        raise ctx.error(f"this has more than {MAX_UNROLL} items, too many to unroll", "use a `range` or a tensor")


def items(ctx: Context, iterable: Any) -> list[Any]:
    """All the items, of which there must be a compile-time number."""
    if isinstance(iterable, Union):
        return list(each_option(ctx, lambda option: tuple(items(ctx, option)), iterable))
    if not isinstance(iterable, Runtime | np.ndarray) and not is_number(iterable):
        found: list[Any] = ctx.native(list, itertools.islice(ctx.native(iter, ctx.observe(iterable)), MAX_UNROLL + 1))
        limit_length(ctx, len(found))
        return found
    found = ctx.journal.adopt([])

    def append(item: Any) -> None:
        if ctx.journal.under_run_time_control(found):
            raise ctx.error(
                "the number of items here must be known while compiling, but it depends on a run-time value",
                "use a `for` loop, give `sum`, `min` or `max` a generator, or make the length a `Const`",
            )
        ctx.journal.reshape(found)
        found.append(item)

    iterate(ctx, iterable, append)
    return list(found)


def unpack(ctx: Context, iterable: Any, count: int) -> Sequence[Any]:
    if isinstance(iterable, Union):
        return list(each_option(ctx, lambda option: tuple(unpack(ctx, option, count)), iterable))
    if is_number(iterable):
        raise ctx.error(f"{describe(iterable)} cannot be unpacked into {count} names", "unpack a tuple or a row")
    sequence = indexed(ctx, iterable)
    if sequence is not None and not isinstance(sequence.length, Constant):
        ctx.check(
            ctx.b.op("eq", sequence.length, count),
            ValueError,
            f"expected {count} values to unpack, got ",
            sequence.length,
        )
        return [sequence.item(ctx.b.constant(k)) for k in range(count)]
    found = items(ctx, sequence if isinstance(iterable, Indexed) else iterable)
    if len(found) != count:
        raise ctx.error(f"there are {len(found)} values to unpack into {count} names", "give one name for each value")
    return found


def position(ctx: Context, index: Any, length: Value, what: str) -> Value:
    """An index into a Python sequence, where a negative one counts from the end."""
    b, given = ctx.b, as_index(ctx, index)
    i = b.op("select", b.op("lt", given, 0), b.op("add", given, length), given)
    ctx.check(
        b.op("below", i, length), IndexError, "index ", given, f" is out of range for a {what} of length ", length
    )
    return i


def choose(ctx: Context, i: Value, low: int, high: int, use: Callable[[int], Any]) -> Any:
    """`use(i)`, for a run-time `i` from `low` up to `high`."""
    ctx.selections += 1
    if high - low == 1:
        return use(low)
    middle = (low + high) // 2
    lower = number(ctx, ctx.b.op("lt", i, middle))
    return branch(ctx, lower, lambda: choose(ctx, i, low, middle, use), lambda: choose(ctx, i, middle, high, use))


def look_up(ctx: Context, sequence: Sequence[Any], index: Number) -> Any:
    """An item of a tuple or list. Many constants of one type become a table in memory."""
    kinds = set(map(type, ctx.observe(sequence)))
    if len(sequence) > _FEW_ITEMS and (kinds == {float} or (kinds == {int} and _fit(sequence))):
        i = position(ctx, index, ctx.b.constant(len(sequence)), type(sequence).__name__)
        dtype = ctx.float if kinds == {float} else i64
        table = ctx.journal.adopt(np.array([dtype.convert(x) for x in sequence], dtype.dtype))
        return number(ctx, View.table(ctx, table).item(i).value, weak=True)
    return pick(ctx, sequence, index, sequence.__getitem__)


def _fit(integers: Sequence[int]) -> bool:
    return bool(i64.min <= min(integers) and max(integers) <= i64.max)


def pick(ctx: Context, sequence: Sequence[Any], index: Number, use: Callable[[int], Any]) -> Any:
    """`use` the position in a tuple or list that a run-time index names."""
    i = position(ctx, index, ctx.b.constant(len(ctx.observe(sequence)), i64), type(sequence).__name__)
    if not sequence:
        raise ctx.fault(IndexError, f"the {type(sequence).__name__} is empty")
    return choose(ctx, i, 0, len(sequence), use)
