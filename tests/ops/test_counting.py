import math

import numpy as np
import pytest
from harness import on_gpus

import cubelet as cb
from cubelet import ops
from cubelet.ops.counting import tallies
from cubelet.ops.counting import weights as weighing
from cubelet.ops.host.plan import Plan

rng = np.random.default_rng(0)
on_a_few = pytest.mark.parametrize("device", ["cpu", "cuda", "metal64"], indirect=True)


@pytest.fixture(autouse=True)
def _small_cubes(monkeypatch):
    monkeypatch.setattr(tallies, "UNITS", 64)
    monkeypatch.setattr(tallies, "LEAST_SHARE", 1000)


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def assert_as_numpy(call, x, *args, **kwargs):
    for found, expected in zip(call(ops.histogram, x, *args, **kwargs), np.histogram(x, *args, **kwargs), strict=True):
        assert_same(found, expected if call.having([cb.f64]) else expected.astype(found.dtype))


@pytest.mark.parametrize(
    ("dtype", "bins"), [("u1", 256), ("u1", 9), ("?", 2), ("i4", 1000), ("i4", 300), ("i8", 99999)]
)
@on_a_few
def test_bincount(call, dtype, bins):
    x = rng.integers(bins, size=7003).astype(dtype)
    for view, minlength in [(x, 0), (x[3:20], 300), (x[::-3], 5)]:
        assert_same(call(ops.bincount, view, minlength=minlength), np.bincount(view, minlength=minlength))


@on_a_few
def test_bincount_in_a_large_table(call):
    x = rng.integers(3000, size=200_000, dtype=np.int32)
    assert_same(call(ops.bincount, x), np.bincount(x))


@on_a_few
def test_bincount_of_nothing(call):
    for minlength in (0, 3):
        assert_same(call(ops.bincount, np.empty(0, int), minlength=minlength), np.zeros(minlength, int))


@on_a_few
def test_weights(call):
    x, weights = rng.integers(9, size=5000, dtype=np.int32), rng.standard_normal(5000, np.float32)
    found = call(ops.bincount, x, weights, 12)
    np.testing.assert_allclose(found, np.bincount(x, weights, 12), rtol=max(1e-12, 2 * np.finfo(found.dtype).eps))


@on_gpus
def test_weights_are_summed_as_if_exactly_so_their_order_changes_nothing(call):
    x = rng.integers(6, size=3000, dtype=np.int32)
    weights = rng.standard_normal(3000, np.float32) * np.float32([1, 1e-25, 1e25, 1, 0, 1])[x]
    x[:3], weights[:3] = 3, [1e9, 0.25, -1e9]
    found, order = call(ops.bincount, x, weights), rng.permutation(3000)
    exact = [math.fsum(weights[x == k].tolist()) for k in range(6)]
    np.testing.assert_allclose(found, exact, rtol=max(1e-15, 2 * np.finfo(found.dtype).eps))
    assert_same(call(ops.bincount, x[order], weights[order]), found)


@pytest.mark.parametrize("bins", [5, 700, 3000])
@on_gpus
def test_weights_of_every_size_cancel_exactly(call, bins):
    x, weights = rng.integers(bins, size=2000, dtype=np.int32), rng.integers(0x7F80_0000, size=2000, dtype=np.int32)
    left = rng.standard_normal(bins, np.float32) * np.ldexp(np.float32(1), rng.integers(-100, 100, bins, np.int32))
    x, weights = np.r_[x, np.arange(bins, dtype=np.int32), x], np.r_[weights.view("f4"), left, -weights.view("f4")]
    np.testing.assert_array_equal(call(ops.bincount, x, weights), left)


@pytest.mark.parametrize("dtype", ["f2", "i2", "i8"])
@on_a_few
def test_weights_of_bytes(call, dtype):
    x, weights = rng.integers(14, size=3000, dtype=np.uint8), rng.integers(-99, 99, 3000).astype(dtype)
    x[1234], weights[1234] = 40, 0  # which still sets the length
    for minlength in (0, 50):
        np.testing.assert_array_equal(call(ops.bincount, x, weights, minlength), np.bincount(x, weights, minlength))


