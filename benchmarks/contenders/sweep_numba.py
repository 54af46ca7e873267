"""The sweep's kernels in numba, as plain loops with no checks."""

import numba
from numba.extending import overload, register_jitable

from . import sweep_bodies

OPTIONS = {"error_model": "numpy", "forceinline": True, "_nrt": False}
for helper in sweep_bodies.HELPERS:
    register_jitable(**OPTIONS)(helper)


@overload(sweep_bodies.add, jit_options=OPTIONS)
def add_on_one_thread(array, index, value):
    def add(array, index, value):
        array[index] += value

    return add


def bind(body, shape, arrays):
    body = numba.njit(body, **OPTIONS)

    def line(count, arrays):
        for i in range(count):
            body(i, *arrays)

    def square(height, width, arrays):
        for i in range(height):
            for j in range(width):
                body(i, j, *arrays)

    def cube(depth, height, width, arrays):
        for i in range(depth):
            for j in range(height):
                for k in range(width):
                    body(i, j, k, *arrays)

    loops = numba.njit((line, square, cube)[len(shape) - 1])
    return lambda: loops(*shape, arrays)
