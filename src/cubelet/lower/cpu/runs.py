"""Finds runs: accesses that one unit makes to neighbouring elements, such as the colours of a pixel.

Units see each other's stores only across a sync or an atomic, so between those only one unit's own order matters.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...ir.nodes import Block, Buffer, Op, Param, Value
from ...ir.ops import EFFECTS
from ...ir.program import Assumptions, Program
from ...ir.rewrite import Rewriter
from ...ir.types import i64
from ..analysis.polynomials import Expander, Monomial, Place, place_of
from ..analysis.variance import Variance, across_plane
from ..optional import optional

LONGEST = 128  # elements in a run
_MOST_GATHERS = 3  # that are quicker than copying each lane's run
_NEAR_BYTES = 16  # of memory for each element that is wanted, up to which it pays to load all of it


class Run(NamedTuple):
    ops: list[Op]  # in order of address
    indices: list[int]  # the element of the run that each one moves
    step: int | None  # the elements from one lane's run to the next lane's

    @property
    def length(self) -> int:
        return self.indices[-1] + 1

    @property
    def is_dense(self) -> bool:
        """Whether the lanes' runs follow each other with no gaps."""
        return self.step == self.length

    @property
    def is_whole(self) -> bool:
        """Whether it moves as whole vectors, and not lane by lane."""
        if self.ops[0].code == "store":
            return self.step in (self.length, -self.length)
        return is_loaded_whole(self.step, self.length, self.ops[0].moved.size)


def step_of(access: Op, variance: Variance) -> int | None:
    """The elements from one lane's address to the next, if that is a whole number."""
    stride, size = variance[access.args[0]], access.moved.size
    return None if stride is None or stride * access.attr.scale % size else stride * access.attr.scale // size


