"""Finds the syntax tree of a Python function."""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import inspect
import linecache
import os
import re
import stat
import sys
import time
import warnings
import weakref
from collections.abc import Iterator, Sequence
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from ..ir.source import CompileError

Function = ast.FunctionDef | ast.Lambda


class _Text(NamedTuple):
    lines: list[str]
    changed: float  # when its file last had, or 0 if it has none
    module: CodeType | None = None  # the statements that were running as it was read


_IMPORTED = time.time()
_LONGEST_START = 600  # seconds, for which a program may have been running before that
_MOST_VERSIONS = 16  # of one file
_texts_kept: dict[tuple[str, int], list[_Text]] = {}  # by file and module, from the newest
_definitions: dict[int, tuple[Function, list[str]] | None] = {}  # by code object
_received: dict[CodeType, list[str]] = {}  # the texts of code that came from another process
_LIBRARIES = frozenset({"numpy", "ml_dtypes", "scipy", "torch", "cupy", "jax"})


@functools.cache
def is_ours(module: str) -> bool:
    """Whether a module is a part of cubelet. The examples that ship with it are programs like any other."""
    return f"{module}.".startswith("cubelet.") and not module.startswith("cubelet.examples")


def is_in_ops(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).startswith("cubelet.ops.")


@functools.cache
def is_library(module: str) -> bool:
    """Whether a module is one that programs do not change."""
    top = module.partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or os.__file__
    standard = top in sys.stdlib_module_names and file.startswith(os.path.dirname(os.__file__))
    return standard or top in _LIBRARIES or is_ours(module)


def remember(function: FunctionType) -> None:
    """Keep the text of the function's file as it is now, so that a later edit is not taken for its source."""
    file, module = function.__code__.co_filename, function.__globals__
    versions = _texts_kept.setdefault((file, id(module)), [])
    running = None if "<locals>" in function.__code__.co_qualname else _running(module)
    if not versions or (running and running is not versions[0].module):
        versions[:] = [_text_now(function)._replace(module=running), *versions[: _MOST_VERSIONS - 1]]


def _text_now(function: FunctionType) -> _Text:
    linecache.checkcache(file := function.__code__.co_filename)
    lines = _read(function)
    try:
        return _Text(lines, max((status := os.stat(file)).st_mtime, status.st_ctime))
    except (OSError, ValueError):
        return _Text(lines, 0)


def receive(code: CodeType, lines: list[str]) -> None:
    _received[code] = lines


def _running(module: dict[str, Any]) -> CodeType | None:
    """A module's own statements, if they are being executed."""
    frame = inspect.currentframe()
    while frame and not (frame.f_globals is module and frame.f_code.co_name == "<module>"):
        frame = frame.f_back
    return frame.f_code if frame else None


def _read(function: FunctionType) -> list[str]:
    file = function.__code__.co_filename
    if file == "<string>" and sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
        return [line + "\n" for line in sys.orig_argv[-len(sys.argv)].replace("\r\n", "\n").split("\n")]
    try:
        return linecache.getlines(file, function.__globals__) or inspect.findsource(function)[0]
    except (OSError, SyntaxError, UnicodeError):
        return []


def definition(function: FunctionType) -> tuple[Function, list[str]] | None:
    """The function's node and the lines of its file, or None if Python kept no source for it."""
    code = function.__code__
    if id(code) not in _definitions:
        _definitions[id(code)] = _find(function)
        weakref.finalize(code, _definitions.pop, id(code)).atexit = False
    return _definitions[id(code)]


