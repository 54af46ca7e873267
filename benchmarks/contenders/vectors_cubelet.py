"""Memory-bound kernels on vectors and small floats, as a user would write them."""

import cubelet as cb
from cubelet import Const, absolute, cube

BLOCK = 32  # elements that share a scale


@cb.kernel
def multiply_add(x, y, out, width: Const[int]):
    lanes, i = cb.vector(x.dtype, width), cb.index()
    out.view(lanes)[i] = x.view(lanes)[i] * y.view(lanes)[i] + x.view(lanes)[i]


@cb.kernel
def multiply_add_by_grid(x, y, out):
    lanes = cb.vector(x.dtype, cb.widest(x, y, out))
    x, y, out = x.view(lanes), y.view(lanes), out.view(lanes)
    for i in range(absolute.pos, len(out), cube.count * cube.size):
        out[i] = x[i] * y[i] + x[i]


@cb.kernel
def normalise(x, out):
    i = cb.index()
    out[i] = cb.normalise(cb.vector(x.dtype, 3)(x[i]))


@cb.kernel
def brighten(pixels, out):
    rgba, i = cb.vector(cb.u8, 4), cb.index()
    out.view(rgba)[i] = cb.saturating_add(pixels.view(rgba)[i], rgba(40, 40, 40, 0))


@cb.kernel
def halve(x, out):
    i = cb.index()
    out[i] = x[i] * 0.5


@cb.kernel
def halve_vectors(x, out, source, result):
    i = cb.index()
    out.view(result)[i] = x.view(source)[i] * 0.5


@cb.kernel
def dequantise(codes, scales, out):
    i = cb.index()
    values = codes.view(cb.packed(cb.f4e2m1, 8))[i] * scales[i // (BLOCK // 8)]
    out.view(cb.vector(out.dtype, 8))[i] = values
