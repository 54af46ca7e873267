"""Has the unit that the debugger follows call out before each statement, and any that it may follow at a breakpoint."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from types import CodeType
from typing import Any

from ...frontend import host, source
from ...frontend.context import Context, Frame
from ...ir.nodes import Access, Buffer, Op, Value
from ...ir.program import Program
from ...ir.rewrite import Rewriter
from ...ir.source import Message, Span
from ...runtime.device import address
from ..outside import Outside
from ..places import Geometry
from . import session
from .session import CUBE, FOLLOWED, QUITS, UNIT, Level, Stop
from .variables import Captured

_QUIT = Message(["the debugger has ended the launch"], RuntimeError)


def _code_of(frame: Frame, line: int) -> CodeType:
    """That of the frame's function, or of the one in it that the frame is for."""
    found = source.with_inner(frame.function.__code__)
    named = [code for code in found if code.co_name == frame.name and code.co_firstlineno <= line]
    return max(named, key=lambda code: code.co_firstlineno, default=found[0])


def _has_breakpoint(frame: Frame) -> bool:
    return "breakpoint" in _code_of(frame, len(frame.lines)).co_names


class Stops:
    def __init__(self, program: Program, outside: Outside) -> None:
        self.program, self.outside, self.memory = program, outside, outside.buffer("debugger")
        self.stops: list[Stop] = []
        self._layout = program.units, program.lanes
        self._frames: dict[Span | None, Frame] = {}  # by the call that led to each
        self._is_skipped: dict[Frame, bool] = {}

    def statement(self, ctx: Context, node: ast.stmt) -> None:
        """A helper that is given only compile-time values may have to run as plain Python, so it is stepped over."""
        frame = ctx.frame
        if frame.internal:
            return
        if frame not in self._is_skipped:
            is_static = not frame.is_kernel and not frame.parent and host.is_static(ctx, list(frame.variables.values()))
            self._is_skipped[frame] = is_static and not _has_breakpoint(frame)
        self._frames[frame.caller] = frame
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if not self._is_skipped[frame] and not is_docstring:
            self._stop(ctx, is_breakpoint=False)

    def breakpoint(self, ctx: Context) -> None:
        self._stop(ctx, is_breakpoint=True)

    def _stop(self, ctx: Context, is_breakpoint: bool) -> None:
        captured, levels = Captured(ctx), []
        for span in ctx.b.span.calls() if ctx.b.span else ():
            if frame := self._frames.get(span.caller):
                variables: dict[str, Any] = {}
                outer: Frame | None = frame
                while outer:
                    variables, outer = outer.variables | variables, outer.parent
                makers = {name: captured.maker(value) for name, value in variables.items()}
                levels.append(Level(frame, frame.function, _code_of(frame, span.line), span.line, makers))
        stop = Stop(levels, is_breakpoint, list(captured.places))
        ctx.b.emit("call", [each for each in captured.places if isinstance(each, Value)], attr=stop)
        ctx.b.emitted -= 1  # or it would change which loops are unrolled

    def insert(self) -> None:
        self.program.body = _Calls(self).run(self.program.body)

    def session(self, geometry: Geometry) -> session.Session:
        return session.Session(self.stops, geometry, self._layout)


class _Calls(Rewriter):
    """It also moves local memory into shared memory, where each unit's has an address."""

    def __init__(self, stops: Stops) -> None:
        super().__init__()
        b, program = self.b, stops.program
        self.stops, self.memory, self.units = stops, Access(stops.memory), program.cube_size
        self.unit, self.cube = b.position("unit.pos", program.cube_size), b.position("cube.pos", program.cube_count)
        self.moved: dict[Buffer, Buffer] = {}

    def _in_shared(self, local: Buffer) -> Buffer:
        size = local.padded_bytes * self.units // local.type.size
        return self.moved.setdefault(local, Buffer(local.name, "shared", local.type, size, local.span))

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        b = self.b
        if isinstance(op.attr, Stop):
            self._call(op.attr, args)
            return []
        if isinstance(op.attr, Access) and (local := op.attr.buffer).space == "local":
            args[0] = b.op("add", args[0], b.op("mul", self.unit, local.padded_bytes // op.attr.scale))
            op = copy.copy(op)
            op.attr = op.attr.changed(buffer=self._in_shared(local))
        return super().rewrite(op, args)

    def _address(self, buffer: Buffer) -> Value:
        whole = self._in_shared(buffer) if buffer.space == "local" else buffer
        return self.b.emit("address", [self.b.constant(0)], [whole.type], Access(whole, update="load")).result

    def _call(self, stop: Stop, values: list[Value]) -> None:
        b, stops, given = self.b, self.stops, iter(values)

        def call() -> None:
            words = [self._address(x) if isinstance(x, Buffer) else b.word(next(given)) for x in stop.operands]
            function = stops.outside.function("stop", address(session.on_stop))
            b.emit("call", [function, b.constant(len(stops.stops)), self.cube, self.unit, *words], attr=())
            b.check(b.op("eq", b.load(self.memory, QUITS), 0), lambda: (_QUIT, []))
            stops.stops.append(stop)

        tests = [b.op("ne", b.load(self.memory, FOLLOWED), 0)] * (not stop.is_breakpoint)
        for place, own in (CUBE, self.cube), (UNIT, self.unit):
            wanted = b.load(self.memory, place)
            tests.append(b.op("or", b.op("eq", wanted, own), b.op("eq", wanted, -1)))
        b.branch(b.all(tests), call)
