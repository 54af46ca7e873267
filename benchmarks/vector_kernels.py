"""Time memory-bound kernels on vectors and small floats beside a copy of as many bytes, and check their results.

It runs on one CPU thread, against `np.copyto`, and on an NVIDIA GPU if there is one, against torch's copy. A GPU's
time is the median between two events with the L2 cache flushed, and the CPU's is the least of several runs.
"""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from common import WRONG, Cell, Table, agrees, attempt, ratio, read_filters, seconds, wanted
from contenders import vectors_cubelet as kernels

import cubelet as cb

TILE = 1 << 18  # elements, which repeat to fill the arrays
TILES = {"cpu": 1 << 8, "cuda": 1 << 10}
ROUNDS = 9
rng = np.random.default_rng(0)


class Job(NamedTuple):
    kernel: cb.Kernel
    indices: int  # for each tile
    inputs: list[np.ndarray]
    expected: np.ndarray
    constants: tuple[Any, ...] = ()
    tolerance: float = 0.0
    by_grid: bool = False


def normal(type: cb.DType, *shape: int) -> np.ndarray:
    return type.converted(4 * rng.standard_normal(shape or TILE))


def stored(values: np.ndarray, type: cb.VectorType) -> np.ndarray:
    if not type.is_packed:
        return values
    bits = np.unpackbits(values.view(np.uint8)[:, None], axis=1, count=type.lane_bits, bitorder="little")
    return np.packbits(bits, bitorder="little")


def multiply_add(type: cb.DType, width: int, by_grid: bool = False) -> Job:
    x, y, count = normal(type, TILE // width * width), normal(type, TILE // width * width), TILE // width
    expected, tolerance = type.converted(x.astype(float) * y.astype(float) + x.astype(float)), 4 * 2.0**-type.digits
    if by_grid:
        return Job(kernels.multiply_add_by_grid, count, [x, y], expected, (), tolerance, by_grid)
    return Job(kernels.multiply_add, count, [x, y], expected, (width,), tolerance)


def normalise() -> Job:
    x = normal(cb.f32, TILE // 4, 3)
    return Job(kernels.normalise, len(x), [x], x / np.linalg.norm(x, axis=1, keepdims=True), tolerance=1e-6)


def brighten() -> Job:
    pixels = rng.integers(0, 256, (TILE // 4, 4), np.uint8)
    expected = np.minimum(pixels + np.array([40, 40, 40, 0]), 255).astype(np.uint8)
    return Job(kernels.brighten, TILE // 4, [pixels.ravel()], expected.ravel())


def convert(source: cb.DType, result: cb.DType, width: int = 1) -> Job:
    x = normal(source)
    expected = result.converted(x.astype(float) / 2)
    if width == 1:
        return Job(kernels.halve, TILE, [x], expected)
    types = cb.packed(source, width), cb.packed(result, width)
    return Job(kernels.halve_vectors, TILE // width, [stored(x, types[0])], stored(expected, types[1]), types)


def dequantise() -> Job:
    x, scales = normal(cb.f4e2m1), cb.f8e8m0.converted(2.0 ** rng.integers(-9, 9, TILE // kernels.BLOCK))
    expected = cb.bf16.converted(x.astype(float) * scales.astype(float).repeat(kernels.BLOCK))
    return Job(kernels.dequantise, TILE // 8, [stored(x, cb.packed(cb.f4e2m1, 8)), scales], expected)


ROWS: dict[str, Callable[[], Job]] = {
    **{
        f"x * y + x, {type} by {width}": functools.partial(multiply_add, type, width)
        for type, width in [
            (cb.f32, 3),
            (cb.f32, 4),
            (cb.f32, 8),
            (cb.f16, 2),
            (cb.f16, 8),
            (cb.bf16, 8),
            (cb.bf16, 16),
        ]
    },
    "x * y + x, f16, widest, by grid": functools.partial(multiply_add, cb.f16, 8, by_grid=True),
    "normalise, f32 by 3": normalise,
    "saturating add, u8 by 4": brighten,
    **{
        f"{source} to {result}": functools.partial(convert, source, result)
        for source, result in [(cb.f32, cb.f8e4m3), (cb.bf16, cb.f8e5m2), (cb.f8e4m3, cb.bf16), (cb.f8e5m2, cb.f32)]
    },
    **{
        f"{source} to {result}, packed by {width}": functools.partial(convert, source, result, width)
        for small, width in [(cb.f4e2m1, 8), (cb.f6e2m3, 16)]
        for source, result in [(cb.f32, small), (cb.bf16, small), (small, cb.bf16)]
    },
    "f4e2m1 with f8e8m0 scales to bf16": dequantise,
}


def microseconds(device: str, launch: Callable[[], object], copied: int) -> list[float]:
    """Of the launch, and of a copy of so many bytes."""
    if device == "cuda":
        import gpu_kernels

        first, second = gpu_kernels.normal(copied // 4), gpu_kernels.normal(copied // 4)
        return [gpu_kernels.microseconds(each) for each in (launch, lambda: second.copy_(first))]
    copy = functools.partial(np.copyto, np.ones(copied, np.uint8), np.ones(copied, np.uint8))
    return [1e6 * min(times) for times in zip(*([seconds(launch), seconds(copy)] for _ in range(ROUNDS)), strict=True)]


def measure(device: str, make: Callable[[], Job]) -> list[Cell]:
    job, tiles = make(), TILES[device]
    *inputs, out = arrays = [
        cb.asarray(np.concatenate([each] * tiles), device=device) for each in (*job.inputs, np.ones_like(job.expected))
    ]
    count = job.indices * tiles
    shape = cb.grid(count // 1024, 256) if job.by_grid else cb.over(count)
    launch = functools.partial(job.kernel[shape], *inputs, out, *job.constants)
    launch()
    results = out.numpy().reshape(tiles, *job.expected.shape)
    if not all(
        agrees(results[k].astype(float), job.expected.astype(float), job.tolerance) for k in (0, tiles // 3, -1)
    ):
        return [WRONG]
    moved = sum(each.nbytes for each in arrays)
    ours, copy = microseconds(device, launch, moved // 2)
    return [ours, copy, moved / ours / 1e3, ratio(ours, copy)]


def main() -> int:
    filters, failed = read_filters(__doc__), False
    os.environ["CUBELET_THREADS"] = "1"
    devices = [device for device in TILES if device in cb.devices()]
    for device in [device for device in devices if device in filters] or devices:
        table = Table(f"On {cb.get_target(device).arch}, µs", "cubelet", "copy", "GB/s", "cubelet / copy")
        for name, make in ROWS.items():
            if wanted(name, [each for each in filters if each not in TILES]):
                cells = attempt(name, measure, device, make)
                table.row(name, *[*([cells] if isinstance(cells, str) else cells), None, None, None][:4])
        failed |= table.failed
    return failed


if __name__ == "__main__":
    sys.exit(main())
