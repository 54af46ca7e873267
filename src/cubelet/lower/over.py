"""What the schedules of `over` launches share: which axes run along memory, and how to run several indices at once."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.builder import Builder, Operand
from ..ir.nodes import Access, Block, Constant, Op, Value
from ..ir.program import Program, formula
from ..ir.rewrite import Rewriter
from .analysis.facts import Facts
from .analysis.interior import Interior
from .analysis.variance import Variance
from .jam import jam

_NEAR = 8  # the greatest stride, in elements, that counts as running along memory


def is_near(stride: int | None) -> bool:
    return stride is not None and 0 < abs(stride) <= _NEAR


class _ShareIndices(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.indices = [
            self.b.emit("position", [n], [n.type], f"index{k}").result for k, n in enumerate(program.extents)
        ]

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        return (
            [self.indices[int(op.attr.removeprefix("index"))]] if op.code == "position" else super().rewrite(op, args)
        )


class IndexSpace:
    """The body of an `over` launch, with one value for each axis's index."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.extents = program.extents
        copier = _ShareIndices(program)
        self.indices, self.body = copier.indices, Block()
        whole = copier.run(program.body)
        self.facts = Facts().follow(whole)
        self.body.ops = whole.ops[len(self.indices) :]
        self.accesses = [
            op for op in self.body.walk() if isinstance(op.attr, Access) and op.attr.buffer.space == "global"
        ]
        used = set(self.body.operands())
        # Whether it may wait for another index, as for a lock.
        self.may_wait = any(op.code == "atomic" and used.intersection(op.results) for op in self.body.looped())
        self.has_loops = self.body.contains("while")
        # An axis of a constant extent is short, like the colours of a pixel, and one unit does all of it.
        self.axes = [axis for axis, extent in enumerate(self.extents) if not isinstance(extent, Constant)]
        self.size = " * ".join(formula(self.extents[axis]) for axis in self.axes)  # as the launcher has it
        self.along = {axis: Variance(self.body, _gathered, {self.indices[axis]: 1}, guess=True) for axis in self.axes}
        self.fast = max(reversed(self.axes), key=lambda axis: self.votes(axis, self.accesses))
        astray = [
            op for op in self.accesses if self.stride(op, self.fast) != 0 and not is_near(self.stride(op, self.fast))
        ]
        rivals = [axis for axis in self.axes if axis != self.fast and self.votes(axis, astray)]
        self.crossed = rivals[-1] if rivals else None  # the axis along which other arrays run, as in a transpose

    def stride(self, access: Op, axis: int) -> int | None:
        return self.along[axis][access.args[0]]

    def votes(self, axis: int, accesses: list[Op]) -> int:
        """How much these accesses gain from units that lie along an axis."""
        strides = [(self.stride(op, axis), op.code) for op in accesses]
        return sum((2 + (code != "load")) * (2 if stride == 1 else 1) for stride, code in strides if is_near(stride))

    def interior(self, axes: Sequence[int], **options: bool) -> Interior:
        return Interior(self.program, self.facts, [self.body], [self.indices[axis] for axis in axes], **options)

    def run(self, copiers: Sequence[Rewriter]) -> None:
        """Copy the body for several indices: in step, unless they would share local memory or wait for each other."""
        for together in [[copier] for copier in copiers] if self.may_wait or self.body.buffers("local") else [copiers]:
            jam(together, self.body.ops)

    def is_interior(self, b: Builder, interior: Interior, point: dict[int, Value], ends: list[list[Value]]) -> Value:
        return b.all([interior.test(Rewriter(b, self.mapping(point | short)), ends) for short in self.shorts()])

    def count(self, name: str, python: str, limit: int) -> Value:
        return self.program.assumptions.size(name, f"({python})", limit)

    def chunks(self, axis: int, size: int, extra: int = 0) -> Value:
        """How many runs of `size` indices it takes to cover an axis, and `extra` more indices."""
        extent = self.extents[axis]
        if size == 1 and not extra:
            return extent
        most = min((self.facts.interval(extent)[1] + extra) // size + 1, extent.type.max)
        python = f"({formula(extent)} + {size - 1 + extra}) // {size}"
        return self.program.assumptions.derive(f"chunks{axis}", python, (0, most))

    def shorts(self) -> list[dict[int, Value]]:
        """Every combination of indices along the short axes."""
        found: list[dict[int, Value]] = [{}]
        for axis, extent in enumerate(self.extents):
            if isinstance(extent, Constant):
                found = [rest | {axis: Constant(extent.type, k)} for rest in found for k in range(extent.value)]
        return found

    def mapping(self, point: dict[int, Value]) -> dict[Value, Value]:
        for axis, value in point.items():
            value.name = value.name or self.indices[axis].name
        return {self.indices[axis]: value for axis, value in point.items()}


def _gathered(op: Op) -> int | None:
    return None if op.code in ("atomic", "inline") else 0


def unflatten(b: Builder, flat: Value, sizes: Sequence[Operand]) -> list[Value]:
    """The digits of `flat`, the fastest first. The last one takes all that is left."""
    digits = []
    for size in sizes[:-1]:
        digits.append(b.op("rem", flat, size))
        flat = b.op("div", flat, size)
    return [*digits, flat][: len(sizes)]
