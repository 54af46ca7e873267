"""Calls: the user's functions are inlined, known ones are implemented, and the rest run while compiling."""

from __future__ import annotations

import ast
import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, TypeGuard

import numpy as np

from ..ir.source import CompileError
from ..ir.types import as_dtype
from ..lang.control import InlineCode
from ..lang.declare import is_intrinsic
from ..lang.layouts import Layout, Mma
from ..lang.vectors import VectorType
from . import control, expressions, host, objects, source, statements, vectors
from .arithmetic import negate
from .context import MAX_CALL_DEPTH, Context, Frame, Refusal
from .flow import Action, branch, each_option
from .iteration import Consumer, Generator
from .joins import DONT_CARE, Union
from .journal import Attribute, Slot
from .numbers import Runtime, convert, describe
from .reads import is_record
from .registry import HANDLERS
from .source import is_library
from .tensors import View

_KERNEL_CODE = (
    "cubelet.lang.maths",
    "cubelet.lang.geometry",
    "cubelet.lang.fragments",
    "cubelet.lang.copies",
    "cubelet.lang.indexing",
    "cubelet.frontend.prelude",
    "cubelet.frontend.hardware.portable",
    "cubelet.tile",
    "cubelet.lower.polyfills",
    "cubelet.ops",
    "cubelet.debugging.sanitizer.routines",
)
_CALLABLE_RECORDS = Layout, Mma
_CONTAINERS = dict, list, str, tuple


def is_users(function: Any) -> TypeGuard[FunctionType]:
    """Whether a function is to be inlined."""
    if not isinstance(function, FunctionType):
        return False
    module = function.__globals__.get("__name__") or ""
    return (module.startswith(_KERNEL_CODE) or not is_library(module)) and source.definition(function) is not None


@contextmanager
def within(ctx: Context, frame: Frame) -> Iterator[None]:
    outer, ctx.frame = getattr(ctx, "frame", frame), frame
    try:
        yield
    finally:
        ctx.frame = outer


class Handler:
    """A function of the front end's, as a value that kernel code can call."""

    def __init__(self, handle: Callable[..., Any], name: str) -> None:
        self.handle = handle
        self.__name__ = name


class Closure(Runtime):
    """A `def` or `lambda` inside a kernel."""

    def __init__(self, ctx: Context, node: source.Function) -> None:
        super().__init__(ctx)
        self.node = node
        self.frame = ctx.frame
        self.__name__ = getattr(node, "name", "<lambda>")
        self.defaults = tuple(expressions.evaluate(ctx, default) for default in node.args.defaults)
        named = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        self.keyword_defaults = {arg.arg: expressions.evaluate(ctx, default) for arg, default in named if default}
        frame: Frame | None = ctx.frame
        while frame:
            frame.captured, frame = True, frame.parent

    def __repr__(self) -> str:
        return "a function"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        ctx, outer = self.ctx, self.frame
        frame = Frame(ctx.journal, outer.function, outer.lines, self.__name__, source.scope(self.node).names)
        frame.parent = outer
        return _enter(ctx, frame, self.node, _bind(ctx, self.node, self.defaults, self.keyword_defaults, args, kwargs))


