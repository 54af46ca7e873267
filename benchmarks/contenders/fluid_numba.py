"""The fluid's step in numba-cuda, written out so that it has no loops, no divisions of integers and no float64."""

from .gpu_numba import cuda, f32

UNITS = 128


@cuda.jit(device=True, inline=True)
def relaxed(f, share, u, rest, rate):
    return f + rate * (share * (rest + u * (f32(3) + f32(4.5) * u)) - f)


@cuda.jit(cache=True)
def step(before, rate, after):
    k, j, i = cuda.grid(3)
    _, depth, height, width = before.shape
    if k >= width:
        return
    i0, i1 = (i if i else depth) - 1, i + 1 if i + 1 < depth else 0
    j0, j1 = (j if j else height) - 1, j + 1 if j + 1 < height else 0
    k0, k1 = (k if k else width) - 1, k + 1 if k + 1 < width else 0
    f0 = before[0, i1, j1, k]
    f1 = before[1, i1, j, k1]
    f2 = before[2, i1, j, k]
    f3 = before[3, i1, j, k0]
    f4 = before[4, i1, j0, k]
    f5 = before[5, i, j1, k1]
    f6 = before[6, i, j1, k]
    f7 = before[7, i, j1, k0]
    f8 = before[8, i, j, k1]
    f9 = before[9, i, j, k]
    f10 = before[10, i, j, k0]
    f11 = before[11, i, j0, k1]
    f12 = before[12, i, j0, k]
    f13 = before[13, i, j0, k0]
    f14 = before[14, i0, j1, k]
    f15 = before[15, i0, j, k1]
    f16 = before[16, i0, j, k]
    f17 = before[17, i0, j, k0]
    f18 = before[18, i0, j0, k]
    density = f0 + f1 + f2 + f3 + f4 + f5 + f6 + f7 + f8 + f9 + f10 + f11 + f12 + f13 + f14 + f15 + f16 + f17 + f18
    thinness = f32(1) / density
    u = (-f0 - f1 - f2 - f3 - f4 + f14 + f15 + f16 + f17 + f18) * thinness
    v = (-f0 + f4 - f5 - f6 - f7 + f11 + f12 + f13 - f14 + f18) * thinness
    w = (-f1 + f3 - f5 + f7 - f8 + f10 - f11 + f13 - f15 + f17) * thinness
    rest, rate = f32(1) - f32(1.5) * (u * u + v * v + w * w), f32(rate)
    still, face, edge = density * f32(1 / 3), density * f32(1 / 18), density * f32(1 / 36)
    after[0, i, j, k] = relaxed(f0, edge, -u - v, rest, rate)
    after[1, i, j, k] = relaxed(f1, edge, -u - w, rest, rate)
    after[2, i, j, k] = relaxed(f2, face, -u, rest, rate)
    after[3, i, j, k] = relaxed(f3, edge, -u + w, rest, rate)
    after[4, i, j, k] = relaxed(f4, edge, -u + v, rest, rate)
    after[5, i, j, k] = relaxed(f5, edge, -v - w, rest, rate)
    after[6, i, j, k] = relaxed(f6, face, -v, rest, rate)
    after[7, i, j, k] = relaxed(f7, edge, -v + w, rest, rate)
    after[8, i, j, k] = relaxed(f8, face, -w, rest, rate)
    after[9, i, j, k] = relaxed(f9, still, f32(0), rest, rate)
    after[10, i, j, k] = relaxed(f10, face, w, rest, rate)
    after[11, i, j, k] = relaxed(f11, edge, v - w, rest, rate)
    after[12, i, j, k] = relaxed(f12, face, v, rest, rate)
    after[13, i, j, k] = relaxed(f13, edge, v + w, rest, rate)
    after[14, i, j, k] = relaxed(f14, edge, u - v, rest, rate)
    after[15, i, j, k] = relaxed(f15, edge, u - w, rest, rate)
    after[16, i, j, k] = relaxed(f16, face, u, rest, rate)
    after[17, i, j, k] = relaxed(f17, edge, u + w, rest, rate)
    after[18, i, j, k] = relaxed(f18, edge, u + v, rest, rate)


def bind(cells, rate):
    before, after = (cuda.as_cuda_array(x, sync=False) for x in (cells, cells.new_empty(cells.shape)))
    _, depth, height, width = cells.shape
    launch = step[(-(-width // UNITS), height, depth), UNITS]
    return lambda: launch(before, rate, after), lambda: after


FORMS = [bind]
