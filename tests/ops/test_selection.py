import numpy as np
import pytest

from cubelet import ops
from cubelet.ops.selection import by_index, by_mask

rng = np.random.default_rng(0)
on_a_few = pytest.mark.parametrize("device", ["cpu", "cuda", "metal64"], indirect=True)


def numbers(*shape, dtype=np.float32):
    return rng.integers(1, 100, shape).astype(dtype)


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def added_at(x, index, values):
    np.add.at(result := x.copy(), index, values)
    return result


@pytest.mark.parametrize("length", [0, 1, 37, 8192, 17001])
def test_compact_keeps_the_order(call, length):
    x = rng.standard_normal(length, np.float32)
    for least in (-9, 0, 2.5, 9):
        assert_same(call(ops.compact, x, x > least), x[x > least])


@on_a_few
def test_compact_of_more_tiles_than_a_round_of_counts(call, monkeypatch):
    monkeypatch.setattr(by_mask, "PLACING_UNITS", 2)
    x = rng.integers(256, size=150_000, dtype=np.uint8)
    assert_same(call(ops.compact, x, x > 250), x[x > 250])


@pytest.mark.parametrize("device", ["cuda", "hip64"], indirect=True)
def test_compact_in_vectors(call, monkeypatch):
    monkeypatch.setattr(by_mask, "MANY_TILES", 1)
    mask = np.zeros((11, 8192), bool)
    for tile, count in zip(mask, (3, 0, 2, 1, 8192, 4000, 2, 4, 8, 5, 6000), strict=True):  # which end at each offset
        tile[rng.permutation(8192)[:count]] = True
    x = numbers(mask.size - 12, dtype=np.int16)
    assert_same(call(ops.compact, x, mask.ravel()[:-12]), x[mask.ravel()[:-12]])


@on_a_few
def test_compact_goes_in_cs_order_whatever_the_strides(call):
    x, mask = numbers(30, 21, dtype=np.int16).T, rng.random((21, 61))[::-1, 1::2] < 0.5
    assert_same(call(ops.compact, x, mask), x[mask])


@on_a_few
def test_a_mask_of_the_first_axes_picks_rows(call):
    x = numbers(9, 7, 5)
    for view, mask in [(x, x[:, 0, 0] > 50), (x.transpose(1, 0, 2), x[..., 0].T > 50), (x[..., :0], x[:, 0, 0] > 50)]:
        assert_same(call(ops.compact, view, mask), view[mask])


@on_a_few
def test_a_mask_with_no_axes(call):
    for x in (numbers(), numbers(3)):
        for mask in (np.array(True), np.array(False)):
            assert_same(call(ops.compact, x, mask), x[mask])


@on_a_few
def test_compact_into_its_input(call):
    x = np.arange(50, dtype=np.float32)
    call(ops.compact, x, x % 2 == 1, out=x[:25])
    assert_same(x[:25], np.arange(1, 50, 2, dtype=np.float32))


@on_a_few
def test_nonzero(call):
    cube = (rng.random((11, 30, 29)) < 0.3).transpose(1, 2, 0)
    for x in (np.float32([0, np.nan, -0.0, 2, -np.inf]), cube, np.zeros((3, 0), bool), np.zeros(7, np.float32)):
        for found, expected in zip(call(ops.nonzero, x), x.nonzero(), strict=True):
            assert_same(found, expected)


@on_a_few
def test_take_along_any_axis(call):
    x, indices = numbers(6, 5, 8), rng.integers(-5, 5, (3, 4))
    cases = [(x, 0), (x, 1), (x, -1), (x, None), (x.T, 1), (x.T, None), (x[:, :, 1:], 0), (x.astype(np.uint8), 1)]
    for view, axis in cases:
        assert_same(call(ops.take, view, indices, axis), view.take(indices, axis))


@on_a_few
def test_take_by_any_kind_of_index(call):
    x = numbers(7, 3)
    for indices in (-2, np.array(3), np.uint64([6, 0]), np.int8([[1, -7], [2, 2]]).T, np.empty((0, 2), int)):
        assert_same(call(ops.take, x, indices, 0), x[indices])


@pytest.mark.parametrize("mode", ["wrap", "clip"])
@on_a_few
def test_take_wraps_or_clips(call, mode):
    x, indices = numbers(7), np.arange(-20, 20)
    assert_same(call(ops.take, x, indices, mode=mode), x.take(indices, mode=mode))


