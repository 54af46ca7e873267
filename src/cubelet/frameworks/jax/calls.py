"""One launch of a user's kernel on JAX's arrays."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ...jit.arguments import is_const
from ...jit.kernel import Kernel
from ...jit.shapes import Grid, Over
from ...lang.memory import Tensor
from ...ops.host.calls import locate
from .arguments import Operands, Slot, buffer_of, constant, on_device, replaced
from .batches import Batched, Level
from .launches import Launch, Work
from .primitive import Site, Sites


def _is_tensor(annotation: Any) -> bool:
    return annotation is Tensor or (isinstance(annotation, str) and annotation.rpartition(".")[2] == "Tensor")


class Callee:
    """A kernel, with what its parameters take."""

    no_gradient = "give `cb.jax_op` a `backward` kernel"

    def __init__(self, kernel: Kernel) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(f"`cb.jax_op` takes kernels that `cb.kernel` has made, not {kernel!r}")
        self.kernel, self.name, self.sites = kernel, kernel.function.__name__, Sites()
        self.signature = inspect.signature(kernel.function, follow_wrapped=False)
        hints = {name: each.annotation for name, each in self.signature.parameters.items()}
        self.constants = {name for name, hint in hints.items() if is_const(hint, kernel.function.__globals__)}
        self.is_loaded = hasattr(kernel.function, "stored_variants")  # as machine code, which cannot be adapted
        # These take an array with no axes as it is, and not as a number.
        self.tensors = {name for name, hint in hints.items() if self.is_loaded or _is_tensor(hint)}

    def take_apart(
        self, shape: Over | Grid, arguments: dict[str, Any], with_numbers: bool = False
    ) -> tuple[Call, list[Any]]:
        """Also gives the operands. `with_numbers`, Python's are among them, so that a new value compiles nothing."""
        operands, pattern = Operands(), {}
        for name, thing in arguments.items():
            take = functools.partial(operands.take, scalars=name not in self.tensors, numbers=with_numbers)
            pattern[name] = constant(name, thing) if name in self.constants else replaced(thing, name, take)
        return Call(self, shape, pattern, operands.paths), operands.arrays


class Call:
    def __init__(self, callee: Callee, shape: Over | Grid, pattern: dict[str, Any], paths: dict[Slot, str]) -> None:
        self.callee, self.shape, self.pattern, self.paths = callee, shape, pattern, paths
        self.operands = [slot for slot in paths if not slot.is_new]
        self._slots = {buffer_of(slot, len(self.operands)): slot for slot in paths}
        self.site = callee.sites.find((repr(shape), *paths), pattern, self._new_site)
        self.written = [self._slots[locate(each.pointer)[0]] for each in self.site.work.results]

    def filled(self, name: str, fill: Callable[[str, Any], Any]) -> Any:
        """One argument, with `fill` applied to its slots and its other leaves."""
        return self.pattern[name] if name in self.callee.constants else replaced(self.pattern[name], name, fill)

    def _new_site(self, levels: Sequence[Level] = ()) -> Site:
        def batched(size: int, mapped: Collection[int]) -> Site:
            buffers = frozenset([*mapped, *(k for k, slot in self._slots.items() if slot.is_new)])
            return self._new_site([Level(size, buffers), *levels])

        plan, fix = functools.partial(self._plan, levels), self.callee.no_gradient
        can_batch = isinstance(self.shape, Over) and not self.callee.is_loaded
        return Site(self.callee.name, len(self.operands), plan, fix, batched if can_batch else None)

    def _plan(self, levels: Sequence[Level], device: str) -> Work:
        callee, seen = self.callee, functools.partial(on_device, device, len(self.operands))
        arguments: Any = {name: self.filled(name, seen) for name in self.pattern}
        batched = Batched(self.shape, levels) if levels and isinstance(self.shape, Over) else None
        launch = Launch(callee.kernel, batched or self.shape, inspect.BoundArguments(callee.signature, arguments))
        for buffer, slot in self._slots.items():
            if slot.is_new and buffer not in launch.written:
                raise ValueError(f"`{self.paths[slot]}` is only a shape, and kernel {callee.name} does not write it")
        if not launch.written:
            raise ValueError(f"kernel {callee.name} writes no array, so it has no result for JAX")
        results = {buffer: seen("", slot) for buffer, slot in self._slots.items() if buffer in launch.written}
        return Work([launch], [batched.whole(k, x) if batched else x for k, x in results.items()])
