"""Makes each cluster one large cube, which has a copy of the shared memory for each of the cubes in it."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from ...ir.nodes import REMOTE_BITS, Access, Buffer, Constant, Op, Param, Value
from ...ir.program import Program, formula
from ...ir.rewrite import Rewriter
from ..over import unflatten
from ..turns import take_turns


class _Merge(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program, self.buffers = program, dict[Buffer, Buffer]()
        self.units = -(-program.cube_size // program.lanes) * program.lanes  # for each cube
        self.counts = [self._fewer(count, n) for count, n in zip(program.cubes, program.cluster, strict=True)]
        self.count = self._fewer(program.cube_count, program.cluster_size)

    def _fewer(self, count: Value, n: int) -> Value:
        if not isinstance(count, Param):
            return Constant(count.type, 1)
        return self.program.assumptions.derive(count.name, f"{formula(count)} // {n}", count.bounds)

    def _place(self) -> list[Value]:
        """The unit's position in its own cube, and that cube's rank."""
        size = self.program.cluster_size
        return unflatten(self.b, self.b.position("unit.pos", size * self.units), [self.units, size])

    def _position(self, name: str) -> Value:
        b, program, (unit, rank) = self.b, self.program, self._place()
        owner, _, which = name.partition(".")
        if owner == "plane":
            return b.position(name, program.lanes) if which == "lane" else b.op("floordiv", unit, program.lanes)
        if owner == "unit":
            return unit if which == "pos" else unflatten(b, unit, program.units)["xyz".index(which)]
        outer, inner = (
            unflatten(b, b.position("cube.pos", self.count), self.counts),
            unflatten(b, rank, program.cluster),
        )
        x, y, z = (b.op("add", b.op("mul", i, n), j) for i, n, j in zip(outer, program.cluster, inner, strict=True))
        flat = b.op("add", x, b.op("mul", b.op("add", y, b.op("mul", z, program.cubes[1])), program.cubes[0]))
        return {"x": x, "y": y, "z": z, "pos": flat}[which]

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        b = self.b
        if op.code == "position":
            return [self._position(op.attr)]
        if isinstance(op.attr, Access) and (own := op.attr.buffer).space == "shared":
            size = own.padded_bytes * self.program.cluster_size // own.type.size
            whole = self.buffers.setdefault(own, Buffer(own.name, "shared", own.type, size, own.span))
            rank, reach = self._place()[1], (1 << REMOTE_BITS) // op.attr.scale
            if op.attr.is_remote:
                rank, args[0] = b.op("sub", b.op("floordiv", args[0], reach), 1), b.op("mod", args[0], reach)
            args[0] = b.op("add", args[0], b.op("mul", rank, own.padded_bytes // op.attr.scale))
            op = copy.copy(op)
            op.attr = op.attr.changed(buffer=whole, is_remote=False)
        return super().rewrite(op, args)


def merge_clusters(program: Program) -> None:
    merger, cubes, units = _Merge(program), program.cluster_size, program.cube_size
    program.body = merger.run(program.body)
    program.units, program.cubes, program.cube_count = (cubes * merger.units, 1, 1), merger.counts, merger.count
    program.cluster = 1, 1, 1
    take_turns(program, cubes, units)
