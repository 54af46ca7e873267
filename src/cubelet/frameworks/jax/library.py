"""The library's operations on arrays that JAX is tracing. XLA allocates their results and their scratch memory."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import jax

from ...ir.types import DType, u8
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

Replace = Callable[[str, Any], Any]

_sites = Sites()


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


def trace_operation(planner: Planner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What a function of `cb.ops` does when an argument is a tracer."""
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
    results = [x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) for x in site(*operands.arrays)]
    return results[0] if len(results) == 1 else tuple(results)
