"""Indices that go through their loops in step on a GPU, and loops that are unrolled although they store."""

import itertools
import re

import numpy as np
import pytest
from harness import on_each_family
from numpy.testing import assert_array_equal

import cubelet as cb
from cubelet.lower.gpu import blocks

rng = np.random.default_rng(0)


@pytest.fixture
def small_launches_count(monkeypatch):
    monkeypatch.setattr(blocks, "_FEWEST_UNITS", 4)


def whole(*shape):
    return rng.integers(-4, 5, shape).astype(np.float32)


def add_product(a, b, out):
    i, j = cb.indices()
    for k in range(a.shape[1]):
        out[i, j] += a[i, k] * b[k, j]


@on_each_family
@pytest.mark.parametrize(("m", "n", "k"), [(16, 64, 8), (19, 47, 13), (9, 516, 5), (8, 32, 0)])
@pytest.mark.parametrize("order", "CF")
def test_each_element_of_a_product_is_added_once(m, n, k, order, run, small_launches_count):
    a, b, out = whole(m, k), whole(k, n).copy(order), whole(m, n)
    expected = out + a @ b
    run(cb.kernel(add_product)[cb.over(m, n)], a, b, out)
    assert_array_equal(out, expected)


def blur(x, weights, out):
    i, j = cb.indices()
    total, radius = 0.0, len(weights) // 2
    for a in range(-radius, radius + 1):
        for b in range(-radius, radius + 1):
            if 0 <= i + a < x.shape[0]:
                total += weights[a + radius, b + radius] * x[i + a, min(max(j + b, 0), x.shape[1] - 1)]
    out[i, j] = total


