"""Indexing, slices, views and row stores, beside NumPy's."""

import itertools

import numpy as np
import pytest
from language.oracle import Examples, by_name

import cubelet as cb

example = Examples()


def read_only(values):
    array = np.array(values)
    array.flags.writeable = False
    return array


WEIGHTS = read_only([[1, 2, 3], [-4, 5, 6]])


@example
def indices(t, out, n):
    out[:6] = t[n, 1], t[n][2], t[-1, -2], t[-1][n], t[(n, n)], t.T[n, 0]


@example
def attributes(t, out, n):
    out[:8] = len(t), t.shape[-1], t.ndim, t.size, len(t[n]), t[1:].shape[0], t[None, ..., n].shape[1], t.itemsize


@example
def loops_over_tensors(t, out, n):
    for i, row in enumerate(t):
        for v in reversed(row[n:]):
            out[i] = out[i] * 2 + v
    out[5] = sum(a * b for a, b in zip(t[0], t[:, 1], strict=False))
    out[6:9] = max(t[n]), t[1, 1] in t[n], sum(w * v for w, v in zip((1, 2, 3), t[n], strict=False))


@example
def rows_unpack(t, out, n):
    a, b, c, d, e = t[n]
    (p, q), (r, s) = t[:2, n : n + 2]
    out[:3] = a - e, b * c * d, p * s - q * r


@example
def row_stores(t, out, n):
    t[0] = (n, 2, 3.9, True, t[0, 0])
    t[1, 1:] = n
    t[2:, :2] = [[1, 2], [3, n]]
    t[2:, 3:] = (7, 8)
    out[5:7], out[7:] = (np.uint32(1), 2) if n else (n, 3), range(3)
    out[:5] = t[n]


@example
def overlapping_copies(t, out, n):
    t[0, 1:] = t[0, :-1]
    t[1, :-1] = t[1, 1:]
    t[1:] = t[:-1]
    t[0, ::-1][1:] = t[0, ::-1][:-1]


@example
def views_join(t, out, n):
    source, target = t[0], t[1, ::-1]
    for _ in range(n + 1):
        for j in range(len(source)):
            target[j] += source[j] * j
        source, target = target, source
    rest = t[3]
    while len(rest) > n:
        rest = rest[1:]
        out[len(rest)] = sum(rest)


@example
def a_tensor_chosen_at_run_time(t, out, n):
    (t[0] if n > 1 else out)[n] = 99
    for k in range(n):
        (out, t[1], t[:, 2])[k % 3][1] += 5


@example
def a_captured_array(t, out, n):
    out[:4] = WEIGHTS[n % 2, n], WEIGHTS[-1, 0], sum(WEIGHTS[n % 2]), WEIGHTS.T[n, 1] * WEIGHTS.shape[1]
    out[9] = (WEIGHTS[0] * WEIGHTS[1, ::-1])[n]
    out[4:7] = WEIGHTS[1]
    out[7:9] = WEIGHTS.sum(), (np.arange(5) ** 2)[n]


@pytest.mark.parametrize("function", example, ids=by_name)
def test_agrees_with_numpy(run, function):
    kernel = cb.kernel(function)
    for n, layout in ((0, np.array), (2, np.array), (1, np.asfortranarray)):
        mine, numpys = ([layout(np.arange(20).reshape(4, 5) ** 2 % 17), np.zeros(10, int)] for _ in range(2))
        run(kernel[cb.over(1)], *mine, n)
        function(*numpys, n)
        np.testing.assert_equal(mine, numpys)


def test_slices_with_run_time_bounds(run):
    def summary(x, a, b, step):
        views = x[a:b:step], x[a::step], x[:b:step], x[-2:b:step], x[a:-9:step], x[-9:-1:step], x[a:][:b]
        return [len(view) * 10_000 + sum((k + 1) * v for k, v in enumerate(view)) for view in views]

    @cb.kernel
    def summaries(x, cases, out):
        i = cb.index()
        a, b, step = cases[i]
        out[i] = summary(x, a, b, step)

    x, cases = np.arange(7) + 1, np.array(list(itertools.product((0, 2, 6, 7, 50), (0, 3, 7, 50), (1, 3, -1, -2))))
    run(summaries[cb.over(len(cases))], x, cases, out := np.zeros((len(cases), 7), int))
    assert out.tolist() == [summary(x, *case) for case in cases]


