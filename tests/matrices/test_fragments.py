"""Fragments and the matrix instructions, against NumPy."""

import itertools

import numpy as np
import pytest

import cubelet as cb
from cubelet import plane

TARGETS = ["cpu", "cuda:sm_75", "cuda:sm_80", "cuda:sm_89", "cuda:sm_90a", "cuda:sm_120a"]
TARGETS += ["hip:gfx908", "hip:gfx90a", "hip:gfx942", "hip:gfx1100", "hip:gfx1201", "metal"]


def small_numbers(shape, type, seed=0):
    """Every type has them, and their products and sums are exact."""
    return np.random.default_rng(seed).integers(0 if type.kind == "u" else -3, 4, shape).astype(type.dtype)


def one_plane(run):
    return cb.grid(1, run.lanes)


@pytest.mark.parametrize("name", TARGETS)
def test_the_lanes_of_every_layout_cover_its_matrix_evenly(name):
    target = cb.get_target(name)
    assert target.matrices
    for mma in target.matrices:
        for layout in (mma.a, mma.b, mma.c, *mma.scales):
            counts = np.zeros(layout.shape, int)
            for lane in range(target.plane_size):
                np.add.at(counts, tuple(zip(*layout.cells(lane), strict=True)), 1)
            assert counts.min() == counts.max() > 0
            assert layout is not mma.c or counts.max() == 1


@cb.kernel
def multiply(mma, a, b, c, out):
    m, n, k = mma.shape
    left, right = mma.a.tiled(2 * m, 2 * k).load(a), mma.b.tiled(2 * k, n).load(b)
    mma(left, right, mma.c.tiled(2 * m, n).load(c)).store(out)


def operands(mma):
    m, n, k = mma.shape
    shapes, types = [(2 * m, 2 * k), (2 * k, n), (2 * m, n)], [mma.a.dtype, mma.b.dtype, mma.c.dtype]
    return [small_numbers(*each, seed) for seed, each in enumerate(zip(shapes, types, strict=True))]


def test_every_instruction_of_the_device_multiplies(run):
    found = [mma for mma in run.target.matrices if not mma.scales]
    if run.device == "cpu":  # which has one portable form for all
        found = {mma.shape: mma for mma in found}.values()
    if not found:
        pytest.skip(f"{run.target} has no matrix instructions")
    for mma in found:
        a, b, c = operands(mma)
        run(multiply[one_plane(run)], mma, a, b, c, out := np.zeros_like(c))
        assert np.array_equal(out, a.astype(float) @ b.astype(float) + c), mma


@pytest.mark.parametrize("name", ["cuda:sm_75", "cuda:sm_80", "cuda:sm_120a"])
def test_other_chips_instructions_compile(name):
    found = [mma for mma in cb.get_target(name).matrices if not mma.scales]
    for mma in {(mma.shape, mma.a.dtype): mma for mma in found}.values():
        a, b, c = operands(mma)
        variant = multiply[cb.grid(1, 32)].compile(name, mma, a, b, c, c)
        assert mma.name in variant.source
        assert variant.binary


@cb.kernel
def tiled_product(type, a, b, out):
    mma = cb.mma(type)
    total, row, column = mma.c.tiled(16, 16)(0), 16 * cb.cube.y, 16 * cb.cube.x
    for k in range(0, len(b), 32):
        left, right = mma.a.tiled(16, 32).load(a[row:, k:], fill=0), mma.b.tiled(32, 16).load(b[k:, column:], fill=0)
        total = mma(left, right, total)
    total.store(out[row:, column:], clip=True)


@pytest.mark.parametrize("type", [cb.f16, cb.bf16, cb.tf32, cb.f32, cb.i8, cb.f8e4m3, cb.i32], ids=str)
def test_any_type_multiplies_at_any_size_on_any_target(run, type):
    a, b = small_numbers((21, 45), type), small_numbers((19, 45), type, 1).T
    out = np.full((22, 20), 7, np.float32)
    run(tiled_product[cb.grid((2, 2), run.lanes)], type, a, b, out[:21, :19])
    assert np.array_equal(out[:21, :19], a.astype(float) @ b.astype(float))
    assert np.all(out[21] == 7)
    assert np.all(out[:, 19] == 7)


@cb.kernel
def scaled_product(scale, depth: cb.Const[int], a, b, a_scales, b_scales, out):
    mma = cb.mma(a.dtype, b.dtype, scale=scale, shape=(16, 8, depth))
    scales = mma.scales[0].load(a_scales), mma.scales[1].load(b_scales)
    mma(mma.a.load(a), mma.b.load(b), scales=scales).store(out)


SCALED = [(cb.f8e4m3, cb.f8e5m2, cb.f8e8m0, 32), (cb.f6e2m3, cb.f4e2m1, cb.f8e8m0, 32)]
SCALED += [(cb.f4e2m1, cb.f4e2m1, cb.f8e8m0, 64), (cb.f4e2m1, cb.f4e2m1, cb.f8e4m3, 64)]


