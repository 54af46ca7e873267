"""Has a long task pause now and then, to ask whether it is to stop, as it is after Ctrl-C.

A task counts down the operations that it runs in loops. At zero it calls the function whose address follows `failed`.
The hottest loops are left as they are: an innermost one that an array's size bounds is charged for when it has ended.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from ...ir.nodes import Block, Constant, Op, Param, Value
from .function import Function, Typed

_BUDGET = 1 << 20  # operations between pauses
_SHORT = 4096  # operations, which need no pause among them
_LONGEST_BLOCK = 3000  # lines
_SMALL = 1 << 20  # a constant that can be taken for a size
_KEEP_SIZE = {"add", "sub", "neg", "min", "max", "and", "shr", "div", "floordiv", "cast", "select", "saturating_add"}


class _Counter(NamedTuple):
    place: int  # among what the loop carries
    step: int
    stop: Value


def _counter(loop: Op, test: Value) -> _Counter | None:
    head, body = loop.blocks
    if both := test.source("and"):
        return _counter(loop, both.args[0]) or _counter(loop, both.args[1])
    if not (less := test.source("lt", "le")):
        return None
    for sign, (counter, stop) in (1, less.args), (-1, less.args[::-1]):
        if counter in head.params and (add := body.yields[place := head.params.index(counter)].source("add")):
            if add.args[0] is counter and isinstance(step := add.args[1], Constant) and step.value * sign > 0:
                is_fixed = stop not in head.params and stop.op not in head.ops
                return _Counter(place, step.value, stop) if is_fixed and counter.type.is_int else None
    return None


def _moves_with(offset: Value, counter: Value, depth: int = 6) -> bool:
    op = offset.source("add", "mul", "shl", "cast") if depth else None
    return offset is counter or bool(op and any(_moves_with(arg, counter, depth - 1) for arg in op.args))


def _walks_memory(loop: Op, counter: _Counter) -> bool:
    head, body = loop.blocks
    return any(_moves_with(op.args[0], head.params[counter.place]) for op in body.ops if op.code in ("load", "store"))


class Pauses:
    def __init__(self, f: Function, is_library: bool, leave_unless: Callable[[Typed], None]) -> None:
        """The numbers that the library gives its kernels are sizes. A user's may be anything."""
        self.f, self._is_library, self._leave_unless = f, is_library, leave_unless
        self._label, self._start = f.label, 0  # of the block in hand
        self._work, self._is_size = functools.cache(self._count_work), functools.cache(self._find_size)

    def _count_work(self, block: Block) -> float:
        """Operations, which are infinite if it has a loop that is not short."""
        return sum(self._of_loop(op) if op.code == "while" else 1 + sum(map(self._work, op.blocks)) for op in block.ops)

    def _of_loop(self, loop: Op) -> float:
        counter = _counter(loop, loop.condition)
        if counter and isinstance(start := loop.args[counter.place], Constant) and isinstance(counter.stop, Constant):
            trips: int = max((counter.stop.value - start.value) // counter.step, 0) + 1
            if (work := trips * sum(map(self._work, loop.blocks))) <= _SHORT:
                return work
        return math.inf

    def _find_size(self, value: Value) -> bool:
        """Whether it is no larger than an array or a launch, give or take a little."""
        if isinstance(value, Constant):
            return bool(abs(value.value) <= _SMALL)
        if isinstance(value, Param):
            return self._is_library or "_value" not in value.formula
        if (op := value.op) is None or op.blocks or op.code == "position" or self._is_library:
            return True
        if op.code == "mul" and isinstance(op.args[1], Constant):
            return all(map(self._is_size, op.args))
        return op.code in _KEEP_SIZE and all(map(self._is_size, op.args[op.code == "select" :]))

    def _hot_counter(self, loop: Op) -> _Counter | None:
        counter = _counter(loop, loop.condition)
        if counter and not self.f.variance.varies(loop.condition) and self._work(loop.blocks[1]) <= _SHORT:
            if _walks_memory(loop, counter) or all(map(self._is_size, [counter.stop, loop.args[counter.place]])):
                return counter
        return None

    @functools.cached_property
    def _left(self) -> Typed:
        slot = self.f.emit("ptr", "alloca i64", early=True)
        self.f.prologue.append(f"  store i64 {_BUDGET}, {slot}")
        return slot

    def _charge(self, work: Typed | int) -> Typed:
        f = self.f
        f.write(left := f.binary("sub", f.read("i64", self._left), work), self._left)
        return left

    def in_iteration(self, loop: Op) -> None:
        if self._of_loop(loop) > _SHORT and not self._hot_counter(loop):
            work = self._work(loop.blocks[1])
            self._spend(int(work if work < math.inf else len(loop.blocks[1].ops)) + 1)

    def _spend(self, work: int) -> None:
        f = self.f

        def pause() -> list[Typed]:
            f.write(Typed("i64", str(_BUDGET)), self._left)
            self._leave_unless(f.binary("icmp eq", f.ask_pool("i32", 1), 0))
            return []

        f.wish = ""
        f.either(f.binary("icmp sge", self._charge(work), 0), list, pause, likely=True)

    def after(self, op: Op) -> None:
        """A very long run of code also gets a pause, since LLVM's time grows with the square of a block's length."""
        f = self.f
        if op.code == "while":
            self._after_loop(op)
        if f.label != self._label:
            self._label, self._start = f.label, len(f.lines)
        elif len(f.lines) - self._start > _LONGEST_BLOCK:
            self._spend(_LONGEST_BLOCK)

    def _after_loop(self, loop: Op) -> None:
        f = self.f
        if f.loops and self._of_loop(loop) > _SHORT and (counter := self._hot_counter(loop)):
            ends = loop.results[counter.place], loop.args[counter.place]
            end, start = (f.resize(f.lane(each, Typed("i64", "0")), "i64", signed=True) for each in ends)
            weight = math.ceil(self._work(loop.blocks[1]) / abs(counter.step))
            self._charge(f.binary("mul", f.binary("sub", end, start), weight if counter.step > 0 else -weight))
