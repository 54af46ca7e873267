"""Knows a call outside `jit` again by its arguments' types: taking it apart takes several times as long as XLA does."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from ...frontend.reads import same
from ...ir.types import i64
from ...runtime import faults
from .arguments import SHAPES, Slot, number_operand
from .calls import Call

_MOST_KEYS = 512


def _kind(thing: Any) -> tuple[Any, Any]:
    """All that a `Slot` for it follows from."""
    if isinstance(thing, jax.Array) and not isinstance(thing, jax.core.Tracer):
        return jax.Array, thing.aval
    if isinstance(thing, SHAPES):
        return thing, jax.config.jax_enable_x64
    return type(thing), type(thing) is int and i64.min <= thing <= i64.max


class Repeats:
    def __init__(self) -> None:
        self._calls: dict[Hashable, Call] = {}

    def remember(self, call: Call, args: Sequence[Any]) -> None:
        """If every argument is given, no array is in a container, and none is NumPy's."""
        parts = list(call.pattern.values())
        is_flat = len(parts) == len(args) and sum(isinstance(part, Slot) for part in parts) == len(call.paths)
        if is_flat and not any(isinstance(thing, np.ndarray) for thing in args):
            if len(self._calls) >= _MOST_KEYS:
                self._calls.clear()
            self._calls[call.shape, *map(_kind, args)] = call

    def run(self, shape: Any, args: Sequence[Any]) -> Any:
        """The results, or None if the call is not like one that was remembered."""
        if not ((call := self._calls.get((shape, *map(_kind, args)))) and call.site.work.is_current()):
            return None
        operands = []
        for thing, part in zip(args, call.pattern.values(), strict=True):
            if not isinstance(part, Slot):
                if not same(part, thing):
                    return None
            elif not part.is_new:
                operands.append(thing if isinstance(thing, jax.Array) else number_operand(thing))
        faults.raise_pending()
        return call.site.run(*operands)
