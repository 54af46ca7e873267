"""Turns a cube's program into one plane's.

The code between two syncs becomes a loop over the cube's planes. A value that outlives such a stretch is computed
again if that is cheap, and is otherwise kept in an array. Afterwards the only positions are the lane and the task's
range, and local memory has become an array with a column for each lane.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence

from ...ir.builder import Builder, Operand, is_speculatable
from ...ir.nodes import FALSE, TRUE, Access, Block, Buffer, Constant, Op, Param, Value
from ...ir.ops import EFFECTS
from ...ir.program import Program
from ...ir.rewrite import Rewriter, prune
from ...ir.types import boolean
from ..analysis.variance import across_cube, across_plane
from ..over import unflatten
from .rounds import ROUND

_SYNCS = ("sync", "sync_any")
_MOST_RECOMPUTED = 24  # operations

Copies = Sequence[tuple[Value, Value]]  # old values, each with the old value whose home it goes to


def task_range(b: Builder, cubes: Operand) -> tuple[Value, Value]:
    """The first cube of the task, and the one past its last, in a launch that has at most so many."""
    limit = b.op("saturating_add", cubes, 1)
    return b.position("task.first", limit), b.position("task.last", limit)


class _Cube(Rewriter):
    """Emits what the planes of a cube do as one."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        self.planes = -(-program.cube_size // program.lanes)
        self.in_cube, self.in_plane = across_cube(program), across_plane(program, lockstep=True)
        self.uses = Counter(program.body.operands())
        self.splits = self.planes > 1 and program.body.contains(*_SYNCS)
        self.homes: dict[Value, Access] = {}
        self.columns: dict[Buffer, tuple[Buffer, bool]] = {}
        self.cube: Value = self.b.constant(0)
        self.round: Value = self.b.constant(0)
        self.cost = functools.cache(self._cost)

    def _cost(self, value: Value) -> int:
        """The operations that it takes to compute an old value again in a later stretch."""
        if self.is_here(value):
            return 0
        if value.op is None or not is_speculatable(value.op) or (value.type.is_float and value.op.code != "cast"):
            return _MOST_RECOMPUTED + 1
        return 1 + sum(map(self.cost, value.op.args))

    def is_here(self, value: Value) -> bool:
        return value in self.mapping or isinstance(value, Constant | Param)

    def home(self, value: Value) -> Access:
        if value not in self.homes:
            size = self.planes * (self.program.lanes if self.in_plane[value] is None else 1)
            self.homes[value] = Access(Buffer(value.name, "shared", value.type, size))
        return self.homes[value]

    def common(self, value: Value) -> Value:
        """An old value that is the same in every unit."""
        return _Plane(self, self.b.constant(0)).fetch(value)

    def position(self, op: Op) -> Value | None:
        if op.attr.startswith("cube"):
            return (
                self.cube
                if op.attr == "cube.pos"
                else unflatten(self.b, self.cube, self.program.cubes)["xyz".index(op.attr[-1])]
            )
        if op.attr == ROUND:
            return self.round
        return self.b.position(op.attr, self[op.args[0]]) if op.attr.startswith("task") else None

    def split(self, block: Block, copies: Copies = ()) -> None:
        """Emit a block, ending with some copies into homes."""
        b, stretch = self.b, list[Op]()
        for op in block.ops:
            if op.code == "position" and (position := self.position(op)):
                self.bind(op.results, [position])
            elif op.is_pure and op.code != "position" and all(map(self.is_here, op.args)):
                self.visit(op)
            elif not (self.splits and op.contains(*_SYNCS)):
                stretch.append(op)
            elif op.code == "sync":
                self._stretch(stretch)
            elif op.code == "sync_any":
                self._sync_any(op, stretch)
            elif op.code == "if":
                self._stretch(stretch)
                ways = (functools.partial(self._yield, side, side.yields, op.results) for side in op.blocks)
                self.bind(self._uniform(op.results), b.branch(self.common(op.args[0]), *ways))
            else:
                self._loop(op, stretch)
        self._stretch(stretch, copies)

    def _uniform(self, values: Sequence[Value]) -> list[Value]:
        return [value for value in values if not self.in_cube.varies(value)]

    def _yield(self, block: Block, values: Sequence[Value], targets: Sequence[Value]) -> list[Value]:
        pairs = list(zip(values, targets, strict=True))
        self.split(block, [pair for pair in pairs if self.in_cube.varies(pair[1])])
        return [self.common(value) for value, target in pairs if not self.in_cube.varies(target)]

    def _loop(self, op: Op, before: list[Op]) -> None:
        head, body = op.blocks
        entry = Block()
        entry.ops = before[:]
        before.clear()

        def test(*carried: Value) -> Value:
            self.bind(self._uniform(head.params), carried)
            self.split(head)
            return self.common(head.yields[0])

        results = self.b.loop(
            self._yield(entry, op.args, head.params), test, lambda *_: self._yield(body, body.yields, head.params)
        )
        self.bind(self._uniform(op.results), results)
        self.homes |= {r: self.home(p) for r, p in zip(op.results, head.params, strict=True) if self.in_cube.varies(p)}

    def _sync_any(self, op: Op, stretch: list[Op]) -> None:
        b, flag = self.b, Access(Buffer("any", "shared", boolean, 1))

        def vote(plane: _Plane) -> None:
            b.branch(plane.b.in_any_lane(plane.fetch(op.args[0])), lambda: b.store(flag, 0, TRUE))

        b.store(flag, 0, FALSE)
        self._stretch(stretch, finish=vote)
        self.bind(op.results, [b.load(flag, 0)])

    def _units_meeting(self, condition: Value) -> Value:
        """How many of the cube's first units may meet a condition such as `unit.pos < half`."""
        b, op, size = self.b, condition.source("and", "lt", "le", "eq"), self.program.cube_size
        if op and op.code == "and":
            return b.op("min", *map(self._units_meeting, op.args))
        if op and (left := op.args[0].source("position")) and left.attr == "unit.pos" and self.is_here(op.args[1]):
            inclusive = int(op.code != "lt")
            return b.op("add", b.op("max", b.op("min", self[op.args[1]], size - inclusive), -1), inclusive)
        return b.constant(size)

    def _units_acting(self, block: Block) -> Value:
        """How many of the cube's first units may have an effect in a block."""
        b = self.b
        most: Value = b.constant(0)
        for op in block.ops:
            if op.code == "if":
                then, otherwise = map(self._units_acting, op.blocks)
                most = b.op("max", most, b.op("max", b.op("min", then, self._units_meeting(op.args[0])), otherwise))
            elif op.contains(*EFFECTS):
                return b.constant(self.program.cube_size)
        return most

    def _stretch(self, ops: list[Op], copies: Copies = (), finish: Callable[[_Plane], None] | None = None) -> None:
        b, program, block = self.b, self.program, Block()
        block.ops = ops[:]
        ops.clear()
        inner, uses = set(block.definitions()), Counter(block.operands())
        lasting = [
            v for op in block.ops for v in op.results if self.uses[v] > uses[v] and self.cost(v) > _MOST_RECOMPUTED
        ]

        def work(plane: _Plane) -> None:
            for value in uses:
                if value not in inner:
                    plane.fetch(value)
            plane.inline(block)
            if finish:
                finish(plane)
            for value, target in [
                (plane.fetch(value), target) for value, target in (*zip(lasting, lasting, strict=True), *copies)
            ]:
                plane.keep(value, target)

        def each(index: Value) -> None:
            plane = _Plane(self, index)
            present = b.op("lt", plane.unit(), program.cube_size) if program.cube_size % program.lanes else TRUE
            b.branch(present, lambda: work(plane))

        if not (block.ops or copies or finish):
            return
        planes: Value = b.constant(self.planes)
        if self.planes > 1 and not (lasting or copies or finish):
            planes = b.op("floordiv", b.op("add", self._units_acting(block), program.lanes - 1), program.lanes)
        b.forget_loads()
        if isinstance(planes, Constant) and planes.value == 1:
            each(b.constant(0))
            if self.splits:
                b.emit("plane_sync", [])
        else:
            b.count(0, planes, 1, each, "plane")
        b.forget_loads()