def test_strides_count_elements_and_view_reinterprets(run):
    @cb.kernel
    def look(t, out):
        out[:5] = *t.strides, t.view(cb.u8).shape[1], t.view(np.uint8)[1, 3], t.view(cb.i64)[1, 1]
        t.view(cb.f32)[0, 0] = 1.0

    t = np.arange(24, dtype=np.int32).reshape(3, 8)[:, :4] << 0
    expected = [4, 1, 16, t.view("u1")[1, 3], t.view("i8")[1, 1]]
    run(look[cb.over(1)], t, out := np.zeros(5, int))
    assert out.tolist() == expected
    assert t.view("f4")[0, 0] == 1


def test_a_tensor_with_no_axes_is_a_number(run):
    @cb.kernel
    def count(n, out):
        for i in range(n):
            out[i] = max(n, 1) * i if n else 0
        n[()] = out[n - 1]

    run(count[cb.over(1)], n := np.array(3), out := np.zeros(4, int))
    assert (n, out.tolist()) == (6, [0, 3, 6, 0])


def test_local_memory_declared_in_loops(run):
    @cb.kernel
    def reverse_twice(t):
        for row in t:
            scratch = cb.local(3, t.dtype)
            scratch[:] = row
            row[::-1] = scratch
        for column in t.T:
            scratch = cb.local(2, t.dtype)
            scratch[:] = column
            column[::-1] = scratch

    run(reverse_twice[cb.over(1)], t := np.arange(6).reshape(2, 3))
    assert t.tolist() == [[5, 4, 3], [2, 1, 0]]


MINUS_ONE = -1


@pytest.mark.parametrize(
    ("access", "words"),
    [
        (lambda t, i: t[i - 1, 0], r"index -1 is out of range for axis 0 of t, with shape \(2, 3\)"),
        (lambda t, i: t[0, i + 3], "index 3 is out of range for axis 1"),
        (lambda t, i: t[0, -4], "index -4"),
        (lambda t, i: t[0, MINUS_ONE], "index -1"),
        (lambda t, i: t[0, i - 1 :][0], "slice bound -1"),
        (lambda t, i: t[0, :2][i + 2], "index 2"),
        (lambda t, i: t[0, cb.u64(i - 1)], "out of range"),
        (lambda t, i: WEIGHTS[i + 2, 0], "index 2"),
        (lambda t, i: t[0, :2], "cannot store 2 values"),
        (lambda t, i: (1, 2, 3, 4), "cannot store 4 values"),
    ],
)
def test_an_index_out_of_range_is_a_fault(run, access, words):
    @cb.kernel
    def fetch(t):
        t[1] = access(t, cb.index())

    with pytest.raises(IndexError, match=words):
        run(fetch[cb.over(1)], np.zeros((2, 3), run.float))


def shifts(a, b):
    a[1:, :-1] = b[:-1, 1:]
    a[:-1, 1:] = b[1:, :-1]
    a[:, 1:] = b[1, :-1]
    a[0, :2] = b[0, 2:4][::-1]


@pytest.mark.parametrize("layout", [np.asarray, np.transpose, np.flipud], ids=by_name)
def test_a_copy_between_views_that_overlap_reads_before_it_writes(run, layout):
    @cb.kernel
    def within(a):
        shifts(a, a)

    expected, one, twice = (layout(np.arange(20).reshape(4, 5)) for _ in range(3))
    shifts(expected, expected)
    between = cb.kernel(shifts)[cb.over(1)]
    run(within[cb.over(1)], one)
    run(between, twice, twice)
    np.testing.assert_equal([one, twice], [expected, expected])


def test_a_copy_that_no_order_would_get_right_is_a_fault(run):
    @cb.kernel
    def reverse(x, out):
        out[:] = x[::-1]

    run(reverse[cb.over(1)], x := np.arange(4), out := np.zeros(4, int))
    assert out.tolist() == [3, 2, 1, 0]
    with pytest.raises(ValueError, match="this part of out overlaps its source in x, and has other strides"):
        run(reverse[cb.over(1)], x, x)
