"""The CPU's jobs in Warp."""

import warp as wp

from .constants import CORNER_X, CORNER_Y, GELU_CUBIC, GELU_SCALE, MOST_STEPS, PIXEL, SOFTENING

wp.config.log_level = wp.LOG_WARNING
wp.set_device("cpu")
kernel = wp.kernel(module="unique", enable_backward=False)  # so that each is compiled alone, and only once
Line, Matrix = wp.array[float], wp.array2d[float]


@kernel
def saxpy(a: float, x: Line, y: Line, out: Line):
    i = wp.tid()
    out[i] = a * x[i] + y[i]


@kernel
def gelu(x: Line, out: Line):
    i = wp.tid()
    out[i] = 0.5 * x[i] * (1.0 + wp.tanh(GELU_SCALE * (x[i] + GELU_CUBIC * x[i] * x[i] * x[i])))


@kernel
def softmax(x: Matrix, out: Matrix):
    i = wp.tid()
    top = x[i, 0]
    for j in range(1, x.shape[1]):
        top = wp.max(top, x[i, j])
    total = wp.float32(0)
    for j in range(x.shape[1]):
        weight = wp.exp(x[i, j] - top)
        out[i, j] = weight
        total += weight
    for j in range(x.shape[1]):
        out[i, j] = out[i, j] / total


@kernel
def total(x: Line, out: Line):
    wp.atomic_add(out, 0, x[wp.tid()])


@kernel
def histogram(x: wp.array[wp.uint8], bins: wp.array[int]):
    wp.atomic_add(bins, int(x[wp.tid()]), 1)


@kernel
def stencil(x: Matrix, out: Matrix):
    i, j = wp.tid()
    out[i + 1, j + 1] = 0.2 * (x[i + 1, j + 1] + x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2])


@kernel
def mandelbrot(out: wp.array2d[int]):
    i, j = wp.tid()
    cx, cy = CORNER_X + PIXEL * float(j), CORNER_Y + PIXEL * float(i)
    x, y, steps = wp.float32(0), wp.float32(0), wp.int32(0)
    while steps < MOST_STEPS and x * x + y * y <= 4.0:
        x, y = x * x - y * y + cx, 2.0 * x * y + cy
        steps += 1
    out[i, j] = steps


@kernel
def nbody(p: wp.array[wp.vec3], mass: Line, out: wp.array[wp.vec3]):
    i = wp.tid()
    a = wp.vec3()
    for j in range(p.shape[0]):
        apart = p[j] - p[i]
        r2 = wp.dot(apart, apart) + SOFTENING
        a += mass[j] / (r2 * wp.sqrt(r2)) * apart
    out[i] = a


def adder(k, x, y, out):
    @kernel
    def add(x: Line, y: Line, out: Line):
        i = wp.tid()
        out[i] = x[i] + y[i] + float(k)

    return lambda: wp.launch(add, len(x), (x, y, out))


def upload(array):
    return wp.from_numpy(array.copy(), wp.vec3 if array.shape[-1] == 3 else wp.dtype_from_numpy(array.dtype))


download = wp.array.numpy
JOBS = {
    "saxpy": lambda a, x, y, out: wp.launch(saxpy, len(x), (a, x, y, out)),
    "gelu": lambda x, out: wp.launch(gelu, len(x), (x, out)),
    "softmax": lambda x, out: wp.launch(softmax, len(x), (x, out)),
    "total": lambda x, out: wp.launch(total, len(x), (x, out)),
    "histogram": lambda x, bins: wp.launch(histogram, len(x), (x, bins)),
    "stencil": lambda x, out: wp.launch(stencil, [n - 2 for n in x.shape], (x, out)),
    "mandelbrot": lambda out: wp.launch(mandelbrot, out.shape, (out,)),
    "nbody": lambda p, mass, out: wp.launch(nbody, len(p), (p, mass, out)),
}
