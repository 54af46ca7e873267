"""Takes a call apart: into stand-ins for its planner, and into the steps by which a runner knows a call like it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ...ir.program import Assumptions
from ...ir.types import DType
from ...jit import arrays
from ...jit.arguments import Late, named_error, retupled
from ...jit.signature import Signature
from ...runtime.array import Array
from ...runtime.devices import get_device
from ...runtime.foreign import wrap
from .libraries import KINDS, is_known

_SPAN = 1 << 52  # of the addresses that stand for one array
_PLAIN = {type(None), bool, int, str, float}


class Word(int):
    """An unsigned 64-bit number, which is quicker to make than NumPy's."""


# By a number's type, that of its stand-in if it is among a planner's `*args`. There a new value costs no new plan,
# and the planner can only hand it to `plan.launch`.
VARYING: dict[type, type] = {
    kind: type("Late", (np.uint64 if kind is Word else kind, Late), {})
    for kind in (int, float, np.int32, np.int64, np.float32, np.float64, Word)
}


def stand_in(k: int, device: str, dtype: DType, shape: Sequence[int], skip: int = 0) -> Array:
    """A dense array whose address only says that it is so many bytes into a call's array `k`."""
    return Array(device, dtype, shape, None, (k + 1) * _SPAN + skip, None)


def locate(pointer: int) -> tuple[int, int]:
    """A stand-in's `k` and `skip`."""
    k = (pointer + _SPAN // 2) // _SPAN - 1
    return k, pointer - (k + 1) * _SPAN


def with_known_arrays(thing: Any) -> Any:
    """Lists and NumPy's subclasses become NumPy's arrays, and other libraries' arrays become cubelet's."""
    if type(thing) in KINDS or type(thing) in _PLAIN or callable(thing):
        return thing
    if isinstance(thing, tuple):
        return retupled(thing, map(with_known_arrays, thing))
    if isinstance(thing, np.ndarray | list):
        wrap(thing)  # which refuses a masked array
        return np.asarray(thing)
    is_plain = isinstance(thing, int | float | bytes | np.generic | np.dtype) or is_known(thing)
    return thing if is_plain or (array := wrap(thing)) is None else array


def name_the_refused(arguments: Iterable[tuple[str, Any]]) -> None:
    for name, thing in arguments:
        try:
            with_known_arrays(thing)
        except (TypeError, ValueError, BufferError) as error:
            raise named_error(name, error) from None


def rough_key(things: Iterable[Any]) -> tuple[Any, ...]:
    """What calls have in common if one plan serves them. It is quick, and tells most others apart."""
    key: list[Any] = []
    for thing in things:
        if (kind := type(thing)) in KINDS:
            key += thing.shape, thing.dtype
        elif isinstance(thing, tuple):
            key += rough_key(thing)
        else:
            key.append(thing if kind in _PLAIN else thing.__code__ if kind is FunctionType else kind)
    return tuple(key)


class Given(NamedTuple):
    """One of a call's arrays."""

    name: str  # the user's
    variable: str  # the runner's
    thing: Any
    reader: arrays.Reader
    stand_in: Array


class Call:
    def __init__(
        self, names: Iterator[str], args: tuple[Any, ...], kwargs: dict[str, Any], fixed: int | None = None
    ) -> None:
        """The arguments after the first so many, which are `fixed`, are the planner's `*args`."""
        self.signature = signature = Signature(Assumptions())
        self.arrays: list[Given] = []
        self.numbers: list[str] = []  # the runner's Python for each that varies
        self._count = 0
        signature.require(f"len(kwargs) == {len(kwargs)}")
        self.args = self._add_all(args, "args", names, fixed)
        self.kwargs = {}
        for name, thing in kwargs.items():
            signature.let(variable := self._variable(), f"kwargs[{signature.name(name)}]")
            self.kwargs[name] = self._add(thing, variable, name)

    def _variable(self) -> str:
        self._count += 1
        return f"a{self._count}"

    def _add_all(
        self, things: tuple[Any, ...], python: str, names: Iterable[str], fixed: int | None = None
    ) -> list[Any]:
        self.signature.unpack(variables := [self._variable() for _ in things], python)
        return [
            self._number(thing, variable)
            if fixed is not None and k >= fixed and type(thing) in VARYING
            else self._add(thing, variable, name)
            for k, (thing, variable, name) in enumerate(zip(things, variables, names, strict=False))
        ]

    def _add(self, thing: Any, variable: str, name: str) -> Any:
        """Returns what the planner gets."""
        signature, kind = self.signature, type(thing)
        if kind in KINDS:
            return self._array(thing, variable, name)
        if not isinstance(thing, tuple):
            signature.require(f"{variable} is {signature.name(thing)} or same({variable}, {signature.name(thing)})")
            return thing
        signature.require(f"type({variable}) is {signature.name(kind)}")
        return retupled(thing, self._add_all(thing, variable, (f"{name}[{k}]" for k in range(len(thing)))))

    def _number(self, thing: Any, variable: str) -> Any:
        self.signature.require(f"type({variable}) is {self.signature.name(type(thing))}")
        late = VARYING[type(thing)](thing)
        late.place = len(self.numbers)
        self.numbers.append(variable + ".item()" * isinstance(thing, np.generic))
        return late

    def _array(self, thing: Any, variable: str, name: str) -> Array:
        signature, k = self.signature, len(self.arrays)
        try:
            reader = arrays.read(thing, variable, signature)
        except (TypeError, ValueError) as error:
            raise named_error(name, error) from None
        assert reader
        real, strides = reader.array, tuple(n // reader.stride_unit for n in reader.array.strides)
        signature.let(f"p{k}", reader.pointer.format(variable))
        alike = [f"{{0}}.shape == {signature.name(real.shape)}", f"{reader.strides} == {signature.name(strides)}"]
        alike += [f"p{k} & 15 == {real.pointer & 15}", *["not {0}.is_neg()"] * arrays.may_be_negated(thing)]
        signature.require(" and ".join(alike).format(variable))
        seen = stand_in(k, get_device(real.device).name, real.dtype, real.shape, real.pointer & 15)
        seen.strides = real.strides
        self.arrays.append(Given(name, variable, thing, reader, seen))
        return seen
