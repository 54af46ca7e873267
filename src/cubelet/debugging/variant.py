"""A variant that runs on the CPU with the calls of the sanitizer, the debugger, or both."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..frontend.context import Context
from ..frontend.entry import trace
from ..frontend.source import is_in_ops
from ..ir.nodes import Block, Buffer
from ..ir.program import formula
from ..ir.source import CompileError
from ..ir.types import DType
from ..jit import inspection
from ..jit.arguments import Arguments, Input
from ..jit.uses import listed
from ..jit.variant import Variant, room_to_compile
from ..lower.chip import Chip
from ..lower.cpu.lanes import choose_lanes
from ..lower.features import check_features
from ..lower.limits import check_limits
from ..lower.overlap import check_overlap
from ..lower.pipeline import lower
from ..lower.promises import check_read_only
from ..runtime import devices, faults, forks
from ..runtime.array import Array
from ..runtime.device import Call, Device
from ..targets import Target
from . import mirrors, threads
from .outside import Outside, layout_of
from .places import Geometry, make_grid
from .sanitizer import probing
from .sanitizer.engines import Engines
from .sanitizer.probes import Probes
from .sanitizer.reports import Reporter
from .sanitizer.shadows import Shadows
from .stepper.stops import Stops

_SANITIZERS_COST = 8  # by which a launch is sooner worth sharing out
_LIBRARY = "cubelet.ops.", "cubelet.tile."


class _Observer:
    def __init__(self, chip: Target, sanitizes: bool, stops: Stops | None) -> None:
        self.chip, self.engines, self.stops = chip, Engines(marks=sanitizes), stops

    def statement(self, ctx: Context, node: ast.stmt) -> None:
        frame = ctx.frame
        if frame.in_library and frame.is_hidden:
            frame.is_hidden = not str(frame.function.__globals__["__name__"]).startswith(_LIBRARY)
            ctx.b.span = frame.span(node)
        if self.stops:
            self.stops.statement(ctx, node)

    def call(self, ctx: Context, function: Any, args: Sequence[Any], named: Any, handle: Callable[[], Any]) -> Any:
        if self.stops and function is breakpoint:
            return self.stops.breakpoint(ctx)
        return self.engines.call(ctx, function, args, named, handle)


class Inspected(Variant):
    """Its `target` is the chip that the kernel sees, and its code is the CPU's."""

    _mode: Any

    def _new_arguments(self, for_gpu: bool) -> Arguments:
        self._mode = inspection.mode()
        return super()._new_arguments(bool(self._mode.chip and self._mode.chip.family != "cpu"))

    def _target_of(self, device: Device) -> Target:
        target: Target = self._mode.imitate(device)[1]
        return target

    def _compile(self, inputs: dict[str, Input], float: DType) -> None:
        program, chip, outside = self._program, self.target, Outside(self._signature)
        self._cpu = devices.get_device("cpu")
        host = self._cpu.target._replace(plane_size=chip.plane_size, max_shared=chip.max_shared)
        self._stops = Stops(program, outside) if self._mode.debugs else None
        observer = program.observer = _Observer(chip, self._mode.sanitizes, self._stops)
        program.checked, program.trusts_library = True, False
        program.fast_math &= chip.family == "cpu"  # another chip takes other liberties
        with room_to_compile():
            self._reads = trace(
                self._function, program, host, float, lambda ctx: {name: make(ctx) for name, make in inputs.items()}
            )
            program.observer = None
            self._note_writes()
            try:
                self._check_against_the_chip(observer.engines.scratch)
                self._instrument(outside, host, observer.engines)
                roomy = host._replace(max_shared=1 << 40, max_local=1 << 40)
                self._prints = lower(program, Chip(roomy, devices.instructions(host)))
                program.work *= _SANITIZERS_COST if self._probes else 1
                self._code = devices.generate(program, host)
            except CompileError as error:
                error.span = error.span or program.span
                raise error from None

    def _check_against_the_chip(self, scratch: set[Buffer]) -> None:
        """Without the memory that a portable form has in place of an instruction."""
        program = copy.copy(self._program)
        check_features(program, self.target)
        check_read_only(program)
        check_overlap(program)
        program.body = Block()
        flat = (op for op in self._program.body.walk() if not op.blocks)
        program.body.ops = [op for op in flat if getattr(op.attr, "buffer", None) not in scratch]
        check_limits(program, self.target)

    def _instrument(self, outside: Outside, host: Target, engines: Engines) -> None:
        program = self._program
        program.body.ops = [op for op in program.body.ops if op.code != "await"]  # the calls write ahead of it
        self._probes = Probes(program, host, outside, engines) if self._mode.sanitizes else None
        if self._probes and not is_in_ops(self._function):  # whose launches are prepared, with no guards on addresses
            self._probes.exempt(self._arguments.arrays)
        self._probes = self._probes if self._probes and self._probes.are_needed else None
        self._geometry = ""
        if not (self._probes or self._stops):
            return
        extents, along = listed(map(formula, program.extents)), make_grid(program) if program.extents else 0
        cubes = listed(map(formula, program.cubes))
        self._geometry = f"{cubes}, {program.cluster}, {program.cube_size}, {extents}, {along}"
        if program.cluster_size == 1 and not program.body.contains("wait"):
            choose_lanes(program)
        if self._probes:
            probing.insert(self._probes)
        if self._stops:
            self._stops.insert()

    @property
    def binary(self) -> bytes:
        self._binary = self._binary or devices.build(self._code, self._program, self._cpu.target)
        return self._binary

    def launcher(self, prepares: bool = False) -> Callable[..., Any]:
        code, binary = self._code, self.binary
        values = [f"{buffer.argument}_pointer" for buffer in code.buffers] + [param.formula for param in code.params]
        layouts = [f"({layout_of(each)}, {each.variable}_pointer)" for each in self._arguments.arrays]
        with forks.compiling:
            inner = self._cpu.call(binary, code, self._program, values)
            run = functools.partial(self._run, inner)
            objects = {"inspect": run, "log_pointer": faults.log_memory(self._cpu).pointer if self._prints else 0}
            call = Call(["inspect(*values)"], objects, [], is_repeatable=False)._replace(
                values=f"[{inner.values}], {listed(layouts)}, ({self._geometry})",
                freeze=lambda values: lambda _: run(*values),
            )
            return self._write_launcher(call, (), prepares)

    def _run(self, call: Call, values: Sequence[Any], layouts: Sequence[Any], geometry: Sequence[Any]) -> None:
        assert self._device
        given, home = list(zip(self._arguments.arrays, layouts, strict=True)), self._device.name
        arrays = {
            x.buffer: Array(home, x.reader.array.dtype, shape, strides, at, None) for x, (shape, strides, at) in given
        }
        written = [each.buffer for each, _ in given if each.is_written]
        with contextlib.ExitStack() as stack:
            pointers = stack.enter_context(mirrors.on_the_host(self._device, arrays, written))
            if self._prints:
                stack.enter_context(faults.printing(self._cpu, self._prints, 0))
            if self._stops:
                pointers[self._stops.memory] = stack.enter_context(self._stops.session(Geometry(*geometry)))
            values = list(values)
            for k, buffer in enumerate(self._code.buffers, threads.HEADER):
                values[k] = pointers.get(buffer, values[k])
            if self._probes:
                self._run_sanitized(self._probes, call, values, arrays, Geometry(*geometry))
            else:
                call.freeze(threads.alone(values) if self._stops else values)(0)

    def _run_sanitized(
        self, probes: Probes, call: Call, values: list[Any], arrays: dict[Buffer, Array], geometry: Geometry
    ) -> None:
        shadows, fault = Shadows(probes, arrays, math.prod(geometry.cubes)), None
        place = threads.HEADER + self._code.buffers.index(probes.memory)
        try:
            threads.launch(call, values, place, shadows.new_state, probes.joins_clusters or bool(self._stops))
        except Exception as error:
            fault = error
        found = Reporter(shadows, geometry, arrays).error(fault)
        shadows.finish()
        if found:
            raise found
