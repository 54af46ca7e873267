"""The kernel whose latency is timed, in Triton."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, K: tl.constexpr):
    offsets = 256 * tl.program_id(0) + tl.arange(0, 256)
    inside = offsets < n
    tl.store(out + offsets, tl.load(x + offsets, inside) + tl.load(y + offsets, inside) + K, inside)
