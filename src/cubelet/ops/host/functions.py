"""What a planner can learn of a user's function, by evaluating it as a kernel would."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...frontend.calls import Handler
from ...frontend.context import Context
from ...frontend.entry import trace
from ...frontend.numbers import Kind, cast, kind_of, lift, number
from ...frontend.reads import same
from ...ir.nodes import Param, Value
from ...ir.ops import COMMUTATIVE
from ...ir.program import Program
from ...ir.types import DType, f32, i64
from ...jit.arguments import float_type
from ...jit.kernel import Kernel, kernel
from . import dtypes
from .plan import Plan

_MOST_REMEMBERED, _MOST_WIDENINGS = 256, 8


class Outcome(NamedTuple):
    kind: Kind
    is_converted: bool  # whether the function ends by naming this type, as in `cb.f32(x)`
    value: Value


class Outcomes(NamedTuple):
    items: list[Outcome]
    is_tuple: bool


_remembered: list[tuple[Any, Callable[[], bool] | None, tuple[Outcomes, bool]]] = []


def _probe(function: Any, args: Any, report: Any) -> None:
    report(function(*args))


def evaluate(plan: Plan, function: Any, args: Sequence[Any], in_float: DType) -> Outcomes:
    """What it gives for `args`, in which a type stands for a run-time number of that type, in tuples too."""
    return _evaluated(plan, function, args, in_float)[0]


def _evaluated(plan: Plan, function: Any, args: Sequence[Any], in_float: DType) -> tuple[Outcomes, bool]:
    question = function, tuple(args), in_float, plan.target
    for asked, is_current, outcomes in _remembered:
        if same(asked, question) and (not is_current or is_current()):
            plan.rely_on(is_current)
            return outcomes
    found = []

    def report(ctx: Context, result: Any) -> None:
        numbers = [lift(ctx, x) for x in (result if isinstance(result, tuple) else [result])]
        items = [
            Outcome(kind := kind_of(ctx, x), getattr(x, "is_converted", False), cast(ctx, x, kind.type))
            for x in numbers
        ]
        found.append(Outcomes(items, isinstance(result, tuple)))

    def unknown(ctx: Context, thing: Any) -> Any:
        if isinstance(thing, Kind):
            return number(ctx, Param(thing.type, "x", ""), thing.weak)
        if isinstance(thing, tuple):
            return tuple(unknown(ctx, part) for part in thing)
        return number(ctx, Param(thing, "x", "")) if isinstance(thing, DType) else thing

    def arguments(ctx: Context) -> dict[str, Any]:
        return {"function": function, "args": unknown(ctx, tuple(args)), "report": Handler(report, "report")}

    program = Program(getattr(function, "__name__", "function"), checked=True, fast_math=False)
    program.extents = [Param(i64, "n", "n")]
    reads = trace(_probe, program, plan.target, in_float, arguments)  # type: ignore[arg-type]
    plan.rely_on(is_current := reads.test())
    outcomes = found[-1], bool(program.body.ops)
    _remembered[:] = [(question, is_current, outcomes), *_remembered[:_MOST_REMEMBERED]]
    return outcomes


def may_fault(plan: Plan, function: Any, args: Sequence[Any], in_float: DType) -> bool:
    """Whether it does anything but give a result, and so must not be called on padding."""
    return _evaluated(plan, function, args, in_float)[1]


def float_for(plan: Plan, types: Sequence[DType]) -> DType:
    """What `float` is in a function of such values."""
    return float_type(types, plan.target)


@functools.cache
def kernel_in(in_float: DType | None, function: Callable[..., None], fast_math: bool = False) -> Kernel:
    """With `float` given, so that scratch arrays do not decide what it is in a user's function."""
    return kernel(float=in_float, fast_math=fast_math)(function)


def result_type(plan: Plan, outcome: Outcome, types: Sequence[DType]) -> DType:
    """NumPy's, for inputs of these types: a kernel computes in wider ones than it has to."""
    found = outcome.kind.type
    alike = [type for type in types if type.is_float == found.is_float and type.kind != "b"]
    if outcome.is_converted or not alike or (found not in (f32, i64) and not outcome.kind.weak):
        return found
    return dtypes.promoted(plan.target, *alike)


class State(NamedTuple):
    """What a user's associative function combines."""

    types: tuple[DType, ...]  # of its numbers on the way. The narrow floats are kept as `f32`.
    results: tuple[DType, ...]
    is_tuple: bool
    commutes: bool


def state_of(plan: Plan, combine: Any, map: Any, types: Sequence[DType], is_tuple: bool) -> State:
    """For inputs of these types, which go through `map` if there is one."""
    for name, function in (("combine", combine), ("map", map or combine)):
        if not callable(function):
            raise TypeError(f"`{name}` must be a function, not {function!r}")
    in_float, mapped = float_for(plan, types), list(types)
    results = mapped
    if map is not None:
        outcomes, is_tuple = evaluate(plan, map, types, in_float)
        mapped = [each.kind.type for each in outcomes]
        results = [
            result_type(plan, each, types) if type.is_float else type
            for each, type in zip(outcomes, mapped, strict=True)
        ]
    kept = tuple(f32 if type.is_narrow else type for type in mapped)
    for _ in range(_MOST_WIDENINGS):
        state = kept if is_tuple else kept[0]
        outcomes, gives_tuple = evaluate(plan, combine, [state, state], in_float)
        if (len(outcomes), gives_tuple) != (len(kept), is_tuple):
            raise TypeError(
                f"`combine` must give what it takes: {f'a tuple of {len(kept)}' if is_tuple else 'a number'}"
            )
        wider = tuple(
            dtypes.promoted(plan.target, type, each.kind.type) for type, each in zip(kept, outcomes, strict=True)
        )
        if wider == kept:
            break
        kept = wider
    results = [result if result.is_float and type is f32 else type for result, type in zip(results, kept, strict=True)]
    return State(kept, tuple(results), is_tuple, _commutes(plan, combine, kept if is_tuple else kept[0], in_float))


def _commutes(plan: Plan, combine: Any, state: Any, in_float: DType) -> bool:
    """Whether swapping the operands is seen to change nothing. It may be so and not be seen."""
    items = evaluate(plan, _both_ways, [combine, state, state], in_float).items
    seen: dict[Value, int] = {}
    forms: dict[Any, int] = {}

    def form(value: Value) -> int:
        if value not in seen:
            op, key = value.op, tuple[Any, ...]([value])
            if op is not None and op.is_pure:
                args = [form(arg) for arg in op.args]
                key = op.code, value.type, *(sorted(args) if op.code in (*COMMUTATIVE, "fmin", "fmax") else args)
            seen[value] = forms.setdefault(key, len(forms))
        return seen[value]

    found = [form(item.value) for item in items]
    return found[: len(found) // 2] == found[len(found) // 2 :]


def _both_ways(combine: Any, a: Any, b: Any) -> Any:
    one, other = combine(a, b), combine(b, a)
    return (*one, *other) if isinstance(one, tuple) else (one, other)
