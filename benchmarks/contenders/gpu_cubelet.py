"""Plain kernels, as a newcomer to cubelet writes them: default settings, with every check on."""

import math

import cubelet as cb
from cubelet import absolute, cube, unit

UNITS = 256


@cb.kernel
def saxpy(a, x, y):
    i = cb.index()
    y[i] += a * x[i]


@cb.kernel
def gelu(x, out):
    i = cb.index()
    out[i] = 0.5 * x[i] * (1 + math.erf(x[i] / math.sqrt(2)))


@cb.kernel
def grey(rgb, out):
    i, j = cb.indices()
    out[i, j] = (77 * rgb[i, j, 0] + 150 * rgb[i, j, 1] + 29 * rgb[i, j, 2]) >> 8


@cb.kernel
def stencil(x, out):
    i, j = cb.indices()
    if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
        out[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] - 4 * x[i, j]


@cb.kernel
def transpose(x, out):
    i, j = cb.indices()
    out[i, j] = x[j, i]


@cb.kernel
def atomic_sum(x, out):
    cb.atomic.add(out, 0, x[cb.index()])


@cb.kernel
def histogram(x, bins):
    cb.atomic.add(bins, x[cb.index()], 1)


@cb.kernel
def tree_sum(x, out):
    partial = cb.shared(UNITS, cb.f32)
    t, i = unit.pos, absolute.pos
    partial[t] = x[i] if i < x.size else 0.0
    step = UNITS // 2
    while step:
        cube.sync()
        if t < step:
            partial[t] += partial[t + step]
        step //= 2
    if t == 0:
        out[cube.pos] = partial[0]


@cb.kernel
def nbody(p, out):
    i = cb.index()
    ax = ay = az = 0.0
    for j in range(p.shape[0]):
        dx, dy, dz = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1], p[j, 2] - p[i, 2]
        r2 = dx * dx + dy * dy + dz * dz + 1e-3
        pull = p[j, 3] / (r2 * math.sqrt(r2))
        ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
    out[i] = ax, ay, az


def bind(name, extents, args):
    """A function that launches the kernel with one run for each index in `extents`."""
    kernel = globals()[name]
    shape = cb.grid(extents[0] // UNITS, UNITS) if kernel is tree_sum else cb.over(extents)
    return lambda: kernel[shape](*args)


wait = cb.sync
