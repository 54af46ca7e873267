"""Time compiled kernels on the CPU with and without the sanitizer, in the process's time on one thread."""

import os
from collections.abc import Callable

import numpy as np
from common import Table, least_in_turns, read_filters, wanted
from contenders import cpu_cubelet, gpu_cubelet

import cubelet as cb
from cubelet import Tensor, absolute, cube, unit

LENGTH, SIDE, TILE = 1 << 22, 2048, 16
rng = np.random.default_rng(0)


@cb.kernel
def tiled_matmul(a: Tensor, b: Tensor, out: Tensor) -> None:
    left, right, total = cb.shared((TILE, TILE), cb.f32), cb.shared((TILE, TILE), cb.f32), 0.0
    for k in range(0, a.shape[1], TILE):
        left[unit.y, unit.x], right[unit.y, unit.x] = a[absolute.y, k + unit.x], b[k + unit.y, absolute.x]
        cube.sync()
        for j in range(TILE):
            total += left[unit.y, j] * right[j, unit.x]
        cube.sync()
    out[absolute.y, absolute.x] = total


@cb.kernel
def pipelined_matmul(a: Tensor, b: Tensor, out: Tensor) -> None:
    left, right, total = cb.shared((2, TILE, TILE), cb.f32), cb.shared((2, TILE, TILE), cb.f32), 0.0

    def start(step: int, stage: int) -> None:
        cb.tile.copy(left[stage], a[cube.y * TILE :, step * TILE :])
        cb.tile.copy(right[stage], b[step * TILE :, cube.x * TILE :])

    for _, stage in cb.tile.ring(a.shape[1] // TILE, 2, start):
        for j in range(TILE):
            total += left[stage, unit.y, j] * right[stage, j, unit.x]
    out[absolute.y, absolute.x] = total


@cb.kernel
def staged_copy(x: Tensor, out: Tensor) -> None:
    tile = cb.shared(4 * cube.size, cb.f32)
    cb.copy_async(tile[4 * unit.pos :], x[4 * absolute.pos :], 4)
    cb.wait_copies()
    cube.sync()
    for k in range(unit.pos, len(tile), cube.size):
        out[cube.pos * len(tile) + k] = tile[k]


@cb.kernel
def last_cube_sums(x: Tensor, parts: Tensor, done: Tensor, out: Tensor) -> None:
    total, is_last = cb.ops.cube_reduce(x[absolute.pos], lambda a, b: a + b), cb.shared(1, cb.bool)
    if unit.pos == 0:
        parts[cube.pos] = total
        is_last[0] = cb.atomic.add(done, 0, 1, order="acq_rel") == cube.count - 1
    cube.sync()
    if is_last[0]:
        cb.atomic.add(out, 0, sum(parts[unit.pos :: cube.size]))
        if unit.pos == 0:
            done[0] = 0


def jobs() -> dict[str, Callable[[], object]]:
    x, y, out = rng.random((3, LENGTH), np.float32)
    square, result, small = x.reshape(SIDE, SIDE), out.reshape(SIDE, SIDE), x[: 1 << 18].reshape(512, 512)
    pixels, bins = rng.integers(0, 256, LENGTH, np.uint8), np.zeros(256, np.int32)
    each, in_cubes, points = cb.over(LENGTH), cb.grid(LENGTH // 256, 256), x[: 3 * SIDE].reshape(-1, 3)
    in_tiles = cb.grid((32, 32), (TILE, TILE))
    return {
        "saxpy": lambda: cpu_cubelet.saxpy[each](2.0, x, y, out),
        "saxpy in place": lambda: gpu_cubelet.saxpy[each](2.0, x, y),
        "GELU": lambda: cpu_cubelet.gelu[each](x, out),
        "stencil": lambda: gpu_cubelet.stencil[cb.over(SIDE - 2, SIDE - 2)](square, result),
        "transpose": lambda: gpu_cubelet.transpose[cb.over(SIDE, SIDE)](square, result),
        "softmax, an index for each row": lambda: cpu_cubelet.softmax[cb.over(SIDE)](square, result),
        "softmax, a plane for each row": lambda: cpu_cubelet.softmax_by_planes[cb.grid(SIDE, 32)](square, result),
        "n-body": lambda: cpu_cubelet.nbody[cb.over(SIDE)](points, y[:SIDE], out[: 3 * SIDE].reshape(-1, 3)),
        "histogram by atomics": lambda: gpu_cubelet.histogram[each](pixels, bins),
        "tree sum in shared memory": lambda: gpu_cubelet.tree_sum[in_cubes](x, out),
        "tiled matmul": lambda: tiled_matmul[in_tiles](small, small, result),
        "the same, with copies in a ring": lambda: pipelined_matmul[in_tiles](small, small, result),
        "asynchronous copy": lambda: staged_copy[cb.grid(LENGTH // 1024, 256)](x, out),
        "the last cube sums": lambda: last_cube_sums[in_cubes](x, y[: LENGTH // 256], bins[:1] * 0, out),
        "ops.sum": lambda: cb.ops.sum(x),
        "ops.softmax": lambda: cb.ops.softmax(square, out=result),
        "ops.cumsum": lambda: cb.ops.cumsum(x, out=out),
        "ops.sort": lambda: cb.ops.sort(x[: 1 << 20]),
        "ops.matmul": lambda: cb.ops.matmul(small, small),
    }


def least(job: Callable[[], object]) -> float:
    job()
    return least_in_turns([job])[0]


def main() -> None:
    os.environ["CUBELET_THREADS"] = "1"
    filters, table = read_filters(__doc__), Table("The sanitizer's cost", "plain, ms", "sanitized, ms", "times")
    for name, job in jobs().items():
        if wanted(name, filters):
            plain = least(job)
            with cb.sanitize():
                sanitized = least(job)
            table.row(name, 1e3 * plain, 1e3 * sanitized, sanitized / plain)


if __name__ == "__main__":
    main()
