"""Maps, copies and transposes, and through them what every operation shares: `out=`, kinds of array, and reuse."""

import array
import math
import operator
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cubelet as cb
from cubelet import ops
from cubelet.ops import channels
from cubelet.ops.host.plan import Plan

rng = np.random.default_rng(0)


def test_a_map_broadcasts_arrays_and_numbers(call):
    x, y = rng.standard_normal((5, 1, 70), np.float32)[::-1], rng.integers(0, 9, (70, 6), np.int16).T
    found = call(ops.map, lambda a, b, c, d: math.tanh(a) * b + c if d else a, x, y, 0.5, True)
    assert found.dtype == np.float32
    assert_allclose(found, np.tanh(x) * y + 0.5, 1e-5, 1e-6)


TYPES = [
    (operator.add, ["i4", "i4"], "i4"),
    (operator.add, ["u1", "i1"], "i2"),
    (operator.add, ["f2", "f4"], "f4"),
    (operator.add, ["?", "?"], "i8"),
    (lambda a: 2 * math.exp(a), ["f2"], "f2"),
    (lambda a: cb.f32(a), ["f2"], "f4"),
    (operator.truediv, ["i4", "i4"], "f8"),
    (operator.lt, ["f4", "i4"], "?"),
    (round, ["f4"], "i8"),
]


@pytest.mark.parametrize(("function", "given", "expected"), TYPES)
def test_the_type_of_a_map_follows_its_inputs(function, given, expected):
    assert ops.map(function, *(np.ones(3, type) for type in given)).dtype == expected


