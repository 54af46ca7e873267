"""A launch that is repeated natively must notice every change that its launcher would."""

import gc
import threading
import types
import weakref

import numpy as np
import pytest
from harness import family_of, need
from numpy.testing import assert_array_equal

import cubelet as cb
from cubelet import Const
from cubelet.jit import launcher

BIAS = 0


def scale(x, out, factor, shift=0, power: Const[int] = 1):
    i = cb.index()
    out[i] = x[i] ** power * factor + shift + BIAS


@pytest.fixture(params=["numpy", "torch", "torch-cuda", "cupy-cuda"])
def make(request, monkeypatch):
    """Makes an array of each kind that has a native path."""
    monkeypatch.setattr(launcher, "CALLS_FOR_A_MEMO", 3)
    if request.param == "numpy":
        return np.array
    if request.param.endswith("cuda"):
        need("cuda")
    if request.param == "cupy-cuda":
        return pytest.importorskip("cupy").array
    torch = pytest.importorskip("torch")
    return lambda data: torch.tensor(data, device="cpu" if request.param == "torch" else "cuda")


def host(array):
    return cb.asarray(array).numpy()


def warmed(launch, *args, native=True):
    for _ in range(4):
        launch(*args)
    assert isinstance(launch.__call__, types.BuiltinFunctionType) == native
    return launch


def test_new_addresses_and_numbers_need_no_python(make):
    data = np.arange(100, dtype="f4")
    launch = warmed(cb.kernel(scale)[cb.over(100)], make(data), make(data), 2.0, 1)
    launch.launcher = None
    for factor, shift in [(3.0, 0), (-0.5, 1 << 20), (1e300, 7)]:
        x, out = make(data + 1), make(data)
        for k in range(2):  # NumPy aligns to 16 bytes, so every address is like the first
            launch(x, out, factor, *[shift] * k)
            with np.errstate(over="ignore"):
                assert_array_equal(host(out), (data + 1) * np.float32(factor) + shift * k)


def test_any_other_change_goes_back_to_the_launcher(make, monkeypatch):
    data = np.arange(256, dtype="f4")
    x, out = make(data), make(data)
    launch = warmed(cb.kernel(scale)[cb.over(100)], x[:100], out, 2.0, 1)
    for args, expected in [
        ((x[:200:2], out, 2.0, 1), 2 * data[::2] + 1),
        ((x[1:101], out, 2.0, 1), 2 * data[1:] + 1),
        ((make(data[:100].astype("i4")), out, 2.0, 1), 2 * data + 1),
        ((x[:100], out, 2, 1), 2 * data + 1),
        ((x[:100], out, 2.0, -(1 << 40)), 2 * data - np.float32(1 << 40)),
        ((x[:100], out, 2.0, 1, 2), 2 * data**2 + 1),
        ((x[:100], out, 2.0, 1), 2 * data + 1),
    ]:
        launch(*args)
        assert_array_equal(host(out)[:100], expected[:100])
    launch(x[:100], out, 2.0, shift=5)
    assert host(out)[1] == 7
    monkeypatch.setitem(globals(), "BIAS", 10)
    launch(x[:100], out, 2.0, 1)
    assert host(out)[1] == 13
    for error, args in [
        (IndexError, (x[:99], out, 2.0, 1)),
        (cb.CompileError, (x[:100].reshape(100, 1), out, 2.0, 1)),
        (OverflowError, (x[:100], out, 2.0, 1 << 64)),
        (TypeError, (x[:100], out)),
        (TypeError, (x[:100], out, 2.0, 1, 1, 1)),
    ]:
        with pytest.raises(error):
            launch(*args)
            cb.sync()


