"""Launches that are compiled before their arrays exist, for XLA to make again and again."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...frontend.context import Context
from ...frontend.numbers import number
from ...frontend.tensors import View
from ...ir.nodes import Access
from ...ir.program import formula
from ...ir.source import CompileError, Message
from ...ir.types import DType, boolean, i64, u8
from ...jit.arguments import Arguments, Input
from ...jit.kernel import Kernel
from ...jit.shapes import Grid, Over
from ...jit.signature import Signature
from ...jit.variant import Variant
from ...ops.host.calls import locate, stand_in
from ...runtime import faults
from ...runtime.array import Array
from ...runtime.device import Call
from .batches import Batched


class Stored:
    """A number that is in a buffer, since a GPU's host never sees it. The kernel starts by loading it."""

    def __init__(self, buffer: int, device: str, dtype: DType, is_python: bool) -> None:
        self.bytes = stand_in(buffer, device, u8, [dtype.size])  # which have no say in the kernel's float type
        self.dtype, self.is_python = dtype, is_python

    def load(self, view: View) -> Any:
        ctx = view.ctx
        value = ctx.b.load(Access(view.buffer), view.offset, self.dtype)
        if not self.is_python or self.dtype is boolean:
            return number(ctx, value)
        return number(ctx, ctx.b.cast(value, ctx.float if self.dtype.is_float else i64), weak=True)


class _Arguments(Arguments):
    batched: Batched | None = None

    def add(self, thing: Any, python: str, path: str, const: bool = False, depth: int = 0) -> Input:
        array, batched = thing.bytes if isinstance(thing, Stored) else thing, self.batched
        if const or not isinstance(array, Array):
            return super().add(thing, python, path, const, depth)
        buffer = locate(array.pointer)[0]
        whole = super().add(batched.whole(buffer, array) if batched else array, python, path, const, depth)

        def seen(ctx: Context) -> Any:
            view = batched.element(buffer, whole(ctx)) if batched else whole(ctx)
            return thing.load(view) if isinstance(thing, Stored) else view

        return seen


class Launch(Variant):
    """A variant for one launch on stand-ins. Shapes never change in XLA, so only addresses are left open."""

    def __init__(self, kernel: Kernel, shape: Over | Grid, call: inspect.BoundArguments) -> None:
        self._batched = shape if isinstance(shape, Batched) else None
        try:
            super().__init__(kernel.function, kernel.options, shape, call, None)
        except CompileError as error:
            raise error.with_traceback(None) from None  # it has the user's lines
        self.is_empty = shape.is_empty
        self.device: Any = self._device

    def _new_arguments(self, for_gpu: bool) -> Arguments:
        assumptions = self._program.assumptions
        arguments = _Arguments(Signature(assumptions), assumptions, for_gpu)
        arguments.batched = self._batched
        return arguments

    def _examine(self) -> None:
        if self._batched:
            self._batched.reveal(self._program)
        written, arrays = self._program.body.written(), self._arguments.arrays
        self.pointers = {f"{each.variable}_pointer": each.reader.array.pointer for each in arrays}
        self.written = {locate(each.reader.array.pointer)[0] for each in arrays if each.buffer in written}
        self.is_current = self._reads.test()

    @property
    def faults(self) -> Sequence[Message]:
        return self._code.faults

    @property
    def prints(self) -> Sequence[Message]:
        return self._prints

    def _values(self) -> list[str]:
        code = self._code
        return [f"{buffer.argument}_pointer" for buffer in code.buffers] + [param.formula for param in code.params]

    @functools.cached_property
    def call(self) -> Call:
        """This loads the kernel."""
        call: Call = self.device.call(self.binary, self._code, self._program, self._values())
        return call

    def fail(self, outcome: int) -> None:
        """Raise what the call's C function has reported."""
        (self.call.fault or functools.partial(self.device.api.check, "cuLaunchKernelEx"))(outcome)

    def variables(self) -> dict[str, Any]:
        """All that the fields of the call name, but for the stream."""
        log = {"log_pointer": faults.log_memory(self.device).pointer} if self.prints else {}
        example = self._program.assumptions.example
        narrow = [param for param in self._code.params if param.type.is_narrow]  # which travel as their bits
        bits = {param.formula: param.type.to_bits(example[param.formula]) for param in narrow}
        return example | bits | self.call.objects | log

    def identity(self) -> list[str]:
        """All that decides what it does. It is the same in every process."""
        program, code = self._program, self._code
        formulas = [*self._values(), *map(formula, (*program.cubes, *code.descriptors)), code.launch_shared]
        messages = [(each.exception, each.parts) for each in (*self.faults, *self.prints)]
        return [self.source, repr((program.fast_math, program.units, formulas, program.assumptions.example, messages))]


class Work(NamedTuple):
    """What one call does on one device. Its operands are the first buffers."""

    launches: Sequence[Launch]
    results: Sequence[Array]  # one that is an operand's buffer is updated in place
    scratch: Sequence[Array] = ()
    conditions: Sequence[Callable[[], bool]] = ()  # on the program's variables, beside those of the launches

    def is_current(self) -> bool:
        return all(test() for test in (*self.conditions, *(each.is_current for each in self.launches)) if test)