def missing(function: FunctionType) -> CompileError:
    """The error for a function with no definition."""
    name = function.__name__
    if function.__code__.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return CompileError(f"`{name}` is asynchronous, and kernel code cannot be", "leave out `async`")
    if function.__code__.co_filename == "<dynamic-code>":  # cloudpickle's name for any file
        fix = "define it in the file or cell of a kernel that is sent with it, or in a module that can be imported"
        return CompileError(f"`{name}` came from another process without its source", fix)
    if os.path.isfile(file := function.__code__.co_filename):
        return CompileError(f"the file of `{name}` has changed since it was imported", "reload it, or start again")
    if file == function.__globals__.get("__file__") and not file.startswith("<"):
        return CompileError(f"the file of `{name}` has been deleted since it was imported", f"put back {file}")
    return CompileError(
        f"the source of `{name}` cannot be found",
        "define it with `def` in a file, a notebook, IPython or `python -c`: `exec` and piped input keep no source",
    )


def _find(function: FunctionType) -> tuple[Function, list[str]] | None:
    code = function.__code__
    for lines in _texts(function):
        node = _find_lambda(code, lines) if code.co_name == "<lambda>" else _find_def(code, lines)
        if node and [arg.arg for arg in parameters(node)] == list(code.co_varnames[: len(parameters(node))]):
            return node, lines
    return None


def _texts(function: FunctionType) -> Iterator[list[str]]:
    """The texts in which the function may be, without those that are known not to compile to its code."""
    code, module = function.__code__, function.__globals__
    file = code.co_filename
    if code in _received:
        yield _received[code]
    if "__loader__" not in module:  # as in a function that was pickled, whose file may be another's or be missing
        yield from (lines for lines in _travelled(function) if _compiles_to(code, lines))
    if file == "<stdin>":
        yield from (lines for lines in _typed(code) if code in _code_objects("".join(lines)))
        return
    # Only Python's own loader is sure to compile a file as it is. The compiler's own files are trusted, for speed.
    can_tell = type(module.get("__loader__")) is SourceFileLoader and module.get("__file__") == file

    def was_running(text: _Text) -> bool:
        return bool(text.module and any(code is each for each in with_inner(text.module)))

    def may_hold(text: _Text) -> bool:
        if not can_tell:
            return text.changed < _IMPORTED or was_running(text) or _compiles_to(code, text.lines)
        is_sure = is_ours(module["__name__"]) or (text.changed < _IMPORTED - _LONGEST_START and was_running(text))
        return is_sure or code in _code_objects("".join(text.lines))

    versions = _texts_kept.get((file, id(module)), [])
    yield from (text.lines for text in sorted(versions, key=lambda text: not was_running(text)) if may_hold(text))
    if may_hold(text := _text_now(function)):
        yield text.lines


def _travelled(function: FunctionType) -> Iterator[list[str]]:
    """Where a function that came with no source may be: in its module's file, or beside a kernel that came too."""
    yield linecache.getlines(str(function.__globals__.get("__file__")))
    yield from {id(lines): lines for lines in list(_received.values())}.values()


def _compiles_to(code: CodeType, lines: list[str]) -> bool:
    text, future = "".join(lines), code.co_flags & __future__.annotations.compiler_flag
    is_named = code.co_name.strip("<>") in text
    return is_named and any(code in _code_objects(text, as_cell, future) for as_cell in (False, True))


def _typed(code: CodeType) -> Iterator[list[str]]:
    """What may have come from standard input: a redirected file, or a statement in the prompt's history."""
    with contextlib.suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.fstat(0)).st_mode):
            place = os.lseek(0, 0, os.SEEK_CUR)  # Windows has no `pread`
            os.lseek(0, 0, os.SEEK_SET)
            data = os.read(0, status.st_size)
            os.lseek(0, place, os.SEEK_SET)
            yield decode_source(data).splitlines(keepends=True)
    if readline := sys.modules.get("readline"):
        history = "".join(f"{readline.get_history_item(k + 1)}\n" for k in range(readline.get_current_history_length()))
        statements = re.findall(r"^(?:@.*\n)*\w.*\n(?:[ \t)\]}#].*\n)*", history, re.MULTILINE)
        yield from (each.splitlines(keepends=True) for each in statements[::-1] if code.co_name.strip("<>") in each)


def with_inner(*codes: CodeType) -> list[CodeType]:
    found = list(codes)
    for code in found:
        found += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return found


