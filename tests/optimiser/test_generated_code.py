"""That plain kernels become the code that makes them fast. These need no device."""

import re

import numpy as np
import pytest

import cubelet as cb
from cubelet import absolute, cube, unit

GPU = "cuda:sm_90a"
SQUARE = cb.over(1024, 1024)


def array(*shape, dtype=cb.f32):
    return cb.empty(shape, dtype)


@cb.kernel
def add(x, y, out):
    i = cb.index()
    out[i] = x[i] + y[i]


@cb.kernel
def blur(x, out):
    i, j = cb.indices()
    out[i, j] = sum(x[i, cb.clamp(j + d, 0, x.shape[1] - 1)] for d in (-1, 0, 1))


@cb.kernel
def inner_stencil(x, out):
    i, j = cb.indices()
    out[i + 1, j + 1] = x[i, j + 1] + x[i + 2, j + 1]


@cb.kernel
def transpose(x, out):
    i, j = cb.indices()
    out[i, j] = x[j, i]


@cb.kernel
def flat(x, out, width):
    i = cb.index()
    out[i] = x[i // width * width + i % width]


@cb.kernel
def matmul(a, b, out):
    i, j = cb.indices()
    for k in range(a.shape[1]):
        out[i, j] += a[i, k] * b[k, j]


@cb.kernel
def gather(x, where, out):
    i = cb.index()
    out[i] = x[where[i]]


@pytest.mark.parametrize("target", ["cpu", GPU])
@pytest.mark.parametrize("kernel", [blur, transpose])
def test_checks_that_the_launch_decides_are_gone(kernel, target):
    assert "check" not in kernel[SQUARE].compile(target, array(1024, 1024), array(1024, 1024)).ir


def test_a_check_on_data_stays():
    assert "check IndexError" in gather[cb.over(8)].compile(GPU, array(9), array(8, dtype=cb.i32), array(8)).ir


@pytest.mark.parametrize(("dtype", "pack"), [(cb.f32, "float, 4"), (cb.f16, "u32, 4"), (cb.f64, "double, 2")])
def test_accesses_are_16_bytes(dtype, pack):
    source = add[cb.over(1000)].compile(GPU, *(array(1000, dtype=dtype) for _ in range(3))).source
    assert source.count(f"*(cb_pack<{pack}>*)") == 3


@pytest.mark.parametrize(("kernel", "loads", "stores"), [(blur, 1, 1), (inner_stencil, 2, 1), (transpose, 4, 4)])
def test_borders_and_transposes_keep_wide_accesses(kernel, loads, stores):
    source = kernel[cb.over(1000, 1000)].compile(GPU, array(1024, 1024), array(1024, 1024)).source
    assert (source.count("4>*)&x["), source.count("4>*)&out[")) == (loads, stores)


def test_a_row_that_each_index_writes_is_one_store():
    @cb.kernel
    def interleave(x, out):
        i = cb.index()
        out[i, :4] = [x[k, i] for k in range(4)]

    source = interleave[cb.over(4096)].compile("cuda:sm_90a", array(4, 4096), array(4096, 12)).source
    assert source.count("*(cb_pack<float, 4>*)&out[") == source.count("&out[") == 5


def test_a_misaligned_array_is_not_read_in_packs():
    x = np.asarray(array(1001))[1:]
    assert "cb_pack" not in add[cb.over(1000)].compile(GPU, x, x, x).source


def test_indices_narrow_and_divide_by_multiplying():
    ir = flat[cb.over(1000)].compile(GPU, array(2000), array(1000), 7).ir
    assert not re.search(r"i64 = (add|mul)|div|rem", ir)


def test_an_updated_element_stays_in_a_register():
    ir = matmul[cb.over(64, 64)].compile(GPU, *(array(64, 64) for _ in range(3))).ir
    assert ir.count("store out(") == 1
    assert ir.index("store out(") > ir.rindex("load a(")


def test_a_sum_reaches_memory_once_for_each_cube():
    @cb.kernel
    def total(x, out):
        cb.atomic.add(out, 0, x[cb.index()])

    ir = total[cb.over(1 << 20)].compile(GPU, array(1 << 20), array(1)).ir
    assert ir.count("atomic") == 1
    assert ir.index("atomic") > ir.rindex("sync")


def test_short_cubes_share_their_barriers_in_a_large_launch():
    @cb.kernel
    def mirror(x, out):
        tile = cb.shared(cube.size, x.dtype)
        tile[unit.pos] = x[absolute.pos]
        cube.sync()
        out[absolute.pos] = tile[cube.size - 1 - unit.pos]

    small, large = (mirror[cb.grid(n, 256)].compile(GPU, array(256 * n), array(256 * n)).ir for n in (8, 1 << 15))
    assert small.count("load x") == 1
    assert large[: large.index("sync")].count("load x") == 4


def test_an_index_from_another_lane_is_checked_again():
    @cb.kernel
    def swap(where, out):
        k = where[unit.pos]
        out[k] = 1
        out[cb.plane.shuffle_xor(k, 1)] = 2  # that lane may have stopped at its fault

    assert swap[cb.grid(1, 32)].compile(GPU, array(32, dtype=cb.i64), array(64)).ir.count("check") == 2


def test_too_many_parameters_are_refused():
    @cb.kernel
    def total(numbers, out):
        out[cb.index()] = sum(numbers)

    with pytest.raises(cb.CompileError, match="the limit is 3000"):
        total[cb.over(1)].compile(GPU, (1.0,) * 3001, array(1))


def test_a_cpu_plane_is_a_vector():
    source = add[cb.over(1000)].compile("cpu", *(array(1000) for _ in range(3))).source
    assert re.search(r"fadd contract <\d+ x float>", source)
    assert "gather" not in source


def test_a_cpu_tests_only_the_end_of_a_row_at_its_last_vector():
    assert "below" not in add[cb.over(1000)].compile("cpu", *(array(1000) for _ in range(3))).ir


def test_a_short_scalar_body_is_unrolled_in_a_large_launch():
    def loads(n):
        x, where, out = np.arange(9, dtype="f4"), np.arange(n, dtype="i4") % 9, np.zeros(n, "f4")
        gather[cb.over(n)](x, where, out)
        assert np.array_equal(out, where)
        return gather[cb.over(n)].compile("cpu", x, where, out).ir.count("load x")

    assert (loads(1003), loads(300_003)) == (1, 5)


def test_pooling_has_whole_vectors_and_leaves_its_small_output_in_the_cache():
    @cb.kernel
    def pool(x, out):
        i, j = cb.indices()
        out[i, j] = x[2 * i, 2 * j] + x[2 * i, 2 * j + 1] + x[2 * i + 1, 2 * j] + x[2 * i + 1, 2 * j + 1]

    small, large = (pool[cb.over(n, n)].compile("cpu", array(2 * n, 2 * n), array(n, n)) for n in (64, 4096))
    assert (small.ir.count("store out"), large.ir.count("store out")) == (1, 2)
    assert "nontemporal" not in large.source


@pytest.mark.parametrize("block", [8, 16, 24])
def test_a_short_loop_gets_vectors_that_it_can_fill(block):
    @cb.kernel
    def least(x, out):
        first, found = cube.pos * block, x[0]
        for k in range(first, min(first + block, len(x))):
            found = min(found, x[k])
        out[cube.pos] = found

    x, out = np.random.default_rng(0).permutation(np.arange(10 * block - 3, dtype="i4")), np.zeros(10, "i4")
    least[cb.grid(10, 1)](x, out)
    assert list(out) == [min(x[0], *x[k : k + block]) for k in range(0, len(x), block)]
    assert f"load <{min(block, 16)} x i32>" in least[cb.grid(10, 1)].compile("cpu", x, out).source


def test_a_cpu_prefetches_even_past_the_end():
    @cb.kernel
    def double(x, ahead):
        cb.prefetch(x[absolute.pos + ahead :])
        x[absolute.pos] *= 2

    double[cb.grid(2, 40)](x := np.arange(80), 1 << 40)
    assert list(x) == list(range(0, 160, 2))
    assert "llvm.prefetch" in double[cb.grid(2, 40)].compile("cpu", x, 1).source


@pytest.mark.parametrize("launch", [cb.over(1003), cb.grid(201, 5)], ids=str)
@pytest.mark.parametrize("entries", [256, 255])
def test_a_whole_table_of_bytes_is_looked_up_in_registers(launch, entries):
    @cb.kernel
    def look_up(table, x, out):
        if (i := cb.index() if launch.rank else absolute.pos) < len(x):
            out[i] = table[x[i]]

    rng, out = np.random.default_rng(0), np.zeros(1003, "i1")
    table, x = rng.integers(-128, 128, entries, "i1"), rng.integers(0, entries, 1003, "u1")
    look_up[launch](table, x, out)
    assert np.array_equal(out, table[x])
    in_registers = entries == 256 and "avx512vbmi" in cb.get_target("cpu").features
    assert ("vpermi2var" in look_up[launch].compile("cpu", table, x, out).source) == in_registers