@pytest.mark.parametrize("earlier", [1, 4])
@pytest.mark.parametrize("index", [..., (..., None)])
def test_a_negated_view_is_never_taken_for_a_plain_one(monkeypatch, earlier, index):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(launcher, "CALLS_FOR_A_MEMO", 3)

    @cb.kernel
    def copy(x, out):
        out[cb.indices()] = x[cb.indices()]

    numbers, out = torch.full([4], 1j), torch.zeros(4)[index]
    launch = copy[cb.over(out.shape)]
    for _ in range(earlier):
        launch(numbers.imag[index], out)
        cb.ops.copy(numbers.imag[index])
    assert isinstance(launch.__call__, types.BuiltinFunctionType) == (earlier > 3)
    for call in lambda x: launch(x, out), cb.ops.copy:
        with pytest.raises(TypeError, match="no pending negation"):
            call(numbers.conj().imag[index])


def test_cubelets_own_arrays(device, monkeypatch):
    monkeypatch.setattr(launcher, "CALLS_FOR_A_MEMO", 3)
    data = np.arange(8, dtype="f4")
    out = cb.zeros(8, device=device)
    native = family_of(device) != "metal"  # whose launches go through PyObjC
    launch = warmed(cb.kernel(scale)[cb.over(8)], cb.asarray(data, device=device), out, 2.0, native=native)
    for x in (data + 1, data.astype("i4"), data.astype("u4")):
        launch(cb.asarray(x, device=device), out, 2.0)
        assert_array_equal(out.numpy(), 2 * x)
    with pytest.raises(IndexError):
        launch(cb.zeros(7, device=device), out, 2.0)
        cb.sync()
    if device != "cpu":
        with pytest.raises(ValueError, match="one device"):
            launch(cb.asarray(data), out, 2.0)


def test_an_array_that_has_become_read_only(monkeypatch):
    monkeypatch.setattr(launcher, "CALLS_FOR_A_MEMO", 3)
    x, out = np.ones((2, 8), "f4")
    launch = warmed(cb.kernel(scale)[cb.over(8)], x, out, 2.0)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        launch(x, out, 2.0)


def test_an_integer_that_removed_a_check(make):
    @cb.kernel
    def copy(x, out, start):
        i = cb.index()
        out[i] = x[i + start]

    x, out = make(np.arange(12.0)), make(np.zeros(8))
    launch = warmed(copy[cb.over(8)], x, out, 4)
    with pytest.raises(IndexError):
        launch(x, out, 5)
        cb.sync()


def test_a_compile_time_argument_that_changes_in_place(make):
    @cb.kernel
    def fill(out, weights: Const):
        out[cb.index()] = weights[0]

    out, weights = make(np.zeros(4)), [1, 2]
    launch = fill[cb.over(4)]
    launch(out, [1, 2])
    warmed(launch, out, weights)
    weights[0] = 5
    launch(out, weights)
    assert_array_equal(host(out), 5)


def test_arrays_that_have_come_to_overlap(make):
    @cb.kernel
    def double(x, out, n):
        i = cb.index()
        for _ in range(n):
            out[i] += x[i]

    x, out = make(np.ones(8)), make(np.ones(8))
    warmed(double[cb.over(8)], x, out, 3)(x, x, 3)
    assert_array_equal(host(x), 8)


def test_a_fault_is_raised_and_nothing_is_kept(make):
    @cb.kernel
    def gather(where, out):
        out[where[cb.index()]] = 1

    where, out = make(np.arange(4)), make(np.zeros(4))
    launch = warmed(gather[cb.over(4)], where, out)
    with pytest.raises(IndexError, match="index 9 "):
        launch(make(np.array([0, 9, 1, 2])), out)
        cb.sync()
    launch(where, out)
    assert_array_equal(host(out), 1)
    watched = weakref.ref(out)
    del out
    gc.collect()
    assert watched() is None


def test_threads_share_a_memo(make):
    @cb.kernel
    def bump(x, by):
        x[cb.index()] += by

    launch, arrays = warmed(bump[cb.over(5000)], make(np.zeros(5000)), 1.0), [make(np.zeros(5000)) for _ in range(4)]
    threads = [threading.Thread(target=lambda k=k: [launch(arrays[k], float(k)) for _ in range(500)]) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for k, array in enumerate(arrays):
        assert_array_equal(host(array), 500 * k)
