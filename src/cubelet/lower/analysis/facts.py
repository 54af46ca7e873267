"""What is known of integers at each point of a kernel, from their definitions and the conditions that led there."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...ir.nodes import FALSE, TRUE, Block, Constant, Op, Value
from ...ir.rewrite import Rewriter
from .intervals import Interval, fixed, hull, unwrapped, whole, within

_DEEPEST = 128  # of the parts of a condition that are heeded: each exit from an unrolled loop adds one


class Induction(NamedTuple):
    """A carried value that only ever moves one way."""

    start: Value
    direction: int
    step: Value | None  # if it is the same in every iteration
    stop: Value | None  # if the loop ends when it gets there
    inclusive: bool = False


def _leaves(root: Value, parts: Callable[[Value], Sequence[Value]]) -> list[Value]:
    """The values under `root` that have no parts, each once."""
    seen, pending, leaves = {root}, [root], []
    while pending:
        below = parts(value := pending.pop())
        leaves += [value] * (not below)
        pending += [part for part in reversed(dict.fromkeys(below)) if part not in seen]
        seen.update(below)
    return leaves


def conjuncts(condition: Value) -> list[Value]:
    return _leaves(condition, lambda value: op.args if (op := value.source("and")) else ())


def _alternatives(value: Value) -> Sequence[Value]:
    op = value.source("select", "if")
    if op is None:
        return ()
    return op.args[1:] if op.code == "select" else [side.yields[op.results.index(value)] for side in op.blocks]


def _steps(end: Value, param: Value) -> list[Value | None] | None:
    """What may have been added to `param` to give `end`. None among them is for nothing."""
    steps: list[Value | None] = []
    for value in _leaves(end, _alternatives):
        op = value.source("add", "saturating_add")
        if value is not param and not (op and param in op.args):
            return None
        steps.append(op.args[op.args[0] is param] if op else None)
    return steps


class Facts:
    """Follows a kernel in order. Whoever walks it calls `define`, `assume` and `enter_loop` on the way."""

    def __init__(self, across_lanes: bool = False) -> None:
        """Bounds hold `across_lanes` unless one of them has had a fault, so no check may be dropped on that basis."""
        self.across_lanes = across_lanes
        self.bounds: dict[Value, Interval] = {}  # where each is defined
        self.exact: set[Op] = set()  # the operations that never wrap or saturate
        self.inductions: dict[Value, Induction] = {}
        self.orders: list[tuple[Value, Value, int]] = []  # here, a + gap <= b for each (a, b, gap)
        self._here: dict[Value, Interval] = {}

    def interval(self, value: Value) -> Interval:
        return self._here.get(value) or self.bounds.get(value) or fixed(value) or whole(value.type)

    def define(self, op: Op) -> None:
        for value in op.results:
            self.bounds[value] = whole(value.type)
        if len(op.results) == 1 and not op.result.type.is_float and (op.is_pure or self.across_lanes):
            interval = unwrapped(op, [self.interval(arg) for arg in op.args])
            if interval and isinstance(op.attr, tuple):
                interval = max(interval[0], op.attr[0]), min(interval[1], op.attr[1])
            if interval and interval[0] <= interval[1] and within(interval, whole(op.result.type)):
                self.bounds[op.result] = interval
                self.exact.add(op)
        if op.code in ("check", "assume"):
            self.assume(op.args[0], True)

    @contextmanager
    def scope(self) -> Iterator[None]:
        here, orders = self._here, len(self.orders)
        self._here = dict(here)
        try:
            yield
        finally:
            self._here = here
            del self.orders[orders:]

    def assume(self, condition: Value, truth: bool, depth: int = _DEEPEST) -> None:
        if not depth or isinstance(condition, Constant) or self._here.get(condition) == (truth, truth):
            return
        self._here[condition] = int(truth), int(truth)
        op = condition.op
        if op is None:
            return
        a, b = op.args[0] if op.args else TRUE, op.args[-1] if op.args else TRUE
        if op.code == "not":
            self.assume(a, not truth, depth - 1)
        elif op.code == ("and" if truth else "or"):
            self.assume(a, truth, depth - 1)
            self.assume(b, truth, depth - 1)
        elif op.code == "if":  # a short-circuit: this outcome rules out the side that yields the other
            for side, taken in zip(op.blocks, (True, False), strict=True):
                if side.yields[op.results.index(condition)] is (FALSE if truth else TRUE):
                    self.assume(a, not taken, depth - 1)
        elif not a.type.is_int:
            return
        elif op.code in ("lt", "le"):
            self._order(*((a, b) if truth else (b, a)), int((op.code == "lt") == truth))
        elif op.code == "below" and truth:
            self._order(a, b, 1)
            self._order(Constant(a.type, 0), a, 0)
        elif op.code == ("eq" if truth else "ne"):
            self._order(a, b, 0)
            self._order(b, a, 0)
        elif op.code in ("eq", "ne"):
            for x, y in ((a, b), (b, a)):
                if self.interval(x)[1] <= self.interval(y)[0]:
                    self._order(x, y, 1)

    def _order(self, a: Value, b: Value, gap: int) -> None:
        self.orders.append((a, b, gap))
        (a_low, a_high), (b_low, b_high) = self.interval(a), self.interval(b)
        if a_low + gap <= b_high:  # else this code is never reached
            self._here[a] = a_low, min(a_high, b_high - gap)
            self._here[b] = max(b_low, a_low + gap), b_high

    def enter_loop(self, loop: Op) -> None:
        head, body = loop.blocks
        tests = [op for part in conjuncts(head.yields[0]) if (op := part.source("lt", "le"))]
        found = {}
        for param, start, end in zip(head.params, loop.args, body.yields, strict=True):
            steps = _steps(end, param) if param.type.is_int else None
            found[param] = (steps and self._induct(param, start, end, steps, tests)) or whole(param.type)
        for param, start, end in zip(head.params, loop.args, body.yields, strict=True):
            if param.type.is_int and param not in self.inductions:
                found[param] = self._picked(param, start, end, found)
        ends = next((test.args for test in tests if all(arg in found and arg.type.is_int for arg in test.args)), ())
        if ends and self.inductions.keys().isdisjoint(ends) and not body.contains("while"):
            found |= self._closing_in(loop, ends, found)
        self.bounds |= found
        self.bounds |= zip(loop.results, found.values(), strict=True)

    def _picked(self, param: Value, start: Value, end: Value, carried: dict[Value, Interval]) -> Interval:
        """The bounds of a value that only keeps one of the counter's, as the index of the best so far does."""
        parts = [self.interval(start)]
        for value in _leaves(end, _alternatives):
            op = value.source("add")
            counter, more = (op.args[0], fixed(op.args[1])) if op else (value, (0, 0))
            if more and counter in carried and counter in self.inductions:
                parts.append((carried[counter][0] + more[0], carried[counter][1] + more[1]))
            elif value is not param:
                parts.append(fixed(value) or whole(param.type))
        return hull(*parts) if within(hull(*parts), whole(param.type)) else whole(param.type)

    def _closing_in(self, loop: Op, ends: list[Value], carried: dict[Value, Interval]) -> dict[Value, Interval]:
        """The bounds of two values that stay between their starts, as in a binary search, by a guess and its proof."""
        head, body = loop.blocks
        starts = {end: self.interval(loop.args[head.params.index(end)]) for end in ends}
        low, high = hull(*starts.values())
        for guess in (
            dict.fromkeys(ends, (low, high)),
            dict(zip(ends, [(low + 1, high + 1), (low, high)], strict=True)),
        ):
            guess = {end: hull(guess[end], starts[end]) for end in ends}
            trial = Facts(self.across_lanes)
            trial.bounds, trial._here = self.bounds | carried | guess, dict(self._here)
            trial._follow(head)
            trial.assume(loop.condition, True)
            trial._follow(body)
            if all(within(trial.interval(body.yields[head.params.index(end)]), guess[end]) for end in ends):
                return guess if all(within(guess[end], whole(end.type)) for end in ends) else {}
        return {}

    def _is_outside(self, value: Value) -> bool:
        return value in self.bounds or fixed(value) is not None

    def _induct(
        self, param: Value, start: Value, end: Value, steps: list[Value | None], tests: list[Op]
    ) -> Interval | None:
        if not all(step is None or self._is_outside(step) for step in steps):
            return None
        least, most = hull(*((0, 0) if step is None else self.interval(step) for step in steps))
        if least < 0 < most:
            return None
        up = least >= 0
        test = next((op for op in tests if op.args[not up] is param and self._is_outside(op.args[up])), None)
        stop = test.args[up] if test else None
        first, last = self.interval(start), self.interval(stop) if stop else whole(param.type)
        slack = bool(test and test.code == "lt")
        reach = hull(first, (last[1] - slack + most,) * 2) if up else hull(first, (last[0] + slack + least,) * 2)
        reach = (first[0], reach[1]) if up else (reach[0], first[1])
        if not within(reach, whole(param.type)):
            if end.source("saturating_add"):
                reach = max(reach[0], param.type.min), min(reach[1], param.type.max)
            elif param.type.bits == 64 and max(most, -least) <= 256 and within(first, (-(1 << 61), 1 << 61)):
                reach = (first[0], 1 << 62) if up else (-(1 << 62), first[1])  # it would take years to get further
            else:
                return None
            if not within(reach, whole(param.type)):
                return None
        step = steps[0] if len(steps) == 1 else None
        self.inductions[param] = Induction(start, 1 if up else -1, step, stop, not slack)
        return reach

    def join(self, branch: Op, sides: Sequence[Sequence[Interval]]) -> None:
        for value, *intervals in zip(branch.results, *sides, strict=True):
            self.bounds[value] = hull(*intervals)

    def follow(self, block: Block) -> Facts:
        """Learn all about a block, for those who need only `bounds` and `inductions`."""
        with self.scope():  # what its checks establish holds only after them
            self._follow(block)
        return self

    def _follow(self, block: Block) -> None:
        for op in block.ops:
            if op.code == "if":
                sides = []
                for side, taken in zip(op.blocks, (True, False), strict=True):
                    with self.scope():
                        self.assume(op.args[0], taken)
                        self._follow(side)
                        sides.append([self.interval(value) for value in side.yields])
                self.join(op, sides)
            elif op.code == "while":
                self.enter_loop(op)
                with self.scope():
                    self._follow(op.blocks[0])
                    self.assume(op.blocks[0].yields[0], True)
                    self._follow(op.blocks[1])
            else:
                self.define(op)


class InformedRewriter(Rewriter):
    """A rewriter that has the facts about the old kernel at the point that it has reached."""

    def __init__(self, across_lanes: bool = False) -> None:
        super().__init__()
        self.facts = Facts(across_lanes)
        self._yielded: dict[Op, list[list[Interval]]] = {}

    def visit(self, op: Op) -> None:
        if op.code == "if":
            super().visit(op)
            self.facts.join(op, self._yielded.pop(op))
        elif op.code == "while":
            self.facts.enter_loop(op)
            with self.facts.scope():
                super().visit(op)
        elif op.code in ("check", "assume"):
            super().visit(op)
            self.facts.define(op)
        else:
            self.facts.define(op)
            super().visit(op)

    def side(self, branch: Op, taken: bool) -> list[Value]:
        with self.facts.scope():
            self.facts.assume(branch.args[0], taken)
            values = super().side(branch, taken)
            intervals = [self.facts.interval(value) for value in branch.blocks[not taken].yields]
        self._yielded.setdefault(branch, []).append(intervals)
        return values

    def body(self, loop: Op) -> list[Value]:
        self.facts.assume(loop.blocks[0].yields[0], True)
        return super().body(loop)
