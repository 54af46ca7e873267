"""The sweep's kernels in numba-cuda, with a thread for each index and no checks."""

import types

from common import import_numba_cuda

from . import sweep_bodies

cuda = import_numba_cuda()
NAMES = dict(vars(sweep_bodies))


def on_the_device(function):
    return cuda.jit(types.FunctionType(function.__code__, NAMES), device=True)


@cuda.jit(device=True)
def add(array, index, value):
    cuda.atomic.add(array, index, value)


NAMES |= {helper.__name__: on_the_device(helper) for helper in sweep_bodies.HELPERS} | {"add": add}


def bind(body, shape, arrays):
    body = on_the_device(body)

    def line(count, arrays):
        i = cuda.grid(1)
        if i < count:
            body(i, *arrays)

    def square(height, width, arrays):
        j, i = cuda.grid(2)
        if i < height and j < width:
            body(i, j, *arrays)

    def cube(depth, height, width, arrays):
        k, j, i = cuda.grid(3)
        if i < depth and j < height and k < width:
            body(i, j, k, *arrays)

    block = (256,) if len(shape) == 1 else (32, 8, 1)[: len(shape)]
    grid = tuple(-(-n // size) for n, size in zip(reversed(shape), block, strict=True))
    launch = cuda.jit((line, square, cube)[len(shape) - 1])[grid, block]
    views = tuple(cuda.as_cuda_array(each, sync=False) for each in arrays)
    return lambda: launch(*shape, views)
