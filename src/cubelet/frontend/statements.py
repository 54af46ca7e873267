"""Evaluates statements.

`break`, `continue` and `return` only set flags, and what follows them runs under those flags. So the IR has no
jumps, and lanes rejoin after every `if`, loop and call.
"""

from __future__ import annotations

import ast
import importlib
from collections.abc import Sequence
from typing import Any

from ..ir.types import boolean
from . import calls, expressions, objects, operators, patterns, places, text
from .arithmetic import negate
from .context import Context, Unreachable
from .flow import Action, branch, each_option
from .iteration import Consumer, both, items, iterate, unpack
from .joins import DONT_CARE
from .loops import loop, repeat
from .numbers import Number, cast
from .registry import HANDLERS
from .tensors import View

_GUARDS_IN_A_NEST = 24  # after this many early exits, a block goes on beside them and not inside
_INSTEAD = {
    "try": "test with `if` first: a fault ends the launch, and can be caught only around it",
    "raise": 'name the exception, as in `raise ValueError("...")`',
}


def execute(ctx: Context, body: Sequence[ast.stmt]) -> None:
    flow, done = ctx.frame.flow, 0

    def proceed(depth: int) -> None:
        nonlocal done
        while done < len(body) and flow["live"] is not False:
            if flow["live"] is True:
                done += 1
                _execute(ctx, body[done - 1])
            elif depth == _GUARDS_IN_A_NEST:
                return
            else:
                _if_live(ctx, lambda: proceed(depth + 1))
                if depth:
                    return

    proceed(0)


def _if_live(ctx: Context, action: Action) -> None:
    frame = ctx.frame

    def live() -> None:
        ctx.journal.write(frame.flow, "live", True)
        ctx.journal.write(frame.flow, "returned", False)
        if frame.loops:
            ctx.journal.write(frame.loops[-1], "broke", False)
        action()

    def left() -> None:
        ctx.journal.write(frame.flow, "live", False)
        if not frame.loops:
            ctx.journal.write(frame.flow, "returned", True)

    branch(ctx, frame.flow["live"], live, left)


def run_function(ctx: Context, body: Sequence[ast.stmt]) -> Any:
    execute(ctx, body)
    if ctx.frame.flow["live"] is not False:
        _if_live(ctx, lambda: leave(ctx, None))
    if ctx.frame.flow["result"] is DONT_CARE:  # only a fault ends it
        raise Unreachable
    return ctx.frame.flow["result"]


def leave(ctx: Context, result: Any) -> None:
    for key, value in (("result", result), ("returned", True), ("live", False)):
        ctx.journal.write(ctx.frame.flow, key, value)


