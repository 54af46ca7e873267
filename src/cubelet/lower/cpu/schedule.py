"""Maps an `over` launch to vectors.

The index space is cut into vectors along its fastest axis, and a task is a range of them. To the passes that follow,
a task is one cube of one plane.
"""

from __future__ import annotations

from ...ir.builder import CHEAP, Builder
from ...ir.nodes import TRUE, Constant, Value
from ...ir.program import Program, formula, product_formula
from ...ir.rewrite import Rewriter, prune
from ...targets import Target
from ..optional import is_optimising
from ..over import IndexSpace, unflatten
from .lanes import lanes_for_indices
from .planes import task_range
from .rows import fix_strides
from .runs import Run, Runs
from .streams import plan_streams
from .tiles import SHORTEST_SIDE, find_crossing, schedule_tiles

_BAND = 8  # rows that go together when arrays run in different directions, so that each cache line is used up
_COPIES = 4  # indices to an iteration, in a short scalar loop
_TALLIES = 8  # likewise with atomics, where each copy can then have a table of its own
_LONG_SIDE = 256  # indices, from which a variant for each length of the short side is worth compiling
_MANY_ROWS = 4096  # likewise, for rows that would leave most lanes idle
_MANY = 1 << 18  # indices, from which more copies of a short body are worth compiling
_SMALL_BODY = 40  # operations


def _without_short_axes(space: IndexSpace) -> IndexSpace:
    """One unit does all of a short axis, so that its accesses become runs."""
    program, b = space.program, Builder()
    if len(space.axes) == len(space.extents):
        return space
    point = {axis: b.position(f"index{k}", space.extents[axis]) for k, axis in enumerate(space.axes)}
    space.run([Rewriter(b, space.mapping(point | short)) for short in space.shorts()])
    program.body, program.extents = b.block, [space.extents[axis] for axis in space.axes]
    return IndexSpace(program)


def _with_short_side(space: IndexSpace, axis: int) -> IndexSpace:
    """A side that is too short for tiles is compiled in, with the strides that go with it."""
    program, extent = space.program, space.extents[axis]
    length = program.assumptions.evaluate(formula(extent))
    program.assumptions.holds(f"{formula(extent)} == {length}")
    program.extents = [Constant(extent.type, length) if k == axis else each for k, each in enumerate(space.extents)]
    _without_short_axes(IndexSpace(program))
    fix_strides(program)
    return IndexSpace(program)


def schedule(program: Program, target: Target) -> None:
    space, decide = _without_short_axes(IndexSpace(program)), program.assumptions.decide
    if not is_optimising():
        return _schedule_vectors(space, target)
    if crossing := find_crossing(space):
        sides = {axis: formula(space.extents[axis]) for axis in crossing[:2]}
        shorter, longer = (f"{end}({', '.join(sides.values())})" for end in ("min", "max"))
        if decide(f"{shorter} >= {SHORTEST_SIDE}"):
            return schedule_tiles(space, *crossing)
        if space.body.count_ops() <= _SMALL_BODY and decide(f"{shorter} > 0 and {longer} >= {_LONG_SIDE}"):
            space = _with_short_side(space, min(sides, key=lambda axis: program.assumptions.evaluate(sides[axis])))
    elif len(space.axes) > 1 and not space.has_loops and space.body.count_ops() <= _SMALL_BODY:
        rows = " * ".join(formula(space.extents[axis]) for axis in space.axes if axis != space.fast)
        if decide(f"0 < {formula(space.extents[space.fast])} < {SHORTEST_SIDE} and {rows} >= {_MANY_ROWS}"):
            space = _with_short_side(space, space.fast)
    _schedule_vectors(space, target)


def _is_light(space: IndexSpace) -> bool:
    return all(op.code in (*CHEAP, "load", "store", "atomic", "check", "if") for op in space.body.walk())


def _repays_more_code(space: IndexSpace) -> bool:
    """Whether the body is short and the launch large."""
    is_short = space.body.count_ops() <= _SMALL_BODY and is_optimising()
    return is_short and space.program.assumptions.decide(f"{product_formula(space.extents)} >= {_MANY}")