def is_loaded_whole(step: int | None, length: int, size: int) -> bool:
    """Whether to load all the memory that the lanes' runs span, and shuffle out what is wanted."""
    return step is not None and length <= abs(step) <= min(length * max(4, _NEAR_BYTES // size), LONGEST)


def linear_forms() -> Expander:
    return Expander(lambda op: op.code != "saturating_add" and op.args[0].type is op.result.type is i64)


class Runs:
    def __init__(self, assumptions: Assumptions, variance: Variance) -> None:
        self.assumptions, self.variance = assumptions, variance
        self.expand = linear_forms()
        self.place = functools.cache(self._place)
        self._are_apart = functools.cache(self._find_apart)

    def _place(self, access: Op) -> Place:
        """In bytes."""
        return place_of(self.expand(access.args[0]), access.attr.scale)

    def _find_apart(self, a: Buffer, b: Buffer) -> bool:
        return not a.space == b.space == "global" or self.assumptions.disjoint(a, [b])

    def _start_together(self, a: Op, b: Op) -> bool:
        """Whether two addresses differ only by their constants, as when one array is passed twice."""
        first, second = (self.place(op).terms for op in (a, b))
        if a.attr.buffer is b.attr.buffer:
            return first == second
        mine, theirs = (sorted(params_in(x) - params_in(y), key=_serial) for x, y in ((first, second), (second, first)))
        twins: dict[Value, Value] = dict(zip(mine, theirs, strict=False))
        if {(tuple(sorted((twins.get(v, v) for v in term), key=_serial)), n) for term, n in first} != second:
            return False
        tests = [f"{a.attr.buffer.argument}_pointer == {b.attr.buffer.argument}_pointer"]
        tests += [f"{p.formula} == {q.formula}" for p, q in zip(mine, theirs, strict=False)]
        return self.assumptions.decide(" and ".join(tests))

    def distance(self, a: Op, b: Op) -> float | None:
        """The bytes from one access to another: infinite if they cannot meet, or None if unknown. It may add guards."""
        buffers = sorted({a.attr.buffer, b.attr.buffer}, key=lambda buffer: buffer.argument)
        if len(buffers) > 1 and self._are_apart(*buffers):
            return float("inf")
        return self.place(b).constant - self.place(a).constant if self._start_together(a, b) else None

    def may_overlap(self, a: Op, b: Op) -> bool:
        distance = self.distance(a, b)
        return distance is None or -b.moved.size < distance < a.moved.size

    def spans(self, block: Block) -> Iterator[list[Op]]:
        """The stretches of a block that have runs, as their accesses. In each, loads may go first, and stores last."""
        between: list[list[Op]] = [[]]
        for op in block.ops:
            if op.code in ("load", "store") and op.attr.buffer.space != "local":
                between[-1].append(op)
            elif op.contains(*EFFECTS, "load"):
                between.append([])
        for accesses in filter(self.among, between):
            span, stores = list[Op](), list[Op]()
            for op in accesses:
                if any(self.may_overlap(store, op) for store in stores):
                    yield span
                    span, stores = [], []
                span.append(op)
                stores += [op] * (op.code == "store")
            yield span

    def among(self, accesses: Sequence[Op]) -> list[Run]:
        """The runs of two elements or more. Only a run of loads may have gaps."""
        lines: dict[object, list[Op]] = {}
        for op in accesses:
            if self.variance.varies(op.args[0]) and step_of(op, self.variance) not in (-1, 1):
                terms, constant = self.place(op)
                line = op.code, op.attr.buffer, op.attr.scale, op.moved.name, terms, constant % op.moved.size
                lines.setdefault(line, []).append(op)
        found: list[Run] = []
        for ops in lines.values():
            size, step, run = ops[0].moved.size, step_of(ops[0], self.variance), None
            gap = max(4, _NEAR_BYTES // size) if ops[0].code == "load" else 1
            for op in sorted(ops, key=lambda op: self.place(op).constant):
                index = (self.place(op).constant - self.place(run.ops[0]).constant) // size if run else 0
                if not run or index >= min(run.length + gap, abs(step or LONGEST), LONGEST):
                    found.append(run := Run([], [], step))
                    index = 0
                run.ops.append(op)
                run.indices.append(index)
        return [run for run in found if run.length > 1]

    def within(self, block: Block) -> list[Run]:
        """The runs in a block and in those nested in it."""
        return [run for each in _blocks(block) for span in self.spans(each) for run in self.among(span)]


def accesses_in(block: Block) -> list[Op]:
    return [op for op in block.ops if op.code in ("load", "store")]


def _blocks(block: Block) -> list[Block]:
    return [block, *(inner for op in block.walk() for inner in op.blocks)]


def _serial(value: Value) -> int:
    return value.serial


def params_in(terms: Iterable[tuple[Monomial, int]]) -> set[Param]:
    return {atom for term, _ in terms for atom in term if isinstance(atom, Param)}


class _Join(Rewriter):
    def __init__(self, runs: list[Run]) -> None:
        super().__init__()
        self.runs = {op: run for run in runs for op in run.ops}
        self.waiting = {run.ops[0]: len(run.ops) for run in runs}

    def visit(self, op: Op) -> None:
        """A run is loaded at its first load, and stored at its last store."""
        if op not in self.runs:
            return super().visit(op)
        b, run = self.b, self.runs[op]
        b.span, first = op.span, run.ops[0]
        if op.code == "store":
            self.waiting[first] -= 1
            if not self.waiting[first]:
                b.emit("store", [self[first.args[0]], *(self[each.args[1]] for each in run.ops)], attr=first.attr)
        elif op.result not in self.mapping:
            start = b.op("sub", self[op.args[0]], run.indices[run.ops.index(op)] * op.moved.size // op.attr.scale)
            results = b.emit("load", [start], [op.moved] * run.length, first.attr).results
            self.bind([each.result for each in run.ops], [results[k] for k in run.indices])


@optional
def join_runs(program: Program) -> None:
    """Make each run one load with several results, or one store of several values."""
    found = Runs(program.assumptions, across_plane(program, lockstep=True)).within(program.body)
    if runs := [run for run in found if run.is_whole or run.ops[0].code == "store" or len(run.ops) > _MOST_GATHERS]:
        program.body = _Join(runs).run(program.body)
