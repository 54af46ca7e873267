"""The CPU's jobs in NumPy. On float64 arrays they are also the reference."""

import numpy as np

from .constants import CORNER_X, CORNER_Y, GELU_CUBIC, GELU_SCALE, MOST_STEPS, PIXEL, SOFTENING


def saxpy(a, x, y, out):
    np.multiply(a, x, out=out)
    out += y


def gelu(x, out):
    np.multiply(x, x, out=out)  # all in place, since large temporaries cost as much as the arithmetic
    out *= GELU_SCALE * GELU_CUBIC
    out += GELU_SCALE
    out *= x
    np.tanh(out, out=out)
    out += 1
    out *= x
    out *= 0.5


def softmax(x, out):
    np.subtract(x, x.max(1, keepdims=True), out=out)
    np.exp(out, out=out)
    out /= out.sum(1, keepdims=True)


def total(x, out):
    out += x.sum()


def histogram(x, bins):
    bins += np.bincount(x, minlength=len(bins))


def stencil(x, out):
    inner = out[1:-1, 1:-1]
    np.add(x[1:-1, 1:-1], x[:-2, 1:-1], out=inner)
    for neighbours in (x[2:, 1:-1], x[1:-1, :-2], x[1:-1, 2:]):
        inner += neighbours
    inner *= 0.2


def mandelbrot(out):
    i, j = np.indices(out.shape, np.float32).reshape(2, -1)
    cx, cy, where = CORNER_X + PIXEL * j, CORNER_Y + PIXEL * i, np.arange(out.size)
    x = y = np.zeros_like(cx)
    out[:] = MOST_STEPS
    for steps in range(MOST_STEPS):
        stays = x * x + y * y <= 4
        out.put(where[~stays], steps)
        x, y, cx, cy, where = x[stays], y[stays], cx[stays], cy[stays], where[stays]
        x, y = x * x - y * y + cx, 2 * x * y + cy


def nbody(p, mass, out):
    apart = [np.subtract.outer(axis, axis) for axis in p.T]
    r2 = sum(d * d for d in apart) + SOFTENING
    pull = mass / (r2 * np.sqrt(r2))
    for axis, d in enumerate(apart):
        out[:, axis] = -(pull * d).sum(1)


upload, download = np.copy, np.asarray
JOBS = {job.__name__: job for job in (saxpy, gelu, softmax, total, histogram, stencil, mandelbrot, nbody)}
