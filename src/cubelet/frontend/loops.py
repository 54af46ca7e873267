"""Loops: unrolled while compiling, or left to run time."""

from __future__ import annotations

import ast
import enum
import functools
import itertools
from collections.abc import Callable, Container, Iterable
from typing import Any

from ..ir.nodes import FALSE, TRUE, Block, Value
from ..ir.source import CompileError
from ..ir.types import boolean, i64
from .context import Context, Exhausted, Frame, Refusal, Unreachable
from .flow import Action, Path, assign_joined, branch
from .joins import Snapshot, Union, alternatives, build, flatten, loosened, widen
from .journal import UNBOUND, Attribute, Entangled, Slot
from .numbers import Number, cast
from .source import scope

# A loop whose course is known while compiling is unrolled if that stays within these.
_SHORT_LOOP, _SMALL_BODY = 32, 600  # iterations, and operations in all
_SILENT_LOOP, _PATIENCE = 1024, 30_000  # iterations, and steps of evaluation in all, if it emits nothing
MAX_UNROLL = 1 << 16  # iterations, if it cannot be a run-time loop
_MOST_GROWTH = 24  # passes over a run-time loop that may each find new alternatives for a variable
_STEPS_OF_A_PASS = 40


def loop(ctx: Context, test: Action, body: Action, counter: Slot | None = None, hint: str | None = None) -> None:
    """A run-time `while`. The loop of a `for` has a counter, which the body advances."""
    if not _try_loop(
        ctx, test, body, counter, hint
    ):  # the test assigns, as in `while (n := n - 1)`, so it moves inside
        state = ctx.journal.adopt({"going": True})
        stop = functools.partial(ctx.journal.write, state, "going", False)
        _try_loop(ctx, lambda: state["going"], lambda: branch(ctx, test(), body, stop), counter, hint)


def _try_loop(ctx: Context, test: Action, body: Action, counter: Slot | None, hint: str | None) -> bool:
    """The body is evaluated again until the types that it carries stop changing."""
    b, journal, variables = ctx.b, ctx.journal, ctx.frame.variables
    since = journal.now()
    entry = Snapshot(ctx, since)
    # To start from what it assigned last time saves a pass, which in a nest would double the time at each level.
    assigned = _assigned_before(ctx)
    guesses = [Slot(variables, name) for name in sorted(assigned) if variables.get(name, UNBOUND) is not UNBOUND]
    guesses += _assigned_by_consumers(ctx.frame)
    declared = [slot for slot in ctx.carried if journal.predates(slot.owner, since)]
    initial = {slot: entry.capture(slot.get()) for slot in ([counter] if counter else []) + guesses + declared}
    templates = {
        slot: loosened(ctx, tree) if ctx.frame.in_library or slot in declared else tree
        for slot, tree in initial.items()
    }
    templates = templates | ({counter: Number(ctx, Value(i64), weak=True)} if counter else {})
    growth = 0
    while growth < _MOST_GROWTH:
        ctx.step(_STEPS_OF_A_PASS)
        emitted, head = b.emitted, Block()
        starts = _flatten_all(ctx, templates, initial)
        head.params = [Value(value.type) for value in starts]
        b.forget_loads()
        with b.inside(head), journal.region():
            _assign_all(ctx, templates, head.params)
            with journal.region() as testing:
                condition = test()
            if testing.after or (condition is False and not head.ops):
                return not testing.after
            head.yields = [cast(ctx, condition, boolean)]
            path = Path(ctx, body)
            changed = [slot for slot in path.region.after if journal.predates(slot.owner, since)]
            temporaries = [slot for slot in changed if slot not in templates and _is_temporary(ctx, slot)]
            carried = [slot for slot in dict.fromkeys([*templates, *changed]) if slot not in temporaries]
            trees, last = (_after_iteration(path, slots, since) for slots in (carried, carried + temporaries))
        assigned.update(slot.key for slot in changed if slot.owner is variables)
        for slot in guesses:
            if slot not in changed:
                del trees[slot]
        initial |= {slot: entry.capture(slot.get()) for slot in trees if slot not in initial}
        wider = {slot: widen(ctx, templates.get(slot, initial[slot]), tree) for slot, tree in trees.items()}
        if wider.keys() == templates.keys() and all(wider[slot] is templates[slot] for slot in wider):
            break
        growth += sum(map(alternatives, wider.values())) > sum(map(alternatives, templates.values()))
        templates, guesses, b.emitted = wider, [], emitted
    else:
        raise ctx.error(
            "a variable gets a new type or length in every iteration of this run-time loop",
            "keep each tuple at one length, or make the loop's bounds compile-time",
        )
    with b.inside(path.block):
        path.block.yields = _flatten_all(ctx, templates, trees)
        for slot in temporaries:
            templates[slot] = widen(ctx, UNBOUND, last[slot])
            starts += _carry_out(ctx, templates[slot], last[slot], head, path.block)
    if not counter:
        _require_an_end(ctx, head, path.block)
    results = b.emit("while", starts, [value.type for value in starts], hint, [head, path.block]).results
    # From here on, it matters that a temporary may share a container with what is carried.
    templates |= {slot: widen(ctx, templates[slot], last[slot]) for slot in trees}
    _assign_all(ctx, templates, results, kept=[slot for slot in declared if slot not in changed])
    return True