def call(ctx: Context, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(function, Union):
        return each_option(ctx, lambda option: call(ctx, option, args, kwargs), function)
    if isinstance(function, Closure):
        return function(*args, **kwargs)
    if isinstance(function, _CALLABLE_RECORDS):
        function = function.__call__
    if isinstance(function, MethodType) and (is_users(function.__func__) or is_intrinsic(function.__func__)):
        return call(ctx, function.__func__, [function.__self__, *args], kwargs)
    if isinstance(function, functools.partial):
        return call(ctx, function.func, [*function.args, *args], function.keywords | kwargs)
    if isinstance(function, InlineCode):
        return control.call_inline(ctx, function, args, kwargs)
    if isinstance(function, VectorType) and not kwargs:
        return each_option(ctx, functools.partial(vectors.convert, ctx, function), *args)
    if vectors.may_be_given_vectors(function, args):
        return each_option(ctx, lambda *options: call(ctx, function, options, kwargs), *args)
    if vectors.applies_to_lanes(function, args, kwargs):

        def in_a_lane(*lanes: Any) -> Any:
            return call(ctx, function, lanes[: len(args)], dict(zip(kwargs, lanes[len(args) :], strict=True)))

        return vectors.lanewise(ctx, in_a_lane, *args, *kwargs.values())
    if isinstance(function, Runtime) or not (callable(function) or isinstance(function, Handler | np.dtype)):
        fix = "index it with square brackets" if isinstance(function, View | tuple | list) else "leave out the `(...)`"
        raise ctx.error(f"{describe(function)} cannot be called", fix, function)
    if isinstance(owner := getattr(function, "__self__", None), _CONTAINERS):
        if method := HANDLERS.get(id(getattr(type(owner), function.__name__, None))):
            function, args = Handler(method, function.__name__), [owner, *args]
    if is_intrinsic(function) and id(function) not in HANDLERS:
        importlib.import_module(".hardware", __package__)  # which most programs never need
    handler = function.handle if isinstance(function, Handler) else HANDLERS.get(id(function))
    if handler is None and is_users(function):
        return _inline_or_run(ctx, function, args, kwargs)
    if isinstance(function, type) and not handler and not as_dtype(function):
        return _instantiate(ctx, function, args, kwargs)
    if any(isinstance(arg, Union) for arg in args) and not isinstance(owner, list):  # a list holds it as it is
        return each_option(ctx, lambda *options: call(ctx, function, options, kwargs), *args)
    if handler and not (_is_numpys(function) and any(isinstance(arg, np.ndarray | list) for arg in args)):
        return _handle(ctx, handler, function, args, kwargs)
    if (dtype := as_dtype(function)) and len(args) == 1 and not isinstance(args[0], str):
        return convert(ctx, args[0], dtype)
    wrapped, is_kernel = getattr(function, "__wrapped__", None), type(function).__module__ == "cubelet"
    if is_users(wrapped) and (is_kernel or not host.is_static(ctx, (args, kwargs))):  # or a function behind a cache
        return call(ctx, wrapped, args, kwargs)
    if method := objects.special(ctx, function, "__call__"):
        return call(ctx, method, args, kwargs)
    return host.run(ctx, function, args, kwargs)


def _is_numpys(function: Any) -> bool:
    return isinstance(function, np.ufunc) or getattr(function, "__module__", None) == "numpy"


def _handle(
    ctx: Context, handler: Callable[..., Any], function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    try:
        if ctx.observer:
            return ctx.observer.call(ctx, function, args, kwargs, functools.partial(handler, ctx, *args, **kwargs))
        return handler(ctx, *args, **kwargs)
    except TypeError:
        _check_call(ctx, functools.partial(handler, ctx), function.__name__, args, kwargs)
        raise


def _check_call(
    ctx: Context, function: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        fix = f"call it as `{name}{inspect.Signature(bare)}`".replace(", /", "")
        raise ctx.error(f"wrong arguments for `{name}` in a kernel: {error}", fix) from None


def call_as(
    ctx: Context, name: str, definition: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Call the definition in the kernel language that stands in for a library's function."""
    try:
        return call(ctx, definition, args, kwargs)
    except CompileError:
        _check_call(ctx, definition, name, args, kwargs)
        raise


def _instantiate(ctx: Context, kind: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    is_opaque = is_library(kind.__module__) and not (dataclasses.is_dataclass(kind) or is_users(kind.__init__))
    if kind.__new__ is not object.__new__ or is_opaque:
        return ctx.native(kind, *args, **kwargs) if issubclass(kind, tuple) else host.run(ctx, kind, args, kwargs)
    made = ctx.journal.adopt(ctx.native(object.__new__, kind))
    if is_users(initialise := kind.__init__):
        call(ctx, initialise, [made, *args], kwargs)
        if source.is_ours(kind.__module__):
            ctx.carried += [Slot(made, Attribute(name)) for name in getattr(kind, "carried", ())]
    elif is_record(made):
        _initialise_record(ctx, made, args, kwargs)
    else:
        return ctx.journal.adopt(ctx.native(kind, *args, **kwargs))
    return made


def _initialise_record(ctx: Context, made: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """A dataclass's `__init__` has no source. It runs on a stand-in, so that `__post_init__` can be inlined."""
    post_init: list[tuple[Any, ...]] = []
    stand_in = SimpleNamespace(__post_init__=lambda *given: post_init.append(given))
    ctx.native(type(made).__init__, stand_in, *args, **kwargs)
    del stand_in.__post_init__
    given = {id(arg) for arg in (*args, *kwargs.values())}
    for name, value in vars(stand_in).items():
        object.__setattr__(made, name, value if id(value) in given else host.take_in(ctx, value))
    for extra in post_init:
        call(ctx, made.__post_init__, extra, {})


def _inline_or_run(ctx: Context, function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Inline. If that fails and all the arguments are known, the function may still be good Python to run now."""
    if is_library(function.__module__ or "") or not host.is_static(ctx, (args, kwargs)):
        return inline(ctx, function, args, kwargs)
    span, block = ctx.b.span, ctx.b.block
    length = len(block.ops)
    with ctx.journal.region(runtime=False) as region:
        try:
            region.keep = True
            return inline(ctx, function, args, kwargs)
        except CompileError as error:
            if isinstance(error, Refusal) or len(block.ops) > length:
                raise
            region.keep, failure, error.span, ctx.b.span = False, error, error.span or ctx.b.span, span
    try:
        return host.run(ctx, function, args, kwargs)
    except CompileError:
        raise failure from None


def inline(ctx: Context, function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    frame, node = frame_for(ctx, function)
    return _enter(
        ctx, frame, node, _bind(ctx, node, function.__defaults__ or (), function.__kwdefaults__ or {}, args, kwargs)
    )


def frame_for(ctx: Context, function: FunctionType) -> tuple[Frame, source.Function]:
    found = source.definition(function)
    if found is None:
        raise source.missing(function)
    node, lines = found
    frame = Frame(ctx.journal, function, lines, function.__code__.co_name, source.scope(node).names)
    if not frame.internal:
        ctx.reads.attribute(function, "__code__")
        for defaults in ("__defaults__", "__kwdefaults__") if ctx.depth else ():
            if getattr(function, defaults):
                ctx.reads.attribute(function, defaults)
        ctx.observe(function.__kwdefaults__ if ctx.depth else None)
    return frame, node


def _bind(
    ctx: Context,
    node: source.Function,
    defaults: tuple[Any, ...],
    keyword_defaults: dict[str, Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> dict[str, Any]:
    spec, name = node.args, getattr(node, "name", "the lambda")
    positional = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
    bound = dict(zip(positional, args, strict=False))
    if len(args) == len(positional) and not (kwargs or spec.kwonlyargs or spec.vararg or spec.kwarg):
        return bound
    named = [arg.arg for arg in (*spec.args, *spec.kwonlyargs)]
    extra = {key: value for key, value in kwargs.items() if key not in named}
    problem = None
    if len(args) > len(positional) and not spec.vararg:
        problem = f"takes {len(positional)} positional arguments, but was given {len(args)}"
    elif extra and not spec.kwarg:
        problem = f"has no parameter `{next(iter(extra))}`"
    elif twice := [key for key in kwargs if key in bound and key in named]:
        problem = f"was given `{twice[0]}` twice"
    given = {key: value for key, value in kwargs.items() if key in named}
    bound = dict(zip(positional[::-1], defaults[::-1], strict=False)) | keyword_defaults | bound | given
    if not problem and (missing := [key for key in (*positional, *named) if key not in bound]):
        problem = f"is missing its argument `{missing[0]}`"
    if problem:
        raise ctx.error(f"`{name}` {problem}", f"call it as `{name}({ast.unparse(spec)})`")
    if spec.vararg:
        bound[spec.vararg.arg] = tuple(args[len(positional) :])
    if spec.kwarg:
        bound[spec.kwarg.arg] = ctx.journal.adopt(extra)
    return bound


def _enter(ctx: Context, frame: Frame, node: source.Function, arguments: dict[str, Any]) -> Any:
    frame.caller, frame.is_kernel = ctx.b.span, False
    frame.in_library |= frame.internal and hasattr(ctx, "frame") and ctx.frame.in_library
    frame.variables.update(arguments)
    if not source.scope(node).is_generator:
        return evaluate_body(ctx, frame, node)

    def generate(consume: Consumer, going: Action) -> None:
        outer = ctx.frame

        def on_yield(item: Any) -> None:
            with within(ctx, outer):
                consume(item)
            branch(ctx, negate(ctx, going()), lambda: statements.leave(ctx, None))

        frame.consumer, frame.consumed_in = on_yield, (outer, outer.statement)
        evaluate_body(ctx, frame, node)

    return Generator(ctx, generate)


def evaluate_body(ctx: Context, frame: Frame, node: source.Function) -> Any:
    if ctx.depth == MAX_CALL_DEPTH:
        raise Refusal(
            f"calls are inlined, and this recursion passes the limit of {MAX_CALL_DEPTH} deep",
            "recurse only on compile-time values, or write a loop",
            ctx.b.span,
        )
    ctx.depth += 1
    frame.flow["result"] = DONT_CARE
    try:
        with within(ctx, frame):
            if isinstance(node, ast.Lambda):
                return expressions.evaluate(ctx, node.body)
            return statements.run_function(ctx, node.body)
    finally:
        ctx.depth -= 1
