"""A unit's positions, its syncs, and the memory that it shares with its cube and its cluster."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..ir.nodes import REMOTE_BITS, Constant, Value
from ..lang import control, memory, positions
from ..lang.positions import cluster, cube, plane
from .context import Context
from .memory import declare
from .numbers import as_index, describe, integer
from .registry import implements
from .tensors import View


def _in_grid(ctx: Context, name: str) -> None:
    if ctx.program.extents:
        raise ctx.error(
            f"`{name}` has no meaning in a launch by `cb.over`, where the compiler arranges the units",
            "use `cb.index()`, or launch with `cb.grid(cubes=..., units=...)`",
        )


@implements(positions.indices)
def _indices(ctx: Context) -> tuple[Any, ...]:
    if not ctx.program.extents:
        raise ctx.error("a launch by `cb.grid` has no index", "use `absolute.pos`, or launch with `cb.over(...)`")
    return tuple(integer(ctx, value) for value in ctx.indices())


@implements(positions.index)
def _index(ctx: Context) -> Any:
    found = _indices(ctx)
    if len(found) > 1:
        raise ctx.error(f"this launch has {len(found)} axes, and `cb.index()` is for one", "use `cb.indices()`")
    return found[0]


def query(ctx: Context, name: str) -> Any:
    if name.startswith("target."):
        return getattr(ctx.chip, name.removeprefix("target."))
    _in_grid(ctx, name)
    program = ctx.program
    match name:
        case "cube.size":
            return program.cube_size
        case "cube.dim":
            return program.units
        case "cube.counts":
            return tuple(integer(ctx, count) for count in program.cubes)
        case "cube.count":
            return integer(ctx, program.cube_count)
        case "cluster.size":
            return program.cluster_size
        case "cluster.dim":
            return program.cluster
        case "plane.size":
            return program.lanes
        case "plane.count":
            return -(-program.cube_size // program.lanes)
    return integer(ctx, position(ctx, name))


def position(ctx: Context, name: str) -> Value:
    b, program = ctx.b, ctx.program
    owner, _, which = name.partition(".")
    if owner == "plane":
        lanes = min(program.lanes, program.cube_size)
        return b.position(name, lanes if which == "lane" else -(-program.cube_size // lanes))
    if owner == "cluster":
        places = zip("xyz", program.cluster, strict=True)
        x, y, z = (b.op("mod", position(ctx, f"cube.{axis}"), n) for axis, n in places)
        rank = b.op("add", x, b.op("mul", b.op("add", y, b.op("mul", z, program.cluster[1])), program.cluster[0]))
        return {"x": x, "y": y, "z": z, "rank": rank}[which]
    if owner == "absolute":
        counts = [b.op("mul", count, units) for count, units in zip(program.cubes, program.units, strict=True)]
        if which == "pos":
            x, y, z = (position(ctx, f"absolute.{axis}") for axis in "xyz")
            return b.op("add", x, b.op("mul", counts[0], b.op("add", y, b.op("mul", counts[1], z))))
        first = b.op("mul", position(ctx, f"cube.{which}"), program.units["xyz".index(which)])
        return b.op("add", first, position(ctx, f"unit.{which}"))
    limits = program.cubes if owner == "cube" else [b.constant(n) for n in program.units]
    whole = program.cube_count if owner == "cube" else b.constant(program.cube_size)
    flat = all(isinstance(limit, Constant) and limit.value == 1 for limit in limits[1:])
    if which == "pos" or (which == "x" and flat):
        return b.position(f"{owner}.pos", whole)
    return b.position(name, limits["xyz".index(which)])


def collective(function: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Implement something that only a launch by grid has."""

    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        @implements(function)
        @functools.wraps(handler)
        def checked(ctx: Context, *args: Any, **kwargs: Any) -> Any:
            _in_grid(ctx, function.__qualname__.lower())
            return handler(ctx, *args, **kwargs)

        return handler

    return register


def _effect(code: str, ctx: Context) -> None:
    ctx.b.emit(code, [])


collective(cube.sync)(functools.partial(_effect, "sync"))
collective(plane.sync)(functools.partial(_effect, "plane_sync"))
implements(memory.fence)(functools.partial(_effect, "fence"))
collective(memory.shared)(
    lambda ctx, shape, dtype, *, at_launch=False, swizzle=False: declare(
        ctx, "shared", shape, dtype, at_launch, swizzle
    )
)


@collective(control.wait_for_previous)
def _wait_for_previous(ctx: Context) -> None:
    ctx.b.emit("await", [], attr="and pass on")


@collective(cluster.sync)
def _sync_cluster(ctx: Context) -> None:
    ctx.b.emit("sync", [], attr="cluster" if ctx.program.cluster_size > 1 else None)


@collective(cluster.shared)
def in_cube(ctx: Context, tensor: Any, rank: Any) -> View:
    if not isinstance(tensor, View) or tensor.buffer.space != "shared" or tensor.is_remote:
        raise ctx.error(f"this needs the cube's own shared memory, not {describe(tensor)}", "use `cb.shared`")
    b, rank = ctx.b, checked_rank(ctx, rank)
    if ctx.program.cluster_size == 1:
        return tensor
    ctx.program.is_distributed = True
    offset = b.op("add", tensor.offset, b.op("mul", b.op("add", rank, 1), (1 << REMOTE_BITS) // tensor.scale))
    return View(ctx, tensor.buffer, tensor.dtype, tensor.scale, offset, tensor.axes, is_remote=True)


def checked_rank(ctx: Context, thing: Any) -> Value:
    rank, size = as_index(ctx, thing, "a rank"), ctx.program.cluster_size
    ctx.check(ctx.b.op("below", rank, size), IndexError, "rank ", rank, f" is out of range for a cluster of {size}")
    return rank