def _assigned_before(ctx: Context) -> set[str]:
    """By the loop that starts here. The library's loops are taken at their word from the first."""
    span, statement = ctx.b.span, ctx.frame.statement
    if not (ctx.frame.in_library and statement):
        return ctx.assigned.setdefault(span and span.node, set())
    if statement not in ctx.assigned:
        ctx.assigned[statement] = set(scope(statement).names)
    return ctx.assigned[statement]


def _assigned_by_consumers(frame: Frame) -> list[Slot]:
    """A loop in a generator also runs the body of the library's `for` that takes its items."""
    if frame.consumed_in is None or not (outer := frame.consumed_in[0]).in_library:
        return []
    names = sorted(scope(frame.consumed_in[1]).names) if isinstance(frame.consumed_in[1], ast.For) else []
    return [slot for name in names if (slot := Slot(outer.variables, name)).get() is not UNBOUND]


def _after_iteration(path: Path, slots: list[Slot], since: int) -> dict[Slot, Any]:
    return dict(zip(slots, path.trees(slots, Snapshot(path.ctx, since, is_iteration=True)), strict=False))


def _flatten_all(ctx: Context, templates: dict[Slot, Any], trees: dict[Slot, Any]) -> list[Value]:
    return [value for slot, template in templates.items() for value in flatten(ctx, template, trees[slot])]


def _assign_all(ctx: Context, templates: dict[Slot, Any], values: Iterable[Value], kept: Container[Slot] = ()) -> None:
    rest = iter(values)
    for slot, template in templates.items():
        value = build(ctx, template, rest)
        if slot not in kept:
            assign_joined(ctx, slot, value)


def _is_temporary(ctx: Context, slot: Slot) -> bool:
    """Whether a variable is new in the loop, and no iteration can read what an earlier one left in it."""
    return slot.get() is UNBOUND and not isinstance(slot.key, Attribute) and slot not in ctx.read_unassigned


def _carry_out(ctx: Context, template: Any, tree: Any, head: Block, body: Block) -> list[Value]:
    """Carry the last value that a temporary was given out of a finished loop. Returns its initial values."""
    starts, values = flatten(ctx, template, UNBOUND), flatten(ctx, template, tree)
    params = [Value(start.type) for start in starts]
    if isinstance(template, Union):
        untouched = values[0]
        head.params += params
        body.yields += [ctx.b.op("select", untouched, old, new) for old, new in zip(params, values, strict=True)]
    return starts