@pytest.mark.parametrize(("left", "right", "scale", "depth"), SCALED, ids=str)
def test_block_scaled_products(run, left, right, scale, depth):
    block, rng = 32 if scale is cb.f8e8m0 else 16, np.random.default_rng(0)
    a, b = small_numbers((16, depth), left), small_numbers((depth, 8), right, 1)
    scales = [2.0 ** rng.integers(-2, 3, shape) for shape in [(16, depth // block), (depth // block, 8)]]
    args = scale, depth, a, b, *(each.astype(scale.dtype) for each in scales), (out := np.zeros((16, 8), np.float32))
    run(scaled_product[one_plane(run)], *args)
    assert np.array_equal(
        out, (a.astype(float) * scales[0].repeat(block, 1)) @ (b.astype(float) * scales[1].repeat(block, 0))
    )
    if run.device == "cpu":
        variant = scaled_product[cb.grid(1, 32)].compile("cuda:sm_120a", *args)
        assert "block_scale" in variant.source
        assert variant.binary


def test_items_are_where_the_layout_says_and_work_as_numbers(run):
    @cb.kernel
    def kernel(x, bias, cells, out):
        layout = cb.mma(cb.f16).c.tiled(16, 32)
        tile = layout.load(x)
        for (row, column), value in zip(layout.cells(plane.lane), tile.values, strict=True):
            cells[row, column] = value
        shifted = (1 - 2 * tile + layout.collapsed(0).load(bias[None])).map(max, tile / 4)
        shifted[:, 16:].T.astype(cb.f16).store(out)

    x, bias = np.arange(512, dtype=np.float32).reshape(16, 32), np.arange(32, dtype=np.float32) * 20
    run(kernel[one_plane(run)], x, bias, cells := np.zeros_like(x), out := np.zeros((16, 16), np.float32))
    assert np.array_equal(cells, x)
    assert np.array_equal(out, np.maximum(1 - 2 * x + bias, x / 4)[:, 16:].T)


def test_a_result_is_the_next_operand_in_either_place(run):
    @cb.kernel
    def kernel(x, out):
        mma = cb.mma(cb.f16)
        square = mma(mma.a.tiled(16, 16).load(x[plane.pos]), mma.b.tiled(16, 16).load(x[plane.pos]))
        mma(square, square).store(out[plane.pos])

    x = small_numbers((2, 16, 16), cb.f16)
    run(kernel[cb.grid(1, 2 * run.lanes)], x, out := np.zeros(x.shape, np.float32))
    assert np.array_equal(out, np.linalg.matrix_power(x.astype(float), 4))


@pytest.mark.parametrize(
    ("type", "width", "swizzle"), [(cb.bf16, 96, True), (cb.f16, 128, 128), (cb.i8, 96, 32), (cb.f16, 72, False)]
)
def test_fragments_go_through_shared_memory_in_either_order(run, type, width, swizzle):
    if 2 * 72 * width * type.size > run.target.max_shared:
        pytest.skip(f"this needs more shared memory than {run.target} has")

    @cb.kernel
    def kernel(x, out):
        mma, tile = cb.mma(type), cb.shared((2, 72, width), type, swizzle=swizzle)
        for k in range(cb.unit.pos, 72 * width, cb.cube.size):
            tile[1, k // width, k % width] = x[k // width, k % width]
        cb.cube.sync()
        for k, layout in enumerate((mma.a.tiled(32, 32), mma.b.tiled(32, 32))):
            for turned in (False, True):
                part, spare = tile[1, 8 * plane.pos + 8 :, 32:], tile[0, 32 * plane.pos :, 16:]
                fragment = layout.load(part.T if turned else part)
                fragment.store(spare.T if k else spare)
                plane.sync()
                for i in range(plane.lane, 1024, plane.size):
                    out[k, int(turned), plane.pos, i // 32, i % 32] = spare[i // 32, i % 32]
                plane.sync()

    x = np.random.default_rng(0).integers(-100, 100, (72, width)).astype(type.dtype)
    run(kernel[cb.grid(1, 2 * run.lanes)], x, out := np.zeros((2, 2, 2, 32, 32), type.dtype))
    for k, turned, number in itertools.product(range(2), repeat=3):
        part = x[8 * number + 8 :, 32:][:32, :32]
        assert np.array_equal(out[k, turned, number], part.T if k != turned else part)
    if run.device == "cpu":
        source = kernel[cb.grid(1, 64)].compile("cuda:sm_90a", x, out).source
        assert "ldmatrix" in source
        assert "stmatrix" in source


@pytest.mark.parametrize(("count", "transposed"), [(1, False), (2, True), (4, False), (4, True)])
def test_matrices_move_by_rows_that_the_lanes_give(run, count, transposed):
    if run.lanes != 32:
        pytest.skip("these are for planes of 32")

    @cb.kernel
    def kernel(x, items, out):
        tile, lane = cb.shared((2, 32, 8), cb.u16), plane.lane
        tile[0, lane] = x[lane]
        plane.sync()
        items[lane] = values = cb.load_matrices(tile[0, 31 - lane], count, transposed)
        cb.store_matrices(tile[1, lane], values, transposed)
        plane.sync()
        out[lane] = tile[1, lane]

    x = np.arange(256, dtype=np.uint16).reshape(32, 8)
    run(kernel[cb.grid(1, 32)], x, items := np.zeros((32, 2 * count), np.uint16), out := np.zeros_like(x))
    matrices = x[::-1].reshape(4, 8, 8)[:count]
    seen = matrices.transpose(0, 2, 1) if transposed else matrices
    assert np.array_equal(items, seen.reshape(count, 32, 2).transpose(1, 0, 2).reshape(32, -1))
    assert np.array_equal(out[: 8 * count], x[::-1][: 8 * count])


def test_a_sum_may_start_in_another_type_and_use_a_larger_shape(run):
    @cb.kernel
    def kernel(x, out, steps):
        mma = cb.mma(cb.f16, shape=(16, 16, 16))
        total = mma.c.astype(cb.f16).load(x)
        for _ in range(steps):
            total = mma(mma.a.load(x), mma.b(1), total)
        total.store(out)

    x = small_numbers((16, 16), cb.f16)
    run(kernel[one_plane(run)], x, out := np.zeros((16, 16), np.float32), 2)
    assert np.array_equal(out, x + 2 * x.sum(1, keepdims=True))


def test_a_check_that_only_some_lanes_can_rule_out_does_not_part_them(run):
    @cb.kernel
    def kernel(out, steps):
        mma = cb.mma(cb.f16)
        total = mma.c.tiled(16, 16)(0)
        for step in range(steps):
            assert 2 * plane.lane != 33 + 100 * step
            total = mma(mma.a.tiled(16, 16)(1), mma.b.tiled(16, 16)(2), total)
        total.store(out)

    run(kernel[one_plane(run)], out := np.zeros((16, 16), np.float32), 3)
    assert (out == 3 * 16 * 2).all()


@pytest.mark.parametrize("count", [1, 32])
def test_a_fault_in_some_lanes_ends_a_loop_of_products(run, count):
    @cb.kernel
    def kernel(x, steps, count):
        mma, tile = cb.mma(cb.f16), cb.shared((16, 16), cb.f16, swizzle=True)
        total, a, b = mma.c.tiled(16, 16)(0), mma.a.tiled(16, 16), mma.b.tiled(16, 16)
        for step in range(steps):
            a.load(x).store(tile)
            plane.sync()
            assert not (step == 2 and plane.lane < count)
            total = mma(a.load(tile), b.load(tile), total)
            plane.sync()
        total.store(x)

    with pytest.raises(AssertionError):
        run(kernel[one_plane(run)], np.ones((16, 16), np.float16), 5, count)
    run(kernel[one_plane(run)], x := np.ones((16, 16), np.float16), 5, 0)
    assert (x == 80).all()


def test_a_fragment_that_does_not_fit_is_a_fault(run):
    @cb.kernel
    def kernel(x):
        cb.mma(cb.f16).c.tiled(16, 16)(1).store(x)

    with pytest.raises(IndexError, match=r"\(16, 16\) does not fit in this part of x, with shape \(16, 15\)"):
        run(kernel[one_plane(run)], np.zeros((16, 15), np.float32))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda mma, x: mma.c.tiled(20, 8), "not made of whole ones"),
        (lambda mma, x: mma(mma.a(0), mma.b.tiled(32, 8)(0)), "cannot be multiplied"),
        (lambda mma, x: mma(x, x), "must be a fragment"),
        (lambda mma, x: mma.c(0)[3, 4], "cannot be indexed"),
        (lambda mma, x: mma.c(0)[:, 2:6], "not made of whole items"),
        (lambda mma, x: mma.c(0) + mma.a(0), "does not broadcast"),
        (lambda mma, x: mma.a.load(x[0]), "2 axes"),
        (lambda mma, x: np.exp(mma.c(0)), "use its `map`"),
        (lambda mma, x: cb.mma(cb.f16, accumulator=cb.i32), "cannot be summed"),
        (lambda mma, x: cb.barrier(1).wait(0), "wait_parity"),
        (lambda mma, x: cb.tensor_map(x).load(cb.shared((8, 8), cb.bf16), (0, 0), cb.barrier(1)), "does not suit"),
        (lambda mma, x: cb.shared((7, 64), cb.f16, swizzle=True), "cannot be swizzled"),
    ],
)
def test_misuse_is_explained(use, message):
    @cb.kernel
    def kernel(x):
        use(cb.mma(cb.f16), x)

    with pytest.raises(cb.CompileError, match=message) as error:
        kernel[cb.grid(1, 32)](np.zeros((16, 16), np.float16))
    assert "lambda mma, x" in str(error.value)