def _execute(ctx: Context, node: ast.stmt) -> None:
    ctx.step()
    frame, evaluate = ctx.frame, expressions.evaluate
    outer, around = ctx.b.span, frame.statement
    ctx.b.span, frame.statement = frame.span(node), node
    if ctx.observer:
        ctx.observer.statement(ctx, node)
    match node:
        case ast.Assign():
            value = evaluate(ctx, node.value)
            for target in node.targets:
                assign(ctx, target, value)
        case ast.AnnAssign(target=target, value=given):
            if given:
                assign(ctx, target, evaluate(ctx, given))
        case ast.AugAssign():
            _update(ctx, node)
        case ast.Expr(value=ast.Yield(value=given)) if frame.consumer:
            frame.consumer(given and evaluate(ctx, given))
        case ast.Expr(value=ast.YieldFrom(value=source)) if frame.consumer:
            consumer = frame.consumer
            _for(ctx, evaluate(ctx, source), consumer, [])
        case ast.Expr(value=source):
            if id(evaluate(ctx, source)) in HANDLERS and not isinstance(source, ast.Call):
                raise ctx.error("this names a function, but does not call it", f"write `{ast.unparse(source)}()`")
        case ast.If(test=test, body=body, orelse=other):
            branch(ctx, expressions.condition(ctx, test), lambda: execute(ctx, body), lambda: execute(ctx, other))
        case ast.For(target=target, iter=source, body=body, orelse=other):

            def each(item: Any) -> None:
                assign(ctx, target, item)
                execute(ctx, body)

            _for(ctx, evaluate(ctx, source), each, other)
        case ast.While():
            _while(ctx, node)
        case ast.Break() | ast.Continue():
            ctx.journal.write(frame.flow, "live", False)
            if isinstance(node, ast.Break):
                ctx.journal.write(frame.loops[-1], "broke", True)
        case ast.Return(value=given):
            result = given and evaluate(ctx, given)
            if frame.is_kernel and result is not None and not frame.internal:
                raise ctx.error("a kernel cannot return a value", "store it in a tensor that the caller passes")
            leave(ctx, result)
        case ast.Match():
            patterns.match(ctx, evaluate(ctx, node.subject), node.cases)
        case ast.Assert(test=test, msg=message):
            if ctx.program.checked:
                _assert(ctx, test, message)
        case ast.Raise(exc=ast.expr() as raised):
            _raise(ctx, raised)
        case ast.FunctionDef(name=name, decorator_list=decorators):
            wrappers = [evaluate(ctx, decorator) for decorator in decorators]
            function: Any = calls.Closure(ctx, node)
            for wrapper in reversed(wrappers):
                function = calls.call(ctx, wrapper, [function], {})
            expressions.assign_name(ctx, name, function)
        case ast.Delete(targets=targets):
            for target in targets:
                _delete(ctx, target)
        case ast.Import() | ast.ImportFrom():
            _import(ctx, node)
        case ast.Pass() | ast.Global() | ast.Nonlocal():
            pass
        case _:
            keyword = ast.unparse(node).split()[0].rstrip(":")
            fix = _INSTEAD.get(keyword, "move it out of the kernel")
            raise ctx.error(f"a kernel cannot use this `{keyword}` statement", fix)
    ctx.b.span, frame.statement = outer, around


def assign(ctx: Context, target: ast.expr, value: Any) -> None:
    outer, ctx.b.span = ctx.b.span, ctx.frame.span(target)
    match target:
        case ast.Name(id=name):
            if isinstance(value, View) and not value.buffer.name:
                value.buffer.name = name
            expressions.assign_name(ctx, name, value)
        case ast.Subscript() | ast.Attribute():
            places.find(ctx, target).write(value)
        case ast.Starred(value=inner):
            assign(ctx, inner, value)
        case ast.Tuple(elts=targets) | ast.List(elts=targets):
            value = objects.iterable(ctx, value)
            star = next((k for k, inner in enumerate(targets) if isinstance(inner, ast.Starred)), None)
            if star is not None:
                value = items(ctx, value)
                rest = slice(star, max(star, len(value) - len(targets) + star + 1))
                value[rest] = [ctx.journal.adopt(value[rest])]
                value = tuple(value)
            for inner, part in zip(targets, unpack(ctx, value, len(targets)), strict=True):
                assign(ctx, inner, part)
    ctx.b.span = outer


def _delete(ctx: Context, target: ast.expr) -> None:
    match target:
        case ast.Name(id=name):
            expressions.delete_name(ctx, name)
        case ast.Subscript(value=owner, slice=where):
            method = objects.get_attribute(ctx, expressions.evaluate(ctx, owner), "__delitem__")
            calls.call(ctx, method, [expressions.evaluate(ctx, where)], {})
        case _:
            raise ctx.error("a kernel can delete only a variable or an item", "delete one at a time, or leave it")


def _update(ctx: Context, node: ast.AugAssign) -> None:
    place, name = places.find(ctx, node.target), expressions.OPERATORS[type(node.op)]
    place.write(operators.binary(ctx, name, place.read(), expressions.evaluate(ctx, node.value), True))


