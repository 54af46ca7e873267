import itertools
import operator

import numpy as np
import pytest

import cubelet as cb
from cubelet import ops
from cubelet.ops.scans import look_back, serial, tiles

rng = np.random.default_rng(0)
on_a_few = pytest.mark.parametrize("device", ["cpu", "cuda", "metal64"], indirect=True)


@pytest.fixture
def small_tiles(monkeypatch):
    """So that small arrays reach the upper levels of the board. The CPU runs them too."""
    for name, value in {"SMALL_TILE": (128, 16), "FEW_TILES": 0}.items():
        monkeypatch.setattr(tiles, name, value)
    monkeypatch.setattr(ops.scans, "suits_serial", lambda *_: False)


def numbers(*shape, dtype=np.float32):
    return rng.integers(-9, 10, shape).astype(dtype)


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def compose(f, g):
    """Of two maps `x -> a * x + b`, which depends on their order."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def composed(a, b, axis):
    a, b = np.moveaxis(a, axis, 0), np.moveaxis(b, axis, 0)
    steps = itertools.accumulate(zip(a[:, None], b[:, None], strict=True), compose)
    return tuple(np.moveaxis(np.concatenate(part), 0, axis) for part in zip(*steps, strict=True))


ROWS = [(1,), (3,), (255,), (9001,), (301, 1), (300, 3), (40, 50), (9, 257), (3, 2900)]
COLUMNS = [((1500, 7), 0), ((3, 70, 8), 1), ((50, 5, 6), 1), ((300, 21), 0)]


def test_tiles_keep_the_order_within_and_between_segments(call, small_tiles):
    for shape, axis in [*((shape, -1) for shape in ROWS), *COLUMNS]:
        a, b = rng.integers(2**32, size=(2, *shape), dtype=np.uint32) | 1
        for found, expected in zip(call(ops.scan, compose, (a, b), axis), composed(a, b, axis), strict=True):
            assert_same(found, expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
@on_a_few
def test_tiles_of_each_width(call, small_tiles, dtype):
    for shape, axis in [((20003,), 0), ((333, 40), 0)]:
        x = numbers(*shape, dtype=dtype)
        assert_same(call(ops.cumsum, x, axis, dtype), x.cumsum(axis, dtype))


@on_a_few
def test_launches_by_level_give_the_bits_of_the_single_pass(call, small_tiles, monkeypatch):
    x = rng.standard_normal(40001, np.float32)
    single = call(ops.cumsum, x, 0)
    monkeypatch.setattr(look_back, "can_wait", lambda _: False)
    assert_same(call(ops.cumsum, x, axis=0), single)  # the keyword makes it a new plan
    assert np.allclose(single, x.cumsum(dtype=np.float64), rtol=0, atol=1e-3)


@on_a_few
def test_any_axis_and_strides(call):
    x = numbers(5, 6, 40)
    for view, axis in [(x, 0), (x, -1), (x.T, 1), (x.T, None), (x[:, ::-2], 1), (x[..., 1:], 2), (x[1, 1, ::3], 0)]:
        assert_same(call(ops.cumsum, view, axis), view.cumsum(axis))
    assert_same(call(ops.cumsum, x.reshape(5, -1)[:, ::3], 0), x.reshape(5, -1)[:, ::3].cumsum(0))
    assert_same(call(ops.cumsum, wide := np.broadcast_to(x[0, 0], (3, 40)), 0), wide.cumsum(0))


@on_a_few
def test_wide_rows_one_after_another(call, monkeypatch):
    monkeypatch.setattr(serial, "MANY_COLUMNS", 64)
    a, b = rng.integers(2**32, size=(2, 2, 19, serial.CPU_STRIP + 4), dtype=np.uint32) | 1
    for found, expected in zip(call(ops.scan, compose, (a, b), 1), composed(a, b, 1), strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0)])
@on_a_few
def test_no_axes_and_no_elements(call, shape):
    for axis in (None, 0, -1):
        assert_same(call(ops.cumsum, x := np.ones(shape, np.float32), axis), x.cumsum(axis))


@pytest.mark.parametrize(("given", "dtype"), [("?", None), ("u1", None), ("i4", "i1"), ("f4", "i4"), ("i2", "?")])
@on_a_few
def test_numpys_result_types(call, given, dtype):
    x = (rng.random(70) * 99).astype(given)
    assert_same(call(ops.cumsum, x, dtype=dtype), x.cumsum(dtype=dtype))


@on_a_few
def test_products(call):
    x = rng.choice(np.int32([-3, -1, 1, 5]), (3, 99))
    assert_same(call(ops.cumprod, x, 1), x.cumprod(1))


@on_a_few
def test_nan_and_infinity_stay_in_their_row_from_their_place_on(call):
    x = numbers(4, 50)
    x[0, 7], x[1, 49], x[2, 3], x[2, 30] = np.nan, np.inf, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        assert_same(call(ops.cumsum, x, 1), x.cumsum(1))
    assert_same(call(ops.scan, max, x, 1), np.maximum.accumulate(x, 1))


@on_a_few
def test_halves_are_summed_in_f32(call):
    x = np.ones(5000, cb.bf16.dtype)
    assert_same(call(ops.cumsum, x), np.arange(1, 5001).astype(x.dtype))


@pytest.mark.parametrize("shape", [(50, 700, 1), (9000, 3, 1), (3, 1100, 5)], ids=str)
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_segments_start_anywhere_in_a_block(call, shape):
    x = rng.integers(-2, 3, shape).astype(np.float16)
    for each in (x, x.astype(np.int64)):
        np.testing.assert_array_equal(call(ops.cumsum, each, 1), np.cumsum(each, 1), strict=True)


@on_a_few
def test_long_sums_keep_their_digits_and_their_bits(call):
    if call.is_stand_in:
        pytest.skip("it is too long for a stand-in")
    for shape, axis in [((1 << 23,), 0), ((1 << 19, 12), 0), ((3, 1 << 21), 1)]:
        x = (0.1 + rng.random(shape) * 1e-3).astype(np.float32)
        found = call(ops.cumsum, x, axis)
        assert np.abs(found / x.cumsum(axis, np.float64) - 1).max() < 2e-6
        assert_same(call(ops.cumsum, x, axis), found)
    np.testing.assert_allclose(call(ops.scan, lambda a, b: a + b, x, axis), found, rtol=4e-6)


def test_more_elements_than_32_bits_count(call, gigabytes):
    if call.is_stand_in or call.device == "cpu":
        pytest.skip("it is too long for anything but a GPU")
    length = (1 << 32) + 77
    ones = ops.map(lambda _: 1, cb.empty(length, cb.u8, call.device), dtype=cb.u8)
    places = np.array([0, 2**31 + 4, length - 1])

    def look(x):
        return ops.take(x, cb.asarray(places, device=call.device)).numpy()

    sums = ops.cumsum(ones, dtype=cb.u8)
    assert_same(look(sums), (places + 1).astype(np.uint8))
    assert_same(look(ops.compact(sums, ones)), look(sums))
    assert ops.bincount(ones).numpy().tolist() == [0, length]
    ops.scatter_add(ones, cb.asarray(places, device=call.device), 255, out=ones)
    assert_same(ops.nonzero(ops.map(operator.not_, ones))[0].numpy(), places)


@on_a_few
def test_a_function_meets_only_the_data(call, small_tiles):
    def greater(a, b):
        assert min(a, b) > 0
        return max(a, b)

    x = rng.integers(1, 9999, 5001, dtype=np.int32)
    assert_same(call(ops.scan, greater, x), np.maximum.accumulate(x))
    x[1000] = 0
    with pytest.raises(AssertionError):  # and the tiles that wait for that one do not hang
        call(ops.scan, greater, x)


@on_a_few
def test_a_tuple_broadcasts_and_has_a_type_for_each_part(call):
    def best(a, b):
        return b if b[0] > a[0] else a

    x = rng.standard_normal((3, 45), np.float32)
    values, places = call(ops.scan, best, (x, np.arange(45, dtype=np.int16)), -1)
    assert_same(values, np.maximum.accumulate(x, 1))
    assert places.dtype == np.int16
    assert_same(np.take_along_axis(x, places, 1), values)


@on_a_few
def test_out_may_be_the_input_or_overlap_it(call):
    x = numbers(301, dtype=np.int32)
    expected = x.cumsum(dtype=np.int32)
    call(ops.cumsum, x, out=x)
    assert_same(x, expected)
    call(ops.cumsum, x[:-1], out=x[1:])
    assert_same(x[1:], expected[:-1].cumsum(dtype=np.int32))


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda x: ops.cumsum(x, 2), np.exceptions.AxisError, "axis 2"),
        (lambda x: ops.cumsum(x, (0, 1)), TypeError, "`axis`"),
        (lambda x: ops.cumprod(x, dtype="complex64"), TypeError, "`dtype`"),
        (lambda x: ops.cumsum(x, out=x), ValueError, "`out` has the shape"),
        (lambda x: ops.cumsum(x, 0, out=x.astype(int)), TypeError, "`out` has the type"),
        (lambda x: ops.scan(x, max), TypeError, "`x` must be an array"),
        (lambda x: ops.scan(lambda a, b: a[0], (x, x)), TypeError, "`combine` must give"),
        (lambda x: ops.scan(compose, (x, x.T)), ValueError, "`x` do not broadcast"),
    ],
)
def test_mistakes_name_the_argument(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(numbers(2, 3))
