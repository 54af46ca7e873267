"""One specialisation of a kernel: compiled from an example call, and launched for every call like it."""

from __future__ import annotations

import contextlib
import copy
import gc
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple, Protocol

from ..codegen import Code
from ..frontend.entry import trace
from ..frontend.reads import Reads
from ..frontend.source import is_in_ops
from ..ir.printer import show
from ..ir.program import Program
from ..ir.source import CompileError, Message, Rejected
from ..ir.types import DType
from ..lower.chip import Chip
from ..lower.pipeline import lower
from ..runtime import devices, forks
from ..runtime.device import Call, Device
from ..targets import Target
from . import hooks, inspection
from .arguments import Arguments, Input, float_type, is_const
from .launcher import write_launcher
from .shapes import Grid, Over
from .signature import Signature

_RECURSION = 30_000  # Python frames: each inlined call and nested block takes several


class Options(NamedTuple):
    checked: bool
    fast_math: bool
    float: DType | None


class Stored(Protocol):
    """Takes the compiler's place for a kernel from `cb.load`, whose function has this as `stored_variants`."""

    def choose(
        self, program: Program, arguments: Arguments, shape: Over | Grid, device: Device | None
    ) -> tuple[Code, bytes, list[Message]]:
        """With the machine code, and what it can print. The program gets its guards, its launch and its effects."""


@contextlib.contextmanager
def room_to_compile() -> Iterator[None]:
    """Room to recurse, and no collections: the IR is many small objects, and a full one is slow beside torch."""
    with forks.compiling:
        limit, collecting = sys.getrecursionlimit(), gc.isenabled()
        sys.setrecursionlimit(max(limit, _RECURSION))
        gc.disable()
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
            if collecting:
                gc.enable()


def is_trusted(function: FunctionType, target: Target) -> bool:
    """The library's planners see that its own indices are in range, and its tests turn the checks back on."""
    return is_in_ops(function)


