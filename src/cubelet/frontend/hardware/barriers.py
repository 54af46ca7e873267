"""Barriers. The compiler sets them up as the kernel starts, so making one is only a declaration."""

from __future__ import annotations

from typing import Any

from ...ir.nodes import Value
from ...ir.types import boolean, u32, u64
from ...lang import copies
from ...lang.copies import Barrier
from .. import calls
from ..context import Context
from ..intrinsics import checked_rank, collective, in_cube
from ..memory import declare
from ..numbers import as_index, describe, kind_of, known_int, lift, number
from ..registry import implements
from ..tensors import View
from . import portable
from .operands import emit, has, operand

MOST_ARRIVALS = (1 << 31) // portable.ARRIVAL - 1


@collective(copies.barrier)
def _declare(ctx: Context, arrivals: Any, shape: Any = ()) -> Barrier:
    count = known_int(ctx, arrivals, "a barrier's arrivals must be known while compiling")
    if not 1 <= count <= MOST_ARRIVALS:
        raise ctx.error(f"a barrier cannot take {count} arrivals", f"give from 1 to {MOST_ARRIVALS}")
    if ctx.iterations and ctx.journal.under_run_time_control():
        raise ctx.error("a barrier is set up once, as the kernel starts", "make it before the loop")
    cells = declare(ctx, "shared", shape, u64 if has(ctx, "barriers") else u32)
    cells.buffer.name, cells.buffer.arrivals = "barriers", count
    return Barrier(cells)


@implements(Barrier.at)
def _at(ctx: Context, barrier: Barrier, index: Any) -> Barrier:
    return Barrier(barrier.cells.select(index))


def cell_of(ctx: Context, barrier: Any) -> View:
    if not isinstance(barrier, Barrier) or barrier.cells.axes:
        given = "an array of them" if isinstance(barrier, Barrier) else describe(barrier)
        raise ctx.error(f"one barrier is needed here, not {given}", "index what `cb.barrier` gives")
    cell: View = barrier.cells
    return cell


def _bytes(ctx: Context, count: Any) -> Value:
    value = as_index(ctx, count, "a count of bytes")
    cause = f" bytes, and the limit is {portable.ARRIVAL - 1}"
    ctx.check(ctx.b.op("below", value, portable.ARRIVAL), ValueError, "a barrier cannot expect ", value, cause)
    return ctx.b.cast(value, u32)


def settle(ctx: Context, cell: View, arrivals: int, expected: Any) -> Any:
    """The portable form of every change to a barrier. Returns the token."""
    return calls.call(ctx, portable.update_barrier, [cell, cell.buffer.arrivals, arrivals, expected], {})


@implements(Barrier.arrive)
def _arrive(ctx: Context, barrier: Barrier, expect: Any = None, *, rank: Any = None) -> Any:
    cell, expected = cell_of(ctx, barrier), [] if expect is None else [_bytes(ctx, expect)]
    if not has(ctx, "barriers"):
        place = cell if rank is None else in_cube(ctx, cell, rank)
        token = settle(ctx, place, 1, number(ctx, expected[0]) if expected else 0)
        return token if rank is None else None
    if rank is not None:
        cube = ctx.b.cast(checked_rank(ctx, rank), u32)
        if ctx.program.cluster_size > 1:
            emit(ctx, "arrive in cube", [cell.pointer(), cube, *expected])
            return None
    token = number(ctx, emit(ctx, "arrive", [cell.pointer(), *expected], [u64])[0])
    return token if rank is None else None


@implements(Barrier.expect)
def _expect(ctx: Context, barrier: Barrier, count: Any) -> None:
    cell, expected = cell_of(ctx, barrier), _bytes(ctx, count)
    if has(ctx, "barriers"):
        emit(ctx, "expect", [cell.pointer(), expected])
    else:
        settle(ctx, cell, 0, number(ctx, expected))


@implements(Barrier.arrive_after_copies)
def _arrive_after_copies(ctx: Context, barrier: Barrier) -> None:
    cell = cell_of(ctx, barrier)
    if has(ctx, "copy_async"):  # a copy that is not aligned is made by plain stores, which only `arrive` orders
        emit(ctx, "hold for copies", [cell.pointer()]) if has(ctx, "barriers") else emit(ctx, "wait copies", [], [], 0)
    _arrive(ctx, barrier)


def _wait(ctx: Context, barrier: Barrier, state: Value) -> None:
    b, cell = ctx.b, cell_of(ctx, barrier)
    if has(ctx, "barriers"):
        b.loop([], lambda: b.op("not", emit(ctx, "try wait", [cell.pointer(), state], [boolean])[0]), list)
    else:
        b.emit("wait", [cell.offset, b.cast(state, u32)], attr=cell.writable())


@implements(Barrier.wait)
def _wait_for_token(ctx: Context, barrier: Barrier, token: Any) -> None:
    if kind_of(ctx, lift(ctx, token)).type is not u64:
        raise ctx.error("`wait` takes the token that `arrive` gives", "to wait by a count of phases, use `wait_parity`")
    _wait(ctx, barrier, operand(ctx, token, u64))


implements(Barrier.wait_parity)(
    lambda ctx, barrier, parity: _wait(ctx, barrier, ctx.b.op("and", ctx.b.cast(as_index(ctx, parity), u32), 1))
)
