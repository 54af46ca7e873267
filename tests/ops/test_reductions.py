import math
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cubelet as cb
from cubelet import ops, unit
from cubelet.ops.reductions import schedule

NAMES = "sum prod min max mean var std argmin argmax any all".split()
TYPES = [cb.f32, cb.f32, cb.f16, cb.bf16, cb.f64, cb.i32, cb.u8, cb.i64, cb.bool, cb.i16, cb.u32]


def numbers(rng, shape, type):
    if type.is_float:
        return (1 + rng.standard_normal(shape) / 64).astype(type.dtype)
    return rng.integers(-2 * (type.kind == "i"), 2 if type is cb.bool else 100, shape).astype(type.dtype)


def any_layout(rng, type, size):
    """An array of about that size, which may be permuted, stepped, reversed, offset or broadcast."""
    exponents = math.log2(size) * rng.dirichlet([0.7] * rng.integers(1, 5))
    shape = [round(2 ** rng.choice([e, round(e)])) for e in exponents]
    steps = [rng.choice([1] * 12 + [2, -1]) for _ in shape]
    pads = [rng.choice([0] * 6 + [1, 3]) for _ in shape]
    x = numbers(rng, [n * abs(step) + pad for n, step, pad in zip(shape, steps, pads, strict=True)], type)
    x = x[tuple(slice(pad, None) for pad in pads)][tuple(slice(None, None, step) for step in steps)]
    x = np.broadcast_to(x[:1], x.shape) if rng.random() < 0.05 else x
    return x.transpose(rng.permutation(x.ndim)) if rng.random() < 0.3 else x


def check(call, name, x, **options):
    found = call(getattr(ops, name), x, **options)
    with np.errstate(all="ignore"):
        type = getattr(np, name)(np.ones(2, np.float16 if x.dtype == cb.bf16 else x.dtype)).dtype
        type = (
            x.dtype
            if type == np.float16
            else type
            if "f64" in call.target.features or type.name != "float64"
            else np.float32
        )
        expected = getattr(np, name)(x.astype(float) if cb.asarray(x).dtype.is_float else x, **options)
        assert (found.dtype, found.shape) == (type, np.shape(expected))
        if found.dtype.kind in "biu":
            assert_array_equal(found, expected)
        else:
            close = 2.0 ** (1 - cb.asarray(found).dtype.digits) * (1 if found.itemsize == 2 else 32)
            close += 1e-4 * (name in ("prod", "var", "std") and found.itemsize < 8) + 1e-12
            assert_allclose(found.astype(float), np.asarray(expected).astype(type).astype(float), close, 1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_random_layouts_agree_with_numpy(call, seed, monkeypatch):
    if call.is_stand_in:  # so that small arrays take every path
        for name, value in {"ONE_LAUNCH": 64, "LONGEST_CHAIN": 2, "WIDE_ENOUGH": 64}.items():
            monkeypatch.setattr(schedule, name, value)
    rng = np.random.default_rng([seed, call.target.plane_size, len(call.device)])
    for _ in range(3 if call.is_stand_in else 12 if call.device == "cpu" else 40):
        name, type = rng.choice(NAMES), rng.choice(call.having(TYPES))
        x = any_layout(rng, type, 2 ** rng.uniform(2, 14 if call.is_stand_in or name == "prod" else 22))
        axes = tuple(k - x.ndim * rng.integers(2) for k in rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)])
        axis = None if rng.random() < 0.2 else axes[0] if name.startswith("arg") or rng.random() < 0.5 else axes
        check(call, name, x, axis=axis, keepdims=bool(rng.integers(2)))


