"""On the CPU, a thread gathers its scattered updates in a table that lasts for all its ranges of cubes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from cubelet import Const, absolute

rng = np.random.default_rng(0)
MANY = 300_001  # several ranges, even on one thread


@cb.kernel
def push(where, values, sums, count, position: Const):
    if (i := position()) < len(where):
        cb.atomic.add(sums, where[i], values[i])
        cb.atomic.add(count, 0, 1)


@pytest.mark.parametrize(("bins", "dtype"), [(256, "i4"), (20_000, "f4"), (70_000, "i8")])
@pytest.mark.parametrize("launch", [cb.over(MANY), cb.grid(MANY // 4 + 1, 4)], ids=str)
def test_each_update_arrives_once(launch, bins, dtype):
    where, values = rng.integers(0, bins, MANY), rng.integers(0, 100, MANY).astype(dtype)
    sums, count = np.ones(bins, dtype), np.zeros(1, "i4")
    arguments = where, values, sums, count, cb.index if launch.rank else lambda: absolute.pos
    push[launch](*arguments)
    assert_array_equal(sums, 1 + np.bincount(where, values, bins))
    assert count[0] == MANY
    assert "claim" in push[launch].compile("cpu", *arguments).ir


def test_a_fault_in_a_later_range_is_raised():
    where, ones = rng.integers(0, 20_000, MANY), np.ones(MANY, "f4")
    where[-5] = 20_000
    with pytest.raises(IndexError, match="index 20000"):
        push[cb.over(MANY)](where, ones, np.zeros(20_000, "f4"), np.zeros(1, "i4"), cb.index)


@pytest.mark.parametrize(("indices", "bins"), [(1000, 20_000), (1 << 26, 1 << 21)])
def test_no_copy_is_kept_for_few_updates_or_of_a_huge_array(indices, bins):
    arrays = cb.empty(8, cb.i64), cb.empty(8, cb.f32), cb.empty(bins, cb.f32), cb.empty(1, cb.i32)
    assert "claim" not in push[cb.over(indices)].compile("cpu", *arrays, cb.index).ir
