"""Time many everyday kernels beside their floor and numba: on an NVIDIA GPU if there is one, or else on one CPU core.

The floor is the arrays' bytes at the speed of a large copy, so kernels that compute much or read at random cannot reach
it. Each result is checked against numba's. The rows end up ranked by their gap.
"""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from common import WRONG, Cell, Table, attempt, least_in_turns, ratio, read_filters, versions, wanted
from contenders import sweep_bodies as bodies

import cubelet as cb

DEVICE = "cuda" if "cuda" in cb.devices() else "cpu"
SIDE = 2048 if DEVICE == "cpu" else 4096
N, EDGES = SIDE * SIDE, 16  # elements, and a graph's edges for each node
rng = np.random.default_rng(0)


def floats(*shape: int) -> np.ndarray:
    return rng.random(shape, np.float32)


def whole(high: int, *shape: int, dtype: Any = np.int32) -> np.ndarray:
    return rng.integers(0, high, shape, dtype)


def graph() -> tuple[np.ndarray, np.ndarray]:
    """Where each node's edges start, and their targets, which are nearby."""
    counts = whole(2 * EDGES, N // EDGES)
    targets = (np.repeat(np.arange(len(counts), dtype=np.int32), counts) + whole(4096, counts.sum())) % len(counts)
    return np.cumsum([0, *counts], dtype=np.int32), targets


def matrix() -> tuple[np.ndarray, ...]:
    starts, columns = graph()
    return starts, columns, floats(len(columns))


def half_full(size: int) -> np.ndarray:
    return np.where(floats(size) < 0.5, whole(1 << 32, size, dtype=np.uint32), 0)


class Row(NamedTuple):
    name: str
    body: Callable[..., None]
    inputs: Callable[[], tuple[np.ndarray, ...]]
    shape: tuple[int, ...] = (SIDE, SIDE)  # of the result
    dtype: Any = np.float32
    launch: tuple[int, ...] = ()  # if it is not that shape
    views: tuple[slice, ...] = ()  # of the first inputs


BYTES, NODES, CUBE = functools.partial(whole, 256, dtype=np.uint8), N // EDGES, (N >> 16, 256, 256)
PART, ODD = (256, 251) if DEVICE == "cpu" else (2048, 1501)  # sides of products
ROWS = [
    Row("5x5 convolution, clamped", bodies.convolve, lambda: (floats(SIDE, SIDE), floats(5, 5))),
    Row("the same, rows of 256", bodies.convolve, lambda: (floats(N // 256, 256), floats(5, 5)), (N // 256, 256)),
    Row("the same, of any size", bodies.convolve_any, lambda: (floats(SIDE, SIDE), floats(5, 5))),
    Row("filter of 31 taps", bodies.filter_signal, lambda: (floats(N + 30), floats(31)), (N,)),
    Row("3x3 median u8", bodies.median, lambda: (BYTES(SIDE, SIDE),), dtype=np.uint8),
    Row("game of life u8", bodies.life, lambda: (BYTES(SIDE, SIDE) & 1,), dtype=np.uint8),
    Row("7-point stencil in 3-D", bodies.diffuse, lambda: (floats(*CUBE),), CUBE),
    Row("bilinear rotation", bodies.rotate, lambda: (floats(SIDE, SIDE),)),
    Row("2x2 pooling", bodies.pool, lambda: (floats(2 * SIDE, SIDE),), (SIDE, SIDE // 2)),
    Row("2x enlargement", bodies.enlarge, lambda: (floats(SIDE // 2, SIDE // 2),)),
    Row(
        "NV12 to RGB",
        bodies.to_rgb,
        lambda: (BYTES(SIDE, SIDE), BYTES(SIDE // 2, SIDE // 2, 2)),
        (SIDE, SIDE, 3),
        np.uint8,
        (SIDE, SIDE),
    ),
    Row("table of 256 u8", bodies.look_up, lambda: (BYTES(4 * N), BYTES(256)), (4 * N,), np.uint8),
    Row("embedding rows of 100", bodies.embed, lambda: (whole(9999, N // 100), floats(9999, 100)), (N // 100, 100)),
    Row("CSR product", bodies.sparse_product, lambda: (*matrix(), floats(NODES)), (NODES,)),
    Row("breadth-first step", bodies.visit, lambda: (*graph(), whole(3, NODES)), (NODES,), np.int32),
    Row(
        "PageRank by atomics",
        bodies.push,
        lambda: (np.sort(whole(NODES, N)), whole(NODES, N), floats(NODES)),
        (NODES,),
        launch=(N,),
    ),
    Row("MurmurHash u32", bodies.hash_keys, lambda: (half_full(N),), (N,), np.uint32),
    Row("hash table look-up", bodies.probe, lambda: (half_full(N), half_full(1 << 16)), (N,), np.int32),
    Row("binary search in 1000", bodies.search, lambda: (floats(N), np.sort(floats(1000))), (N,), np.int32),
    Row("rays and 32 spheres", bodies.hit_spheres, lambda: (floats(N // 4, 3), floats(32, 4)), (N // 4,), np.int32),
    Row(
        "3x3 solves",
        bodies.solve,
        lambda: (floats(N // 4, 3, 3) + 3 * np.eye(3, dtype=np.float32), floats(N // 4, 3)),
        (N // 4, 3),
        launch=(N // 4,),
    ),
    Row(
        "bidiagonal solves",
        bodies.substitute,
        lambda: (floats(64, N // 64), floats(64, N // 64)),
        (64, N // 64),
        launch=(N // 64,),
    ),
    Row("distances of rows of 96", bodies.row_distances, lambda: (floats(N // 64, 96), floats(96)), (N // 64,)),
    Row("the same, rows of 97", bodies.row_distances, lambda: (floats(N // 64, 97), floats(97)), (N // 64,)),
    Row("the same, few long rows", bodies.row_distances, lambda: (floats(SIDE, SIDE), floats(SIDE)), (SIDE,)),
    Row(
        "softmax of rows of 128",
        bodies.row_softmax,
        lambda: (floats(N // 128, 128),),
        (N // 128, 128),
        launch=(N // 128,),
    ),
    Row("matrix product", bodies.multiply, lambda: (floats(PART, PART), floats(PART, PART)), (PART, PART)),
    Row("the same, odd sizes", bodies.multiply, lambda: (floats(ODD, ODD), floats(ODD, ODD)), (ODD, ODD)),
    Row("all distances in 64-D", bodies.all_distances, lambda: (floats(PART, 64), floats(PART, 64)), (PART, PART)),
    Row("Black-Scholes", bodies.price, lambda: (floats(N) + 1, floats(N) + 1, floats(N) + 1), (N,)),
    Row(
        "particles in rows of 3",
        bodies.bounce,
        lambda: (floats(N // 2, 3), -floats(N // 2, 3)),
        (N // 2, 3),
        launch=(N // 2,),
    ),
    Row(
        "rotary embedding",
        bodies.turn_pairs,
        lambda: (floats(N // 128, 128), floats(512, 64, 2)),
        (N // 128, 128),
        launch=(N // 128, 64),
    ),
    Row("blend, misaligned", bodies.blend, lambda: (floats(N + 1), floats(N + 3)), (N,), views=np.s_[1:, 3:]),
    Row("blend, reversed", bodies.blend, lambda: (floats(N), floats(N)), (N,), views=(np.s_[::-1],)),
    Row(
        "blend, strides 2 and 5",
        bodies.blend,
        lambda: (floats(N), floats(5 * N // 2)),
        (N // 2,),
        views=np.s_[::2, ::5],
    ),
]


@cb.kernel
def each_index(body: Any, arrays: Any) -> None:
    body(*cb.indices(), *arrays)


def viewed(row: Row, arrays: list[Any]) -> tuple[Any, ...]:
    return *(x[view] for x, view in zip(arrays, row.views, strict=False)), *arrays[len(row.views) :]


def with_cubelet(body: Any, shape: tuple[int, ...], arrays: tuple[Any, ...]) -> Callable[[], None]:
    return functools.partial(each_index[cb.over(shape)], body, arrays)


def with_numba(body: Any, shape: tuple[int, ...], arrays: tuple[Any, ...]) -> Any:
    if DEVICE == "cpu":
        return importlib.import_module("contenders.sweep_numba").bind(body, shape, tuple(map(np.asarray, arrays)))
    return importlib.import_module("contenders.sweep_numba_cuda").bind(body, shape, arrays)


def prepare(tool: Any, row: Row, inputs: list[cb.Array]) -> tuple[Callable[[], None], np.ndarray]:
    """A launch, and what it gives the first time."""
    arrays = viewed(row, [*inputs, cb.zeros(row.shape, row.dtype, DEVICE)])
    cb.sync()
    (launch := tool(row.body, row.launch or row.shape, arrays))()
    return launch, arrays[-1].numpy().copy()


def is_right(result: np.ndarray, expected: np.ndarray, row: Row) -> bool:
    if row.body is bodies.hit_spheres:  # where two are as near, a fused multiply-add decides
        return bool(np.mean(result != expected) < 1e-3)
    return bool(np.allclose(result, expected, 1e-4, 1e-5) if result.dtype.kind == "f" else (result == expected).all())


def microseconds(*launches: Callable[[], object]) -> list[float]:
    if DEVICE == "cpu":
        return [1e6 * each for each in least_in_turns(launches, 7, 0.3)]
    return [1e6 * cb.benchmark(launch, seconds=0.002, device=DEVICE).seconds for launch in launches]


def time_row(row: Row, copying: float) -> tuple[Cell, Cell, float]:
    inputs = [cb.asarray(x, device=DEVICE) for x in row.inputs()]
    ours, result = prepare(with_cubelet, row, inputs)
    floor = copying * (sum(x.nbytes for x in inputs) + result.nbytes)
    peer = attempt(row.name, prepare, with_numba, row, inputs)
    if isinstance(peer, str):
        return microseconds(ours)[0], peer, floor
    mine, theirs = microseconds(ours, peer[0])
    return mine if is_right(result, peer[1], row) else WRONG, theirs, floor


def main() -> int:
    filters = read_filters(__doc__)
    os.environ |= {"CUBELET_THREADS": "1"} if DEVICE == "cpu" else {}
    source, copy = (cb.ops.random.uniform(8 * N, seed=0, device=DEVICE) for _ in range(2))
    copying = microseconds(lambda: cb.copy(source, copy))[0] / (2 * source.nbytes)
    print(f"On {DEVICE}, copying {1e-3 / copying:,.0f} GB/s;", versions("numba", "numba-cuda"))
    table, gaps = Table("Kernel, µs", "cubelet", "numba", "floor", "numba / cubelet", "cubelet / floor"), {}
    for row in ROWS:
        if wanted(row.name, filters) or wanted(row.body.__name__, filters):
            ours, theirs, floor = time_row(row, copying)
            table.row(row.name, ours, theirs, floor, ratio(theirs, ours), ratio(ours, floor))
            gaps[row.name] = ratio(ours, floor) or 0
    print("\nFarthest from the floor:", "; ".join(sorted(gaps, key=lambda name: -gaps[name])[:8]))
    return table.failed


if __name__ == "__main__":
    sys.exit(main())
