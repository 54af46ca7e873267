"""A kernel with rules for its launch and its outputs, as an operator."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from ...jit.kernel import Kernel
from ...jit.shapes import Grid, Over
from ...jit.signature import defined
from ...jit.variant import Variant
from . import library, schemas
from .effects import Effects
from .symbols import with_symbolic_len

Values = dict[str, Any]  # by the kernel's names for them


class Rule(NamedTuple):
    function: Callable[..., Any]
    names: dict[str, str]  # of the value for each of its parameters

    def apply(self, values: Values, is_fake: bool = False) -> Any:
        function = with_symbolic_len(self.function) if is_fake else self.function
        return function(**{parameter: values[name] for parameter, name in self.names.items()})


def _written(effects: Effects) -> set[str]:
    return {re.split(r"[.[]", path)[0] for path in effects.writes}


def _tensors_in(value: Any) -> list[Any]:
    return [x for x in (value if isinstance(value, tuple) else [value]) if isinstance(x, torch.Tensor)]


class _Declared(Kernel):
    """Other types, ranks or constants could make a kernel write other tensors than it did in the example."""

    may_write: set[str]

    def specialise(self, shape: Over | Grid, call: inspect.BoundArguments, target: str | None = None) -> Variant:
        variant = super().specialise(shape, call, target)
        if others := _written(Effects(self, shape, call)) - self.may_write:
            raise ValueError(
                f"kernel {self.function.__name__} writes `{min(others)}` in this call, but not in the example that "
                "its operator was made from: give `cb.torch_op` an example in which it does"
            )
        return variant


class Operator:
    """`types` are those of its parameters. `presets` has their defaults, and the kernel's other arguments."""

    differentiable: Collection[str] = ()
    with_gradients: Callable[..., Any]  # calls it as a step that autograd can go back through

    def __init__(
        self,
        kernel: Kernel,
        types: Mapping[str, str],
        presets: Values,
        outputs: Mapping[str, Rule],
        launch: Rule,
        example: Values,
    ) -> None:
        """The example gains the outputs."""
        self.types, self.presets, self.outputs, self.launch = types, presets, outputs, launch
        self.label, self._kernel = kernel.function.__name__, _Declared(kernel.function, kernel.options)
        self._parameters = (signature := inspect.signature(kernel.function, follow_wrapped=False)).parameters
        self._allocate(example)
        if not isinstance(shape := launch.apply(example), Over | Grid):
            raise TypeError(f"the launch of {self.label} must be `cb.over(...)` or `cb.grid(...)`, not {shape!r}")
        given = {name: example[name] for name in self._parameters}
        effects = Effects(kernel, shape, inspect.BoundArguments(signature, given))
        self._kernel.may_write = written = _written(effects)
        if unwritten := [name for name in outputs if name not in written]:
            raise ValueError(f"`outputs` names `{unwritten[0]}`, which kernel {self.label} does not write")
        self.written, self._waits = [name for name in types if name in written], effects.waits
        self.schema = schemas.schema(types, presets, self.written, len(outputs))

    def define(self, name: str) -> Any:
        self.operator = library.define(name, self.schema, self._runner(), self._fake, self._record, self._waits)
        return self.operator

    def values(self, args: Sequence[Any]) -> Values:
        """Torch leaves out last arguments that are their defaults, and makes lists of tuples."""
        given = zip(self.types, args, strict=False)
        return self.presets | {name: tuple(x) if isinstance(x, list) else x for name, x in given}

    def _allocate(self, values: Values, is_fake: bool = False) -> Any:
        results = []
        for name, rule in self.outputs.items():
            made = rule.apply(values, is_fake)
            if not isinstance(made, torch.Tensor) or made._is_view() or any(made is x for x in values.values()):
                raise TypeError(f"the function for the output `{name}` must give a new tensor, and no view")
            results.append(values.setdefault(name, made))
        return results[0] if len(results) == 1 else tuple(results) or None

    def _runner(self) -> Callable[..., Any]:
        """What `_allocate` and a launch do, as one function, since a small kernel takes less time than they would."""
        scope: Values = {"kernel": self._kernel, "launch": self.launch.function}
        scope |= {f"_{name}": value for name, value in self.presets.items()}
        scope |= {f"make_{name}": rule.function for name, rule in self.outputs.items()}

        def passed(rule: Rule) -> str:
            return ", ".join(f"{parameter}=_{name}" for parameter, name in rule.names.items())

        given = [f"{name}=" * (each.kind is each.KEYWORD_ONLY) + f"_{name}" for name, each in self._parameters.items()]
        taken = [f"_{name}=_{name}" if name in self.presets else f"_{name}=None" for name in self.types]
        lines = [
            *(f"_{name} = _{name} and tuple(_{name})" for name, type in self.types.items() if "[" in type),
            *(f"_{name} = make_{name}({passed(rule)})" for name, rule in self.outputs.items()),
            f"kernel[launch({passed(self.launch)})]({', '.join(given)})",
            f"return {', '.join(f'_{name}' for name in self.outputs)}",
        ]
        return defined([f"def run({', '.join(taken)}):", *(f" {line}" for line in lines)], scope)

    def _fake(self, *args: Any) -> Any:
        torch.autograd.graph.increment_version(self._written_in(values := self.values(args)))
        return self._allocate(values, is_fake=True)

    def _record(self, *args: Any) -> Any:
        if not torch._C._any_requires_grad(*args) and forward_ad._current_level < 0:
            with torch._C._AutoDispatchBelowAutograd():
                return self.operator(*args)
        values = self.values(args)
        tensors = [(name, x) for name in self.types for x in _tensors_in(values[name])]
        if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(x).tangent is not None for _, x in tensors):
            raise RuntimeError(f"the operator {self.label} has no forward-mode derivative")
        needing = [name for name, x in tensors if x.requires_grad] if torch.is_grad_enabled() else []
        for name in needing:
            if name not in self.differentiable:
                raise RuntimeError(
                    f"`{name}` requires a gradient, and the operator {self.label} has none for it: pass "
                    f"`{name}.detach()`, or give `cb.torch_op` a `backward` kernel that writes `grad_{name}`"
                )
        return self.with_gradients(*args) if needing else self.untracked(args, values)

    def untracked(self, args: Sequence[Any], values: Values) -> Any:
        return library.untracked(self.operator, args, self._written_in(values), f"kernel {self.label}")

    def _written_in(self, values: Values) -> list[Any]:
        return [x for name in self.written for x in _tensors_in(values[name])]
