"""The plain kernels in numba-cuda. They check no bounds, and keep to float32 wherever numba would widen."""

import math

from common import import_numba_cuda

cuda = import_numba_cuda()

from numba import float32 as f32  # noqa: E402

UNITS = 256
TILE = (32, 8)  # units along a row, and rows


@cuda.jit
def saxpy(a, x, y):
    i = cuda.grid(1)
    if i < len(y):
        y[i] += f32(a) * x[i]


@cuda.jit
def gelu(x, out):
    i = cuda.grid(1)
    if i < len(out):
        value = f32(x[i])
        out[i] = f32(0.5) * value * (f32(1) + math.erf(value * f32(0.5**0.5)))


@cuda.jit
def grey(rgb, out):
    column, row = cuda.grid(2)
    if row < out.shape[0] and column < out.shape[1]:
        red, green, blue = rgb[row, column, 0], rgb[row, column, 1], rgb[row, column, 2]
        out[row, column] = (77 * int(red) + 150 * int(green) + 29 * int(blue)) >> 8


@cuda.jit
def stencil(x, out):
    column, row = cuda.grid(2)
    if 0 < row < x.shape[0] - 1 and 0 < column < x.shape[1] - 1:
        around = x[row - 1, column] + x[row + 1, column] + x[row, column - 1] + x[row, column + 1]
        out[row, column] = around - f32(4) * x[row, column]


@cuda.jit
def transpose(x, out):
    column, row = cuda.grid(2)
    if row < out.shape[0] and column < out.shape[1]:
        out[row, column] = x[column, row]


@cuda.jit
def atomic_sum(x, out):
    i = cuda.grid(1)
    if i < len(x):
        cuda.atomic.add(out, 0, x[i])


@cuda.jit
def histogram(x, bins):
    i = cuda.grid(1)
    if i < len(x):
        cuda.atomic.add(bins, x[i], 1)


@cuda.jit
def tree_sum(x, out):
    sums = cuda.shared.array(UNITS, f32)
    me, i = cuda.threadIdx.x, cuda.grid(1)
    sums[me] = x[i] if i < len(x) else f32(0)
    half = UNITS // 2
    while half:
        cuda.syncthreads()
        if me < half:
            sums[me] += sums[me + half]
        half //= 2
    if me == 0:
        out[cuda.blockIdx.x] = sums[0]


@cuda.jit
def nbody(p, out):
    i = cuda.grid(1)
    if i < len(p):
        ax = ay = az = f32(0)
        for j in range(len(p)):
            dx, dy, dz = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1], p[j, 2] - p[i, 2]
            r2 = dx * dx + dy * dy + dz * dz + f32(1e-3)
            pull = p[j, 3] / (r2 * math.sqrt(r2))
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


def adder(k, x, y, out):
    @cuda.jit(cache=True)
    def add(x, y, out):
        i = cuda.grid(1)
        if i < out.size:
            out[i] = x[i] + y[i] + k

    blocks = len(x) // UNITS
    return lambda: add[blocks, UNITS](x, y, out)


def bind(name, extents, args):
    """A function that launches the kernel with one thread for each index in `extents`."""
    block = TILE if len(extents) == 2 else (UNITS,)
    grid = tuple(-(-n // size) for n, size in zip(reversed(extents), block, strict=True))
    launch = globals()[name][grid, block]
    views = [each if isinstance(each, float) else cuda.as_cuda_array(each, sync=False) for each in args]
    return lambda: launch(*views)


wait = cuda.synchronize
