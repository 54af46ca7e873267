"""Copies of operands in the form that a kernel reads quickest, for products that read them many times."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import cubelet as cb
from cubelet import Array, DType, Tensor

from ...lang.memory import WIDEST_ACCESS
from ...tile.pieces import LIFT, PIECES, split
from ..elementwise import copy_into
from ..host import functions, layouts
from ..host.plan import Plan
from .operands import Operand, Patches


def with_widest_runs(operand: Operand) -> Operand:
    x, size = operand.data, max(operand.data.dtype.size, operand.type.size // (2 * operand.per_byte))
    length = operand.channels if isinstance(operand, Patches) else x.shape[-1]
    steps = [step for n, step in zip(x.shape[:-1], x.strides, strict=False) if n > 1]
    count = math.gcd(WIDEST_ACCESS // size, length, *(n // x.dtype.size for n in (x.pointer, *steps)))
    width = (count if x.strides[-1] == x.dtype.size else 1) * operand.per_byte
    has_one_scale = operand.scales is not None and not operand.is_turned  # for each run
    return replace(operand, width=math.gcd(width, operand.block) if has_one_scale else width)


def is_ready(operand: Operand) -> bool:
    """For a tensor map, and for the matrix instructions, which transpose only 16-bit elements."""
    x = operand.data
    steps = [step for n, step in zip(x.shape[:-1], x.strides, strict=False) if n > 1]
    is_aligned = all(n >= 0 and n % WIDEST_ACCESS == 0 for n in (x.pointer, *steps)) and x.strides[-1] == x.dtype.size
    return operand.is_plain and is_aligned and (x.dtype.size > 1 or not operand.is_turned)


def distinct(x: Array) -> Array:
    """Without the repeats along its batch's broadcast axes."""
    batch = [n if step else 1 for n, step in zip(x.shape[:-2], x.strides, strict=False)]
    return layouts.view(x, (*batch, *x.shape[-2:]), x.strides)


def _padded(plan: Plan, shape: tuple[int, ...], type: DType) -> Array:
    grain = 128 // type.size if shape[-1] > 1024 else WIDEST_ACCESS // type.size
    whole = plan.scratch((*shape[:-1], layouts.round_up(shape[-1], grain)), type)
    return layouts.sliced(whole, -1, 0, shape[-1])


def _repeated(x: Array, batch: tuple[int, ...]) -> Array:
    """Undoes `distinct`."""
    steps = [step * (n > 1 or k >= len(batch)) for k, (n, step) in enumerate(zip(x.shape, x.strides, strict=True))]
    return layouts.view(x, (*batch, *x.shape[len(batch) :]), steps)


def _decode(operand: Operand, out: Tensor) -> None:
    *batch, line, run = cb.indices()
    for k, item in enumerate(operand.decode(*operand.read(batch, line, run))):
        out[*batch, line, run * operand.width + k] = item


def prepared(plan: Plan, operand: Operand, in_float: DType) -> Operand:
    x, is_turned = operand.data, operand.is_turned
    if operand.function or operand.format or operand.scales is not None:
        operand, part = with_widest_runs(operand), x if operand.scales is not None else distinct(x)
        copy = _padded(plan, (*part.shape[:-1], part.shape[-1] * operand.per_byte), operand.type)
        shape = cb.over(*copy.shape[:-1], copy.shape[-1] // operand.width)
        plan.launch(functions.kernel_in(in_float, _decode), shape, operand, copy)
    else:
        if is_turned and operand.type.size == 1:
            x, is_turned = layouts.transposed(x), False
        copy_into(plan, distinct(x), copy := _padded(plan, distinct(x).shape, operand.type))
    made = Operand(_repeated(copy, x.shape[:-2]), operand.type, is_turned)
    return made if is_ready(made) else prepared(plan, made, in_float)


@cb.kernel
def _split(x: Tensor, pieces: Any, limit: float, is_unusual: Tensor) -> None:
    i = cb.indices()
    if not abs(x[i]) < limit:
        cb.atomic.store(is_unusual, 0, 1)
    for out, piece in zip(pieces, split(x[i]), strict=True):
        out[i] = piece


def in_pieces(plan: Plan, operand: Operand, depth: int, is_unusual: Array) -> Operand:
    """An `f32` operand as three of `bf16` that add up to it exactly, along a new last axis of the batch.

    A number that is not finite, or so large that a sum might overflow only for being lifted, sets the flag.
    """
    x, limit = distinct(operand.data), math.sqrt(2.0**127 / depth) / LIFT
    whole = _padded(plan, (PIECES, *x.shape), cb.bf16)
    pieces = [layouts.view(whole, x.shape, whole.strides[1:], k * whole.strides[0]) for k in range(PIECES)]
    (source, *targets), _ = layouts.merged([x, *pieces], range(x.ndim))
    plan.launch(_split, cb.over(source.shape), source, tuple(targets), limit, is_unusual)
    if isinstance(operand, Patches):
        pictures = layouts.view(whole, (PIECES * len(x), *x.shape[1:]), whole.strides[1:])
        return replace(operand, data=pictures, type=cb.bf16, piece_rows=len(x) * math.prod(operand.places))
    data = layouts.permuted(whole, [*range(1, x.ndim - 1), 0, x.ndim - 1, x.ndim])
    return Operand(_repeated(data, operand.data.shape[:-2]), cb.bf16, operand.is_turned)
