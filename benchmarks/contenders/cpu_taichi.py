"""The CPU's jobs in Taichi, on its fields, with its default of fast math."""

import os

from .constants import CORNER_X, CORNER_Y, GELU_CUBIC, GELU_SCALE, MOST_STEPS, PIXEL, SOFTENING

os.environ |= {"TI_SKIP_VERSION_CHECK": "ON", "ENABLE_TAICHI_HEADER_PRINT": "False"}  # the check uses the network

import taichi as ti

ti.init(ti.cpu, cpu_max_num_threads=1, log_level=ti.ERROR)
Field = ti.template()


@ti.kernel
def saxpy(a: float, x: Field, y: Field, out: Field):
    for i in out:
        out[i] = a * x[i] + y[i]


@ti.kernel
def gelu(x: Field, out: Field):
    for i in out:
        out[i] = 0.5 * x[i] * (1 + ti.tanh(GELU_SCALE * (x[i] + GELU_CUBIC * x[i] ** 3)))


@ti.kernel
def softmax(x: Field, out: Field):
    height, width = ti.static(x.shape)
    for i in range(height):
        top = x[i, 0]
        for j in range(1, width):
            top = max(top, x[i, j])
        total = 0.0
        for j in range(width):
            weight = ti.exp(x[i, j] - top)
            out[i, j] = weight
            total += weight
        for j in range(width):
            out[i, j] /= total


@ti.kernel
def total(x: Field, out: Field):
    result = 0.0
    for i in x:
        result += x[i]
    out[0] += result


@ti.kernel
def histogram(x: Field, bins: Field):
    for i in x:
        bins[int(x[i])] += 1


@ti.kernel
def stencil(x: Field, out: Field):
    height, width = ti.static(x.shape)
    for i, j in ti.ndrange((1, height - 1), (1, width - 1)):
        out[i, j] = 0.2 * (x[i, j] + x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])


@ti.kernel
def mandelbrot(out: Field):
    for i, j in out:
        cx, cy = CORNER_X + PIXEL * j, CORNER_Y + PIXEL * i
        x, y, steps = 0.0, 0.0, 0
        while steps < MOST_STEPS and x * x + y * y <= 4:
            x, y = x * x - y * y + cx, 2 * x * y + cy
            steps += 1
        out[i, j] = steps


@ti.kernel
def nbody(p: Field, mass: Field, out: Field):
    for i in out:
        a = ti.Vector([0.0, 0.0, 0.0])
        for j in range(p.shape[0]):
            apart = p[j] - p[i]
            r2 = apart.dot(apart) + SOFTENING
            a += mass[j] / (r2 * ti.sqrt(r2)) * apart
        out[i] = a


def adder(k, x, y, out):
    @ti.kernel
    def add(x: Field, y: Field, out: Field):
        for i in out:
            out[i] = x[i] + y[i] + k

    return lambda: add(x, y, out)


def upload(array):
    dtype = getattr(ti, array.dtype.name)
    field = ti.Vector.field(3, dtype, len(array)) if array.shape[-1] == 3 else ti.field(dtype, array.shape)
    field.from_numpy(array)
    return field


def download(field):
    return field.to_numpy()


JOBS = {job.__name__: job for job in (saxpy, gelu, softmax, total, histogram, stencil, mandelbrot, nbody)}