@pytest.mark.parametrize("index", [np.int64(7), np.int64(-8), np.int64(2**32), np.uint64(2**64 - 1)])
@on_a_few
def test_an_index_out_of_bounds(call, index):
    x, indices = numbers(7), np.array([0, index, 1], index.dtype)
    with pytest.raises(IndexError, match=f"`indices` has {index}, .* size 7"):
        call(ops.take, x, indices)
    with pytest.raises(IndexError, match="`indices`"):
        call(ops.scatter_add, x, indices, 1.0)


@on_a_few
def test_take_into_its_input(call):
    x, order = numbers(99), rng.permutation(99)
    expected = x[order]
    call(ops.take, x, order, out=x)
    assert_same(x, expected)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i8", "u1", "?"])
@on_a_few
def test_scatter_add_counts_each_repeat(call, dtype):
    x, indices = (numbers(5, 8) > 80).astype(dtype), rng.integers(-5, 4, 20)
    values = (numbers(20, 8) // 90 * 99).astype(dtype)
    assert_same(call(ops.scatter_add, x, indices, values), added_at(x, indices, values))


def test_scatter_add_broadcasts_along_any_axis(call):
    x, indices = numbers(6, 3, 4).transpose(2, 0, 1), rng.integers(6, size=(2, 5))
    for values in (numbers(4, 2, 5, 3), numbers(5, 1), 2):
        assert_same(call(ops.scatter_add, x, indices, values, 1), added_at(x, (slice(None), indices), values))
    assert_same(call(ops.scatter_add, x.T, indices, 1, None), added_at(x.T.flatten(), indices, 1).reshape(x.T.shape))


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_scatter_add_along_many_short_rows(call):
    x, indices = rng.integers(99, size=(3, 301, 20))[:2, :, ::2], rng.integers(-10, 10, 21)
    values, expected = rng.integers(99, size=(301, 21)), x.copy()
    np.add.at(expected, (..., indices), values)
    np.testing.assert_array_equal(call(ops.scatter_add, x, indices, values, -1), expected)


@pytest.mark.parametrize(("dtype", "axis"), [("f4", 1), ("f2", 2), ("u1", 0), ("?", 1)])
@on_a_few
def test_scatter_add_to_many_lines_follows_chains(call, dtype, axis, as_hopper, monkeypatch):
    monkeypatch.setattr(by_index, "_MANY_LINES", 1)
    monkeypatch.setattr(by_index, "_PAST_THE_CACHE", 1)
    x, indices = (numbers(5, 7, 8) > 80).astype(dtype), rng.integers(-5, 4, 20)
    values = (numbers(*x.take(indices, axis).shape) // 90).astype(dtype)
    expected = added_at(x, (*[slice(None)] * axis, indices), values)
    assert_same(call(ops.scatter_add, x, indices, values, axis), expected)
    with pytest.raises(IndexError, match="has 8"):
        call(ops.scatter_add, x, np.r_[indices[1:], 8], values, axis)


def test_scatter_add_of_single_halves_leaves_their_neighbours(call):
    x, indices = np.float16([-0.0, 1, np.inf, 2, 3, -0.0, 4]), np.array([1, 3, 4, 6, 6, 1])
    for view in (x, np.concatenate([x[:1], x])[1:]):
        assert call(ops.scatter_add, view, indices, 0.5).tobytes() == added_at(x, indices, 0.5).tobytes()


@on_a_few
def test_scatter_add_in_place_reads_the_values_first(call):
    x, indices = numbers(30), rng.integers(30, size=30)
    for values in (numbers(30), x):
        expected = added_at(x, indices, values.copy())
        call(ops.scatter_add, x, indices, values, out=x)
        assert_same(x, expected)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda x: ops.compact(x, x.T > 0), IndexError, "`mask` has the shape"),
        (lambda x: ops.compact(x, x > 0, out=x[0]), ValueError, "`out` has the shape"),
        (lambda x: ops.nonzero(x[0, 0, ...]), ValueError, "`x` has no axes"),
        (lambda x: ops.take(x, x), TypeError, "`indices` must hold integers"),
        (lambda x: ops.take(x, 0.5), TypeError, "`indices`"),
        (lambda x: ops.take(x, 2, 0), IndexError, "`indices` has 2"),
        (lambda x: ops.take(x, [0], 2), np.exceptions.AxisError, "axis 2"),
        (lambda x: ops.take(x[:0], [0], 0), IndexError, "empty axis"),
        (lambda x: ops.take(x, [0], mode="edge"), ValueError, "`mode`"),
        (lambda x: ops.scatter_add(x, [0], x), ValueError, "`values` has the shape"),
        (lambda x: ops.scatter_add(x.astype(int), [0], 0.5), TypeError, "`values` has the type"),
    ],
)
def test_mistakes_name_the_argument(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(numbers(2, 3))
