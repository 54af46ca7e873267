"""Tensor maps and `group_mma`, which have the same meaning on every target."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import cubelet as cb
from cubelet import cluster, cube, plane, unit


def numbers(shape, type, seed=0):
    return np.random.default_rng(seed).integers(1, 100, shape).astype(type.dtype)


def copy_out(tile, out):
    for k in range(unit.pos, tile.size, cube.size):
        out[k // tile.shape[1], k % tile.shape[1]] = tile[k // tile.shape[1], k % tile.shape[1]]


BOXES = [(cb.f16, (16, 128), True), (cb.u8, (8, 96), True), (cb.f32, (24, 16), True), (cb.f32, (5, 20), False)]


@pytest.mark.parametrize(("type", "shape", "swizzle"), [*BOXES, (cb.u8, (320, 32), True)], ids=str)
def test_boxes_load_with_zeros_outside_and_store_only_what_is_inside(run, type, shape, swizzle):
    @cb.kernel
    def kernel(x, seen, out, row, column):
        tile, barrier = cb.shared(shape, type, swizzle=swizzle), cb.barrier(1)
        if unit.pos == 0:
            barrier.arrive(expect=tile.size * tile.itemsize)
            cb.tensor_map(x).load(tile, (1, row, column), barrier)
        barrier.wait_parity(0)
        copy_out(tile, seen)
        cube.sync()
        tile[0, unit.pos % 4] = 101
        cube.sync()
        if unit.pos == 0:
            cb.tensor_map(out).store(tile, (2, 16))

    x, seen, out = numbers((2, 12, 48), type), np.ones(shape, type.dtype), np.ones((8, 48), type.dtype)
    run(kernel[cb.grid(1, 64)], x[:, :, :43], seen, out[:7, :32], -3, 32)
    expected = np.pad(x[1, :, :43], ((3, 400), (0, 400)))[: shape[0], 32 : 32 + shape[1]]
    assert np.array_equal(seen, expected)
    expected[0, :4], stored = 101, np.ones_like(out)
    stored[2:7, 16:32] = expected[:5, :16]
    assert np.array_equal(out, stored)


def test_a_long_row_is_copied_in_parts(run):
    @cb.kernel
    def kernel(x, out):
        tile, barrier = cb.shared(640, cb.f32), cb.barrier(1)
        if unit.pos == 0:
            barrier.expect(4 * 640)
            cb.tensor_map(x).load(tile, 640 * cube.pos, barrier, once=True)
            barrier.wait(barrier.arrive())
            cb.tensor_map(out).store(tile, 640 * cube.pos)
            cb.wait_stores(landed=True)

    run(kernel[cb.grid(2, 32)], x := numbers(1000, cb.f32), out := np.zeros(1000, np.float32))
    assert np.array_equal(out, x)


def test_each_cube_loads_its_share_for_the_whole_cluster(run):
    @cb.kernel
    def kernel(x, out):
        tile, barrier = cb.shared((2, 8, 64), cb.f16, swizzle=True), cb.barrier(1)
        if unit.pos == 0:
            barrier.arrive(expect=2 * tile.size)
            cb.tensor_map(x).load(tile[cluster.rank], (8 * cube.pos, 0), barrier, ranks=0b11)
        barrier.wait_parity(0)
        for half in range(2):
            copy_out(tile[half], out[cube.pos, 8 * half :])

    run(kernel[cb.grid(4, 32, cluster=2)], x := numbers((32, 64), cb.f16), out := np.zeros((4, 16, 64), np.float16))
    assert np.array_equal(out, x.reshape(2, 16, 64).repeat(2, 0))


@pytest.mark.parametrize(("stride", "padding", "dilation"), [((1, 1), (1, 1), (1, 1)), ((2, 3), (0, 2), (2, 1))])
def test_im2col_gives_a_row_for_each_place_of_the_window(run, stride, padding, dilation):
    @cb.kernel
    def kernel(x, out):
        tile, barrier = cb.shared((32, 16), cb.f16, swizzle=True), cb.barrier(1)
        if unit.pos == 0:
            barrier.arrive(expect=2 * tile.size)
            pixels = cb.im2col_map(x, (3, 2), stride, padding, dilation)
            pixels.load(tile, (32 * cube.x, 16), barrier, tap=(cube.y, cube.z))
        barrier.wait_parity(0)
        copy_out(tile, out[cube.y, cube.z, 32 * cube.x :])

    x = numbers((3, 7, 6, 24), cb.f16)
    padded = np.pad(x, ((0, 0), *((p, p) for p in padding), (0, 8)))
    windows = sliding_window_view(padded, (2 * dilation[0] + 1, dilation[1] + 1), (1, 2))
    rows = windows[:, :: stride[0], :: stride[1], 16:, :: dilation[0], :: dilation[1]].reshape(-1, 16, 3, 2)
    cubes = -(-len(rows) // 32)
    run(kernel[cb.grid((cubes, 3, 2), 32)], x, out := np.ones((3, 2, 32 * cubes, 16), np.float16))
    assert np.array_equal(out[:, :, : len(rows)], rows.transpose(2, 3, 0, 1))
    assert not out[:, :, len(rows) :].any()


def test_an_im2col_store_steps_through_the_pictures(run):
    @cb.kernel
    def kernel(x, out):
        tile = cb.shared((16, 8), cb.f16)
        tile[unit.pos // 8, unit.pos % 8] = x[unit.pos // 8, unit.pos % 8]
        cube.sync()
        if unit.pos == 0:
            cb.im2col_map(out, 1, stride=2).store(tile, (1, 8))

    run(kernel[cb.grid(1, 128)], x := numbers((16, 8), cb.f16), out := np.zeros((2, 4, 5, 16), np.float16))
    expected = np.zeros_like(out)
    expected[:, ::2, ::2, 8:] = np.vstack([np.zeros(8), x[:11]]).reshape(2, 2, 3, 8)
    assert np.array_equal(out, expected)


@cb.kernel
def load_at(x, column):
    tile, barrier = cb.shared((8, 8), x.dtype), cb.barrier(1)
    if unit.pos == 0:
        barrier.arrive(expect=64 * x.itemsize)
        cb.tensor_map(x).load(tile, (0, column), barrier)
    barrier.wait_parity(0)


@pytest.mark.parametrize(
    ("x", "column", "message"),
    [
        (np.zeros((8, 9), np.float32), 0, "strides must be multiples of 16"),
        (np.zeros((8, 8), np.float32).T, 0, "must be contiguous"),
        (np.zeros((8, 8), np.float32)[:, 1:], 0, "address must be"),
        (np.zeros((8, 8), np.float32), 3, "must start at a multiple of 4, not at 3"),
    ],
)
def test_what_the_copy_engine_cannot_do_is_an_error(run, x, column, message):
    with pytest.raises(ValueError, match=message):
        run(load_at[cb.grid(1, 32)], x, column)


def filled(x, shape, turned):
    tile = cb.shared(shape[::-1] if turned else shape, x.dtype if x.itemsize < 4 else cb.tf32, swizzle=True)
    view = tile.T if turned else tile
    for k in range(unit.pos, tile.size, cube.size):
        view[k // shape[1], k % shape[1]] = x[k // shape[1], k % shape[1]]
    return view


PRODUCTS = [(cb.bf16, 128, 24, False, True), (cb.f16, 32, 128, True, False), (cb.f16, 48, 96, None, False)]
PRODUCTS += [(cb.f8e4m3, 64, 16, False, True), (cb.i8, 32, 48, None, True), (cb.tf32, 8, 8, False, True)]


@pytest.mark.parametrize(("type", "depth", "columns", "turns_a", "turns_b"), PRODUCTS, ids=str)
def test_groups_multiply_tiles_of_any_order_and_fragments(run, type, depth, columns, turns_a, turns_b):
    if run.lanes != 32 or (run.target.family == "metal" and depth * type.size > 64):
        pytest.skip("this needs planes of 32, and more shared memory than Metal has")

    @cb.kernel
    def kernel(a, b, out):
        right, group = filled(b, (depth, columns), turns_b), plane.pos // 4
        if turns_a is None:
            left = cb.mma(type, shape=(16, 8, 32 // type.size)).a.tiled(16, depth).load(a[16 * plane.pos :])
        else:
            left = filled(a, (128, depth), turns_a)[64 * group :]
        cube.sync()
        total = cb.group_mma(left, right)
        total = cb.group_wait(cb.group_mma(left, right, total))
        total.store(out[16 * plane.pos :])

    a, b = (
        np.random.default_rng(0).integers(-3, 4, shape).astype(type.dtype) for shape in [(128, depth), (depth, columns)]
    )
    run(kernel[cb.grid(1, 256)], a, b, out := np.zeros((128, columns), np.float32))
    assert np.array_equal(out, 2 * a.astype(float) @ b.astype(float))


def test_groups_trade_registers(run):
    @cb.kernel
    def kernel(out):
        if plane.pos * plane.size < 128:
            cb.set_registers(40)
        else:
            cb.set_registers(232)
            out[unit.pos] = 1

    run(kernel[cb.grid(1, 384)], out := np.zeros(384, np.int32))
    assert out.sum() == 256
    if run.device == "cpu":
        source = kernel[cb.grid(1, 384)].compile("cuda:sm_90a", out).source
        assert "setmaxnreg.dec" in source
        assert "setmaxnreg.inc" in source


@pytest.mark.parametrize(("counts", "message"), [((232,), "no group gives up"), ((40, 96), "only once")])
def test_registers_that_could_never_come_are_refused(counts, message):
    @cb.kernel
    def kernel():
        for count in counts:
            cb.set_registers(count)

    with pytest.raises(cb.CompileError, match=message):
        kernel[cb.grid(1, 384)]()


@pytest.mark.parametrize(("first", "count"), [(37, 1), (32, 32), (0, 128)], ids=["unit", "plane", "group"])
def test_a_fault_among_groups_ends_the_launch(run, first, count):
    if run.lanes != 32:
        pytest.skip("this needs planes of 32")

    @cb.kernel
    def kernel(x, steps):
        tile, total = filled(x, (64, 16), False), cb.mma(cb.f16, shape=(16, 8, 16)).c(0)
        cube.sync()
        for step in range(steps):
            total = cb.group_mma(tile, tile[:8].T, total)
            assert not (step == 1 and first <= unit.pos < first + count)
            cb.group_wait(pending=1)
        cb.group_wait(total).store(x[16 * plane.pos :])

    with pytest.raises(AssertionError):
        run(kernel[cb.grid(1, 128)], np.ones((64, 16), np.float16), 5)
    if run.device == "cpu":
        assert "cb_fault(" not in kernel[cb.grid(1, 128)].compile("cuda:sm_90a", np.ones((64, 16), "f2"), 5).source