class Variant:
    """What `kernel[launch].compile(target, ...)` gives: see `ir`, `source` and `binary`."""

    __module__ = "cubelet"
    _mode: inspection.Mode | None = None  # that it is made for

    def __new__(cls, *given: Any, **named: Any) -> Variant:
        """The sanitizer and the debugger have their own kind, for a kernel with source that is to be launched."""
        if cls is Variant and (mode := inspection.mode()) and given:
            function, *_, target = given
            cls = cls if target or hasattr(function, "stored_variants") else mode.variant
        return super().__new__(cls)

    def __init__(
        self,
        function: FunctionType,
        options: Options,
        shape: Over | Grid,
        call: inspect.BoundArguments,
        target: str | None,
    ) -> None:
        """With no `target`, it is for the device that holds the arrays."""
        self._function, self._parameters = function, list(call.signature.parameters.values())
        self._options = options
        self._binary: bytes | None = None  # not a `cached_property`, whose one lock would serialise all builds
        self._program = program = Program(function.__name__, checked=options.checked, fast_math=options.fast_math)
        named = devices.get_target(target) if target else None
        self._arguments = arguments = self._new_arguments(for_gpu=bool(named and named.family != "cpu"))
        self._signature, program.assumptions = arguments.signature, arguments.assumptions
        inputs = {}
        for k, parameter in enumerate(self._parameters):
            name, stars = parameter.name, "**" * (parameter.kind is parameter.VAR_KEYWORD)
            const = is_const(parameter.annotation, function.__globals__)
            inputs[name] = arguments.add(call.arguments[name], f"p{k}", stars + name, const)
        self._device = None if named else self._find_device()
        self.target = named or self._target_of(self._find_device())
        self._is_beyond_modes = inspection.mode() != self._mode
        program.assumptions.example["multiprocessors"] = self._device.multiprocessors if self._device else 1
        program.trusts_library = is_trusted(function, self.target)
        program.skips_breakpoints = any(mode.debugs for mode in inspection.modes)
        program.lanes = self.target.plane_size
        shape.describe(program, self.target, self._signature)
        stored: Stored | None = getattr(function, "stored_variants", None)
        if stored:
            self._code, self._binary, self._prints = stored.choose(program, arguments, shape, self._device)
            self._reads = Reads()
            self._note_writes()
            self._examine()
        else:
            types = [each.reader.array.dtype for each in arguments.arrays]
            self._compile(inputs, options.float or float_type(types, self.target))

    def _new_arguments(self, for_gpu: bool) -> Arguments:
        """A subclass's chance to choose what is assumed of a call."""
        assumptions = self._program.assumptions
        return Arguments(Signature(assumptions), assumptions, for_gpu)

    def _target_of(self, device: Device) -> Target:
        return device.target

    def _compile(self, inputs: dict[str, Input], float: DType) -> None:
        function, program = self._function, self._program
        with room_to_compile():
            self._reads = trace(
                function, program, self.target, float, lambda ctx: {name: make(ctx) for name, make in inputs.items()}
            )
            self._note_writes()
            self._examine()
            try:
                self._prints = lower(program, Chip(self.target, devices.instructions(self.target)))
                self._code = devices.generate(program, self.target)
            except CompileError as error:
                error.span = error.span or program.span
                raise error from None

    def _examine(self) -> None:
        """A subclass's chance to see the program before it is lowered."""

    @property
    def ir(self) -> str:
        """The optimised IR."""
        return show(self._program.name, self._program.body)

    @property
    def source(self) -> str:
        """CUDA C++, HIP or MSL, or LLVM IR for the CPU. One from `cb.load` has only a line that identifies it."""
        return self._code.source or f"machine code with the SHA-256 {hashlib.sha256(self.binary).hexdigest()}"

    @property
    def binary(self) -> bytes:
        """What the device loads: a cubin, an AMD code object, or an object file for the CPU. Metal loads source."""
        if self._binary is None:
            with self._blaming_inline_code():
                self._binary = devices.build(self._code, self._program, self.target)
        return self._binary

    def _repr_markdown_(self) -> str:
        from .display import variant_page  # only notebooks need it

        return variant_page(self)

    @contextlib.contextmanager
    def _blaming_inline_code(self) -> Iterator[None]:
        try:
            yield
        except Rejected as error:
            calls = [op for op in self._program.body.walk() if op.code == "inline"]
            if not calls:
                raise
            quoted = {line.rpartition("|")[2].strip() for line in error.log.splitlines()} - {""}
            call = max(calls, key=lambda op: not quoted.isdisjoint(map(str.strip, op.attr.body.splitlines())))
            cause = f"{error.compiler} refused the inline code of `{call.attr.name}`:\n{error.log}"
            raise CompileError(cause, "correct that code, which is the body of a function", call.span) from None

    def _find_device(self) -> Device:
        homes: dict[Device, str] = {}
        for each in self._arguments.arrays:
            homes.setdefault(devices.get_device(each.reader.array.device), each.path)
        if len(homes) > 1:
            places = " and ".join(f"`{path}` is on {device.name}" for device, path in homes.items())
            raise ValueError(f"the arrays of a launch must be on one device, but {places}: move one with `cb.asarray`")
        return next(iter(homes), None) or devices.get_device("cpu")

    def _note_writes(self) -> None:
        written = self._program.body.written()
        for each in self._arguments.arrays:
            each.is_written = each.buffer in written
            if self._device and each.is_written and each.reader.writeable:
                if not each.reader.array.writeable:
                    raise ValueError(
                        f"kernel {self._program.name} writes to `{each.path}`, which is read-only: pass a copy"
                    )
                self._signature.require(each.reader.writeable.format(each.variable))

    def launcher(self, prepares: bool = False) -> Callable[..., Any]:
        """One that `prepares` launches nothing, and gives a `Prepared`."""
        assert self._device
        device, code, program, binary = self._device, self._code, self._program, self.binary
        values = [f"{buffer.argument}_pointer" for buffer in code.buffers] + [param.formula for param in code.params]
        with forks.compiling, self._blaming_inline_code():  # a device sets itself up at its first kernel
            return self._write_launcher(device.call(binary, code, program, values), self._prints, prepares)

    def test(self) -> Callable[..., Any]:
        """Gives a `Prepared` that does nothing, for the calls that this serves. It needs no machine code."""
        return self._write_launcher(Call(["pass"], {}, []), (), prepares=True)

    def _write_launcher(self, call: Call, prints: Sequence[Message], prepares: bool) -> Callable[..., Any]:
        assert self._device
        reads = copy.copy(self._reads)
        if not prepares:  # a launch that is to be intercepted misses, however it was reached
            reads.objects = reads.objects | {"interceptors": hooks.interceptors, "interceptor": hooks.interceptor}
            reads.guards = reads.guards | {"not (interceptors and interceptor())": None}
        if not self._is_beyond_modes:
            in_mode, objects = inspection.guard(self._mode)
            if prepares:  # which is not a part of `is_current`, since its plan has the same guard
                self._signature.objects |= objects
                self._signature.require(in_mode)
            else:
                reads.objects, reads.guards = reads.objects | objects, reads.guards | {in_mode: None}
        return write_launcher(
            self._function, self._parameters, self._arguments, reads, self._device, call, prints, prepares, self
        )