@functools.lru_cache(8)
def _code_objects(text: str, as_cell: bool = False, flags: int = 0) -> list[CodeType]:
    """A notebook compiles each statement of a cell by itself, which can give other instructions."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError, ValueError):
        parts: list[Any] = [ast.Module([each], []) for each in ast.parse(text).body] if as_cell else [text]
        return with_inner(*(compile(part, "", "exec", flags, dont_inherit=True) for part in parts))
    return []


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _find_def(code: CodeType, lines: list[str]) -> Function | None:
    """Parse only the function's own lines: a whole file can take longer than compiling the kernel."""
    first = code.co_firstlineno
    last = max((end or 0 for _, end, _, _ in code.co_positions()), default=first)
    if not 0 < first <= last <= len(lines):
        return None
    depth = _indent(lines[first - 1])
    while last < len(lines) and (_indent(lines[last]) > depth or lines[last].strip()[:1] in ("", "#")):
        last += 1
    lead = "\n" * (first - 2) + "if 1:\n" if depth else "\n" * (first - 1)
    tree = _parse(lead + "".join(lines[first - 1 : last])) or _parse("".join(lines))
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)]) == first:
                return node
    return None


def _find_lambda(code: CodeType, lines: list[str]) -> Function | None:
    """Of the lambdas on its line, the innermost whose body holds all of its instructions."""
    places = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and b and c is not None and d]
    nodes, found = [node for node in _lambdas("".join(lines)) if node.lineno == code.co_firstlineno], None
    if not places:  # early releases of Python 3.12 give none for a body that is a constant
        return next((node for node in nodes if _gist(_compiled(node)) == _gist(code)), None)
    for node in nodes:
        start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
        if any(start <= a and b <= end for a, b in places):
            whole = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            if all((start <= a and b <= end) or ((a, b) == whole and found is None) for a, b in places):
                found = node
    return found


def _compiled(node: ast.Lambda) -> CodeType:
    return with_inner(compile(ast.Expression(node), "", "eval", dont_inherit=True))[1]


def _gist(code: CodeType) -> str:
    return repr((code.co_code, code.co_consts, code.co_varnames))


@functools.lru_cache(8)
def _lambdas(text: str) -> list[ast.Lambda]:
    tree = _parse(text)
    return [node for node in ast.walk(tree) if isinstance(node, ast.Lambda)] if tree else []


def _parse(text: str) -> ast.AST | None:
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError, ValueError):
        return ast.parse(text)
    return None


def parameters(node: Function) -> list[ast.arg]:
    """In the order of a code object's variables."""
    args = node.args
    return [*args.posonlyargs, *args.args, *args.kwonlyargs, *filter(None, [args.vararg, args.kwarg])]


class Scope(NamedTuple):
    names: frozenset[str]  # the local ones
    is_generator: bool


@functools.lru_cache(1024)
def scope(node: Function | ast.stmt) -> Scope:
    """Of a function, or what one statement adds to it."""
    names, outer, generator = set[str](), set[str](), False
    pending: list[ast.AST] = [node]
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        names.update(arg.arg for arg in parameters(node))
        pending = list(node.body) if isinstance(node, ast.FunctionDef) else [node.body]
    while pending:
        inner = pending.pop()
        children: Sequence[ast.AST] = list(ast.iter_child_nodes(inner))
        match inner:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                names.add(name)
            case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)) | ast.MatchMapping(rest=str(name)):
                names.add(name)
            case ast.alias():
                names.add(inner.asname or inner.name.partition(".")[0])
            case ast.Global() | ast.Nonlocal():
                outer.update(inner.names)
            case ast.Yield() | ast.YieldFrom():
                generator = True
            case ast.FunctionDef():
                names.add(inner.name)
                children = []
            case ast.Lambda():
                children = []
            case ast.comprehension():
                children = [inner.iter, *inner.ifs]
        pending += children
    return Scope(frozenset(names - outer), generator)