@pytest.mark.parametrize("shape", [(70001, 3), (3, 5001, 7)], ids=str)
def test_narrow_bands_of_columns(call, shape, monkeypatch):
    monkeypatch.setattr(schedule, "LONGEST_CHAIN", 2)
    x = np.random.default_rng(0).integers(0, 1000, shape).astype(np.int32)
    x[..., -1, 1] = 2000  # among the items that joining lines leaves over
    for name in ("sum", "argmax"):
        check(call, name, x, axis=-2)


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_nans_infinities_and_ties(call, name):
    x = np.zeros((6, 3000), np.float32)
    x[0, [2999, 700]], x[1, [5, 1234]], x[2, [77, 2000]] = np.nan, np.inf, -np.inf
    x[3], x[4], x[1, 2500] = -np.inf, np.inf, np.nan
    check(call, name, x, axis=1)
    check(call, name, x.T.copy(), axis=0)


@pytest.mark.parametrize("length", [9, 33, 64, 300, 16390])
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_last_vector_that_goes_back_counts_nothing_twice(call, length):
    x = np.ones((300, length), np.float32)
    x[np.arange(300), np.arange(-300, 0) % length] = x[::2, -1] = 2
    for name in ("sum", "argmax"):
        check(call, name, x, axis=1)
        check(call, name, x, axis=0)


def test_long_sums_keep_their_digits(call):
    n = 1 << (17 if call.is_stand_in else 24)
    x = np.full(n, 0.1, np.float32)
    for view, axis in ((x, None), (x.reshape(-1, 4), 0), (x.reshape(-1, 256), 0)):
        assert_allclose(call(ops.sum, view, axis), view.sum(axis, float), 1e-6)
    assert call(ops.mean, np.full(n, 1000, np.float16)) == 1000
    far = (1e4 + np.random.default_rng(0).standard_normal(n)).astype(np.float32)
    far[0] = 0
    assert_allclose(call(ops.var, far, ddof=1), far.var(dtype=float, ddof=1), 1e-4)


def test_empty_and_scalar_inputs(call):
    x = np.zeros((0, 3), np.float32)
    assert call(ops.sum, x, 0).tolist() == [0, 0, 0]
    assert call(ops.max, x, 1).shape == (0,)
    assert (call(ops.prod, x), call(ops.all, x), call(ops.any, x)) == (1, True, False)
    assert np.isnan([call(ops.mean, x), call(ops.var, x), call(ops.var, np.float32([3]), ddof=1)]).all()
    assert (call(ops.sum, np.array(2.5, np.float32)), call(ops.argmax, np.array(7, np.int8))) == (2.5, 0)
    assert call(ops.sum, np.float32([[1, 2]]), ()).tolist() == [[1, 2]]


def test_types_of_results():
    x = np.uint8([200, 200, 3])
    assert (ops.sum(x).dtype, ops.sum(x), ops.sum(x, dtype=np.uint8)) == (np.uint64, 403, 147)
    assert ops.sum(np.float32([1.9, 1.9]), dtype=int) == 2
    assert ops.mean(np.int64([1 << 62] * 4)) == 2.0**62
    assert ops.sum(np.float32([1e8, 1, -1e8]), out=np.zeros(())) == 1
    small = np.array([1, -np.inf, 3], cb.f8e5m2.dtype)
    assert (float(ops.min(small)), ops.argmax(small), float(ops.sum(small[::2]))) == (-np.inf, 2, 4)


def test_out_may_overlap(call):
    x = np.arange(3000, dtype=np.float32).reshape(3, 1000) % 7
    expected = x.sum(0)
    call(ops.sum, x, 0, out=x[1, ::-1])
    assert_array_equal(x[1, ::-1], expected)


def compose(f, g):
    return f[0] * g[0] % 1009, (f[1] * g[0] + g[1]) % 1009


@pytest.mark.parametrize(("shape", "axis"), [((9001,), 0), ((700, 5), 0), ((4, 9, 30), (0, 2))], ids=str)
def test_an_operator_that_does_not_commute_gets_its_items_in_order(call, shape, axis):
    a, b = np.random.default_rng(0).integers(1, 1009, (2, *shape), np.int32)
    found = call(ops.reduce, compose, (a, b), axis)
    a, b = (np.moveaxis(each, axis, range(np.size(axis))).reshape(-1, *found[0].shape) for each in (a, b))
    expected = a[0], b[0]
    for step in zip(a[1:], b[1:], strict=True):
        expected = compose(expected, step)
    assert_array_equal(found, expected)


