"""The library's operations on arrays that JAX is tracing. XLA allocates their results and their scratch memory."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any, NoReturn

import jax

from ...frontend.reads import reachable
from ...ir.types import DType, u8
from ...jit.hooks import forgetters
from ...jit.kernel import Kernel
from ...jit.shapes import Grid, Over
from ...ops.host.calls import Call, stand_in
from ...ops.host.choices import Choices
from ...ops.host.operation import Planner, names_of
from ...ops.host.plan import Plan
from ...runtime.array import Array
from .arguments import Operands, on_device
from .launches import Launch, Work
from .primitive import Site, Sites
from .repeats import Repeat, Repeats

Replace = Callable[[str, Any], Any]

CALLS_FOR_XLA = 20  # of one kind outside `jit`, after which compiling them is likely to pay
_MOST_TAKEOVERS = 512  # in a process, since XLA never forgets a handler
_sites, _repeats, _takeovers = Sites(), Repeats(), itertools.count()
forgetters.append(_repeats.known.clear)


class _Plan(Plan):
    def __init__(self, call: Call) -> None:
        super().__init__(call, Choices())
        self.launches: list[Launch] = []
        self.conditions: list[Callable[[], bool]] = []

    def rely_on(self, condition: Callable[[], bool] | None) -> None:
        self.conditions += [condition] if condition else []

    def launch(self, kernel: Kernel, shape: Over | Grid, *args: Any) -> None:
        if not shape.is_empty:
            self.launches.append(Launch(kernel, shape, kernel.bind(args, {})))

    def _check_out(self, name: str, *_: Any) -> NoReturn:
        raise TypeError(f"JAX's arrays cannot be written: leave out `{name}`, and use the result")

    def mailbox(self, length: int, dtype: DType) -> NoReturn:
        raise TypeError("this call would wait for a value from its data, which JAX cannot trace: make it outside `jit`")

    def work(self, returned: tuple[Array, ...]) -> Work:
        unused = [x for x, _ in self._results if not any(x is each for each in returned)]
        block = stand_in(len(self.given), self.device.name, u8, [self._scratch_bytes])
        return Work(self.launches, returned, unused + [block] * bool(block.size), self.conditions)


def _through_tuples(replace: Replace, path: str, thing: Any) -> Any:
    if not isinstance(thing, tuple):
        return replace(path, thing)
    return tuple.__new__(type(thing), [_through_tuples(replace, f"{path}[{k}]", x) for k, x in enumerate(thing)])


def _site_of(planner: Planner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Site, list[Any]]:
    """Also gives the operands."""
    operands, name = Operands(), f"cb.ops.{planner.__name__.lstrip('_')}"

    def take(path: str, thing: Any) -> Any:
        return operands.take(path, jax.numpy.asarray(thing) if isinstance(thing, list) else thing)

    def mapped(replace: Replace, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        apply = functools.partial(_through_tuples, replace)
        return tuple(map(apply, names_of(planner), args)), {key: apply(key, x) for key, x in kwargs.items()}

    pattern, count = mapped(take, args, kwargs), len(operands.arrays)

    def plan(device: str) -> Work:
        made = _Plan(call := Call(names_of(planner), *mapped(functools.partial(on_device, device, count), *pattern)))
        returned = planner(made, *call.args, **call.kwargs)
        return made.work(returned if isinstance(returned, tuple) else (returned,))

    key = planner, tuple(operands.paths)
    site = _sites.find(key, pattern, lambda: Site(name, count, plan, "give it one with `jax.custom_vjp`"))
    return site, operands.arrays


def _results(site: Site, *operands: Any) -> Any:
    results = [x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) for x in site(*operands)]
    return results[0] if len(results) == 1 else tuple(results)


def trace_operation(planner: Planner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What a function of `cb.ops` does when an argument is a tracer."""
    site, operands = _site_of(planner, args, kwargs)
    return _results(site, *operands)


def repeat_operation(planner: Planner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Outside `jit`: the results of a call that XLA has taken over, or else None."""
    things = *args, *kwargs.values()
    if (repeat := _repeats.find((planner, *kwargs), things)) and repeat.site:
        with jax.ensure_compile_time_eval():
            return repeat(things)
    return None


def count_operation(planner: Planner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """XLA takes over a frequent call if nobody could tell, since by DLPack the host has to wait for each."""
    callee, things = (planner, *kwargs), (*args, *kwargs.values())
    if not (repeat := _repeats.find(callee, things)):
        constants = {k: thing for k, thing in enumerate(things) if not isinstance(thing, jax.Array)}
        if any(hasattr(each, "__dlpack__") or isinstance(each, list) for each in reachable(constants)):
            return
        repeat = _repeats.add(callee, things, Repeat(constants, [k for k in range(len(things)) if k not in constants]))
    repeat.calls += 1
    if repeat.calls == CALLS_FOR_XLA and next(_takeovers) < _MOST_TAKEOVERS:
        with contextlib.suppress(TypeError):  # it has an `out`, or has to wait for a size
            site, _ = _site_of(planner, args, kwargs)
            if site.work.launches and not any(each.faults or each.prints for each in site.work.launches):
                repeat.run, repeat.site = jax.jit(functools.partial(_results, site)), site
