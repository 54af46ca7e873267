"""Works out how to repeat a launch natively: which parts of each argument the launcher's decision rests on."""

from __future__ import annotations

import ctypes
import re
import struct
import sys
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from ..runtime import dlpack
from ..runtime.array import Array
from ..runtime.device import Call, Device
from ..runtime.foreign import Borrowed
from ..runtime.repeat import Kind, Step, hits, is_laid_out_as_cupys, never, repeater
from . import uses
from .arguments import Arguments
from .arrays import may_be_negated
from .signature import defined

_ALIGNMENT_BITS, _ALL_BITS = 15, -1
_FINGERPRINT = sys.intern("fingerprint")
# The native code knows the layout of CPython's objects, and relies on the GIL.
IS_SUPPORTED = object.__basicsize__ == 16 and sys.byteorder == "little"


def array_step(arg: Any, slot: int, bits: int = _ALIGNMENT_BITS) -> Step | None:
    """If it is an array that native code can read. It does not see whether a tensor is a negated view."""
    kind, torch, cupy = type(arg), sys.modules.get("torch"), sys.modules.get("cupy")
    if kind is np.ndarray:
        return Step(Kind.NUMPY, slot, bits, arg.ndim)
    if kind in (Array, Borrowed):
        return Step(Kind.OWN, slot, bits, arg.ndim, id(_FINGERPRINT))
    if torch and kind in (torch.Tensor, torch.nn.Parameter) and (export := dlpack.native_exporter(kind)):
        return Step(Kind.DLPACK, slot, bits, arg.ndim, export)
    if cupy and kind is cupy.ndarray and is_laid_out_as_cupys(arg):
        return Step(Kind.CUPY, slot, bits, arg.ndim)
    return None


class Memo(NamedTuple):
    call: Callable[..., Any]  # takes the kernel's arguments
    native: Callable[..., Any]  # takes their leaves

    @property
    def hits(self) -> int:
        return hits(self.native)


class Memoiser:
    def __init__(
        self,
        device: Device,
        call: Call,
        arguments: Arguments,
        guards: Sequence[str],
        reads: Sequence[str],
        objects: dict[str, Any],
        defaults: Sequence[Any] | None,
        write_front: Callable[[dict[str, Any]], FunctionType],
    ) -> None:
        """With no `defaults`, the arguments are not themselves the leaves. The front hands those to its `native`."""
        self.device, self.call, self.guards, self.reads, self.uses = device, call, guards, reads, arguments.uses()
        self.variables, self.constants = list(arguments.leaves), arguments.constants
        self.objects, self.write_front = objects, write_front
        self.is_flat, self.defaults = defaults is not None, defaults or ()

    def __call__(self, args: Sequence[Any], values: Sequence[Any], otherwise: Callable[..., Any]) -> Memo | None:
        """`values` are the packet's fields in a launch with these leaves. Not every launch can be repeated."""
        if not IS_SUPPORTED:
            return None
        layout = self.call.layout
        packet = ctypes.create_string_buffer(layout.pack(*values), layout.size + 8)
        steps = [self._step(k, arg, packet) for k, arg in enumerate(args)]
        if None in steps:
            return None
        run, kept = self.call.bind(packet)
        ready = self._ready(args, packet, kept)
        front = MethodType(self.write_front(scope := dict(self.objects)), otherwise)
        missed, by_keyword = (otherwise, front) if self.is_flat else (never, None)
        capture = (test, self._slots(packet, "stream")[0]) if (test := self.call.capture_test) else None
        native = repeater(
            args, self.defaults, list(filter(None, steps)), run, ready, self.call.fault, missed, by_keyword, capture
        )
        scope["native"] = native
        return Memo(native if self.is_flat else front, native) if native else None

    def _offset(self, field: int) -> int:
        codes = [code for code, _ in self.call.fields[: field + 1]]
        return struct.calcsize("".join(codes[:-1]) + "0" + codes[-1][0])

    def _slots(self, packet: Any, name: str) -> list[int]:
        """The addresses of the fields that are this variable."""
        start = ctypes.addressof(packet)
        return [start + self._offset(k) for k, (_, python) in enumerate(self.call.fields) if python == name]

    def _uses(self, *names: str) -> list[str]:
        """The guards and computed fields that mention any of these variables."""
        texts = [*self.guards, *(python for _, python in self.call.fields if python not in names)]
        return [text for text in texts if not set(names).isdisjoint(re.findall(r"\w+", text))]

    def _step(self, k: int, arg: Any, packet: Any) -> Step | None:
        kind, variable = type(arg), self.variables[k]
        if variable in self.constants:
            return Step(Kind.TYPE)
        if isinstance(arg, bool | np.generic):
            return Step(Kind.OBJECT)
        name = f"{variable}_value" if kind in (int, float) else f"{variable}_pointer"
        slot, *others = self._slots(packet, name) or [0]
        if others:
            return None
        if kind is float:
            is_single = any(code[0] == "f" for code, python in self.call.fields if python == name)
            return Step(Kind.SINGLE if is_single else Kind.DOUBLE, slot)
        if kind is int:
            bounds = re.fullmatch(rf"(-?\d+) <= {name} <= (\d+)", " ".join(self._uses(name)))
            return Step(Kind.INT, slot, *((int(bounds[1]), int(bounds[2])) if bounds else (arg, arg)))
        mentions = self._uses(name, f"{variable}_start", f"{variable}_end")
        only_aligns = all(re.fullmatch(rf"[not (]*{name} & \d+\)?", use) for use in mentions)
        return array_step(arg, slot, _ALIGNMENT_BITS if only_aligns else _ALL_BITS)

    def _ready(self, args: Sequence[Any], packet: Any, kept: Any) -> Callable[..., bool | None]:
        """What must still be done in Python: check what native code cannot, and fill in the fields that move."""
        words = memoryview(packet).cast("B")[: len(packet) & -8].cast("Q")
        fields = [(self._offset(k) // 8, python) for k, (_, python) in enumerate(self.call.fields)]
        names = {variable: f"p{k}" for k, variable in enumerate(self.variables)}
        given = [(reader, names[x], is_written) for reader, x, is_written in self.uses]
        frame = uses.frame(self.device, given, self.objects["writer"])
        tests = [f"({names[x]} is {known} or same({names[x]}, {known}))" for x, known in self.constants.items()]
        tests += [f"not p{k}.is_neg()" for k, arg in enumerate(args) if may_be_negated(arg)]
        lines = [
            "if watchers: return False",
            "try:",
            f" if not ({' and '.join([*self.reads, *tests]) or True}): return False",
            "except Exception: return False",
            "for flag, _ in pending:",
            " if flag: return False",
            *frame.opening,
            *["if len(streams) > 1: return False"] * frame.may_join,
            *(f"words[{k}] = {python}" for k, python in fields if python in self.call.moving),
        ]
        head = f"def ready({', '.join(names.values())}):"
        ready = defined([head, *(f" {line}" for line in lines)], self.objects | {"words": words, "kept": kept})
        ready.__defaults__ = tuple(self.defaults)
        return ready
