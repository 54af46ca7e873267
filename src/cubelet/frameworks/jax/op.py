"""`jax_op`, which makes a kernel a function of JAX's immutable arrays."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import numpy as np

from ...ir.source import CompileError
from ...jit.kernel import Kernel
from ...jit.shapes import Grid, Over
from .arguments import Slot, leaves
from .calls import Call, Callee
from .gradients import Backward
from .repeats import Repeat, Repeats


class JaxOp:
    """What `cb.jax_op` gives. `op[launch](*args)` returns the arrays that the kernel writes."""

    def __init__(self, kernel: Kernel, backward: Kernel | None = None) -> None:
        self.kernel, self._forward, self._repeats = kernel, Callee(kernel), Repeats()
        self._backward = None if backward is None else Backward(backward, self._forward)
        self._needs_numbers = self._forward.is_loaded  # on the host, as for the size of shared memory

    def __repr__(self) -> str:
        return f"<cubelet JAX operation {self.kernel.function.__qualname__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return JaxOp, (self.kernel, self._backward and self._backward.kernel)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.kernel(*args, **kwargs)  # which asks for a launch

    def __getitem__(self, shape: Over | Grid) -> Callable[..., Any]:
        shape = self.kernel[shape].shape
        if isinstance(shape, Grid) and 0 in shape.units:  # it is still compiled, to see what it would write
            shape = Grid(shape.cubes, (1,), shape.cluster)
        return functools.partial(self._run, shape)

    def _run(self, shape: Over | Grid, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and (repeat := self._repeats.find(shape, args)):
            results = repeat(args)
        else:
            arguments = self.kernel.bind(args, kwargs).arguments
            is_traced = any(isinstance(each, jax.core.Tracer) for each in leaves(arguments))
            call, arrays = (self._forward.take_apart if is_traced else self._take_apart_eagerly)(shape, arguments)
            results = self._backward.attached(call, arrays) if is_traced and self._backward else call.site(*arrays)
            if not (is_traced or kwargs):
                self._remember(call, args)
        return results[0] if len(results) == 1 else tuple(results)

    def _remember(self, call: Call, args: tuple[Any, ...]) -> None:
        """If every argument is given, no array is in a container, and none is NumPy's."""
        parts = dict(enumerate(call.pattern.values()))
        slots = {k: parts.pop(k) for k, part in list(parts.items()) if isinstance(part, Slot)}
        is_flat = len(call.pattern) == len(args) and len(slots) == len(call.paths)
        if is_flat and not any(isinstance(each, np.ndarray) for each in args):
            repeat = Repeat(parts, [k for k, slot in slots.items() if not slot.is_new])
            repeat.site, repeat.run = call.site, call.site.run
            self._repeats.add(call.shape, args, repeat)

    def _take_apart_eagerly(self, shape: Over | Grid, arguments: dict[str, Any]) -> tuple[Call, list[Any]]:
        if not self._needs_numbers:
            with contextlib.suppress(CompileError):
                return self._forward.take_apart(shape, arguments, with_numbers=True)
        parts = self._forward.take_apart(shape, arguments)
        self._needs_numbers = True
        return parts


def jax_op(kernel: Kernel, /, *, backward: Kernel | None = None) -> JaxOp:
    """Make a kernel a JAX function: `op[launch](*args)` works inside `jax.jit` and outside it, and changes no array.

    It returns the arrays that the kernel writes, in the order of its parameters. For a new one, pass its shape and
    type, as `jax.typeof(x)` or a `jax.ShapeDtypeStruct`. An array is the value that the kernel starts from.

    `backward` runs with the same launch under `jax.grad`. It takes any of the kernel's parameters by name, and
    `grad_<name>` for their gradients: a result's comes in, and an input's starts as zeros and is to be written.
    """
    return JaxOp(kernel, backward)
