"""Turns the front end's values into the IR values that they need, and into what makes Python's objects from those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...frontend.context import Context
from ...frontend.joins import Union
from ...frontend.journal import UNBOUND, Sentinel
from ...frontend.numbers import Number, Range, Runtime
from ...frontend.reads import fields, is_record
from ...frontend.tensors import View, stored_as
from ...ir.nodes import Buffer, Constant, Value
from ...lang.vectors import Vector, VectorType
from ...runtime.array import Array

Maker = Callable[[Sequence[int]], Any]  # of the words that the kernel passes
_DEEPEST = 8


class _Shown(str):
    __repr__ = str.__str__


class Captured:
    """The values that one stop passes. It emits nothing, so that the kernel compiles as it otherwise would."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.places: dict[Value | Buffer, int] = {}  # a buffer stands for its address

    def _word(self, value: Value | Buffer) -> Callable[[Sequence[int]], int]:
        place = self.places.setdefault(value, len(self.places))
        return lambda words: words[place]

    def _scalar(self, value: Value) -> Maker:
        if isinstance(value, Constant):
            return lambda _: value.value
        word = self._word(value)
        return lambda words: value.type.from_bits(word(words))

    def maker(self, thing: Any, depth: int = 0) -> Maker:
        if isinstance(thing, Number):
            scalar, (type, is_weak) = self._scalar(thing.value), thing.kind
            is_plain = type.kind == "b" or (is_weak and type.bits == 64)
            return scalar if is_plain else lambda words: type.dtype.type(scalar(words))
        if isinstance(thing, View):
            return self._tensor(thing)
        if isinstance(thing, Range):
            bounds = list(map(self._scalar, (thing.start, thing.stop, thing.step)))
            return lambda words: range(*(each(words) for each in bounds))
        if isinstance(thing, Union):
            pairs = zip(thing.flags, thing.options, strict=True)
            cases = [(self._scalar(flag), self.maker(option, depth)) for flag, option in pairs]
            return lambda words: next((make(words) for holds, make in cases if holds(words)), UNBOUND)
        if isinstance(thing, Runtime) or depth == _DEEPEST:
            return lambda _: _Shown(f"<{thing!r}>" if isinstance(thing, Runtime) else "...")
        return self._container(thing, depth + 1)

    def _container(self, thing: Any, depth: int) -> Maker:
        kind, is_own = type(thing), self.ctx.journal.owns(thing)
        if isinstance(thing, tuple) or (kind is list and is_own):
            items = [self.maker(item, depth) for item in thing]
            build: Any = np.array if kind is Vector else list if kind is list else lambda x: tuple.__new__(kind, x)
            return lambda words: build([item(words) for item in items])
        if kind is dict and is_own:
            named = {key: self.maker(item, depth) for key, item in thing.items()}
            return lambda words: {key: item(words) for key, item in named.items()}
        if isinstance(thing, Sentinel):
            return lambda _: UNBOUND
        if not (is_own or is_record(thing)) or not fields(thing):
            return lambda _: thing
        parts = {name: self.maker(getattr(thing, name), depth) for name in fields(thing)}

        def instance(words: Sequence[int]) -> Any:
            is_plain = kind is SimpleNamespace or kind.__module__.startswith("cubelet.")
            made = SimpleNamespace() if is_plain else object.__new__(kind)
            for name, part in parts.items():
                object.__setattr__(made, name, part(words))
            return made

        return instance

    def _tensor(self, view: View) -> Maker:
        """NumPy's view of the kernel's memory. An argument may be on read-only pages, so it is only to be read."""
        if view.is_remote:
            return lambda _: _Shown("<the shared memory of another cube>")
        view, buffer = view.lanes() if isinstance(view.dtype, VectorType) else view, view.buffer
        type = stored_as(view.dtype)
        address, layout = self._word(buffer), list(map(self._scalar, view.layout))

        def make(words: Sequence[int]) -> Any:
            offset, *axes = (each(words) for each in layout)
            strides, pointer = [step * view.scale for step in axes[1::2]], address(words) + offset * view.scale
            array = Array("cpu", type, axes[::2], strides, pointer, None)
            array.writeable = buffer.space in ("shared", "local")
            return array.in_place()

        return make