class _Loop:
    """The flags of one loop statement."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.frame = ctx.frame
        self.state = ctx.journal.adopt({"broke": False})

    def going(self) -> Any:
        if self.state["broke"] is False and self.frame.flow["returned"] is False:
            return True
        return both(self.ctx, negate(self.ctx, self.state["broke"]), negate(self.ctx, self.frame.flow["returned"]))

    def iteration(self, body: Action) -> None:
        write, flow = self.ctx.journal.write, self.frame.flow
        write(flow, "returned", False)
        write(self.state, "broke", False)
        self.frame.loops.append(self.state)
        self.ctx.iterations += 1
        try:
            body()
        finally:
            self.ctx.iterations -= 1
            self.frame.loops.pop()
        write(flow, "live", True)

    def finish(self, otherwise: Sequence[ast.stmt], endless: bool = False) -> None:
        ctx, flow = self.ctx, self.frame.flow
        if endless and self.state["broke"] is False:
            ctx.journal.write(flow, "returned", True)
        going = self.going()
        ctx.journal.write(flow, "live", negate(ctx, flow["returned"]))
        if otherwise:
            branch(ctx, going, lambda: execute(ctx, otherwise))


def _for(ctx: Context, iterable: Any, each: Consumer, otherwise: Sequence[ast.stmt]) -> None:
    flags = _Loop(ctx)
    iterate(ctx, objects.iterable(ctx, iterable), lambda item: flags.iteration(lambda: each(item)), flags.going)
    flags.finish(otherwise)


def _while(ctx: Context, node: ast.While) -> None:
    flags = _Loop(ctx)

    def test() -> Any:
        return branch(ctx, flags.going(), lambda: expressions.condition(ctx, node.test), lambda: False)

    def body(_: int = 0) -> None:
        flags.iteration(lambda: execute(ctx, node.body))

    tested = [ctx.frame.variables.get(each.id) for each in ast.walk(node.test) if isinstance(each, ast.Name)]
    if ctx.frame.in_library and any(isinstance(value, bool) for value in tested):  # a flag that the data will change
        loop(ctx, test, body)
    else:
        repeat(ctx, lambda: loop(ctx, test, body), test, body, trips=None)
    flags.finish(node.orelse, endless=isinstance(node.test, ast.Constant) and bool(node.test.value))


def _assert(ctx: Context, test: ast.expr, message: ast.expr | None) -> None:
    ok = expressions.condition(ctx, test)

    def fail() -> None:
        shown = expressions.evaluate(ctx, message) if message else f"assert {ast.unparse(test)}"
        each_option(ctx, lambda shown: _fault(ctx, AssertionError, [shown]), shown)

    if isinstance(ok, Number) and (message is None or isinstance(message, ast.Constant)):
        shown = str(message.value) if message else f"assert {ast.unparse(test)}"
        ctx.check(cast(ctx, ok, boolean), AssertionError, shown)
    else:
        branch(ctx, negate(ctx, ok), fail)


def _fault(ctx: Context, exception: type[BaseException], args: Sequence[Any]) -> None:
    raise ctx.fault(exception, *text.parts(ctx, text.join(ctx, args, ", ")))


def _raise(ctx: Context, node: ast.expr) -> None:
    callee, args = (node.func, node.args) if isinstance(node, ast.Call) else (node, [])
    exception = expressions.evaluate(ctx, callee)
    if not (isinstance(exception, type) and issubclass(exception, Exception)):
        raise ctx.error("a kernel can raise only a new exception", 'write `raise ValueError("...")`')
    ctx.native(exception, "")  # the host makes it from one string
    each_option(ctx, lambda *shown: _fault(ctx, exception, shown), *(expressions.evaluate(ctx, arg) for arg in args))


def _import(ctx: Context, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            package = ctx.frame.function.__globals__.get("__package__")
            module = ctx.native(importlib.import_module, "." * node.level + (node.module or ""), package)
            value = objects.get_attribute(ctx, module, alias.name)
        else:
            value = ctx.native(importlib.import_module if alias.asname else __import__, alias.name)
        expressions.assign_name(ctx, alias.asname or alias.name.partition(".")[0], value)
