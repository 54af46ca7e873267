"""Merges the values that a variable may have where control flow joins.

A value is first captured as a tree. Trees widen into a template that fits them all, each tree is flattened to the
template's IR values, and the joined IR values are built back into one value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..ir.nodes import FALSE, TRUE, Value
from ..ir.source import CompileError
from ..lang.copies import Barrier, TensorMap
from ..lang.fragments import Fragment
from ..lang.vectors import Vector
from .context import Context
from .journal import EXPIRED, Sentinel
from .numbers import Number, Range, Runtime, always_fits, as_index, cast, integer, is_number, lift, number, promote
from .reads import fields, is_record, same
from .tensors import View

DONT_CARE = Sentinel("a value that is never read")
_IMMUTABLE = (tuple, slice, View, Range, Fragment, Barrier, TensorMap)


class Union(Runtime):
    """One of several values that share no type, such as two tensors, or None and a number. One flag is true."""

    def __init__(self, ctx: Context, flags: Sequence[Value], options: Sequence[Any]) -> None:
        super().__init__(ctx)
        self.flags = flags
        self.options = options

    def __repr__(self) -> str:
        return "a value whose type depends on a run-time condition"


class Parts:
    """A captured container. Two can join if their keys are equal."""

    def __init__(self, key: Any, make: Callable[[list[Any]], Any], parts: list[Any], originals: list[Any]) -> None:
        self.key = key
        self.make = make
        self.parts = parts
        self.originals = originals  # the older mutable objects that it may be
        self.itself = False  # whether it is its one original on every path, whose items then join by themselves
        self.aliased = False  # whether it is new and has several names, or stands for something that has


def _split(ctx: Context, value: Any) -> tuple[Any, Callable[[list[Any]], Any], Sequence[Any]] | None:
    kind = type(value)
    if isinstance(value, tuple):
        return (kind, len(value)), lambda parts: tuple.__new__(kind, parts), value
    if isinstance(value, View):

        def view(parts: list[Any]) -> View:
            offset, *rest = (as_index(ctx, part) for part in parts)
            return value.with_layout(offset, list(zip(rest[::2], rest[1::2], strict=True)))

        numbers = [integer(ctx, x) for x in value.layout]
        return (value.buffer, repr(value.dtype), value.scale, len(value.axes), value.is_remote), view, numbers
    if isinstance(value, Fragment):  # two of different layouts stay alternatives
        return (kind, value.layout), lambda parts: Fragment(value.layout, Vector(parts)), value.values
    if isinstance(value, Range):
        bounds = [integer(ctx, x) for x in (value.start, value.stop, value.step)]
        return kind, lambda parts: Range(ctx, *(as_index(ctx, part) for part in parts)), bounds
    if isinstance(value, slice):
        return kind, lambda parts: slice(*parts), (value.start, value.stop, value.step)
    if kind is list:
        return (kind, len(value)), list, ctx.observe(value)
    if kind is dict:
        keys = list(ctx.observe(value))
        return (kind, keys), lambda parts: dict(zip(keys, parts, strict=True)), list(value.values())
    if is_record(value) or (ctx.journal.owns(value) and not isinstance(value, list | dict | set | np.ndarray)):
        names = fields(value)

        def instance(parts: list[Any]) -> Any:
            made = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
            for name, part in zip(names, parts, strict=True):
                object.__setattr__(made, name, part)
            return made

        read = getattr if ctx.journal.owns(value) or isinstance(value, _IMMUTABLE) else ctx.reads.attribute
        return (kind, names), instance, [read(value, name) for name in names]
    return None


class Snapshot:
    """Captures values as one path leaves them: through a branch, or an iteration, that began at the time `since`."""

    def __init__(self, ctx: Context, since: int, is_iteration: bool = False) -> None:
        self.ctx = ctx
        self.since = since
        self.is_iteration = is_iteration
        self._seen: dict[int, Parts] = {}

    def capture(self, value: Any) -> Any:
        ctx = self.ctx
        if value is None or value is DONT_CARE:
            return value
        if is_number(value):
            return lift(ctx, value)
        if isinstance(value, Union):
            return Union(ctx, value.flags, [self.capture(option) for option in value.options])
        if tree := self._seen.get(id(value)):
            tree.aliased |= not tree.itself
            return tree
        split = None if isinstance(value, Sentinel) else _split(ctx, value)
        if self.is_iteration and self._expires(value, split is None):
            return EXPIRED
        if split is None:
            return value
        ctx.step()
        key, make, parts = split
        mutable = not isinstance(value, _IMMUTABLE)
        older = mutable and ctx.journal.predates(value, self.since)
        if older and ctx.careful:  # it stays an alternative of its own, where otherwise it would be copied
            key, parts = id(value), ()
        tree = Parts(key, make, [], [value] * older)
        tree.itself, tree.aliased = older, ctx.journal.is_entangled(value)
        tree.parts = [self.capture(part) for part in parts]
        if mutable:
            self._seen[id(value)] = tree
        return tree

    def _expires(self, value: Any, is_opaque: bool) -> bool:
        """Whether each iteration makes a new one of these, which no run-time value could stand for."""
        if isinstance(value, View):
            return not self.ctx.journal.predates(value.buffer, self.since)
        return is_opaque and isinstance(value, Runtime) and value.born > self.since


def widen(ctx: Context, template: Any, tree: Any) -> Any:
    """A template that also fits `tree`: the same object, if it already does."""
    if tree is None and template is None:  # the usual result of a branch
        return None
    if tree is DONT_CARE or template is DONT_CARE:
        return template if tree is DONT_CARE else tree
    if isinstance(tree, Union):
        for option in tree.options:
            template = widen(ctx, template, option)
        return template
    options = list(template.options) if isinstance(template, Union) else [template]
    for k, option in enumerate(options):
        combined = _combine(ctx, option, tree)
        if combined is option:
            return template
        if combined is not DONT_CARE:
            options[k] = combined
            break
    else:
        options.append(tree)
    return Union(ctx, [], options) if len(options) > 1 else options[0]


def loosened(ctx: Context, tree: Any) -> Any:
    """A template for `tree`, and for any other of its types that takes its place."""
    if is_number(tree) and not isinstance(tree, Number):
        kind = promote(ctx, tree, tree, keep=True)
        return Number(ctx, Value(kind.type), kind.weak)
    if isinstance(tree, Parts) and tree.key in [(kind, len(tree.parts)) for kind in (list, tuple, Vector)]:
        return Parts(tree.key, tree.make, [loosened(ctx, part) for part in tree.parts], tree.originals)
    return tree


def _spread(tree: Any, other: Any) -> Any:
    """A number that joins a vector is the same in every lane."""
    if is_number(tree) and isinstance(other, Parts) and other.key == (Vector, len(other.parts)):
        return Parts(other.key, other.make, [tree] * len(other.parts), [])
    return tree


def _combine(ctx: Context, a: Any, b: Any) -> Any:
    """One template for both, or DONT_CARE if they must stay alternatives."""
    a, b = _spread(a, b), _spread(b, a)
    if isinstance(a, Parts) and isinstance(b, Parts) and a.key == b.key:
        if a.itself and b.itself and a.originals[0] is b.originals[0]:
            return a
        parts = [widen(ctx, x, y) for x, y in zip(a.parts, b.parts, strict=True)]
        originals = list({id(x): x for x in a.originals + b.originals}.values())
        unchanged = len(originals) == len(a.originals) and all(x is y for x, y in zip(parts, a.parts, strict=True))
        if unchanged and not a.itself and a.aliased >= b.aliased:
            return a
        joined = Parts(a.key, a.make, parts, originals)
        joined.aliased = a.aliased or b.aliased
        return joined
    if not isinstance(a, Number | Parts) and same(a, b):
        return a
    if not (is_number(a) and is_number(b)):
        return DONT_CARE
    try:
        kind = promote(ctx, a, b, keep=True)
    except CompileError:
        return DONT_CARE  # an error only if the variable is read
    if not (always_fits(ctx, a, kind) and always_fits(ctx, b, kind)):
        return DONT_CARE
    return a if isinstance(a, Number) and a.kind == kind else Number(ctx, Value(kind.type), kind.weak)


def alternatives(template: Any) -> int:
    """How many options the unions in a template have."""
    if isinstance(template, Union):
        return sum(1 + alternatives(option) for option in template.options)
    return sum(map(alternatives, template.parts)) if isinstance(template, Parts) else 0


def flatten(ctx: Context, template: Any, tree: Any) -> list[Value]:
    if isinstance(template, Union):
        cases = list(zip(tree.flags, tree.options, strict=True)) if isinstance(tree, Union) else [(TRUE, tree)]
        cases = [case for case in cases if case[1] is not DONT_CARE]
        flags, values = [], []
        for option in template.options:
            mine = [case for case in cases if _combine(ctx, option, case[1]) is option]
            cases = [case for case in cases if not any(case is other for other in mine)]
            chosen: Value = FALSE
            for flag, _ in mine:
                chosen = ctx.b.op("or", chosen, flag)
            flags.append(chosen)
            values += _flatten_cases(ctx, option, mine)
        return flags + values
    if isinstance(tree, Union):
        return _flatten_cases(ctx, template, list(zip(tree.flags, tree.options, strict=True)))
    if isinstance(template, Number):
        return [cast(ctx, 0 if tree is DONT_CARE else tree, template.kind.type)]
    if isinstance(template, Parts) and not template.itself:
        trees = [DONT_CARE] * len(template.parts) if tree is DONT_CARE else _spread(tree, template).parts
        return [value for part, mine in zip(template.parts, trees, strict=True) for value in flatten(ctx, part, mine)]
    return []


def _flatten_cases(ctx: Context, template: Any, cases: Sequence[tuple[Value, Any]]) -> list[Value]:
    values = flatten(ctx, template, cases[0][1] if cases else DONT_CARE)
    for flag, tree in cases[1:]:
        values = [ctx.b.op("select", flag, a, b) for a, b in zip(flatten(ctx, template, tree), values, strict=True)]
    return values


def build(ctx: Context, template: Any, values: Iterator[Value]) -> Any:
    if isinstance(template, Union):
        flags = [next(values) for _ in template.options]
        return Union(ctx, flags, [build(ctx, option, values) for option in template.options])
    if isinstance(template, Number):
        return number(ctx, next(values), template.kind.weak)
    if not isinstance(template, Parts):
        return template
    if template.itself:
        return template.originals[0]
    made = template.make([build(ctx, part, values) for part in template.parts])
    if not isinstance(made, _IMMUTABLE):
        ctx.journal.adopt(made)
        if template.aliased or (template.originals and ctx.shortcut()):
            for twin in (made, *template.originals):
                ctx.journal.entangle(twin)
    return made
