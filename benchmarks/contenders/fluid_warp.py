"""The fluid's step in Warp, with the populations of a cell side by side or apart."""

import functools

import numpy as np

from cubelet.examples.fluid.lattice import DIRECTIONS, WEIGHTS

from .cpu_warp import wp

Cells, Populations = wp.array4d[float], wp.types.vector(19, float)


@wp.func
def behind(at: int, step: int, size: int):
    if step > 0:
        return wp.where(at == 0, size - 1, at - 1)
    if step < 0:
        return wp.where(at == size - 1, 0, at + 1)
    return at


@wp.kernel(module="unique", enable_backward=False, module_options={"max_unroll": 19, "fast_math": True})
def step(before: Cells, rate: float, after: Cells):
    i, j, k = wp.tid()
    f, density, velocity = Populations(), 0.0, wp.vec3()
    for q in range(19):
        x = behind(i, wp.static(DIRECTIONS[q][0]), before.shape[1])
        y = behind(j, wp.static(DIRECTIONS[q][1]), before.shape[2])
        z = behind(k, wp.static(DIRECTIONS[q][2]), before.shape[3])
        f[q] = before[q, x, y, z]
        density += f[q]
        velocity += f[q] * wp.static(wp.vec3(DIRECTIONS[q]))
    velocity /= density
    rest = 1.0 - 1.5 * wp.length_sq(velocity)
    for q in range(19):
        u = wp.dot(velocity, wp.static(wp.vec3(DIRECTIONS[q])))
        after[q, i, j, k] = f[q] + rate * (wp.static(WEIGHTS[q]) * density * (rest + u * (3.0 + 4.5 * u)) - f[q])


def bind(order, cells, rate):
    arrays = [cells.transpose(order).copy().transpose(np.argsort(order)) for _ in range(2)]
    before, after = map(wp.from_dlpack, arrays)
    return lambda: wp.launch(step, cells.shape[1:], (before, rate, after)), lambda: arrays[1]


FORMS = [functools.partial(bind, order) for order in ((1, 2, 3, 0), (0, 1, 2, 3))]