def test_a_users_reduction_with_a_map(call):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((50, 300)).astype(np.float16), rng.standard_normal(300).astype(np.float32)
    dot = call(ops.reduce, operator.add, (x, y), 1, map=operator.mul, identity=0)
    assert_allclose(dot, x.astype(float) @ y, atol=1e-4)
    ends = call(ops.reduce, lambda a, b: (min(a[0], b[0]), a[1] + b[1]), x, map=lambda v: (abs(v), v > 0))
    assert [(each.dtype, each) for each in ends] == [(np.float16, abs(x).min()), (np.int64, (x > 0).sum())]


def test_a_users_function_is_checked_and_watched():
    scale = [2]
    x = np.arange(5)
    for scale[0] in (2, 3):
        assert ops.reduce(max, x, map=lambda v: scale[0] * v) == 4 * scale[0]
    with pytest.raises(ZeroDivisionError, match="12 // v"):
        ops.reduce(max, x, map=lambda v: 12 // v)


@pytest.mark.parametrize("units", [1, 20, 32, 100, 512])
def test_a_users_kernel_reduces_over_its_cube(run, units):
    @cb.kernel
    def body(x, out):
        for k in range(len(x)):
            out[k, unit.pos] = ops.cube_reduce((x[k, unit.pos, 0], x[k, unit.pos, 1]), compose)

    x = np.random.default_rng(0).integers(1, 1009, (2, units, 2))
    run(body[cb.grid(1, units)], x, out := np.zeros_like(x))
    for k in range(2):
        expected = 1, 0
        for step in x[k]:
            expected = compose(expected, step)
        assert (out[k] == expected).all()


X = np.zeros((2, 0), np.float32)
MISTAKES = [
    (np.exceptions.AxisError, "axis 2 is out of bounds", lambda: ops.sum(X, 2)),
    (ValueError, "repeated axis in `axis`", lambda: ops.sum(X, (0, -2))),
    (TypeError, "`axis` must be an integer", lambda: ops.argmax(X, (0, 1))),
    (TypeError, "`axis` must be an integer", lambda: ops.sum(X, 1.0)),
    (ValueError, r"`x` has the shape \(2, 0\), and the maximum", lambda: ops.max(X, 1)),
    (ValueError, "no `identity`", lambda: ops.reduce(max, X)),
    (TypeError, "`identity` must be a number", lambda: ops.reduce(max, X, identity="least")),
    (TypeError, "`ddof` must be a number", lambda: ops.var(X, ddof="1")),
    (ValueError, r"`out` has the shape \(3,\), and the result has \(2,\)", lambda: ops.sum(X, 1, out=np.zeros(3))),
    (TypeError, "`out` has the type i64", lambda: ops.sum(X, 1, out=np.zeros(2, int))),
    (TypeError, "argument `dtype`", lambda: ops.sum(X, dtype=complex)),
    (TypeError, "argument `x`", lambda: ops.sum(np.zeros(2, complex))),
    (TypeError, "`combine` must give what it takes", lambda: ops.reduce(lambda a, b: (a, b), X)),
]


@pytest.mark.parametrize(("kind", "pattern", "mistake"), MISTAKES, ids=[each[1] for each in MISTAKES])
def test_mistakes(kind, pattern, mistake):
    with pytest.raises(kind, match=pattern):
        mistake()


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_more_than_two_to_the_31_items(device, gigabytes):
    torch = pytest.importorskip("torch")
    x = torch.ones(5 * (1 << 29) + 5, dtype=torch.uint8, device=device)
    x[-2] = 9
    assert (ops.sum(x).item(), ops.argmax(x).item()) == (len(x) + 8, len(x) - 2)
    assert ops.argmax(x.view(-1, 5), 0).tolist() == [0, 0, 0, len(x) // 5 - 1, 0]
    assert ops.max(x.view(-1, 5), 1)[-2:].tolist() == [1, 9]
    assert ops.map(operator.add, x, x)[-3:].tolist() == [2, 18, 2]
