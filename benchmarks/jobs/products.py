"""Matrix products. A result is right if its error against `f64` is about as small as torch's."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import torch

import cubelet as cb
from cubelet import ops

from . import Inputs, Job, as_accurate

BF16 = torch.bfloat16


def with_triton(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    from contenders.triton_matmul import matmul

    return matmul(a, b)


def product(a: torch.Tensor, b: torch.Tensor, target: float | None = None) -> Job:
    order = "".join("n" if x.stride(-1) == 1 else "t" for x in (a, b))
    name = f"matmul {str(a.dtype)[6:]} {'x'.join(map(str, (*a.shape[:-1], b.shape[-1], a.shape[-1])))} {order}"
    triton = with_triton if a.ndim == 2 and a.dtype == BF16 else None
    check = as_accurate(torch.matmul)
    return Job(name, (a, b), ops.matmul, torch.matmul, operator.matmul, target, is_right=check, triton=triton)


def silu_times(gate: float, up: float) -> float:
    return gate / (1 + math.exp(-gate)) * up


def swiglu(x: torch.Tensor, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.silu(x @ gate) * (x @ up)


def our_swiglu(x: Any, gate: Any, up: Any) -> Any:
    return ops.matmul(x, (gate, up), epilogue=silu_times)


def distance(dot: float, norm: float) -> float:
    return float(cb.fma(-2, dot, norm))


def square(x: float) -> float:
    return float(x) * float(x)


def our_nearest(points: Any, centres: Any) -> Any:
    norms = ops.reduce(operator.add, centres, 1, map=square, out=centres.new_empty(len(centres), dtype=torch.float32))
    return ops.matmul(points, centres.T, epilogue=distance, extras=norms, reduce="argmin")


def distances(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    return (centres * centres).sum(1) - 2 * (points @ centres.T)


def nearest(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    return distances(points, centres).argmin(1)


def is_nearest(found: torch.Tensor, points: torch.Tensor, centres: torch.Tensor) -> bool:
    exact = distances(points[::64].double(), centres.double())
    return bool((exact.gather(1, found[::64, None])[:, 0] - exact.amin(1)).max() < 1e-3)


def scaled(a: torch.Tensor, b: torch.Tensor, one: torch.Tensor) -> torch.Tensor:
    return a @ b if a.dtype == torch.float64 else torch._scaled_mm(a, b, one, one, out_dtype=BF16)


def our_scaled(a: Any, b: Any, one: Any) -> Any:
    return ops.matmul(a, b, scale_a=one, scale_b=one, dtype=BF16)


def table(inputs: Inputs) -> Iterator[Job]:
    if inputs.device == "cpu":
        for m, n, k in (1024, 1024, 1024), (1001, 1003, 999), (16, 4096, 2048), (128, 128, 16384):
            yield product(inputs(m, k), inputs(k, n))
        return
    normal = functools.partial(inputs, dtype=BF16)
    rows = [(1024, 1024, 1024, 9.5), (4096, 4096, 4096, 175), (8192, 8192, 8192, 1430), (4095, 4097, 4099, 280)]
    for m, n, k, target in [*rows, (8192, 50257, 768, 1000), (16, 14336, 4096, 46), (256, 256, 65536, 32)]:
        yield product(normal(m, k), normal(n, k).T, target)
    yield product(inputs(4096, 4096), inputs(4096, 4096), 1300)
    yield product(normal(16384, 32, 32), normal(16384, 32, 32), 40)
    a, b = (normal(8192, 8192).to(torch.float8_e4m3fn) for _ in range(2))
    given = a, b.T, torch.ones((), device="cuda")
    yield Job("matmul fp8 8192x8192x8192", given, our_scaled, scaled, None, 745, is_right=as_accurate(scaled))
    given, check = (normal(8192, 1024), normal(4096, 1024).T, normal(4096, 1024).T), as_accurate(swiglu)
    yield Job("SwiGLU 8192x4096x1024", given, our_swiglu, swiglu, None, 205, is_right=check, compiles=True)
    both = normal(1 << 20, 64), normal(1024, 64)
    yield Job("nearest centre 2^20x1024x64", both, our_nearest, nearest, None, 350, is_right=is_nearest, compiles=True)


def draw(inputs: Inputs) -> Job:
    batch, is_large = inputs.choose([(), (), (), (inputs.extent(1, 9),)]), inputs.device == "cuda"
    most, sizes = 2 ** (38 if is_large else 30), [1, 1, 1]
    while not most / 2**13 < math.prod([*batch, *sizes]) < most * min(1, min(sizes) / 2**10):
        sizes = [inputs.extent(0, 14) for _ in range(3)]
    (m, n, k), type = sizes, inputs.choose([BF16, BF16, torch.float16, torch.float32] if is_large else [torch.float32])

    def operand(rows: int, columns: int, odds: float) -> torch.Tensor:
        is_turned = inputs.rng.random() < odds
        return inputs(*batch, columns, rows, dtype=type).mT if is_turned else inputs(*batch, rows, columns, dtype=type)

    return product(operand(m, k, 0.2), operand(k, n, 0.5))


def small(inputs: Inputs) -> Iterator[Job]:
    yield product(inputs(32, 32), inputs(32, 32))
    yield product(inputs(128, 128, dtype=BF16), inputs(128, 128, dtype=BF16))
