"""The CPU's own kernels for products and attention, at sizes that leave a part of every block."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import cubelet as cb
from cubelet import ops
from cubelet.ops.products import panels


def whole(*shape, type=np.float32):
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(type)


SIZES = [(1100, 300, 290), (133, 270, 19), (3, 4500, 300), (4200, 301, 2), (9, 9001, 11), (1001, 3, 5)]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_odd_sizes(rows, depth, columns, order):
    a, b = np.asarray(whole(rows, depth), order=order), np.asarray(whole(depth, columns), order=order)
    assert np.array_equal(ops.matmul(a, b), a @ b)


@pytest.mark.parametrize("registers", [(64, 24, 2), (16, 24, 4)], ids=["avx512", "neon"])
def test_other_chips_tiles(registers, monkeypatch):
    monkeypatch.setattr(panels, "_REGISTERS", dict.fromkeys(cb.get_target("cpu").features, registers))
    a, b = whole(2, 61 + registers[0], 270), whole(2, 95, 270).swapaxes(1, 2)
    assert np.array_equal(ops.matmul(a, b), a @ b)
    assert np.array_equal(ops.matmul(a[:, :1], b), a[:, :1] @ b)


def test_sums_of_bytes_are_exact_past_what_f32_holds():
    a = np.full((9, 1001), 255, np.uint8)
    assert np.all(ops.matmul(a, a.T) == 255 * 255 * 1001)


def test_a_reduction_never_holds_the_whole_product():
    a, b = whole(3001, 20), whole(20, 2500)
    assert np.array_equal(ops.matmul(a, b, reduce="argmin"), (a @ b).argmin(1))
    tracemalloc.start()
    ops.matmul(a, b, reduce="argmin")
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert most < 3001 * 2500 // 10


def test_the_threads_do_not_change_the_bits():
    program = """if True:
        import numpy as np, cubelet as cb, zlib
        x = np.random.default_rng(0).standard_normal((150, 5000), np.float32)
        print(zlib.crc32(cb.ops.matmul(x, x.T)), zlib.crc32(cb.ops.matmul(x[:20], x[:20].T)))"""
    command = [sys.executable, "-c", program]
    assert len({subprocess.check_output(command, env=os.environ | {"CUBELET_THREADS": n}) for n in "15"}) == 1


@pytest.mark.parametrize("queries", [3, 301])
def test_attention_over_many_blocks(queries):
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((1, 2, *size), np.float32) for size in [(queries, 37), (555, 37), (555, 21)])
    weights = np.exp(q.astype(float) @ k.swapaxes(2, 3) / np.sqrt(37)) * np.tri(queries, 555, 555 - queries)
    assert np.allclose(ops.attention(q, k, v, "end"), weights @ v / weights.sum(3, keepdims=True), 0, 1e-6)
