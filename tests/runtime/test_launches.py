"""The two forms of launch, and mistakes in them."""

import pickle

import numpy as np
import pytest

import cubelet as cb


@cb.kernel
def count(total):
    cb.atomic.add(total, 0, 1)


@pytest.mark.parametrize(
    ("shape", "runs"),
    [
        (cb.over(np.int32(5)), 5), (cb.over((2, 3)), 6), (cb.over([2, 3]), 6), (cb.over(np.array([2, 3])), 6),
        (cb.over(2, 3, 1, 5, 7), 210), (cb.grid(units=np.uint8(200), cubes=[2, 1, 2]), 800), (cb.over(0), 0),
        (cb.over(4, 0), 0), (cb.grid(0, 32), 0), (cb.grid((3, 0), 32), 0), (cb.grid(0, 0), 0),
    ],
    ids=str,
)  # fmt: skip
def test_the_body_runs_so_many_times(run, shape, runs):
    run(count[shape], total := np.zeros(1, run.counter))
    assert total[0] == runs


def test_an_extent_that_can_change_is_read_each_time():
    n = pytest.importorskip("torch").tensor(3)
    assert [cb.over(n).extents, cb.over(n.add_(1)).extents] == [(3,), (4,)]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: count(x), TypeError, r"write count\[cb.over\(n\)\]"),
        (lambda x: count[4](x), TypeError, r"launch count with \[cb.over"),
        (lambda x: count[[4, 32]](x), TypeError, r"not \[\[4, 32\]\]"),
        (lambda x: count[cb.over(1)](), TypeError, "count.*missing.*'total'"),
        (lambda x: count[cb.over(1)](x, x), TypeError, "count.*positional argument"),
        (lambda x: count[cb.over(0)](x, y=x), TypeError, "count.*unexpected keyword argument 'y'"),
        (lambda x: cb.over(), ValueError, "from 1 to 16 numbers, not 0"),
        (lambda x: cb.over(-1), ValueError, "at least 0, not -1"),
        (lambda x: cb.over(2 / 2), TypeError, "must be integers, not 1.0"),
        (lambda x: cb.over("4"), TypeError, "must be integers"),
        (lambda x: cb.over((2, 3), 4), TypeError, "must be integers"),
        (lambda x: cb.over(2**40, 2**40), ValueError, "limit"),
        (lambda x: cb.grid(1, 0), ValueError, "`units` must be at least 1"),
        (lambda x: cb.grid(1.5, 32), TypeError, "`cubes` must be integers"),
        (lambda x: cb.grid((1, 1, 1, 1), 32), ValueError, "`cubes` must be from 1 to 3 numbers"),
        (lambda x: count[cb.grid(1, (33, 32))](x), ValueError, "1056 units is past the limit of 1024"),
        (lambda x: count[cb.grid((1, 65536), 1)].compile("cuda:sm_90a", x), ValueError, "along y .* limit of 65535"),
        (lambda x: count[cb.over(1)].compile("tpu", x), ValueError, "unknown target 'tpu'"),
        (lambda x: count[cb.over(1)].compile("cuda:sm_50", x), ValueError, "sm_75 or later"),
        (lambda x: cb.kernel(print), TypeError, "decorates a function"),
        (lambda x: cb.kernel(float=cb.f16), ValueError, "must be cb.f32 or cb.f64"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    count[cb.over(1)](total := np.zeros(1))
    with pytest.raises(error, match=message):
        mistake(total)
    assert total[0] == 1


def test_a_compile_error_does_not_show_the_compilers_frames():
    with pytest.raises(cb.CompileError) as caught:
        count[cb.over(1)](0)
    assert len(caught.traceback) <= 4  # this test, any launcher that missed, and two calls that look for a variant


def test_a_kernel_is_named_and_pickled_as_its_function_is():
    assert (count.__name__, count.__module__) == ("count", __name__)
    assert pickle.loads(pickle.dumps(count)) is count