def _copies(space: IndexSpace) -> int:
    """The indices to an iteration of a scalar loop."""
    if not _is_light(space):
        return 1
    return _TALLIES if space.body.contains("atomic") else _COPIES if _repays_more_code(space) else 1


def _minds_masks(space: IndexSpace, runs: list[Run]) -> bool:
    """Whether whole vectors are worth a copy of the body. One with runs is slow to compile."""
    is_wide = runs and all(space.stride(op, space.fast) is not None for op in space.accesses)
    return _is_light(space) and (not is_wide or _repays_more_code(space))


def _schedule_vectors(space: IndexSpace, target: Target) -> None:
    program, b = space.program, Builder()
    runs = Runs(program.assumptions, space.along[space.fast]).within(space.body)
    lanes = lanes_for_indices(space, runs, target)
    slow = sorted((axis for axis in reversed(space.axes) if axis != space.fast), key=lambda axis: axis != space.crossed)
    band = _BAND if space.crossed is not None and not space.has_loops else 1
    early = plan_streams(program, space, runs, lanes) if lanes > 1 and band == 1 else None
    columns = space.chunks(space.fast, lanes, lanes - 1 if early else 0)
    counts = [space.chunks(axis, band if axis == space.crossed else 1) for axis in slow]
    total = space.count("vectors", product_formula([columns, *counts]), 1 << 30) if slow else columns
    interior, extent = space.interior([space.fast]), space.extents[space.fast]
    copies, hint = _copies(space) if lanes == 1 else 1, "rolled" if lanes > 1 else None
    has_whole_copy = lanes > 1 and (interior.conditions or _minds_masks(space, runs))

    def vector(column: Value, point: dict[int, Value]) -> None:
        first = b.op("sub", b.op("mul", column, lanes), early or 0)
        index, last = b.op("add", first, b.position("plane.lane", lanes)), b.op("add", first, lanes - 1)
        mapping = space.mapping(point | {space.fast: index})

        def anywhere() -> None:
            inside = b.op("below" if early else "lt", index, extent) if lanes > 1 else TRUE
            b.branch(inside, lambda: space.run([Rewriter(b, dict(mapping))]))

        if not has_whole_copy:
            anywhere()
            return
        whole = b.op("and", b.op("le", 0, first) if early else TRUE, b.op("lt", last, extent))
        clear = b.op("and", whole, space.is_interior(b, interior, point, [[first, last]]))
        b.branch(clear, lambda: space.run([interior.copier(b, dict(mapping))]), anywhere)

    def several(column: Value, point: dict[int, Value]) -> None:
        for k in range(copies):
            vector(b.op("add", column, k), point)

    def run(row: Value, start: Value, stop: Value) -> None:
        point = dict(zip(slow, unflatten(b, row, counts), strict=True))
        if band == 1:
            if copies > 1:
                end = b.op("sub", stop, b.op("and", b.op("sub", stop, start), copies - 1))
                b.count(start, end, copies, lambda column: several(column, point))
                start = end
            b.count(start, stop, 1, lambda column: vector(column, point), "column", hint)
            return
        top = b.op("mul", point[slow[0]], band)
        bottom = b.op("min", b.op("add", top, band), space.extents[slow[0]])
        b.count(
            start,
            stop,
            1,
            lambda column: b.count(top, bottom, 1, lambda i: vector(column, point | {slow[0]: i})),
            "column",
        )

    first, last = task_range(b, total)

    def rows(row: Value) -> None:
        origin = b.op("mul", row, columns)
        run(row, b.op("max", b.op("sub", first, origin), 0), b.op("min", b.op("sub", last, origin), columns))

    if slow:
        b.count(
            b.op("div", first, columns),
            b.op("div", b.op("add", last, b.op("sub", columns, 1)), columns),
            1,
            rows,
            "row",
        )
    else:
        run(first, first, last)
    program.body, program.extents, program.cube_count = prune(b.block), [], total
    program.lanes, program.units = lanes, (lanes, 1, 1)