@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("device", ["cuda", "metal64"], indirect=True)
def test_sums_of_many_bins_take_no_more_scratch_than_the_input(call, monkeypatch, dtype):
    sizes, scratch = [], Plan.scratch
    monkeypatch.setattr(weighing, "LEAST_SCRATCH", 0)
    monkeypatch.setattr(Plan, "scratch", lambda *args: sizes.append((new := scratch(*args)).nbytes) or new)
    x, weights = rng.integers(5001, size=3000, dtype=np.int32), rng.integers(-9, 9, 3000).astype(dtype)
    np.testing.assert_array_equal(call(ops.bincount, x, weights), np.bincount(x, weights))
    assert 0 < sum(sizes) <= x.nbytes + weights.nbytes


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@on_a_few
def test_weights_that_are_not_finite(call, dtype):
    x, weights = np.int32([0, 0, 1, 1, 2, 2, 3, 3, 5]), np.float32([1, "inf", "-inf", 2, "inf", "-inf", "nan", 1, 3])
    weights = weights.astype(dtype if call.having([cb.f64]) else "f4")
    assert np.array_equal(call(ops.bincount, x, weights), [np.inf, -np.inf, np.nan, np.nan, 0, 3], equal_nan=True)


def test_weights_at_the_ends_of_f64(call):
    if not call.having([cb.f64]):
        pytest.skip("the target has no f64")
    x, weights = np.int32([0, 0, 1, 1, 2, 2]), np.array([5e-324, 1e-323, 1e308, 7e307, 1e308, 1e308])
    assert_same(call(ops.bincount, x, weights), np.array([1.5e-323, 1.7e308, np.inf]))


@pytest.mark.parametrize(("bins", "limits"), [(10, (0.1, 0.9)), (7, (-3, 1e6)), (333, (1000, 1000.1)), (1, (2, 2))])
@on_a_few
def test_numbers_at_and_beside_each_edge(call, bins, limits):
    edges = np.histogram_bin_edges(np.float32([]), bins, limits)
    x = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), np.float32(["nan", "inf"])])
    assert_as_numpy(call, x, bins, limits)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i2"])
@on_a_few
def test_the_range_is_that_of_the_data(call, dtype):
    x = (rng.standard_normal((40, 70)) * 30).astype(dtype)
    for view in (x.T, x[:, 1:], x[:1, :1], x[:0]):
        assert_as_numpy(call, view, 16)


def test_given_edges(call):
    x = rng.integers(-2, 9, 500).astype(np.float32)
    for edges in ([0, 1, 1, 2.5, 7, 7], np.float32(["-inf", 0, "inf"]), [3, 4], [3]):
        assert_as_numpy(call, x, edges)


@on_a_few
def test_weights_and_density(call):
    x, weights = rng.random((20, 30), np.float32), rng.integers(9, size=(30, 20), dtype=np.int32).T
    assert_as_numpy(call, x, 5, (0, 0.75), weights=weights)
    assert_as_numpy(call, x, [0, 0.125, 1], weights=weights.astype(np.float32))
    for given in (None, weights):
        found, _ = call(ops.histogram, x, 5, density=True, weights=given)
        np.testing.assert_allclose(found, np.histogram(x, 5, density=True, weights=given)[0], rtol=1e-6)


@on_a_few
def test_counts_into_their_input(call):
    x = np.array([2, 2, 0, 3])
    call(ops.bincount, x, out=x)
    assert x.tolist() == [1, 0, 2, 1]


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: ops.bincount([1, -1]), ValueError, "`x` must have no negative"),
        (lambda: ops.bincount([[1]]), ValueError, "`x` must have one axis"),
        (lambda: ops.bincount([1.0]), TypeError, "`x` must hold integers"),
        (lambda: ops.bincount([1], [1, 2]), ValueError, "`weights` has the shape"),
        (lambda: ops.bincount([1], minlength=-1), ValueError, "`minlength`"),
        (lambda: ops.histogram([1], 0), ValueError, "`bins` must be positive"),
        (lambda: ops.histogram([1], "auto"), TypeError, "`bins` must be an integer"),
        (lambda: ops.histogram([1], [2, 1]), ValueError, "`bins` .* increase"),
        (lambda: ops.histogram([1], range=(2, 1)), ValueError, "`range`"),
        (lambda: ops.histogram([1, np.nan]), ValueError, "`x`, must be finite"),
    ],
)
def test_mistakes_name_the_argument(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