def test_a_map_may_give_a_tuple(call):
    x, out = np.arange(-20, 20, dtype=np.int32), np.zeros(40, np.float32)
    quotients, rests = call(ops.map, divmod, x, 7, out=(None, out))
    assert (quotients.dtype, quotients.tolist(), rests.tolist()) == (np.int32, (x // 7).tolist(), (x % 7).tolist())
    assert_array_equal(out, x % 7)


def test_a_fault_in_a_map_names_the_users_line(call):
    with pytest.raises(ZeroDivisionError, match="7 // a"):
        call(ops.map, lambda a: 7 // a, np.arange(50, dtype=np.int32))


def test_a_map_follows_what_its_function_reads():
    x = np.arange(3, dtype=np.int32)
    for factor in (2, 3, 0.5, 2):
        assert ops.map(lambda v: v * factor, x).tolist() == [0, factor, 2 * factor]  # noqa: B023
    assert [math.copysign(1, ops.map(operator.mul, np.ones(1), zero)[0]) for zero in (0.0, -0.0)] == [1, -1]


@pytest.mark.parametrize(
    ("shape", "axes", "type"),
    [((70, 130), None, "f2"), ((3, 17, 9, 24), (0, 3, 1, 2), "f4"), ((9, 40, 6), (1, 0, -1), "u1"), ((), None, "?")],
    ids=str,
)
def test_transposes(call, shape, axes, type):
    x = rng.integers(0, 200, shape).astype(type)
    found = call(ops.transpose, x, axes)
    assert found.flags.c_contiguous
    assert_array_equal(found, x.transpose(axes), strict=True)


@pytest.mark.parametrize("device", ["cuda", "hip64", "metal32"], indirect=True)
@pytest.mark.parametrize(("shape", "type"), [((2, 1000, 24), np.float16), ((13008, 3), np.uint8)], ids=str)
def test_a_few_channels_go_from_last_to_first(call, shape, type, monkeypatch):
    monkeypatch.setattr(channels, "LARGE", 1)
    x = rng.integers(0, 200, shape).astype(type)
    assert_array_equal(call(ops.copy, x.swapaxes(-1, -2)), x.swapaxes(-1, -2), strict=True)


def test_axes_and_a_windows_sizes_can_be_lists():
    x = rng.integers(0, 9, (1, 2, 3, 4)).astype(np.float32)
    for axes in [2, 0, 3, 1], [3, 0, 2, 1], range(4):
        assert_array_equal(ops.transpose(x, axes), x.transpose(axes))
    assert_array_equal(ops.sum(x, axis=[0, 2]), x.sum((0, 2)))
    found = ops.conv2d(x, np.ones((1, 2, 1, 1), np.float32), stride=[2, 1], padding=[0, 0], dilation=[1, 1])
    assert_array_equal(found, x.sum(1, keepdims=True)[:, :, ::2])


def test_conversions_are_those_of_a_store(call):
    x = np.float32([[1.9, -1.9, 300], [np.nan, -1e9, 1e9]]).T
    assert call(ops.astype, x, np.int8).tolist() == [[1, 0], [-1, -128], [127, 127]]
    assert call(ops.astype, x[2], cb.f8e4m3).astype(float).tolist() == [288, 448]
    assert call(ops.copy, x[:0]).shape == (0, 2)


def test_out_may_overlap_an_input_in_any_way(call):
    x = np.arange(80 * 80, dtype=np.int32).reshape(80, 80)
    cases = [
        (x[:40], x[40:]),
        (x[:40], x[:40]),
        (x[:40], x[1:41]),
        (x[1:41], x[:40]),
        (x.T, x),
        (x[0], x),
        (x[::-1], x),
    ]
    for given, out in cases:
        expected = np.broadcast_to(given + 1, out.shape).copy()
        call(ops.map, lambda a, b: a + 1, given, out, out=out)
        assert_array_equal(out, expected)
    expected = x.T.copy()
    call(ops.transpose, x, out=x)
    assert_array_equal(x, expected)


def test_each_call_gives_a_new_array_of_the_kind_that_it_was_given():
    torch = pytest.importorskip("torch")
    for given, kind in [
        (np.ones(3), np.ndarray),
        (torch.ones(3), torch.Tensor),
        (torch.nn.Parameter(torch.ones(3), requires_grad=False), torch.Tensor),
        (cb.asarray([1.0] * 3), cb.Array),
        ([1.0] * 3, np.ndarray),
        (array.array("f", [1] * 3), cb.Array),
    ]:
        first, second = ops.map(operator.neg, given), ops.map(operator.neg, given)
        assert type(first) is kind
        assert not np.shares_memory(np.asarray(first), np.asarray(second))
        assert np.asarray(first).tolist() == [-1] * 3
    assert ops.copy(np.ones(3, np.float32), out=(out := torch.zeros(3))) is out
    assert out.tolist() == [1] * 3


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_work_goes_on_the_librarys_stream_and_into_its_graphs(device):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    x = torch.ones(1 << 22, device=device)
    assert ops.sum(x).item() == ops.sum(cupy.from_dlpack(x)).item() == 1 << 22
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        x.fill_(2)
        assert ops.sum(x).item() == 2 << 22
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        total = ops.sum(x)
    x.fill_(3)
    graph.replay()
    assert total.item() == 3 << 22


def test_threads_share_a_plan():
    wrong = []

    def work(k):
        x = np.full(5000, k)
        wrong.extend(k for _ in range(200) if ops.sum(x) != 5000 * k)

    threads = [threading.Thread(target=work, args=[k]) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


X = np.zeros((2, 3))
MISTAKES = [
    (ValueError, r"`inputs` do not broadcast together: \(2, 3\), \(2,\)", lambda: ops.map(max, X, X[:, 0])),
    (TypeError, "`function` must come first", lambda: ops.map(X, abs)),
    (TypeError, r"`inputs\[1\]` must be an array or a number", lambda: ops.map(max, X, "1")),
    (ValueError, "`out` is read-only", lambda: ops.copy(X, out=np.broadcast_to(X, X.shape))),
    (ValueError, "`out` must be a tuple with one item for each of the 2", lambda: ops.map(divmod, X, X, out=X)),
    (ValueError, "`axes` must name all 2 axes", lambda: ops.transpose(X, (0,))),
    (np.exceptions.AxisError, "axes: axis 2", lambda: ops.transpose(X, (0, 2))),
    (TypeError, "needs an array.*x=3", lambda: ops.copy(3)),
    (TypeError, "mask", lambda: ops.copy(np.ma.masked_array([1], [True]))),
    (cb.CompileError, "np.sort", lambda: ops.map(lambda v: np.sort(v), X)),
]


@pytest.mark.parametrize(("kind", "pattern", "mistake"), MISTAKES, ids=[each[1] for each in MISTAKES])
def test_mistakes(kind, pattern, mistake):
    with pytest.raises(kind, match=pattern):
        mistake()


@pytest.mark.parametrize("kind", [int, float, np.int32, np.float32, np.float64])
def test_a_new_number_needs_no_new_plan(device, kind, monkeypatch):
    x = cb.asarray([1, 2], cb.f32, device)
    if kind is np.float64 and "f64" not in cb.get_target(device).features:
        pytest.skip("this device has no f64")
    for function in operator.add, operator.mul:
        ops.map(function, x, kind(1))
    monkeypatch.setattr(Plan, "finish", None)
    for k in 2, 3:
        assert ops.map(operator.add, x, kind(k)).numpy().tolist() == [1 + k, 2 + k]
        assert ops.map(operator.mul, x, kind(k)).numpy().tolist() == [k, 2 * k]


def test_a_new_number_keeps_the_checks_and_the_range_that_it_needs():
    x, table = np.array([7, -7]), np.arange(4)
    table.flags.writeable = False

    def divide(value, by):
        return value // by + table[abs(by) % 5]

    for by in 2, 3, -2, 1 << 40, 2:
        assert_array_equal(ops.map(divide, x, by), x // by + table[abs(by) % 5])
    for by, error in (0, ZeroDivisionError), (4, IndexError), (1 << 64, OverflowError):
        ops.map(divide, x, 2)
        with pytest.raises(error):
            ops.map(divide, x, by)


def test_the_librarys_kernels_read_nothing_that_a_call_would_have_to_check(call, monkeypatch):
    conditions = []
    monkeypatch.setattr(Plan, "rely_on", lambda _, condition: conditions.append(condition))
    x = rng.standard_normal((67, 264), np.float32)
    for name in ("sum", "softmax", "cumsum"):
        call(getattr(ops, name), x, axis=0)
    assert conditions
    assert not any(conditions)
