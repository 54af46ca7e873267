"""Knows a call outside `jit` again by its arguments' types: taking it apart takes several times as long as XLA does."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax

from ...frontend.reads import same
from ...ir.types import i64
from ...runtime import faults
from .arguments import SHAPES, number_operand
from .primitive import MOST_ALIKE, MOST_KEYS, Site


def _kind(thing: Any) -> tuple[Any, Any]:
    """All that a `Slot` for it follows from."""
    if isinstance(thing, jax.Array) and not isinstance(thing, jax.core.Tracer):
        return jax.Array, thing.aval
    if isinstance(thing, SHAPES):
        return thing, jax.config.jax_enable_x64
    return type(thing), type(thing) is int and i64.min <= thing <= i64.max


class Repeat:
    """Calls with arguments of the same kinds, and the same `constants`. Those and the operands go by their places."""

    site: Site | None = None  # once it is known
    run: Callable[..., Any]  # of the operands

    def __init__(self, constants: dict[int, Any], operands: Sequence[int]) -> None:
        self.constants, self.operands, self.calls = constants, operands, 0

    def __call__(self, args: Sequence[Any]) -> Any:
        faults.raise_pending()
        return self.run(*[x if isinstance(x := args[k], jax.Array) else number_operand(x) for k in self.operands])


class Repeats:
    def __init__(self) -> None:
        self.known: dict[Hashable, list[Repeat]] = {}

    def find(self, callee: Hashable, args: Sequence[Any]) -> Repeat | None:
        for each in self.known.get((callee, *map(_kind, args)), ()):
            if all(same(args[k], constant) for k, constant in each.constants.items()):
                return each if not each.site or each.site.work.is_current() else None
        return None

    def add(self, callee: Hashable, args: Sequence[Any], new: Repeat) -> Repeat:
        if len(self.known) >= MOST_KEYS:
            self.known.clear()
        key = callee, *map(_kind, args)
        self.known[key] = [new, *self.known.get(key, [])[: MOST_ALIKE - 1]]
        return new