@on_each_family
@pytest.mark.parametrize("shape", [(9, 70), (8, 2100)])
def test_a_window_of_any_size_heeds_the_edges(shape, run, small_launches_count):
    x, out, kernel = whole(*shape), np.empty(shape, np.float32), cb.kernel(blur)
    for radius in (2, 0, 5):
        weights = whole(2 * radius + 1, 2 * radius + 1)
        padded = np.pad(np.pad(x, ((0, 0), (radius, radius)), "edge"), ((radius, radius), (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, weights.shape)
        run(kernel[cb.over(shape)], x, weights, out)
        assert_array_equal(out, (windows * weights).sum((2, 3)))


@cb.kernel
def nested_totals(x, totals, counts):
    i = cb.index()
    for row in x:
        totals[i] += 1
        if row[0] > i:
            for item in row:
                counts[i] += item > 0


@on_each_family
def test_updates_are_held_through_branches_and_inner_loops(run):
    x, totals, counts = whole(9, 7), np.zeros(4, np.float32), np.zeros(4, np.int32)
    run(nested_totals[cb.over(4)], x, totals, counts)
    assert_array_equal(totals, len(x))
    assert_array_equal(counts, [(x[x[:, 0] > i] > 0).sum() for i in range(4)])


def use_once(places, table, weights, out):
    i = cb.index()
    for weight in weights:
        if places[i] >= 0:
            out[i] += weight * table[places[i]]
            places[i] = -1 if weight else places[i]
    if out[i] > 0:
        out[i] = table[places[i] + 1]
        places[i] = 1000


@on_each_family
def test_an_index_past_the_end_does_not_see_what_its_neighbour_wrote(run, small_launches_count):
    places, table, out = np.arange(45) % 3, np.float32([7, -1, 2]), np.zeros(45, np.float32)
    run(cb.kernel(use_once)[cb.over(45)], places, table, np.float32([0, 2, 3]), out)
    assert_array_equal(out, [7, -2, 7] * 15)


def use_once_in_a_short_row(places, table, weights, out):
    (i, j), total = cb.indices(), 0.0
    for weight in weights:
        total += weight
    if j == 1:
        total *= table[places[i]]
        places[i] = 1000
    out[i, j] = total


@on_each_family
def test_nor_does_it_where_a_short_axis_decides(run, small_launches_count):
    places, table, out = np.arange(45) % 3, np.float32([7, -1, 2]), np.zeros((45, 2), np.float32)
    run(cb.kernel(use_once_in_a_short_row)[cb.over(45, 2)], places, table, np.float32([2, 3]), out)
    assert_array_equal(out, [[5, 35], [5, -5], [5, 10]] * 15)


@cb.kernel
def shift_and_scale(x, out, by):
    i = cb.index()
    for k in range(x.shape[1] - by):
        out[i, k + by] = x[i, k] + 1
    for k in range(out.shape[1]):
        out[i, k] *= 2


@on_each_family
@pytest.mark.parametrize("in_place", [False, True])
def test_an_unrolled_loop_sees_its_own_stores(in_place, run):
    x = whole(5, 76)
    out = x if in_place else x.copy()
    expected = x.copy()
    for k in range(75):
        expected[:, k + 1] = (expected if in_place else x)[:, k] + 1
    run(shift_and_scale[cb.over(5)], x, out, 1)
    assert_array_equal(out, 2 * expected)


@cb.kernel
def weigh_segments(starts, x, out):
    i, total = cb.index(), 0.0
    for k in range(starts[i], starts[i + 1]):
        total += x[k] * k
    out[i] = total


@cb.kernel
def weigh_rows(x, out):
    i, total = cb.index(), 0.0
    for k in range(x.shape[1]):
        total += x[i, k] * k
    out[i] = total


@on_each_family
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_walk_starts_and_ends_anywhere(dtype, run):
    starts, x, out = rng.integers(0, 30, 201), whole(200, 171).astype(dtype), np.empty(200, np.float32)
    run(weigh_segments[cb.over(200)], starts, x[0], out)
    assert_array_equal(out, [x[0, a:b] @ np.arange(a, b) for a, b in itertools.pairwise(starts)])
    for length in (171, 1, 0):
        run(weigh_rows[cb.over(200)], x[:, :length], out)
        assert_array_equal(out, x[:, :length] @ np.arange(length))


def test_a_walk_has_wide_loads_wherever_it_starts():
    starts, x, out = cb.empty(100, cb.i32), cb.empty((99, 171)), cb.empty(99)
    for kernel, args in (weigh_segments, (starts, x[0], out)), (weigh_rows, (x, out)):
        assert "cb_pack<float, 4> x_run" in kernel[cb.over(99)].compile("cuda:sm_90a", *args).source


def test_a_large_product_has_a_tile_of_sums_and_a_small_one_has_small_cubes():
    def source(n):
        x, y, out = (cb.empty((n, n)) for _ in range(3))
        return cb.kernel(add_product)[cb.over(n, n)].compile("cuda:sm_90a", x, y, out).source

    def most_sums(text):
        return max(loop.count("\n") for loop in re.findall(r"(?m)(?:^ *float \w+ = .*\n)+", text))

    assert most_sums(source(2048)) == 16
    assert most_sums(source(64)) == 1 and "__launch_bounds__(32" in source(64)


@cb.kernel
def search(x, edges, out):
    i, low, high = cb.index(), 0, len(edges) - 1
    while low <= high:
        half = (low + high) // 2
        low, high = (half + 1, high) if edges[half] < x[i] else (low, half - 1)
    out[i] = low


@on_each_family
@pytest.mark.parametrize("count", [0, 1, 2, 9])
def test_a_binary_search_reaches_both_ends(count, run):
    x, edges, out = np.arange(-2, 12, dtype=np.float32), np.arange(count, dtype=np.float32), np.empty(14, np.int32)
    run(search[cb.over(14)], x, edges, out)
    assert_array_equal(out, edges.searchsorted(x))


def test_a_binary_search_is_in_32_bits():
    source = search[cb.over(99)].compile("cuda:sm_90a", cb.empty(99), cb.empty(9), cb.empty(99, cb.i32)).source
    assert "int low = " in source and "int high = " in source
