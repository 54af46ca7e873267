"""`ops.attention`, against NumPy in `f64`."""

import math

import numpy as np
import pytest

import cubelet as cb
from cubelet import ops

on_cuda = pytest.mark.parametrize("device", ["cuda"], indirect=True)


def inputs(type, batch, heads, shared, queries, keys, depth, width=None):
    rng = np.random.default_rng(0)
    shapes = (heads, queries, depth), (shared, keys, depth), (shared, keys, width or depth)
    return [rng.standard_normal((batch, *shape)).astype(type.dtype) for shape in shapes]


def reference(q, k, v, causal=False, scale=None, change=lambda scores: scores):
    q, k, v = (x.astype(float).repeat(q.shape[1] // x.shape[1], 1) for x in (q, k, v))
    scores = change(q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale))
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], (causal == "end") * (k.shape[2] - q.shape[2])), scores, -np.inf)
    weights = np.exp(scores - scores.max(3, keepdims=True, initial=-1e300))
    return weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-300)


def assert_close(found, expected):
    digits = cb.asarray(found).dtype.digits
    np.testing.assert_allclose(found.astype(float), expected, rtol=0, atol=2.0**-digits * (6 if digits < 24 else 60))


CASES = [
    (cb.f16, (2, 2, 2, 70, 70, 32), True),
    (cb.bf16, (1, 4, 2, 65, 131, 24, 40), False),
    (cb.f16, (2, 6, 2, 1, 700, 64), False),
    (cb.f16, (1, 4, 1, 3, 50, 20), "end"),
    (cb.f16, (1, 1, 1, 90, 20, 16), "end"),
    (cb.bf16, (1, 1, 1, 5, 33, 256), True),
    (cb.f32, (1, 2, 1, 66, 45, 19), True),
    (cb.f64, (1, 2, 2, 9, 40, 16), False),
    (cb.f16, (1, 2, 2, 3, 0, 8), False),
    (cb.f16, (1, 2, 1, 70, 20, 1, 9), False),
    (cb.f32, (1, 1, 1, 70, 20, 8, 1), False),
    (cb.f16, (1, 1, 1, 2, 70, 250, 131), False),
]


@pytest.mark.parametrize(("type", "sizes", "causal"), CASES, ids=str)
def test_lengths_heads_and_types(call, type, sizes, causal):
    q, k, v = inputs(type, *sizes)
    found = call(ops.attention, q, k, v, causal=causal)
    assert found.dtype == type.dtype
    assert_close(found, reference(q, k, v, causal))


@pytest.mark.parametrize("queries", [3, 70])
def test_masks_and_rows_that_see_nothing(call, queries):
    q, k, v = inputs(cb.f16, 2, 4, 2, queries, 300, 16)
    keep = np.random.default_rng(1).random((2, 1, queries, 300)) < 0.3
    keep[:, :, 1], keep[:, :, 2, :290] = False, False
    found = call(ops.attention, q, k, v, mask=keep)
    assert_close(found, reference(q, k, v, change=lambda scores: np.where(keep, scores, -np.inf)))
    assert not found[:, :, 1].any()
    bias = np.where(keep, np.linspace(-2, 2, 300), -np.inf).astype(np.float32)
    assert_close(call(ops.attention, q, k, v, mask=bias), reference(q, k, v, change=lambda scores: scores + bias))


def test_a_function_of_the_scores(call):
    def capped_with_slopes(score, batch, head, query, key, slope):
        return 3 * math.tanh(score / 3) - slope * abs(query - key) + batch * head * (key % 2)

    (q, k, v), slopes = inputs(cb.f16, 2, 2, 1, 21, 37, 16), np.float32([0.1, 0.3])[:, None, None]
    batch, head, query, key = np.indices((2, 2, 21, 37))
    expected = reference(
        q, k, v, True, -0.5, lambda s: 3 * np.tanh(s / 3) - slopes * abs(query - key) + batch * head * (key % 2)
    )
    assert_close(call(ops.attention, q, k, v, True, scale=-0.5, score=capped_with_slopes, extras=slopes), expected)


def test_huge_scores_pick_one_key_and_nan_spreads(call):
    q, k, v = inputs(cb.f16, 1, 1, 1, 20, 90, 16)
    q, k = q * 8000, k * 8000
    q[0, 0, 7, 3] = np.nan
    assert_close(call(ops.attention, q, k, v), reference(q, k, v))


def test_any_strides_and_a_result_in_place(call):
    q, k, v = (x.transpose(0, 2, 1, 3) for x in inputs(cb.f16, 2, 70, 70, 3, 3, 34))
    q, k, v = q[..., 1:17], k[..., :32:2], v[:, :, ::-1, :16]
    expected = reference(q, k, v)
    call(ops.attention, q, k, v, out=q)
    assert_close(q, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda q, k, v: (q, k[..., :8], v), r"\(1, 4, 5, 16\).*\(1, 2, 6, 8\).*same dim"),
        (lambda q, k, v: (q[:, :3], k, v), "multiple"),
        (lambda q, k, v: (q, k, v[:, :, :5]), "only in their last axis"),
        (lambda q, k, v: (q, k.astype("f4"), v), "f16.*f32.*one type"),
        (lambda q, k, v: (q[0], k, v), "batch, heads, length, dim"),
    ],
)
def test_mismatches_show_both_sides(change, message):
    with pytest.raises(ValueError, match=message):
        ops.attention(*change(*inputs(cb.f16, 1, 4, 2, 5, 6, 16)))


@pytest.mark.parametrize("depth", [8, 1])
def test_hoppers_kernel_runs_on_the_cpu(as_hopper, depth):
    q, k, v = inputs(cb.f16, 1, 2, 1, 300, 40, depth)
    assert_close(ops.attention(q, k, v, causal=True), reference(q, k, v, True))


LARGE = [((2, 40, 8, 700, 700, 128), True), ((3, 24, 24, 500, 1100, 64), False), ((1, 70, 70, 300, 300, 256), True)]
LARGE += [
    ((2, 36, 36, 333, 555, 80), "end"),
    ((2, 16, 2, 2, 9000, 128), "end"),
    ((1, 2, 2, 1000, 3000, 192, 128), False),
]


@on_cuda
@pytest.mark.parametrize(("sizes", "causal"), LARGE, ids=str)
def test_large_sizes(call, sizes, causal):
    q, k, v = inputs(cb.bf16, *sizes)
    assert_close(call(ops.attention, q, k, v, causal), reference(q, k, v, causal))
