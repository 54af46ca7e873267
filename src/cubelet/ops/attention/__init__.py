"""Attention, in memory that is linear in the lengths."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import cubelet as cb
from cubelet import Array

from ..elementwise import broadcast, dense, fill
from ..host import layouts
from ..host.operation import operation
from ..host.plan import Plan
from ..products import epilogues
from .cpu import MOST_DEPTH, on_cpu
from .schedule import on_gpu
from .softmax import Scores

_FEW_QUERIES = 64  # below which the heads that share their keys share a tile too


def _check(q: Array, k: Array, v: Array) -> None:
    given = epilogues.shown(q=[q], k=[k], v=[v])
    if {q.ndim, k.ndim, v.ndim} != {4}:
        raise ValueError(f"{given}: each must be (batch, heads, length, dim)")
    is_wide, dims = q.dtype.is_float and q.dtype.bits > 8, (q.shape[3], v.shape[3])
    spare_heads = q.shape[1] % k.shape[1] if k.shape[1] else q.shape[1]
    needs = {
        "they must have one type: f16, bf16, f32 or f64": q.dtype is k.dtype is v.dtype and is_wide,
        "`k` and `v` must differ only in their last axis": k.shape[:3] == v.shape[:3],
        "`q` and `k` must have the same dim": q.shape[3] == k.shape[3],
        "the batch of `k` must be that of `q`, or 1": k.shape[0] in (q.shape[0], 1),
        "the heads of `q` must be a multiple of those of `k`": not spare_heads,
        f"a dim must be from 1 to {MOST_DEPTH}": all(1 <= n <= MOST_DEPTH for n in dims),
    }
    for need in (need for need, holds in needs.items() if not holds):
        raise ValueError(f"{given}: {need}")


@operation
def attention(
    plan: Plan,
    q: Any,
    k: Any,
    v: Any,
    causal: bool | str = False,
    *,
    scale: float | None = None,
    mask: Any = None,
    score: Callable[..., Any] | None = None,
    extras: Any = (),
    out: Any = None,
) -> Array:
    """`softmax(q @ k.T * scale) @ v` on (batch, heads, length, dim). A row that sees no key gives zeros.

    With `causal`, query i sees the keys up to i, or with "end", the last query sees them all. `score` takes a scaled
    score, its batch, head, query and key, and its item of each of the `extras`. Then a `mask` of floats is added, or
    one of bools keeps where it is true.
    """
    _check(plan.array("q", q), plan.array("k", k), plan.array("v", v))
    (batch, heads, queries, depth), (_, shared, keys, width) = q.shape, v.shape
    if causal not in (False, True, "end"):
        raise ValueError(f"`causal` must be True, False or 'end', not {causal!r}")
    try:
        scale = 1 / math.sqrt(depth) if scale is None else float(scale)
    except (TypeError, ValueError):
        raise TypeError(f"`scale` must be a number, not {scale!r}") from None
    pairs = batch, heads, queries, keys
    others = tuple(epilogues.extras_for(extras, score, pairs, "score"))
    if mask is not None and (mask := broadcast("mask", mask, pairs)).dtype.is_int:
        raise ValueError(f"`mask` is {mask.dtype}, and must be bools to keep or floats to add")
    result = target = plan.result((batch, heads, queries, width), q.dtype, out)
    if not (result.size and keys):
        fill(plan, result, 0)
        return result
    k, v = (layouts.broadcast(x, (batch, *x.shape[1:])) for x in (k, v))
    group = heads // shared if heads > shared and queries < _FEW_QUERIES else None
    if group:
        q = layouts.view(dense(plan, q), (batch, shared, group * queries, depth), None)
        target = layouts.view(result, (batch, shared, group * queries, width), None)
    ahead = keys - queries if causal == "end" else 0 if causal else None
    is_plain = mask is None and score is None and cb.f32(scale) > 0
    scores = Scores(scale, queries, keys, ahead, group, mask, score, others, bool(is_plain))
    (on_cpu if plan.on_cpu else on_gpu)(plan, q, k, v, scores, target)
    return result
