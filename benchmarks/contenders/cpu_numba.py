"""The CPU's jobs in numba. Constants are float32, or numba would compute in float64."""

import math

import numpy as np
from numba import njit

from .constants import CORNER_X, CORNER_Y, GELU_CUBIC, GELU_SCALE, MOST_STEPS, PIXEL, SOFTENING

f32 = np.float32


@njit
def saxpy(a, x, y, out):
    for i in range(len(x)):
        out[i] = f32(a) * x[i] + y[i]


@njit
def gelu(x, out):
    for i, v in enumerate(x):
        out[i] = f32(0.5) * v * (f32(1) + math.tanh(f32(GELU_SCALE) * (v + f32(GELU_CUBIC) * v * v * v)))


@njit
def softmax(x, out):
    for i in range(len(x)):
        row, result = x[i], out[i]
        top, total = row.max(), f32(0)
        for j in range(len(row)):
            result[j] = math.exp(row[j] - top)
            total += result[j]
        for j in range(len(row)):
            result[j] /= total


@njit
def total(x, out):
    out[0] += x.sum()


@njit
def histogram(x, bins):
    for i in range(len(x)):
        bins[x[i]] += 1


@njit
def stencil(x, out):
    height, width = x.shape
    for i in range(1, height - 1):
        for j in range(1, width - 1):
            out[i, j] = f32(0.2) * (x[i, j] + x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])


@njit
def mandelbrot(out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            cx, cy = f32(CORNER_X + PIXEL * j), f32(CORNER_Y + PIXEL * i)
            x = y = f32(0)
            steps = 0
            while steps < MOST_STEPS and x * x + y * y <= f32(4):
                x, y = x * x - y * y + cx, f32(2) * x * y + cy
                steps += 1
            out[i, j] = steps


@njit
def nbody(p, mass, out):
    for i in range(len(p)):
        ax = ay = az = f32(0)
        for j in range(len(p)):
            dx, dy, dz = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1], p[j, 2] - p[i, 2]
            r2 = dx * dx + dy * dy + dz * dz + f32(SOFTENING)
            pull = mass[j] / (r2 * math.sqrt(r2))
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        out[i] = ax, ay, az


def adder(k, x, y, out):
    @njit(cache=True)
    def add(x, y, out):
        for i in range(len(x)):
            out[i] = x[i] + y[i] + k

    return lambda: add(x, y, out)


upload, download = np.copy, np.asarray
JOBS = {job.__name__: job for job in (saxpy, gelu, softmax, total, histogram, stencil, mandelbrot, nbody)}