def _require_an_end(ctx: Context, head: Block, body: Block) -> None:
    """A loop never ends if no iteration can change its condition, or have a fault that the first did not."""
    varying = set(head.params)
    for op in (*head.walk(), *body.walk()):
        if op.code == "check" and (op.args[0] is FALSE or op.args[0] in varying):
            return
        if not op.is_pure or not varying.isdisjoint(op.args):
            varying.update(op.results, *(block.params for block in op.blocks))
    (condition,) = head.yields
    cause = "this loop never ends: nothing in it changes its condition, or leaves it"
    if condition is TRUE and not ctx.journal.under_run_time_control():
        raise Refusal(cause, "update the variables that it tests, or add a `break`", ctx.b.span)
    if condition not in varying and ctx.program.checked:
        with ctx.b.inside(head):
            ctx.check(ctx.b.op("not", condition), RuntimeError, cause)
        head.yields = [FALSE]


def repeat(ctx: Context, at_run_time: Action, test: Action, nth: Callable[[int], Any], trips: int | None) -> None:
    """A loop that is unrolled if it is short, or if it needs to be, and else is left to `at_run_time`.

    `nth` evaluates one unrolled iteration, and `trips` is their greatest number, if that is known.
    """
    b, span = ctx.b, ctx.b.span
    # What suited this loop last time is tried first: each attempt would multiply the time that a nest takes.
    site = (trips, *(each.node for each in span.calls())) if span and not ctx.frame.internal else object()
    had_to = ctx.unrolled.get(site)
    if not (had_to is False and ctx.shortcut()):
        if (outcome := _unroll(ctx, test, nth, trips, forced=bool(had_to))) is _Outcome.UNROLLED:
            return
        if outcome is _Outcome.TOO_LARGE:
            ctx.unrolled[site] = False
    selections, emitted, failure = ctx.selections, b.emitted, None
    with b.inside() as block, ctx.journal.region(runtime=False) as region:
        try:
            at_run_time()
            choices = ctx.selections - selections  # among a list's items, which constant indices would not need
            region.keep = not (choices and trips and trips <= min(max(_SHORT_LOOP, choices), _SILENT_LOOP))
        except CompileError as error:
            if isinstance(error, Refusal) or (isinstance(error, Entangled) and ctx.hasty):
                raise  # unrolling is not the cure
            failure, error.span, b.span = error, error.span or b.span, span
    if region.keep:
        b.splice(block)
        return
    b.emitted, ctx.unrolled[site] = emitted, True
    try:
        outcome = _unroll(ctx, test, nth, trips, forced=True)
    except Exhausted:
        if not failure:
            raise
        outcome, trips = _Outcome.TOO_LARGE, None
    if outcome is not _Outcome.UNROLLED:
        assert failure
        if outcome is _Outcome.TOO_LARGE and trips is None:  # that took long, so it is not tried again
            raise Refusal(f"{failure.cause}, and the loop is too long to unroll", failure.fix, failure.span)
        raise failure


class _Outcome(enum.Enum):
    UNROLLED = enum.auto()
    TOO_LARGE = enum.auto()
    UNDECIDED = enum.auto()  # whether it goes on is known only at run time


def _unroll(ctx: Context, test: Action, nth: Callable[[int], Any], trips: int | None, forced: bool) -> _Outcome:
    b, emitted, steps = ctx.b, ctx.b.emitted, ctx.steps

    def is_too_large(done: int) -> bool:
        size, expected = b.emitted - emitted, trips or done
        if forced or expected > MAX_UNROLL:
            return expected > MAX_UNROLL
        if size:
            return expected > _SHORT_LOOP or size * expected > _SMALL_BODY * done
        return (expected > _SILENT_LOOP or ctx.steps - steps > _PATIENCE) and ctx.shortcut()

    outcome, reached = _Outcome.UNROLLED, True
    with b.inside() as block, ctx.journal.region(runtime=False) as region:
        try:
            for done in itertools.count() if trips is None else range(trips):
                if (going := test()) is False:
                    break
                if isinstance(going, Number) and not (forced and trips):
                    outcome = _Outcome.UNDECIDED
                    break
                if is_too_large(done):
                    outcome = _Outcome.TOO_LARGE
                    break
                branch(ctx, going, functools.partial(nth, done))
        except Unreachable:
            reached = False
        region.keep = outcome is _Outcome.UNROLLED
    if not region.keep:
        b.emitted = emitted
        return outcome
    b.splice(block)
    if not reached:
        raise Unreachable
    return outcome
