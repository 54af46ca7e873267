"""The CPU's jobs in cubelet: default settings, with every check on."""

import math

import numpy as np

import cubelet as cb
from cubelet import cube, plane

from .constants import CORNER_X, CORNER_Y, GELU_CUBIC, GELU_SCALE, MOST_STEPS, PIXEL, SOFTENING
from .gpu_cubelet import atomic_sum, histogram


@cb.kernel
def saxpy(a, x, y, out):
    i = cb.index()
    out[i] = a * x[i] + y[i]


@cb.kernel
def gelu(x, out):
    i = cb.index()
    v = x[i]
    out[i] = 0.5 * v * (1 + math.tanh(GELU_SCALE * (v + GELU_CUBIC * v * v * v)))


@cb.kernel
def softmax(x, out):
    i = cb.index()
    top = -math.inf
    for j in range(x.shape[1]):
        top = max(top, x[i, j])
    total = 0.0
    for j in range(x.shape[1]):
        out[i, j] = math.exp(x[i, j] - top)
        total += out[i, j]
    for j in range(x.shape[1]):
        out[i, j] /= total


@cb.kernel
def softmax_by_planes(x, out):
    i = cube.pos
    top = -math.inf
    for j in range(plane.lane, x.shape[1], plane.size):
        top = max(top, x[i, j])
    top = plane.max(top)
    total = 0.0
    for j in range(plane.lane, x.shape[1], plane.size):
        out[i, j] = math.exp(x[i, j] - top)
        total += out[i, j]
    total = plane.sum(total)
    for j in range(plane.lane, x.shape[1], plane.size):
        out[i, j] /= total


@cb.kernel
def stencil(x, out):
    i, j = cb.indices()
    if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
        out[i, j] = 0.2 * (x[i, j] + x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])


@cb.kernel(float=cb.f32)  # its only array holds integers, which would make its floats f64
def mandelbrot(out):
    i, j = cb.indices()
    cx, cy = CORNER_X + PIXEL * j, CORNER_Y + PIXEL * i
    x = y = 0.0
    steps = 0
    while steps < MOST_STEPS and x * x + y * y <= 4:
        x, y = x * x - y * y + cx, 2 * x * y + cy
        steps += 1
    out[i, j] = steps


@cb.kernel
def nbody(p, mass, out):
    i = cb.index()
    ax = ay = az = 0.0
    for j in range(len(p)):
        dx, dy, dz = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1], p[j, 2] - p[i, 2]
        r2 = dx * dx + dy * dy + dz * dz + SOFTENING
        pull = mass[j] / (r2 * math.sqrt(r2))
        ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
    out[i] = ax, ay, az


upload, download = np.copy, np.asarray
JOBS = {
    "saxpy": lambda a, x, y, out: saxpy[cb.over(len(x))](a, x, y, out),
    "gelu": lambda x, out: gelu[cb.over(len(x))](x, out),
    "softmax": lambda x, out: softmax[cb.over(len(x))](x, out),
    "softmax_by_planes": lambda x, out: softmax_by_planes[cb.grid(len(x), 32)](x, out),
    "total": lambda x, out: atomic_sum[cb.over(len(x))](x, out),
    "histogram": lambda x, bins: histogram[cb.over(len(x))](x, bins),
    "stencil": lambda x, out: stencil[cb.over(x.shape)](x, out),
    "mandelbrot": lambda out: mandelbrot[cb.over(out.shape)](out),
    "nbody": lambda p, mass, out: nbody[cb.over(len(p))](p, mass, out),
}
