"""Maps an `over` launch whose arrays run in different directions, as in a transpose, to tiles.

The loads that run across the stores go first, for a whole tile. They copy a band of rows to a small array, and from
there the band is transposed in registers into the tile. So each array is read or written in long stretches of one row
at a time, and it does not matter if its rows compete for the same places in the cache.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ...ir.builder import Builder, Operand, is_speculatable
from ...ir.nodes import TRUE, Access, Buffer, Op, Value
from ...ir.ops import EFFECTS
from ...ir.program import formula, product_formula
from ...ir.rewrite import Rewriter, prune
from ...targets.cpu import BLOCK, LINE
from ..over import IndexSpace, is_near, unflatten
from .planes import task_range

SHORTEST_SIDE = 16
_MOST_LOADS = 4
_AHEAD = 8  # rows, for a prefetch
_TILE = 32 << 10  # bytes, for all the loads together
_FEWEST_ROWS = 128
_SHORTEST_READ = 256  # bytes

_Range = tuple[Operand, Operand, int]


def _steps_to(space: IndexSpace, value: Value) -> list[Op]:
    """The operations at the top of the body that a value comes from, in order."""
    needed, steps = {value}, []
    for op in reversed(space.body.ops):
        if needed.intersection(op.results):
            needed.update(op.args)
            steps.append(op)
    return steps[::-1]


def _is_foreseeable(space: IndexSpace, access: Op) -> bool:
    """Whether its address follows from the indices alone."""
    return access in space.body.ops and all(map(is_speculatable, _steps_to(space, access.args[0])))


def _crossing_loads(space: IndexSpace, along: int, across: int) -> list[Op]:
    """Those that run `across` and not `along`, and that every index makes before it has any effect."""
    found = []
    for op in space.body.ops:
        if op.contains(*EFFECTS):
            break
        if op in space.accesses and is_near(space.stride(op, across)):
            stride = space.stride(op, along)
            if stride != 0 and not is_near(stride) and _is_foreseeable(space, op):
                found.append(op)
    return found


def find_crossing(space: IndexSpace) -> tuple[int, int, list[Op]] | None:
    """The axis that the stores run along, another that some loads do, and those loads."""
    if space.crossed is None or space.has_loops or space.body.contains("atomic", "print"):
        return None
    stores = [op for op in space.accesses if op.code == "store"]
    for along, across in ((space.fast, space.crossed), (space.crossed, space.fast)):
        if all(is_near(space.stride(op, along)) for op in stores):
            loads = _crossing_loads(space, along, across)
            if 0 < len(loads) <= _MOST_LOADS and not space.interior([along]).conditions:
                return along, across, loads
    return None


class _Tiles:
    def __init__(self, space: IndexSpace, along: int, across: int, loads: list[Op]) -> None:
        self.space, self.along, self.across, self.b = space, along, across, Builder()
        assumptions, size = space.program.assumptions, max(op.moved.size for op in loads)
        sides = ", ".join(formula(space.extents[axis]) for axis in (along, across))
        self.lanes = 32 if size < 4 and assumptions.decide(f"min({sides}) >= 32") else SHORTEST_SIDE
        height = max(_FEWEST_ROWS, _SHORTEST_READ // size)
        self.height, self.width = height >> (len(loads) - 1).bit_length(), _TILE // (height * size)
        self.band_pitch, self.tile_pitch = self.height + LINE // size, self.width + LINE // size
        self.bands = {op: Access(Buffer("band", "shared", op.moved, self.lanes * self.band_pitch)) for op in loads}
        self.tiles = {op: Access(Buffer("tile", "shared", op.moved, self.height * self.tile_pitch)) for op in loads}
        in_rows = [op for op in space.accesses if is_near(space.stride(op, along)) and space.stride(op, across) != 0]
        self.others = [op for op in in_rows if _is_foreseeable(space, op)]
        read = list(dict.fromkeys(op.attr.buffer for op in space.accesses if op.code == "load"))
        written = list(dict.fromkeys(op.attr.buffer for op in space.accesses if op.code == "store"))
        self.may_repeat = all(each not in read and assumptions.disjoint(each, read) for each in written)
        self.lane = self.b.position("plane.lane", self.lanes)

    def _back(self, axis: int, start: Value) -> Value:
        """Where a vector starts: the last one overlaps its neighbour, so that all are whole."""
        return self.b.op("min", start, self.b.op("sub", self.space.extents[axis], self.lanes))

    def _place(self, row: Value | int, pitch: int, column: Value) -> Value:
        return self.b.op("add", self.b.op("mul", row, pitch), column)

    def _prefetch(self, accesses: Iterable[Op], point: dict[int, Value], axis: int) -> None:
        """The rows are too short for the chip to fetch ahead by itself."""
        copier = Rewriter(self.b, self.space.mapping(point | {axis: self.b.op("add", point[axis], _AHEAD)}))
        for access in accesses:
            for op in _steps_to(self.space, access.args[0]):
                copier.visit(op)
            where = Access(access.attr.buffer, access.attr.scale, update="load")
            self.b.emit("prefetch", self.b.emit("address", [copier[access.args[0]]], [access.moved], where).results)

    def _fill_band(self, point: dict[int, Value], first: Value, top: Value, bottom: Value) -> None:
        b, space = self.b, self.space

        def copy(row: Value, start: Value) -> None:
            index = b.op("add", self._back(self.across, start), self.lane)
            here = point | {self.along: b.op("add", first, row), self.across: index}
            copier = Rewriter(b, space.mapping(here))
            for load, band in self.bands.items():
                for op in _steps_to(space, load.result):
                    copier.visit(op)
                b.store(band, self._place(row, self.band_pitch, b.op("sub", index, top)), copier[load.result])
            self._prefetch(self.bands, here, self.along)

        self._nest((0, self.lanes, 1), (top, bottom, self.lanes), copy)

    def _turn_band(self, load: Op, column: Value, rows: Value) -> None:
        """Each lane loads a run of its row of the band."""
        b, count = self.b, max(4, BLOCK // load.moved.size)

        def turn(row: Value) -> None:
            start = self._place(self.lane, self.band_pitch, row)
            run = [b.load(self.bands[load], b.op("add", start, k)) for k in range(count)]
            place = self._place(row, self.tile_pitch, b.op("add", column, self.lane))
            for k, value in enumerate(run):
                b.store(self.tiles[load], b.op("add", place, k * self.tile_pitch), value)

        b.count(0, rows, count, turn, "row")

    def _nest(self, rows: _Range, columns: _Range, body: Callable[[Value, Value], None]) -> None:
        b = self.b
        b.count(*rows, lambda row: b.count(*columns, lambda column: body(row, column), "column", "rolled"), "row")

    def run(self, point: dict[int, Value], top: Value, left: Value) -> None:
        b, space = self.b, self.space
        bottom = b.op("min", b.op("add", top, self.height), space.extents[self.across])
        right = b.op("min", b.op("add", left, self.width), space.extents[self.along])
        origin = self._back(self.across, top)

        def stage(start: Value) -> None:
            self._fill_band(point, self._back(self.along, start), origin, bottom)
            for load in self.tiles:
                self._turn_band(load, b.op("sub", start, left), b.op("sub", bottom, origin))

        def compute(row: Value, start: Value) -> None:
            index = b.op("add", self._back(self.along, start), self.lane)
            here = point | {self.along: index, self.across: row}
            copier = Rewriter(b, space.mapping(here))
            column = b.op("add", b.op("sub", start, left), self.lane)
            place = self._place(b.op("sub", row, origin), self.tile_pitch, column)
            staged = {op: b.load(tile, place) for op, tile in self.tiles.items()}

            def body() -> None:
                for op in space.body.ops:
                    copier.bind(op.results, [staged[op]]) if op in staged else copier.visit(op)

            self._prefetch(self.others, here, self.across)
            b.branch(TRUE if self.may_repeat else b.op("le", start, index), body)

        b.count(left, right, self.lanes, stage, "band")
        self._nest((top, bottom, 1), (left, right, self.lanes), compute)


def schedule_tiles(space: IndexSpace, along: int, across: int, loads: list[Op]) -> None:
    """A task is a range of tiles. Both axes must have `SHORTEST_SIDE` indices at least."""
    program, tiles = space.program, _Tiles(space, along, across, loads)
    b, others = tiles.b, [axis for axis in reversed(space.axes) if axis not in (along, across)]
    counts = [space.chunks(along, tiles.width), space.chunks(across, tiles.height)]
    counts += [space.extents[axis] for axis in others]
    total = space.count("tiles", product_formula(counts), 1 << 30)

    def each(tile: Value) -> None:
        column, row, *rest = unflatten(b, tile, counts)
        tiles.run(
            dict(zip(others, rest, strict=True)), b.op("mul", row, tiles.height), b.op("mul", column, tiles.width)
        )

    b.count(*task_range(b, total), 1, each, "tile")
    program.body, program.extents, program.cube_count = prune(b.block), [], total
    program.lanes, program.units = tiles.lanes, (tiles.lanes, 1, 1)
    program.work *= tiles.height * tiles.width // tiles.lanes
