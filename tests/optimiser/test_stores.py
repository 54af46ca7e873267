"""Stores and atomics to neighbours on a GPU: how they merge and spread, and what a load between them sees."""

import re

import numpy as np
import pytest
from harness import on_each_family
from numpy.testing import assert_array_equal

import cubelet as cb
from cubelet.runtime.cuda import nvrtc
from cubelet.tools import disassembly


def shift_rows(i, x, out, step):
    for k in range(4):
        out[i, k] = 2 * x[i, (k + step) % 4] + 1


@cb.kernel
def shifted(x, out, step: cb.Const[int]):
    shift_rows(cb.index(), x, out, step)


@cb.kernel
def in_place(x, step: cb.Const[int]):
    shift_rows(cb.index(), x, x, step)


@on_each_family
@pytest.mark.parametrize("step", [0, 1, 3])
def test_a_load_sees_the_stores_before_it(step, run):
    expected = np.arange(200, dtype=np.float32).reshape(50, 4)
    twice, once = expected.copy(), expected.copy()
    for i in range(50):
        shift_rows(i, expected, expected, step)
    run(shifted[cb.over(50)], twice, twice, step)
    run(in_place[cb.over(50)], once, step)
    assert_array_equal(twice, expected)
    assert_array_equal(once, expected)


def test_a_row_is_one_load_and_one_store():
    x, out = cb.empty((1024, 4)), cb.empty((1024, 4))
    for kernel, args in (shifted, (x, out, 1)), (in_place, (x, 0)):
        source = kernel[cb.over(1024)].compile("cuda:sm_90a", *args).source
        assert (
            re.findall(r"(?:\*\(cb_pack<float, (\d)>\*\)&)?\b(?:x|out)\[[^:\n]*;", re.sub("//.*", "", source))
            == ["4"] * 2
        )


@cb.kernel
def add_to_words(x, out):
    i, words = cb.index(), cb.vector(cb.u32, 4)
    out[i].view(words)[1] = x[i].view(words)[0] + 1


@on_each_family
@pytest.mark.parametrize("width", [32, 36, 40])
def test_words_of_rows_of_bytes(width, run):
    x, out = np.random.default_rng(0).integers(0, 256, (2, 50, width), np.uint8)
    expected = out.copy()
    expected.view(np.uint32)[:, 4:8] = x.view(np.uint32)[:, :4] + 1
    run(add_to_words[cb.over(50)], x[:, :32], out[:, :32])
    assert_array_equal(out, expected)


def test_words_of_aligned_bytes_are_one_load():
    x, out = cb.empty((99, 64), cb.u8), cb.empty((99, 64), cb.u8)
    assert "*(cb_pack<u32, 4>*)&x[" in add_to_words[cb.over(99)].compile("cuda:sm_90a", x, out).source


@cb.kernel
def add_rows(rows, where, totals):
    i, j = cb.indices()
    cb.atomic.add(totals, (where[i], j), rows[i, j])


@on_each_family
@pytest.mark.parametrize("width", [3, 64, 70, 601])
def test_updates_along_a_row(width, run):
    rows, where = np.arange(9 * width, dtype=np.int32).reshape(9, -1), np.arange(9) % 4
    totals, expected = np.zeros((2, 4, width), np.int32)
    run(add_rows[cb.over(rows.shape)], rows, where, totals)
    np.add.at(expected, where, rows)
    assert_array_equal(totals, expected)


def test_checks_do_not_make_updates_wait_for_an_answer():
    """With a fence anywhere in a kernel, NVIDIA's compiler fetches the old value of every atomic."""
    if not (nvrtc.find() and disassembly.find_nvdisasm()):
        pytest.skip("it needs NVRTC and nvdisasm")
    rows, where, totals = cb.empty((999, 64)), cb.empty(999, cb.i32), cb.empty((999, 64))
    code = disassembly.nvidia(add_rows[cb.over(rows.shape)].compile("cuda:sm_90a", rows, where, totals).binary)
    assert "REDG.E.ADD" in code and "ATOMG.E.ADD" not in code
    assert "MEMBAR" not in code  # for each that reaches the host, the driver keeps 2 KB after the module is unloaded
