"""The fluid's step in Taichi, with the populations of a cell side by side or apart."""

import functools

from cubelet.examples.fluid.lattice import DIRECTIONS, WEIGHTS

from .cpu_taichi import Field, ti


@ti.func
def behind(at, step: ti.template(), size):
    result = at
    if ti.static(step > 0):
        result = ti.select(at == 0, size - 1, at - 1)
    elif ti.static(step < 0):
        result = ti.select(at == size - 1, 0, at + 1)
    return result


@ti.kernel
def step(before: Field, rate: float, after: Field):
    for i, j, k in before:
        f, density, velocity = ti.Vector.zero(float, 19), 0.0, ti.Vector.zero(float, 3)
        for q in ti.static(range(19)):
            x = behind(i, ti.static(DIRECTIONS[q][0]), before.shape[0])
            y = behind(j, ti.static(DIRECTIONS[q][1]), before.shape[1])
            z = behind(k, ti.static(DIRECTIONS[q][2]), before.shape[2])
            f[q] = before[x, y, z][q]
            density += f[q]
            velocity += f[q] * ti.Vector(DIRECTIONS[q])
        velocity /= density
        rest = 1 - 1.5 * velocity.norm_sqr()
        for q in ti.static(range(19)):
            u = velocity.dot(ti.Vector(DIRECTIONS[q]))
            after[i, j, k][q] = f[q] + rate * (WEIGHTS[q] * density * (rest + u * (3 + 4.5 * u)) - f[q])


def bind(layout, cells, rate):
    before, after = (ti.Vector.field(19, float, cells.shape[1:], layout=layout) for _ in range(2))
    before.from_numpy(cells.transpose(1, 2, 3, 0).copy())
    return lambda: step(before, rate, after), lambda: after.to_numpy().transpose(3, 0, 1, 2)


FORMS = [functools.partial(bind, layout) for layout in (ti.Layout.AOS, ti.Layout.SOA)]
