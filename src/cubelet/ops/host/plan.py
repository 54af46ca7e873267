"""The launches of one operation, for arrays of one layout.

A planner sees stand-ins, whose addresses only say which array they are in and where. The plan then becomes a runner:
one Python function that tests a call, allocates the results and a block of scratch memory, and starts the launches.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.types import DType, u8
from ...jit import inspection, uses
from ...jit.arguments import Late
from ...jit.kernel import Kernel
from ...jit.launcher import Prepared
from ...jit.shapes import Grid, Over
from ...jit.signature import defined, tried
from ...runtime.array import Array
from ...runtime.devices import get_device
from ...runtime.foreign import is_a
from . import dtypes, layouts, libraries, pages
from .calls import Call, locate, stand_in
from .choices import Choices

Runner = Callable[[tuple[Any, ...], dict[str, Any]], Any]  # of a call's arguments. It gives None if it is not for them.

_SCRATCH_ALIGNMENT = 256


class _Launch(NamedTuple):
    indent: str
    begin: Callable[[], Callable[[], Prepared]]  # traces its kernel, and returns what waits for the machine code


class Plan:
    """The runner has `p0`, `p1`, ... for addresses: of the call's arrays, of the scratch block, and of new results."""

    def __init__(self, call: Call, choices: Choices) -> None:
        self._call, self._name, self._require = call, call.signature.name, call.signature.require
        self.choose, self.given = choices.choose, [each.stand_in for each in call.arrays]
        homes = {each.stand_in.device: each.name for each in reversed(call.arrays)}
        if len(homes) > 1:
            places = " and ".join(f"`{name}` is on {device}" for device, name in reversed(homes.items()))
            raise ValueError(f"the arrays must be on one device, but {places}: move one with `cb.asarray`")
        self.device = get_device(self.given[0].device)
        mode = inspection.mode()
        self.device, self.target = mode.imitate(self.device) if mode else (self.device, self.device.target)
        self.on_cpu = self.target.family == "cpu"
        in_mode, objects = inspection.guard(mode)
        call.signature.objects |= objects
        self._require(in_mode)
        self._scratch_bytes, self._last = 0, len(self.given)
        self._lines: list[str | _Launch] = []
        self._indent = ""  # of the launches that a count of 0 skips
        self._results: list[tuple[Array, str]] = []  # each that a planner has, and the runner's variable for the user's
        self._late_copies: list[tuple[Array, Array]] = []
        self._outs: set[str] = set()  # the runner's variables for the arrays that it is given to write
        self._made: list[str] = []  # and for those that it makes
        self._used: set[int] = set()  # the arrays that launches take

    def _stand_in(self, k: int, dtype: DType, shape: Sequence[int], skip: int = 0) -> Array:
        return stand_in(k, self.device.name, dtype, shape, skip)

    def _locate(self, x: Array) -> tuple[int, int]:
        """Which array a stand-in is in, and how far from its address."""
        k, skip = locate(x.pointer)
        return k, x.pointer - self.given[k].pointer if k < len(self.given) else skip

    def _address(self, x: Array | Late) -> str:
        if isinstance(x, Late):
            return self._call.numbers[x.place]
        k, skip = self._locate(x)
        return f"p{k} + {self._name(skip)}" if skip else f"p{k}"

    def _allocate(self, k: int, shape: str, size: int, dtype: DType, order: Sequence[int]) -> str:
        """`shape` is Python, and `size` is the most elements that it can have."""
        model = self._call.arrays[0]
        self._made.append(f"r{k}")
        new = libraries.new_like(model.thing, model.variable, shape, dtype, order, self._name)
        line = f"r{k} = {new}; p{k} = {model.reader.pointer.format(f'r{k}')}"
        if self.on_cpu and size * dtype.size >= pages.WORTH_HUGE_PAGES:
            line += f"; {self._name(pages.ask_for_huge_pages)}(p{k}, r{k}.nbytes)"
        return line

    def _mark(self, x: Array, variable: str) -> Array:
        self._results.append((x, variable))
        return x

    @staticmethod
    def array(name: str, thing: Any) -> Array:
        if not isinstance(thing, Array):
            raise TypeError(f"`{name}` must be an array, not {thing!r}")
        return thing

    def rely_on(self, condition: Callable[[], bool] | None) -> None:
        """The plan serves only calls before which this is true."""
        if condition:
            self._require(f"{self._name(condition)}()")

    def scratch(self, shape: Sequence[int], dtype: DType) -> Array:
        """Dense memory for this call alone. It starts undefined."""
        start = self._scratch_bytes
        self._scratch_bytes += -(-max(math.prod(shape) * dtype.size, 1) // _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        return self._stand_in(len(self.given), dtype, shape, start)

    def result(
        self,
        shape: Sequence[int],
        dtype: DType,
        out: Any,
        *,
        name: str = "out",
        order: Sequence[int] | None = None,
        flexible: bool = False,
        in_place: Sequence[Array] = (),
    ) -> Array:
        """Where to write a result, which the planner then returns: a new array, `out`, or scratch that is copied there.

        It is dense and of this type, with its axes in `order` from the slowest, unless a `flexible` planner takes
        `out` as it is. It overlaps no input, though it may be exactly one of those that are `in_place`.
        """
        shape, order = tuple(shape), range(len(shape)) if order is None else order
        stored, back = [shape[axis] for axis in order], [list(order).index(axis) for axis in range(len(shape))]
        if out is None:
            k = self._last = self._last + 1
            self._lines.insert(0, self._allocate(k, self._name(shape), math.prod(shape), dtype, order))
            return self._mark(layouts.permuted(self._stand_in(k, dtype, stored), back), f"r{k}")
        variable, clashes = self._check_out(name, self.array(name, out), shape, dtype), self.overlaps(out)
        layout = out.shape, out.strides, out.dtype.size
        twins = {self._locate(x): x for x in in_place if (x.shape, x.strides, x.dtype.size) == layout}
        fits = flexible or (out.dtype is dtype and layouts.is_dense(layouts.permuted(out, order)))
        if fits and all(starts_alike and (k, 0) in twins for k, starts_alike in clashes.items()):
            seen = twins[next(iter(clashes)), 0] if clashes else out  # the compiler too must see that it is the input
            return self._mark(layouts.retyped(seen, out.dtype), variable)
        between = layouts.permuted(self.scratch(stored, out.dtype if flexible else dtype), back)
        self._late_copies.append((between, out))
        return self._mark(between, variable)

    def _check_out(self, name: str, out: Array, shape: tuple[int, ...], dtype: DType) -> str:
        given = self._call.arrays[self._locate(out)[0]]
        if out.shape != shape:
            raise ValueError(f"`{name}` has the shape {out.shape}, and the result has {shape}")
        if not dtypes.can_cast(dtype, out.dtype):
            raise TypeError(f"`{name}` has the type {out.dtype}, which cannot hold a result of type {dtype}")
        if not given.reader.array.writeable:
            raise ValueError(f"`{name}` is read-only")
        out.refuse_broadcast(name)
        self._require(given.reader.writeable.format(given.variable) or "True")
        self._outs.add(given.variable)
        return given.variable

    def overlaps(self, x: Array) -> dict[int, bool]:
        """The other given arrays that one overlaps, and whether they start where it does. The plan relies on this."""
        k, real, found = self._locate(x)[0], [each.reader.array for each in self._call.arrays], {}
        for j, other in enumerate(real):
            if j != k and real[k].size and other.size:
                low, high = other.extent[0] - real[k].extent[1], other.extent[1] - real[k].extent[0]
                meets = f"{self._name(low)} < p{k} - p{j} < {self._name(high)}"
                distance = real[k].pointer - other.pointer
                if low < distance < high:
                    found[j] = not distance
                self._require(f"not {meets}" if j not in found else f"{meets} and (p{k} == p{j}) is {found[j]}")
        return found

    def mailbox(self, length: int, dtype: DType) -> Array:
        """For a number or two that the host needs. It is for `counted`, or else is returned, as a NumPy array."""
        k = self._last = self._last + 1
        self._lines.insert(0, f"m{k} = {self._name(self.device.mailbox)}(stream); p{k} = m{k}.pointer")
        contents = f"{self._name(np.ndarray)}({length}, {self._name(dtype.dtype)}, collect(m{k}, stream))"
        return self._mark(self._stand_in(k, dtype, [length]), contents)

    def counted(self, count: Array, shape: Sequence[int], dtype: DType) -> Array:
        """A new dense result, whose first extent is the `i64` that the launches so far leave in the mailbox `count`.

        The call waits for that, and makes no more launches if it is 0. The planner sees the most that it can be.
        """
        if not self._indent:
            self._lines.append(f"count = {self._name(self.device.collect_count)}(m{self._locate(count)[0]}, stream)")
            self._lines += ["if count:", " pass"]
        k, self._indent = self._last + 1, " "
        python = f"(count, *{self._name(tuple(shape[1:]))})"
        allocation = self._allocate(k, python, math.prod(shape), dtype, range(len(shape)))
        self._lines.insert(self._lines.index("if count:"), allocation)
        self._last = k
        return self._mark(self._stand_in(k, dtype, shape), f"r{k}")

    def launch(self, kernel: Kernel, shape: Over | Grid, *args: Any) -> None:
        if not shape.is_empty:
            self._lines.append(_Launch(self._indent, functools.partial(kernel.prepare_soon, shape, *args)))

    def _start(self, indent: str, prepared: Callable[[], Prepared]) -> str:
        start, arrays, is_current, accepts = prepared()
        self.rely_on(is_current)
        if accepts:
            self._require(
                f"{self._name(accepts)}({', '.join(self._address(x) for x in arrays if isinstance(x, Late))})"
            )
        self._used |= {self._locate(x)[0] for x in arrays if isinstance(x, Array)}
        return f"{indent}{self._name(start)}(stream, {', '.join(map(self._address, arrays))})"

    def _refusals(self) -> list[str]:
        """Of tensors that need a gradient, unless no result is a float or only their layouts are read."""
        used = [each for k, each in enumerate(self._call.arrays) if k in self._used and each.stand_in.dtype.is_float]
        tensors = {each.variable: self._name(each.name) for each in used if each.reader.is_tensor}
        if not tensors or not any(x.dtype.is_float for x, _ in self._results):
            return []
        from ...runtime.autograd import refuse_gradient

        refuse, forward = self._name(refuse_gradient), self._name(sys.modules["torch"].autograd.forward_ad)
        doubt = " or ".join([*(f"{x}.requires_grad" for x in tensors), f"{forward}._current_level >= 0"])
        return [f"if {doubt}: {'; '.join(f'{refuse}({name}, {x})' for x, name in tensors.items())}"]

    def _keeping(self, given: Sequence[uses.Use]) -> list[str]:
        """Of what a graph needs. CuPy would hand out the scratch of one that it has captured."""
        made = [(given[0][0], variable, True) for variable in self._made]
        lines = [f"if watchers: hold({uses.read_and_written([*given, *made])})"]
        if self._scratch_bytes and is_a("cupy", "ndarray", self._call.arrays[0].thing):
            lines.append(f"if stream: {self._name(self.device.keep_if_captured)}(r{len(self.given)}, stream)")
        return lines

    def finish(self, returned: Array | tuple[Array, ...]) -> Runner:
        from ..elementwise import copy_into  # which is planned as any other operation is

        for between, out in self._late_copies:
            copy_into(self, between, out)
        if size := self._scratch_bytes:
            self._lines.insert(0, self._allocate(len(self.given), self._name((size,)), size, u8, [0]))
        # The largest kernel is usually late, and is traced first so that its machine code is made beside the others.
        begun = {k: line.begin() for k, line in reversed(list(enumerate(self._lines))) if isinstance(line, _Launch)}
        body = [
            line if isinstance(line, str) else self._start(line.indent, begun[k]) for k, line in enumerate(self._lines)
        ]
        variables = {id(x): variable for x, variable in self._results}
        results = (
            variables[id(returned)]
            if isinstance(returned, Array)
            else "".join(f"{variables[id(x)]}, " for x in returned)
        )
        given = [(each.reader, each.variable, each.variable in self._outs) for each in self._call.arrays]
        allocates = bool(self._made) and isinstance(self._call.arrays[0].thing, Array)
        frame = uses.frame(self.device, given, "", allocates)
        body = [*self._refusals(), *frame.around([*body, *self._keeping(given)])]
        lines = tried(self._call.signature.lines, [*uses.RAISING, *body, f"return {results}"])
        scope = self._call.signature.objects | frame.objects | {"collect": self.device.collect}
        return defined(["def runner(args, kwargs):", *lines], scope)
