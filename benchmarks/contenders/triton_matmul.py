"""A tiled matmul in Triton, with masks for any shape, tuned over a few tiles."""

import torch
import triton
import triton.language as tl

TILES = [(128, 256, 64, 8, 3), (128, 128, 64, 8, 4), (64, 128, 64, 4, 4), (16, 128, 128, 4, 4)]


@triton.autotune(
    [triton.Config({"M": m, "N": n, "K": k}, num_warps=warps, num_stages=stages) for m, n, k, warps, stages in TILES],
    key=["m", "n", "k"],
    warmup=1,
    rep=3,
)
@triton.jit
def _matmul(a, b, out, m, n, k, a_row, a_k, b_k, b_column, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    down, across = tl.swizzle2d(
        tl.program_id(0) // tl.cdiv(n, N), tl.program_id(0) % tl.cdiv(n, N), tl.cdiv(m, M), tl.cdiv(n, N), 8
    )
    rows, columns = (down * M + tl.arange(0, M))[:, None], (across * N + tl.arange(0, N))[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, k, K):
        ks = start + tl.arange(0, K)
        left = tl.load(a + rows * a_row + ks[None, :] * a_k, (rows < m) & (ks[None, :] < k), 0.0)
        right = tl.load(b + ks[:, None] * b_k + columns * b_column, (ks[:, None] < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total)
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    _matmul[lambda tile: (triton.cdiv(m, tile["M"]) * triton.cdiv(n, tile["N"]),)](
        a, b, out, m, n, k, *a.stride(), *b.stride()
    )
    return out
