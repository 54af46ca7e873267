"""Branches on run-time values, and the use of what they leave."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..ir.nodes import FALSE, TRUE
from ..lang.vectors import Vector
from .context import Context, NoValue, Unreachable
from .joins import DONT_CARE, Snapshot, Union, build, flatten, widen
from .journal import EXPIRED, UNBOUND, Slot
from .numbers import Number, common_kind, is_number, meet, number

Action = Callable[[], Any]

_STEPS_OF_A_PATH = 5


def nothing() -> None:
    pass


def name_after(value: Any, name: Any) -> None:
    if isinstance(value, Number) and isinstance(name, str) and not value.value.name:
        value.value.name = name
    elif isinstance(value, Vector) and isinstance(name, str):
        for k, lane in enumerate(value):
            name_after(lane, f"{name}{k}")


class Path:
    """One way through a branch, or one iteration of a loop: evaluated and undone."""

    def __init__(self, ctx: Context, run: Action) -> None:
        ctx.step(_STEPS_OF_A_PATH)
        frame, span = ctx.frame, ctx.b.span
        self.ctx, self.reached = ctx, True
        with ctx.b.inside() as self.block, ctx.journal.region() as self.region:
            try:
                self.result = _or_fault(ctx, run) if ctx.iterations else run()
            except Unreachable:
                self.reached = False
            # A function's variables no longer matter to a unit that has left it.
            gone = frame.flow["returned"] is True and (not frame.captured or frame.is_kernel)
            self.forgotten = frame.variables if gone else None
        ctx.b.span = span

    def trees(self, slots: Sequence[Slot], snapshot: Snapshot) -> list[Any]:
        """What it leaves in each slot, and its result."""
        if not self.reached:
            return [DONT_CARE for _ in (*slots, None)]
        if not slots and self.result is None:
            return [None]
        self.ctx.step(len(slots))
        with self.ctx.journal.replay(self.region):
            values = [DONT_CARE if slot.owner is self.forgotten else slot.get() for slot in slots]
            return [snapshot.capture(value) for value in (*values, self.result)]


def _or_fault(ctx: Context, run: Action) -> Any:
    """For a path that may never be taken, where the lack of a value is a fault if it is."""
    try:
        return run()
    except NoValue as error:
        ctx.b.span = error.span
        raise ctx.fault(error.exception, error.cause.removeprefix("TypeError: ")) from None


def branch(ctx: Context, condition: Any, then: Action, otherwise: Action = nothing) -> Any:
    """Evaluate both ways, and join their results and all that they assign."""
    if not isinstance(condition, Number):
        return then() if condition else otherwise()
    since = ctx.journal.now()
    sides = Path(ctx, then), Path(ctx, otherwise)
    slots = list(sides[0].region.after | sides[1].region.after)
    trees = [side.trees(slots, Snapshot(ctx, since)) for side in sides]
    templates = [widen(ctx, a, b) for a, b in zip(*trees, strict=True)]
    for side, mine in zip(sides, trees, strict=True):
        with ctx.b.inside(side.block):
            side.block.yields = [
                v for template, tree in zip(templates, mine, strict=True) for v in flatten(ctx, template, tree)
            ]
    values = iter(ctx.b.join(condition.value, sides[0].block, sides[1].block))
    if not (sides[0].reached or sides[1].reached):
        raise Unreachable
    for slot, template in zip(slots, templates, strict=False):
        if template is not DONT_CARE:
            assign_joined(ctx, slot, build(ctx, template, values))
    return build(ctx, templates[-1], values)


def assign_joined(ctx: Context, slot: Slot, value: Any) -> None:
    name_after(value, slot.key)
    ctx.journal.write(slot.owner, slot.key, value)


def settle(ctx: Context, value: Any, name: str = "") -> Any:
    """Make a joined value ready for use: it must be bound, and its numbers are promoted to one type."""
    alternatives = zip(value.flags, value.options, strict=True) if isinstance(value, Union) else [(TRUE, value)]
    cases = [(flag, option) for flag, option in alternatives if flag is not FALSE]
    if any(option is EXPIRED for _, option in cases):
        raise ctx.error(
            f"`{name or 'this'}` may hold a function, generator, text or memory from an iteration that has ended",
            "make it before the run-time loop, or use it only in the iteration that makes it",
        )
    for flag, option in cases:
        if option is UNBOUND:
            ctx.check(ctx.b.op("not", flag), UnboundLocalError, f"`{name}` was not assigned on the path that led here")
    cases = [case for case in cases if case[1] is not UNBOUND]
    if not cases:
        raise Unreachable
    joined = Union(ctx, [flag for flag, _ in cases], [option for _, option in cases])
    if len(cases) == 1 or not all(map(is_number, joined.options)):
        return joined if len(cases) > 1 else joined.options[0]
    kind = common_kind(ctx, joined.options)
    return distribute(ctx, joined, lambda option: number(ctx, meet(ctx, option, kind), kind.weak))


def distribute(ctx: Context, union: Union, use: Callable[[Any], Any], first: int = 0) -> Any:
    """Use whichever option holds. Misusing None is a fault if it happens, as in Python."""

    def attempt() -> Any:
        option = union.options[first]
        return _or_fault(ctx, lambda: use(None)) if option is None else use(option)

    if first == len(union.options) - 1:
        return attempt()
    return branch(ctx, number(ctx, union.flags[first]), attempt, lambda: distribute(ctx, union, use, first + 1))


def each_option(ctx: Context, use: Callable[..., Any], *values: Any) -> Any:
    """`use(*values)`, with no `Union` among them."""
    for k, value in enumerate(values):
        if isinstance(value, Union):
            value = settle(ctx, value)

            def again(option: Any, k: int = k) -> Any:
                return each_option(ctx, use, *values[:k], option, *values[k + 1 :])

            return distribute(ctx, value, again) if isinstance(value, Union) else again(value)
    return use(*values)


def per_option(function: Callable[..., Any]) -> Callable[..., Any]:
    """Spare a function from unions: it is evaluated for each of their options."""

    @functools.wraps(function)
    def wrapper(ctx: Context, *args: Any) -> Any:
        for arg in args:
            if isinstance(arg, Union):
                return each_option(ctx, functools.partial(function, ctx), *args)
        return function(ctx, *args)

    return wrapper
