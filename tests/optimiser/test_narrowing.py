"""Integers that are computed in 32 bits, and then used in 64."""

import numpy as np
import pytest
from harness import on_each_family
from numpy.testing import assert_array_equal

import cubelet as cb
from cubelet.runtime.cuda import nvrtc
from cubelet.tools import disassembly

CHOICES = {"min": min, "max": max, "conditional": lambda n, m: n if n < m else m}
on_each_choice = pytest.mark.parametrize("choose", CHOICES.values(), ids=CHOICES)


@cb.kernel
def add_up(out, choose, n, m):
    total = 2
    for _ in range(cb.index()):
        total += choose(n, m)
    out[cb.index()] = total


@on_each_family
@on_each_choice
def test_a_choice_between_two_arguments_keeps_its_high_half(choose, run):
    out = np.empty(40, np.int64)
    for n, m in (8, -(1 << 30)), (70_000, 900_000):
        run(add_up[cb.over(40)], out, choose, n, m)
        assert_array_equal(out, 2 + np.arange(40) * choose(n, m))


@on_each_choice
def test_nvidias_assembler_does_not_take_it_for_16_bits(choose):
    if not (nvrtc.find() and disassembly.find_nvdisasm()):
        pytest.skip("it needs NVRTC and nvdisasm")
    variant = add_up[cb.over(40)].compile("cuda:sm_90a", cb.empty(40, cb.i64), choose, 8, 9)
    assert "PRMT" not in disassembly.nvidia(variant.binary)