class _Plane(Rewriter):
    """Emits one plane's part of a stretch."""

    def __init__(self, cube: _Cube, index: Value) -> None:
        super().__init__(cube.b)
        self.cube = cube
        self.index = index
        self.lanes = cube.program.lanes

    def lane(self) -> Value:
        return self.b.position("plane.lane", self.lanes)

    def unit(self) -> Value:
        return self.b.op("add", self.b.op("mul", self.index, self.lanes), self.lane())

    def fetch(self, old: Value) -> Value:
        """A value from this stretch or an earlier one."""
        b, cube = self.b, self.cube
        if old in self.mapping:
            return self.mapping[old]
        if cube.is_here(old):
            self.mapping[old] = cube[old]
        elif old.op and old not in cube.homes:
            for arg in old.op.args:
                self.fetch(arg)
            self.visit(old.op)
        elif (stride := cube.in_plane[old]) is None:
            self.bind([old], [b.load(cube.home(old), self.unit())])
        else:
            base = b.load(cube.home(old), self.index)
            self.bind([old], [b.op("add", base, b.op("mul", self.lane(), stride)) if stride else base])
        return self.mapping[old]

    def keep(self, value: Value, old: Value) -> None:
        b, stride = self.b, self.cube.in_plane[old]
        if stride:
            value = b.op("sub", value, b.op("mul", self.lane(), stride))
        b.store(self.cube.home(old), self.unit() if stride is None else self.index, value)

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        b = self.b
        if op.code == "position":
            return [self.cube.position(op) or self._position(op.attr)]
        if op.code in (*_SYNCS, "plane_sync"):
            b.emit("plane_sync", [])
            return [self.b.in_any_lane(flag) for flag in args]
        if isinstance(op.attr, Access) and op.attr.buffer.space == "local":
            access, offset = self._column(op.attr, args[0])
            return (
                [b.load(access, offset, op.result.type)]
                if op.code == "load"
                else b.emit("store", [offset, args[1]], attr=access).results
            )
        return super().rewrite(op, args)

    def _position(self, name: str) -> Value:
        b, units = self.b, self.cube.program.units
        if name in ("plane.pos", "plane.lane", "unit.pos"):
            return self.index if name == "plane.pos" else self.lane() if name == "plane.lane" else self.unit()
        axis = "xyz".index(name[-1])
        if units[0] % self.lanes:
            return unflatten(b, self.unit(), units)[axis]
        digit = unflatten(b, self.index, [units[0] // self.lanes, *units[1:]])[axis]
        return digit if axis else b.op("add", b.op("mul", digit, self.lanes), self.lane())

    def _column(self, access: Access, offset: Value) -> tuple[Access, Value]:
        """Lanes alternate, so that one index makes one vector, unless the memory is also viewed at another size."""
        b, cube, local = self.b, self.cube, access.buffer
        if local not in cube.columns:
            mine = [op for op in cube.program.body.walk() if isinstance(op.attr, Access) and op.attr.buffer is local]
            alternate = all(op.attr.scale == op.moved.size == local.type.size for op in mine)
            copies = self.lanes * (cube.planes if cube.splits else 1)
            cube.columns[local] = Buffer(local.name, "shared", local.type, local.size * copies), alternate
        buffer, alternate = cube.columns[local]
        index, size = self.index if cube.splits else b.constant(0), local.nbytes // access.scale
        if alternate:
            offset = b.op("add", b.op("mul", b.op("add", offset, b.op("mul", index, size)), self.lanes), self.lane())
        else:
            offset = b.op("add", offset, b.op("mul", self.unit() if cube.splits else self.lane(), size))
        return Access(buffer, access.scale), offset


def serialise_planes(program: Program, is_task: bool) -> None:
    """Unless the kernel already `is_task`, it is run for each cube in the task's range."""
    cube = _Cube(program)
    b = cube.b

    def each(position: Value) -> None:
        cube.cube = position
        cube.split(program.body)

    def all_cubes(round: Value) -> None:
        cube.round = round
        reach = program.cube_count.bounds[1] if isinstance(program.cube_count, Param) else 1
        b.count(*task_range(b, reach), 1, each, "cube")

    if is_task:
        cube.split(program.body)
    elif rounds := [op.args[0] for op in program.body.ops if op.code == "position" and op.attr == ROUND]:
        b.count(0, cube.common(rounds[0]), 1, all_cubes, "round")
    else:
        all_cubes(cube.round)
    program.body, program.units = prune(b.block), (program.lanes, 1, 1)
