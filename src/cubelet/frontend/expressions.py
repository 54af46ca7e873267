"""Evaluates expressions."""

from __future__ import annotations

import ast
import builtins
import contextlib
import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import arithmetic, calls, objects, operators, statements, subscripts, text
from .context import Context, Frame, Unassigned
from .flow import Action, branch, each_option, name_after, settle
from .iteration import Consumer, Generator, items, iterate
from .joins import Union
from .journal import EXPIRED, UNBOUND, Sentinel, Slot
from .numbers import BOOL, Number, describe
from .registry import TAKE_AN_INDEX
from .tensors import FromEnd

Reader = Callable[[Context, ast.expr], Any]

OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"}
OPERATORS |= {ast.Mod: "mod", ast.Pow: "pow", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
OPERATORS |= {ast.LShift: "lshift", ast.RShift: "rshift", ast.MatMult: "matmul"}
_UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
_UNSETTLED = Union, Sentinel


def evaluate(ctx: Context, node: ast.expr) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    ctx.step()
    if isinstance(node, ast.Name):  # most are plain variables, which need no span
        value = ctx.frame.variables.get(node.id, UNBOUND)
        if not isinstance(value, _UNSETTLED):
            return value
    outer, ctx.b.span = ctx.b.span, ctx.frame.span(node)
    value = _evaluate(ctx, node)
    if isinstance(value, Union) or value is EXPIRED:
        value = settle(ctx, value, node.id if isinstance(node, ast.Name) else "")
    ctx.b.span = outer
    return value


def _evaluate(ctx: Context, node: ast.expr) -> Any:
    match node:
        case ast.Name():
            return _look_up(ctx, node.id)
        case ast.BinOp():
            name, a, b = OPERATORS[type(node.op)], evaluate(ctx, node.left), evaluate(ctx, node.right)
            if type(a) is int and type(b) is int and name in arithmetic.BINARY and _is_literal(node):
                return arithmetic.binary(ctx, arithmetic.BINARY[name], a, b, exact=True)
            return operators.binary(ctx, name, a, b)
        case ast.Call():
            return _call(ctx, node)
        case ast.Attribute():
            return objects.get_attribute(ctx, evaluate(ctx, node.value), ctx.frame.mangled(node.attr))
        case ast.Subscript():
            return subscripts.get_item(ctx, evaluate(ctx, node.value), index(ctx, node.slice))
        case ast.UnaryOp(op=ast.Not()):
            return condition(ctx, node)
        case ast.UnaryOp(op=unary, operand=operand):
            return operators.unary(ctx, _UNARY[type(unary)], evaluate(ctx, operand))
        case ast.Compare():
            return _compare(ctx, evaluate(ctx, node.left), node.ops, node.comparators)
        case ast.BoolOp(op=logical, values=values):
            return _short_circuit(ctx, isinstance(logical, ast.And), values, evaluate)
        case ast.IfExp(test=test, body=body, orelse=other):
            return branch(ctx, condition(ctx, test), lambda: evaluate(ctx, body), lambda: evaluate(ctx, other))
        case ast.Tuple(elts=elements):
            return tuple(_spread(ctx, elements))
        case ast.List(elts=elements):
            return ctx.journal.adopt(_spread(ctx, elements))
        case ast.Set(elts=elements):
            return ctx.journal.adopt(ctx.native(set, _spread(ctx, elements)))
        case ast.Dict(keys=keys, values=values):
            return ctx.journal.adopt(ctx.native(dict, _pairs(ctx, keys, values)))
        case ast.Slice(lower=lower, upper=upper, step=step):
            return slice(lower and index(ctx, lower), upper and index(ctx, upper), step and evaluate(ctx, step))
        case ast.Lambda():
            return calls.Closure(ctx, node)
        case ast.NamedExpr(target=target, value=source):
            assign_name(ctx, target.id, value := evaluate(ctx, source))
            return value
        case ast.GeneratorExp() | ast.ListComp() | ast.SetComp() | ast.DictComp():
            return _comprehension(ctx, node)
        case ast.JoinedStr(values=values):
            return each_option(ctx, lambda *pieces: text.join(ctx, pieces), *(evaluate(ctx, v) for v in values))
        case ast.FormattedValue(value=shown, conversion=conversion, format_spec=spec):
            how = chr(conversion) if conversion > 0 else "", ctx.native(str, evaluate(ctx, spec)) if spec else ""
            return each_option(ctx, lambda x: text.text(ctx, text.parts(ctx, x, *how)), evaluate(ctx, shown))
    raise ctx.error(f"a kernel cannot use the value of `{ast.unparse(node)}`", "make it a statement of its own")


def _is_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_literal(node.left) and _is_literal(node.right)
    return _is_literal(node.operand) if isinstance(node, ast.UnaryOp) else isinstance(node, ast.Constant)


def index(ctx: Context, node: ast.expr) -> Any:
    """Evaluate what stands between square brackets, marking negative literals."""
    if isinstance(node, ast.Tuple):
        return tuple(_spread(ctx, node.elts, index))
    value = evaluate(ctx, node)
    return FromEnd(value) if type(value) is int and value < 0 and _is_literal(node) else value


def condition(ctx: Context, node: ast.expr) -> Any:
    """The truth of an expression, without joining values that only their truth is wanted of."""
    outer, ctx.b.span = ctx.b.span, ctx.frame.span(node)
    if isinstance(node, ast.BoolOp):
        result = _short_circuit(ctx, isinstance(node.op, ast.And), node.values, condition)
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        result = arithmetic.negate(ctx, condition(ctx, node.operand))
    else:
        result = operators.truth(ctx, evaluate(ctx, node))
    ctx.b.span = outer
    return result


def _short_circuit(ctx: Context, is_and: bool, nodes: Sequence[ast.expr], read: Reader) -> Any:
    first = read(ctx, nodes[0])
    if len(nodes) == 1:
        return first
    stopped = not is_and if isinstance(first, Number) and first.kind == BOOL else first
    ways = [lambda: _short_circuit(ctx, is_and, nodes[1:], read), lambda: stopped]
    return branch(ctx, operators.truth(ctx, first), *(ways if is_and else ways[::-1]))


def _compare(ctx: Context, left: Any, ops: Sequence[ast.cmpop], nodes: Sequence[ast.expr]) -> Any:
    op, right = ops[0], evaluate(ctx, nodes[0])
    if type(op) in _COMPARISONS:
        result = operators.compare(ctx, _COMPARISONS[type(op)], left, right)
    elif isinstance(op, ast.Is | ast.IsNot):
        result = operators.identical(ctx, left, right)
    else:
        result = operators.contains(ctx, right, left)
    if isinstance(op, ast.IsNot | ast.NotIn):
        result = arithmetic.negate(ctx, result)
    if len(ops) == 1:
        return result
    return branch(ctx, operators.truth(ctx, result), lambda: _compare(ctx, right, ops[1:], nodes[1:]), lambda: False)


def _owner(frame: Frame | None, name: str) -> Frame | None:
    while frame and name not in frame.names:
        frame = frame.parent
    return frame


def _look_up(ctx: Context, name: str) -> Any:
    if frame := _owner(ctx.frame, name):
        value = frame.variables.get(name, UNBOUND)
        if value is UNBOUND or (isinstance(value, Union) and any(option is UNBOUND for option in value.options)):
            ctx.read_unassigned.add(Slot(frame.variables, name))
        if value is UNBOUND:
            raise Unassigned(f"`{name}` is used before it is assigned", "assign it first, on every path", ctx.b.span)
        return value
    function = ctx.frame.function
    if name in function.__code__.co_freevars:
        cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
        with contextlib.suppress(ValueError):
            return cell.cell_contents if name == "__class__" else ctx.reads.attribute(cell, "cell_contents")
        raise ctx.error(f"the outer variable `{name}` has no value yet", "assign it before the launch")
    module = function.__globals__
    if name in module:
        return module[name] if ctx.frame.internal else ctx.reads.item(module, name)
    if not hasattr(builtins, name):
        guess = objects.did_you_mean(name, [*ctx.frame.names, *module, *vars(builtins)])
        raise ctx.error(f"name `{name}` is not defined", f"{guess}define or import it before the launch")
    if not ctx.frame.internal:
        ctx.reads.absent(module, name)
    return getattr(builtins, name)


def assign_name(ctx: Context, name: str, value: Any) -> None:
    frame = _owner(ctx.frame, name)
    if frame is None:
        raise ctx.error(
            f"a kernel cannot assign to the outer variable `{name}`", "store the value in a tensor argument"
        )
    if not frame.internal:
        name_after(value, name)
    ctx.journal.write(frame.variables, name, value)


def delete_name(ctx: Context, name: str) -> None:
    _look_up(ctx, name)
    assign_name(ctx, name, UNBOUND)
    if frame := _owner(ctx.frame, name):
        ctx.read_unassigned.add(Slot(frame.variables, name))


def _spread(ctx: Context, nodes: Sequence[ast.expr], read: Reader = evaluate) -> list[Any]:
    values = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += items(ctx, objects.iterable(ctx, evaluate(ctx, node.value)))
        else:
            values.append(read(ctx, node))
    return values


def _pairs(
    ctx: Context, keys: Sequence[ast.expr | str | None], nodes: Sequence[ast.expr], read: Reader = evaluate
) -> list[tuple[Any, Any]]:
    pairs: list[tuple[Any, Any]] = []
    for key, node in zip(keys, nodes, strict=True):
        if key is None:
            if not isinstance(mapping := evaluate(ctx, node), Mapping):
                raise ctx.error(f"`**` needs a dict, not {describe(mapping)}", "use `*` for a tuple", mapping)
            pairs += ctx.observe(mapping).items()
        else:
            pairs.append((key if isinstance(key, str) else evaluate(ctx, key), read(ctx, node)))
    return pairs


def _call(ctx: Context, node: ast.Call) -> Any:
    function = evaluate(ctx, node.func)
    read = index if id(function) in TAKE_AN_INDEX else evaluate
    args = _spread(ctx, node.args, read)
    if function is super and not args and ctx.frame.function.__code__.co_argcount:
        args = [_look_up(ctx, "__class__"), _look_up(ctx, ctx.frame.function.__code__.co_varnames[0])]
    if not node.keywords:
        return calls.call(ctx, function, args, {})
    keywords = _pairs(ctx, [each.arg for each in node.keywords], [each.value for each in node.keywords], read)
    if len(dict(keywords)) < len(keywords) or not all(isinstance(name, str) for name, _ in keywords):
        raise ctx.error("keywords must be strings, and each may be given once", "check the keys of what follows `**`")
    return calls.call(ctx, function, args, dict(keywords))


def _comprehension(ctx: Context, node: ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp) -> Any:
    first = objects.iterable(ctx, evaluate(ctx, node.generators[0].iter))
    frame = copy.copy(ctx.frame)
    frame.parent, frame.variables = ctx.frame, ctx.journal.adopt({})
    frame.names = frozenset(n.id for each in node.generators for n in ast.walk(each.target) if isinstance(n, ast.Name))
    frame.flow = ctx.journal.adopt({"returned": False})

    def element() -> Any:
        if isinstance(node, ast.DictComp):
            return evaluate(ctx, node.key), evaluate(ctx, node.value)
        return evaluate(ctx, node.elt)

    def run(consume: Consumer, going: Action) -> None:
        outer = ctx.frame

        def clauses(k: int) -> None:
            if k == len(node.generators):
                value = element()
                with calls.within(ctx, outer):
                    consume(value)
                return
            clause = node.generators[k]

            def each(item: Any) -> None:
                statements.assign(ctx, clause.target, item)
                passes = _short_circuit(ctx, True, clause.ifs, condition) if clause.ifs else True
                branch(ctx, passes, functools.partial(clauses, k + 1))

            iterate(ctx, objects.iterable(ctx, evaluate(ctx, clause.iter)) if k else first, each, going)

        with calls.within(ctx, frame):
            clauses(0)

    generator = Generator(ctx, run)
    if isinstance(node, ast.GeneratorExp):
        ctx.frame.captured = True
        return generator
    kind = {ast.ListComp: list, ast.SetComp: set, ast.DictComp: dict}[type(node)]
    return ctx.journal.adopt(ctx.native(kind, items(ctx, generator)))
