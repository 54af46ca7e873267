"""Turns a planner into the function that users call, which plans once for each kind of call."""

from __future__ import annotations

import functools
import importlib
import inspect
import itertools
import os
import reprlib
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec

import numpy as np

from ...jit import inspection
from ...jit.hooks import Pretender, Suspended, forgetters, interceptor, interceptors
from ...runtime import cache, watching
from ...runtime.array import Array
from .calls import VARYING, Call, name_the_refused, rough_key, with_known_arrays
from .calls import Word as Word
from .choices import Choices
from .libraries import KINDS
from .plan import Plan, Runner

P = ParamSpec("P")
Planner = Callable[..., Array | tuple[Array, ...]]

_MOST_KEYS, _MOST_ALIKE = 512, 16  # of the calls to one operation that are remembered, and of those with one key
_tuned: weakref.WeakSet[Runner] = weakref.WeakSet()
_TUPLES = {"axis", "axes", "stride", "padding", "dilation"}  # parameters for which a list is no array
_SEQUENCES = {list, range}


@functools.cache
def _signature(planner: Planner) -> inspect.Signature:
    return inspect.Signature(list(inspect.signature(planner).parameters.values())[1:])


@functools.cache
def _fixed(planner: Planner) -> int:
    """How many arguments come before its `*args`, if it has any."""
    return sum(each.kind < each.VAR_POSITIONAL for each in _signature(planner).parameters.values())


def names_of(planner: Planner) -> Iterator[str]:
    """Of a call's positional arguments, without end."""
    for each in _signature(planner).parameters.values():
        yield from (f"{each.name}[{k}]" for k in itertools.count()) if each.kind is each.VAR_POSITIONAL else [each.name]
    yield from itertools.repeat("")


def _with_tuples(planner: Planner, args: Any, kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    def taken(name: str, thing: Any) -> Any:
        return tuple(thing) if name in _TUPLES and type(thing) in _SEQUENCES else thing

    return tuple(map(taken, names_of(planner), args)), {name: taken(name, x) for name, x in kwargs.items()}


def plan_call(
    planner: Planner, args: tuple[Any, ...], kwargs: dict[str, Any], choices: Choices, kind: type[Plan] = Plan
) -> Runner:
    try:
        _signature(planner).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{planner.__name__}(): {error}") from None
    call = Call(names_of(planner), args, kwargs, _fixed(planner))
    if not call.arrays:
        named = (*zip(names_of(planner), args, strict=False), *kwargs.items())
        given = ", ".join(f"{name}={reprlib.repr(thing)}" for name, thing in named if not callable(thing))
        raise TypeError(f"this operation needs an array, but got only ({given}): `np.asarray` makes one of a number")
    plan = kind(call, choices)
    return plan.finish(planner(plan, *call.args, **call.kwargs))


def _best_runner(planner: Planner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Runner:
    default = plan_call(planner, args, kwargs, choices := Choices())
    is_open = choices.asked and not inspection.mode()
    if is_open and ("cubelet.tuning" in sys.modules or os.path.isdir(f"{cache.directory()}/{cache.TUNING}")):
        from .tuned import tuned_runner

        if tuned := tuned_runner(planner, args, kwargs, choices.asked):
            _tuned.add(tuned)
            return tuned
    return default


def _fits_nothing(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    return None


def _in_kind(results: Any, given: tuple[Any, ...]) -> Any:
    """For a library that only DLPack reaches, whose arrays went in as cubelet's."""
    if isinstance(results, tuple):
        return tuple(_in_kind(each, given) for each in results)
    model = next((each for each in given if hasattr(each, "__dlpack__") and not np.isscalar(each)), None)
    namespace = None if type(model) in KINDS else getattr(model, "__array_namespace__", None)
    return namespace().from_dlpack(results) if namespace and isinstance(results, Array) else results


def _holds(things: tuple[Any, ...], kind: type) -> bool:
    return any(_holds(thing, kind) if isinstance(thing, tuple) else isinstance(thing, kind) for thing in things)


def _is_for_xla(things: tuple[Any, ...]) -> bool:
    """Whether a call has JAX's arrays, and nothing is watching for its launches."""
    jax: Any = sys.modules.get("jax")
    is_new_enough = getattr(jax, "__version_info__", ()) >= (0, 10)
    return is_new_enough and _holds(things, jax.Array) and not (watching.watchers or inspection.modes)


@functools.cache
def _in_jax() -> Any:
    return importlib.import_module("cubelet.frameworks.jax")


def operation(planner: Callable[Concatenate[Plan, P], Array | tuple[Array, ...]]) -> Callable[P, Any]:
    """The planner takes a `Plan`, then the call's arguments with a stand-in for each array, and returns its results."""
    known: dict[tuple[Any, ...], list[Runner]] = {}
    recent: Runner = _fits_nothing

    def forget() -> None:
        nonlocal recent
        recent = _fits_nothing
        known.clear()

    def find(given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        nonlocal recent
        if not _SEQUENCES.isdisjoint(map(type, (*given, *named.values()))):
            given, named = _with_tuples(planner, given, named)
        if (jax := sys.modules.get("jax.core")) and _holds((*given, *named.values()), jax.Tracer):
            return _in_jax().trace_operation(planner, given, named)
        is_for_xla = _is_for_xla((*given, *named.values()))
        if is_for_xla and (results := _in_jax().repeat_operation(planner, given, named)) is not None:
            return results
        try:
            args, kwargs = tuple(map(with_known_arrays, given)), {k: with_known_arrays(x) for k, x in named.items()}
        except (TypeError, ValueError, BufferError):
            name_the_refused([*zip(names_of(planner), given, strict=False), *named.items()])
            raise
        fixed = _fixed(planner)
        key = rough_key((*args[:fixed], *kwargs.values(), *[x for x in args[fixed:] if type(x) not in VARYING]))
        for runner in known.get(key, ()):
            if (results := runner(args, kwargs)) is not None:
                break
        else:
            runner = _best_runner(planner, args, kwargs)
            if len(known) == _MOST_KEYS:
                known.clear()
            known[key] = [runner, *known.get(key, [])[: _MOST_ALIKE - 1]]
            if (results := runner(args, kwargs)) is None:
                raise RuntimeError(f"something that `{planner.__name__}` reads changes each time it is read")
        recent = runner
        if is_for_xla and runner not in _tuned and not any(type(x) in VARYING for x in args[fixed:]):
            _in_jax().count_operation(planner, given, named)
        return _in_kind(results, given) if type(results) in (Array, tuple) else results

    @functools.wraps(planner)
    def run(*args: Any, **kwargs: Any) -> Any:
        if interceptors and (trial := interceptor()):
            with Suspended():
                if isinstance(trial, Pretender):
                    return trial.operate(planner, *_with_tuples(planner, args, kwargs))
                trial.admit([*args, *kwargs.values()])
                return run(*args, **kwargs)
        results = recent(args, kwargs)
        return find(args, kwargs) if results is None else results

    forgetters.append(forget)
    run.__signature__ = _signature(planner)  # type: ignore[attr-defined]
    return run
